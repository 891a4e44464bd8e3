package activemq

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/weir/weir/broker"
)

// Heartbeats and summaries go to topics, which keep nothing. docs/reference/formats.md describes them.
const (
	detailField = "weirDetail"
	reportField = "weirInsight"
	memberField = "weirMember"
	kindField   = "weirKind"

	noteKind  = "note"
	nudgeKind = "nudge"
)

// A control implements broker.Control. It has a connection of its own, which it opens on first use.
type control struct {
	broker        *Broker
	group, member string
	lazyConn      *lazyConn

	mu      sync.Mutex
	conn    *connection // that the senders are on
	senders map[address]*amqp.Sender

	history history
}

// Control implements broker.Controller.
func (b *Broker) Control(group, member string) broker.Control {
	return &control{broker: b, group: group, member: member, lazyConn: b.newLazyConn(clientName(member))}
}

func clientName(member string) string { return "weir-control " + member }

func (c *control) topic(feed broker.Feed) address {
	if feed == broker.Heartbeats {
		return topicAt(c.broker.helperName(c.group, broker.RoleHeartbeats))
	}
	return topicAt(c.broker.helperName(c.group, broker.RoleSummaries))
}

// use calls fn with the connection. For a tool it first checks that the group has run, so that a link does not
// create its queues.
func (c *control) use(ctx context.Context, fn func(*connection) error) error {
	if queue := c.broker.helperName(c.group, broker.RoleCommands); c.member == "" {
		if err := c.broker.checkExists(ctx, queue); err != nil {
			return prefix.OfQueue(queue, err)
		}
	}
	return prefix.Add(c.lazyConn.use(ctx, fn))
}

// send sends m with the address's idle sender, or a new one.
func (c *control) send(ctx context.Context, conn *connection, to address, m *amqp.Message) (err error) {
	c.mu.Lock()
	if c.conn != conn {
		c.conn = conn
		c.senders = map[address]*amqp.Sender{}
	}
	senders := c.senders
	sender := senders[to]
	delete(senders, to)
	c.mu.Unlock()

	if sender == nil {
		if sender, err = conn.sender(ctx, to); err != nil {
			return err
		}
	}
	_, err = send(ctx, sender, m)
	if err == nil {
		c.mu.Lock()
		sender, senders[to] = senders[to], sender // Keep this sender, and close any that another call has left.
		c.mu.Unlock()
	}
	if sender != nil {
		_ = sender.Close(ctx) // it has failed, or is spare
	}
	return err
}

func noteMessage(n broker.Note) *amqp.Message {
	return &amqp.Message{Data: [][]byte{n.Body}, ApplicationProperties: map[string]any{kindField: noteKind, detailField: n.Detail, reportField: n.Report}}
}

// noteOf is the reverse of noteMessage.
func (c *control) noteOf(m *amqp.Message) broker.Note {
	n := broker.Note{Group: c.group}
	n.Body, _ = bodyOf(m)
	n.Detail, _ = m.ApplicationProperties[detailField].([]byte)
	n.Report, _ = m.ApplicationProperties[reportField].([]byte)
	if len(n.Report) == 0 {
		n.Report = nil
	}
	return n
}

// Post implements broker.Control. A heartbeat is also stored in the history.
func (c *control) Post(ctx context.Context, feed broker.Feed, n broker.Note) error {
	return c.use(ctx, func(conn *connection) error {
		if feed == broker.Commands {
			return c.postCommand(ctx, conn, n.Body)
		}
		err := c.send(ctx, conn, c.topic(feed), noteMessage(n))
		if err == nil && feed == broker.Heartbeats {
			c.keepLatest(ctx, conn, n)
		}
		return err
	})
}

// listen subscribes to the messages of one kind on a feed's topic.
func (c *control) listen(ctx context.Context, conn *connection, feed broker.Feed, kind string) (*amqp.Receiver, error) {
	return conn.receiver(ctx, c.topic(feed), amqp.ReceiverOptions{
		Credit: 256, Filters: []amqp.LinkFilter{amqp.NewSelectorFilter(kindField + " = '" + kind + "'")},
	})
}

// Follow implements broker.Control. It subscribes before it reads the history, so that no heartbeat falls
// between the two.
func (c *control) Follow(ctx context.Context, feed broker.Feed, back time.Duration, r broker.Reader) error {
	return c.use(ctx, func(conn *connection) error {
		if feed == broker.Commands {
			return c.followCommands(ctx, conn, r)
		}
		live, err := c.listen(ctx, conn, feed, noteKind)
		if err != nil {
			return err
		}
		defer leave(live)
		var stored map[string]bool
		if feed == broker.Heartbeats {
			if stored, err = c.readHistory(ctx, conn, back, r); err != nil {
				return err
			}
		}
		r.Current()
		for {
			m, err := live.Receive(ctx, nil)
			if err == nil {
				err = live.AcceptMessage(ctx, m)
			}
			if err != nil {
				return err
			}
			if n := c.noteOf(m); !stored[string(n.Body)] {
				r.Note(n)
			}
		}
	})
}

// leave closes a link, and waits so briefly that it does not hold up a stop.
func leave(r closable) {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout/8)
	defer cancel()
	_ = r.Close(ctx) // nothing waits to be confirmed
}

// Absent implements broker.Control by who listens to the summaries. If the broker does not tell, it reports
// nobody.
func (c *control) Absent(ctx context.Context, members []string) ([]string, error) {
	ids, err := c.broker.clientIDs(ctx, c.topic(broker.Summaries).name)
	if lacksManagement(err) || errors.Is(err, errUnlisted) {
		return nil, nil
	}
	if err != nil {
		return nil, cmp.Or(ctx.Err(), prefix.Add(err))
	}
	return slices.DeleteFunc(slices.Clone(members), func(member string) bool {
		return slices.ContainsFunc(ids, func(id string) bool { return strings.HasPrefix(id, clientName(member)+" ") })
	}), nil
}

func (c *control) Close() { c.lazyConn.close() }
