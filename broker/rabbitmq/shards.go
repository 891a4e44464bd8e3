package rabbitmq

import (
	"context"
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/session"
)

// keepShards consumes this member's share of a sharded queue's shards, until ctx ends. Each shard's lock decides who
// has it.
func (q *queue) keepShards(ctx context.Context, shards []*queue) error {
	q.sink.Shards(q.topic.Name, len(shards))
	// The shards outlive the connection that looks for free ones.
	held := &session.ShardSet{Hold: func(ctx context.Context, i int) error {
		err := shards[i].connect(ctx)
		if errors.Is(err, errLocked) || ctx.Err() != nil {
			shards[i].waiting(nil)
		} else {
			shards[i].waiting(err)
		}
		return err
	}}
	defer held.ReleaseAll()
	return q.keep(ctx, q.connected(func(conn *connection) error {
		return conn.onLongChannel(func(ch *amqp.Channel) error { return q.rebalanceShards(ctx, conn, ch, shards, held) })
	}))
}

// rebalanceShards takes and lets go of shards until ctx ends or ch fails.
func (q *queue) rebalanceShards(ctx context.Context, conn *connection, ch *amqp.Channel, shards []*queue, held *session.ShardSet) error {
	for {
		free := make([]bool, len(shards))
		for i, s := range shards {
			if held.Has(i) {
				continue
			}
			var err error
			if free[i], err = s.seemsFree(conn, ch); err != nil {
				return err
			}
			if !free[i] {
				s.waiting(nil)
			}
		}
		share, changed := q.sub.Share(q.topic.Name)
		held.Rebalance(ctx, share, free)
		q.sink.Waiting(q.topic.Name, missingPermission(shards))
		select {
		case <-time.After(standbyInterval):
		case <-changed:
		case <-ctx.Done():
			return nil
		}
	}
}

// missingPermission returns the error of a shard that the member may not take. Other errors pass by themselves.
func missingPermission(shards []*queue) error {
	for _, s := range shards {
		if cause := s.waitCause.Load(); cause != nil && errors.Is(*cause, broker.ErrDenied) {
			return *cause
		}
	}
	return nil
}

// seemsFree reports whether a shard's lock is worth a try. The shard's own count would not do, since it includes
// consumers that were lost with their nodes.
func (q *queue) seemsFree(conn *connection, ch *amqp.Channel) (bool, error) {
	found, err := conn.inspect(ch, q.name)
	if err != nil || found.consumers == 0 {
		return err == nil, err
	}
	found, err = conn.count(q.broker.names.lock(q.name, ""))
	if hasCode(err, amqp.NotFound) {
		return true, nil
	}
	return found.consumers == 0, err
}
