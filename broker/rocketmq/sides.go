package rocketmq

import (
	"context"
	"errors"
	"log/slog"
	"sync"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/slots"
)

// Beside each source queue, on the same broker, are three of a group's: for its states, its replays and its parking log.
// Those of a named topic have its number, in topics of its own. The topics of a pattern share three topics, in which each
// source queue has a slot: one number for all three. Each broker has its own index of slots, in queue 0 of the state topic.
//
// A queue stays where it began, so a group can change between named topics and a pattern.

// slotsAtOnce is how many queues the shared topics grow by. One that is not used takes no space.
const slotsAtOnce = 256

// queuesFor returns how many queues a shared topic has, once it has a slot.
func queuesFor(slot int) int { return (slot/slotsAtOnce + 1) * slotsAtOnce }

// sideCache is what a client knows of where the side queues are.
type sideCache struct {
	slots   sync.Map // by sideKey; zero stands for the source's own topics
	indexes sync.Map // a *slots.Index for each index queue
	growing sync.Mutex
}

type sideKey struct {
	group, broker string
	source        slots.Source
}

func keyOfSides(q queue, group string) sideKey {
	return sideKey{group, q.name, slots.Source{Topic: q.topic, Partition: int32(q.id)}}
}

// sharedName returns the name of one of the topics that a pattern's topics share.
func (c *client) sharedName(role broker.Role, group string) string {
	return c.broker.common.Names.Of(role, broker.SharedScope(group), helperName(group, "weir-"+string(role)))
}

// slotOf returns a source queue's slot, or zero. findSides must have been called.
func (c *client) slotOf(q queue, group string) int {
	slot, _ := c.sides.slots.Load(keyOfSides(q, group))
	number, _ := slot.(int32)
	return int(number)
}

// side returns the queue with the role state, retry or parked that is beside a source's. findSides must have been called.
func (c *client) side(role broker.Role, q queue, group string) queue {
	if slot := c.slotOf(q, group); slot > 0 {
		return queue{q.node, c.sharedName(role, group), slot}
	}
	switch role {
	case broker.RoleState:
		return q.in(c.stateTopic(q.topic, group))
	case broker.RoleRetry:
		return q.in(c.retryTopic(q.topic, group))
	default:
		return q.in(c.parkedTopic(q.topic, group))
	}
}

// findSides finds out where a source queue's side queues are. It returns false if the group has never had the queue.
func (c *client) findSides(ctx context.Context, q queue, group string) (found bool, err error) {
	key := keyOfSides(q, group)
	if _, known := c.sides.slots.Load(key); known {
		return true, nil
	}
	own := q.in(c.stateTopic(q.topic, group))
	hasOwn, err := c.hasRecords(ctx, own)
	if hasOwn {
		c.sides.slots.Store(key, int32(0))
	}
	first := queue{q.node, c.sharedName(broker.RoleState, group), 0}
	if hasOwn || err != nil || first.topic == own.topic {
		return hasOwn, err
	}
	if hasIndex, err := c.hasRecords(ctx, first); err != nil || !hasIndex {
		return false, err
	}
	table, err := c.indexAt(q.node, group).Read(ctx)
	if table[key.source] > 0 {
		c.sides.slots.Store(key, table[key.source])
	}
	return table[key.source] > 0, err
}

// hasRecords reports whether a queue has ever had a record. One that is denied is of a kind that the group does not use.
func (c *client) hasRecords(ctx context.Context, q queue) (bool, error) {
	end, err := c.offset(ctx, getMaxOffset, q)
	if errors.Is(err, broker.ErrDenied) {
		return false, nil
	}
	return end > 0, err
}

// indexAt returns a group's index of slots on one node. It does no I/O.
func (c *client) indexAt(n node, group string) *slots.Index {
	first := queue{n, c.sharedName(broker.RoleState, group), 0}
	index, known := c.sides.indexes.Load(first)
	if !known {
		index, _ = c.sides.indexes.LoadOrStore(first, slots.NewIndex(&parkingLog{client: c, queue: first, source: first.topic, group: group}))
	}
	return index.(*slots.Index)
}

