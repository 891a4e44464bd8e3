package drill

import (
	"context"
	"fmt"
	"slices"
	"syscall"
)

// parkedEvents is how many events the failing key gets before the kill, and again after it.
const parkedEvents = 25

// parking is the scenario of a key that fails. The others must go on while it is parked, and its next owner must find
// it parked. Once the handler is mended, judgeScenario checks that all its events have run, in order.
func (d *drill) parking(ctx context.Context) error {
	return d.runFault(ctx, "parking", func(ctx context.Context, f *Fault) error {
		d.service.setBehavior(behavior{broken: true})
		defer d.service.setBehavior(behavior{})
		first, err := d.parkMore(ctx, nil)
		if err != nil {
			return err
		}

		f.MetWork = true
		f.From = d.service.Now()
		first.takeDown(syscall.SIGKILL)
		next, err := d.parkMore(ctx, first)
		if err != nil {
			return err
		}
		f.Recovery = d.service.Now() - f.From

		d.service.setBehavior(behavior{})
		if err := d.catchUp(ctx); err != nil {
			return err
		}
		if err := d.awaitAll(ctx, []*process{next}, "weir_parked_keys", 0); err != nil {
			return err
		}
		d.report.decide("parking", true, nil,
			fmt.Sprintf("the other keys went on while one was parked with %d messages, which outlasted a kill and ran once the handler was mended", 2*parkedEvents))
		return nil
	})
}

// parkMore publishes events of the failing key. It waits until a member other than killed has
// parked all that the key has had and the other keys have caught up, and returns that member.
func (d *drill) parkMore(ctx context.Context, killed *process) (*process, error) {
	if err := d.publish(ctx, parkedEvents, 0, stuckKey); err != nil {
		return nil, err
	}
	want := d.publishedByKey()[stuckKey]
	var owner int
	err := await(ctx, fmt.Sprintf("a member to have parked the failing key's %d messages", want), func() bool {
		owner = slices.IndexFunc(d.members, func(m *process) bool { return m != killed && m.metric("weir_parked_waiting_messages") >= float64(want) })
		return owner >= 0
	})
	if err != nil {
		return nil, err
	}
	return d.members[owner], d.catchUp(ctx)
}
