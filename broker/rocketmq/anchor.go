package rocketmq

import (
	"context"
	"errors"
	"time"

	"github.com/weir/weir/broker"
)

// A topic has no id, and one that is deleted and made again uses the same offsets. So a claim on a pattern's queue keeps
// an anchor: one message that the group has read. If another message is at its offset, the queue is a new one.
const (
	// anchorInterval is how often the anchor is checked while a backlog is read. At the queue's end it is checked after each pull.
	anchorInterval = 100 * time.Millisecond

	// anchoredPoll is how long such a pull waits. A new queue that is no longer than the old one would not end it.
	anchoredPoll = 2 * time.Second
)

// An anchor names a message. The zero value is none.
type anchor struct {
	Offset int64 `json:"offset"`
	Stored int64 `json:"stored"` // in Unix milliseconds
}

func anchorOf(r *record) anchor { return anchor{r.offset, r.stored.UnixMilli()} }

// checkAnchor reports whether a queue is another than the one that a is from. It returns a, or none if that has expired or is another queue's.
func (c *client) checkAnchor(ctx context.Context, q queue, a anchor) (_ anchor, isNew bool, err error) {
	if a == (anchor{}) {
		return a, false, nil
	}
	// A pull in the group's own name would take an administrator's reset away.
	got, err := c.pull(ctx, q, pull{group: toolGroup, from: a.Offset, count: 1})
	switch {
	case errors.Is(err, broker.ErrDenied):
		return a, false, nil
	case err != nil:
		return a, false, err
	case got.span.From > a.Offset:
		return anchor{}, false, nil
	case got.span.To <= a.Offset, len(got.records) > 0 && anchorOf(&got.records[0]) != a:
		return anchor{}, true, nil
	}
	return a, false, nil
}

// openAnchor takes over the last holder's anchor. If the queue is a new one, it moves the group to its start.
func (c *claim) openAnchor(ctx context.Context, s *shard) (err error) {
	m := c.member
	if m.topic.Pattern == nil {
		return nil
	}
	var isNew bool
	if c.anchor, isNew, err = m.checkAnchor(ctx, s.queue, s.last.Anchor); err != nil || !isNew {
		return err
	}
	m.topic.Log.Info("the topic has been made again, and is read from its start", "queue", s.String())
	fresh := *s.last
	fresh.Position = 0
	fresh.Progress = ""
	s.last = &fresh
	return m.commit(ctx, s.queue, m.topic.Sub.Group, 0)
}

// followAnchor checks, after a pull from the source, that the queue is still the same. If it is, and the claim has no anchor, it finds one.
func (c *claim) followAnchor(ctx context.Context, from int64, got *pulled) (isNew bool, err error) {
	a := c.anchor // only this goroutine changes it
	c.Mu.Lock()
	atEnd := from >= c.Source.End
	c.Mu.Unlock()
	if atEnd || time.Since(c.anchorChecked) > anchorInterval {
		checked := time.Now()
		if a, isNew, err = c.member.checkAnchor(ctx, c.source.queue, a); err != nil || isNew {
			return isNew, err
		}
		c.anchorChecked = checked
	}
	if a == (anchor{}) && len(got.records) > 0 {
		a = anchorOf(&got.records[0])
	} else if a == (anchor{}) && from > got.span.From { // the group has passed messages that this claim has not read
		if last, _ := c.member.recordAt(ctx, c.source.queue, toolGroup, from-1); last != nil { // or the next pull tries again
			a = anchorOf(last)
		}
	}
	c.Mu.Lock()
	defer c.Mu.Unlock()
	if a != c.anchor {
		c.anchor = a
		c.Source.Changed()
	}
	return false, nil
}
