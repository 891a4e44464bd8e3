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

// docs/formats.md describes these.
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

// A control has a connection of its own, which it opens on first use. Under a memory
// alarm its Posts wait, and nothing else does.
type control struct {
	broker          *Broker
	group, member   string
	beats, commands string // the exchanges
	dialing         *semaphore.Weighted
	calls           sync.WaitGroup

	mu     sync.Mutex
	conn   *controlConnection
	closed bool
}

type controlConnection struct {
	publishConnection
	declared [3]sync.Mutex // for each feed
	has      [3]bool
}

// Control implements broker.Controller.
func (b *Broker) Control(group, member string) broker.Control { return b.newControl(group, member) }

func (b *Broker) newControl(group, member string) *control {
	return &control{
		broker: b, group: group, member: member, dialing: semaphore.NewWeighted(1),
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
func (c *control) hasInboxes(conn *controlConnection) (bool, error) {
	exists, err := conn.exists(c.stream(broker.RoleSummaries))
	if hasCode(err, amqp.AccessRefused) {
		err = nil
	}
	return !exists, err
}

func (c *control) connect(ctx context.Context) (*controlConnection, error) {
	if err := c.dialing.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer c.dialing.Release(1)
	c.mu.Lock()
	current := c.conn
	c.mu.Unlock()
	if current != nil && !current.IsClosed() {
		return current, nil
	}
	conn, err := c.broker.dial(ctx, "weir control "+c.member, c.broker.heartbeatFor(0))
	if err != nil {
		return nil, cmp.Or(misconfigured(err), err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conn = (&controlConnection{publishConnection: publishConnection{connection: conn, idle: make(chan *confirmChannel, 2)}}); c.closed {
		conn.cut()
	}
	return c.conn, nil
}

// call returns when fn does or ctx ends. The client's calls take no context, so fn may run on until Close.
func (c *control) call(ctx context.Context, fn func(*controlConnection) error) error {
	conn, err := c.connect(ctx)
	if err != nil {
		return named(err)
	}
	return named(classify(await(ctx, c.calls.Go, func() error { return fn(conn) })))
}

func (c *controlConnection) doubt(feed broker.Feed) {
	c.declared[feed].Lock()
	defer c.declared[feed].Unlock()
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
	return c.call(ctx, func(conn *controlConnection) error {
		// Others may listen to the exchange, so heartbeats go out even with no history to keep them.
		lacking := c.declare(conn, feed)
		err := conn.publish(ctx, exchange, key, []amqp.Publishing{p})
		if errors.Is(err, broker.ErrNoDestination) && feed == broker.Summaries {
			return nil
		}
		if err != nil {
			conn.doubt(feed)
			return cmp.Or(lacking, err)
		}
		if n.Insight != nil { // not through the exchange, which all groups may read
			insight := amqp.Publishing{Headers: amqp.Table{insightHeader: string(n.Insight)}}
			_ = conn.publish(ctx, "", c.stream(broker.RoleHeartbeats), []amqp.Publishing{insight}) // the heartbeat counts without it
		}
		return nil
	})
}

// Absent asks for each member's inbox, which goes when its connection does.
func (c *control) Absent(ctx context.Context, members []string) ([]string, error) {
	var absent []string
	err := c.call(ctx, func(conn *controlConnection) error {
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
	conn := c.conn
	c.closed = true
	c.mu.Unlock()
	if conn != nil {
		conn.closeWithin(closeTimeout / 8)
	}
	c.calls.Wait()
}
