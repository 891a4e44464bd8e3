package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/base/advice"
	"github.com/weir/weir/internal/base/pause"
)

const (
	useManagement = "add --management http://HOST:15672"
	useShield     = "exempt it from its policy; weir setup --print has the command"

	// statisticsPatience is beyond the default of the broker's collect_statistics_interval.
	statisticsPatience = 6 * time.Second
)

type exam struct {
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
		return nil, named(cmp.Or(misconfigured(err), err))
	}
	defer conn.close()
	defer context.AfterFunc(ctx, conn.cut)()
	e := &exam{Broker: b, Target: p, conn: conn}
	e.Add(ops.CheckConnection, ops.OK, fmt.Sprintf("logged in to RabbitMQ %v at %s", conn.Properties["version"], strings.Join(b.hosts, ",")), "")
	if p.Group == "" {
		return e.Findings, nil
	}
	e.publishing(ctx)
	for _, topic := range p.Topics {
		places, err := b.placesOf(ctx, topic.Name)
		switch {
		case errors.Is(err, broker.ErrDenied):
			e.Add(ops.CheckPermissions, ops.Problem, fmt.Sprintf("this user has no right to queue %q", topic.Name), "grant read on it, and all rights on the names that start with it")
		case err != nil:
			return nil, named(err)
		case len(places) > 0:
			e.rights(places[0].queue)
			e.deadLetters(ctx, topic.DeadLetter)
			e.managed(ctx, topic.Name, places)
		case b.declare == nil:
			e.Add(ops.CheckConnection, ops.Problem, fmt.Sprintf("queue %q does not exist", topic.Name), "check the name and the virtual host, or have weir run create it with --bind EXCHANGE:PATTERN")
		default:
			e.Add(ops.CheckConnection, ops.OK, fmt.Sprintf("queue %q does not exist yet; a member will create it", topic.Name), "")
		}
	}
	e.exchanges()
	e.Pass(ops.CheckPermissions, "this user may read the queue, keep weir's own beside it, and publish dead letters")
	return e.Findings, nil
}

func (e *exam) publishing(ctx context.Context) {
	switch err := e.tryPublishing(ctx, e.Group); {
	case hasCode(err, amqp.AccessRefused):
		e.Add(ops.CheckPermissions, ops.Problem, "this user may not publish to the default exchange, so a failed message would hold its key", "grant write on amq.default")
	case err != nil:
		e.Add(ops.CheckConnection, ops.Problem, fmt.Sprintf("the broker takes no publish, so dead letters are held: %v", err), "look for a memory or disk alarm: rabbitmq-diagnostics alarms")
	}
}

func (e *exam) rights(queue string) {
	if e.mayNotRead(queue) {
		e.Add(ops.CheckPermissions, ops.Problem, fmt.Sprintf("this user may not read queue %q", queue), "grant read on it")
	}
	const useSetup = "as an administrator, run weir setup with the members' flags, and grant what it lists with --print"
	exists := func(name string) bool {
		found, _ := e.conn.exists(name) // one that it may not see is of no use to it
		return found
	}
	// An ordered queue has one lock, and had one in format 1. The members of any other have a lock each.
	lock := e.names.lock(queue, "")
	if !exists(lock) && !exists(e.names.beside(queue, broker.RoleLock)) {
		lock = e.names.lock(queue, seatSuffix(1))
	}
	for _, name := range []string{lock, e.names.beside(queue, broker.RoleShelf)} {
		if exists(name) {
			if e.mayNotRead(name) {
				e.Add(ops.CheckPermissions, ops.Problem, fmt.Sprintf("this user may not read weir's own queue %q", name), useSetup)
			}
			continue
		}
		// The broker checks this right too before it refuses the argument.
		if hasCode(e.conn.declare(name, amqp.Table{"x-max-length": "none"}), amqp.AccessRefused) {
			e.mayNotCreate = true
			e.Add(ops.CheckPermissions, ops.Problem, "this user may not create weir's own queues, which key order, crash quarantine and the guard against a delivery limit need",
				fmt.Sprintf("%s; or grant configure and read on the names that start with %q", useSetup, helperName(queue, "")))
			return
		}
	}
}

