package rabbitmq

import (
	"context"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/pause"
)

const (
	switchInterval = 500 * time.Millisecond

	// reassertAfter is when a member sets a switch again, in case another has set it from older news.
	reassertAfter = 10 * time.Second

	// canaryWait is how long a starting member waits to hear of a canary fleet.
	canaryWait = 3 * time.Second
)

// A bindingSwitch is a binding that every member sets, each by what it sees. Either position
// is safe at any time, since the members drain whichever queue nobody else does.
type bindingSwitch struct {
	on    bool
	setAt time.Time
}

// set calls apply if the position has changed or is due to be set again, and reports whether it has changed.
func (l *bindingSwitch) set(conn *connection, on bool, apply func() error) (bool, error) {
	if on == l.on && time.Since(l.setAt) < reassertAfter {
		return false, nil
	}
	changed := on != l.on
	l.on = on
	l.setAt = time.Now()
	return changed, conn.call(apply)
}

// runSwitches routes new messages to the surge and canary queues, and back, until ctx ends.
func (q *queue) runSwitches(ctx context.Context, conn *connection) error {
	began := time.Now()
	var surge, canary bindingSwitch
	return conn.onLongChannel(func(ch *amqp.Channel) error {
		for pause.For(ctx, switchInterval) {
			if err := q.switchSurge(conn, ch, &surge); err != nil {
				return err
			}
			if err := q.switchCanary(conn, ch, &canary, began); err != nil {
				return err
			}
		}
		return nil
	})
}

// switchSurge turns the surge queue on above the threshold, and off at half of it. In between, the routing stays as it is.
func (q *queue) switchSurge(conn *connection, ch *amqp.Channel, surge *bindingSwitch) error {
	d := q.broker.declare
	found, err := conn.inspect(ch, q.topic.Name)
	if err != nil || d.Surge == 0 || !found.reliable() {
		return err
	}
	waiting := int64(found.ready)
	on := waiting > d.Surge
	if !on && waiting > d.Surge/2 {
		return nil
	}
	changed, err := surge.set(conn, on, func() error { return d.setSurge(ch, q.topic.Name, on) })
	switch {
	case err != nil || !changed:
	case on:
		q.log.Warn("surge: new messages go to the standby queue", "waiting", waiting, "queue", d.names.side(q.topic.Name, broker.RoleSurge))
	default:
		q.log.Info("the surge is over; new messages go to the queue again", "waiting", waiting)
	}
	return err
}

// switchCanary routes tagged messages to the canary queue while a canary fleet is at work.
func (q *queue) switchCanary(conn *connection, ch *amqp.Channel, canary *bindingSwitch, began time.Time) error {
	d := q.broker.declare
	share, _ := q.sub.Share(q.topic.Name)
	tooEarlyToTell := !share.Canary && time.Since(began) <= canaryWait
	if d.CanaryHeader == "" || tooEarlyToTell {
		return nil
	}
	changed, err := canary.set(conn, share.Canary, func() error { return d.setCanary(ch, q.topic.Name, share.Canary) })
	if err == nil && changed {
		q.log.Info("tagged messages are routed anew", "to_canary_fleet", share.Canary)
	}
	return err
}

// setSurge sends new messages to the surge queue, or back to the queue itself.
func (d *Declaration) setSurge(ch *amqp.Channel, queue string, on bool) error {
	route := d.names.routing(queue, routeRole)
	if !on {
		return ch.QueueBind(queue, "", route, false, nil)
	}
	// An unbound message must have somewhere to go, even if that was deleted.
	if err := ch.QueueBind(d.names.side(queue, broker.RoleSurge), "", d.names.routing(queue, surgeRole), false, nil); err != nil {
		return err
	}
	if err := d.unbindDirect(ch, queue); err != nil {
		return err
	}
	return ch.QueueUnbind(queue, "", route, nil)
}

// setCanary binds or unbinds the canary queue for messages with the canary's header.
func (d *Declaration) setCanary(ch *amqp.Channel, queue string, on bool) error {
	name, value, exact := strings.Cut(d.CanaryHeader, "=")
	match := amqp.Table{"x-match": "all", name: value}
	if !exact {
		match[name] = nil // any value
	}
	if on {
		return ch.QueueBind(d.names.side(queue, broker.RoleCanary), "", d.names.routing(queue, inletRole), false, match)
	}
	return ch.QueueUnbind(d.names.side(queue, broker.RoleCanary), "", d.names.routing(queue, inletRole), match)
}
