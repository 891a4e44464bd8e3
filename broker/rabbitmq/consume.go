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
	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/pause"
)

const (
	// The wait before connecting again doubles from the first to the second.
	minReconnectWait = 100 * time.Millisecond
	maxReconnectWait = time.Second

	// standbyInterval is how often a member on standby looks at the queue.
	standbyInterval = 250 * time.Millisecond

	lockRole = "lock"
)

// Consume implements broker.Broker. Each queue has a connection of its own.
func (b *Broker) Consume(ctx context.Context, sub broker.Subscription, sink broker.Sink) error {
	group, ctx := errgroup.WithContext(ctx)
	var reached atomic.Bool
	for _, topic := range sub.Topics {
		q := &queue{
			broker: b, topic: topic, sub: sub, sink: sink, reached: &reached, ackTimeout: b.ackTimeout, lacking: map[string]bool{},
			log: sub.Logger.With("topic", topic.Name),
		}
		group.Go(func() error { return q.run(ctx) })
	}
	return group.Wait()
}

// A queue is one queue of a subscription, from one connection to the next.
type queue struct {
	broker  *Broker
	topic   broker.Topic
	sub     broker.Subscription
	sink    broker.Sink
	log     *slog.Logger
	reached *atomic.Bool // a login has succeeded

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
			helperName(q.topic.Name, ""), "error", cause)
	}
}

func (q *queue) run(ctx context.Context) error {
	for wait := minReconnectWait; ; wait = min(2*wait, maxReconnectWait) {
		began := time.Now()
		err := q.connect(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if err == nil { // the claim was handed back
			wait = minReconnectWait
			continue
		}
		if fix := misconfigured(err); fix != nil && !q.reached.Load() {
			return fmt.Errorf("rabbitmq: %w", fix)
		}
		if errors.Is(err, errConflict) {
			return fmt.Errorf("rabbitmq: queue %q: %w", q.topic.Name, err)
		}
		q.sink.Waiting(q.topic.Name, err)
		if time.Since(began) > 5*maxReconnectWait {
			wait = minReconnectWait
		}
		if !pause.For(ctx, wait) {
			return nil
		}
	}
}

// connect serves the queue over one connection, until that or the claim ends.
func (q *queue) connect(ctx context.Context) error {
	conn, err := q.broker.dial(ctx, "weir "+q.topic.Name)
	if err != nil {
		return err
	}
	defer conn.close()
	q.reached.Store(true)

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
	if d := q.broker.declare; d != nil {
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
		if !hasCode(err, amqp.NotFound) {
			return control, found, err
		}
		q.sink.Waiting(q.topic.Name, fmt.Errorf("the queue does not exist, or is on a node that is down: %w", err))
		if !pause.For(ctx, maxReconnectWait) {
			return nil, counts{}, ctx.Err()
		}
	}
}

// awaitTurn makes this member the queue's only consumer if order needs that,
// whatever arguments the queue has. The lock is an exclusive queue, which goes
// when its connection does. That can be before the last holder's messages are
// back, so the queue must also show no consumer after the lock is taken.
func (q *queue) awaitTurn(ctx context.Context, conn *connection, control *amqp.Channel) (counts, error) {
	if _, err := inspect(control, q.topic.Name); err != nil {
		return counts{}, err
	}
	err := conn.ensure(helperName(q.topic.Name, shelfRole), nil)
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
			if locked, err = conn.lock(helperName(q.topic.Name, lockRole)); locked {
				found, err = q.count(control, hasShelf)
			}
		}
		if err != nil || !q.sub.Ordered || locked && found.consumers == 0 {
			return found, err
		}
		if !announced {
			q.sink.Waiting(q.topic.Name, nil)
			q.log.Info("standing by: order needs one consumer at a time, and the queue has another")
		}
		if !pause.For(ctx, standbyInterval) {
			return found, ctx.Err()
		}
	}
}

func (q *queue) count(control *amqp.Channel, hasShelf bool) (counts, error) {
	state, err := inspect(control, q.topic.Name)
	var shelf amqp.Queue
	if err == nil && hasShelf {
		shelf, err = inspect(control, helperName(q.topic.Name, shelfRole))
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
