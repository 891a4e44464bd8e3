package drill

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/verify/history"
)

const (
	weightedPartitions = 12
	lightPartitions    = 3 // 2.77 at a weight of 0.3 beside 1

	surgeThreshold = 200
)

// ratio is b's successes to a's, over the next n.
func (d *drill) ratio(ctx context.Context, n int) (float64, error) {
	from, done := d.service.Now(), d.service.Done()
	err := await(ctx, "messages to count", func() bool { return d.service.Done() >= done+n })
	counts := map[string]float64{}
	for _, a := range d.service.Since(from) {
		counts[a.Member]++
	}
	return counts["b"] / counts["a"], err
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

func (d *drill) weights(ctx context.Context) error {
	var f figures
	defer d.report.measure("weights", &f)
	if d.Broker.Traits().Log {
		a, b := d.members[0], d.members[1]
		err := await(ctx, "the partitions to follow the weights", func() bool {
			return b.metric("weir_claims") == lightPartitions && a.metric("weir_claims") == weightedPartitions-lightPartitions
		})
		f.add(true, fmt.Sprintf("it has %d of %d partitions", lightPartitions, weightedPartitions))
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
		f.add(ratio >= 0.25 && ratio <= 0.35, fmt.Sprintf("it got %.0f%% of a full member's messages with %d waiting", 100*ratio, max(0, d.total()-d.service.Done()-keyCount)))
	}
	return nil
}

func (d *drill) overload(ctx context.Context) error {
	var f figures
	defer d.report.measure("overload", &f)
	if err := d.awaitSummary(ctx); err != nil {
		return err
	}
	for _, step := range []struct {
		how     ailment
		what    string
		reached func(ratio float64) bool
	}{{overloaded, "fell", func(r float64) bool { return r < 0.7 }}, {well, "came back", func(r float64) bool { return r > 0.7 && d.members[1].metric("weir_weight") == 1 }}} {
		from := d.service.Now()
		d.service.afflict("b", step.how)
		var ratio float64
		var err error
		if waited := await(ctx, "the share to change", func() bool {
			if ratio, err = d.ratio(ctx, 5*keyCount); d.Broker.Traits().Log {
				ratio = d.members[1].metric("weir_claims") / d.members[0].metric("weir_claims")
			}
			return err != nil || step.reached(ratio) && (step.how == well || d.members[1].metric("weir_weight") < 1)
		}); waited != nil || err != nil {
			return fmt.Errorf("the share never %s", step.what)
		}
		took := d.service.Now() - from
		d.report.Faults = append(d.report.Faults, Fault{Name: "overload", Bit: true, From: from, To: from + took})
		f.add(true, fmt.Sprintf("its share %s to %.0f%% of the other's after %.0f s", step.what, 100*ratio, took.Seconds()))
	}
	return nil
}

func (d *drill) surge(ctx context.Context) error {
	from := d.service.Now()
	for range d.Rounds {
		began, over, diverted := d.service.Now(), d.sightings(surgeOver), d.service.sideCount()
		// Publishing goes on through each switch, so that some messages meet it.
		var err error
		if waited := await(ctx, "messages to go to the standby queue", func() bool {
			err = d.publish(ctx, 5, 0, ordinaryKeys()...)
			return err != nil || d.service.sideCount() > diverted
		}); waited != nil || err != nil {
			return fmt.Errorf("no surge: %w", cmp.Or(err, waited))
		}
		if err := await(ctx, "the surge to end", func() bool { return d.sightings(surgeOver) > over && d.total()-d.service.Done() < 2*keyCount }); err != nil {
			return err
		}
		// Routing has returned once a whole second's messages have passed the standby queue by.
		if err := await(ctx, "routing to return", func() bool {
			diverted = d.service.sideCount()
			return pause.For(ctx, time.Second) && d.service.sideCount() == diverted
		}); err != nil {
			return err
		}
		d.report.Faults = append(d.report.Faults, Fault{Name: "surge", Bit: true, From: began, To: d.service.Now()})
	}
	h := history.History{Attempts: d.service.Since(from)}
	d.report.decide("surge", true, h.NoRepeats(), fmt.Sprintf("%d messages went by the standby queue in %d surges, and none was doubled", d.service.sideCount(), d.Rounds))
	return nil
}
