package activemq

import (
	"context"
	"fmt"
	"math"
	"sync"

	"github.com/Azure/go-amqp"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/deadletters"
	"github.com/weir/weir/broker/ops"
)

// A browser does not see all of a long queue. So dead letters are read by taking them without settling,
// one reader at a time. Neither broker counts a reading that ends in good order against a message.

// CountDeadLetters implements ops.DeadLetterStore.
func (b *Broker) CountDeadLetters(ctx context.Context, destination string) (int64, error) {
	state, err := b.measure(ctx, destination)
	return state.messages, ofQueue(destination, err)
}

// ReadDeadLetters implements ops.DeadLetterStore.
func (b *Broker) ReadDeadLetters(ctx context.Context, destination string, each func(*broker.Message) error) error {
	return deadletters.ReadByTaking(ctx, b, destination, each)
}

// A hold is a connection that has the dead letters in hand. Their receipts are their places in taken.
type hold struct {
	broker   *Broker
	name     string
	conn     *connection
	receiver *amqp.Receiver
	taken    []*amqp.Message
	withheld int64

	stopTending func()
}

// TakeDeadLetters implements ops.DeadLetterStore.
func (b *Broker) TakeDeadLetters(ctx context.Context, destination string, each func(*broker.Message) error) (ops.DeadLetterLock, error) {
	err := b.need(ctx, destination)
	if err != nil {
		return nil, ofQueue(destination, err)
	}
	h := &hold{broker: b, name: destination, stopTending: func() {}}
	if h.conn, err = b.dial(ctx, "weir-dlq"); err != nil {
		return nil, named(err)
	}
	err = h.lock(ctx)
	if err == nil {
		err = h.read(ctx, each)
	}
	if err != nil {
		_ = h.Close() // nothing has been settled
		return nil, ofQueue(destination, err)
	}
	return h, nil
}

// lock takes the lock that lets one reader at a time have the dead letters.
func (h *hold) lock(ctx context.Context) error {
	s, err := h.conn.openSeat(ctx, h.broker.seatName(h.name, readerSeat))
	if err != nil {
		return err
	}
	err = deadletters.AwaitLock(func() (bool, error) { return s.knock(ctx, h.conn, 2*quietTime) })
	if err != nil {
		return err
	}
	tending, stop := context.WithCancel(context.WithoutCancel(ctx))
	var tender sync.WaitGroup
	tender.Go(func() { _ = s.tend(tending) }) // If the lock is lost, so is the connection that has the letters.
	h.stopTending = func() {
		stop()
		tender.Wait()
	}
	return nil
}

func (h *hold) read(ctx context.Context, each func(*broker.Message) error) error {
	state, err := h.broker.look(ctx, h.name)
	count := state.messages
	wait := 20 * quietTime
	if isBlind(err) {
		count = math.MaxInt64
		wait = 4 * quietTime
	} else if err != nil {
		return err
	}
	if h.receiver, err = h.conn.receiver(ctx, state.addressOf(h.name), amqp.ReceiverOptions{Credit: manualCredit}); err != nil {
		return err
	}
	limit := h.broker.limitOf(ctx, h.conn, state)
	for credit := int64(0); int64(len(h.taken)) < count; credit-- {
		n := int64(len(h.taken))
		if credit == 0 {
			credit = min(readWindow, count-n)
			if err := h.receiver.IssueCredit(uint32(credit)); err != nil {
				return err
			}
		}
		in, err := h.conn.receiveIfAny(ctx, h.receiver, wait)
		if in == nil {
			h.withheld = max(0, state.messages-n)
			return err
		}
		// Readings that were killed have returned it often. Its copy comes later in this reading.
		if limit.isWorn(in) {
			if err := h.broker.requeue(ctx, h.conn, h.receiver, h.name, deliveryOf(in)); err != nil {
				return fmt.Errorf("copying a dead letter that Artemis would soon give up: %w", err)
			}
			continue
		}
		m := messageOf(h.name, in)
		m.Receipt = n
		h.taken = append(h.taken, shell(in))
		if err := each(&m); err != nil {
			return err
		}
	}
	return nil
}

func (h *hold) Replay(ctx context.Context, _, queue string, msgs []broker.Message) (int, error) {
	// Letters that have gone back to their queue must not be sent as well.
	if err := h.conn.roundTrip(ctx); err != nil {
		return 0, ofQueue(h.name, err)
	}
	if err := h.checkTypesSurvive(ctx, queue); err != nil {
		return 0, ofQueue(queue, err)
	}
	copies := make([]broker.Message, len(msgs))
	receipts := make([]int64, len(msgs))
	for i, m := range msgs {
		m.Key = m.BrokerKey
		copies[i] = m
		receipts[i] = m.Receipt
	}
	n, err := h.broker.publish(ctx, queue, copies)
	if err := h.Purge(ctx, receipts[:n]); err != nil {
		return 0, err
	}
	return n, ofQueue(queue, err)
}

func (h *hold) Purge(ctx context.Context, receipts []int64) error {
	msgs := make([]*amqp.Message, len(receipts))
	for i, receipt := range receipts {
		msgs[i] = h.taken[receipt]
	}
	if err := h.conn.accept(ctx, h.receiver, msgs); err != nil {
		return ofQueue(h.name, err)
	}
	return ofQueue(h.name, h.conn.roundTrip(ctx))
}

func (h *hold) Close() error {
	defer h.conn.close()
	h.stopTending()
	if h.receiver != nil {
		// The lock must last until the letters are back, which takes longer the more there are.
		ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
		defer cancel()
		_ = h.receiver.Close(ctx) // or they go back with the connection
	}
	if h.withheld > 0 {
		return ofQueue(h.name, fmt.Errorf("the broker handed over only the first %d dead letters, and kept %d back: another consumer has them, or they do not fit in its memory at once",
			len(h.taken), h.withheld))
	}
	return nil
}
