package rocketmq

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/broker"
)

// A note is a broker.Note as the body of a message. Its parts would not fit into a message's fields.
type note struct {
	Body   []byte `json:"body"`
	Detail []byte `json:"detail,omitempty"`
	Report []byte `json:"insight,omitempty"`
}

// A control implements broker.Control on two topics. It has connections of its own.
type control struct {
	*client
	group, member string

	mu        sync.Mutex
	locations map[string]feedLocation // by topic
}

// Control implements broker.Controller.
func (b *Broker) Control(group, member string) broker.Control { return b.newControl(group, member) }

func (b *Broker) newControl(group, member string) *control {
	return &control{client: b.newClient(), group: group, member: member, locations: map[string]feedLocation{}}
}

// Post implements broker.Control. A command goes to each copy of its feed, and any other note to the primary.
func (c *control) Post(ctx context.Context, feed broker.Feed, n broker.Note) error {
	return c.use(ctx, feed, func(queues []queue) error {
		if feed == broker.Commands {
			return c.postCommand(ctx, queues, n.Body)
		}
		body, _ := json.Marshal(note{n.Body, n.Detail, n.Report}) // it has only bytes
		// A heartbeat that waited for a missing slave would make its member look dead.
		_, err := c.send(ctx, queues[0], record{body: body, fields: noWait})
		return err
	})
}

// Follow implements broker.Control. It returns an error when the feed's primary changes, so that the caller
// follows the new one.
func (c *control) Follow(ctx context.Context, feed broker.Feed, back time.Duration, r broker.Reader) error {
	return c.use(ctx, feed, func(queues []queue) error {
		following, stop := context.WithCancelCause(ctx)
		var watcher sync.WaitGroup
		defer watcher.Wait()
		defer stop(nil)
		watcher.Go(func() { stop(c.awaitMove(following, queues[0])) })

		var err error
		if feed == broker.Commands {
			err = c.followCommands(following, queues[0], r)
		} else {
			err = c.followNotes(following, queues[0], feed, back, r)
		}
		return cmp.Or(context.Cause(following), err)
	})
}

// followNotes passes the heartbeats or summaries of one queue to r, until a pull fails.
func (c *control) followNotes(ctx context.Context, q queue, feed broker.Feed, back time.Duration, r broker.Reader) error {
	stored, err := c.span(ctx, q)
	if feed == broker.Summaries {
		stored.From = stored.To
	} else if err == nil {
		stored.From, err = c.locate(ctx, q, time.Now().Add(-back))
	}
	current := sync.OnceFunc(r.Current)
	for next := stored.From; err == nil; {
		if next >= stored.To {
			current()
		}
		var got pulled
		got, err = c.pull(ctx, q, pull{group: c.group, from: next, count: pullSize, wait: longPoll})
		if err == nil && next > got.span.To {
			err = errShortened
		}
		for i := range got.records {
			var n note
			_ = json.Unmarshal(got.records[i].body, &n) // another program's is empty
			r.Note(broker.Note{Body: n.Body, Detail: n.Detail, Report: n.Report, Group: c.group})
		}
		next = got.next
	}
	return err
}

// Absent implements broker.Control by the group's consumers at all brokers.
func (c *control) Absent(ctx context.Context, members []string) ([]string, error) {
	ids, _, failures, err := c.members(ctx, c.group)
	for _, failure := range failures { // that broker may be the only one to know a member
		err = cmp.Or(err, failure)
	}
	if err != nil {
		return nil, prefix.Add(err)
	}
	return slices.DeleteFunc(slices.Clone(members), func(id string) bool { return slices.Contains(ids, clientPrefix+id) }), nil
}