func (e *exam) mayNotRead(queue string) bool {
	// The broker checks the right before the argument, which it then refuses. So nothing is delivered.
	err := e.conn.onChannel(func(ch *amqp.Channel) error {
		_, err := ch.Consume(queue, "", false, false, false, false, amqp.Table{"x-priority": "none"})
		return err
	})
	return hasCode(err, amqp.AccessRefused) && !strings.Contains(err.Error(), "exclusive")
}

func (e *exam) exchanges() {
	if e.declare == nil {
		return
	}
	for _, b := range e.declare.Bindings {
		if exists, err := e.conn.hasExchange(b.Exchange); !exists && err == nil {
			e.Add(ops.CheckBindings, ops.Problem, fmt.Sprintf("exchange %q does not exist", b.Exchange), "check its name in --bind, or have its publisher declare it")
		}
	}
}

func (e *exam) deadLetters(ctx context.Context, name string) {
	if to, isExchange := routeOf(name); isExchange {
		e.deadLetterExchange(ctx, name, to)
		return
	}
	before := len(e.Findings)
	switch _, err := e.count(ctx, name); {
	case errors.Is(err, broker.ErrDenied):
		e.Add(ops.CheckDeadLetters, ops.Warning, fmt.Sprintf("this user has no right to queue %q, and so cannot create it", name), "grant configure and read on it, or see that it exists")
	case err != nil && e.mayNotCreate:
		e.Add(ops.CheckDeadLetters, ops.Problem, fmt.Sprintf("queue %q does not exist, so a failed message would hold its key", name), "run weir setup as an administrator")
	case err != nil:
		e.Add(ops.CheckDeadLetters, ops.OK, fmt.Sprintf("queue %q does not exist yet; a member will create it", name), "")
	case e.management == nil:
		e.Add(ops.CheckDeadLetters, ops.Unknown, fmt.Sprintf("queue %q exists; whether it keeps what it gets is unknown", name), useManagement)
	default:
		if q, ok := e.details(ctx, name); ok {
			e.losses(ctx, ops.CheckDeadLetters, name, &q)
			if ms := q.limit("message-ttl"); ms >= 0 && len(e.Findings) == before {
				e.Add(ops.CheckDeadLetters, ops.Warning, fmt.Sprintf("queue %q passes a dead letter on to its own dead-letter exchange after %v", name, time.Duration(ms)*time.Millisecond), useShield)
			}
			if len(e.Findings) == before {
				e.Add(ops.CheckDeadLetters, ops.OK, fmt.Sprintf("queue %q takes dead letters, and keeps them", name), "")
			}
		}
	}
}

func (e *exam) deadLetterExchange(ctx context.Context, destination string, to route) {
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
	case !e.collects(ctx, to):
		e.Add(ops.CheckDeadLetters, ops.Warning, fmt.Sprintf("the collector %q is not bound to exchange %q, so weir dlq may be reading the wrong queue", e.names[broker.RoleCollector], to.exchange), "check --rename collector")
	default:
		e.Add(ops.CheckDeadLetters, ops.OK, fmt.Sprintf("exchange %q takes dead letters, and has a binding", to.exchange), "")
	}
}

func (e *exam) details(ctx context.Context, queue string) (queueDetails, bool) {
	q, err := e.management.queue(ctx, queue)
	for end := time.Now().Add(statisticsPatience); err == nil && q.Policy == nil && time.Now().Before(end) && pause.For(ctx, standbyInterval); {
		q, err = e.management.queue(ctx, queue)
	}
	if err != nil {
		e.Add(ops.CheckConnection, ops.Problem, err.Error(), "check --management")
	} else if q.Policy == nil {
		e.Add(ops.CheckRetention, ops.Unknown, fmt.Sprintf("the management API does not show the policy of queue %q", queue), "try again in a moment, or turn its statistics on")
	}
	return q, err == nil
}

