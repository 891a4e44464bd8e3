package rabbitmq

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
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
// times is replaced by a fresh copy; deliverylimit.go finds how many.
const (
	// deliveryOverhead is about what a dead letter's headers take in memory.
	deliveryOverhead = 2 << 10

	// stepBytes is about how much a scan takes at once.
	stepBytes = 16 << 20

	// copyHeader names the reading that made a copy.
	copyHeader = "weir-copy"

	// readerLockTimeout is how long a reading waits for another to end.
	readerLockTimeout = 20 * time.Second

	// killedReaderWait is how long the letters of a reading that was killed get to be back.
	killedReaderWait = 3 * time.Second

	// returnTimeout is how long it waits for its letters to be back in the queue.
	returnTimeout = 15 * time.Second
)

// A deadLetterReader is one reading of a queue's dead letters. It has them to itself, on a connection of its own.
type deadLetterReader struct {
	broker *Broker
	conn   *connection
	queue  string
	id     string // marks the copies that it makes
	taking bool   // the caller goes on to replay or purge
	others int    // consumers of other programs
	window *window

	// safeReturns is how many returns a letter is known to survive.
	safeReturns int64

	lock    *lock
	holding sync.WaitGroup // the lock

	topicOf func(queue string) string
	routes  replayRoutes

	left     int  // letters that the scan still expects
	seen     int  // deliveries so far
	bytes    int  // their size
	complete bool // the scan has reached the end
}

// CountDeadLetters implements ops.DeadLetterStore. It gives a reading a moment to put them back.
func (b *Broker) CountDeadLetters(ctx context.Context, destination string) (n int64, err error) {
	queue, err := b.names.collectorOf(destination)
	if err != nil {
		return 0, prefix.Add(err)
	}
	ctx, cancel := context.WithTimeout(ctx, 2*describeTimeout)
	defer cancel()
	found, err := b.countOnceUnread(ctx, queue, time.Second/2)
	return int64(found.ready), prefix.Add(err)
}

