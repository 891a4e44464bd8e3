package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/broker"
)

// deliverSize is the most messages that are handed over together.
const deliverSize = 256

// A claim is one spell of consuming a queue. It lives and dies with its
// channel, so a delivery tag can never settle a message of another.
type claim struct {
	broker.Claim
	queue  *queue
	window *window
	order  *reorder // nil once the returned messages are in order
	msgs   []broker.Message

	delivered atomic.Bool // since the last look at the queue
	wake      chan struct{}

	mu      sync.Mutex
	settled []int64
	credit  broker.Credit
}

// consume holds a claim until ctx ends and it has drained, or it is lost.
func (q *queue) consume(ctx context.Context, conn *connection, control *amqp.Channel, state amqp.Queue) error {
	// From here on a stop has to wait for the drain, but not for a mute broker.
	overdue := time.AfterFunc(time.Duration(1<<62), conn.cut)
	defer overdue.Stop()
	defer context.AfterFunc(ctx, func() { overdue.Reset(q.sub.DrainTimeout + 2*closeTimeout) })()

	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	c := &claim{queue: q, window: newWindow(ch, q.topic.Name), wake: make(chan struct{}, 1)}
	if q.sub.Ordered {
		c.order = &reorder{waiting: state.Messages}
	}
	if err := c.window.resize(1); err != nil {
		return err
	}
	c.Claim = q.sink.Open(broker.ClaimInfo{Topic: q.topic.Name}, c)
	q.sink.Waiting(q.topic.Name, nil)
	q.sink.Rebalanced()
	if q.sub.Ordered {
		q.log.Info("this member has the queue")
	}

	confirmCtx, stopConfirming := context.WithCancel(context.WithoutCancel(ctx))
	var confirming sync.WaitGroup
	confirming.Go(func() { c.confirmLoop(confirmCtx, control, conn.Config.Heartbeat) })
	defer confirming.Wait()
	defer conn.close()
	defer stopConfirming()

	if err := c.serve(ctx); err != nil {
		err = c.window.explain(err)
		c.Lose(err)
		return err
	}
	overdue.Reset(closeTimeout)
	return c.window.close()
}

// serve moves deliveries up and settlements down. It returns nil after a drain.
func (c *claim) serve(ctx context.Context) error {
	w := c.window
	stop := ctx.Done()
	var drained <-chan struct{}
	recheck := time.NewTimer(time.Hour)
	defer recheck.Stop()
	for {
		select {
		case d, ok := <-w.deliveries:
			if !ok {
				return errCancelled
			}
			c.receive(&d)
		case <-c.wake:
		case <-recheck.C:
		case <-stop:
			stop, drained = nil, c.Revoke()
		case <-drained:
			c.takeSettled()
			return w.acknowledge()
		}
		again, err := c.regulate()
		if err != nil {
			return err
		}
		if again > 0 {
			recheck.Reset(again)
		}
	}
}

var errCancelled = errors.New("the broker cancelled the consumer; the queue was deleted, or its node is down")

// receive takes d, and whatever else has already arrived.
func (c *claim) receive(d *amqp.Delivery) {
	for more := true; more; {
		c.window.received(d.DeliveryTag)
		c.msgs = append(c.msgs, messageOf(c.queue.topic.Name, d))
		if c.order != nil {
			c.order.add(&c.msgs[len(c.msgs)-1], returnsOf(d))
		}
		if more = len(c.msgs) < deliverSize; more {
			select {
			case *d, more = <-c.window.deliveries:
			default:
				more = false
			}
		}
	}
	c.delivered.Store(true)
}

// regulate hands over, resizes the window and acknowledges, in that order. It
// returns when it wants to be called again, or zero.
func (c *claim) regulate() (time.Duration, error) {
	w := c.window
	if c.order != nil {
		if !c.order.complete() {
			if w.full() {
				return reorderPatience, w.resize(c.order.step())
			}
			return reorderPatience, nil
		}
		if len(c.msgs) > 0 {
			c.order.sort(c.msgs)
			c.order = nil
		}
	}
	if len(c.msgs) > 0 {
		c.Deliver(c.msgs)
		clear(c.msgs)
		if c.msgs = c.msgs[:0]; cap(c.msgs) > 2*deliverSize {
			c.msgs = nil
		}
	}

	hold, err := w.follow(c.takeSettled())
	if hold > 0 || err != nil {
		return hold, err
	}
	return 0, w.acknowledge()
}

func (c *claim) takeSettled() broker.Credit {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.window.finish(c.settled)
	c.settled = c.settled[:0]
	return c.credit
}

// Settle implements broker.Source.
func (c *claim) Settle(tags []int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.settled = append(c.settled, tags...)
}

// Credit implements broker.Source.
func (c *claim) Credit(credit broker.Credit) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if credit != c.credit || len(c.settled) > 0 {
		c.credit = credit
		select {
		case c.wake <- struct{}{}:
		default:
		}
	}
}

// confirmLoop looks at the queue. An answer shows that the broker had the
// connection when the question arrived, and it keeps a connection for at least
// two heartbeat intervals after any traffic.
func (c *claim) confirmLoop(ctx context.Context, control *amqp.Channel, heartbeat time.Duration) {
	for {
		sent := time.Now()
		state, err := inspect(control, c.queue.topic.Name)
		if err != nil {
			_ = c.window.ch.Close() // ends serve, if the cause has not already
			return
		}
		if !c.window.ch.IsClosed() {
			c.Confirm(sent.Add(heartbeat * 3 / 2))
		}
		c.Backlog(int64(state.Messages))
		if !sleep(ctx, min(time.Second, heartbeat/3)) {
			return
		}
		if !c.delivered.Swap(false) && state.Messages == 0 {
			c.queue.sink.EmptyPoll()
		}
	}
}

// explain prefers the broker's reason for closing the channel to the symptom.
func (w *window) explain(err error) error {
	select {
	case cause := <-w.closed:
		if cause == nil {
			break
		}
		if cause.Code == amqp.PreconditionFailed && strings.Contains(cause.Reason, "timed out") {
			return fmt.Errorf("a message stayed unacknowledged for longer than the broker's consumer_timeout; "+
				"raise that for this queue, or lower the attempts or the timeout: %w", cause)
		}
		return fmt.Errorf("the connection or channel closed: %w", cause)
	default:
	}
	return err
}
