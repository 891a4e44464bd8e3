package rabbitmq

import (
	"context"
	"hash/maphash"
	"math"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/broker"
)

// The most that is handed over together, before the Consumer is asked again whether it has room.
const (
	deliverSize  = 256
	deliverBytes = 128 << 10
)

// An unsettledMessage is a message that the Consumer has, and has not settled.
type unsettledMessage struct {
	ticket
	returns     int64  // from the source queue; zero on the shelf
	fingerprint uint64 // only with a single consumer; see reopen
}

// collect adds what has arrived to the pending messages. On an unordered queue, those that need the shelf go there.
func (c *claim) collect(ctx context.Context) (err error) {
	if c.shelf != nil {
		if c.pending, err = c.shelf.collect(c.pending); err != nil {
			return err
		}
	}
	if c.ordering.relay != nil {
		return nil
	}
	had := len(c.pending)
	if c.pending, err = c.source.collect(c.pending); err != nil {
		return err
	}
	arrived := c.pending[had:]
	if c.queue.sub.Ordered {
		c.ordering.note(arrived)
		return nil
	}
	if !slices.ContainsFunc(arrived, isOftenReturned) || !c.mayShelve(ctx) {
		return nil
	}
	oftenReturned := slices.DeleteFunc(slices.Clone(arrived), func(a *arrival) bool { return !isOftenReturned(a) })
	staying := slices.DeleteFunc(arrived, isOftenReturned)
	c.pending = c.pending[:had+len(staying)]
	return c.shelveReturned(ctx, oftenReturned)
}

// handOver gives the Consumer the pending messages, for as long as its buffer has room.
func (c *claim) handOver() error {
	taken := 0
	defer func() {
		if taken < len(c.pending) {
			c.pending = c.pending[taken:]
		} else {
			c.pending = c.pending[:0]
		}
		waiting := len(c.pending)
		if c.retry != nil {
			waiting += len(c.retry.pending)
		}
		c.pendingCount.Store(int64(waiting))
	}()
	for taken < len(c.pending) {
		most := min(deliverSize, c.roomUnderCap())
		credit := c.currentCredit()
		if credit.Full || credit.Max == 0 || most == 0 {
			return nil
		}
		msgs := c.msgs[:0]
		for bytes := 0; taken < len(c.pending) && len(msgs) < most && bytes < deliverBytes; taken++ {
			m, h, err := c.open(c.pending[taken])
			if err != nil {
				return err
			}
			c.pending[taken] = nil // so that its body can be freed
			c.lastReceipt++
			m.Receipt = c.lastReceipt
			c.unsettled[m.Receipt] = h
			msgs = append(msgs, m)
			bytes += len(m.Value)
		}
		c.expectWork()
		c.Deliver(msgs)
		clear(msgs)
		c.msgs = msgs
		c.delivered.Store(true)
	}
	return nil
}

// roomUnderCap is how many more messages the subscription's cap allows the Consumer. The shelf can bring more than a prefetch.
func (c *claim) roomUnderCap() int {
	if limit := c.queue.sub.Prefetch; limit > 0 && c.queue.sub.Ordered {
		return max(0, limit-c.held())
	}
	return math.MaxInt
}

// held returns how many messages the Consumer has from this claim, and has not settled.
func (c *claim) held() int {
	if c.retry == nil {
		return len(c.unsettled)
	}
	return len(c.unsettled) + len(c.retry.unsettled)
}

// open turns an arrival into the message that a handler sees, and into what the claim keeps until that is settled.
func (c *claim) open(a *arrival) (broker.Message, unsettledMessage, error) {
	if err := c.spool.take(a); err != nil {
		return broker.Message{}, unsettledMessage{}, err
	}
	d := &a.Delivery
	h := unsettledMessage{ticket: a.ticket()}
	if a.consumer.window == c.shelf {
		unshelve(d)
	} else {
		h.returns = returnsOf(d)
	}
	m := c.queue.messageOf(d)
	if c.hasSingleConsumer() {
		h.fingerprint = fingerprintOf(&m)
	}
	return m, h, nil
}

// messageOf returns a delivery as a handler sees it.
func (q *queue) messageOf(d *amqp.Delivery) broker.Message {
	if q.isReplay(d) {
		d = restored(*d)
		delete(d.Headers, shardHeader)
	}
	m := messageOf(q.topic.Name, d)
	m.Partition = q.partition
	if q.shard != "" {
		m.Properties = append(m.Properties, broker.Header{Name: shardProperty, Value: []byte(q.shard)})
	}
	return m
}

var fingerprintSeed = maphash.MakeSeed()

// fingerprintOf returns a hash that is the same for each delivery of a message. Two messages share one only if a
// handler cannot tell them apart.
func fingerprintOf(m *broker.Message) uint64 {
	var h maphash.Hash
	h.SetSeed(fingerprintSeed)
	_, _ = h.Write(m.Value) // it never fails
	for _, fields := range [...][]broker.Header{m.Headers, m.Properties} {
		for _, f := range fields {
			if f.Name != redeliveredProperty && f.Name != deliveryCountProperty {
				_ = h.WriteByte(0)
				_, _ = h.WriteString(f.Name)
				_, _ = h.Write(f.Value)
			}
		}
	}
	return h.Sum64()
}

// takeSettled readies what the Consumer has settled for acknowledgement, and returns its credit.
func (c *claim) takeSettled() broker.Credit {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, receipt := range c.settled {
		// A message that expired while it was back in the queue is not among them.
		if h, ok := c.unsettled[receipt]; ok {
			h.finish()
			delete(c.unsettled, receipt)
		} else if c.retry != nil {
			c.retry.settle(receipt)
		}
	}
	c.settled = c.settled[:0]
	if c.held() == 0 {
		c.confirmation.hasWork.Store(false)
	}
	return c.credit
}

// sourceCredit leaves out the part of the credit that replays and messages from the shelf have used.
func (c *claim) sourceCredit(credit broker.Credit) broker.Credit {
	used := c.held() - len(c.unsettled)
	if c.shelf != nil {
		used += c.shelf.ledger.Unfinished()
	}
	credit.Want = max(0, credit.Want-used)
	credit.Need = max(0, credit.Need-used)
	credit.Max = max(0, credit.Max-used)
	return credit
}

// mostReturns is how often any unfinished message of the source queue has been returned, at most.
func (c *claim) mostReturns() (most int64) {
	for _, h := range c.unsettled {
		most = max(most, h.returns)
	}
	for _, a := range c.pending {
		if a.consumer.window == c.source {
			most = max(most, returnsOf(&a.Delivery))
		}
	}
	return most
}
