package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/pause"
	"github.com/weir/weir/internal/spell"
)

// standbyInterval is how often a member on standby looks at the queue.
const standbyInterval = 250 * time.Millisecond

// A queue is one queue of a subscription, from one connection to the next.
type queue struct {
	broker    *Broker
	topic     broker.Topic
	name      string // the topic's, or that of a shard or side queue
	partition int32
	leads     bool // it declares the topic, and says whether that can be consumed
	sub       broker.Subscription
	sink      broker.Sink
	log       *slog.Logger
	reached   *atomic.Bool // a login has succeeded

	ackTimeout   time.Duration
	blockedUntil time.Time // see shelve
	unshelved    bool      // it lacks the rights for a shelf
	parked       bool
}

// counts are what a claim finds when it begins.
type counts struct {
	waiting, shelved int
	consumers        int
	hasShelf         bool
	lockless         bool // it may not take the lock
}

// waiting speaks for the topic only if the queue leads it.
func (q *queue) waiting(cause error) {
	if q.leads {
		q.sink.Waiting(q.topic.Name, cause)
	} else if cause != nil {
		q.log.Debug("waiting", "cause", cause)
	}
}

func (q *queue) dial(ctx context.Context) (*connection, error) {
	conn, err := q.broker.dial(ctx, "weir "+q.name, q.broker.heartbeatFor(q.sub.SessionTimeout))
	if err == nil {
		q.reached.Store(true)
	}
	return conn, err
}

// connect serves the queue over one connection, until that or the claim ends.
func (q *queue) connect(ctx context.Context) error {
	conn, err := q.dial(ctx)
	if err != nil {
		return err
	}
	defer conn.close()

	// Until there is a claim to drain, a stop may cut any call short.
	keep := context.AfterFunc(ctx, conn.cut)
	control, found, err := q.await(ctx, conn)
	if !keep() || err != nil {
		return err
	}
	return q.consume(ctx, conn, control, found)
}

// await returns once the queue exists and this member may consume it.
func (q *queue) await(ctx context.Context, conn *connection) (*amqp.Channel, counts, error) {
	if d := q.broker.declare; d != nil && q.leads {
		if err := d.apply(conn, q.topic); err != nil {
			return nil, counts{}, err
		}
	}
	for {
		control, err := conn.Channel()
		if err != nil {
			return nil, counts{}, err
		}
		found, err := q.awaitTurn(ctx, conn, control)
		if !hasCode(err, amqp.NotFound) || q.broker.declare != nil {
			return control, found, err
		}
		q.waiting(fmt.Errorf("the queue does not exist, or is on a node that is down: %w", err))
		if !pause.For(ctx, spell.MaxWait) {
			return nil, counts{}, ctx.Err()
		}
	}
}

// awaitTurn makes this member the queue's only consumer if order needs that,
// whatever arguments the queue has. The lock is an exclusive queue, which goes
// when its connection does. That can be before the last holder's messages are
// back, so the queue must also show no consumer after the lock is taken.
func (q *queue) awaitTurn(ctx context.Context, conn *connection, control *amqp.Channel) (counts, error) {
	if _, err := inspect(control, q.name); err != nil {
		return counts{}, err
	}
	err := conn.ensure(q.broker.names.beside(q.name, broker.RoleShelf), nil)
	hasShelf := err == nil
	if q.unshelved = hasCode(err, amqp.AccessRefused); q.unshelved {
		q.sink.Lacks(broker.ForDeliveryLimit, q.name, err)
	} else if err != nil {
		return counts{}, err
	}
	if q.parked {
		if err := q.unpark(ctx, hasShelf); err != nil {
			return counts{}, err
		}
	}

	locked := false
	for announced := false; ; announced = true {
		found, err := q.count(control, hasShelf)
		if err == nil && q.sub.Ordered && found.consumers == 0 && !locked {
			// Asking only now keeps refusals out of the broker's log.
			locked, err = conn.lock(q.broker.names.beside(q.name, broker.RoleLock))
			lockless := errors.Is(err, broker.ErrDenied)
			if lockless {
				// Members that look at different moments see each other.
				q.sink.Lacks(broker.ForOrder, q.name, err)
				pause.For(ctx, rand.N(2*spell.MaxWait))
			}
			if locked || lockless {
				found, err = q.count(control, hasShelf)
			}
			if found.lockless = lockless; lockless && found.consumers == 0 {
				return found, err
			}
		}
		if err != nil || !q.sub.Ordered || locked && found.consumers == 0 {
			return found, err
		}
		if !q.leads && !locked {
			return found, spell.ErrTaken
		}
		if !announced && q.leads {
			q.waiting(nil)
			q.log.Info("standing by: order needs one consumer at a time, and the queue has another")
		}
		if !pause.For(ctx, standbyInterval) {
			return found, ctx.Err()
		}
	}
}

func (q *queue) count(control *amqp.Channel, hasShelf bool) (counts, error) {
	state, err := inspect(control, q.name)
	var shelf amqp.Queue
	if err == nil && hasShelf {
		shelf, err = inspect(control, q.broker.names.beside(q.name, broker.RoleShelf))
	}
	return counts{state.Messages, shelf.Messages, state.Consumers + shelf.Consumers, hasShelf, false}, err
}
