package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/weir/weir/internal/base/pause"
)

// minGatherStep is the least prefetch of a consumer that is added to take more of a queue.
const minGatherStep = 64

// An attachment is one try at finding the oldest messages of an ordered queue.
type attachment struct {
	*claim
	prefetch int

	// inOrder says that the queue is known to have its messages oldest first, so that a part of them will do.
	inOrder bool

	before  queueCounts // from before this member began to consume
	shelved []*arrival  // taken from the shelf
	taken   []*arrival  // taken from the queue itself
}

// attach begins to consume an ordered queue. It leaves its oldest messages pending, in their first order: those of the
// shelf, and then those that earlier consumers have returned. Nothing of a try that fails has reached the Consumer.
func (c *claim) attach(ctx context.Context, prefetch int, inOrder bool) error {
	a := &attachment{claim: c, prefetch: prefetch, inOrder: inOrder}
	for wait := time.Millisecond; ; wait = min(4*wait, standbyInterval) {
		done, err := a.try(ctx)
		if err != nil {
			return err
		}
		if done {
			break
		}
		if err := c.detach(ctx); err != nil {
			return err
		}
		pause.For(ctx, wait)
	}
	c.pending = a.shelved
	if a.relaying() {
		c.queue.log.Warn("the queue lists a consumer on a node that is down; until that is back, messages pass through the shelf, which keeps them in order")
		c.startRelay(ctx, a.before.source.consumers, a.taken)
	} else {
		c.pending = append(c.pending, a.taken...)
	}
	return c.adopt()
}

// relaying reports whether the queue lists a lost consumer.
func (a *attachment) relaying() bool { return a.before.source.consumers > 0 }

// firstPrefetch returns the prefetch of the source's first consumer.
func (a *attachment) firstPrefetch() int {
	if a.relaying() {
		return min(max(a.prefetch, a.lock.current().RelayPrefetch), maxPrefetch)
	}
	return a.prefetch
}

// isDeep reports whether the backlog is more than the first consumer takes.
func (a *attachment) isDeep() bool { return a.before.source.ready > a.firstPrefetch() }

// try opens the windows and takes the oldest messages. It reports false if it cannot be sure that they are the oldest;
// the caller then hands them back and tries again.
func (a *attachment) try(ctx context.Context) (done bool, err error) {
	waiting, cancel := context.WithTimeout(ctx, reopenTimeout)
	defer cancel()
	if a.before, err = a.awaitAlone(waiting); err != nil {
		return false, err
	}
	if a.relaying() && a.isDeep() {
		if steady, err := a.watchCounts(ctx); !steady || err != nil {
			a.inOrder = false
			return false, err
		}
	}
	// Until false zeros are ruled out, the next holder must allow for as many lost consumers as this one does.
	a.recordAttached(a.prefetch, a.takeover.lost)
	if sure, err := a.takeFirst(ctx); !sure || err != nil {
		a.inOrder = false
		return false, err
	}
	a.takeover = takeover{lost: a.before.others()}
	a.recordAttached(a.prefetch, a.takeover.lost)
	a.backlog.Store(int64(max(0, a.before.source.ready-a.firstPrefetch())))

	slices.SortStableFunc(a.shelved, func(x, y *arrival) int {
		return cmp.Or(cmp.Compare(placeOf(x), placeOf(y)), mostReturnedFirst(x, y))
	})
	if len(a.shelved) > 0 {
		a.ordering.lastShelved = max(a.ordering.lastShelved, placeOf(a.shelved[len(a.shelved)-1]))
	}
	if a.classic {
		return true, nil
	}
	if whole, err := a.takeReturned(ctx); !whole || err != nil {
		return false, err
	}
	return a.arrange(ctx)
}

// watchCounts waits until a lost consumer that has messages would be gone, and reports whether none went. A count
// that falls begins the wait again, but only for so long, since it may be that of a queue whose messages expire.
func (a *attachment) watchCounts(ctx context.Context) (steady bool, err error) {
	began := time.Now()
	for lastFall := began; time.Since(lastFall) < revivalTimeout && time.Since(began) < 2*revivalTimeout; {
		if !pause.For(ctx, relayInterval) {
			return false, ctx.Err()
		}
		v, err := a.countOthers()
		if errors.Is(err, errUnanswered) {
			return false, nil
		}
		if err != nil || v.source.consumers != a.before.source.consumers || v.shelf.consumers != a.before.shelf.consumers {
			return false, err
		}
		if v.source.ready < a.before.source.ready {
			lastFall = time.Now()
		}
		a.before = v
	}
	return true, nil
}

// takeFirst starts the consumers, and reports whether the queue's counts then agree with those from before. The later
// counts include this member's consumer, so they cannot be false zeros.
func (a *attachment) takeFirst(ctx context.Context) (sure bool, err error) {
	priority := a.lock.current().priority()
	a.shelved = nil
	a.taken = nil
	var after queueCounts
	shelved := 0
	if a.hasShelf {
		if shelved, err = a.conn.countReady(a.queue.shelfName()); err != nil {
			return false, err
		}
		if a.shelf, after.shelf, err = a.startWindow(ctx, a.queue.shelfName(), maxPrefetch, priority); err != nil {
			return false, err
		}
	}
	if a.source, after.source, err = a.startWindow(ctx, a.queue.name, a.firstPrefetch(), priority); err != nil {
		return false, err
	}
	if a.hasShelf {
		if err := a.takeShelved(ctx, shelved); err != nil {
			return false, err
		}
	}
	if a.taken, err = a.source.collect(nil); err != nil {
		return false, err
	}

	before := a.before.source
	switch {
	case after.source.consumers > before.consumers || after.shelf.consumers > a.before.shelf.consumers:
		// Another consumer may have older messages than these. They must be back first, or these would go ahead of them.
		_, err := a.source.awaitFewer(ctx, before.consumers+2, a.takeover.remaining())
		return false, err
	case after.source.consumers < before.consumers || len(a.shelved) > shelved:
		return false, nil
	case !before.reliable():
		return a.classic || after.source.ready == 0 && !slices.ContainsFunc(a.taken, func(x *arrival) bool { return x.Redelivered }), nil
	case a.relaying() && !a.isDeep():
		return a.holdBackFirstBatch(ctx)
	case a.relaying() && after.source.ready < before.ready-a.firstPrefetch():
		// A lost consumer may have come back just now, and taken what is missing.
		gone, err := a.source.awaitFewer(ctx, before.consumers+1, revivalTimeout)
		return !gone, err
	}
	return true, nil
}

