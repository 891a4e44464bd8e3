package rabbitmq

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/internal/pause"
)

// orphanAfter is how long a shard stays free for the member whose share it is. Then
// anyone takes it, so a takeover needs no word from the others.
const orphanAfter = time.Second

// A shard is one of the queues behind a sharded one. Its lock decides who has it.
type shard struct {
	*queue
	release   context.CancelFunc // while it is held, and not yet being let go
	done      chan struct{}      // nil unless it is held
	freeSince time.Time
}

// shareShards takes and lets go of shards until ctx ends or conn fails.
func (q *queue) shareShards(ctx context.Context, conn *connection, shards []*shard, holding *sync.WaitGroup) error {
	return conn.onChannel(func(ch *amqp.Channel) error {
		for {
			share, changed := q.sub.Share(q.topic.Name)
			if share.Weight == 0 {
				share.Max = 0
			}
			held := 0
			for _, s := range shards {
				if s.reap(); s.release == nil {
					continue
				}
				if held++; held > share.Max {
					s.release()
					s.release, held = nil, held-1
				}
			}
			// Members that look at once should not all go for the same shard.
			for _, i := range rand.Perm(len(shards)) {
				s := shards[i]
				if s.done != nil {
					continue
				}
				state, err := inspect(ch, s.name)
				switch {
				case err != nil:
					return err
				case state.Consumers > 0:
					s.freeSince = time.Time{}
				case s.freeSince.IsZero():
					s.freeSince = time.Now()
				}
				if state.Consumers == 0 && share.Weight > 0 && (held < share.Want || time.Since(s.freeSince) > orphanAfter) {
					s.take(ctx, holding)
					held++
				}
			}
			q.sink.Waiting(q.topic.Name, nil)
			select {
			case <-time.After(standbyInterval):
			case <-changed:
			case <-ctx.Done():
				return nil
			}
		}
	})
}

func (s *shard) reap() {
	select {
	case <-s.done:
		s.release, s.done, s.freeSince = nil, nil, time.Time{}
	default:
	}
}

func (s *shard) take(ctx context.Context, holding *sync.WaitGroup) {
	ctx, release := context.WithCancel(ctx)
	done := make(chan struct{})
	s.release, s.done = release, done
	holding.Go(func() {
		defer close(done)
		defer release()
		if err := s.connect(ctx); err != nil && ctx.Err() == nil {
			s.log.Debug("the shard is not this member's", "cause", err)
			pause.For(ctx, minReconnectWait)
		}
	})
}
