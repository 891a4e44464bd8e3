package rocketmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
)

type exam struct {
	ops.Findings
	*positionReader
	group       string
	unreachable map[string]error // by broker
	retention   time.Duration    // the shortest of the brokers', or zero if that is not known
}

// Diagnose implements ops.Diagnoser.
func (b *Broker) Diagnose(ctx context.Context, p ops.Target) (ops.Findings, error) {
	e := &exam{positionReader: b.tools.newPositionReader(), group: p.Group}
	nodes, _, err := e.masters(ctx)
	var failures map[string]error
	if err == nil {
		_, failures, err = askEach(ctx, nodes, e.logIn)
	}
	var brokers []brokerData
	if err == nil {
		brokers, err = e.cluster(ctx)
	}
	if err != nil {
		return nil, named(err)
	}
	e.unreachable = failures
	brokers = slices.DeleteFunc(brokers, func(d brokerData) bool { return !e.isOurs(&d) })
	for _, d := range brokers {
		if _, live := d.master(); !live {
			e.unreachable[d.BrokerName] = fmt.Errorf("%w on broker %s", errNoMaster, d.BrokerName)
		}
		if err := e.unreachable[d.BrokerName]; err != nil {
			e.Add(ops.CheckConnection, ops.Problem, named(err).Error(), "bring its master back; its queues wait until then")
		}
	}
	e.Pass(ops.CheckConnection, "logged in to each broker that the name server at "+strings.Join(b.nameServers, ",")+" knows")
	if p.Group == "" {
		return e.Findings, nil
	}
	for _, d := range brokers {
		if n, _ := d.master(); e.unreachable[n.name] == nil {
			e.settings(ctx, n, len(d.BrokerAddrs)-1)
		}
	}
	e.Pass(ops.CheckSettings, "the brokers confirm a message only once it is on disk or on a replica")
	for _, t := range p.Topics {
		e.topic(ctx, t)
	}
	e.Pass(ops.CheckPermissions, "this user may read the topics in this group")
	e.earlierRetries(ctx)
	return e.Findings, nil
}

func (e *exam) logIn(ctx context.Context, n node) error {
	if _, err := e.consumers(ctx, n, toolGroup); !errors.Is(err, broker.ErrDenied) { // the login has passed by then
		return err
	}
	return nil
}

// reachable returns the queues of a route that are on brokers that answer.
func (e *exam) reachable(r *route) []queue {
	return slices.DeleteFunc(slices.Clone(r.readable), func(q queue) bool { return e.unreachable[q.name] != nil })
}

// earlierRetries looks for messages that one of RocketMQ's own clients has left in the group's retry topic.
func (e *exam) earlierRetries(ctx context.Context) {
	topic := retryPrefix + e.group
	r, _ := e.route(ctx, topic) // a new group has none
	var waiting int64
	for _, q := range e.reachable(&r) {
		left, _ := e.surveyQueue(ctx, q, e.group) // what fails here fails for the group's topics too
		waiting += left.Lag
	}
	if waiting > 0 {
		e.Add(ops.CheckRetention, ops.Problem, fmt.Sprintf("%d messages that an earlier consumer failed wait in %q, which weir does not read by itself", waiting, topic),
			fmt.Sprintf("add it as a --topic until it is empty; its dead letters go to %q by default", e.broker.Traits().DeadLetterName(topic, e.group)))
	}
}

func (e *exam) settings(ctx context.Context, n node, slaves int) {
	settings, err := e.settingsOf(ctx, n)
	if err != nil {
		e.Add(ops.CheckSettings, ops.Unknown, fmt.Sprintf("the settings of broker %s cannot be read: %v", n.name, err), "run this as a user who may get the cluster's")
		return
	}
	if retention := settings.retention(0); retention > 0 && (e.retention == 0 || retention < e.retention) {
		e.retention = retention
	}
	e.Findings = append(e.Findings, settings.durability(n.name, slaves)...)
}

