package rabbitmq

import (
	"context"
	"errors"
	"maps"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/pause"
)

// A quorum queue deletes a message that has been returned too often, 20 times by
// default, and every restart returns all that was prefetched. A consumer can
// neither read that limit nor reset the count. So a message that has come back a
// few times moves to the shelf: a quorum queue with no limit, which every claim
// consumes first.
const (
	shelveAfter = 3

	// suspendAfter leaves the other half of the default limit to other members, and to restarts.
	suspendAfter = 10

	// shelfHeader keeps what a copy cannot. docs/reference/formats.md describes it.
	shelfHeader = "weir-shelf"
	shelfFormat = int32(2)

	// The most that is copied to the shelf together.
	shelveSize  = 1024
	shelveBytes = 8 << 20

	// A broker that takes no publishes for blockedAfter is not asked again for
	// blockedFor. It may be waiting for its consumers to free some memory.
	blockedAfter = 3 * time.Second
	blockedFor   = time.Minute
)

// isOftenReturned reports whether a message has come back so often that it belongs on the shelf.
func isOftenReturned(a *arrival) bool { return returnsOf(&a.Delivery) >= shelveAfter }

// mayShelve reports whether messages can be moved to the shelf now. It tries a publish first, since a copy that hangs
// cannot be called back, and may arrive later as a duplicate.
func (c *claim) mayShelve(ctx context.Context) bool {
	q := c.queue
	if !c.hasShelf || time.Now().Before(q.blockedUntil) {
		return false
	}
	err := q.broker.tryPublishing(ctx, q.name)
	if err == nil {
		return true
	}
	q.blockedUntil = time.Now().Add(blockedFor)
	q.shelfDenied = hasCode(err, amqp.AccessRefused)
	if q.shelfDenied {
		q.sink.PermissionMissing(broker.ForDeliveryLimit, q.name, err)
	} else {
		q.log.Warn("cannot publish, so messages that were returned often stay under the queue's delivery limit", "error", err)
	}
	return false
}

// shelveReturned moves often returned messages to the shelf, and logs that.
func (c *claim) shelveReturned(ctx context.Context, arrivals []*arrival) error {
	q := c.queue
	if err := c.shelve(ctx, arrivals); err != nil {
		q.blockedUntil = time.Now().Add(blockedFor)
		return err
	}
	q.log.Info("moved messages that were returned often out of reach of the queue's delivery limit", "messages", len(arrivals), "to", q.shelfName())
	return nil
}

// shelve copies arrivals to the shelf in order, and readies them for their window's next acknowledgement.
func (c *claim) shelve(ctx context.Context, arrivals []*arrival) error {
	for rest := arrivals; len(rest) > 0; {
		var copies []amqp.Publishing
		for bytes := 0; len(rest) > 0 && len(copies) < shelveSize && bytes < shelveBytes; rest = rest[1:] {
			a := rest[0]
			if err := c.spool.take(a); err != nil {
				return err
			}
			if c.queue.sub.Ordered {
				c.ordering.lastShelved++
			}
			copies = append(copies, shelved(&a.Delivery, c.ordering.lastShelved))
			bytes += len(a.Body)
			a.Body = nil
		}
		if err := c.queue.broker.publish(ctx, c.queue.shelfName(), copies); err != nil {
			return err
		}
	}
	for _, a := range arrivals {
		a.ticket().finish()
	}
	return nil
}

// suspendIfNearLimit stops a member that may not use the shelf from taking the queue again, once messages have come
// back suspendAfter times. That is its only way to keep them from the delivery limit.
func (c *claim) suspendIfNearLimit() {
	q := c.queue
	q.suspended = q.shelfDenied && c.mostReturns() >= suspendAfter
	if q.suspended {
		q.log.Error(errSuspended.Error())
	}
}

var errSuspended = errors.New("this member has stopped taking the queue: messages have come back 10 times, and a quorum queue deletes them after 20 by default; " +
	"it goes on once it has the permissions that weir setup --print names, and a restart tries once more")

// resume ends a suspension if the member has gained the permissions for the shelf. Otherwise it waits a moment, and
// returns errSuspended.
func (q *queue) resume(ctx context.Context, hasShelf bool) error {
	if hasShelf && q.broker.MayPublish(ctx, q.name) == nil {
		q.suspended = false
		q.shelfDenied = false
		q.blockedUntil = time.Time{}
		return nil
	}
	pause.For(ctx, blockedAfter)
	return errSuspended
}

var routingHeaders = []string{"CC", "BCC"}

// shelved returns the copy of a delivery. Its place is its rank in an ordered queue's shelf, or zero.
func shelved(d *amqp.Delivery, place int64) amqp.Publishing {
	kept := amqp.Table{
		"format": shelfFormat, "exchange": d.Exchange, "routing-key": d.RoutingKey,
		"expiration": d.Expiration, "user-id": d.UserId, "delivery-mode": d.DeliveryMode,
		"priority": d.Priority, // the shelf must not reorder by it
		"place":    place, "fresh": !d.Redelivered,
	}
	headers := amqp.Table{}
	maps.Copy(headers, d.Headers)
	for _, name := range routingHeaders {
		if value, ok := headers[name]; ok {
			kept[name] = value
			delete(headers, name)
		}
	}
	delete(headers, deliveryCountHeader)
	delete(headers, acquiredCountHeader)
	headers[shelfHeader] = kept
	return amqp.Publishing{
		Headers: headers, Body: d.Body, DeliveryMode: amqp.Persistent,
		ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, CorrelationId: d.CorrelationId,
		ReplyTo: d.ReplyTo, MessageId: d.MessageId, Timestamp: d.Timestamp, Type: d.Type, AppId: d.AppId,
	}
}

// unshelve makes a delivery from the shelf look as it did in the queue.
func unshelve(d *amqp.Delivery) {
	kept, ok := d.Headers[shelfHeader].(amqp.Table)
	if format, _ := kept["format"].(int32); !ok || format < 1 || format > shelfFormat {
		return
	}
	delete(d.Headers, shelfHeader)
	for _, name := range routingHeaders {
		if value, ok := kept[name]; ok {
			d.Headers[name] = value
		}
	}
	d.Exchange, _ = kept["exchange"].(string)
	d.RoutingKey, _ = kept["routing-key"].(string)
	d.Expiration, _ = kept["expiration"].(string)
	d.UserId, _ = kept["user-id"].(string)
	d.DeliveryMode, _ = kept["delivery-mode"].(uint8)
	d.Priority, _ = kept["priority"].(uint8)
	d.Redelivered = d.Redelivered || kept["fresh"] != true
}

// placeOf returns the place that a message was given on the shelf. Those with none are the older.
func placeOf(a *arrival) int64 {
	kept, _ := a.Headers[shelfHeader].(amqp.Table)
	place, _ := kept["place"].(int64)
	return place
}
