package rabbitmq

import (
	"context"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/internal/spell"
)

// keepShards shares out the queues behind a sharded one. Each one's lock decides who has it.
func (q *queue) keepShards(ctx context.Context, shards []*queue) error {
	q.sink.Shards(q.topic.Name, len(shards))
	// The shards outlive the connection that looks for free ones.
	hand := &spell.Hand{Hold: func(ctx context.Context, i int) error {
		err := shards[i].connect(ctx)
		if err != nil && ctx.Err() == nil {
			shards[i].log.Debug("the shard is not this member's", "cause", err)
		}
		return err
	}}
	defer hand.Fold()
	return q.keep(ctx, q.connected(func(conn *connection) error {
		return conn.onChannel(func(ch *amqp.Channel) error { return q.playShards(ctx, ch, shards, hand) })
	}))
}

// playShards takes and lets go of shards until ctx ends or ch fails.
func (q *queue) playShards(ctx context.Context, ch *amqp.Channel, shards []*queue, hand *spell.Hand) error {
	for {
		free := make([]bool, len(shards))
		for i, s := range shards {
			if hand.Has(i) {
				continue
			}
			state, err := inspect(ch, s.name)
			if err != nil {
				return err
			}
			free[i] = state.Consumers == 0
		}
		share, changed := q.sub.Share(q.topic.Name)
		hand.Play(ctx, share, free)
		q.sink.Waiting(q.topic.Name, nil)
		select {
		case <-time.After(standbyInterval):
		case <-changed:
		case <-ctx.Done():
			return nil
		}
	}
}
