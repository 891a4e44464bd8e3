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
	state, err := b.statsOrCount(ctx, destination)
	return state.messages, prefix.OfQueue(destination, err)
}

// ReadDeadLetters implements ops.DeadLetterStore.
func (b *Broker) ReadDeadLetters(ctx context.Context, destination string, each func(*broker.Message) error) error {
	return deadletters.ReadByTaking(ctx, b, destination, each)
}

// A deadLetterLock implements ops.DeadLetterLock as a connection that has the dead letters unsettled. Their
// receipts are indexes into taken.
type deadLetterLock struct {
	broker   *Broker
	name     string
	conn     *connection
	receiver *amqp.Receiver
	taken    []*amqp.Message
	withheld int64

	replayQueues map[string]string // where the replays of each queue go

	stopMaintaining func()
}

// TakeDeadLetters implements ops.DeadLetterStore.
func (b *Broker) TakeDeadLetters(ctx context.Context, destination string, each func(*broker.Message) error) (ops.DeadLetterLock, error) {
	err := b.checkExists(ctx, destination)
	if err != nil {
		return nil, prefix.OfQueue(destination, err)
	}
	h := &deadLetterLock{broker: b, name: destination, replayQueues: map[string]string{}, stopMaintaining: func() {}}
	if h.conn, err = b.dial(ctx, "weir-dlq"); err != nil {
		return nil, prefix.Add(err)
	}
	err = h.acquire(ctx)
	if err == nil {
		err = h.read(ctx, each)
	}
	if err != nil {
		_ = h.Close() // nothing has been settled
		return nil, prefix.OfQueue(destination, err)
	}
	return h, nil
}

// acquire takes the lock that lets one reader at a time have the dead letters.
func (l *deadLetterLock) acquire(ctx context.Context) error {
	s, err := l.conn.openLock(ctx, l.broker.lockName(l.name, readerLock))
	if err != nil {
		return err
	}
	err = deadletters.AwaitLock(func() (bool, error) { return s.tryAcquire(ctx, l.conn, 2*quietTime) })
	if err != nil {
		return err
	}
	maintaining, stop := context.WithCancel(context.WithoutCancel(ctx))
	var maintainer sync.WaitGroup
	maintainer.Go(func() { _ = s.maintain(maintaining) }) // If the lock is lost, so is the connection that has the letters.
	l.stopMaintaining = func() {
		stop()
		maintainer.Wait()
	}
	return nil
}

// read takes the dead letters that the queue has, and calls each for them.
func (l *deadLetterLock) read(ctx context.Context, each func(*broker.Message) error) error {
	state, err := l.broker.queueStats(ctx, l.name)
	count := state.messages
	wait := 20 * quietTime
	if lacksManagement(err) {
		count = math.MaxInt64
		wait = 4 * quietTime
	} else if err != nil {
		return err
	}
	if l.receiver, err = l.conn.receiver(ctx, state.addressOf(l.name), amqp.ReceiverOptions{Credit: manualCredit}); err != nil {
		return err
	}
	limit := l.broker.limitOf(ctx, l.conn, state)
	for credit := int64(0); int64(len(l.taken)) < count; credit-- {
		n := int64(len(l.taken))
		if credit == 0 {
			credit = min(readWindow, count-n)
			if err := l.receiver.IssueCredit(uint32(credit)); err != nil {
				return err
			}
		}
		in, err := l.conn.receiveIfAny(ctx, l.receiver, wait)
		if in == nil {
			l.withheld = max(0, state.messages-n)
			return err
		}
		// Readings that were killed have returned it often. Its copy comes later in this reading.
		if limit.isNearLimit(in) {
			if err := l.broker.requeue(ctx, l.conn, l.receiver, l.name, deliveryOf(in)); err != nil {
				return fmt.Errorf("copying a dead letter that Artemis would soon give up: %w", err)
			}
			continue
		}
		m := messageOf(l.name, in)
		m.Receipt = n
		l.taken = append(l.taken, stripped(in))
		if err := each(&m); err != nil {
			return err
		}
	}
	return nil
}

// Replay implements ops.DeadLetterLock. It publishes copies to the queue or its retry queue, and then accepts the letters
// whose copies were confirmed.
func (l *deadLetterLock) Replay(ctx context.Context, _, queue string, msgs []broker.Message) (int, error) {
	// Letters that have gone back to their queue must not be sent as well.
	if err := l.conn.roundTrip(ctx); err != nil {
		return 0, prefix.OfQueue(l.name, err)
	}
	to, err := l.replayQueue(ctx, queue)
	if err != nil {
		return 0, prefix.OfQueue(queue, err)
	}
	copies := make([]broker.Message, len(msgs))
	receipts := make([]int64, len(msgs))
	for i, m := range msgs {
		m.Key = m.BrokerKey
		copies[i] = m
		receipts[i] = m.Receipt
	}
	n, err := l.broker.publish(ctx, to, copies)
	if err := l.Purge(ctx, receipts[:n]); err != nil {
		return 0, err
	}
	return n, prefix.OfQueue(to, err)
}

// Purge implements ops.DeadLetterLock. It accepts the letters, and waits until the broker has dealt with that.
func (l *deadLetterLock) Purge(ctx context.Context, receipts []int64) error {
	msgs := make([]*amqp.Message, len(receipts))
	for i, receipt := range receipts {
		msgs[i] = l.taken[receipt]
	}
	if err := l.conn.accept(ctx, l.receiver, msgs); err != nil {
		return prefix.OfQueue(l.name, err)
	}
	return prefix.OfQueue(l.name, l.conn.roundTrip(ctx))
}

// Close implements ops.DeadLetterLock. It returns an error if the broker had kept some letters back from the
// reading.
func (l *deadLetterLock) Close() error {
	defer l.conn.close()
	l.stopMaintaining()
	if l.receiver != nil {
		// The lock must last until the letters are back, which takes longer the more there are.
		ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
		defer cancel()
		_ = l.receiver.Close(ctx) // or they go back with the connection
	}
	if l.withheld > 0 {
		return prefix.OfQueue(l.name, fmt.Errorf("the broker handed over only the first %d dead letters, and kept %d back: another consumer has them, or they do not fit in its memory at once",
			len(l.taken), l.withheld))
	}
	return nil
}
