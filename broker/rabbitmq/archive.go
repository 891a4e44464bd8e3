package rabbitmq

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/pause"
	"github.com/weir/weir/internal/spell"
)

// AMQP cannot look into a queue. So dead letters are read by taking them, and go back when
// the channel closes. A quorum queue counts that against its delivery limit, which a policy
// can set on any queue and a client cannot read. So a letter that has gone back shelveAfter
// times is replaced by a fresh copy.
const (
	// deliveryOverhead is about what a dead letter's headers take in memory.
	deliveryOverhead = 2 << 10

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
	shared bool // another program consumes the queue
	window *window

	topicOf func(queue string) string

	left, seen, bytes int
	complete          bool
	batch             []amqp.Delivery
}

// CountDeadLetters implements broker.Archivist. It gives a reading a moment to put them back.
func (b *Broker) CountDeadLetters(ctx context.Context, destination string) (n int64, err error) {
	queue, err := b.names.collectorOf(destination)
	if err != nil {
		return 0, named(err)
	}
	state, err := b.countAtRest(ctx, queue, time.Second/2)
	return int64(state.Messages), named(err)
}

// countAtRest waits a while for a queue to have no consumer. A quorum queue counts one until its messages are back.
func (b *Broker) countAtRest(ctx context.Context, queue string, patience time.Duration) (amqp.Queue, error) {
	for end := time.Now().Add(patience); ; {
		state, err := b.count(ctx, queue)
		if err != nil || state.Consumers == 0 || time.Now().After(end) || !pause.For(ctx, spell.MinWait) {
			return state, err
		}
	}
}

func (b *Broker) count(ctx context.Context, queue string) (amqp.Queue, error) {
	counted := make(chan amqp.Queue, 1)
	err := b.withPublisher(ctx, func(conn *publishConnection) error {
		return conn.onChannel(func(ch *amqp.Channel) error {
			state, err := inspect(ch, queue)
			counted <- state
			return err
		})
	})
	if err != nil {
		return amqp.Queue{}, fmt.Errorf("queue %q: %w", queue, classify(err))
	}
	return <-counted, nil
}

// ReadDeadLetters implements broker.Archivist.
func (b *Broker) ReadDeadLetters(ctx context.Context, queue string, each func(*broker.Message) error) error {
	r, err := b.read(ctx, queue, false, each)
	if err != nil {
		return err
	}
	return r.Close()
}

