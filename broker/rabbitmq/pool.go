package rabbitmq

import (
	"slices"
	"time"

	"github.com/weir/weir/broker"
)

// A pool is the consumers of an unordered queue, or of a classic one, which keeps its order however many
// consumers a channel has. It grows by adding consumers, so it cancels one only to shrink.
//
// With no backlog a queue gives each consumer a turn, whatever its prefetch. So a member has one base
// consumer for each turn of its share. Those that it adds have a lower priority, and take no turns.
type pool struct {
	turns    int
	priority int64 // of the base consumers

	// singleActive says that the queue serves one consumer at a time, so the pool can grow only by replacing that.
	singleActive bool

	oversizeSince time.Time
}

const (
	maxPoolConsumers = 32

	// oversizeTolerance is how long a pool may be much too large before it cancels consumers that have messages.
	oversizeTolerance = 2 * time.Second

	// idleConsumerTimeout is how long a new consumer may go without a message while some are ready.
	idleConsumerTimeout = 2500 * time.Millisecond

	sharedShelfPrefetch = 16
)

// attachShared begins to consume an unordered queue.
func (c *claim) attachShared(prefetch int) (err error) {
	if c.hasShelf {
		if c.shelf, err = openWindow(c.conn, c.queue.shelfName(), c.spool, c.wake); err != nil {
			return err
		}
		if err := c.shelf.consume(sharedShelfPrefetch, 0); err != nil {
			return err
		}
	}
	if c.source, err = openWindow(c.conn, c.queue.name, c.spool, c.wake); err != nil {
		return err
	}
	share, _ := c.queue.sub.Share(c.queue.topic.Name)
	return c.replacePool(prefetch, c.turnsFor(share.Turns))
}

// turnsFor returns how many base consumers the pool should have for a share's turns.
func (c *claim) turnsFor(turns int) int {
	if c.queue.sub.Ordered || c.pool.singleActive {
		return 1
	}
	return min(max(1, turns), broker.MaxTurns)
}

// resizePool grows or shrinks the pool, once the credit or the member's share is far from what the pool has.
func (c *claim) resizePool(credit broker.Credit, turns int) error {
	p, w := &c.pool, c.source
	if credit.Want == 0 {
		return nil
	}
	has := w.prefetch()
	turns = c.turnsFor(turns)
	if turns != p.turns {
		return c.resizePoolTo(has, turns)
	}
	// The credit means little until a message has shown how large they are.
	if c.lastReceipt == 0 {
		return nil
	}
	credit = c.sourceCredit(credit)
	need := max(turns, min(credit.Want, credit.Max))
	tooSmall := 2*need >= 3*has || credit.Max <= credit.Want && need > has
	tooLarge := has > turns && (4*credit.Want < has || 2*has > 3*credit.Max)
	if !tooLarge {
		p.oversizeSince = time.Time{}
	}
	switch {
	case !p.singleActive && c.servesOneConsumer():
		p.singleActive = true
		return c.resizePoolTo(need, 1)
	case tooSmall && (p.singleActive || len(w.consumers) >= c.queue.broker.maxConsumers()):
		need = min(need, turns*maxPrefetch)
		if need > has {
			return c.resizePoolTo(need, turns)
		}
	case tooSmall:
		return c.resize(func() error { return w.consume(need-has, p.priority-1) })
	case tooLarge:
		return c.shrinkPool(need)
	}
	return nil
}

// servesOneConsumer reports whether one consumer is full while another has never been served, though messages are ready.
func (c *claim) servesOneConsumer() bool {
	consumers := c.source.consumers
	return c.backlog.Load() > 0 && slices.ContainsFunc(consumers, (*consumer).full) &&
		slices.ContainsFunc(consumers, func(one *consumer) bool { return !one.served && time.Since(one.began) > idleConsumerTimeout })
}

// shrinkPool lowers the prefetch towards need. It first cancels added consumers that have no message, and replaces busy
// ones only if the pool stays too large.
func (c *claim) shrinkPool(need int) error {
	p, w := &c.pool, c.source
	newest := w.consumers[len(w.consumers)-1]
	added := len(w.consumers) > p.turns
	if added && newest.unacked == 0 && w.prefetch()-newest.prefetch >= need {
		return c.resize(func() error { return w.cancel(newest) })
	}
	if p.oversizeSince.IsZero() {
		p.oversizeSince = time.Now()
	}
	if w.unacked > 0 && !c.spool.overflows() && time.Since(p.oversizeSince) < oversizeTolerance {
		return nil
	}
	return c.resizePoolTo(need, p.turns)
}

// resizePoolTo replaces the pool, if the queue has a leader.
func (c *claim) resizePoolTo(prefetch, turns int) error {
	return c.resize(func() error { return c.replacePool(prefetch, turns) })
}

// replacePool starts base consumers that share a prefetch, in place of all others. The queue is
// never without one, which would delete an auto-delete queue.
func (c *claim) replacePool(prefetch, turns int) error {
	p, w := &c.pool, c.source
	p.turns = turns
	p.oversizeSince = time.Time{}
	each := (prefetch + turns - 1) / turns
	replacing := len(w.consumers) > 0
	if replacing {
		if err := w.cancel(w.consumers[1:]...); err != nil {
			return err
		}
	}
	if err := w.consume(each, p.priority); err != nil {
		return err
	}
	if replacing {
		if err := c.cancelActive(); err != nil {
			return err
		}
	}
	for len(w.consumers) < turns {
		if err := w.consume(each, p.priority); err != nil {
			return err
		}
	}
	return nil
}

// cancelActive cancels the oldest consumer. After that, RabbitMQ 3's classic queue with a single active
// consumer sends nothing until something else happens to it, such as a new consumer.
func (c *claim) cancelActive() error {
	w := c.source
	if err := w.cancel(w.consumers[0]); err != nil || !c.conn.isVersion3() {
		return err
	}
	if err := w.consume(1, c.pool.priority-1); err != nil {
		return err
	}
	return w.cancel(w.consumers[len(w.consumers)-1])
}
