package rabbitmq

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// closeTimeout bounds a polite close. Under a memory alarm the broker does not
	// read, and would never answer.
	closeTimeout = 2 * time.Second

	// A call that gets no answer in time ends its connection. One that holds a claim has just the time in which
	// a frozen leader is replaced, since a call goes on waiting for the old one, and a new connection finds the new.
	claimCallTimeout = 11 * time.Second
	callTimeout      = 30 * time.Second

	// busyBytes is how much must arrive within a call's timeout to show that its answer waits behind deliveries.
	busyBytes = 1 << 20
)

// A connection can be cut, which is the only way to interrupt the client's calls.
type connection struct {
	*amqp.Connection
	address string // as in the URL
	socket  net.Conn
	filter  *headerFilter
	timeout time.Duration // of each call

	blocked  atomic.Bool  // by an alarm
	timedOut atomic.Int64 // the time.Duration that has passed
	released atomic.Bool  // the driver has ended it while it was open
}

// cut closes the socket, which ends every call on the connection at once.
func (c *connection) cut() {
	c.release()
	c.closeSocket()
}

func (c *connection) closeSocket() { _ = c.socket.Close() }

// release keeps the connection's end from counting as a failure, unless it has ended already.
func (c *connection) release() {
	if !c.IsClosed() {
		c.released.Store(true)
	}
}

// broke reports of a closed connection whether the broker, the network or a deadline has ended it.
func (c *connection) broke() bool { return !c.released.Load() || c.timedOut.Load() > 0 }

func (c *connection) close() { c.closeWithin(closeTimeout) }

// closeQuickly is for a connection that holds no claim, so that a silent node delays a stop only briefly.
func (c *connection) closeQuickly() { c.closeWithin(closeTimeout / 8) }

// closeWithin closes the connection politely, and cuts it if that takes longer than limit.
func (c *connection) closeWithin(limit time.Duration) {
	c.release()
	timer := time.AfterFunc(limit, c.cut)
	defer timer.Stop()
	_ = c.Close() // the broker cleans up after a cut as well
	c.cut()
}

// watchAlarms notes whether a memory or disk alarm blocks the connection. It returns when the connection has closed.
func (c *connection) watchAlarms(changes <-chan amqp.Blocking) {
	for change := range changes {
		c.blocked.Store(change.Active)
	}
}

// deadline cuts the connection unless done is called in time. The time starts again while the
// link is busy with messages, and while the broker has said that an alarm makes it wait.
func (c *connection) deadline() (done func()) { return c.deadlineIn(c.timeout) }

func (c *connection) deadlineIn(timeout time.Duration) (done func()) {
	var finished atomic.Bool
	var watch func() *time.Timer
	watch = func() *time.Timer {
		before := c.filter.traffic.Load()
		return time.AfterFunc(timeout, func() {
			switch {
			case finished.Load() || c.IsClosed():
			case c.blocked.Load() || c.filter.traffic.Load()-before > busyBytes:
				watch()
			default:
				c.timedOut.Store(int64(timeout))
				c.cut()
			}
		})
	}
	first := watch()
	return func() {
		finished.Store(true)
		first.Stop()
	}
}

// call runs the client's calls in fn under one deadline.
func (c *connection) call(fn func() error) error {
	defer c.deadline()()
	return c.explain(fn())
}

// explain names the deadline where that is why the connection has ended.
func (c *connection) explain(err error) error {
	if timeout := time.Duration(c.timedOut.Load()); err != nil && timeout > 0 {
		return fmt.Errorf("the broker did not answer within %v, as when a node of its cluster is down: %w", timeout, context.DeadlineExceeded)
	}
	return err
}

func (c *connection) openChannel() (ch *amqp.Channel, err error) {
	err = c.call(func() (err error) {
		ch, err = c.Channel()
		return err
	})
	return ch, err
}

// onChannel runs fn under one deadline, on a channel of its own, since a refusal closes the channel.
func (c *connection) onChannel(fn func(*amqp.Channel) error) error {
	return c.onLongChannel(func(ch *amqp.Channel) error {
		return c.call(func() error { return fn(ch) })
	})
}

// onLongChannel runs fn on a channel of its own, with no deadline. fn gives each of its calls one.
func (c *connection) onLongChannel(fn func(*amqp.Channel) error) error {
	ch, err := c.openChannel()
	if err != nil {
		return err
	}
	defer func() { _ = c.call(ch.Close) }()
	return fn(ch)
}

// consume starts a consumer. With a prefetch of zero, the broker takes each delivery for acknowledged.
func (c *connection) consume(ch *amqp.Channel, queue, name string, prefetch int, args amqp.Table) (deliveries <-chan amqp.Delivery, err error) {
	err = c.call(func() (err error) {
		if err = ch.Qos(prefetch, 0, false); err == nil {
			deliveries, err = ch.Consume(queue, name, prefetch == 0, false, false, false, args)
		}
		return err
	})
	return deliveries, err
}

func (c *connection) isVersion3() bool {
	version, _ := c.Properties["version"].(string)
	return strings.HasPrefix(version, "3.")
}

// exists reports whether a queue exists. It asks for no counts, so it does not wait for a queue whose node is down.
func (c *connection) exists(queue string) (bool, error) {
	err := c.onChannel(func(ch *amqp.Channel) error {
		closed := ch.NotifyClose(make(chan *amqp.Error, 1))
		if _, err := ch.QueueDeclarePassive(queue, false, false, false, true, nil); err != nil {
			return err
		}
		// Only a refusal is answered, and that comes before the answer to the next call.
		err := ch.Qos(0, 0, false)
		if err == nil {
			return nil
		}
		if cause := <-closed; cause != nil {
			return cause
		}
		return err
	})
	if hasCode(err, amqp.NotFound) {
		return false, nil
	}
	return err == nil, err
}
