package engine_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/verify/testkit"
)

// A slowQueue is a driver whose messages have no offsets, and whose parking log is slow to confirm what it has stored.
type slowQueue struct {
	broker.Broker
	broker.Sink
	withIDs bool
	delay   atomic.Int64
}

func (q *slowQueue) Consume(ctx context.Context, sub broker.Subscription, sink broker.Sink) error {
	q.Sink = sink
	return q.Broker.Consume(ctx, sub, q)
}

func (q *slowQueue) Open(info broker.ClaimInfo, source broker.Source) broker.Claim {
	info.Parking = slowLog{info.Parking, q}
	return queueClaim{q.Sink.Open(info, source), q}
}

type slowLog struct {
	broker.ParkingLog
	queue *slowQueue
}

func (l slowLog) Append(ctx context.Context, data []byte) (int64, error) {
	position, err := l.ParkingLog.Append(ctx, data)
	if !pause.For(ctx, time.Duration(l.queue.delay.Load())) {
		return 0, ctx.Err()
	}
	return position, err
}

type queueClaim struct {
	broker.Claim
	queue *slowQueue
}

func (c queueClaim) Deliver(msgs []broker.Message) {
	for i := range msgs {
		msgs[i].Offset = -1
		if !c.queue.withIDs {
			msgs[i].ID = ""
		}
	}
	c.Claim.Deliver(msgs)
}

func TestAStopInTheMidstOfACopyRepeatsNothing(t *testing.T) {
	for name, c := range map[string]struct {
		delay   time.Duration
		withIDs bool
	}{
		"the drain waits for the confirmation":      {delay: 8 * time.Second},
		"the next owner recognises what was copied": {delay: time.Hour, withIDs: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newBadKeys(t, 2200, oneBadKey)
				queue := &slowQueue{Broker: s.Broker, withIDs: c.withIDs}
				s.cfg.Broker = queue
				m := testkit.Start(t, s.cfg)
				pass(5 * time.Second)
				queue.delay.Store(int64(c.delay))
				s.publish(t, 100, func(int) string { return "bad" })
				pass(100 * time.Millisecond)
				m.Stop()

				queue.delay.Store(0)
				s.checkAllRanOnceInOrder(t, testkit.Start(t, s.cfg))
			})
		})
	}
}

func TestASlowLogDoesNotFillTheBuffer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newBadKeys(t, 5500, oneBadKey)
		queue := &slowQueue{Broker: s.Broker}
		queue.delay.Store(int64(100 * time.Millisecond))
		s.cfg.Broker = queue
		s.cfg.MaxBufferedMessages = 0
		m := testkit.Start(t, s.cfg)
		pass(3 * time.Second)
		s.publish(t, 1100, oneBadKey)
		pass(200 * time.Millisecond)
		s.publish(t, 44_000, oneBadKey)
		for range 50 {
			pass(100 * time.Millisecond)
			if buffered := m.Sum().Buffered; buffered > 12_000 {
				t.Fatalf("%d messages are buffered", buffered)
			}
		}
		testkit.Equal(t, "healthy messages done", s.recorder.Done(), s.healthy)
	})
}
