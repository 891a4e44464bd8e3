package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/broker"
)

// layoutLife is how long a survey believes that it knows the queues behind a name. Each one
// that it asks for in vain is a line in the broker's log.
const layoutLife = time.Minute

// A place is one of the queues behind a name.
type place struct {
	queue     string
	partition int32
	hasShelf  bool
}

type layouts struct {
	mu     sync.Mutex
	found  time.Time
	places map[string][]place
}

// placesOf returns none for a name that does not exist.
func (b *Broker) placesOf(ctx context.Context, topic string) (places []place, err error) {
	l := &b.layouts
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.found) > layoutLife {
		l.found, l.places = time.Now(), map[string][]place{}
	}
	if known := l.places[topic]; known != nil {
		return known, nil
	}
	exists := func(queue string) bool {
		_, failure := b.count(ctx, queue)
		if failure != nil && !errors.Is(failure, broker.ErrNoDestination) && !errors.Is(failure, broker.ErrDenied) {
			err = failure
		}
		return failure == nil
	}
	add := func(queue string, partition int) bool {
		found := err == nil && len(queue) <= maxName && exists(queue)
		if found {
			places = append(places, place{queue, int32(partition), exists(b.names.beside(queue, broker.RoleShelf))})
		}
		return found
	}
	if _, err := b.count(ctx, topic); err != nil && !errors.Is(err, broker.ErrNoDestination) {
		return nil, err
	}
	if add(topic, 0) {
		add(b.names.side(topic, broker.RoleSurge), surgePartition)
		add(b.names.side(topic, broker.RoleCanary), canaryPartition)
	} else {
		for i := 0; i < MaxShards && add(b.names.shard(topic, i), i); {
			i++
		}
	}
	if err == nil {
		l.places[topic] = places
	}
	return places, err
}

// Groups implements broker.Surveyor. RabbitMQ has none.
func (b *Broker) Groups(context.Context) ([]string, error) { return nil, nil }

// Survey implements broker.Surveyor. With no topics, it takes the group's name for a queue's.
func (b *Broker) Survey(ctx context.Context, group string, topics []string) (s broker.Survey, err error) {
	if len(topics) == 0 {
		topics = []string{group}
	}
	consumers, ours := 0, 0
	for _, topic := range topics {
		places, err := b.placesOf(ctx, topic)
		if err != nil {
			return s, named(err)
		}
		for _, p := range places {
			state, err := b.count(ctx, p.queue)
			if errors.Is(err, broker.ErrNoDestination) {
				places = places[1:]
				continue
			} else if err != nil {
				return s, named(err)
			}
			part := broker.Part{Topic: topic, Partition: p.partition, Lag: int64(state.Messages), Position: -1, Through: -1}
			if p.hasShelf {
				shelf, _ := b.count(ctx, b.names.beside(p.queue, broker.RoleShelf)) // it has nothing if it is gone
				part.Lag, ours = part.Lag+int64(shelf.Messages), max(ours, shelf.Consumers)
			}
			if b.management != nil {
				details, err := b.management.queue(ctx, p.queue)
				if err != nil {
					return s, named(err)
				}
				part.Unacknowledged = details.Unacknowledged
			}
			s.Parts, consumers = append(s.Parts, part), max(consumers, state.Consumers)
		}
		if len(places) == 0 {
			s.Missing = append(s.Missing, topic)
		}
	}
	// Each member has one consumer on the shelf, and may have several on the queue.
	s.Consumers = slices.Repeat([]broker.Consumer{{Weir: ours > 0}}, cmp.Or(ours, consumers))
	return s, nil
}
