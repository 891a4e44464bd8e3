package rabbitmq

import (
	"context"
	"errors"
	"maps"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/pause"
)

// A quorum queue deletes a message that has been returned too often, 20 times by
// default, and every restart returns all that was prefetched. A consumer can
// neither read that limit nor reset the count. So a message that has come back a
// few times moves to the shelf: a quorum queue with no limit, which every claim
// consumes first.
const (
	shelveAfter = 3

	// parkAfter leaves the other half of the default limit to other members, and to restarts.
	parkAfter = 10

	// shelfHeader keeps what a copy cannot. docs/formats.md describes it.
	shelfHeader = "weir-shelf"
	shelfFormat = int32(1)

	// shelfReceipts is added to the shelf's delivery tags.
	shelfReceipts = 1 << 62

	sharedShelfPrefetch = 16

	// A broker that takes no publishes for blockedAfter is not asked again for
	// blockedFor. It may be waiting for its consumers to free some memory.
	blockedAfter = 3 * time.Second
	blockedFor   = time.Minute
)

func (c *claim) needsShelf(d *amqp.Delivery) bool {
	return c.shelf != nil && returnsOf(d) >= shelveAfter && time.Now().After(c.queue.blockedUntil)
}

// shelve copies deliveries to the shelf in order, and then acknowledges them. It
// returns false if it has done neither.
func (c *claim) shelve(ctx context.Context, from *window, deliveries []amqp.Delivery) (bool, error) {
	q := c.queue
	// Copies cannot be called back, so first see that publishing works at all.
	if err := q.broker.tryPublishing(ctx, q.name); err != nil {
		q.blockedUntil = time.Now().Add(blockedFor)
		if q.unshelved = hasCode(err, amqp.AccessRefused); q.unshelved {
			q.sink.Lacks(broker.ForDeliveryLimit, q.name, err)
			return false, nil
		}
		q.log.Warn("cannot publish, so messages that were returned often stay under the queue's delivery limit", "error", err)
		return false, nil
	}

	copies := make([]amqp.Publishing, len(deliveries))
	for i := range deliveries {
		copies[i] = shelved(&deliveries[i])
	}
	if err := q.broker.publish(ctx, c.shelf.queue, copies); err != nil {
		q.blockedUntil = time.Now().Add(blockedFor)
		return false, err
	}
	q.log.Info("moved messages that were returned often out of reach of the queue's delivery limit", "messages", len(copies), "to", c.shelf.queue)
	for i := range deliveries {
		from.finish(int64(deliveries[i].DeliveryTag))
	}
	return true, from.acknowledge()
}

// Without the rights for a shelf, the one way to keep a message from the limit is not to take it again.

// watchWear notes a delivery that would park the queue, if it were left unfinished.
func (c *claim) watchWear(d *amqp.Delivery) {
	if c.queue.unshelved && returnsOf(d) >= parkAfter {
		c.worn[int64(d.DeliveryTag)] = true
	}
}

func (c *claim) parkIfWorn() {
	if c.queue.parked = len(c.worn) > 0; c.queue.parked {
		c.queue.log.Error(errParked.Error(), "messages", len(c.worn))
	}
}

var errParked = errors.New("this member has stopped taking the queue: messages have come back 10 times, and a quorum queue deletes them after 20 by default; " +
	"it goes on once it has the rights that weir setup --print names, and a restart tries once more")

// unpark returns errParked, after a wait, unless the member has gained the rights.
func (q *queue) unpark(ctx context.Context, hasShelf bool) error {
	if hasShelf && q.broker.MayPublish(ctx, q.name) == nil {
		q.parked, q.unshelved, q.blockedUntil = false, false, time.Time{}
		return nil
	}
	pause.For(ctx, blockedAfter)
	return errParked
}

var routingHeaders = []string{"CC", "BCC"}

func shelved(d *amqp.Delivery) amqp.Publishing {
	kept := amqp.Table{
		"format": shelfFormat, "exchange": d.Exchange, "routing-key": d.RoutingKey,
		"expiration": d.Expiration, "user-id": d.UserId, "delivery-mode": d.DeliveryMode,
		"priority": d.Priority, // the shelf must not reorder by it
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
	if !ok || kept["format"] != shelfFormat {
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
	d.Redelivered = true
}
