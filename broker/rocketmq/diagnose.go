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

// A diagnosis collects the findings of one call of Diagnose. Each of its methods is a check.
type diagnosis struct {
	ops.Findings
	*positionReader
	group       string
	unreachable map[string]error // by broker
	retention   time.Duration    // the shortest of the brokers', or zero if that is not known
}

// Diagnose implements ops.Diagnoser.
func (b *Broker) Diagnose(ctx context.Context, p ops.Target) (ops.Findings, error) {
	d := &diagnosis{positionReader: b.tools.newPositionReader(), group: p.Group}
	nodes, _, err := d.masters(ctx)
	var failures map[string]error
	if err == nil {
		_, failures, err = askEach(ctx, nodes, d.logIn)
	}
	var brokers []brokerData
	if err == nil {
		brokers, err = d.cluster(ctx)
	}
	if err != nil {
		return nil, prefix.Add(err)
	}
	d.unreachable = failures
	brokers = slices.DeleteFunc(brokers, func(data brokerData) bool { return !d.isOurs(&data) })
	for _, data := range brokers {
		if _, live := data.master(); !live {
			d.unreachable[data.BrokerName] = fmt.Errorf("%w on broker %s", errNoMaster, data.BrokerName)
		}
		if err := d.unreachable[data.BrokerName]; err != nil {
			d.Add(ops.CheckConnection, ops.Problem, prefix.Add(err).Error(), "bring its master back; its queues wait until then")
		}
	}
	d.Pass(ops.CheckConnection, "logged in to each broker that the name server at "+strings.Join(b.nameServers, ",")+" knows")
	if p.Group == "" {
		return d.Findings, nil
	}
	for _, data := range brokers {
		if n, _ := data.master(); d.unreachable[n.name] == nil {
			d.settings(ctx, n, len(data.BrokerAddrs)-1)
		}
	}
	d.Pass(ops.CheckSettings, "the brokers confirm a message only once it is on disk or on a replica")
	for _, t := range p.Topics {
		d.topic(ctx, t)
	}
	d.Pass(ops.CheckPermissions, "this user may read the topics in this group")
	d.checkNativeRetries(ctx)
	return d.Findings, nil
}

// logIn checks that a node accepts the login.
func (d *diagnosis) logIn(ctx context.Context, n node) error {
	if _, err := d.consumers(ctx, n, toolGroup); !errors.Is(err, broker.ErrDenied) { // the login has passed by then
		return err
	}
	return nil
}

// reachable returns the queues of a route that are on brokers that answer.
func (d *diagnosis) reachable(r *route) []queue {
	return slices.DeleteFunc(slices.Clone(r.readable), func(q queue) bool { return d.unreachable[q.name] != nil })
}

// checkNativeRetries checks that the group's %RETRY% topic is empty. RocketMQ's own clients put failed
// messages there, and weir does not read it.
func (d *diagnosis) checkNativeRetries(ctx context.Context) {
	topic := retryPrefix + d.group
	r, _ := d.route(ctx, topic) // a new group has none
	var waiting int64
	for _, q := range d.reachable(&r) {
		left, _ := d.queueLag(ctx, q, d.group) // what fails here fails for the group's topics too
		waiting += left.Lag
	}
	if waiting > 0 {
		d.Add(ops.CheckRetention, ops.Problem, fmt.Sprintf("%d messages wait in %q, where an earlier consumer put them to be retried; weir does not read that topic by itself", waiting, topic),
			fmt.Sprintf("add it as a --topic until it is empty; its dead letters go to %q by default", d.broker.Traits().DeadLetterName(topic, d.group)))
	}
}

// settings checks a broker's durability, and notes its retention.
func (d *diagnosis) settings(ctx context.Context, n node, slaves int) {
	settings, err := d.settingsOf(ctx, n)
	if err != nil {
		d.Add(ops.CheckSettings, ops.Unknown, fmt.Sprintf("the settings of broker %s cannot be read: %v", n.name, err), "run this as a user who may get the cluster's")
		return
	}
	if retention := settings.retention(0); retention > 0 && (d.retention == 0 || retention < d.retention) {
		d.retention = retention
	}
	d.Findings = append(d.Findings, settings.durability(n.name, slaves)...)
}

