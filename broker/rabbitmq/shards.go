package rabbitmq

import (
	"context"
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/session"
)

// keepShards shares out the queues behind a sharded one. Each one's lock decides who has it.
func (q *queue) keepShards(ctx context.Context, shards []*queue) error {
	q.sink.Shards(q.topic.Name, len(shards))
	// The shards outlive the connection that looks for free ones.
	hand := &session.ShardSet{Hold: func(ctx context.Context, i int) error {
		err := shards[i].connect(ctx)
		if errors.Is(err, errLocked) || ctx.Err() != nil {
			shards[i].waiting(nil)
		} else {
			shards[i].waiting(err)
		}
		return err
	}}
	defer hand.ReleaseAll()
	return q.keep(ctx, q.connected(func(conn *connection) error {
		return conn.holdChannel(func(ch *amqp.Channel) error { return q.playShards(ctx, conn, ch, shards, hand) })
	}))
}

// playShards takes and lets go of shards until ctx ends or ch fails.
func (q *queue) playShards(ctx context.Context, conn *connection, ch *amqp.Channel, shards []*queue, hand *session.ShardSet) error {
	for {
		free := make([]bool, len(shards))
		for i, s := range shards {
			if hand.Has(i) {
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
		hand.Rebalance(ctx, share, free)
		q.sink.Waiting(q.topic.Name, missingRight(shards))
		select {
		case <-time.After(standbyInterval):
		case <-changed:
		case <-ctx.Done():
			return nil
		}
	}
}

// missingRight returns the error of a shard that the member may not take. Other troubles pass by themselves.
func missingRight(shards []*queue) error {
	for _, s := range shards {
		if cause := s.trouble.Load(); cause != nil && errors.Is(*cause, broker.ErrDenied) {
			return *cause
		}
	}
	return nil
}

// seemsFree says whether a shard's lock is worth a try. The queue's own count would not do, since it includes consumers that were lost with their nodes.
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
