package drill

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os/exec"
	"slices"

	"github.com/weir/weir/internal/verify/history"
)

// These parts of a drill need a program of the user's.

const (
	producerKeys = 12

	// backlogPerKey is some seconds of work, so that the next fault meets it.
	backlogPerKey = 120
)

func runProgram(ctx context.Context, input io.Reader, args ...string) error {
	ctx, cancel := context.WithTimeout(ctx, 3*waitLimit)
	defer cancel()
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Stdin = input
	// A server that it starts may keep its output open. That ends the wait with an error, which the exit code overrules.
	cmd.WaitDelay = publishInterval
	if out, err := cmd.CombinedOutput(); err != nil && (cmd.ProcessState == nil || !cmd.ProcessState.Success()) {
		return fmt.Errorf("%s: %w\n%s", args[0], err, bytes.TrimSpace(out[max(0, len(out)-2000):]))
	}
	return nil
}

// runProducer has Config.Producer, if there is one, send a backlog of events under keys of its own.
func (d *drill) runProducer(ctx context.Context) error {
	if len(d.Producer) == 0 {
		return nil
	}
	var lines bytes.Buffer
	before := d.publishedByKey()
	for seq := range backlogPerKey {
		for k := range producerKeys {
			key := fmt.Sprint("foreign-", k)
			body, _ := json.Marshal(event{Message: history.Message{Key: key, Seq: before[key] + seq}})
			fmt.Fprintf(&lines, "%s\t%s\n", key, body)
		}
	}
	if err := runProgram(ctx, &lines, append(slices.Clone(d.Producer), d.topic)...); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for k := range producerKeys {
		d.published[fmt.Sprint("foreign-", k)] += backlogPerKey
	}
	d.fromProducer += producerKeys * backlogPerKey
	return nil
}

// restart runs Config.Restart while the members have a backlog, and times their return to work.
// It publishes nothing while the broker is away, since it could not know what was stored.
func (d *drill) restart(ctx context.Context, f *Fault) error {
	d.service.setBehavior(behavior{slowFor: everyone})
	defer d.service.setBehavior(behavior{})
	if err := d.runProducer(ctx); err != nil {
		return err
	}
	if err := d.publish(ctx, backlogPerKey, 0, ordinaryKeys()...); err != nil {
		return err
	}
	d.publishing.Lock()
	defer d.publishing.Unlock()
	f.From = d.service.Now()
	if err := runProgram(ctx, nil, d.Restart...); err != nil {
		return err
	}
	done := d.service.Done()
	back := d.service.Now()
	d.service.setBehavior(behavior{})
	f.MetWork = done+len(d.deadLetterReasons()) < d.totalPublished()-2*keyCount
	if f.MetWork {
		if err := await(ctx, "the members to be back at work", func() bool { return d.service.Done() > done+2*keyCount }); err != nil {
			return err
		}
		f.Recovery = d.service.Now() - back
	}
	if err := d.catchUp(ctx); err != nil {
		return err
	}
	return d.awaitMembers(ctx)
}
