package rabbitmq

import (
	"context"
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
	return c.call(ctx, func(conn *controlConnection) error {
		defer conn.doubt(feed)
		if err := c.declare(conn, feed); err != nil {
			return err
		}
		return conn.onChannel(func(ch *amqp.Channel) error {
			switch feed {
			case broker.Commands:
				return readStream(ctx, ch, c.stream(broker.RoleCommands), c.commands, "first", g)
			case broker.Heartbeats:
				return readStream(ctx, ch, c.stream(broker.RoleHeartbeats), c.beats, fmt.Sprint(int(back.Seconds()+1), "s"), g)
			default:
			}
			if has, err := c.hasInboxes(conn); err != nil {
				return err
			} else if has {
				return c.readInbox(ctx, ch, g)
			}
			return readStream(ctx, ch, c.stream(broker.RoleSummaries), c.beats, "next", g)
		})
	})
}

func (c *control) readInbox(ctx context.Context, ch *amqp.Channel, g *gate) error {
	inbox := c.inbox(c.member)
	if _, err := ch.QueueDeclare(inbox, false, false, true, false, amqp.Table{"x-queue-type": "classic", "x-max-length": 4}); err != nil {
		return err
	}
	if err := ch.QueueBind(inbox, "summary."+c.key(), c.beats, false, nil); err != nil {
		return err
	}
	deliveries, err := ch.Consume(inbox, "", true, false, false, false, nil)
	if err != nil {
		return err
	}
	g.pass(broker.Reader.Current)
	for {
		select {
		case d, ok := <-deliveries:
			if !ok {
				return errCancelled
			}
			g.pass(func(r broker.Reader) { r.Note(noteOf(&d, c.beats)) })
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// lastChunk returns the offset at which that begins.
func lastChunk(ctx context.Context, ch *amqp.Channel, stream string) (int64, error) {
	const name = "weir-last"
	if err := ch.Qos(1, 0, false); err != nil {
		return 0, err
	}
	deliveries, err := ch.Consume(stream, name, false, false, false, false, amqp.Table{offsetHeader: "last"})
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
			return offset, ch.Cancel(name, true)
		case <-empty: // somebody else has made it
			if err := ch.Publish("", stream, false, false, amqp.Publishing{}); err != nil {
				return 0, err
			}
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
}

func readStream(ctx context.Context, ch *amqp.Channel, stream, exchange, from string, g *gate) error {
	last, err := lastChunk(ctx, ch, stream)
	if err == nil {
		err = ch.Qos(streamPrefetch, 0, false)
	}
	if err != nil {
		return err
	}
	deliveries, err := ch.Consume(stream, "", false, false, false, false, amqp.Table{offsetHeader: from})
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
				g.pass(func(r broker.Reader) { r.Note(broker.Note{Insight: []byte(insight)}) })
			} else if len(d.Body) > 0 {
				g.pass(func(r broker.Reader) { r.Note(noteOf(&d, exchange)) })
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
				err, unacked = ch.Ack(tag, true), 0
			}
		case <-settle.C: // before the broker's acknowledgement timeout
			if unacked > 0 {
				err, unacked = ch.Ack(tag, true), 0
			}
		case <-caughtUp.C:
			current = true
			g.pass(broker.Reader.Current)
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