// TakeDeadLetters implements broker.Archivist.
func (b *Broker) TakeDeadLetters(ctx context.Context, queue string, each func(*broker.Message) error) (broker.Hold, error) {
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
	if err == nil && b.management != nil {
		err = b.checkReadable(ctx, queue)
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

// checkReadable refuses a queue that would delete its letters before they are renewed.
func (b *Broker) checkReadable(ctx context.Context, queue string) error {
	q, err := b.management.queue(ctx, queue)
	if n := q.limit("delivery-limit"); err == nil && q.Type == "quorum" && n >= 0 && n < shelveAfter {
		return fmt.Errorf("queue %q has a delivery limit of %d, so reading it would soon delete its letters; raise that to 20, or -1", queue, n)
	}
	return err
}

func (r *reading) begin(ctx context.Context) error {
	for end := time.Now().Add(readerPatience); ; {
		if locked, err := r.conn.lock(r.broker.names.beside(r.queue, broker.RoleReader)); err != nil {
			return err
		} else if locked {
			break
		}
		if time.Now().After(end) || !pause.For(ctx, standbyInterval) {
			return errors.New("another weir dlq or dashboard is reading it; try again when that has finished")
		}
	}
	state, err := r.broker.countAtRest(ctx, r.queue, killedPatience)
	if r.left, r.shared = state.Messages, state.Consumers > 0; err == nil && r.left > 0 {
		r.window, err = openWindow(r.conn, r.queue, 1, false)
	}
	return err
}

// scan lets the window fill even after an error, so that no letter goes back worn. For that,
// it acknowledges only what a cancelled consumer has had.
func (r *reading) scan(ctx context.Context, each func(*broker.Message) error) (stopped error) {
	w := r.window
	silence := time.NewTimer(gatherPatience)
	defer silence.Stop()
	for ; r.left > 0 && (stopped == nil || !w.full()); silence.Reset(gatherPatience) {
		if w.full() {
			step := min(r.left, max(minGatherStep, r.seen/4), 1+gatherStepBytes*r.seen/r.bytes, math.MaxUint16)
			if err := cmp.Or(w.resize(step), w.acknowledge()); err != nil {
				return err
			}
		}
		select {
		case d, ok := <-w.deliveries:
			if !ok {
				return errCancelled
			}
			r.batch = gatherArrived(r.batch[:0], d, w.deliveries)
			worn := r.receive(func(m *broker.Message) {
				if stopped = cmp.Or(stopped, ctx.Err()); stopped == nil {
					stopped = each(m)
				}
			})
			if err := r.renew(ctx, worn); err != nil {
				return err
			}
		case <-silence.C: // another consumer may have had the rest
			if state, err := inspect(w.ch, r.queue); err != nil {
				return err
			} else if stopped = cmp.Or(stopped, ctx.Err()); state.Messages == 0 || stopped != nil {
				r.left = 0
			}
		}
	}
	err := cmp.Or(w.ch.Cancel(w.current().name, false), w.acknowledge())
	r.complete = stopped == nil
	return cmp.Or(stopped, err)
}

// receive returns the letters that need a fresh copy. A reading that takes letters waits
// for that copy, and any other passes over it.
func (r *reading) receive(pass func(*broker.Message)) (worn []amqp.Delivery) {
	for i := range r.batch {
		d := &r.batch[i]
		r.window.received(d.DeliveryTag)
		r.seen, r.bytes = r.seen+1, r.bytes+len(d.Body)+deliveryOverhead
		isWorn := returnsOf(d) >= shelveAfter
		if isWorn {
			worn = append(worn, *d)
		}
		if r.taking && isWorn || !r.taking && d.Headers[copyHeader] == r.id {
			continue
		}
		r.left--
		pass(new(r.letterOf(*d)))
	}
	return worn
}

func (r *reading) renew(ctx context.Context, worn []amqp.Delivery) error {
	if len(worn) == 0 {
		return nil
	}
	copies := make([]amqp.Publishing, len(worn))
	for i := range worn {
		copies[i] = publishingOf(new(messageOf(r.queue, restored(worn[i]))))
		copies[i].Headers[copyHeader] = r.id
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), returnPatience)
	defer cancel()
	if err := r.broker.publish(ctx, r.queue, copies); err != nil {
		return err
	}
	for i := range worn {
		r.window.finish(int64(worn[i].DeliveryTag))
	}
	return nil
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
	for _, tag := range receipts {
		r.window.finish(tag)
	}
	return named(r.window.acknowledge())
}

// Close keeps the lock until the letters are back, so that the next reading finds them all.
func (r *reading) Close() error {
	defer r.conn.close()
	w := r.window
	if w == nil {
		return nil
	}
	// A channel forgets the acknowledgements that it has kept back; see window.close. Each
	// get is a round trip through the queue's log, and the first has it send them. But a get
	// may take a letter, which is safe only when all that are left are fresh.
	var err error
	held := w.unacked
	if !w.lastAck.IsZero() {
		wait := 3 * minAckWait
		for i := 0; i < 2 && r.complete; i++ {
			_, got, failure := w.ch.Get(r.queue, false)
			if err, wait = cmp.Or(err, failure), minAckWait; got {
				held++
			}
		}
		time.Sleep(wait - time.Since(w.lastAck))
	}
	before, _ := inspect(w.ch, r.queue) // an error shows in the next call too
	if err = errors.Join(err, w.ch.Close()); err != nil {
		return named(err)
	}
	return named(r.conn.onChannel(func(ch *amqp.Channel) error {
		for end := time.Now().Add(returnPatience); time.Now().Before(end); time.Sleep(spell.MinWait / 10) {
			if state, err := inspect(ch, r.queue); err != nil || state.Messages >= before.Messages+held || r.shared {
				return err
			}
		}
		return nil
	}))
}
