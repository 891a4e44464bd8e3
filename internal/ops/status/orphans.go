package status

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
)

// Orphans returns what the group has parked for partitions that no longer exist, of the topics that the caller has chosen.
func (m *Monitor) Orphans(ctx context.Context) ([]ops.Orphan, error) {
	finder, ok := m.Broker.(ops.OrphanFinder)
	if !ok {
		return nil, nil
	}
	all, err := m.orphans.read(ctx, func(ctx context.Context) ([]ops.Orphan, error) { return finder.Orphans(ctx, m.Group) })
	return filter(all, func(o ops.Orphan) bool { return m.isChosen(o.Topic) }), err
}

// isChosen reports whether the caller asks about a topic, which need not exist.
func (m *Monitor) isChosen(topic string) bool {
	if len(m.Topics) > 0 {
		return slices.Contains(m.Topics, topic)
	}
	return m.given == nil || m.given.Takes(topic)
}

// readOrphans is Orphans for a look. It spares the broker the question while the members name their topics, since they report a missing one.
func (m *Monitor) readOrphans(ctx context.Context, f *facts) ([]ops.Orphan, error) {
	if f.describeFailed || len(f.patterns) == 0 && slices.ContainsFunc(f.peers, isLive) {
		return nil, nil
	}
	return m.Orphans(ctx)
}

// addOrphans adds the result of readOrphans to the facts.
func (f *facts) addOrphans(orphans []ops.Orphan, err error) {
	f.orphans = orphans
	if err != nil {
		f.addGap("the parked messages of deleted topics: " + describeError(err))
	}
}

// IsNothingLeft reports whether err says that the group or the chosen topics were not found, as it is once those are deleted.
func IsNothingLeft(err error) bool {
	return errors.Is(err, ErrNoGroup) || errors.Is(err, broker.ErrNoMatch) || errors.Is(err, broker.ErrNoDestination)
}

// explainByOrphans replaces the error of a look that has found no topic, if deleted ones have left parked messages.
func (m *Monitor) explainByOrphans(ctx context.Context, err error) error {
	if !IsNothingLeft(err) {
		return err
	}
	orphans, _ := m.Orphans(ctx) // without them, err is all that is known
	var each []error
	for _, o := range orphans {
		each = append(each, fmt.Errorf("%s. %s", o, o.Advice()))
	}
	if len(each) == 0 {
		return err
	}
	return errors.Join(each...)
}

// checkOrphans names each topic whose parked messages no member can reach.
func (j *judge) checkOrphans() {
	for _, o := range j.orphans {
		j.add(Degraded, CauseOrphaned, o.String(), o.Advice()+" weir keys list shows them.")
	}
}
