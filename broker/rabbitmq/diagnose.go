package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
)

const (
	useManagement = "add --management http://HOST:15672"
	useSetup      = "as an administrator, run weir setup with the members' flags, and grant what it lists with --print"
	useShield     = "exempt it from its policy; weir setup --print has the command"

	// statisticsTimeout is beyond the default of the broker's collect_statistics_interval.
	statisticsTimeout = 6 * time.Second
)

// A diagnosis gathers the findings of one call of Diagnose.
type diagnosis struct {
	*Broker
	ops.Target
	ops.Findings
	conn *connection

	mayNotCreate bool
}

// Diagnose implements ops.Diagnoser. With Declare, it expects those bindings.
func (b *Broker) Diagnose(ctx context.Context, p ops.Target) (ops.Findings, error) {
	conn, err := b.dial(ctx, "weir doctor", b.heartbeatFor(0))
	if err != nil {
		return nil, prefix.Add(cmp.Or(misconfigured(err), err))
	}
	defer conn.close()
	defer context.AfterFunc(ctx, conn.cut)()
	e := &diagnosis{Broker: b, Target: p, conn: conn}
	e.Add(ops.CheckConnection, ops.OK, fmt.Sprintf("logged in to RabbitMQ %v at %s", conn.Properties["version"], strings.Join(b.hosts.All(), ",")), "")
	if p.Group == "" {
		return e.Findings, nil
	}
	e.checkPublishing(ctx)
	for _, topic := range p.Topics {
		queues, err := b.backingQueuesOf(ctx, topic.Name)
		switch {
		case errors.Is(err, broker.ErrDenied):
			e.Add(ops.CheckPermissions, ops.Problem, fmt.Sprintf("this user has no permission for queue %q", topic.Name), "grant read on it, and all permissions on the names that start with it")
		case err != nil:
			return nil, prefix.Add(err)
		case len(queues) > 0:
			e.checkPermissions(queues[0].queue)
			e.checkDeadLetters(ctx, topic.DeadLetter)
			e.checkThroughManagement(ctx, topic.Name, queues)
		case b.declare == nil:
			e.Add(ops.CheckConnection, ops.Problem, fmt.Sprintf("queue %q does not exist", topic.Name), "check the name and the virtual host, or have weir run create it with --bind EXCHANGE:PATTERN")
		default:
			e.Add(ops.CheckConnection, ops.OK, fmt.Sprintf("queue %q does not exist yet; a member will create it", topic.Name), "")
		}
	}
	e.checkExchanges()
	e.Pass(ops.CheckPermissions, "this user may read the queue, keep weir's own beside it, and publish dead letters")
	return e.Findings, nil
}

// checkPublishing sees that the broker takes a publish, which dead letters need.
func (e *diagnosis) checkPublishing(ctx context.Context) {
	switch err := e.tryPublishing(ctx, e.Group); {
	case hasCode(err, amqp.AccessRefused):
		e.Add(ops.CheckPermissions, ops.Problem, "this user may not publish to the default exchange, so a failed message would hold its key", "grant write on amq.default")
	case err != nil:
		e.Add(ops.CheckConnection, ops.Problem, fmt.Sprintf("the broker takes no publish, so dead letters are held: %v", err), "look for a memory or disk alarm: rabbitmq-diagnostics alarms")
	}
}

// checkPermissions sees that the user may read the queue, and may read or create weir's own queues beside it.
func (e *diagnosis) checkPermissions(queue string) {
	if e.mayNotRead(queue) {
		e.Add(ops.CheckPermissions, ops.Problem, fmt.Sprintf("this user may not read queue %q", queue), "grant read on it")
	}
	suffix := e.lockSuffixOf(queue)
	for _, name := range []string{e.names.lock(queue, suffix), e.names.helper(queue, broker.RoleShelf)} {
		if e.isThere(name) {
			if e.mayNotRead(name) {
				e.Add(ops.CheckPermissions, ops.Problem, fmt.Sprintf("this user may not read weir's own queue %q", name), useSetup)
			}
			continue
		}
		if e.mayNotDeclare(name) {
			e.mayNotCreate = true
			e.Add(ops.CheckPermissions, ops.Problem, "this user may not create weir's own queues, which key order, crash quarantine and the guard against a delivery limit need",
				fmt.Sprintf("%s; or grant configure and read on the names that start with %q", useSetup, helperName(queue, "")))
			return
		}
	}
	e.checkParkingPermissions(queue, suffix)
}

// isThere reports whether a queue exists. One that the user may not see is of no use to it.
func (e *diagnosis) isThere(name string) bool {
	found, _ := e.conn.exists(name)
	return found
}

// lockSuffixOf returns the suffix of the lock that a queue's first member takes. An ordered queue has one lock, and had one
// in format 1. The members of any other have a lock each.
func (e *diagnosis) lockSuffixOf(queue string) string {
	if e.isThere(e.names.lock(queue, "")) || e.isThere(e.names.helper(queue, broker.RoleLock)) {
		return ""
	}
	return memberLockSuffix(1)
}

