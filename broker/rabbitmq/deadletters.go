package rabbitmq

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/session"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/base/pause"
)

// AMQP cannot look into a queue. So dead letters are read by taking them, and go back when
// the channel closes. A quorum queue counts that against its delivery limit, which a policy
// can set on any queue and a client cannot read. So a letter that has gone back a few
// times is replaced by a fresh copy; wear.go finds how many.
const (
	// deliveryOverhead is about what a dead letter's headers take in memory.
	deliveryOverhead = 2 << 10

	// stepBytes is about how much a scan takes at once.
	stepBytes = 16 << 20

	// copyHeader names the reading that made a copy.
	copyHeader = "weir-copy"

	// readerPatience is how long a reading waits for another to end.
	readerPatience = 20 * time.Second

	// killedPatience is how long the letters of a reading that was killed get to be back.
	killedPatience = 3 * time.Second

	// returnPatience is how long it waits for its letters to be back in the queue.
	returnPatience = 15 * time.Second
)

// A reading has a queue's dead letters to itself, on a connection of its own.
type reading struct {
	broker *Broker
	conn   *connection
	queue  string
	id     string
	taking bool
	others int // consumers of other programs
	window *window

	// wornAfter is how many returns a letter is known to survive.
	wornAfter int64

	lock    *lock
	holding sync.WaitGroup // the lock

	topicOf func(queue string) string

	left, seen, bytes int
	complete          bool
}

// CountDeadLetters implements ops.DeadLetterStore. It gives a reading a moment to put them back.
func (b *Broker) CountDeadLetters(ctx context.Context, destination string) (n int64, err error) {
	queue, err := b.names.collectorOf(destination)
	if err != nil {
		return 0, named(err)
	}
	ctx, cancel := context.WithTimeout(ctx, 2*surveyPatience)
	defer cancel()
	found, err := b.countAtRest(ctx, queue, time.Second/2)
	return int64(found.ready), named(err)
}

// countAtRest waits a while for a queue to have no consumer. A quorum queue counts one until its messages are back.
func (b *Broker) countAtRest(ctx context.Context, queue string, patience time.Duration) (counts, error) {
	for end := time.Now().Add(patience); ; {
		found, err := b.countPatiently(ctx, queue)
		if err != nil || found.consumers == 0 || time.Now().After(end) || !pause.For(ctx, session.MinWait) {
			return found, err
		}
	}
}

// ReadDeadLetters implements ops.DeadLetterStore.
func (b *Broker) ReadDeadLetters(ctx context.Context, queue string, each func(*broker.Message) error) error {
	r, err := b.read(ctx, queue, false, each)
	if err != nil {
		return err
	}
	return r.Close()
}

// TakeDeadLetters implements ops.DeadLetterStore.
func (b *Broker) TakeDeadLetters(ctx context.Context, queue string, each func(*broker.Message) error) (ops.DeadLetterLock, error) {
	r, err := b.read(ctx, queue, true, each)
	if err != nil {
		return nil, err
	}
	return r, nil
}

func (b *Broker) read(ctx context.Context, destination string, taking bool, each func(*broker.Message) error) (*reading, error) {
	queue, err := b.names.collectorOf(destination)
	if err == nil {
		_, err = b.count(ctx, queue)
	}
	if err != nil {
		return nil, named(err)
	}
	r := &reading{broker: b, queue: queue, id: rand.Text(), taking: taking, topicOf: b.names.topics()}
	if err := b.tryPublishing(ctx, queue); err != nil {
		return nil, named(fmt.Errorf("reading %q safely takes a broker with no alarm, and the right to write to the default exchange: %w", queue, classify(err)))
	}
	if r.conn, err = b.dial(ctx, "weir dlq", b.heartbeatFor(0)); err != nil {
		return nil, named(err)
	}
	if err = r.begin(ctx); err == nil && r.window != nil {
		err = r.scan(ctx, each)
	}
	if err != nil {
		_ = r.Close() // what it holds goes back in any case
		return nil, named(fmt.Errorf("queue %q: %w", queue, classify(err)))
	}
	return r, nil
}

func (r *reading) begin(ctx context.Context) error {
	if err := r.takeLock(ctx); err != nil {
		return err
	}
	counting, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	found, err := r.broker.countAtRest(counting, r.queue, killedPatience)
	r.left, r.others = found.ready, found.consumers
	if err == nil && !found.certain() {
		r.left, err = r.recount(counting)
	}
	if err != nil || r.left == 0 {
		return err
	}
	// An interruption must not leave a letter in hand that the queue would delete.
	measuring, cancel := context.WithTimeout(context.WithoutCancel(ctx), returnPatience)
	defer cancel()
	if r.wornAfter, err = r.findWear(measuring); err != nil {
		return err
	}
	r.window, err = r.openWindow()
	return err
}