// countOnceUnread waits a while for a queue to have no consumer. A quorum queue counts one until its messages are back.
func (b *Broker) countOnceUnread(ctx context.Context, queue string, timeout time.Duration) (counts, error) {
	for end := time.Now().Add(timeout); ; {
		found, err := b.countUntilAnswered(ctx, queue)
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

// read opens a reader, and calls each for the dead letters that are there now. The caller closes the reader.
func (b *Broker) read(ctx context.Context, destination string, taking bool, each func(*broker.Message) error) (*deadLetterReader, error) {
	queue, err := b.names.collectorOf(destination)
	if err == nil {
		_, err = b.count(ctx, queue)
	}
	if err != nil {
		return nil, prefix.Add(err)
	}
	r := &deadLetterReader{broker: b, queue: queue, id: rand.Text(), taking: taking, topicOf: b.names.topics(), routes: newReplayRoutes(b)}
	if err := b.tryPublishing(ctx, queue); err != nil {
		return nil, prefix.Add(fmt.Errorf("reading %q safely takes a broker with no alarm, and permission to write to the default exchange: %w", queue, classify(err)))
	}
	if r.conn, err = b.dial(ctx, "weir dlq", b.heartbeatFor(0)); err != nil {
		return nil, prefix.Add(err)
	}
	if err = r.begin(ctx); err == nil && r.window != nil {
		err = r.scan(ctx, each)
	}
	if err != nil {
		_ = r.Close() // what it holds goes back in any case
		return nil, prefix.Add(fmt.Errorf("queue %q: %w", queue, classify(err)))
	}
	return r, nil
}

// begin takes the lock, counts the letters, and starts to consume if there are any.
func (r *deadLetterReader) begin(ctx context.Context) error {
	if err := r.takeLock(ctx); err != nil {
		return err
	}
	counting, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	found, err := r.broker.countOnceUnread(counting, r.queue, killedReaderWait)
	r.left = found.ready
	r.others = found.consumers
	if err == nil && !found.reliable() {
		r.left, err = r.recount(counting)
	}
	if err != nil || r.left == 0 {
		return err
	}
	// An interruption must not leave a letter in hand that the queue would delete.
	measuring, cancel := context.WithTimeout(context.WithoutCancel(ctx), returnTimeout)
	defer cancel()
	if r.safeReturns, err = r.findSafeReturns(measuring); err != nil {
		return err
	}
	r.window, err = r.openWindow()
	return err
}

// recount counts the letters again after two zeros, which may be false. It starts a consumer, since a count that
// includes that cannot be.
func (r *deadLetterReader) recount(ctx context.Context) (int, error) {
	w, err := r.openWindow()
	if err != nil {
		return 0, err
	}
	found, err := r.conn.inspectAsConsumer(ctx, w.ch, r.queue)
	if err != nil {
		return 0, err
	}
	r.others = found.consumers - 1
	timeout := tokenWait
	if found.ready > 0 {
		timeout = returnTimeout
	}
	got, err := w.await(ctx, nil, timeout)
	if err != nil || len(got) == 0 {
		return 0, cmp.Or(err, r.release(ctx, w))
	}
	return found.ready + 1, r.replaceOne(ctx, got[0])
}

// openWindow begins to consume, with room for one letter.
func (r *deadLetterReader) openWindow() (*window, error) {
	// Each step of a scan is small enough for memory.
	unlimited := newSpool(math.MaxInt, nil, nil)
	w, err := openWindow(r.conn, r.queue, unlimited, make(chan struct{}, 1))
	if err != nil {
		return nil, err
	}
	return w, w.consume(1, 0)
}

// takeLock waits for the lock that keeps other readings out, and holds it until the connection closes.
func (r *deadLetterReader) takeLock(ctx context.Context) error {
	name := r.broker.names.readerLock(r.queue)
	if err := r.broker.provideLock(ctx, name, ""); err != nil {
		return fmt.Errorf("cannot create the lock %q, which takes permission to configure it, or weir setup: %w", name, err)
	}
	l, err := r.broker.contend(r.conn, name)
	if err != nil {
		return err
	}
	err = l.acquire(ctx, readerLockTimeout)
	if errors.Is(err, errLocked) {
		return ops.ErrBusy
	}
	if err != nil {
		return err
	}
	r.lock = l
	r.holding.Go(func() {
		_ = l.hold(context.WithoutCancel(ctx), idleProofInterval) // the reading's own calls fail from then on
		r.conn.cut()
	})
	return nil
}

// Close implements ops.DeadLetterLock. It keeps the lock until the letters are back in the queue, so that the next reading finds them all.
func (r *deadLetterReader) Close() error {
	defer r.holding.Wait()
	defer r.conn.close()
	w := r.window
	if w == nil {
		return nil
	}
	taken, err := r.flushAcks()
	before, _ := r.conn.inspect(w.ch, r.queue) // an error shows in the next call too
	err = errors.Join(err, r.conn.call(w.ch.Close))
	if err != nil {
		return prefix.Add(err)
	}
	return prefix.Add(r.awaitReady(before.ready + w.unacked + taken))
}

// flushAcks sees that the queue has the reading's acknowledgements, and returns how many letters it took for that.
//
// A channel forgets the acknowledgements that it has kept back; see window.awaitAcks. Each get is a round trip through
// the queue's log, and the first has it send them. But a get may take a letter, which is safe only when all that are
// left are fresh. So after a scan that was cut short, a longer wait has to do.
func (r *deadLetterReader) flushAcks() (taken int, err error) {
	w := r.window
	if w.lastAck.IsZero() {
		return 0, nil
	}
	if !r.complete {
		time.Sleep(3*minAckWait - time.Since(w.lastAck))
		return 0, nil
	}
	for range 2 {
		getErr := r.conn.call(func() error {
			_, got, err := w.ch.Get(r.queue, false)
			if got {
				taken++
			}
			return err
		})
		err = cmp.Or(err, getErr)
	}
	time.Sleep(minAckWait - time.Since(w.lastAck))
	return taken, err
}

// awaitReady waits for up to returnTimeout until the queue has n letters ready. It does not wait where other programs consume the queue.
func (r *deadLetterReader) awaitReady(n int) error {
	return r.conn.onLongChannel(func(ch *amqp.Channel) error {
		deadline := time.Now().Add(returnTimeout)
		for time.Now().Before(deadline) {
			found, err := r.conn.inspect(ch, r.queue)
			if err != nil || found.ready >= n || r.others > 0 {
				return err
			}
			time.Sleep(session.MinWait / 10)
		}
		return nil
	})
}