// mayNotDeclare reports whether the broker refuses to create a queue for this user. It checks that before it refuses the argument.
func (e *diagnosis) mayNotDeclare(name string) bool {
	return hasCode(e.conn.declare(name, amqp.Table{"x-max-length": "none"}), amqp.AccessRefused)
}

// mayNotRead reports whether the broker refuses this user a consumer on the queue.
func (e *diagnosis) mayNotRead(queue string) bool {
	// The broker checks the permission before the argument, which it then refuses. So nothing is delivered.
	err := e.conn.onChannel(func(ch *amqp.Channel) error {
		_, err := ch.Consume(queue, "", false, false, false, false, amqp.Table{"x-priority": "none"})
		return err
	})
	return hasCode(err, amqp.AccessRefused) && !isHeldExclusively(err)
}

// checkExchanges sees that the exchanges of the declared bindings exist.
func (e *diagnosis) checkExchanges() {
	if e.declare == nil {
		return
	}
	for _, b := range e.declare.Bindings {
		if exists, err := e.conn.hasExchange(b.Exchange); !exists && err == nil {
			e.Add(ops.CheckBindings, ops.Problem, fmt.Sprintf("exchange %q does not exist", b.Exchange), "check its name in --bind, or have its publisher declare it")
		}
	}
}

// checkDeadLetters sees that a destination takes dead letters, and keeps them.
func (e *diagnosis) checkDeadLetters(ctx context.Context, name string) {
	if to, isExchange := routeOf(name); isExchange {
		e.checkDeadLetterExchange(ctx, name, to)
		return
	}
	before := len(e.Findings)
	switch _, err := e.count(ctx, name); {
	case errors.Is(err, broker.ErrDenied):
		e.Add(ops.CheckDeadLetters, ops.Warning, fmt.Sprintf("this user has no permission for queue %q, and so cannot create it", name), "grant configure and read on it, or see that it exists")
	case err != nil && e.mayNotCreate:
		e.Add(ops.CheckDeadLetters, ops.Problem, fmt.Sprintf("queue %q does not exist, so a failed message would hold its key", name), "run weir setup as an administrator")
	case err != nil:
		e.Add(ops.CheckDeadLetters, ops.OK, fmt.Sprintf("queue %q does not exist yet; a member will create it", name), "")
	case e.management == nil:
		e.Add(ops.CheckDeadLetters, ops.Unknown, fmt.Sprintf("queue %q exists; whether it keeps what it gets is unknown", name), useManagement)
	default:
		if q, ok := e.details(ctx, name); ok {
			e.checkLosses(ctx, ops.CheckDeadLetters, name, &q)
			if ms := q.limit("message-ttl"); ms >= 0 && len(e.Findings) == before {
				e.Add(ops.CheckDeadLetters, ops.Warning, fmt.Sprintf("queue %q passes a dead letter on to its own dead-letter exchange after %v", name, time.Duration(ms)*time.Millisecond), useShield)
			}
			if len(e.Findings) == before {
				e.Add(ops.CheckDeadLetters, ops.OK, fmt.Sprintf("queue %q takes dead letters, and keeps them", name), "")
			}
		}
	}
}

// checkDeadLetterExchange is checkDeadLetters for a destination that is an exchange.
func (e *diagnosis) checkDeadLetterExchange(ctx context.Context, destination string, to route) {
	const held = ", so a failed message would hold its key"
	switch err := cmp.Or(classify(e.conn.needExchange(to.exchange)), e.MayPublish(ctx, destination)); {
	case errors.Is(err, broker.ErrDenied):
		e.Add(ops.CheckPermissions, ops.Problem, fmt.Sprintf("this user may not publish to exchange %q"+held, to.exchange), "grant write on it")
	case err != nil:
		e.Add(ops.CheckDeadLetters, ops.Problem, err.Error()+held, "check --dead-letter")
	case e.management == nil:
		e.Add(ops.CheckDeadLetters, ops.Unknown, fmt.Sprintf("exchange %q exists; whether it leads to a queue is unknown", to.exchange), useManagement)
	case e.leadsNowhere(ctx, to):
		e.Add(ops.CheckDeadLetters, ops.Problem, fmt.Sprintf("exchange %q leads to no queue"+held, to.exchange), "bind a queue to it")
	case !e.reachesCollector(ctx, to):
		e.Add(ops.CheckDeadLetters, ops.Warning, fmt.Sprintf("the collector %q is not bound to exchange %q, so weir dlq may be reading the wrong queue", e.names[broker.RoleCollector], to.exchange), "check --rename collector")
	default:
		e.Add(ops.CheckDeadLetters, ops.OK, fmt.Sprintf("exchange %q takes dead letters, and has a binding", to.exchange), "")
	}
}
