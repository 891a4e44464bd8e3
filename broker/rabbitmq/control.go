package rabbitmq

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/semaphore"

	"github.com/weir/weir/broker"
)

// docs/reference/formats.md describes these.
const (
	heartbeatExchange = "system.heartbeat"
	sortingSuffix     = ".groups"
	unsortedSuffix    = ".others"
	commandExchange   = "system.control"

	summaryHistory = time.Minute

	heartbeatExpiry = "15000" // ms

	groupHeader   = "weir-group"
	detailHeader  = "weir-detail"
	insightHeader = "weir-insight"
)

// A control has connections of its own, which it opens on first use. Under a memory alarm its Posts wait, and with
// them all else on their connection. So commands, which a starting member waits for, are read over one that never publishes.
type control struct {
	broker          *Broker
	group, member   string
	beats, commands string // the exchanges
	calls           sync.WaitGroup

	// For each feed, has says that what it needs at the broker has been declared, and declaring guards that.
	declaring [3]sync.Mutex
	has       [3]bool

	main, commandReader link

	mu     sync.Mutex
	closed bool
}

// A link is a connection that is opened again when it has failed.
type link struct {
	dialing *semaphore.Weighted
	conn    *publishConnection // guarded by the control's mu
}

// Control implements broker.Controller.
func (b *Broker) Control(group, member string) broker.Control { return b.newControl(group, member) }

func (b *Broker) newControl(group, member string) *control {
	return &control{
		broker: b, group: group, member: member,
		main: link{dialing: semaphore.NewWeighted(1)}, commandReader: link{dialing: semaphore.NewWeighted(1)},
		beats:    cmp.Or(b.names.fill(broker.RoleHeartbeatExchange, group), heartbeatExchange),
		commands: cmp.Or(b.names.fill(broker.RoleCommandExchange, group), commandExchange),
	}
}

func (c *control) stream(role broker.Role) string { return c.broker.names.beside(c.group, role) }

// key is one word, whatever the group's name.
func (c *control) key() string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(c.group))) }

// inbox is the exclusive queue from which a member reads summaries.
func (c *control) inbox(member string) string {
	return c.broker.names.beside(c.group, broker.RoleMember, fmt.Sprintf(".%.8x", sha256.Sum256([]byte(member))))
}

// hasInboxes is false once weir setup has made a stream of summaries, for members that may not configure.
func (c *control) hasInboxes(conn *publishConnection) (bool, error) {
	exists, err := conn.exists(c.stream(broker.RoleSummaries))
	if hasCode(err, amqp.AccessRefused) {
		err = nil
	}
	return !exists, err
}

func (c *control) connect(ctx context.Context, l *link) (*publishConnection, error) {
	if err := l.dialing.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer l.dialing.Release(1)
	c.mu.Lock()
	current := l.conn
	c.mu.Unlock()
	if current != nil && !current.IsClosed() {
		return current, nil
	}
	// The last one's node is down, or has no replica of a stream.
	first := int(c.broker.lastHost.Load())
	if current != nil {
		first = current.host + 1
	}
	conn, err := c.broker.dialFrom(ctx, first, "weir control "+c.member, c.broker.heartbeatFor(0))
	if err != nil {
		return nil, cmp.Or(misconfigured(err), err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	l.conn = &publishConnection{connection: conn, idle: make(chan *confirmChannel, 2)}
	if c.closed {
		conn.cut()
	}
	return l.conn, nil
}

// call returns when fn does or ctx ends. The client's calls take no context, so fn may run on until its deadline or Close.
func (c *control) call(ctx context.Context, l *link, fn func(*publishConnection) error) error {
	conn, err := c.connect(ctx, l)
	if err != nil {
		return named(err)
	}
	return named(classify(await(ctx, c.calls.Go, func() error { return fn(conn) })))
}

// doubt has a feed declared again, if an error says that a part of it is missing.
func (c *control) doubt(feed broker.Feed, err error) {
	if !errors.Is(classify(err), broker.ErrNoDestination) {
		return
	}
	c.declaring[feed].Lock()
	defer c.declaring[feed].Unlock()
	c.has[feed] = false
}

func (c *control) Post(ctx context.Context, feed broker.Feed, n broker.Note) error {
	exchange, key := c.beats, "summary."+c.key()
	p := amqp.Publishing{ContentType: "application/json", Body: n.Body, Expiration: heartbeatExpiry}
	switch feed {
	case broker.Commands:
		exchange, key, p.Expiration, p.DeliveryMode = c.commands, "group."+c.key(), "", amqp.Persistent
	case broker.Heartbeats:
		if key = "consumer.heartbeat." + c.member; n.Goodbye {
			key = "consumer.offline." + c.member
		}
		p.Headers = amqp.Table{groupHeader: c.group, detailHeader: string(n.Detail)}
	default:
	}
	return c.call(ctx, &c.main, func(conn *publishConnection) error {
		// Others may listen to the exchange, so heartbeats go out even with no history to keep them.
		lacking := c.declare(ctx, conn, feed)
		err := conn.publish(ctx, exchange, key, []amqp.Publishing{p})
		// A summary is refused for the inbox on a node that is down, and reaches the others all the same.
		_, refused := errors.AsType[*refusedError](err)
		if feed == broker.Summaries && (refused || errors.Is(err, broker.ErrNoDestination)) {
			return nil
		}
		if err != nil && !c.broker.streams && errors.Is(classify(err), broker.ErrNoDestination) {
			return errNoStreams
		}
		if err != nil {
			c.doubt(feed, err)
			return cmp.Or(lacking, err)
		}
		if n.Report != nil { // not through the exchange, which all groups may read
			insight := amqp.Publishing{Headers: amqp.Table{insightHeader: string(n.Report)}}
			_ = conn.publish(ctx, "", c.stream(broker.RoleHeartbeats), []amqp.Publishing{insight}) // the heartbeat counts without it
		}
		return nil
	})
}

// Absent asks for each member's inbox, which goes when its connection does.
func (c *control) Absent(ctx context.Context, members []string) ([]string, error) {
	var absent []string
	err := c.call(ctx, &c.main, func(conn *publishConnection) error {
		if has, err := c.hasInboxes(conn); !has || err != nil {
			return err
		}
		for _, member := range members {
			if exists, err := conn.exists(c.inbox(member)); err != nil && !hasCode(err, amqp.ResourceLocked) {
				return err
			} else if err == nil && !exists {
				absent = append(absent, member)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return absent, nil
}

func (c *control) Close() {
	c.mu.Lock()
	conns := []*publishConnection{c.main.conn, c.commandReader.conn}
	c.closed = true
	c.mu.Unlock()
	for _, conn := range conns {
		if conn != nil {
			conn.closeWithin(closeTimeout / 8)
		}
	}
	c.calls.Wait()
}
