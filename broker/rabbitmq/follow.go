package rabbitmq

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/broker"
)

// Heartbeats and commands are kept in streams, which any number of members can read
// from any point. AMQP cannot ask where a stream ends, only for its last chunk. So
// each stream starts with an empty message, and there always is one.
const (
	offsetHeader   = "x-stream-offset"
	streamPrefetch = 256

	// streamQuiet is how long a stream is silent before its reader believes that it has all.
	streamQuiet = 300 * time.Millisecond
)

// A gate passes notes to a Reader until Follow has returned.
type gate struct {
	mu     sync.Mutex
	reader broker.Reader
}

func (g *gate) pass(fn func(broker.Reader)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.reader != nil {
		fn(g.reader)
	}
}

func (c *control) Follow(ctx context.Context, feed broker.Feed, back time.Duration, r broker.Reader) error {
	g := &gate{reader: r}
	defer g.pass(func(broker.Reader) { g.reader = nil })
	l := &c.main
	if feed == broker.Commands {
		l = &c.commandReader
	}
	return c.call(ctx, l, func(conn *publishConnection) error {
		err := c.follow(ctx, conn, feed, back, g)
		c.doubt(feed, err)
		if hasCode(err, amqp.NotFound) && !c.broker.streams {
			return missingError{errNoStreams}
		}
		// A stream can be read only on a node that has a running replica of it.
		if hasCode(err, amqp.PreconditionFailed) && len(c.broker.hosts) > 1 {
			conn.close()
		}
		return err
	})
}

func (c *control) follow(ctx context.Context, conn *publishConnection, feed broker.Feed, back time.Duration, g *gate) error {
	// A starting member waits for the commands, and a binding can hang while a node is frozen.
	if exists, _ := conn.exists(c.stream(broker.RoleCommands)); exists && feed == broker.Commands {
		c.calls.Go(func() { _ = c.declare(ctx, conn, feed) }) // it only mends what someone has deleted
	} else if err := c.declare(ctx, conn, feed); err != nil {
		return err
	}
	return conn.holdChannel(func(ch *amqp.Channel) error {
		r := feedReader{c.broker, conn.connection, ch, g}
		switch feed {
		case broker.Commands:
			return r.readStream(ctx, c.stream(broker.RoleCommands), c.commands, "first")
		case broker.Heartbeats:
			return r.readStream(ctx, c.stream(broker.RoleHeartbeats), c.beats, fmt.Sprint(int(back.Seconds()+1), "s"))
		default:
		}
		if has, err := c.hasInboxes(conn); err != nil {
			return err
		} else if has {
			return c.readInbox(ctx, r)
		}
		return r.readStream(ctx, c.stream(broker.RoleSummaries), c.beats, "next")
	})
}

// A feedReader is a channel that passes one feed on.
type feedReader struct {
	broker *Broker
	conn   *connection
	ch     *amqp.Channel
	*gate
}

// consume acknowledges automatically with a prefetch of zero.
func (r feedReader) consume(queue, name string, prefetch int, args amqp.Table) (deliveries <-chan amqp.Delivery, err error) {
	err = r.conn.call(func() (err error) {
		if err = r.ch.Qos(prefetch, 0, false); err == nil {
			deliveries, err = r.ch.Consume(queue, name, prefetch == 0, false, false, false, args)
		}
		return err
	})
	return deliveries, err
}

func (c *control) readInbox(ctx context.Context, r feedReader) error {
	inbox := c.inbox(c.member)
	// The one of an earlier connection stays for as long as that connection's node is down.
	if _, err := r.conn.exists(inbox); hasCode(err, amqp.ResourceLocked) {
		inbox = c.inbox(rand.Text())
	}
	err := r.conn.call(func() error {
		if _, err := r.ch.QueueDeclare(inbox, false, false, true, false, amqp.Table{"x-queue-type": "classic", "x-max-length": 4}); err != nil {
			return err
		}
		return r.ch.QueueBind(inbox, "summary."+c.key(), c.beats, false, nil)
	})
	if err != nil {
		return err
	}
	deliveries, err := r.consume(inbox, "", 0, nil)
	if err != nil {
		return err
	}
	r.pass(broker.Reader.Current)
	for {
		select {
		case d, ok := <-deliveries:
			if !ok {
				return errCancelled
			}
			r.pass(func(to broker.Reader) { to.Note(noteOf(&d, c.beats)) })
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// lastChunk returns the offset at which that begins.
func (r feedReader) lastChunk(ctx context.Context, stream string) (int64, error) {
	const name = "weir-last"
	defer r.conn.deadline()()
	deliveries, err := r.consume(stream, name, 1, amqp.Table{offsetHeader: "last"})
	if err != nil {
		return 0, err
	}
	for empty := time.After(3 * streamQuiet); ; {
		select {
		case d, ok := <-deliveries:
			if !ok {
				return 0, errCancelled
			}
			offset, _ := d.Headers[offsetHeader].(int64)
			if err := d.Ack(false); err != nil {
				return 0, err
			}
			return offset, r.ch.Cancel(name, true)
		case <-empty: // somebody else has made it
			if err := r.broker.publishEmpty(ctx, stream); err != nil {
				return 0, err
			}
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
}

func (r feedReader) readStream(ctx context.Context, stream, exchange, from string) error {
	last, err := r.lastChunk(ctx, stream)
	if err != nil {
		return err
	}
	deliveries, err := r.consume(stream, "", streamPrefetch, amqp.Table{offsetHeader: from})
	if err != nil {
		return err
	}
	// A reader that starts at a time is given nothing if the last chunk is older.
	skips, current := from != "first", false
	caughtUp, settle := time.NewTimer(streamQuiet), time.NewTicker(time.Minute)
	defer caughtUp.Stop()
	defer settle.Stop()
	if !skips {
		caughtUp.Stop()
	}
	var tag uint64 // not yet acknowledged
	for reached, unacked := false, 0; err == nil; {
		select {
		case d, ok := <-deliveries:
			if !ok {
				return errCancelled
			}
			if insight, ok := d.Headers[insightHeader].(string); ok && len(d.Body) == 0 {
				r.pass(func(to broker.Reader) { to.Note(broker.Note{Report: []byte(insight)}) })
			} else if len(d.Body) > 0 {
				r.pass(func(to broker.Reader) { to.Note(noteOf(&d, exchange)) })
			}
			switch offset, _ := d.Headers[offsetHeader].(int64); {
			case reached || current:
			case offset >= last: // the rest of the chunk comes with it
				reached = true
				caughtUp.Reset(streamQuiet / 20)
			case skips:
				caughtUp.Stop() // the last chunk is bound to come now
			}
			if tag, unacked = d.DeliveryTag, unacked+1; unacked >= streamPrefetch/4 {
				err, unacked = r.ch.Ack(tag, true), 0
			}
		case <-settle.C: // before the broker's acknowledgement timeout
			if unacked > 0 {
				err, unacked = r.ch.Ack(tag, true), 0
			}
		case <-caughtUp.C:
			current = true
			r.pass(broker.Reader.Current)
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return err
}

// noteOf takes only what came through the exchange, since the right to write to that
// decides who may send. The default exchange reaches any queue.
func noteOf(d *amqp.Delivery, exchange string) broker.Note {
	if d.Exchange != exchange {
		return broker.Note{}
	}
	group, _ := d.Headers[groupHeader].(string)
	detail, _ := d.Headers[detailHeader].(string)
	return broker.Note{Body: d.Body, Detail: []byte(detail), Group: group, Goodbye: strings.HasPrefix(d.RoutingKey, "consumer.offline.")}
}
