package activemq

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/session"
	"github.com/weir/weir/internal/base/pause"
)

const (
	// takeoverLimit is what the docs promise.
	takeoverLimit = 10 * time.Second

	standbyInterval = 250 * time.Millisecond

	// atLimitInterval is how long a member leaves a queue alone whose first message it dare not take.
	atLimitInterval = 3 * time.Second
)

// A queue is one queue of a subscription, from one connection to the next.
type queue struct {
	*session.Topic
	broker *Broker
}

// Consume implements broker.Broker. Each queue has a connection of its own.
func (b *Broker) Consume(ctx context.Context, sub broker.Subscription, sink broker.Sink) error {
	return session.ConsumeTopics(ctx, sub, sink, misconfigured, func(ctx context.Context, t *session.Topic) error {
		q := &queue{Topic: t, broker: b}
		var adopting sync.WaitGroup
		defer adopting.Wait()
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		adopting.Go(func() { q.adoptOrphans(ctx) })
		return prefix.OfQueue(q.Name, q.Reconnect(ctx, q.whileWanted))
	})
}

// whileWanted is one session. It waits until the member wants the queue, and consumes it for as long as that lasts.
func (q *queue) whileWanted(ctx context.Context) error {
	idle := func() { q.Waiting(nil) }
	return classify(session.TopicWanted(q.Sub, q.Name).While(ctx, idle, q.connect))
}

// connect serves the queue over one connection, until that or the claim ends.
func (q *queue) connect(ctx context.Context) error {
	conn, err := q.broker.dial(ctx, "weir "+q.Sub.Member)
	if err != nil {
		return err
	}
	defer conn.close()
	q.Login.Succeeded()
	if err := q.checkTimeout(conn); err != nil {
		return err
	}
	state, statsErr := q.broker.queueStats(ctx, q.Name)
	if lacksManagement(statsErr) {
		q.LogOnce(slog.LevelWarn, "weir cannot see the queue's backlog or settings, nor whether it exists or has other consumers: "+statsErr.Error())
	} else if statsErr != nil {
		return statsErr
	}

	c := &claim{queue: q, conn: conn, from: state.addressOf(q.Name), shared: q.sharesGroups(conn, state)}
	c.exclusive = q.Sub.Ordered && !c.shared
	if c.shared {
		if err := q.checkNothingParked(ctx); err != nil {
			return err
		}
	}
	if c.exclusive {
		c.lock, err = q.awaitOrderLock(ctx, conn)
	} else {
		c.lock, err = q.takeMemberLock(ctx, conn)
		if errors.Is(classify(err), broker.ErrDenied) { // The member goes on without a marker.
			q.Sink.PermissionMissing(broker.ForQuarantine, q.Name, err)
			c.lock = nil
			err = nil
		}
	}
	if err != nil {
		return err
	}
	c.parking = c.chooseLog(statsErr)
	err = c.run(ctx)
	if errors.Is(err, errAtLimit) {
		q.LogOnce(slog.LevelError, err.Error())
		q.Waiting(err)
		pause.For(ctx, atLimitInterval)
	}
	return err
}

// chooseLog returns the claim's parking log. Where it can have none, it says why. statsErr is that of a management request.
func (c *claim) chooseLog(statsErr error) broker.ParkingLog {
	var why error
	switch {
	case c.shared:
		why = errSharedGroups
	case c.lock == nil:
		why = errors.New("a member that shares a queue parks under its lock, and this one may not have a lock")
	case !c.exclusive && statsErr != nil:
		why = fmt.Errorf("the other members could not find what this one leaves parked, since %w", statsErr)
	default:
		return c.parkingLog(c.lock.number)
	}
	c.queue.LogOnce(slog.LevelWarn, "a waiting key's messages stay in memory, and can stop the queue: "+why.Error())
	return nil
}

// parkingLog returns the log that belongs to the lock with a number, which the claim holds.
func (c *claim) parkingLog(number int) *parkingLog {
	b := c.queue.broker
	return &parkingLog{broker: b, name: b.parkedName(c.queue.Name, number), locked: c.conn}
}

// dropTime is how long the broker keeps a silent client, or zero for as long as its socket lasts.
func dropTime(conn *connection) time.Duration { return 2 * conn.keepalive() }

