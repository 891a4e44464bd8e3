// Package peek is "weir peek": it reads a topic's recent messages, and says what a member would do with each.
package peek

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
)

// A Target is what to peek at.
type Target struct {
	// Config gives the broker, the topics, the decoder, the key, the id and the filter. It needs no group or handler.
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

// Read returns the last n messages of each topic, or of a queue the first n that wait. Check must have passed.
func (t *Target) Read(ctx context.Context, n int) ([]Message, error) {
	shown := []Message{}
	for _, topic := range t.Config.Topics {
		var latest []broker.Message
		err := t.Config.Broker.(ops.Peeker).Peek(ctx, topic, n, func(partition []broker.Message) {
			latest = mergeLatest(latest, partition, n)
		})
		if err != nil {
			return nil, err
		}
		for i := range latest {
			m, err := t.preview(ctx, &latest[i])
			if err != nil {
				return nil, err
			}
			shown = append(shown, m)
		}
	}
	return shown, nil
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
