package rocketmq

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/pause"
)

// defaultRetention is that of fileReservedTime.
const defaultRetention = 72 * time.Hour

// renewalAge is how old a letter gets before it is renewed. Each has two thirds of the retention left when the last member stops.
func renewalAge(retention time.Duration) time.Duration { return max(retention/3, 2*time.Second) }

// renewLoop renews a destination's dead letters until ctx ends.
func (m *member) renewLoop(ctx context.Context, destination string) {
	for {
		age, err := m.renewDue(ctx, destination)
		switch {
		case ctx.Err() != nil:
		case errors.Is(err, broker.ErrDenied):
			m.topic.Sink.PermissionMissing(broker.ForRenewal, "", err)
		case err != nil:
			m.topic.Log.Warn("cannot renew dead letters, which RocketMQ deletes after its fileReservedTime; weir will try again", "destination", destination, "error", err)
		default:
			m.topic.Sink.PermissionMissing(broker.ForRenewal, "", nil)
		}
		if !pause.For(ctx, min(age/4, 10*time.Minute)) {
			return
		}
	}
}

// renewDue renews the letters that are due at each broker, and goes on past one that fails. It returns the
// least age at which letters are renewed.
func (m *member) renewDue(ctx context.Context, destination string) (least time.Duration, err error) {
	least = renewalAge(defaultRetention)
	r, err := m.client.route(ctx, destination)
	if err != nil { // the topic is not made yet, or the member reports that trouble already
		return 4 * refreshInterval, nil
	}
	for _, n := range r.nodes {
		settings, _ := m.settingsOf(ctx, n) // a member may lack the permission
		age := renewalAge(settings.retention(defaultRetention))
		least = min(least, age)
		err = errors.Join(err, m.renewAt(ctx, r.on(n), destination, age))
	}
	return least, err
}

// renewAt renews the letters at one broker. It takes the lock only once a letter is due, and then also renews
// those that soon would be.
func (m *member) renewAt(ctx context.Context, r route, destination string, age time.Duration) error {
	if due, err := m.hasLetterBefore(ctx, r, time.Now().Add(-age)); err != nil || !due {
		return err
	}
	h := &deadLetterLock{client: m.client, name: destination, holder: rand.Text(), stop: func() {}}
	defer func() { _ = h.Close() }() // it never fails
	err := h.open(ctx, r, 0)
	if errors.Is(err, errLocked) {
		return nil
	}
	for i := 0; err == nil && i < len(h.letterQueues); i++ {
		var count int
		count, err = h.renew(ctx, &h.letterQueues[i], time.Now().Add(-age*3/4))
		if count > 0 {
			m.topic.Log.Info("renewed dead letters, so that the broker keeps them", "destination", destination, "letters", count)
		}
	}
	if h.refused > 0 {
		m.topic.Log.Error("the broker refuses the copies of some dead letters as too large, and will delete those; replay or export them", "destination", destination, "letters", h.refused)
	}
	return err
}

// hasLetterBefore reports whether any dead letter of a route was stored, or last renewed, before t.
func (c *client) hasLetterBefore(ctx context.Context, r route, t time.Time) (bool, error) {
	letterQueues, err := c.openLetterQueues(ctx, r)
	if err != nil {
		return false, err
	}
	for _, s := range letterQueues {
		oldest := s.partition().Live().From
		if oldest == s.span.To {
			continue
		}
		first, err := c.recordAt(ctx, s.queue, toolGroup, oldest)
		if err != nil || first != nil && first.stored.Before(t) {
			return err == nil, err
		}
	}
	return false, nil
}

// on returns the part of a route that is on one node.
func (r *route) on(n node) route {
	return route{nodes: []node{n}, readable: slices.DeleteFunc(slices.Clone(r.readable), func(q queue) bool { return q.node != n })}
}
