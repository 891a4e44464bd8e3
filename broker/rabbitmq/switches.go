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

	// reassertAfter puts right what another member has done from older news.
	reassertAfter = 10 * time.Second

	// canaryPatience is how long a starting member waits to hear of a canary fleet.
	canaryPatience = 3 * time.Second
)

// A lever is a binding that every member sets, each by what it sees. Either position
// is safe at any time, since the members drain whichever queue nobody else does.
type lever struct {
	on    bool
	setAt time.Time
}

// pull reports whether the position has changed.
func (l *lever) pull(conn *connection, on bool, set func() error) (bool, error) {
	if on == l.on && time.Since(l.setAt) < reassertAfter {
		return false, nil
	}
	changed := on != l.on
	l.on, l.setAt = on, time.Now()
	return changed, conn.call(set)
}

// tendSwitches routes new messages to the surge and canary queues, and back.
func (q *queue) tendSwitches(ctx context.Context, conn *connection) error {
	d, name, began := q.broker.declare, q.topic.Name, time.Now()
	var surge, canary lever
	return conn.holdChannel(func(ch *amqp.Channel) error {
		for pause.For(ctx, switchInterval) {
			found, err := conn.inspect(ch, name)
			if err != nil {
				return err
			}
			// Between the threshold and half of it, the routing stays as it is.
			if waiting := int64(found.ready); d.Surge > 0 && found.certain() && (waiting > d.Surge || waiting <= d.Surge/2) {
				on := waiting > d.Surge
				if changed, err := surge.pull(conn, on, func() error { return d.setSurge(ch, name, on) }); err != nil {
					return err
				} else if changed && on {
					q.log.Warn("surge: new messages go to the standby queue", "waiting", waiting, "queue", d.names.side(name, broker.RoleSurge))
				} else if changed {
					q.log.Info("the surge is over; new messages go to the queue again", "waiting", waiting)
				}
			}
			if share, _ := q.sub.Share(name); d.CanaryHeader != "" && (share.Canary || time.Since(began) > canaryPatience) {
				if changed, err := canary.pull(conn, share.Canary, func() error { return d.setCanary(ch, name, share.Canary) }); err != nil {
					return err
				} else if changed {
					q.log.Info("tagged messages are routed anew", "to_canary_fleet", share.Canary)
				}
			}
		}
		return nil
	})
}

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
