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

// A closableReader passes notes to a Reader until Follow has returned.
type closableReader struct {
	mu     sync.Mutex
	reader broker.Reader
}

// pass calls fn with the Reader, unless Follow has returned.
func (g *closableReader) pass(fn func(broker.Reader)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.reader != nil {
		fn(g.reader)
	}
}

// Follow implements broker.Control.
func (c *control) Follow(ctx context.Context, feed broker.Feed, back time.Duration, r broker.Reader) error {
	g := &closableReader{reader: r}
	defer g.pass(func(broker.Reader) { g.reader = nil })
	l := c.main
	if feed == broker.Commands {
		l = c.commandReader
	}
	return c.call(ctx, l, func(conn *publishConnection) error {
		err := c.follow(ctx, conn, feed, back, g)
		c.redeclareIfMissing(feed, err)
		if hasCode(err, amqp.NotFound) && !c.broker.streams {
			return missingError{errNoStreams}
		}
		// A stream can be read only on a node that has a running replica of it.
		if hasCode(err, amqp.PreconditionFailed) && len(c.broker.hosts.All()) > 1 {
			conn.close()
		}
		return err
	})
}

// follow declares a feed, and reads it from where the contract says.
func (c *control) follow(ctx context.Context, conn *publishConnection, feed broker.Feed, back time.Duration, g *closableReader) error {
	// A starting member waits for the commands, and a binding can hang while a node is frozen.
	if exists, _ := conn.exists(c.stream(broker.RoleCommands)); exists && feed == broker.Commands {
		c.calls.Go(func() { _ = c.declare(ctx, conn, feed) }) // it only mends what someone has deleted
	} else if err := c.declare(ctx, conn, feed); err != nil {
		return err
	}
	return conn.onLongChannel(func(ch *amqp.Channel) error {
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
	*closableReader
}

// readInbox creates the member's inbox, and passes on the summaries that reach it.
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
	deliveries, err := r.conn.consume(r.ch, inbox, "", 0, nil)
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

// lastChunk returns the offset at which a stream's last chunk begins.
func (r feedReader) lastChunk(ctx context.Context, stream string) (int64, error) {
	const name = "weir-last"
	defer r.conn.deadline()()
	deliveries, err := r.conn.consume(r.ch, stream, name, 1, amqp.Table{offsetHeader: "last"})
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

// A streamPhase is how far a reader has come through what a stream held at its start.
type streamPhase int

const (
	readingStored streamPhase = iota
	inLastChunk               // the rest of that chunk is on its way
	readingLive               // Current has been called
)

// readStream passes on a stream's notes until ctx ends or the channel fails. from is the stream's "first", "next", or an age such as "30s".
func (r feedReader) readStream(ctx context.Context, stream, exchange, from string) error {
	last, err := r.lastChunk(ctx, stream)
	if err != nil {
		return err
	}
	deliveries, err := r.conn.consume(r.ch, stream, "", streamPrefetch, amqp.Table{offsetHeader: from})
	if err != nil {
		return err
	}
	// A reader that starts at a time is given nothing if the last chunk is older, so for it silence means that it has all.
	caughtUp := time.NewTimer(streamQuiet)
	defer caughtUp.Stop()
	if from == "first" {
		caughtUp.Stop()
	}
	ackDue := time.NewTicker(time.Minute) // well before the broker's acknowledgement timeout
	defer ackDue.Stop()

	acks := streamAcks{ch: r.ch}
	phase := readingStored
	for err == nil {
		select {
		case d, ok := <-deliveries:
			if !ok {
				return errCancelled
			}
			r.passDelivery(&d, exchange)
			offset, _ := d.Headers[offsetHeader].(int64)
			switch {
			case phase != readingStored:
			case offset >= last:
				phase = inLastChunk
				caughtUp.Reset(streamQuiet / 20)
			default:
				caughtUp.Stop() // the last chunk is bound to come now
			}
			err = acks.add(d.DeliveryTag)
		case <-ackDue.C:
			err = acks.flush()
		case <-caughtUp.C:
			phase = readingLive
			r.pass(broker.Reader.Current)
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return err
}

// passDelivery passes on a stream's message as a note or as a member's report. The empty message that begins a stream is neither.
func (r feedReader) passDelivery(d *amqp.Delivery, exchange string) {
	report, isReport := d.Headers[reportHeader].(string)
	switch {
	case len(d.Body) > 0:
		r.pass(func(to broker.Reader) { to.Note(noteOf(d, exchange)) })
	case isReport:
		r.pass(func(to broker.Reader) { to.Note(broker.Note{Report: []byte(report)}) })
	}
}

// streamAcks acknowledges a stream's deliveries in runs. That deletes nothing, and only makes room for more.
type streamAcks struct {
	ch      *amqp.Channel
	lastTag uint64
	unacked int
}

func (a *streamAcks) add(tag uint64) error {
	a.lastTag = tag
	a.unacked++
	if a.unacked < streamPrefetch/4 {
		return nil
	}
	return a.flush()
}

func (a *streamAcks) flush() error {
	if a.unacked == 0 {
		return nil
	}
	a.unacked = 0
	return a.ch.Ack(a.lastTag, true)
}

// noteOf returns a delivery's note, or an empty one unless it came through the exchange. Permission to write to that
// decides who may send, and the default exchange reaches any queue.
func noteOf(d *amqp.Delivery, exchange string) broker.Note {
	if d.Exchange != exchange {
		return broker.Note{}
	}
	group, _ := d.Headers[groupHeader].(string)
	detail, _ := d.Headers[detailHeader].(string)
	return broker.Note{Body: d.Body, Detail: []byte(detail), Group: group, Goodbye: strings.HasPrefix(d.RoutingKey, "consumer.offline.")}
}
