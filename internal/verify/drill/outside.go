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

// Each key has events for some seconds of work, so that the next fault meets them.
const (
	foreignKeys = 12
	backlogEach = 120
)

func runProgram(ctx context.Context, input io.Reader, args ...string) error {
	ctx, cancel := context.WithTimeout(ctx, 3*patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Stdin, cmd.WaitDelay = input, publishInterval
	// A server that it starts may keep its output open.
	if out, err := cmd.CombinedOutput(); err != nil && (cmd.ProcessState == nil || !cmd.ProcessState.Success()) {
		return fmt.Errorf("%s: %w\n%s", args[0], err, bytes.TrimSpace(out[max(0, len(out)-2000):]))
	}
	return nil
}

// publishForeign has the Producer send the next events of its own keys.
func (d *drill) publishForeign(ctx context.Context) error {
	if len(d.Producer) == 0 {
		return nil
	}
	var lines bytes.Buffer
	before := d.counts()
	for seq := range backlogEach {
		for k := range foreignKeys {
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
	for k := range foreignKeys {
		d.published[fmt.Sprint("foreign-", k)] += backlogEach
	}
	d.foreign += foreignKeys * backlogEach
	return nil
}

// restart publishes nothing while the broker is away, since it could not know what was stored.
func (d *drill) restart(ctx context.Context, f *Fault) error {
	d.service.set(mood{slowFor: everyone})
	defer d.service.set(mood{})
	if err := d.publishForeign(ctx); err != nil {
		return err
	}
	if err := d.publish(ctx, backlogEach, 0, ordinaryKeys()...); err != nil {
		return err
	}
	d.publishing.Lock()
	defer d.publishing.Unlock()
	f.From = d.service.Now()
	if err := runProgram(ctx, nil, d.Restart...); err != nil {
		return err
	}
	done, back := d.service.Done(), d.service.Now()
	d.service.set(mood{})
	if f.Bit = done+len(d.deadSoFar()) < d.total()-2*keyCount; f.Bit {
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
