package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/options"
)

// docs/reference/formats.md describes these.
const (
	heartbeatExchange = "system.heartbeat"
	sortingSuffix     = ".groups"
	unsortedSuffix    = ".others"
	commandExchange   = "system.control"

	summaryHistory = time.Minute

	heartbeatExpiry = "15000" // ms

	groupHeader  = "weir-group"
	detailHeader = "weir-detail"
	reportHeader = "weir-insight"
)

// A control has connections of its own, which it opens on first use. Under a memory alarm its Posts wait, and with
// them all else on their connection. So commands, which a starting member waits for, are read over one that never publishes.
type control struct {
	broker          *Broker
	group, member   string
	beats, commands string // the exchanges
	calls           sync.WaitGroup

	// For each feed, declared says that what it needs at the broker has been declared, and declaring guards that.
	declaring [3]sync.Mutex
	declared  [3]bool

	main, commandReader *link
}

// Control implements broker.Controller.
func (b *Broker) Control(group, member string) broker.Control { return b.newControl(group, member) }

func (b *Broker) newControl(group, member string) *control {
	return &control{
		broker: b, group: group, member: member,
		main: b.newLink("weir control " + member), commandReader: b.newLink("weir control " + member),
		beats:    cmp.Or(b.names.fill(broker.RoleHeartbeatExchange, group), heartbeatExchange),
		commands: cmp.Or(b.names.fill(broker.RoleCommandExchange, group), commandExchange),
	}
}

// stream returns the name of the group's stream with a role.
func (c *control) stream(role broker.Role) string { return c.broker.names.helper(c.group, role) }

// key returns the group's part of a routing key. It is one word, whatever the group's name.
func (c *control) key() string { return options.Digest(c.group) }

// inbox is the exclusive queue from which a member reads summaries.
func (c *control) inbox(member string) string {
	return c.broker.names.helper(c.group, broker.RoleMember, "."+options.Digest(member))
}

// hasInboxes reports whether summaries travel through an inbox for each member. They do not once weir setup has made a
// stream of summaries, for members that may not configure.
func (c *control) hasInboxes(conn *publishConnection) (bool, error) {
	exists, err := conn.exists(c.stream(broker.RoleSummaries))
	if hasCode(err, amqp.AccessRefused) {
		err = nil
	}
	return !exists, err
}

// call runs fn on a link's connection, and returns when fn does or ctx ends. The client's calls take no context, so fn
// may run on until its deadline or Close.
func (c *control) call(ctx context.Context, l *link, fn func(*publishConnection) error) error {
	conn, err := l.connect(ctx)
	if err != nil {
		return prefix.Add(err)
	}
	return prefix.Add(classify(await(ctx, c.calls.Go, func() error { return fn(conn) })))
}

// redeclareIfMissing has a feed declared again at its next use, if err says that a part of it is missing.
func (c *control) redeclareIfMissing(feed broker.Feed, err error) {
	if !errors.Is(classify(err), broker.ErrNoDestination) {
		return
	}
	c.declaring[feed].Lock()
	defer c.declaring[feed].Unlock()
	c.declared[feed] = false
}

// Post implements broker.Control.
func (c *control) Post(ctx context.Context, feed broker.Feed, n broker.Note) error {
	exchange := c.beats
	key := "summary." + c.key()
	p := amqp.Publishing{ContentType: "application/json", Body: n.Body, Expiration: heartbeatExpiry}
	switch feed {
	case broker.Commands:
		exchange = c.commands
		key = "group." + c.key()
		p.Expiration = ""
		p.DeliveryMode = amqp.Persistent
	case broker.Heartbeats:
		key = "consumer.heartbeat." + c.member
		if n.Goodbye {
			key = "consumer.offline." + c.member
		}
		p.Headers = amqp.Table{groupHeader: c.group, detailHeader: string(n.Detail)}
	default:
	}
	return c.call(ctx, c.main, func(conn *publishConnection) error {
		// Others may listen to the exchange, so heartbeats go out even with no history to keep them.
		declareErr := c.declare(ctx, conn, feed)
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
			c.redeclareIfMissing(feed, err)
			return cmp.Or(declareErr, err)
		}
		if n.Report != nil { // not through the exchange, which all groups may read
			report := amqp.Publishing{Headers: amqp.Table{reportHeader: string(n.Report)}}
			_ = conn.publish(ctx, "", c.stream(broker.RoleHeartbeats), []amqp.Publishing{report}) // the heartbeat counts without it
		}
		return nil
	})
}

// Absent implements broker.Control. It asks for each member's inbox, which goes when the member's connection does.
func (c *control) Absent(ctx context.Context, members []string) ([]string, error) {
	var absent []string
	err := c.call(ctx, c.main, func(conn *publishConnection) error {
		if has, err := c.hasInboxes(conn); !has || err != nil {
			return err
		}
		for _, member := range members {
			exists, err := conn.exists(c.inbox(member))
			switch {
			case hasCode(err, amqp.ResourceLocked): // its member's connection has it
			case err != nil:
				return err
			case !exists:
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

// Close implements broker.Control.
func (c *control) Close() {
	c.main.finish()
	c.commandReader.finish()
	c.calls.Wait()
}