func (e *exam) topic(ctx context.Context, t broker.Topic) {
	r, err := e.route(ctx, t.Name)
	if errors.Is(err, errNoMaster) {
		e.Add(ops.CheckConnection, ops.Problem, ofTopic(t.Name, err).Error(), "bring that master back")
		return
	}
	if err != nil {
		e.Add(ops.CheckConnection, ops.Problem, ofTopic(t.Name, err).Error(), "check the name, or create the topic")
		return
	}
	live := r
	live.nodes = slices.DeleteFunc(slices.Clone(r.nodes), func(n node) bool { return e.unreachable[n.name] != nil })
	for _, p := range e.layoutOf(ctx, &r, e.storedLayout(ctx, &live, e.group)) {
		if e.unreachable[p.Broker] == nil && !slices.ContainsFunc(r.nodes, func(n node) bool { return n.name == p.Broker }) {
			e.Add(ops.CheckConnection, ops.Problem, fmt.Sprintf("topic %q has %d queues on broker %s, which is down", t.Name, p.Queues, p.Broker),
				fmt.Sprintf("bring it back; one that has been removed for good is forgotten after %v", forgetAfter))
		}
	}
	if len(r.writable) > len(r.readable) {
		e.Add(ops.CheckSettings, ops.Problem, fmt.Sprintf("topic %q has queues that are written to and not read", t.Name), "give it as many read queues as write queues, and the permission 6")
	}
	var age time.Duration
	for _, q := range e.reachable(&r) {
		p, err := e.surveyQueue(ctx, q, e.group)
		var oldest *record
		if err == nil {
			oldest, err = e.recordAt(ctx, q, e.group, max(p.Position, p.Start))
		}
		if err != nil {
			e.Add(ops.CheckPermissions, ops.Problem, ofTopic(t.Name, err).Error(), fmt.Sprintf("grant Sub on the topic %q and on the group %q", t.Name, e.group))
			return
		}
		if oldest != nil {
			age = max(age, time.Since(oldest.stored))
		}
	}
	if e.retention > 0 && age > e.retention/2 {
		e.Add(ops.CheckRetention, ops.Problem, fmt.Sprintf("the oldest unfinished message of %q has waited %v, and the broker keeps it for %v", t.Name, age.Round(time.Minute), e.retention),
			"consume faster, or raise fileReservedTime")
	} else if e.retention > 0 {
		e.Pass(ops.CheckRetention, fmt.Sprintf("the backlog is well within the %v that the brokers keep messages", e.retention))
	}

	if letters, err := e.route(ctx, t.DeadLetter); err == nil && len(letters.writable) == 0 {
		e.Add(ops.CheckDeadLetters, ops.Problem, fmt.Sprintf("topic %q cannot be written to, so a message that fails is held", t.DeadLetter), "give it the permission 6")
	}
	e.renewal(ctx, t.DeadLetter)
	if _, err := e.route(ctx, e.stateTopic(t.Name, e.group)); err != nil {
		e.Add(ops.CheckPermissions, ops.Unknown, fmt.Sprintf("topic %q, without which no member consumes, does not exist yet", e.stateTopic(t.Name, e.group)),
			"a member creates it at its start, if this user may")
	}
}

// renewal looks for a dead letter that members should have renewed.
func (e *exam) renewal(ctx context.Context, destination string) {
	retention := cmp.Or(e.retention, defaultRetention)
	r, _ := e.route(ctx, destination) // one that does not exist yet has no letters
	r.readable = e.reachable(&r)
	switch late, err := e.hasLetterBefore(ctx, r, time.Now().Add(-retention/2)); {
	case err != nil:
		e.Add(ops.CheckDeadLetters, ops.Unknown, ofTopic(destination, err).Error(), "run this with the rights of a member")
	case late:
		e.Add(ops.CheckDeadLetters, ops.Problem, fmt.Sprintf("a dead letter in %q has not been renewed for over %v, and the broker deletes it after %v", destination, retention/2, retention),
			"start a member, with the rights that weir setup --print names")
	}
	e.Pass(ops.CheckDeadLetters, fmt.Sprintf("members renew dead letters, which outlast the last member by about %v", retention-renewalAge(retention)))
}
