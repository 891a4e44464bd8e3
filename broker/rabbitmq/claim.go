package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/pause"
	"github.com/weir/weir/internal/spell"
)

// A claim is one spell of consuming a queue. It lives and dies with its
// channels, so a delivery tag can never settle a message of another.
type claim struct {
	broker.Claim
	queue       *queue
	main        *window
	shelf       *window // nil without the right to have one
	markerQueue string
	worn        map[int64]bool // unfinished receipts; see watchWear

	conn       *connection
	helpers    sync.WaitGroup
	taps       []*tap
	tapsOpened int64
	turns      int // the main window, and the taps that are not retired
	drops      chan drop

	inbox []amqp.Delivery // scratch space
	msgs  []broker.Message

	delivered atomic.Bool // since the last look at the queue
	wake      chan struct{}

	mu      sync.Mutex
	settled []int64
	credit  broker.Credit
}

// consume holds a claim until it has drained, or is lost.
func (q *queue) consume(ctx context.Context, conn *connection, control *amqp.Channel, found counts) error {
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	// From here on a stop has to wait for the drain, but not for a mute broker.
	overdue := time.AfterFunc(math.MaxInt64, func() { end(); conn.cut() })
	defer overdue.Stop()
	defer context.AfterFunc(ctx, func() { overdue.Reset(q.sub.DrainTimeout + 2*closeTimeout) })()

	c, err := q.open(conn, found)
	if err != nil {
		return err
	}
	c.helpers.Go(func() {
		defer end()
		c.confirmLoop(life, control, conn.Config.Heartbeat)
	})
	defer c.parkIfWorn()
	defer c.helpers.Wait()
	defer conn.close()
	defer end()

	if q.sub.Ordered {
		q.log.Info("this member has the queue")
		err = c.resume(life, found)
	}
	if err == nil {
		err = c.serve(life, ctx.Done())
	}
	if err != nil {
		err = c.explain(err)
		c.Lose(err)
		return err
	}
	overdue.Reset(closeTimeout)
	for _, t := range c.taps {
		if t.lastAck.After(c.main.lastAck) {
			c.main.lastAck = t.lastAck // so that the wait in close covers the taps too
		}
	}
	return errors.Join(c.shelf.close(), c.main.close())
}

func (q *queue) open(conn *connection, found counts) (c *claim, err error) {
	c = &claim{queue: q, conn: conn, turns: 1, worn: map[int64]bool{}, drops: make(chan drop), wake: make(chan struct{}, 1)}
	info := broker.ClaimInfo{Topic: q.topic.Name, Partition: q.partition, AckTimeout: q.ackTimeout}
	c.markerQueue, info.Marker, err = q.takeMarker(conn)
	if info.KeepsMarker = err == nil; hasCode(err, amqp.AccessRefused) {
		q.sink.Lacks(broker.ForQuarantine, q.name, err)
	} else if err != nil && !errors.Is(err, amqp.ErrClosed) {
		q.log.Warn("this claim goes without crash quarantine", "error", err)
	}

	if found.hasShelf {
		prefetch := sharedShelfPrefetch
		if q.sub.Ordered {
			prefetch = math.MaxUint16
		}
		if c.shelf, err = openWindow(conn, q.broker.names.beside(q.name, broker.RoleShelf), prefetch, q.sub.Ordered); err != nil {
			return nil, err
		}
		c.shelf.receipts = shelfReceipts
	}
	// One message comes first, to show how large they are.
	if c.main, err = openWindow(conn, q.name, 1, q.sub.Ordered); err != nil {
		return nil, err
	}
	if found.lockless {
		if state, err := inspect(c.main.ch, q.name); err != nil || state.Consumers > 1 {
			return nil, cmp.Or(err, spell.ErrTaken)
		}
	}
	c.Claim = q.sink.Open(info, c)
	q.waiting(nil)
	q.sink.Rebalanced()
	return c, nil
}