// prepareSides creates what is missing of the side queues of a route's queues, but for a named topic's parking logs.
func (m *member) prepareSides(ctx context.Context, r *route) error {
	group := m.topic.Sub.Group
	needsOwn := false
	highest := map[node]int{}
	for _, q := range r.readable {
		found, err := m.findSides(ctx, q, group)
		if err == nil && !found {
			err = m.placeSides(ctx, q)
		}
		if err != nil {
			return err
		}
		if slot := m.slotOf(q, group); slot > 0 {
			highest[q.node] = max(highest[q.node], slot)
		} else {
			needsOwn = true
		}
	}
	for n, slot := range highest {
		if err := m.growShared(ctx, n, group, slot); err != nil {
			return err
		}
	}
	if !needsOwn {
		return nil
	}
	return errors.Join(m.mirrorQueues(ctx, r, m.stateTopic(m.topic.Name, group)), m.mirrorQueues(ctx, r, m.retryTopic(m.topic.Name, group)))
}

// placeSides decides where the side queues are of a queue that is new to the group.
func (m *member) placeSides(ctx context.Context, q queue) (err error) {
	key := keyOfSides(q, m.topic.Sub.Group)
	var slot int32
	if m.topic.Pattern != nil {
		if err := m.growShared(ctx, q.node, key.group, 0); err != nil {
			return err
		}
		if slot, err = m.indexAt(q.node, key.group).Assign(ctx, key.source); err != nil {
			return err
		}
	}
	m.sides.slots.Store(key, slot)
	return nil
}

// growShared makes the shared topics on a node have a slot. The request sets the number of queues, and so may undo
// another member's. That member's slot is in the index by then, so this goes on until the topics have all that are there.
func (c *client) growShared(ctx context.Context, n node, group string, slot int) error {
	c.sides.growing.Lock()
	defer c.sides.growing.Unlock()
	for {
		queues := queuesFor(slot)
		grown := false
		for _, role := range []broker.Role{broker.RoleState, broker.RoleRetry, broker.RoleParked} {
			name := c.sharedName(role, group)
			if has, _ := c.route(ctx, name); has.queuesOn(n) >= queues { // without a route, the node is asked
				continue
			}
			grown = true
			// A member that may not park consumes all the same.
			if err := c.ensureOnNode(ctx, n, name, queues, true); err != nil && role != broker.RoleParked {
				return err
			}
		}
		if !grown {
			return nil
		}
		table, err := c.indexAt(n, group).Read(ctx)
		if slot = table.Highest(); err != nil || slot < queues {
			return err
		}
	}
}

// renewIndexes keeps the broker from expiring the indexes that the topic's queues are in.
func (m *member) renewIndexes(ctx context.Context) {
	group := m.topic.Sub.Group
	for _, q := range m.route.readable {
		if q.id > 0 || m.slotOf(q, group) == 0 {
			continue
		}
		renewing, cancel := context.WithTimeout(ctx, m.patience())
		err := m.indexAt(q.node, group).Renew(renewing, renewalAge(m.retentionOf(renewing, q.node)))
		cancel()
		if err != nil && ctx.Err() == nil {
			m.topic.LogOnce(slog.LevelWarn, "cannot renew the index of the pattern's queues; weir will try again", slog.Any("error", err))
		}
	}
}

// prepareRetry finds the retry queues of a route's queues, and creates the source's own retry topic if any are in that.
func (c *client) prepareRetry(ctx context.Context, source *route, group string) error {
	own := ""
	for _, q := range source.readable {
		if _, err := c.findSides(ctx, q, group); err != nil {
			return err
		}
		if c.slotOf(q, group) == 0 {
			own = c.retryTopic(q.topic, group)
		}
	}
	if own == "" {
		return nil
	}
	return c.mirrorQueues(ctx, source, own)
}
