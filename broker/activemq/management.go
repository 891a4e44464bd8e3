package activemq

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/Azure/go-amqp"
	"golang.org/x/sync/semaphore"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
)

// AMQP cannot ask whether a queue exists, or what it holds. Artemis answers that at its management
// address, and Classic through its statistics plugin. Without those, requests fail with ops.ErrUncounted.
var (
	errNoPlugin = fmt.Errorf("%w; add <statisticsBrokerPlugin/> to the broker's plugins", ops.ErrUncounted)
	errNoManage = fmt.Errorf("%w; grant this user manage, send and temporary queues on activemq.management", ops.ErrUncounted)
)

// lacksManagement reports whether an error says that the broker answers no management requests from this user.
func lacksManagement(err error) bool { return errors.Is(err, ops.ErrUncounted) }

// management holds a connection's links for management requests. One request is under way at a time.
type management struct {
	turn        *semaphore.Weighted
	unavailable error
	replies     *amqp.Receiver
	sender      *amqp.Sender
}

// A queueState is what the broker says of a queue.
type queueState struct {
	messages, delivering int64 // the second are a part of the first
	consumers            int
	flags                *queueFlags // Artemis's
	memoryLimit          int64       // Classic's, in bytes
}

func (s *queueState) waiting() int64 { return max(0, s.messages-s.delivering) }

// withManagement runs fn, which may call request, with the management links to itself. Once those have proved
// unavailable on a connection, it fails at once.
func (b *Broker) withManagement(ctx context.Context, fn func(context.Context, *connection) error) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return b.asking.use(ctx, func(c *connection) error {
		q := &c.management
		if err := q.turn.Acquire(ctx, 1); err != nil {
			return err
		}
		defer q.turn.Release(1)
		if q.unavailable != nil {
			return q.unavailable
		}
		err := c.openManagement(ctx)
		if err == nil {
			err = fn(ctx, c)
		}
		_, linkEnded := errors.AsType[*amqp.LinkError](err)
		switch denied := errors.Is(classify(err), broker.ErrDenied); {
		case lacksManagement(err), denied && c.classic:
			q.unavailable = errNoPlugin
		case denied:
			q.unavailable = errNoManage
		case linkEnded:
			c.close()
			return err
		default:
			return err
		}
		return q.unavailable
	})
}

// openManagement opens the management links, unless they are open.
func (c *connection) openManagement(ctx context.Context) (err error) {
	q := &c.management
	if q.sender != nil {
		return nil
	}
	if q.replies == nil {
		q.replies, err = c.session.NewReceiver(ctx, "", &amqp.ReceiverOptions{DynamicAddress: true, SourceCapabilities: []string{"temporary-queue"}, Credit: 256})
		if err != nil {
			return err
		}
	}
	if !c.classic {
		q.sender, err = c.session.NewSender(ctx, managementAddress, nil)
		return err
	}
	q.sender, err = c.session.NewSender(ctx, "", nil)
	if err == nil {
		if err = c.findPlugin(ctx); err != nil {
			q.sender = nil
		}
	}
	return err
}

// request sends m, and returns what reads its replies.
func (c *connection) request(ctx context.Context, m *amqp.Message) (next func() (*amqp.Message, error), err error) {
	q := &c.management
	id := rand.Text()
	m.Properties.ReplyTo = new(q.replies.Address())
	m.Properties.MessageID = id
	m.Properties.CorrelationID = id
	return func() (*amqp.Message, error) {
		for {
			reply, err := q.replies.Receive(ctx, nil)
			if err == nil {
				err = q.replies.AcceptMessage(ctx, reply)
			}
			// One with another id answers a question that was given up. Classic lists subscribers with none.
			if err != nil || reply.Properties == nil || reply.Properties.CorrelationID == nil || reply.Properties.CorrelationID == id {
				return reply, err
			}
		}
	}, q.sender.Send(ctx, m, nil)
}

// queueStats asks what a queue holds. It returns broker.ErrNoDestination for one that does not exist, and
// never creates it.
func (b *Broker) queueStats(ctx context.Context, queue string) (state queueState, err error) {
	err = b.withManagement(ctx, func(ctx context.Context, c *connection) (err error) {
		if c.classic {
			state, err = c.statisticsOf(ctx, queue)
		} else {
			state, err = c.describeQueue(ctx, queue)
		}
		return err
	})
	return state, err
}

// checkExists returns nil for a queue that exists, and for any queue if the broker does not tell.
func (b *Broker) checkExists(ctx context.Context, queue string) error {
	if _, err := b.queueStats(ctx, queue); !lacksManagement(err) {
		return err
	}
	return nil
}

// clientIDs lists those that listen to a topic, or on Classic consume a queue.
func (b *Broker) clientIDs(ctx context.Context, topic string) (ids []string, err error) {
	err = b.withManagement(ctx, func(ctx context.Context, c *connection) (err error) {
		if c.classic {
			ids, err = c.subscribers(ctx, topic)
		} else {
			ids, err = c.listeners(ctx, topic)
		}
		return err
	})
	return ids, err
}
