package memory

import (
	"context"
	"slices"
	"time"

	"github.com/weir/weir/broker"
)

type feedID struct {
	group string
	feed  broker.Feed
}

// A feed holds the notes of one of a group's feeds.
type feed struct {
	notes   []keptNote
	dropped int           // how many notes have expired from the front
	grown   chan struct{} // closed and replaced at each new note
}

type keptNote struct {
	broker.Note
	at time.Time
}

type control struct {
	broker        *Broker
	group, member string
}

// Control implements broker.Controller.
func (b *Broker) Control(group, member string) broker.Control { return control{b, group, member} }

// feed returns one of the group's feeds. A member creates it if it is missing, and a tool does not. It needs the lock.
func (c control) feed(kind broker.Feed) (*feed, error) {
	id := feedID{c.group, kind}
	if c.broker.feeds[id] == nil {
		if c.member == "" {
			return nil, broker.ErrNoDestination
		}
		c.broker.feeds[id] = &feed{grown: make(chan struct{})}
	}
	return c.broker.feeds[id], nil
}

func (c control) Post(_ context.Context, kind broker.Feed, n broker.Note) error {
	c.broker.mu.Lock()
	defer c.broker.mu.Unlock()
	f, err := c.feed(kind)
	if err != nil {
		return err
	}
	for kind != broker.Commands && len(f.notes) > 0 && time.Since(f.notes[0].at) > broker.HeartbeatHistory {
		f.notes = f.notes[1:]
		f.dropped++
	}
	n.Group = c.group
	f.notes = append(f.notes, keptNote{n, time.Now()})
	close(f.grown)
	f.grown = make(chan struct{})
	return nil
}

func (c control) Follow(ctx context.Context, kind broker.Feed, back time.Duration, r broker.Reader) error {
	for next, current := 0, false; ; current = true {
		c.broker.mu.Lock()
		f, err := c.feed(kind)
		if err != nil {
			c.broker.mu.Unlock()
			return err
		}
		notes, grown := f.notes[max(0, next-f.dropped):], f.grown
		next = f.dropped + len(f.notes)
		c.broker.mu.Unlock()

		for _, n := range notes {
			if current || n.isForNewReader(kind, back) {
				r.Note(n.Note)
			}
		}
		if !current {
			r.Current()
		}
		select {
		case <-grown:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// isForNewReader reports whether a reader starts with this stored note: every command, a current
// summary, and any note that is younger than back.
func (n keptNote) isForNewReader(kind broker.Feed, back time.Duration) bool {
	age := time.Since(n.at)
	return kind == broker.Commands || kind == broker.Summaries && age <= time.Second || age < back
}

func (c control) Absent(_ context.Context, ids []string) ([]string, error) {
	c.broker.mu.Lock()
	defer c.broker.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(ids), func(id string) bool {
		return slices.ContainsFunc(c.broker.members, func(m *member) bool { return m.sub.Member == id })
	}), nil
}

func (control) Close() {}
