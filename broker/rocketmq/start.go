package rocketmq

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/session"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/base/pause"
)

// awaitRoute returns the topic's route. To the name server, a topic whose brokers are down is the same as one that is
// still to come. So until there is a route, it notes which brokers are up: only on those will the topic be new.
func (m *member) awaitRoute(ctx context.Context) (route, error) {
	if m.shards != nil {
		return m.client.route(ctx, m.topic.Name)
	}
	before, _ := m.cluster(ctx) // the route has the same error
	r, err := m.client.route(ctx, m.topic.Name)
	if !errors.Is(err, broker.ErrNoDestination) {
		return r, err
	}
	after, _ := m.cluster(ctx)
	for _, d := range after {
		_, live := d.master()
		if live && slices.ContainsFunc(before, func(b brokerData) bool { return b.BrokerName == d.BrokerName }) {
			m.seenWithoutTopic[d.BrokerName] = true
		}
	}
	return r, err
}

// commitStarts commits the subscription's start on the queues that the group has never been on.
func (m *member) commitStarts(ctx context.Context, queues []queue) error {
	group := m.topic.Sub.Group
	start := m.start()
	fresh, err := m.freshQueues(ctx, queues)
	switch isNew := len(fresh) == len(queues); {
	case err != nil || len(fresh) == 0:
		return err
	case isNew && start.From == broker.FromNone:
		return session.Fatal(fmt.Errorf("group %q has no position on it, and the start is none", group))
	}

	// Another member that saw only some of the commits would take the other queues for later ones.
	turn := m.side(broker.RoleState, queues[0], group)
	holder := rand.Text()
	defer m.tryUnlock(turn, group, holder)
	if err := m.awaitLock(ctx, turn, holder); err != nil {
		return err
	}
	fresh, err = m.freshQueues(ctx, queues)
	if err != nil || len(fresh) == 0 {
		return err
	}
	isNew := len(fresh) == len(queues)
	if !isNew {
		start, err = m.laterStart(ctx, queues)
	} else if !slices.ContainsFunc(fresh, func(q queue) bool { return !m.seenWithoutTopic[q.name] }) {
		start = broker.Start{}
	}

	var old int64
	for i := 0; err == nil && i < len(fresh); i++ {
		var n int64
		n, err = m.commitStart(ctx, fresh[i], start)
		old += n
	}
	if err == nil && isNew {
		m.topic.Sink.Began(m.topic.Name, start, old)
	}
	return err
}

// freshQueues returns those on which the group has neither an offset nor a state.
func (m *member) freshQueues(ctx context.Context, queues []queue) (fresh []queue, err error) {
	positions := m.newPositionReader()
	for _, q := range queues {
		// The broker saves offsets every few seconds, and so may have lost the first.
		states, err := m.offset(ctx, getMaxOffset, m.side(broker.RoleState, q, m.topic.Sub.Group))
		if err != nil {
			return nil, err
		}
		if states > 0 {
			continue
		}
		position, err := positions.position(ctx, q, m.topic.Sub.Group)
		if err != nil {
			return nil, err
		}
		if position == noPosition {
			fresh = append(fresh, q)
		}
	}
	return fresh, nil
}

// awaitLock waits a few seconds for the broker's lock on a queue.
func (m *member) awaitLock(ctx context.Context, q queue, holder string) error {
	for deadline := time.Now().Add(finalRequestTimeout); ; {
		if mine, err := m.lock(ctx, q, m.topic.Sub.Group, holder); err != nil || mine {
			return err
		}
		if time.Now().After(deadline) || !pause.For(ctx, session.MinWait/4) {
			return errors.New("another member is setting the group's start")
		}
	}
}

// laterStart returns the start for a queue that a running group meets for the first time. The queue may be new, or
// its broker may have been down when the group began. It skips only what is older than the group's first state,
// and nothing once that has expired.
func (m *member) laterStart(ctx context.Context, queues []queue) (broker.Start, error) {
	start := m.start()
	if start.From != broker.FromLatest && start.From != broker.FromTime {
		return broker.Start{}, nil
	}
	var began time.Time
	for _, q := range queues {
		chain := m.side(broker.RoleState, q, m.topic.Sub.Group)
		got, err := m.pull(ctx, chain, pull{group: m.topic.Sub.Group, count: 1})
		if err != nil || got.span.From > 0 {
			return broker.Start{}, err
		}
		if len(got.records) > 0 && (began.IsZero() || got.records[0].stored.Before(began)) {
			began = got.records[0].stored
		}
	}
	if began.IsZero() {
		return broker.Start{}, nil
	}
	began = began.Add(-ops.MaxSkew) // it is by another broker's clock
	if start.From == broker.FromTime && start.Time.Before(began) {
		return start, nil
	}
	return broker.Start{From: broker.FromTime, Time: began}, nil
}

// commitStart commits the start on one queue, and returns how many messages lie beyond it.
func (m *member) commitStart(ctx context.Context, q queue, start broker.Start) (int64, error) {
	s, err := m.span(ctx, q)
	switch {
	case err != nil, m.seenWithoutTopic[q.name]:
	case start.From == broker.FromLatest:
		s.From = s.To
	case start.From == broker.FromTime:
		s.From, err = m.locate(ctx, q, start.Time)
	}
	if err == nil {
		err = m.commit(ctx, q, m.topic.Sub.Group, s.From)
	}
	return max(0, s.To-s.From), err
}