// recount checks two zeros, which may be false. A count that includes a consumer of its own cannot be.
func (r *reading) recount(ctx context.Context) (int, error) {
	w, err := r.openWindow()
	if err != nil {
		return 0, err
	}
	found, err := r.conn.inspectConsumed(ctx, w.ch, r.queue)
	if err != nil {
		return 0, err
	}
	r.others = found.consumers - 1
	patience := tokenPatience
	if found.ready > 0 {
		patience = returnPatience
	}
	got, err := w.await(ctx, nil, patience)
	if err != nil || len(got) == 0 {
		return 0, cmp.Or(err, r.release(ctx, w))
	}
	return found.ready + 1, r.replaceOne(ctx, got[0])
}

// openWindow begins to consume, with room for one letter.
func (r *reading) openWindow() (*window, error) {
	// Each step of a scan is small enough for memory.
	unlimited := newSpool(math.MaxInt, nil, nil)
	w, err := openWindow(r.conn, r.queue, unlimited, make(chan struct{}, 1))
	if err != nil {
		return nil, err
	}
	return w, w.consume(1, 0)
}

// takeLock holds the lock until the connection closes.
func (r *reading) takeLock(ctx context.Context) error {
	name := r.broker.names.readerLock(r.queue)
	if err := r.broker.provideLock(ctx, name, ""); err != nil {
		return fmt.Errorf("cannot create the lock %q, which takes the right to configure it, or weir setup: %w", name, err)
	}
	l, err := r.broker.contend(r.conn, name)
	if err != nil {
		return err
	}
	if err = l.await(ctx, tokenPatience); errors.Is(err, errLocked) {
		if err = l.knock(ctx); err == nil {
			err = l.await(ctx, readerPatience)
		}
	}
	if errors.Is(err, errLocked) {
		return errors.New("another weir dlq or dashboard is reading it; try again when that has finished")
	}
	if err == nil {
		r.lock = l
		r.holding.Go(func() {
			_ = l.hold(context.WithoutCancel(ctx), idleProofInterval) // the reading's own calls fail from then on
			r.conn.cut()
		})
	}
	return err
}

// scan lets the window fill even after an error, so that no letter goes back worn. For that,
// it acknowledges only what a cancelled consumer has had.
func (r *reading) scan(ctx context.Context, each func(*broker.Message) error) (stopped error) {
	w := r.window
	filling, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(closeTimeout, cancel) })()
	for r.left > 0 && (stopped == nil || !w.full()) {
		if w.full() {
			if err := r.step(); err != nil {
				return err
			}
		}
		batch, err := w.gather(filling, nil, func(got []*arrival) bool { return len(got) > 0 })
		if err != nil {
			return err
		}
		if len(batch) == 0 { // another consumer has had the rest
			r.left = 0
		}
		worn := r.receive(batch, func(m *broker.Message) {
			if stopped = cmp.Or(stopped, ctx.Err()); stopped == nil {
				stopped = each(m)
			}
		})
		if err := r.renew(ctx, worn); err != nil {
			return err
		}
	}
	err := cmp.Or(w.cancel(w.consumers...), w.acknowledge())
	r.complete = stopped == nil
	return cmp.Or(stopped, err)
}

// step replaces the window's consumer with one that takes the next letters.
func (r *reading) step() error {
	w := r.window
	full := w.consumers[0]
	if err := w.consume(min(r.left, max(minGatherStep, r.seen/4), 1+stepBytes*r.seen/r.bytes), 0); err != nil {
		return err
	}
	return cmp.Or(w.cancel(full), w.acknowledge())
}

// receive returns the letters that need a fresh copy. A reading that takes letters waits
// for that copy, and any other passes over it.
func (r *reading) receive(batch []*arrival, pass func(*broker.Message)) (worn []*arrival) {
	for _, a := range batch {
		r.seen, r.bytes = r.seen+1, r.bytes+len(a.Body)+deliveryOverhead
		isWorn := returnsOf(&a.Delivery) >= r.wornAfter
		if isWorn {
			worn = append(worn, a)
		}
		if r.taking && isWorn || !r.taking && a.Headers[copyHeader] == r.id {
			continue
		}
		r.left--
		pass(new(r.letterOf(a.Delivery)))
	}
	return worn
}