// idleSetting says how to set the broker's idle timeout to d.
func idleSetting(conn *connection, d time.Duration) string {
	if conn.classic {
		return fmt.Sprintf("set transport.wireFormat.idleTimeout=%d on the broker's AMQP connector", d.Milliseconds())
	}
	return fmt.Sprintf("set amqpIdleTimeout=%d on the broker's acceptor", d.Milliseconds())
}

// slowTakeover says why a frozen member's work would not move within limit, or returns "".
func slowTakeover(conn *connection, limit time.Duration) string {
	if drop := dropTime(conn); drop == 0 {
		return "the broker never drops a frozen or cut-off member"
	} else if drop > limit {
		return fmt.Sprintf("the broker keeps the messages of a frozen or cut-off member for %v", drop)
	}
	return ""
}

// checkTimeout compares the session timeout with the broker's idle timeout. That is all it can do, since a
// client cannot ask to be dropped sooner.
func (q *queue) checkTimeout(conn *connection) error {
	if asked := q.Sub.SessionTimeout; asked == 0 {
		if why := slowTakeover(conn, takeoverLimit); why != "" {
			q.LogOnce(slog.LevelWarn, why+"; for a takeover within 10 s, "+idleSetting(conn, 6*time.Second))
		}
	} else if why := slowTakeover(conn, asked); why != "" {
		return session.Fatal(fmt.Errorf("the session timeout is %v, but %s; raise --session-timeout, or %s", asked, why, idleSetting(conn, asked)))
	}
	return nil
}

// sharesGroups reports whether the broker is left to keep each key with one member. Classic
// remembers only 1,024 groups by default, and reorders what several consumers leave.
func (q *queue) sharesGroups(conn *connection, state queueState) bool {
	if !q.broker.shareGroups || !q.Sub.ByKey || conn.classic {
		return false
	}
	if state.flags.movesGroups() {
		q.LogOnce(slog.LevelInfo, "one member at a time has the queue, since its group-rebalance or group-buckets would break key order")
	}
	return !state.flags.movesGroups()
}

// awaitOrderLock makes this member the queue's only consumer. The lock can come free before
// the last holder's messages are back, so the queue must also show no consumer.
func (q *queue) awaitOrderLock(ctx context.Context, conn *connection) (*lock, error) {
	standBy := func() {
		q.Waiting(nil)
		q.LogOnce(slog.LevelInfo, "standing by: order needs one consumer at a time, and the queue has another")
	}
	name := q.broker.lockName(q.Name, orderLock)
	s, err := q.openLock(ctx, conn, name)
	for mine := false; err == nil && !mine; {
		mine, err = s.tryAcquire(ctx, conn, probeInterval)
		if err == nil && !mine {
			standBy()
		}
	}
	if err != nil {
		return nil, fmt.Errorf("taking the lock %q: %w", name, err)
	}
	for {
		state, err := q.broker.queueStats(ctx, q.Name)
		if lacksManagement(err) {
			pause.For(ctx, 2*standbyInterval)
			return s, ctx.Err()
		}
		if err != nil || state.consumers == 0 {
			return s, err
		}
		standBy()
		for m := s.receiver.Prefetched(); m != nil && err == nil; m = s.receiver.Prefetched() {
			err = s.take(ctx, m)
		}
		if err != nil || !pause.For(ctx, standbyInterval) {
			return nil, errors.Join(err, ctx.Err())
		}
	}
}

// takeMemberLock takes the lowest free one of the queue's numbered locks, which hold the markers of members
// that share it. So a member that restarts finds the marker that the dead one left.
func (q *queue) takeMemberLock(ctx context.Context, conn *connection) (*lock, error) {
	for n := 1; ; n++ {
		name := q.broker.numberedLock(q.Name, n)
		if state, _ := q.broker.queueStats(ctx, name); state.consumers > 0 { // tryAcquire decides in any case
			continue
		}
		s, err := q.openLock(ctx, conn, name)
		if err != nil {
			return nil, err
		}
		s.number = n
		if mine, err := s.tryAcquire(ctx, conn, 2*quietTime); mine || err != nil {
			return s, err
		}
		s.leave()
	}
}

// openLock creates a lock's queue unless it exists, and attaches to it.
func (q *queue) openLock(ctx context.Context, conn *connection, name string) (*lock, error) {
	if err := q.broker.Ensure(ctx, broker.Destination{Name: name}); err != nil {
		return nil, err
	}
	return conn.openLock(ctx, name)
}
