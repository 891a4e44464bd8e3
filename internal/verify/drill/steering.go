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

// This file has the scenarios in which an operator steers the group: the two canaries, and the pause.

const (
	canaryPercent = 20
	canaryTag     = "canary"
	rollbackLimit = 10 * time.Second
)

// isTagged reports whether a key's messages have the header that sends them to a canary fleet. A tenth of the keys do.
func isTagged(key string) bool { return strings.HasSuffix(key, "0") }

// command stores a command for the group, as weir pause would.
func (d *drill) command(ctx context.Context, c fleet.Command) error {
	controller, ok := d.Broker.(broker.Controller)
	if !ok {
		return errors.New("the broker has no control plane")
	}
	control := controller.Control(d.topic, "")
	defer control.Close()
	ctx, cancel := context.WithTimeout(ctx, waitLimit)
	defer cancel()
	_, err := fleet.Send(ctx, control, c)
	return err
}

// awaitAll waits until a metric has a value in each of some members.
func (d *drill) awaitAll(ctx context.Context, members []*process, metric string, value float64) error {
	return await(ctx, fmt.Sprintf("%s to be %v", metric, value), func() bool {
		return !slices.ContainsFunc(members, func(m *process) bool { return m.metric(metric) != value })
	})
}

// breakCanary returns a fault that lets a canary do well, then has it fail everything, and times how long it still gets calls.
// judges are the members that must roll it back, and names are the canary's paths in the service.
func (d *drill) breakCanary(judges []*process, isCanary func(history.Attempt) bool, names ...string) faultFunc {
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
			d.service.setFault(name, fails)
			defer d.service.setFault(name, noFault)
		}
		if err := errors.Join(d.awaitAll(ctx, judges, "weir_canary_rolled_back", 1), d.catchUp(ctx)); err != nil {
			return err
		}
		pause.For(ctx, 5*publishInterval)
		if failed := calls(f.From); len(failed) > 0 {
			f.MetWork = true
			f.Recovery = failed[len(failed)-1].Start - f.From
		}
		return d.catchUp(ctx)
	}
}

func (d *drill) canary(ctx context.Context) error {
	var results measurements
	defer d.report.measure("canary", &results)
	var names []string
	for _, m := range d.members {
		names = append(names, m.name+canaryPath)
	}
	return d.repeat(ctx, &results, "rollback", rollbackLimit, d.breakCanary(d.members, func(a history.Attempt) bool { return slices.Contains(names, a.Member) }, names...))
}

func (d *drill) canaryQueue(ctx context.Context) error {
	var results measurements
	defer d.report.measure("canary-queue", &results)
	from := d.service.Now()
	err := d.repeat(ctx, &results, "rollback", rollbackLimit, d.breakCanary(d.members[2:], func(a history.Attempt) bool { return a.Member == "c" }, "c"))
	if slices.ContainsFunc(d.service.Since(from), func(a history.Attempt) bool { return a.Member == "c" && !isTagged(a.Key) }) {
		return errors.New("the canary fleet got a message with no tag")
	}
	return err
}

// pause checks that a pause outlasts a restart of every member, and that neither it nor a drain repeats a message.
func (d *drill) pause(ctx context.Context) error {
	if err := d.pauseGroup(ctx); err != nil {
		return err
	}
	from := d.service.Now()
	for _, m := range d.members {
		if err := d.replace(ctx, m); err != nil {
			return err
		}
	}
	pause.For(ctx, 10*publishInterval)
	var violation error
	if n := len(d.service.Since(from)); n > 0 {
		violation = fmt.Errorf("%d attempts started during the pause", n)
	}
	d.addFault("pause", from)

	err := d.resumeAndDrainOne(ctx)
	h := history.History{Attempts: d.service.Since(from)}
	d.report.decide("pause", true, errors.Join(violation, h.NoRepeats()), "nothing started while all members were replaced, and a drain repeated nothing")
	return err
}

// pauseGroup pauses the group, and waits until no handler runs.
func (d *drill) pauseGroup(ctx context.Context) error {
	if err := d.command(ctx, fleet.Command{Mode: fleet.Pause}); err != nil {
		return err
	}
	if err := d.awaitAll(ctx, d.members, "weir_paused", 1); err != nil {
		return err
	}
	return d.awaitAll(ctx, d.members, "weir_running_handlers", 0)
}

// resumeAndDrainOne ends the pause, drains a busy member, and waits until the others have caught up with its work.
func (d *drill) resumeAndDrainOne(ctx context.Context) error {
	if err := d.command(ctx, fleet.Command{Mode: fleet.Run}); err != nil {
		return err
	}
	if err := d.catchUp(ctx); err != nil {
		return err
	}
	busy := d.lastActive()
	if err := d.command(ctx, fleet.Command{Mode: fleet.Drain, Member: busy.id()}); err != nil {
		return err
	}
	if err := d.awaitAll(ctx, []*process{busy}, "weir_claims", 0); err != nil {
		return err
	}
	return d.catchUp(ctx)
}
