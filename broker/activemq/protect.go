package activemq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/session"
)

const (
	// readWindow is how many messages are asked for at once, where they are read before they are needed.
	readWindow = 64

	// copyTimeout bounds the copying of one window.
	copyTimeout = 30 * time.Second
)

var (
	errAtLimit = errors.New("this member has stopped taking the queue: lost connections have returned a message so often that Artemis would soon give it up; " +
		"it goes on once weir setup has lifted max-delivery-attempts, or it can copy the message")

	errShared = errors.New("with share_groups a copy could pass to another member than its group has")

	errClosedGroup = errors.New("a message has JMSXGroupSeq=-1, after which the broker gives its group to another member while this one still works on it; " +
		"drop share_groups from the URL")
)

// takeFirst returns the messages that a claim begins with: those of the shelf, and the first of the queue. It goes on for as
// long as those are near the limit, so that all are safe before a handler can end the process again.
func (c *claim) takeFirst(ctx context.Context, waiting bool) ([]delivery, error) {
	if c.conn.classic {
		return nil, nil
	}
	shelved, err := c.shelf.takeAll(ctx, c.exclusive)
	if err == nil && !c.exclusive {
		err = c.emptyShelf(ctx, shelved)
		shelved = nil
	}
	if err != nil {
		return nil, fmt.Errorf("the shelf %q: %w", c.shelf.name, err)
	}
	var first []delivery
	for window := range slices.Chunk(shelved, readWindow) {
		if window, err = c.protect(ctx, window, c.shelf.limit); err != nil {
			return nil, err
		}
		first = append(first, window...)
	}
	// The first window is one message, since that is seldom near the limit.
	more := waiting && c.limit > 0
	for size := 1; more; size = readWindow {
		window, err := c.takeWindow(ctx, size)
		if err != nil {
			return nil, err
		}
		more = len(window) == size && c.limit.isNearLimit(window[size-1].settles)
		if window, err = c.protect(ctx, window, c.limit); err != nil {
			return nil, err
		}
		first = append(first, window...)
		more = more && !c.unprotected
	}
	return first, nil
}

// emptyShelf moves to the queue what was shelved while one member at a time had it.
func (c *claim) emptyShelf(ctx context.Context, shelved []delivery) error {
	if len(shelved) > 0 && c.shared {
		return errors.New("its messages come before the queue's; run a member without share_groups until they are done")
	}
	if len(shelved) > 0 {
		if err := c.queue.broker.requeue(ctx, c.conn, c.shelf.receiver, c.queue.Name, shelved...); err != nil {
			return err
		}
	}
	return c.shelf.close()
}

// takeWindow asks for n messages, and returns those that the queue has now.
func (c *claim) takeWindow(ctx context.Context, n int) (window []delivery, err error) {
	if err := c.receiver.IssueCredit(uint32(n)); err != nil {
		return nil, err
	}
	c.window += n
	for len(window) < n {
		m, err := c.conn.receiveIfAny(ctx, c.receiver, quietTime)
		if m == nil {
			return window, err
		}
		window = append(window, deliveryOf(m))
		c.window--
	}
	return window, nil
}

// protect returns the deliveries to handle, with none that a lost connection could cost. Where it cannot copy a message that is
// at risk, it returns errAtLimit, and the claim has to end in good order.
func (c *claim) protect(ctx context.Context, deliveries []delivery, limit deliveryLimit) ([]delivery, error) {
	var nearLimit []*delivery
	for i := range deliveries {
		if c.shared && closesGroup(deliveries[i].message) {
			return nil, session.Fatal(errClosedGroup)
		}
		if limit.isNearLimit(deliveries[i].settles) {
			nearLimit = append(nearLimit, &deliveries[i])
		}
	}
	if len(nearLimit) == 0 {
		return deliveries, nil
	}
	ctx, cancel := context.WithTimeout(ctx, copyTimeout)
	defer cancel()
	if err := c.prepareToCopy(ctx); err != nil {
		c.unprotected = true
		if errors.Is(classify(err), broker.ErrDenied) {
			c.queue.Sink.PermissionMissing(broker.ForDeliveryLimit, c.queue.Name, err)
		}
		if slices.ContainsFunc(nearLimit, func(d *delivery) bool { return limit.isAtRisk(d.settles) }) {
			return nil, fmt.Errorf("%w: %w", errAtLimit, err)
		}
		return deliveries, nil
	}
	c.queue.Sink.PermissionMissing(broker.ForDeliveryLimit, c.queue.Name, nil)
	c.queue.Log.Info("copying messages that lost connections have returned often, before Artemis gives them up", "messages", len(nearLimit))
	if c.exclusive {
		return deliveries, c.shelf.exchange(ctx, nearLimit)
	}
	var originals []delivery
	for _, d := range nearLimit {
		originals = append(originals, *d)
	}
	err := c.queue.broker.requeue(ctx, c.conn, c.receiver, c.queue.Name, originals...)
	return slices.DeleteFunc(deliveries, func(d delivery) bool { return limit.isNearLimit(d.settles) }), err
}

// closesGroup reports whether a message has JMSXGroupSeq=-1.
func closesGroup(m *amqp.Message) bool {
	p := m.Properties
	return p != nil && p.GroupID != nil && p.GroupSequence != nil && int32(*p.GroupSequence) == -1
}

// prepareToCopy returns nil if the claim is able to copy messages. It stores nothing.
func (c *claim) prepareToCopy(ctx context.Context) error {
	switch {
	case c.exclusive:
		return c.shelf.prepare(ctx)
	case c.shared:
		return errShared
	default:
		_, err := c.queue.broker.sendTo(ctx, c.queue.Name, nil)
		return err
	}
}

// requeue puts copies at the end of a queue whose order does not matter, and then settles the originals.
func (b *Broker) requeue(ctx context.Context, conn *connection, r *amqp.Receiver, queue string, deliveries ...delivery) error {
	var copies []*amqp.Message
	for _, d := range deliveries {
		m, err := plainCopy(d.message)
		if err != nil {
			return err
		}
		copies = append(copies, m)
	}
	confirmed, failure := b.sendTo(ctx, queue, copies)
	var originals []*amqp.Message
	for _, d := range deliveries[:confirmed] {
		originals = append(originals, d.settles)
	}
	if err := conn.accept(ctx, r, originals); err != nil {
		return err
	}
	return errors.Join(failure, conn.roundTrip(ctx))
}
