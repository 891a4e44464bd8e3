package rabbitmq

import (
	"context"
	"errors"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"
)

var errAlarm = errors.New("a memory or disk alarm keeps the broker from taking it")

// An appender publishes to one stream, on a channel of its own on the publisher's connection. A channel remembers the
// leader of each stream that it has written to. If the stream is deleted and made again, that channel can wait for the old
// leader for ever, so it must never go back among the publisher's idle ones.
type appender struct {
	broker *Broker
	stream string

	mu     sync.Mutex
	conn   *publishConnection
	ch     *confirmChannel // nil until the first append
	closed bool
}

// append returns once the broker has confirmed a record. After an error the appender has to be closed.
func (a *appender) append(ctx context.Context, data []byte) error {
	return a.broker.withPublisher(ctx, func(conn *publishConnection) error {
		if conn.blocked.Load() {
			return errAlarm
		}
		ch, err := a.channelOn(conn)
		if err != nil {
			return err
		}
		// It has no deadline, which would cut the connection. Closing the channel ends the wait.
		return ch.publish("", func(int) string { return a.stream }, []amqp.Publishing{{Body: data, DeliveryMode: amqp.Persistent}})
	})
}

// channelOn returns the appender's channel, and takes one if it has none on this connection.
func (a *appender) channelOn(conn *publishConnection) (*confirmChannel, error) {
	a.mu.Lock()
	ch, usable := a.ch, a.conn == conn
	a.mu.Unlock()
	if usable {
		return ch, nil
	}
	ch, err := conn.take()
	if err != nil {
		return nil, err
	}
	a.mu.Lock()
	a.conn = conn
	a.ch = ch
	closed := a.closed
	a.mu.Unlock()
	if closed { // its caller has given up meanwhile
		a.close()
		return nil, amqp.ErrClosed
	}
	return ch, nil
}

// close does nothing for a nil appender. It does not wait, since an alarm may block the connection.
func (a *appender) close() {
	if a == nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.closed = true
	if conn, ch := a.conn, a.ch; ch != nil {
		go func() { _ = conn.call(ch.Close) }() // the end of the connection does the same
	}
}