// topic checks a topic's brokers, permissions, backlog and dead letters.
func (d *diagnosis) topic(ctx context.Context, t broker.Topic) {
	r, err := d.route(ctx, t.Name)
	if errors.Is(err, errNoMaster) {
		d.Add(ops.CheckConnection, ops.Problem, prefix.OfTopic(t.Name, err).Error(), "bring that master back")
		return
	}
	if err != nil {
		d.Add(ops.CheckConnection, ops.Problem, prefix.OfTopic(t.Name, err).Error(), "check the name, or create the topic")
		return
	}
	live := r
	live.nodes = slices.DeleteFunc(slices.Clone(r.nodes), func(n node) bool { return d.unreachable[n.name] != nil })
	for _, p := range d.layoutOf(ctx, &r, d.storedLayout(ctx, &live, d.group)) {
		if d.unreachable[p.Broker] == nil && !slices.ContainsFunc(r.nodes, func(n node) bool { return n.name == p.Broker }) {
			d.Add(ops.CheckConnection, ops.Problem, fmt.Sprintf("topic %q has %d queues on broker %s, which is down", t.Name, p.Queues, p.Broker),
				fmt.Sprintf("bring it back; one that has been removed for good is forgotten after %v", forgetAfter))
		}
	}
	if len(r.writable) > len(r.readable) {
		d.Add(ops.CheckSettings, ops.Problem, fmt.Sprintf("topic %q has queues that are written to and not read", t.Name), "give it as many read queues as write queues, and the permission 6")
	}
	var age time.Duration
	for _, q := range d.reachable(&r) {
		p, err := d.queueLag(ctx, q, d.group)
		var oldest *record
		if err == nil {
			oldest, err = d.recordAt(ctx, q, d.group, max(p.Position, p.Start))
		}
		if err != nil {
			d.Add(ops.CheckPermissions, ops.Problem, prefix.OfTopic(t.Name, err).Error(), fmt.Sprintf("grant Sub on the topic %q and on the group %q", t.Name, d.group))
			return
		}
		if oldest != nil {
			age = max(age, time.Since(oldest.stored))
		}
	}
	if d.retention > 0 && age > d.retention/2 {
		d.Add(ops.CheckRetention, ops.Problem, fmt.Sprintf("the oldest unfinished message of %q has waited %v, and the broker keeps it for %v", t.Name, age.Round(time.Minute), d.retention),
			"consume faster, or raise fileReservedTime")
	} else if d.retention > 0 {
		d.Pass(ops.CheckRetention, fmt.Sprintf("the backlog is well within the %v that the brokers keep messages", d.retention))
	}

	if letters, err := d.route(ctx, t.DeadLetter); err == nil && len(letters.writable) == 0 {
		d.Add(ops.CheckDeadLetters, ops.Problem, fmt.Sprintf("topic %q cannot be written to, so a message that fails is held", t.DeadLetter), "give it the permission 6")
	}
	d.renewal(ctx, t.DeadLetter)
	state, parked := d.stateTopic(t.Name, d.group), d.parkedTopic(t.Name, d.group)
	if len(r.readable) > 0 && d.slotOf(r.readable[0], d.group) > 0 {
		state, parked = d.sharedName(broker.RoleState, d.group), d.sharedName(broker.RoleParked, d.group)
	}
	d.parking(ctx, &r, parked)
	if _, err := d.route(ctx, state); err != nil {
		d.Add(ops.CheckPermissions, ops.Unknown, fmt.Sprintf("topic %q, without which no member consumes, does not exist yet", state),
			"a member creates it at its start, if this user may")
	}
}

// parking checks that a parked topic, once it exists, can be written and read.
func (d *diagnosis) parking(ctx context.Context, source *route, name string) {
	parked, err := d.route(ctx, name)
	if err != nil { // a member creates it when it first parks
		return
	}
	if len(parked.readable) == 0 || len(parked.writable) == 0 {
		d.Add(ops.CheckSettings, ops.Problem, fmt.Sprintf("topic %q cannot be both written to and read, so parking does not work", name), "give it the permission 6")
		return
	}
	for _, q := range d.reachable(source) {
		if !slices.Contains(parked.readable, q.in(name)) {
			continue
		}
		if _, err := d.recordAt(ctx, q.in(name), d.group, 0); errors.Is(err, broker.ErrDenied) {
			d.Add(ops.CheckPermissions, ops.Warning, fmt.Sprintf("this user may not read topic %q, which is needed for parking", name), fmt.Sprintf("grant Pub and Sub on the topic %q", name))
		}
		return
	}
}

// renewal looks for a dead letter that members should have renewed.
func (d *diagnosis) renewal(ctx context.Context, destination string) {
	retention := cmp.Or(d.retention, defaultRetention)
	r, _ := d.route(ctx, destination) // one that does not exist yet has no letters
	r.readable = d.reachable(&r)
	switch late, err := d.hasLetterBefore(ctx, r, time.Now().Add(-retention/2)); {
	case err != nil:
		d.Add(ops.CheckDeadLetters, ops.Unknown, prefix.OfTopic(destination, err).Error(), "run this with the permissions of a member")
	case late:
		d.Add(ops.CheckDeadLetters, ops.Problem, fmt.Sprintf("a dead letter in %q has not been renewed for over %v, and the broker deletes it after %v", destination, retention/2, retention),
			"start a member, with the permissions that weir setup --print names")
	}
	d.Pass(ops.CheckDeadLetters, fmt.Sprintf("members renew dead letters, which outlast the last member by about %v", retention-renewalAge(retention)))
}
