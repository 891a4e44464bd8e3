package activemq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
)

// A diagnosis collects the findings of one call of Diagnose. Each of its methods is a check.
type diagnosis struct {
	ops.Findings
	broker *Broker
	conn   *connection
}

// Diagnose implements ops.Diagnoser.
func (b *Broker) Diagnose(ctx context.Context, p ops.Target) (ops.Findings, error) {
	conn, err := b.dial(ctx, "weir-doctor")
	if err != nil {
		return nil, prefix.Add(cmp.Or(misconfigured(err), err))
	}
	defer conn.close()
	d := &diagnosis{broker: b, conn: conn}
	d.Add(ops.CheckConnection, ops.OK, fmt.Sprintf("logged in to %v %v at %s", conn.Properties()["product"], conn.Properties()["version"], conn.host), "")
	if p.Group == "" {
		return d.Findings, nil
	}
	if why := slowTakeover(conn, cmp.Or(p.SessionTimeout, takeoverLimit)); why != "" {
		d.Add(ops.CheckTimeouts, ops.Warning, why, idleSetting(conn, cmp.Or(p.SessionTimeout, 6*time.Second)))
	}
	if conn.classic {
		d.transformer(ctx)
	}
	for _, t := range p.Topics {
		d.queue(ctx, t)
	}
	return d.Findings, nil
}

// queue checks the permissions and settings of a queue, and of its dead letters.
func (d *diagnosis) queue(ctx context.Context, t broker.Topic) {
	state, err := d.broker.queueStats(ctx, t.Name)
	if lacksManagement(err) {
		d.Add(ops.CheckPermissions, ops.Warning, "weir cannot see lag, nor whether a queue exists, so a mistyped name creates one", err.Error())
		return // a link might create it
	}
	if err != nil {
		d.Add(ops.CheckConnection, ops.Problem, prefix.OfQueue(t.Name, err).Error(), "check the name, or create the queue")
		return
	}
	if r, err := d.conn.receiver(ctx, state.addressOf(t.Name), amqp.ReceiverOptions{Credit: manualCredit}); err == nil {
		leave(r)
	} else {
		d.Add(ops.CheckPermissions, ops.Problem, prefix.OfQueue(t.Name, err).Error(), "grant this user the permission to consume it")
	}
	d.settings(ctx, ops.CheckRetention, t.Name, state.flags)

	switch letters, err := d.broker.queueStats(ctx, t.DeadLetter); {
	case errors.Is(err, broker.ErrNoDestination):
		d.Add(ops.CheckDeadLetters, ops.Unknown, fmt.Sprintf("queue %q does not exist yet", t.DeadLetter), "a member creates it at its start, if this user may")
	case err == nil:
		if s, err := d.conn.sender(ctx, letters.addressOf(t.DeadLetter)); err == nil {
			_ = detach(s) // nothing was sent
		} else {
			d.Add(ops.CheckDeadLetters, ops.Problem, prefix.OfQueue(t.DeadLetter, err).Error(), "grant this user the permission to send to it")
		}
		d.settings(ctx, ops.CheckDeadLetters, t.DeadLetter, letters.flags)
	}
	d.parking(ctx, t.Name)
	d.Pass(ops.CheckPermissions, "this user may consume, and see the queues' counts")
	d.Pass(ops.CheckDeadLetters, "dead letters can be stored, and stay")
	if !d.conn.classic {
		d.Pass(ops.CheckRetention, "no setting of the queue drops a message")
	}
}

// parking checks the parking logs that a queue has. A member creates one only when it first parks a key.
func (d *diagnosis) parking(ctx context.Context, queue string) {
	if d.broker.shareGroups && !d.conn.classic {
		d.Add(ops.CheckSettings, ops.Warning, "with share_groups nothing is parked, so a failing key with many messages can stop its member", "drop share_groups from the URL, if one member is enough")
	}
	logs, _ := d.broker.ParkingLogs(ctx, "", queue) // The caller has just seen that management answers.
	for _, log := range logs {
		state, err := d.broker.queueStats(ctx, log.Name())
		if err == nil {
			err = d.conn.checkWritable(ctx, log.Name())
		}
		if err == nil {
			err = d.conn.checkReadable(ctx, log.Name())
		}
		if err != nil {
			d.Add(ops.CheckPermissions, ops.Warning, prefix.OfQueue(log.Name(), err).Error(), "for parking, grant this user the permissions to send to it, consume it and browse it")
		}
		if limit := logLimit(state); limit < classicLogLimit {
			d.Add(ops.CheckSettings, ops.Warning, fmt.Sprintf("queue %q has so little memory that only %d KiB of messages can be parked", log.Name(), limit/2>>10),
				fmt.Sprintf("raise its memoryLimit, and the broker's memoryUsage, to %d MiB", 2*classicLogLimit>>20))
		}
		d.settings(ctx, ops.CheckRetention, log.Name(), state.flags)
	}
}

// checkWritable returns nil if this user may send to a queue. It sends nothing.
func (c *connection) checkWritable(ctx context.Context, queue string) error {
	s, err := c.sender(ctx, queueAt(queue))
	if err == nil {
		leave(s)
	}
	return err
}

// settings checks the settings of an Artemis queue. Classic shows none.
func (d *diagnosis) settings(ctx context.Context, check ops.Check, queue string, f *queueFlags) {
	if f == nil {
		return
	}
	s, err := d.broker.settingsOf(ctx, f.Address)
	if err != nil {
		d.Add(check, ops.Unknown, prefix.OfQueue(queue, err).Error(), "read the address settings in the broker's console")
	}
	for _, one := range []struct {
		found     bool
		level     ops.Level
		text, fix string
	}{
		{!f.Durable, ops.Problem, "is not durable, so a restart of the broker empties it", "make it again as a durable queue"},
		{f.Paused, ops.Problem, "is paused", "resume it in the broker's console"},
		{f.Purges, ops.Problem, "is emptied whenever it has no consumer", "set purge-on-no-consumers to false"},
		{f.RingSize >= 0, ops.Problem, fmt.Sprintf("keeps only its last %d messages", f.RingSize), "set ring-size to -1"},
		{s.FullPolicy == "DROP", ops.Problem, "drops messages when it is full, and confirms them all the same", "set address-full-policy to PAGE, BLOCK or FAIL"},
		{s.Limit != nil && *s.Limit == 1, ops.Problem, "gives a message up when one connection is lost", "run weir setup, or set max-delivery-attempts to -1 for its address"},
		{f.Filter != "" && check == ops.CheckDeadLetters, ops.Problem, "has a filter, and drops the dead letters that do not match", "remove the filter"},
		{s.RedeliveryDelay > 0 && check != ops.CheckDeadLetters, ops.Warning, "delays the messages that a member leaves, so later ones of their keys pass them", "set redelivery-delay to 0 for its address"},
		{f.LastValue, ops.Warning, "replaces a message with a later one of the same last-value key", "unset last-value, unless that is meant"},
		{s.expiry() > 0, ops.Warning, "expires messages", "unset expiry-delay and max-expiry-delay for its address"},
		{s.SlowPolicy == "KILL" && s.SlowThreshold > 0, ops.Warning, "disconnects a consumer that waits out an outage", "set slow-consumer-policy to NOTIFY"},
		{f.movesGroups() && d.broker.shareGroups, ops.Warning, "moves message groups between consumers, so only one member at a time works on it", "set group-rebalance-pause-dispatch, and group-buckets to other than 0"},
	} {
		if one.found {
			d.Add(check, one.level, fmt.Sprintf("queue %q %s", queue, one.text), one.fix)
		}
	}
}
