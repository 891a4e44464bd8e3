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

// layoutCacheTTL is how long the driver trusts what it has found of the queues behind a name. Each one
// that it asks for in vain is a line in the broker's log.
const layoutCacheTTL = time.Minute

// describeTimeout is how long DescribeGroup waits for a queue's counts.
const describeTimeout = 2 * time.Second

// A backingQueue is one of the queues behind a name.
type backingQueue struct {
	queue         string
	partition     int32
	hasShelf      bool
	hasRetryQueue bool
}

// layouts caches the queues behind each name.
type layouts struct {
	mu     sync.Mutex
	found  time.Time
	queues map[string][]backingQueue
}

// backingQueuesOf returns the queues that hold a name's messages: the queue with its side queues, or its shards. It
// returns none for a name that does not exist.
func (b *Broker) backingQueuesOf(ctx context.Context, topic string) (queues []backingQueue, err error) {
	l := &b.layouts
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.found) > layoutCacheTTL {
		l.found = time.Now()
		l.queues = map[string][]backingQueue{}
	}
	if known := l.queues[topic]; known != nil {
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
			queues = append(queues, backingQueue{queue, int32(partition), exists(b.names.helper(queue, broker.RoleShelf)), exists(b.names.helper(queue, broker.RoleRetry))})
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
		l.queues[topic] = queues
	}
	return queues, err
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
		queues, err := b.backingQueuesOf(ctx, topic)
		if err != nil {
			return s, prefix.Add(err)
		}
		missing := 0
		for _, r := range b.countAll(ctx, queues) {
			switch {
			case r.gone:
				missing++
			case r.err != nil && ctx.Err() != nil:
				return s, prefix.Add(r.err)
			case r.err != nil:
				s.Unreadable = append(s.Unreadable, r.err.Error())
			default:
				part := ops.PartitionLag{Topic: topic, Partition: r.partition, Lag: int64(r.source.ready + r.shelf.ready + r.replays), Position: -1, Through: -1}
				if b.management != nil {
					details, err := b.management.queue(ctx, r.queue)
					if err != nil {
						return s, prefix.Add(err)
					}
					part.Unacknowledged = details.Unacknowledged
				}
				s.Parts = append(s.Parts, part)
				consumers = max(consumers, r.source.consumers)
				ours = max(ours, r.shelf.consumers)
			}
		}
		if missing == len(queues) {
			s.Missing = append(s.Missing, topic)
		}
	}
	// Each member has one consumer on the shelf, and may have several on the queue.
	s.Consumers = slices.Repeat([]ops.Consumer{{Weir: ours > 0}}, cmp.Or(ours, consumers))
	return s, nil
}

// A countResult is a backingQueue's counts, or why it has none.
type countResult struct {
	backingQueue
	queueCounts
	replays int // that wait in its retry queue
	gone    bool
	err     error
}

// countAll counts the queues concurrently, so that those on a node that is down do not hold up the rest.
func (b *Broker) countAll(ctx context.Context, queues []backingQueue) []countResult {
	ctx, cancel := context.WithTimeout(ctx, describeTimeout)
	defer cancel()
	readings := make([]countResult, len(queues))
	var counting sync.WaitGroup
	for i, p := range queues {
		counting.Go(func() {
			readings[i] = b.countOne(ctx, p)
			b.countReplays(ctx, &readings[i])
		})
	}
	counting.Wait()
	return readings
}

// countReplays adds the count of a queue's retry queue.
func (b *Broker) countReplays(ctx context.Context, r *countResult) {
	if r.err != nil || !r.hasRetryQueue {
		return
	}
	found, err := b.countUntilAnswered(ctx, b.names.helper(r.queue, broker.RoleRetry))
	r.replays = found.ready
	if !errors.Is(err, broker.ErrNoDestination) {
		r.err = err
	}
}

// countOne counts a queue and its shelf. It asks again while the two contradict each other.
func (b *Broker) countOne(ctx context.Context, p backingQueue) countResult {
	r := countResult{backingQueue: p}
	for {
		r.source, r.err = b.countUntilAnswered(ctx, p.queue)
		if errors.Is(r.err, broker.ErrNoDestination) {
			// A classic queue on a node that is down is not found either, unless one asks for no counts.
			exists, err := b.exists(ctx, p.queue)
			r.gone = !exists && err == nil
		}
		if r.err != nil || !p.hasShelf {
			return r
		}
		var err error
		if r.shelf, err = b.countUntilAnswered(ctx, b.names.helper(p.queue, broker.RoleShelf)); !errors.Is(err, broker.ErrNoDestination) {
			r.err = err
		}
		// A member that consumes the shelf consumes the queue too.
		if r.err != nil || r.source.reliable() || r.shelf.consumers == 0 {
			return r
		}
		if !pause.For(ctx, session.MinWait) {
			r.err = unanswered(p.queue)
			return r
		}
	}
}
