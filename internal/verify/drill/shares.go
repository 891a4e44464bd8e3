package drill

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/verify/history"
)

// This file has the scenarios about how work is shared out: weights, overload and surge.

const (
	weightedPartitions = 12
	lightPartitions    = 3 // the share of a weight of 0.3 beside one of 1 is 2.77

	surgeThreshold = 200
)

// ratio waits for n more successes, and returns how many attempts member b made for each of member a's.
func (d *drill) ratio(ctx context.Context, n int) (float64, error) {
	from := d.service.Now()
	done := d.service.Done()
	err := await(ctx, "messages to count", func() bool { return d.service.Done() >= done+n })
	calls := map[string]float64{}
	for _, a := range d.service.Since(from) {
		calls[a.Member]++
	}
	return calls["b"] / calls["a"], err
}

// awaitSummary waits until each member has heard of all.
func (d *drill) awaitSummary(ctx context.Context) error {
	return await(ctx, "the members to know of each other", func() bool {
		for _, m := range d.members {
			if m.metric("weir_group_members") != float64(len(d.members)) {
				return false
			}
		}
		return true
	})
}

// weights checks that a member of weight 0.3 gets its share: of the partitions on a log,
// and on a queue of the messages, with a backlog and without.
func (d *drill) weights(ctx context.Context) error {
	var results measurements
	defer d.report.measure("weights", &results)
	if d.Broker.Traits().Log {
		a, b := d.members[0], d.members[1]
		err := await(ctx, "the partitions to follow the weights", func() bool {
			return b.metric("weir_claims") == lightPartitions && a.metric("weir_claims") == weightedPartitions-lightPartitions
		})
		results.add(true, fmt.Sprintf("it has %d of %d partitions", lightPartitions, weightedPartitions))
		return err
	}

	if err := d.awaitSummary(ctx); err != nil {
		return err
	}
	for _, backlog := range []int{0, 200} {
		if err := d.publish(ctx, backlog, 0, ordinaryKeys()...); err != nil {
			return err
		}
		ratio, err := d.ratio(ctx, 30*keyCount)
		if err != nil {
			return err
		}
		results.add(ratio >= 0.25 && ratio <= 0.35, fmt.Sprintf("it got %.0f%% of a full member's messages with %d waiting", 100*ratio, max(0, d.totalPublished()-d.service.Done()-keyCount)))
	}
	return nil
}

// overload checks that member b's share falls while its handler reports a full load, and comes back afterwards.
func (d *drill) overload(ctx context.Context) error {
	var results measurements
	defer d.report.measure("overload", &results)
	if err := d.awaitSummary(ctx); err != nil {
		return err
	}
	b := d.members[1]
	steps := []struct {
		fault   handlerFault
		change  string
		reached func(share float64) bool
	}{
		{overloaded, "fell", func(share float64) bool { return share < 0.7 && b.metric("weir_weight") < 1 }},
		{noFault, "came back", func(share float64) bool { return share > 0.7 && b.metric("weir_weight") == 1 }},
	}
	for _, step := range steps {
		from := d.service.Now()
		d.service.setFault(b.name, step.fault)
		var share float64
		var measureErr error
		waitErr := await(ctx, "the share to change", func() bool {
			share, measureErr = d.share(ctx)
			return measureErr != nil || step.reached(share)
		})
		if waitErr != nil || measureErr != nil {
			return fmt.Errorf("the share never %s", step.change)
		}
		d.addFault("overload", from)
		results.add(true, fmt.Sprintf("its share %s to %.0f%% of the other's after %.0f s", step.change, 100*share, (d.service.Now()-from).Seconds()))
	}
	return nil
}

// share lets some messages pass, and returns member b's work relative to member a's: in partitions on a log, and else in attempts.
func (d *drill) share(ctx context.Context) (float64, error) {
	ratio, err := d.ratio(ctx, 5*keyCount)
	if d.Broker.Traits().Log {
		ratio = d.members[1].metric("weir_claims") / d.members[0].metric("weir_claims")
	}
	return ratio, err
}

// surge builds a backlog until new messages go to the surge queue, and waits until they no longer do.
// It checks that no message is doubled by the switches.
func (d *drill) surge(ctx context.Context) error {
	from := d.service.Now()
	for range d.Rounds {
		began := d.service.Now()
		surgesEnded := d.logCount(surgeOver)
		diverted := d.service.divertedAttempts()
		// Publishing goes on through each switch, so that some messages meet it.
		var err error
		waitErr := await(ctx, "messages to go to the standby queue", func() bool {
			err = d.publish(ctx, 5, 0, ordinaryKeys()...)
			return err != nil || d.service.divertedAttempts() > diverted
		})
		if waitErr != nil || err != nil {
			return fmt.Errorf("no surge: %w", cmp.Or(err, waitErr))
		}
		if err := await(ctx, "the surge to end", func() bool {
			return d.logCount(surgeOver) > surgesEnded && d.totalPublished()-d.service.Done() < 2*keyCount
		}); err != nil {
			return err
		}
		// Routing has returned once a whole second's messages have passed the standby queue by.
		if err := await(ctx, "routing to return", func() bool {
			diverted = d.service.divertedAttempts()
			return pause.For(ctx, time.Second) && d.service.divertedAttempts() == diverted
		}); err != nil {
			return err
		}
		d.addFault("surge", began)
	}
	h := history.History{Attempts: d.service.Since(from)}
	d.report.decide("surge", true, h.NoRepeats(), fmt.Sprintf("%d messages went by the standby queue in %d surges, and none was doubled", d.service.divertedAttempts(), d.Rounds))
	return nil
}