// serve moves deliveries up and settlements down. It returns nil after a drain.
func (c *claim) serve(life context.Context, stop <-chan struct{}) error {
	recheck := time.NewTimer(0)
	defer recheck.Stop()
	var shelved <-chan amqp.Delivery
	share, reshared := c.queue.sub.Share(c.queue.topic.Name)
	for {
		if c.shelf != nil {
			shelved = c.shelf.deliveries
		}
		var err error
		select {
		case d, ok := <-c.main.deliveries:
			err = c.receiveFirst(life, c.main, d, ok)
		case d, ok := <-shelved:
			err = c.receiveFirst(life, c.shelf, d, ok)
		case d := <-c.drops:
			err = c.receiveDrop(life, d)
		case <-reshared:
			share, reshared = c.queue.sub.Share(c.queue.topic.Name)
		case <-c.wake:
		case <-recheck.C:
		case <-stop:
			stop = nil
			c.Revoke()
		case <-life.Done():
			err = errors.New("the broker no longer answers for the queue")
		case <-c.Ended():
			c.takeSettled()
			err = errors.Join(c.shelf.acknowledge(), c.main.acknowledge())
			for _, t := range c.taps {
				err = errors.Join(err, t.acknowledge())
			}
			return err
		}
		if err != nil {
			return err
		}

		// The shelf's messages are the older, so their acknowledgements go first.
		credit := c.takeSettled()
		if err := c.shelf.acknowledge(); err != nil {
			return err
		}
		if credit, err = c.divide(life, share.Turns, credit); err != nil {
			return err
		}
		hold, err := c.main.follow(credit)
		if hold > 0 {
			recheck.Reset(hold)
		} else if err == nil {
			err = c.main.acknowledge()
		}
		if err != nil {
			return err
		}
	}
}

func (c *claim) takeSettled() broker.Credit {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, receipt := range c.settled {
		w := c.main
		if receipt >= shelfReceipts {
			w = c.shelf
		} else if receipt >= tapReceipts {
			w = c.taps[slices.IndexFunc(c.taps, func(t *tap) bool { return t.receipts == receipt-receipt%tapReceipts })].window
		}
		w.finish(receipt - w.receipts)
		delete(c.worn, receipt)
	}
	c.settled = c.settled[:0]

	credit := c.credit
	if c.shelf != nil {
		shelved := c.shelf.ledger.Unfinished()
		credit.Want, credit.Max = max(0, credit.Want-shelved), max(0, credit.Max-shelved)
	}
	return credit
}

// Settle implements broker.Source.
func (c *claim) Settle(tags []int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.settled = append(c.settled, tags...)
}

// Credit implements broker.Source.
func (c *claim) Credit(credit broker.Credit) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if credit != c.credit || len(c.settled) > 0 {
		c.credit = credit
		pause.Nudge(c.wake)
	}
}

// confirmLoop looks at the queue. An answer shows that the broker had the
// connection when the question arrived, and it keeps a connection for at least
// two heartbeat intervals after any traffic.
func (c *claim) confirmLoop(ctx context.Context, control *amqp.Channel, heartbeat time.Duration) {
	for {
		sent := time.Now()
		state, err := inspect(control, c.queue.name)
		if err != nil {
			return
		}
		if !c.main.ch.IsClosed() && (c.shelf == nil || !c.shelf.ch.IsClosed()) {
			c.Confirm(sent.Add(heartbeat * 3 / 2))
		}
		c.Backlog(int64(state.Messages))
		if !pause.For(ctx, min(time.Second, heartbeat/3)) {
			return
		}
		if !c.delivered.Swap(false) && state.Messages == 0 {
			c.queue.sink.EmptyPoll()
		}
	}
}

// ackTimedOut finds the limit in the broker's complaint.
var ackTimedOut = regexp.MustCompile(`timed out. Timeout value used: (\d+) ms`)

// explain prefers the broker's reason for closing a channel to the symptom.
func (c *claim) explain(symptom error) error {
	for _, w := range []*window{c.main, c.shelf} {
		if w == nil || len(w.closed) == 0 {
			continue
		}
		cause := <-w.closed
		match := ackTimedOut.FindStringSubmatch(cause.Reason)
		if match == nil {
			return fmt.Errorf("the connection or channel closed: %w", cause)
		}
		c.queue.ackTimeout, _ = time.ParseDuration(match[1] + "ms")
		return fmt.Errorf("a message stayed unacknowledged for longer than the broker's consumer_timeout of %v; "+
			"weir keeps within that from now on, and would from the start if the URL's consumer_timeout said so", c.queue.ackTimeout)
	}
	return symptom
}
