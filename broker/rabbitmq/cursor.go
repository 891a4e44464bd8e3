package rabbitmq

import (
	"context"
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"
)

const cursorName = "weir-cursor"

var errNotAStream = errors.New("it is a queue, and not a stream; delete it, or rename the role parked")

// A cursor is a channel that reads a stream forwards, from the replica on its connection's node.
type cursor struct {
	conn       *connection
	ch         *amqp.Channel
	closed     chan *amqp.Error
	deliveries <-chan amqp.Delivery

	// next is the offset after the last one that it has returned.
	next int64

	// unacked is the tag of that delivery. It is acknowledged only when another is wanted, since that makes the broker send one more.
	unacked uint64
}

// A streamEntry is one message of a stream.
type streamEntry struct {
	amqp.Delivery
	offset int64
}

// openCursor begins to read a stream at an offset, or at its "last" chunk.
func openCursor[From int64 | string](conn *connection, stream string, from From, prefetch int) (*cursor, error) {
	ch, err := conn.openChannel()
	if err != nil {
		return nil, err
	}
	c := &cursor{conn: conn, ch: ch, closed: ch.NotifyClose(make(chan *amqp.Error, 1))}
	c.deliveries, err = conn.consume(ch, stream, cursorName, prefetch, amqp.Table{offsetHeader: from})
	if hasReason(err, amqp.PreconditionFailed, offsetHeader) {
		return nil, errNotAStream
	}
	if err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

// receive waits for the next entry.
func (c *cursor) receive(ctx context.Context) (*streamEntry, error) {
	if c.unacked > 0 {
		_ = c.ch.Ack(c.unacked, false) // the deliveries end if the channel has
		c.unacked = 0
	}
	select {
	case d, ok := <-c.deliveries:
		if !ok {
			return nil, c.conn.explain(causeOf(c.closed, errCancelled))
		}
		offset, _ := d.Headers[offsetHeader].(int64)
		c.next = offset + 1
		c.unacked = d.DeliveryTag
		return &streamEntry{d, offset}, nil
	case <-ctx.Done():
		return nil, fmt.Errorf("the replica at %s sends nothing: %w", c.conn.address, ctx.Err())
	}
}

// receiveSent ends the cursor's consumer, and returns the entries that the broker had sent by then.
func (c *cursor) receiveSent() (entries []*streamEntry, err error) {
	if err := c.conn.call(func() error { return c.ch.Cancel(cursorName, false) }); err != nil {
		return nil, err
	}
	for d := range c.deliveries {
		offset, _ := d.Headers[offsetHeader].(int64)
		entries = append(entries, &streamEntry{d, offset})
	}
	return entries, nil
}

// close does nothing for a nil cursor.
func (c *cursor) close() {
	if c != nil {
		_ = c.conn.call(c.ch.Close) // the end of the connection does the same
	}
}
