package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/drivers"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/bare"
	"github.com/weir/weir/rig/harness"
)

// deadLetterWorkloads time "weir dlq" on RabbitMQ. The floors take the letters out of their queue, which a listing may not.
func deadLetterWorkloads(url string) (workloads []workload, cleanUp func()) {
	var source string // of the letters
	cleanUp = func() {
		if b, err := drivers.Open(url); err == nil && source != "" {
			_ = errors.Join(b.(ops.Remover).Remove(context.Background(), source, source), b.Close())
		}
	}
	prepare := func(t *trial) (err error) {
		cleanUp()
		source = testkit.Name()
		t.URL = url
		t.Source = source
		t.Topic, err = t.fillDeadLetters()
		return err
	}
	for _, n := range []int{20_000, 200_000} {
		letters, count := data{Messages: n}, humanize.Comma(int64(n))
		workloads = append(workloads, workload{"weir dlq list of " + count + " on RabbitMQ", []trial{
			{Name: "amqp091 reads them", Contender: useAMQP, InRuns: true, data: letters},
			{Name: "weir", Contender: useDLQ, Args: []string{"list", "--all"}, data: letters, Ranked: true},
		}, prepare}, workload{"weir dlq replay of " + count + " on RabbitMQ", []trial{
			{Name: "amqp091 moves them", Contender: useCopy, data: letters},
			{Name: "weir", Contender: useDLQ, Args: []string{"replay", "--yes"}, data: letters, Ranked: true},
		}, prepare})
	}
	return workloads, cleanUp
}

// fillDeadLetters creates the trial's Source, and publishes its messages as dead letters of that. It returns where they are.
func (t *trial) fillDeadLetters() (destination string, err error) {
	b, err := drivers.Open(t.URL)
	if err != nil {
		return "", err
	}
	defer func() { _ = b.Close() }()
	ctx := context.Background()
	destination = b.Traits().DeadLetterName(t.Source, t.Source)
	err = errors.Join(b.Ensure(ctx, broker.Destination{Name: t.Source}), b.Ensure(ctx, broker.Destination{Name: destination, DeadLettersOf: t.Source}))
	if err != nil {
		return "", err
	}
	return destination, t.generate(func(msgs []broker.Message) error {
		for i := range msgs {
			harness.MakeDeadLetter(&msgs[i], t.Source, int(stampOf(msgs[i].Value).index))
		}
		return b.Publish(ctx, destination, msgs)
	})
}

// runDLQ times a whole command, with its start.
func runDLQ(t trial) (r result, err error) {
	path, err := command()
	if err != nil {
		return r, err
	}
	cmd := exec.Command(path, "dlq")
	cmd.Args = append(cmd.Args, t.Args...)
	cmd.Args = append(cmd.Args, "--json", "--broker", t.URL, "--topic", t.Source, "--group", t.Source)
	var progress strings.Builder
	cmd.Stderr = &progress
	began := time.Now()
	out, err := cmd.Output()
	if err != nil {
		return r, fmt.Errorf("%w: %s", err, &progress)
	}
	n := float64(t.Messages)
	r = result{Rate: n / time.Since(began).Seconds(), CPU: float64(cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime()) / n, Allocs: unknown}
	var said struct{ Count, Done int }
	if err := json.Unmarshal(out, &said); err != nil || max(said.Count, said.Done) != t.Messages {
		return r, errors.Join(err, fmt.Errorf("of %d letters, it has listed %d and replayed %d", t.Messages, said.Count, said.Done))
	}
	return r, nil
}

// runCopy moves the letters to their source with the bare client.
func runCopy(t trial) (result, error) {
	took, err := bare.Copy(context.Background(), t.URL, t.Topic, t.Source, t.Messages)
	return result{Rate: float64(t.Messages) / took.Seconds(), Allocs: unknown}, err
}
