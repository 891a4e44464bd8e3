package drill

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/verify/history"
)

const (
	canaryPercent = 20
	canaryTag     = "canary"
	rollbackLimit = 10 * time.Second
)

func isTagged(key string) bool { return strings.HasSuffix(key, "0") }

func (d *drill) command(ctx context.Context, c fleet.Command) error {
	controller, ok := d.Broker.(broker.Controller)
	if !ok {
		return errors.New("the broker has no control plane")
	}
	control := controller.Control(d.topic, "")
	defer control.Close()
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_, err := fleet.Send(ctx, control, c)
	return err
}

func (d *drill) awaitAll(ctx context.Context, members []*process, metric string, value float64) error {
	return await(ctx, fmt.Sprintf("%s to be %v", metric, value), func() bool {
		return !slices.ContainsFunc(members, func(m *process) bool { return m.metric(metric) != value })
	})
}

// spoil lets a canary do well, then has it fail everything, and times until its last call.
func (d *drill) spoil(judges []*process, isCanary func(history.Attempt) bool, names ...string) func(context.Context, *Fault) error {
	return func(ctx context.Context, f *Fault) error {
		calls := func(since time.Duration) []history.Attempt {
			return slices.DeleteFunc(d.service.Since(since), func(a history.Attempt) bool { return !isCanary(a) })
		}
		err := errors.Join(d.command(ctx, fleet.Command{Canary: &fleet.Canary{}}), d.awaitAll(ctx, judges, "weir_canary_rolled_back", 0))
		if err == nil {
			err = await(ctx, "the canary to get work", func() bool { return len(calls(f.From)) > keyCount })
		}
		if err != nil {
			return err
		}
		f.From = d.service.Now()
		for _, name := range names {
			d.service.afflict(name, fails)
			defer d.service.afflict(name, well)
		}
		if err := errors.Join(d.awaitAll(ctx, judges, "weir_canary_rolled_back", 1), d.catchUp(ctx)); err != nil {
			return err
		}
		pause.For(ctx, 5*publishInterval)
		if failed := calls(f.From); len(failed) > 0 {
			f.Bit, f.Recovery = true, failed[len(failed)-1].Start-f.From
		}
		return d.catchUp(ctx)
	}
}

func (d *drill) canary(ctx context.Context) error {
	var f figures
	defer d.report.measure("canary", &f)
	var names []string
	for _, m := range d.members {
		names = append(names, m.name+canaryPath)
	}
	return d.repeat(ctx, &f, "rollback", rollbackLimit, d.spoil(d.members, func(a history.Attempt) bool { return slices.Contains(names, a.Member) }, names...))
}

func (d *drill) canaryQueue(ctx context.Context) error {
	var f figures
	defer d.report.measure("canary-queue", &f)
	from := d.service.Now()
	err := d.repeat(ctx, &f, "rollback", rollbackLimit, d.spoil(d.members[2:], func(a history.Attempt) bool { return a.Member == "c" }, "c"))
	if slices.ContainsFunc(d.service.Since(from), func(a history.Attempt) bool { return a.Member == "c" && !isTagged(a.Key) }) {
		return errors.New("the canary fleet got a message with no tag")
	}
	return err
}

func (d *drill) pause(ctx context.Context) error {
	steps := []func() error{
		func() error { return d.command(ctx, fleet.Command{Mode: fleet.Pause}) },
		func() error { return d.awaitAll(ctx, d.members, "weir_paused", 1) },
		func() error { return d.awaitAll(ctx, d.members, "weir_running_handlers", 0) },
	}
	run := func() error {
		for _, step := range steps {
			if err := step(); err != nil {
				return err
			}
		}
		return nil
	}
	if err := run(); err != nil {
		return err
	}
	from := d.service.Now()
	for _, m := range d.members {
		if err := d.replace(ctx, m); err != nil {
			return err
		}
	}
	pause.For(ctx, 10*publishInterval)
	var verdict error
	if n := len(d.service.Since(from)); n > 0 {
		verdict = fmt.Errorf("%d attempts started during the pause", n)
	}
	d.report.Faults = append(d.report.Faults, Fault{Name: "pause", Bit: true, From: from, To: d.service.Now()})

	var busy *process
	steps = []func() error{
		func() error { return d.command(ctx, fleet.Command{Mode: fleet.Run}) },
		func() error { return d.catchUp(ctx) },
		func() error {
			busy = d.lastAtWork()
			return d.command(ctx, fleet.Command{Mode: fleet.Drain, Member: busy.id()})
		},
		func() error { return d.awaitAll(ctx, []*process{busy}, "weir_claims", 0) },
		func() error { return d.catchUp(ctx) },
	}
	err := run()
	h := history.History{Attempts: d.service.Since(from)}
	d.report.decide("pause", true, errors.Join(verdict, h.NoRepeats()), "nothing started while all members were replaced, and a drain repeated nothing")
	return err
}