// managed is the checks that need the management API.
func (e *exam) managed(ctx context.Context, topic string, places []place) {
	if e.management == nil {
		e.Add(ops.CheckBindings, ops.Unknown, fmt.Sprintf("the bindings of %q are unknown", topic), useManagement)
		e.Add(ops.CheckSettings, ops.Unknown, fmt.Sprintf("the arguments and policies of %q are unknown", topic), useManagement)
		e.Add(ops.CheckRetention, ops.Unknown, fmt.Sprintf("whether %q expires messages is unknown", topic), useManagement)
		e.ackTimeouts(topic, e.ackTimeout)
		return
	}
	for _, p := range places {
		q, ok := e.details(ctx, p.queue)
		if !ok {
			return
		}
		e.losses(ctx, ops.CheckSettings, p.queue, &q)
		limit := e.ackTimeout
		if ms := q.limit("consumer-timeout"); ms > 0 {
			limit = time.Duration(ms) * time.Millisecond
		}
		e.ackTimeouts(p.queue, limit)
	}
	e.Pass(ops.CheckSettings, fmt.Sprintf("no setting of %q drops messages", topic))
	e.Pass(ops.CheckRetention, fmt.Sprintf("%q deletes no message for its age or its backlog", topic))
	e.bindings(ctx, topic, places)
	e.Findings = append(e.Findings, advice.CompareClocks("the broker", "this machine", time.Duration(e.management.ahead.Load())))
}

func (e *exam) ackTimeouts(queue string, limit time.Duration) {
	switch {
	case e.Timeout >= limit:
		e.Add(ops.CheckTimeouts, ops.Problem, fmt.Sprintf("an attempt may take %v, and the broker closes the channel of %q after %v", e.Timeout, queue, limit),
			"lower --timeout, or raise the queue's consumer-timeout with a policy and give that in the URL's consumer_timeout")
	case limit < e.ackTimeout:
		e.Add(ops.CheckTimeouts, ops.Warning, fmt.Sprintf("queue %q has a consumer timeout of %v, and weir expects %v", queue, limit, e.ackTimeout),
			fmt.Sprintf("add consumer_timeout=%v to the broker's URL", limit))
	}
}

func (e *exam) losses(ctx context.Context, check ops.Check, name string, q *queueDetails) {
	problem := func(check ops.Check, what, fix string) {
		e.Add(check, ops.Problem, fmt.Sprintf("queue %q %s", name, what), fix)
	}
	if !q.Durable {
		problem(check, "is not durable, so a restart of the broker deletes it with its messages", "move to a durable quorum queue")
	}
	if q.AutoDelete {
		problem(check, "is deleted with its messages when its last consumer stops", "move to a queue without auto-delete")
	}
	if ms := q.limit("expires"); ms > 0 {
		problem(check, fmt.Sprintf("is deleted with its messages after %v without a consumer", time.Duration(ms)*time.Millisecond), "take expires out of its policy or arguments")
	}
	if q.Type == "stream" {
		problem(check, "is a stream, which weir does not consume", "use a quorum or classic queue")
	}
	if n := q.limit("delivery-limit"); q.Type == "quorum" && n >= 0 && n < shelveAfter {
		problem(check, fmt.Sprintf("gives a message up after %d returns, before weir can move it to safety", n), "set delivery-limit to 20, or -1, in its policy")
	}

	nowhere, catches := e.deadEnd(ctx, q), "give it a dead-letter-exchange with a queue bound to it"
	if nowhere == "" {
		return
	}
	if check == ops.CheckSettings {
		check = ops.CheckRetention
	}
	if ms := q.limit("message-ttl"); ms >= 0 {
		problem(check, fmt.Sprintf("deletes a message that waits for %v, and %s", time.Duration(ms)*time.Millisecond, nowhere), "take message-ttl out of its policy or arguments, or "+catches)
	}
	overflow, _ := q.text("overflow")
	for _, setting := range []string{"max-length", "max-length-bytes"} {
		if n := q.limit(setting); n >= 0 && !strings.HasPrefix(overflow, "reject-publish") {
			problem(check, fmt.Sprintf("deletes its oldest messages at %s %d, and %s", setting, n, nowhere), "set overflow to reject-publish in its policy, or "+catches)
		}
	}
}

// deadEnd says why what a queue gives up on is lost, or returns "".
func (e *exam) deadEnd(ctx context.Context, q *queueDetails) string {
	exchange, set := q.text("dead-letter-exchange")
	key, keyed := q.text("dead-letter-routing-key")
	switch {
	case !set:
		return "it has no dead-letter exchange"
	case exchange == "" && !keyed:
		return "its dead-letter exchange is the default one, with no routing key"
	case exchange == "":
		if _, err := e.management.queue(ctx, key); errors.Is(err, broker.ErrNoDestination) {
			return fmt.Sprintf("its dead-letter queue %q does not exist", key)
		}
		return ""
	}
	if e.leadsNowhere(ctx, route{exchange, key, keyed}) {
		return fmt.Sprintf("its dead-letter exchange %q leads to no queue", exchange)
	}
	return ""
}

