package rocketmq

import (
	"cmp"
	"context"
	"slices"
	"time"
)

// forgetAfter is how long a broker that has vanished still counts as one of a topic's. It is the default
// retention, after which the broker would delete its messages anyway.
const forgetAfter = 72 * time.Hour

// A placement is the part of a topic that one broker has.
type placement struct {
	Broker string `json:"name"`
	Queues int    `json:"queues"`
	Seen   int64  `json:"seen"` // when the name server last listed it, in Unix seconds
}

// A layout is a topic's placements in the order of the brokers' names. The name server forgets a broker that is
// down, so each state carries the layout. That keeps the partitions' numbers, and shows which are out of reach.
type layout []placement

// storedLayout returns the placements in the last state of each node's first queue.
func (c *client) storedLayout(ctx context.Context, r *route, group string) (stored []placement) {
	for _, n := range r.nodes {
		i := slices.IndexFunc(r.readable, func(q queue) bool { return q.node == n })
		var seen leaseView
		if i >= 0 && c.readLease(ctx, r.readable[i], group, &seen, true) == nil { // a group that is not weir's has no state
			stored = append(stored, seen.last.Brokers...)
		}
	}
	return stored
}

// layoutOf returns a topic's layout: the brokers of its route, and those of the remembered ones that are down.
func (c *client) layoutOf(ctx context.Context, r *route, remembered []placement) layout {
	l := layout(slices.Clone(r.masterless))
	for _, n := range r.nodes {
		l = append(l, placement{Broker: n.name, Queues: r.queuesOn(n)})
	}
	now := time.Now()
	for i := range l {
		l[i].Seen = now.Unix()
	}

	var brokers []brokerData
	newestFirst := func(a, b placement) int { return cmp.Compare(b.Seen, a.Seen) }
	for _, p := range slices.SortedFunc(slices.Values(remembered), newestFirst) {
		if l.has(p.Broker) || now.Sub(time.Unix(p.Seen, 0)) > forgetAfter || p.Queues < 0 || p.Queues > maxQueues {
			continue
		}
		if brokers == nil {
			brokers, _ = c.cluster(ctx) // without an answer, none is forgotten
		}
		// The topic has been deleted from a broker that is listed without it.
		if !slices.ContainsFunc(brokers, func(d brokerData) bool { return d.BrokerName == p.Broker }) {
			l = append(l, p)
		}
	}
	slices.SortFunc(l, func(a, b placement) int { return cmp.Compare(a.Broker, b.Broker) })
	return l
}

// maxQueues is far beyond what one broker has of a topic. A state that claims more is damaged.
const maxQueues = 1 << 16

func (l layout) has(name string) bool {
	return slices.ContainsFunc(l, func(p placement) bool { return p.Broker == name })
}

// queues returns the topic's queues by partition. One has no address unless its master is among nodes.
func (l layout) queues(topic string, nodes []node) (queues []queue) {
	for _, p := range l {
		n := node{name: p.Broker}
		if i := slices.IndexFunc(nodes, func(n node) bool { return n.name == p.Broker }); i >= 0 {
			n = nodes[i]
		}
		for id := range p.Queues {
			queues = append(queues, queue{n, topic, id})
		}
	}
	return queues
}
