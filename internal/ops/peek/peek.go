// Package peek is "weir peek": it reads a topic's recent messages, and says what a member would do with each.
package peek

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
)

// A Target is what to peek at.
type Target struct {
	// Config gives the broker, the topics or their pattern, the decoder, the key, the id and the filter. It needs no group or handler.
	Config *weir.Config

	// Route returns the name of a message's route. It is nil if there are no routes.
	Route func(*weir.Message) (string, error)
}

// Check returns an error if the target cannot be peeked at. It does no I/O.
func (t *Target) Check() error {
	traits := t.Config.Broker.Traits()
	if _, ok := t.Config.Broker.(ops.Peeker); !ok {
		return fmt.Errorf("on %s a message cannot be read without taking it from its queue, which can reorder it and counts as a delivery; "+
			"weir keys and weir dlq show the messages that wait or have failed", traits.Name)
	}
	if t.Config.TopicPattern != "" {
		_, err := t.pattern()
		return err
	}
	if len(t.Config.Topics) == 0 {
		return errors.New("--topic is missing; name a topic or queue to peek at")
	}
	for _, topic := range t.Config.Topics {
		if err := traits.CheckName(topic); err != nil {
			return fmt.Errorf("--topic has %q: %w", topic, err)
		}
	}
	return nil
}

// pattern compiles the target's topic pattern.
func (t *Target) pattern() (*broker.Pattern, error) {
	c := t.Config
	if _, lists := c.Broker.(broker.TopicLister); !lists {
		return nil, fmt.Errorf("--topic-pattern does not work on %s; give --topic", c.Broker.Traits().Name)
	}
	if len(c.Topics) > 0 {
		return nil, errors.New("give --topic or --topic-pattern, not both")
	}
	pattern, err := c.Broker.Traits().NewPattern(c.TopicPattern, c.Group, c.DeadLetter)
	if err != nil {
		return nil, fmt.Errorf("--topic-pattern %w", err)
	}
	return pattern, nil
}

// Read returns the last n messages of each topic, or of a queue the first n that wait. The topics of a pattern
// count as one. Check must have passed.
func (t *Target) Read(ctx context.Context, n int) ([]Message, error) {
	read := t.readTopics
	if t.Config.TopicPattern != "" {
		read = t.readPattern
	}
	msgs, err := read(ctx, n)
	if err != nil {
		return nil, err
	}
	shown := make([]Message, len(msgs))
	for i := range msgs {
		if shown[i], err = t.preview(ctx, &msgs[i]); err != nil {
			return nil, err
		}
	}
	return shown, nil
}

func (t *Target) readTopics(ctx context.Context, n int) (msgs []broker.Message, err error) {
	for _, topic := range t.Config.Topics {
		var latest []broker.Message
		err := t.Config.Broker.(ops.Peeker).Peek(ctx, topic, n, func(partition []broker.Message) {
			latest = mergeLatest(latest, partition, n)
		})
		if err != nil {
			return nil, err
		}
		msgs = append(msgs, latest...)
	}
	return msgs, nil
}

// topicsAtOnce is how many of a pattern's topics are read at the same time.
const topicsAtOnce = 8

func (t *Target) readPattern(ctx context.Context, n int) (latest []broker.Message, err error) {
	pattern, err := t.pattern()
	if err != nil {
		return nil, err
	}
	topics, err := pattern.List(ctx, t.Config.Broker.(broker.TopicLister))
	if err != nil {
		return nil, err
	}
	if len(topics) == 0 {
		return nil, broker.ErrNoMatch
	}

	var mu sync.Mutex
	merge := func(partition []broker.Message) {
		mu.Lock()
		defer mu.Unlock()
		latest = mergeLatest(latest, partition, n)
	}
	readers, ctx := errgroup.WithContext(ctx)
	readers.SetLimit(topicsAtOnce)
	for _, topic := range topics {
		readers.Go(func() error {
			err := t.Config.Broker.(ops.Peeker).Peek(ctx, topic, n, merge)
			if errors.Is(err, broker.ErrNoDestination) {
				return nil // It has been deleted since it was listed.
			}
			return err
		})
	}
	err = readers.Wait()
	return latest, err
}

// mergeLatest returns the last n messages of two lists, by their timestamps. Each list keeps its own order,
// since producers' clocks need not agree with the order in a partition.
func mergeLatest(a, b []broker.Message, n int) (merged []broker.Message) {
	for len(merged) < n && len(a)+len(b) > 0 {
		from := &b
		if len(b) == 0 || len(a) > 0 && a[len(a)-1].Time.After(b[len(b)-1].Time) {
			from = &a
		}
		last := len(*from) - 1
		merged = append(merged, (*from)[last])
		*from = (*from)[:last]
	}
	slices.Reverse(merged)
	return merged
}