func (r *reading) renew(ctx context.Context, worn []*arrival) error {
	if len(worn) == 0 {
		return nil
	}
	if err := r.copyLetters(ctx, worn, r.id); err != nil {
		return err
	}
	for i := range worn {
		worn[i].ticket().finish()
	}
	return nil
}

// copyLetters stores fresh copies at the end of the queue. A reading with this id passes over them.
func (r *reading) copyLetters(ctx context.Context, letters []*arrival, id string) error {
	copies, now := make([]amqp.Publishing, len(letters)), time.Now().UTC()
	for i := range letters {
		copies[i] = publishingOf(new(messageOf(r.queue, restored(letters[i].Delivery))))
		copies[i].Headers[copyHeader] = id
		if _, moved := copies[i].Headers[broker.HeaderMovedAt]; !moved {
			copies[i].Headers[broker.HeaderMovedAt] = now.Add(time.Duration(i)).Format(time.RFC3339Nano)
		}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), returnPatience)
	defer cancel()
	return r.broker.publish(ctx, r.queue, copies)
}

// Replay publishes straight to the queue, which no other group reads. A full queue may
// refuse one message and take the next, so no two of a key are under way together.
func (r *reading) Replay(ctx context.Context, _, queue string, msgs []broker.Message) (sent int, err error) {
	for len(msgs) > 0 && err == nil {
		n, keys := 0, map[string]bool{}
		for ; n < len(msgs) && (len(msgs[n].Key) == 0 || !keys[string(msgs[n].Key)]); n++ {
			keys[string(msgs[n].Key)] = true
		}
		err = r.broker.publishReplays(ctx, queue, msgs[:n])
		partly, _ := errors.AsType[*refusedError](err)
		var receipts []int64
		for i := range n {
			if err == nil || partly != nil && partly.stored[i] {
				receipts = append(receipts, msgs[i].Receipt)
			}
		}
		err = errors.Join(err, r.Purge(ctx, receipts))
		sent, msgs = sent+len(receipts), msgs[n:]
	}
	return sent, err
}

func (b *Broker) publishReplays(ctx context.Context, queue string, msgs []broker.Message) error {
	// The routing key picks a shard again, unless a header does.
	routed := slices.Clone(msgs)
	for i := range routed {
		routed[i].Key, routed[i].ID = nil, ""
	}
	publishings := publishingsOf(routed)
	for i := range routed {
		routed[i].Key, _ = routed[i].Property(broker.RoutingKey)
	}
	return b.publishOrShard(ctx, queue, routed, publishings)
}

func (r *reading) Purge(_ context.Context, receipts []int64) error {
	cancelled := &consumer{window: r.window} // stands for those that had the letters, whose counts no longer matter
	for _, tag := range receipts {
		ticket{cancelled, tag}.finish()
	}
	return named(r.window.acknowledge())
}

// Close keeps the lock until the letters are back, so that the next reading finds them all.
func (r *reading) Close() error {
	defer r.holding.Wait()
	defer r.conn.close()
	w := r.window
	if w == nil {
		return nil
	}
	// A channel forgets the acknowledgements that it has kept back; see window.awaitAcks. Each
	// get is a round trip through the queue's log, and the first has it send them. But a get
	// may take a letter, which is safe only when all that are left are fresh.
	var err error
	held := w.unacked
	if !w.lastAck.IsZero() {
		wait := 3 * minAckWait
		for i := 0; i < 2 && r.complete; i++ {
			wait = minAckWait
			err = cmp.Or(err, r.conn.call(func() error {
				_, got, err := w.ch.Get(r.queue, false)
				if got {
					held++
				}
				return err
			}))
		}
		time.Sleep(wait - time.Since(w.lastAck))
	}
	before, _ := r.conn.inspect(w.ch, r.queue) // an error shows in the next call too
	if err = errors.Join(err, r.conn.call(w.ch.Close)); err != nil {
		return named(err)
	}
	return named(r.conn.holdChannel(func(ch *amqp.Channel) error {
		for end := time.Now().Add(returnPatience); time.Now().Before(end); time.Sleep(session.MinWait / 10) {
			if found, err := r.conn.inspect(ch, r.queue); err != nil || found.ready >= before.ready+held || r.others > 0 {
				return err
			}
		}
		return nil
	}))
}
