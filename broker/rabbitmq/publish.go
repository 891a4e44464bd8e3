package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/pause"
)

const (
	// confirmWindow is the most messages that wait for their confirms on a channel.
	confirmWindow = 1024

	idleChannels = 32

	alarmPoll = 50 * time.Millisecond
)

// The publisher has a connection of its own. Under a memory or disk alarm the
// broker stops reading from any that publishes, acknowledgements included.
type publisher struct {
	mu   sync.Mutex
	conn *publishConnection
}

type publishConnection struct {
	*connection
	names   names
	idle    chan *confirmChannel
	sharded sync.Map // names that have turned out to stand for shards
}

// A confirmChannel serves one Publish at a time, so a return is that call's.
type confirmChannel struct {
	*amqp.Channel
	returns chan amqp.Return
	closed  chan *amqp.Error
}

// publishConnection returns the publisher's connection, and opens a new one if that has closed.
func (b *Broker) publishConnection(ctx context.Context) (*publishConnection, error) {
	p := &b.publisher
	p.mu.Lock()
	current := p.conn
	p.mu.Unlock()
	if current != nil && !current.IsClosed() {
		return current, nil
	}

	conn, err := b.dial(ctx, "weir publisher", b.heartbeatFor(0))
	if err != nil {
		return nil, cmp.Or(misconfigured(err), err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.conn != nil && !p.conn.IsClosed() {
		conn.close()
	} else {
		p.conn = &publishConnection{connection: conn, names: b.names, idle: make(chan *confirmChannel, idleChannels)}
	}
	return p.conn, nil
}

// withPublisher runs fn on the publisher's connection, and returns when fn does or ctx ends. The client's calls take no
// context, so fn may run on until the broker answers, its deadline passes, or Close cuts it off.
func (b *Broker) withPublisher(ctx context.Context, fn func(*publishConnection) error) error {
	conn, err := b.publishConnection(ctx)
	if err != nil {
		return err
	}
	return await(ctx, func(call func()) { go call() }, func() error { return fn(conn) })
}

// await has start run fn, and returns when that does or ctx ends.
func await(ctx context.Context, start func(func()), fn func() error) error {
	done := make(chan error, 1)
	start(func() { done <- fn() })
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Publish implements broker.Broker. It sends persistent messages straight to
// the queue, or to exchange:NAME[/KEY]. A message's key, which AMQP lacks, goes in the header "weir-key".
func (b *Broker) Publish(ctx context.Context, queue string, msgs []broker.Message) error {
	if err := b.awaitNoAlarm(ctx); err != nil {
		return publishError(queue, err)
	}
	to, isExchange := routeOf(queue)
	if !isExchange {
		return classifyPublish(b.publishOrShard(ctx, queue, msgs, publishingsOf(msgs)))
	}
	err := b.PublishTo(ctx, to.exchange, to.keyOf, msgs)
	if hasCode(err, amqp.NotFound) {
		return &broker.PartialError{Err: missingError{err}, Confirmed: make([]bool, len(msgs)), Exact: true}
	}
	if partial, ok := errors.AsType[*broker.PartialError](err); ok && errors.Is(err, broker.ErrNoDestination) {
		partial.Err = missingError{fmt.Errorf("rabbitmq: the exchange %q leads to no queue for this message; bind one to it", to.exchange)}
		return partial
	}
	return classifyPublish(err)
}

// awaitNoAlarm waits while an alarm blocks the publisher's connection. Calls that are given up
// on such a connection would pile up, each with its messages.
func (b *Broker) awaitNoAlarm(ctx context.Context) error {
	conn, err := b.publishConnection(ctx)
	if err != nil {
		return err
	}
	for conn.blocked.Load() && !conn.IsClosed() {
		if !pause.For(ctx, alarmPoll) {
			return fmt.Errorf("a memory or disk alarm blocks publishing: %w", ctx.Err())
		}
	}
	return nil
}

// publishOrShard publishes to a queue, or to its shards if the name stands for those.
func (b *Broker) publishOrShard(ctx context.Context, queue string, msgs []broker.Message, publishings []amqp.Publishing) error {
	err := b.withPublisher(ctx, func(conn *publishConnection) error {
		if _, known := conn.sharded.Load(queue); !known {
			if err := conn.publish(ctx, "", queue, publishings); !errors.Is(err, broker.ErrNoDestination) || !conn.isSharded(queue) {
				return err
			}
		}
		return conn.publishToShards(ctx, queue, msgs, publishings)
	})
	return publishError(queue, err)
}

// PublishTo is Publish through an exchange. It returns broker.ErrNoDestination if
// a message reaches no queue.
func (b *Broker) PublishTo(ctx context.Context, exchange string, routingKey func(*broker.Message) string, msgs []broker.Message) error {
	return publishError(exchange, b.withPublisher(ctx, func(conn *publishConnection) error {
		return conn.publishEach(ctx, exchange, func(i int) string { return routingKey(&msgs[i]) }, publishingsOf(msgs))
	}))
}

func publishingsOf(msgs []broker.Message) []amqp.Publishing {
	publishings := make([]amqp.Publishing, len(msgs))
	for i := range msgs {
		publishings[i] = publishingOf(&msgs[i])
	}
	return publishings
}

func (b *Broker) publish(ctx context.Context, queue string, publishings []amqp.Publishing) error {
	return publishError(queue, b.withPublisher(ctx, func(conn *publishConnection) error { return conn.publish(ctx, "", queue, publishings) }))
}

func publishError(queue string, err error) error {
	if err != nil {
		return fmt.Errorf("rabbitmq: publishing to %q: %w", queue, err)
	}
	return nil
}

func (c *publishConnection) publish(ctx context.Context, exchange, key string, msgs []amqp.Publishing) error {
	return c.publishEach(ctx, exchange, func(int) string { return key }, msgs)
}

// publishEach publishes msgs in order, each with its own routing key, and waits for their confirms.
func (c *publishConnection) publishEach(ctx context.Context, exchange string, keyOf func(i int) string, msgs []amqp.Publishing) error {
	for i := range msgs {
		if err := checkFits(keyOf(i), &msgs[i], c.Config.FrameSize); err != nil {
			return err
		}
	}
	ch, err := c.take()
	if err != nil {
		return err
	}
	for from := 0; from < len(msgs); from += confirmWindow {
		if err = ctx.Err(); err == nil {
			err = c.call(func() error {
				return ch.publish(exchange, func(i int) string { return keyOf(from + i) }, msgs[from:min(len(msgs), from+confirmWindow)])
			})
		}
		if err != nil {
			_ = c.call(ch.Close) // with whatever is still unconfirmed on it
			return broker.FailedAfter(from, err)
		}
	}
	c.put(ch)
	return nil
}

// take returns an idle channel in confirm mode, or opens one.
func (c *publishConnection) take() (*confirmChannel, error) {
	select {
	case ch := <-c.idle:
		return ch, nil
	default:
	}
	ch, err := c.openChannel()
	if err != nil {
		return nil, err
	}
	return &confirmChannel{
		Channel: ch,
		returns: ch.NotifyReturn(make(chan amqp.Return, confirmWindow)),
		closed:  ch.NotifyClose(make(chan *amqp.Error, 1)),
	}, c.call(func() error { return ch.Confirm(false) })
}

// put keeps a channel for the next publish, or closes it if enough are idle.
func (c *publishConnection) put(ch *confirmChannel) {
	select {
	case c.idle <- ch:
	default:
		if c.idle != nil { // or else the connection is about to close, and may be blocked
			_ = c.call(ch.Close)
		}
	}
}

func (ch *confirmChannel) publish(exchange string, keyOf func(i int) string, msgs []amqp.Publishing) error {
	confirms := make([]*amqp.DeferredConfirmation, len(msgs))
	for i, msg := range msgs {
		var err error
		if confirms[i], err = ch.PublishWithDeferredConfirm(exchange, keyOf(i), true, false, msg); err != nil {
			return causeOf(ch.closed, err)
		}
	}
	stored := make([]bool, len(msgs))
	for i, confirm := range confirms {
		stored[i] = confirm.Wait()
	}
	// A message that reaches no queue is confirmed too, after its return.
	if len(ch.returns) > 0 {
		return ch.returnedError(msgs, stored)
	}
	switch {
	case !slices.Contains(stored, false):
		return nil
	case ch.IsClosed():
		return &broker.PartialError{Err: causeOf(ch.closed, amqp.ErrClosed), Confirmed: stored}
	default:
		return &broker.PartialError{Err: &refusedError{stored}, Confirmed: stored, Exact: true}
	}
}

// returnedError returns the error for msgs of which some have reached no queue. It tells those by their ids.
func (ch *confirmChannel) returnedError(msgs []amqp.Publishing, acked []bool) error {
	returns := len(ch.returns)
	isReturned := map[string]bool{}
	for range returns {
		isReturned[(<-ch.returns).MessageId] = true
	}
	confirmed := make([]bool, len(msgs))
	failed := 0
	for i := range msgs {
		confirmed[i] = acked[i] && !isReturned[msgs[i].MessageId]
		if !confirmed[i] {
			failed++
		}
	}
	return &broker.PartialError{Err: broker.ErrNoDestination, Confirmed: confirmed, Exact: failed == returns}
}

// A refusedError says which messages of the last confirmWindow the broker took all the same.
type refusedError struct{ stored []bool }

func (*refusedError) Error() string { return "the broker refused a message; the queue may be full" }

func (*refusedError) Is(target error) bool { return target == broker.ErrRejected }

// tryPublishing sees that the broker takes a publish now, by sending a message that reaches no queue.
func (b *Broker) tryPublishing(ctx context.Context, near string) error {
	ctx, cancel := context.WithTimeout(ctx, blockedAfter)
	defer cancel()
	err := b.publish(ctx, helperName(near, "nowhere"), []amqp.Publishing{{}})
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("no publish was confirmed within %v", blockedAfter)
	} else if errors.Is(err, broker.ErrNoDestination) {
		return nil
	}
	return err
}

// onNewConnection runs fn on a connection that ends with it, or with ctx.
func (b *Broker) onNewConnection(ctx context.Context, fn func(*publishConnection) error) error {
	conn, err := b.dial(ctx, "weir setup", b.heartbeatFor(0))
	if err != nil {
		return err
	}
	defer conn.closeQuickly()
	defer context.AfterFunc(ctx, conn.cut)()
	return fn(&publishConnection{connection: conn})
}

// publishEmpty gives a new lock or stream the message that it needs, also under an alarm. That blocks a connection only after the
// first header that it publishes, and this has no body. So the first member of a queue can drain the backlog that raised the alarm.
func (b *Broker) publishEmpty(ctx context.Context, queue string) error {
	return b.publishAlone(ctx, queue, amqp.Publishing{DeliveryMode: amqp.Persistent})
}

// publishAlone publishes one message on a connection of its own.
func (b *Broker) publishAlone(ctx context.Context, queue string, p amqp.Publishing) error {
	return b.onNewConnection(ctx, func(conn *publishConnection) error { return conn.publish(ctx, "", queue, []amqp.Publishing{p}) })
}

// Close implements broker.Broker.
func (b *Broker) Close() error {
	b.streamReader.disconnect()
	p := &b.publisher
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.conn != nil {
		p.conn.close()
		p.conn = nil
	}
	return nil
}