// holdBackFirstBatch waits for as long as a revived consumer can last, and reports whether none had messages older than
// those taken. It is for a first consumer that has room for all that was ready.
func (a *attachment) holdBackFirstBatch(ctx context.Context) (sure bool, err error) {
	w := a.source
	gone, err := w.awaitFewer(ctx, a.before.source.consumers+1, revivalTimeout)
	if err != nil {
		return false, err
	}
	sure = true
	if gone {
		a.taken, sure, err = w.filledFirst(ctx, a.taken)
	} else {
		a.taken, err = w.collect(a.taken)
	}
	if err != nil {
		return false, err
	}
	late, err := a.shelf.collect(nil)
	return sure && len(late) == 0, err
}

// startWindow begins to consume a queue. It also returns the queue's counts from just after that, without its own
// consumer.
func (a *attachment) startWindow(ctx context.Context, queue string, prefetch int, priority int64) (*window, counts, error) {
	w, err := openWindow(a.conn, queue, a.spool, a.wake)
	if err != nil {
		return nil, counts{}, err
	}
	if err := w.consume(prefetch, priority); err != nil {
		return w, counts{}, err
	}
	found, err := a.conn.inspectAsConsumer(ctx, w.ch, queue)
	found.consumers = max(0, found.consumers-1)
	return w, found, err
}

// takeShelved waits until it has n messages of the shelf. Their places give their order, so it may take several consumers.
func (a *attachment) takeShelved(ctx context.Context, n int) (err error) {
	w := a.shelf
	for w.prefetch() < n {
		if err := w.consume(maxPrefetch, w.consumers[0].priority); err != nil {
			return err
		}
	}
	a.shelved, err = w.gather(ctx, a.shelved, func(got []*arrival) bool { return len(got) >= n })
	return err
}

// takeReturned takes the queue's whole list of returned messages, unless that is known to be in order. Where the
// prefetch is too small for it, it adds consumers. Each is full before the next begins, so they keep the list's order.
// It reports false for a queue that serves a single consumer, where the next try needs a larger prefetch.
func (a *attachment) takeReturned(ctx context.Context) (whole bool, err error) {
	w := a.source
	all := func(got []*arrival) bool {
		return len(got) >= a.before.source.ready || len(got) > 0 && isFresh(got[len(got)-1])
	}
	for {
		if a.taken, err = w.gather(ctx, a.taken, func(got []*arrival) bool { return all(got) || w.full() }); err != nil {
			return false, err
		}
		a.ordering.complete = all(a.taken) || !w.full()
		if a.ordering.complete || a.inOrder {
			return true, nil
		}
		// Whatever this takes beyond the list is returned too, so it grows in steps.
		if err := w.consume(max(minGatherStep, len(a.taken)), w.consumers[0].priority); err != nil {
			return false, err
		}
		// Such a queue does not count the consumers that wait.
		found, err := a.conn.inspectAsConsumer(ctx, w.ch, w.queue)
		if err != nil {
			return false, err
		}
		if found.consumers < len(w.consumers) {
			a.prefetch = min(max(minGatherStep, 8*a.prefetch), maxPrefetch)
			a.inOrder = w.consumers[0].prefetch == maxPrefetch // no consumer can have had more
			return false, nil
		}
	}
}

// arrange sorts what was taken, and moves it to the shelf where it cannot stay in the queue. It reports whether the windows can stay.
func (a *attachment) arrange(ctx context.Context) (done bool, err error) {
	w := a.source
	inOrder := isOldestFirst(a.taken)
	slices.SortStableFunc(a.taken, mostReturnedFirst)
	several := len(w.consumers) > 1
	returned := len(a.taken)
	if i := slices.IndexFunc(a.taken, isFresh); i >= 0 {
		returned = i
	}

	moved := 0
	if returned > 0 && (isOftenReturned(a.taken[0]) || several && !inOrder) && a.mayShelve(ctx) {
		moved = returned
		if err := a.shelveReturned(ctx, a.taken[:moved]); err != nil {
			return false, err
		}
	}
	a.ordering.inOrder = inOrder || moved > 0
	if several {
		// The next try needs one consumer only. Until then, what the acknowledgements bring must all go to the last, to stay in order.
		if moved > 0 {
			err = w.cancelFull()
		}
		a.inOrder = a.ordering.inOrder
		if !a.inOrder {
			a.prefetch = min(len(a.taken)+1, maxPrefetch)
		}
		return false, err
	}
	if moved > 0 {
		err = a.takeShelved(ctx, len(a.shelved)+moved)
		a.taken = a.taken[moved:]
	}
	return true, err
}