// collects is true also without a collector.
func (e *exam) collects(ctx context.Context, to route) bool {
	collector := e.names[broker.RoleCollector]
	bound, err := ask[[]bindingDetails](ctx, e.management, "exchanges", e.vhost, to.exchange, "bindings", "source")
	return collector == "" || err != nil || slices.ContainsFunc(bound, func(b bindingDetails) bool { return b.Destination == collector })
}

func (e *exam) leadsNowhere(ctx context.Context, to route) bool {
	bound, err := ask[[]bindingDetails](ctx, e.management, "exchanges", e.vhost, to.exchange, "bindings", "source")
	kind, _ := ask[exchangeDetails](ctx, e.management, "exchanges", e.vhost, to.exchange)
	if to.keyed && kind.Type == amqp.ExchangeDirect {
		bound = slices.DeleteFunc(bound, func(b bindingDetails) bool { return b.Key != to.key })
	}
	return errors.Is(err, broker.ErrNoDestination) || err == nil && len(bound) == 0
}

func (e *exam) bindings(ctx context.Context, topic string, places []place) {
	path := []string{"queues", e.vhost, topic, "bindings"}
	if _, err := ask[exchangeDetails](ctx, e.management, "exchanges", e.vhost, e.names.routing(topic, inletRole)); err == nil || places[0].queue != topic {
		path = []string{"exchanges", e.vhost, e.names.routing(topic, inletRole), "bindings", "destination"}
	}
	found, err := ask[[]bindingDetails](ctx, e.management, path...)
	if err != nil {
		e.Add(ops.CheckBindings, ops.Unknown, err.Error(), "check --management")
		return
	}
	before := len(e.Findings)
	var has []Binding
	var names []string
	for _, b := range slices.DeleteFunc(found, func(b bindingDetails) bool { return b.Source == "" }) {
		one := Binding{b.Source, b.Key}
		has, names = append(has, one), append(names, one.quoted())
		kind, _ := ask[exchangeDetails](ctx, e.management, "exchanges", e.vhost, b.Source) // without an answer, it has no kind
		switch {
		case kind.Type == amqp.ExchangeDirect && strings.ContainsAny(b.Key, "*#"):
			e.Add(ops.CheckBindings, ops.Problem, fmt.Sprintf("the binding %s has a wildcard, which a direct exchange takes letter for letter", one.quoted()), "bind each key by itself, or use a topic exchange")
		case kind.Type == amqp.ExchangeTopic && slices.ContainsFunc(strings.Split(b.Key, "."), func(word string) bool { return len(word) > 1 && strings.ContainsAny(word, "*#") }):
			e.Add(ops.CheckBindings, ops.Problem, fmt.Sprintf("the binding %s has a wildcard within a word, where it matches only itself", one.quoted()), "let * or # stand alone between dots, as in order.*")
		case e.declare != nil && !slices.Contains(e.declare.Bindings, one):
			e.Add(ops.CheckBindings, ops.Warning, fmt.Sprintf("%q also has the binding %s, which --bind does not name", topic, one.quoted()), "remove it if it is left over; weir never does")
		}
	}
	for _, b := range cmp.Or(e.declare, &Declaration{}).Bindings {
		if !slices.Contains(has, b) {
			e.Add(ops.CheckBindings, ops.Problem, fmt.Sprintf("%q lacks the binding %s, so those messages do not reach it", topic, b.quoted()), "start a member with that --bind")
		}
	}
	switch {
	case len(e.Findings) > before:
	case len(has) == 0:
		e.Add(ops.CheckBindings, ops.Warning, fmt.Sprintf("%q is bound to no exchange, so it gets only what is published straight to it", topic), "if it should get an exchange's messages, add --bind EXCHANGE:PATTERN")
	default:
		e.Add(ops.CheckBindings, ops.OK, fmt.Sprintf("%q is bound to %s", topic, strings.Join(names, ", ")), "")
	}
}

func (b Binding) quoted() string { return fmt.Sprintf("%q", b.Exchange+":"+b.Pattern) }
