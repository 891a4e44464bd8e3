package rabbitmq

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/pause"
	"github.com/weir/weir/internal/spell"
)

const (
	// standbyInterval is how often a member on standby looks at the queue.
	standbyInterval = 250 * time.Millisecond

	lockRole = "lock"
)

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
	lacking      map[string]bool
}

// counts are what a claim finds when it begins.
type counts struct {
	waiting, shelved int
	consumers        int
	hasShelf         bool
}

// doWithout says, once, that a promise is reduced.
func (q *queue) doWithout(feature string, cause error) {
	if !q.lacking[feature] && !errors.Is(cause, amqp.ErrClosed) {
		q.lacking[feature] = true
		q.log.Warn("going on without "+feature+"; grant the rights to configure and read the queues whose names start with "+
			helperName(q.name, ""), "error", cause)
	}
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
	err := conn.ensure(helperName(q.name, shelfRole), nil)
	hasShelf := err == nil
	if hasCode(err, amqp.AccessRefused) {
		q.doWithout("a guard against a quorum queue's delivery limit", err)
	} else if err != nil {
		return counts{}, err
	}

	locked := false
	for announced := false; ; announced = true {
		found, err := q.count(control, hasShelf)
		if err == nil && q.sub.Ordered && found.consumers == 0 && !locked {
			// Asking only now keeps refusals out of the broker's log.
			if locked, err = conn.lock(helperName(q.name, lockRole)); locked {
				found, err = q.count(control, hasShelf)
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
		shelf, err = inspect(control, helperName(q.name, shelfRole))
	}
	return counts{state.Messages, shelf.Messages, state.Consumers + shelf.Consumers, hasShelf}, err
}

// lock reports whether this connection now has the lock.
func (c *connection) lock(name string) (bool, error) {
	err := c.onChannel(func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(name, false, false, true, false, amqp.Table{"x-queue-type": "classic"})
		return err
	})
	switch {
	case hasCode(err, amqp.ResourceLocked):
		return false, nil
	case err != nil:
		return false, fmt.Errorf("cannot take the lock %q, which needs the right to configure it: %w", name, err)
	}
	return true, nil
}

// helperName names a queue that weir keeps beside a user's. It starts with the
// user's name, so that permissions by prefix cover it.
func helperName(queue, role string) string {
	suffix := ".weir." + role
	if len(queue)+len(suffix) > maxName {
		queue = fmt.Sprintf("%s.%.8x", strings.ToValidUTF8(queue[:200], ""), sha256.Sum256([]byte(queue)))
	}
	return queue + suffix
}
