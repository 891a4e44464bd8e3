package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/session"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/base/pause"
)

// layoutLife is how long a survey believes that it knows the queues behind a name. Each one
// that it asks for in vain is a line in the broker's log.
const layoutLife = time.Minute

// surveyPatience is how long a survey waits for a queue's counts.
const surveyPatience = 2 * time.Second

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
		found, failure := b.exists(ctx, queue)
		if failure != nil && !errors.Is(failure, broker.ErrDenied) {
			err = failure
		}
		return found
	}
	add := func(queue string, partition int) bool {
		found := err == nil && len(queue) <= maxName && exists(queue)
		if found {
			places = append(places, place{queue, int32(partition), exists(b.names.beside(queue, broker.RoleShelf))})
		}
		return found
	}
	if _, err := b.exists(ctx, topic); err != nil {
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

// Groups implements ops.GroupDescriber. RabbitMQ has none.
func (b *Broker) Groups(context.Context) ([]string, error) { return nil, nil }

// DescribeGroup implements ops.GroupDescriber. With no topics, it takes the group's name for a queue's.
func (b *Broker) DescribeGroup(ctx context.Context, group string, topics []string) (s ops.GroupDescription, err error) {
	if len(topics) == 0 {
		topics = []string{group}
	}
	consumers, ours := 0, 0
	for _, topic := range topics {
		places, err := b.placesOf(ctx, topic)
		if err != nil {
			return s, named(err)
		}
		missing := 0
		for _, r := range b.readPlaces(ctx, places) {
			switch {
			case r.gone:
				missing++
			case r.err != nil && ctx.Err() != nil:
				return s, named(r.err)
			case r.err != nil:
				s.Unreadable = append(s.Unreadable, r.err.Error())
			default:
				part := ops.PartitionLag{Topic: topic, Partition: r.partition, Lag: int64(r.source.ready + r.shelf.ready), Position: -1, Through: -1}
				if b.management != nil {
					details, err := b.management.queue(ctx, r.queue)
					if err != nil {
						return s, named(err)
					}
					part.Unacknowledged = details.Unacknowledged
				}
				s.Parts = append(s.Parts, part)
				consumers, ours = max(consumers, r.source.consumers), max(ours, r.shelf.consumers)
			}
		}
		if missing == len(places) {
			s.Missing = append(s.Missing, topic)
		}
	}
	// Each member has one consumer on the shelf, and may have several on the queue.
	s.Consumers = slices.Repeat([]ops.Consumer{{Weir: ours > 0}}, cmp.Or(ours, consumers))
	return s, nil
}

// A placeReading is a place's counts, or why it has none.
type placeReading struct {
	place
	view
	gone bool
	err  error
}

// readPlaces reads them at once, so that those on a node that is down do not hold up the rest.
func (b *Broker) readPlaces(ctx context.Context, places []place) []placeReading {
	ctx, cancel := context.WithTimeout(ctx, surveyPatience)
	defer cancel()
	readings := make([]placeReading, len(places))
	var reading sync.WaitGroup
	for i, p := range places {
		reading.Go(func() { readings[i] = b.readPlace(ctx, p) })
	}
	reading.Wait()
	return readings
}

func (b *Broker) readPlace(ctx context.Context, p place) placeReading {
	r := placeReading{place: p}
	for {
		if r.source, r.err = b.countPatiently(ctx, p.queue); errors.Is(r.err, broker.ErrNoDestination) {
			// A classic queue on a node that is down is not found either, unless one asks for no counts.
			exists, err := b.exists(ctx, p.queue)
			r.gone = !exists && err == nil
		}
		if r.err != nil || !p.hasShelf {
			return r
		}
		var err error
		if r.shelf, err = b.countPatiently(ctx, b.names.beside(p.queue, broker.RoleShelf)); !errors.Is(err, broker.ErrNoDestination) {
			r.err = err
		}
		// A member that consumes the shelf consumes the queue too.
		if r.err != nil || r.source.certain() || r.shelf.consumers == 0 {
			return r
		}
		if !pause.For(ctx, session.MinWait) {
			r.err = unanswered(p.queue)
			return r
		}
	}
}
