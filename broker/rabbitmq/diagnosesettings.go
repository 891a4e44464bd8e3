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

// These checks of weir doctor read settings and bindings from the management API.

// details returns a queue as the management API shows it, after waiting for its policy to show. It reports false after
// adding a finding for a failure.
func (e *diagnosis) details(ctx context.Context, queue string) (queueDetails, bool) {
	q, err := e.management.queue(ctx, queue)
	for end := time.Now().Add(statisticsTimeout); err == nil && q.Policy == nil && time.Now().Before(end) && pause.For(ctx, standbyInterval); {
		q, err = e.management.queue(ctx, queue)
	}
	if err != nil {
		e.Add(ops.CheckConnection, ops.Problem, err.Error(), "check --management")
	} else if q.Policy == nil {
		e.Add(ops.CheckRetention, ops.Unknown, fmt.Sprintf("the management API does not show the policy of queue %q", queue), "try again in a moment, or turn its statistics on")
	}
	return q, err == nil
}

// checkThroughManagement runs the checks that need the management API, or says what stays unknown without that.
func (e *diagnosis) checkThroughManagement(ctx context.Context, topic string, queues []backingQueue) {
	if e.management == nil {
		e.Add(ops.CheckBindings, ops.Unknown, fmt.Sprintf("the bindings of %q are unknown", topic), useManagement)
		e.Add(ops.CheckSettings, ops.Unknown, fmt.Sprintf("the arguments and policies of %q are unknown", topic), useManagement)
		e.Add(ops.CheckRetention, ops.Unknown, fmt.Sprintf("whether %q expires messages is unknown", topic), useManagement)
		e.checkAckTimeout(topic, e.ackTimeout)
		return
	}
	for _, p := range queues {
		q, ok := e.details(ctx, p.queue)
		if !ok {
			return
		}
		e.checkLosses(ctx, ops.CheckSettings, p.queue, &q)
		e.checkParkingSettings(ctx, topic, p)
		limit := e.ackTimeout
		if ms := q.limit("consumer-timeout"); ms > 0 {
			limit = time.Duration(ms) * time.Millisecond
		}
		e.checkAckTimeout(p.queue, limit)
	}
	e.Pass(ops.CheckSettings, fmt.Sprintf("no setting of %q drops messages", topic))
	e.Pass(ops.CheckRetention, fmt.Sprintf("%q deletes no message for its age or its backlog", topic))
	e.checkBindings(ctx, topic, queues)
	e.Findings = append(e.Findings, advice.CompareClocks("the broker", "this machine", time.Duration(e.management.ahead.Load())))
}

// checkAckTimeout compares the broker's consumer timeout with an attempt's, and with the one that weir expects.
func (e *diagnosis) checkAckTimeout(queue string, limit time.Duration) {
	switch {
	case e.Timeout >= limit:
		e.Add(ops.CheckTimeouts, ops.Problem, fmt.Sprintf("an attempt may take %v, and the broker closes the channel of %q after %v", e.Timeout, queue, limit),
			"lower --timeout, or raise the queue's consumer-timeout with a policy and give that in the URL's consumer_timeout")
	case limit < e.ackTimeout:
		e.Add(ops.CheckTimeouts, ops.Warning, fmt.Sprintf("queue %q has a consumer timeout of %v, and weir expects %v", queue, limit, e.ackTimeout),
			fmt.Sprintf("add consumer_timeout=%v to the broker's URL", limit))
	}
}

// checkLosses adds a problem for each setting of a queue that deletes messages.
func (e *diagnosis) checkLosses(ctx context.Context, check ops.Check, name string, q *queueDetails) {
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

	const catches = "give it a dead-letter-exchange with a queue bound to it"
	nowhere := e.whyDeadLettersAreLost(ctx, q)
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

// whyDeadLettersAreLost says why the messages that a queue gives up on reach no other queue, or returns "".
func (e *diagnosis) whyDeadLettersAreLost(ctx context.Context, q *queueDetails) string {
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

// reachesCollector reports whether the queue that weir dlq reads is bound to an exchange. It is true also where none is
// named.
func (e *diagnosis) reachesCollector(ctx context.Context, to route) bool {
	collector := e.names[broker.RoleCollector]
	bound, err := ask[[]bindingDetails](ctx, e.management, "exchanges", e.vhost, to.exchange, "bindings", "source")
	return collector == "" || err != nil || slices.ContainsFunc(bound, func(b bindingDetails) bool { return b.Destination == collector })
}

// leadsNowhere reports whether an exchange is missing, or has no binding for the route.
func (e *diagnosis) leadsNowhere(ctx context.Context, to route) bool {
	bound, err := ask[[]bindingDetails](ctx, e.management, "exchanges", e.vhost, to.exchange, "bindings", "source")
	kind, _ := ask[exchangeDetails](ctx, e.management, "exchanges", e.vhost, to.exchange)
	if to.keyed && kind.Type == amqp.ExchangeDirect {
		bound = slices.DeleteFunc(bound, func(b bindingDetails) bool { return b.Key != to.key })
	}
	return errors.Is(err, broker.ErrNoDestination) || err == nil && len(bound) == 0
}

// checkBindings compares a queue's bindings with the declared ones, and looks for wildcards that cannot work.
func (e *diagnosis) checkBindings(ctx context.Context, topic string, queues []backingQueue) {
	path := []string{"queues", e.vhost, topic, "bindings"}
	if _, err := ask[exchangeDetails](ctx, e.management, "exchanges", e.vhost, e.names.routing(topic, inletRole)); err == nil || queues[0].queue != topic {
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
		has = append(has, one)
		names = append(names, one.quoted())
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
