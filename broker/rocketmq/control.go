package rocketmq

import (
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/bundle"
)

// restateAfter is how old the group's commands get before a member stores them again, so that they outlive the broker's retention.
const restateAfter = 6 * time.Hour

// A note's parts would not fit into a message's fields.
type note struct {
	Body    []byte `json:"body"`
	Detail  []byte `json:"detail,omitempty"`
	Insight []byte `json:"insight,omitempty"`
}

// A control has connections of its own.
type control struct {
	*client
	group, member string

	mu    sync.Mutex
	homes map[string]home // by topic
}

// A home is the one broker that has a feed, so that all readers see one order.
type home struct {
	node
	sure bool
}

// Control implements broker.Controller.
func (b *Broker) Control(group, member string) broker.Control { return b.newControl(group, member) }

func (b *Broker) newControl(group, member string) *control {
	return &control{client: b.newClient(), group: group, member: member, homes: map[string]home{}}
}

// use asks where the feed is only at first, and after a failure.
func (c *control) use(ctx context.Context, feed broker.Feed, fn func(queue) error) (err error) {
	topic := c.feedTopic(c.group, feed)
	c.mu.Lock()
	h := c.homes[topic]
	c.mu.Unlock()
	set := func(h home) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.homes[topic] = h
	}
	if !h.sure {
		if h.node, err = c.findHome(ctx, topic, h.name); err != nil {
			return ofTopic(topic, err)
		}
		set(home{h.node, true})
	}
	q := queue{node: h.node, topic: topic}
	if feed == broker.Summaries {
		q.id = 1
	}
	if err = fn(q); err != nil && ctx.Err() == nil {
		set(home{h.node, false})
	}
	return ofTopic(topic, err)
}

// findHome waits for the broker that it has known, since another would have none of the commands.
func (c *control) findHome(ctx context.Context, topic, known string) (node, error) {
	pick := func(nodes []node) int {
		return slices.IndexFunc(nodes, func(n node) bool { return known == "" || n.name == known })
	}
	r, err := c.route(ctx, topic)
	if i := pick(r.nodes); i >= 0 {
		return r.nodes[i], nil
	} else if err != nil && (c.member == "" || !errors.Is(err, broker.ErrNoDestination)) {
		return node{}, err
	}
	nodes, _, err := c.masters(ctx)
	if i := pick(nodes); i >= 0 {
		return nodes[i], c.provide(ctx, nodes[i], topic, 2, true)
	} else if err == nil {
		err = errors.New("its broker " + known + " is down")
	}
	return node{}, err
}

func (c *control) Post(ctx context.Context, feed broker.Feed, n broker.Note) error {
	body, _ := json.Marshal(note{n.Body, n.Detail, n.Insight}) // it has only bytes
	if feed == broker.Commands {
		body = new(bundle.Log).Record(n.Body)
	}
	return c.use(ctx, feed, func(q queue) error {
		offset, err := c.send(ctx, q, record{body: body})
		if err == nil && feed == broker.Commands { // the broker shows it to readers a moment later
			_, err = c.pull(ctx, q, pull{group: c.group, from: offset, count: 1, wait: longPoll})
		}
		return err
	})
}

func (c *control) Follow(ctx context.Context, feed broker.Feed, back time.Duration, r broker.Reader) error {
	return c.use(ctx, feed, func(q queue) error {
		stored, err := c.span(ctx, q)
		if feed == broker.Summaries {
			stored.From = stored.To
		} else if err == nil && feed == broker.Heartbeats {
			stored.From, err = c.locate(ctx, q, time.Now().Add(-back))
		}
		commands, current := commandLog{restated: time.Now()}, sync.OnceFunc(r.Current)
		for next := stored.From; err == nil; {
			if next >= stored.To {
				if current(); feed == broker.Commands && c.member != "" {
					commands.restate(ctx, c.client, q)
				}
			}
			var got pulled
			got, err = c.pull(ctx, q, pull{group: c.group, from: next, count: pullSize, wait: longPoll})
			if err == nil && next > got.span.To {
				err = errShortened
			}
			for i := range got.records {
				if feed == broker.Commands {
					commands.read(&got.records[i], r)
					continue
				}
				var n note
				_ = json.Unmarshal(got.records[i].body, &n) // another program's is empty
				r.Note(broker.Note{Body: n.Body, Detail: n.Detail, Insight: n.Insight, Group: c.group})
			}
			next = got.next
		}
		return err
	})
}

type commandLog struct {
	bundle.Log
	hasAny   bool
	restated time.Time // when the last record was stored that has them all
}

func (l *commandLog) read(one *record, r broker.Reader) {
	fresh, whole := l.Read(text(one.physical), one.body)
	if l.hasAny = true; whole {
		l.restated = one.stored
	}
	for _, n := range fresh {
		r.Note(n)
	}
}

// restate is left to whichever member comes first, and may fail for lack of the right to send commands.
func (l *commandLog) restate(ctx context.Context, c *client, q queue) {
	if l.hasAny && time.Since(l.restated) > restateAfter && rand.IntN(10) == 0 {
		l.restated = time.Now()
		_, _ = c.send(ctx, q, record{body: l.Record()})
	}
}

// members returns the ids of a group's consumers, on any broker.
func (c *client) members(ctx context.Context, group string) (ids []string, err error) {
	nodes, _, err := c.masters(ctx)
	for i := 0; err == nil && i < len(nodes); i++ {
		var more []string
		more, err = c.consumers(ctx, nodes[i], group)
		ids = append(ids, more...)
	}
	slices.Sort(ids)
	return slices.Compact(ids), err
}

func (c *control) Absent(ctx context.Context, members []string) ([]string, error) {
	ids, err := c.members(ctx, c.group)
	if err != nil {
		return nil, named(err)
	}
	return slices.DeleteFunc(slices.Clone(members), func(id string) bool { return slices.Contains(ids, clientPrefix+id) }), nil
}
