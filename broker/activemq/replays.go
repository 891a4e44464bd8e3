package activemq

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/pause"
)

// A replay that is sent to an ordered queue waits behind its whole backlog, and so behind the later messages of its key.
// The owner therefore also reads a retry queue, and a replay goes there.
const (
	// replayWindow is how many replays a claim has at once. It is the same for all claims, so each takes all that
	// the last one left in one step, which Classic needs to keep their order.
	replayWindow = 64

	replayPollInterval = 20 * time.Millisecond

	// returnInterval is how often a claim that shares the queue looks for replays that were meant for an ordered one.
	returnInterval = 5 * time.Second

	// pingField marks a message that only asks whether the retry queue is read.
	pingField = "weirPing"
)

// replays is the state of an ordered claim's retry queue.
type replays struct {
	name     string
	receiver *amqp.Receiver
	limit    deliveryLimit

	// The claim's mu guards these.
	unsettled map[int64]*amqp.Message
	window    int // credit that the broker has not used
	arrived   int64
}

// close hands back the replays that are not settled, which the broker does not count against them.
func (r *replays) close() error {
	if r.receiver == nil {
		return nil
	}
	return detach(r.receiver)
}

// openReplays creates the retry queue unless it exists, and attaches to it. A member that may not do so goes on without.
func (c *claim) openReplays(ctx context.Context) error {
	b := c.queue.broker
	r := &c.replays
	r.name = b.helperName(c.queue.Name, broker.RoleRetry)
	state, err := b.queueStats(ctx, r.name)
	if errors.Is(err, broker.ErrNoDestination) {
		err = b.Ensure(ctx, broker.Destination{Name: r.name})
		state, _ = b.queueStats(ctx, r.name) // It only gives the delivery limit.
	}
	if err == nil || lacksManagement(err) {
		r.limit = b.limitOf(ctx, c.conn, state)
		r.receiver, err = c.conn.receiver(ctx, queueAt(r.name), amqp.ReceiverOptions{Credit: manualCredit})
	}
	if isUnavailable(err) {
		c.queue.LogOnce(slog.LevelInfo, fmt.Sprintf("replayed dead letters go to the end of the queue, since this member cannot consume %q", r.name), slog.Any("error", err))
		return nil
	}
	r.unsettled = map[int64]*amqp.Message{}
	return err
}

// receiveReplays delivers each replay that arrives, until ctx ends. It does so during a pause too, so they are first at its end.
func (c *claim) receiveReplays(ctx context.Context) error {
	r := &c.replays
	for {
		m, err := r.receiver.Receive(ctx, nil)
		if err != nil {
			return c.unlessEnded(ctx, err)
		}
		var arrived []delivery
		var pings []*amqp.Message
		for ; m != nil; m = r.receiver.Prefetched() {
			if _, isPing := m.ApplicationProperties[pingField]; isPing {
				pings = append(pings, m)
			} else {
				arrived = append(arrived, deliveryOf(m))
			}
		}
		if err := c.conn.accept(ctx, r.receiver, pings); err != nil {
			return c.unlessEnded(ctx, err)
		}
		if err := c.deliverReplays(ctx, arrived, len(arrived)+len(pings)); err != nil {
			return c.refuseAndWait(ctx, err)
		}
	}
}

// deliverReplays hands replays over, for which the broker has used some credit.
func (c *claim) deliverReplays(ctx context.Context, deliveries []delivery, used int) error {
	r := &c.replays
	c.delivering.Lock()
	defer c.delivering.Unlock()
	deliveries, err := c.protect(ctx, deliveries, r.limit)
	if err != nil {
		return err
	}
	batch := make([]broker.Message, len(deliveries))
	c.mu.Lock()
	r.window -= used
	for i, d := range deliveries {
		c.receipt++
		batch[i] = messageOf(c.queue.Name, d.message)
		batch[i].Receipt = c.receipt
		r.unsettled[c.receipt] = stripped(d.settles)
	}
	c.mu.Unlock()
	if len(batch) > 0 {
		c.DeliverReplays(batch)
	}
	c.mu.Lock()
	r.arrived += int64(used)
	c.mu.Unlock()
	pause.Nudge(c.wake)
	return nil
}

// grantReplays gives the broker credit for the replays that have been settled.
func (c *claim) grantReplays() error {
	r := &c.replays
	if r.receiver == nil {
		return nil
	}
	c.mu.Lock()
	room := replayWindow - len(r.unsettled) - r.window
	if c.conn.classic && r.window > 0 { // Classic miscounts a grant that comes before the last is used up.
		room = 0
	}
	r.window += max(0, room)
	c.mu.Unlock()
	if room <= 0 {
		return nil
	}
	return r.receiver.IssueCredit(uint32(room))
}

// replayCounts returns how many replays are unsettled, and how many messages of the retry queue have been dealt with.
func (c *claim) replayCounts() (unsettled int, arrived int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.replays.unsettled), c.replays.arrived
}

// AwaitReplays implements broker.ReplaySource. Without management it waits until the retry queue is silent.
func (c *claim) AwaitReplays(ctx context.Context) {
	if c.replays.receiver == nil {
		return
	}
	for {
		_, before := c.replayCounts()
		state, err := c.queue.broker.queueStats(ctx, c.replays.name)
		uncounted := lacksManagement(err)
		if uncounted {
			pause.For(ctx, quietTime)
			err = c.conn.roundTrip(ctx)
		}
		// Deliver may be under way for those that are counted as unsettled.
		c.delivering.Lock()
		unsettled, arrived := c.replayCounts()
		c.delivering.Unlock()
		switch {
		case err != nil:
			return
		case uncounted && arrived == before && unsettled < replayWindow:
			return
		case !uncounted && state.messages <= int64(unsettled):
			return
		}
		if !pause.For(ctx, replayPollInterval) {
			return
		}
	}
}

// returnReplays moves to the queue the replays that no ordered member has read, until ctx ends. It is for a claim that
// shares the queue. Without management it looks only once, since replays then go only to a retry queue that is being read.
func (c *claim) returnReplays(ctx context.Context) {
	b := c.queue.broker
	name := b.helperName(c.queue.Name, broker.RoleRetry)
	for ok := true; ok; ok = pause.For(ctx, returnInterval) {
		state, err := b.queueStats(ctx, name)
		isCounted := !lacksManagement(err)
		switch {
		case !isCounted:
			err = c.moveToQueue(ctx, name, math.MaxInt64)
		case err == nil && state.waiting() > 0:
			err = c.moveToQueue(ctx, name, state.waiting())
		default:
			continue
		}
		// Where it is not known whether there are any, a member that may not read them has nothing to report.
		if err != nil && ctx.Err() == nil && (isCounted || !isUnavailable(err)) {
			c.queue.LogOnce(slog.LevelWarn, fmt.Sprintf("cannot move the replayed dead letters of %q to the queue, so they wait there", name), slog.Any("error", err))
		}
		if !isCounted {
			return
		}
	}
}

// moveToQueue sends the messages of another queue to the claim's, up to a number of them.
func (c *claim) moveToQueue(ctx context.Context, from string, left int64) error {
	r, err := c.conn.receiver(ctx, queueAt(from), amqp.ReceiverOptions{Credit: manualCredit})
	if err != nil {
		return err
	}
	defer leave(r)
	link := window{receiver: r}
	for ; left > 0; left-- {
		m, err := link.next(ctx, c.conn, 1, 4*quietTime)
		if m == nil {
			return err
		}
		if _, isPing := m.ApplicationProperties[pingField]; isPing {
			return nil // It goes back to its sender, who must not take this link for an ordered member's.
		}
		if err := c.queue.broker.requeue(ctx, c.conn, r, c.queue.Name, deliveryOf(m)); err != nil {
			return err
		}
	}
	return nil
}

// replayQueue returns where the replays of a queue go. That is its retry queue if that will be read, and if this
// user may send to it. Otherwise it is the queue itself.
func (l *deadLetterLock) replayQueue(ctx context.Context, queue string) (string, error) {
	if to, known := l.replayQueues[queue]; known {
		return to, nil
	}
	to := l.broker.helperName(queue, broker.RoleRetry)
	usable, err := l.willBeRead(ctx, to, queue)
	if usable {
		_, err = l.broker.sendTo(ctx, to, nil)
	}
	if err != nil && !isUnavailable(err) {
		return "", err
	}
	if err != nil || !usable {
		to = queue
	}
	if err := l.checkTypesSurvive(ctx, to); err != nil {
		return "", err
	}
	l.replayQueues[queue] = to
	return to, nil
}

// willBeRead reports whether a member reads a retry queue now, or would be the next to consume its source. Only an
// ordered member or weir setup creates a retry queue, so one that exists shows that the source is weir's.
func (l *deadLetterLock) willBeRead(ctx context.Context, retry, source string) (bool, error) {
	state, err := l.broker.queueStats(ctx, retry)
	if lacksManagement(err) {
		return l.conn.isRead(ctx, retry)
	}
	if err != nil || state.consumers > 0 {
		return err == nil, err
	}
	state, err = l.broker.queueStats(ctx, source)
	return err == nil && state.consumers == 0, err
}

// isRead reports whether a retry queue has a consumer, where the broker does not tell. It sends a ping, and looks
// whether that stays there.
func (c *connection) isRead(ctx context.Context, queue string) (bool, error) {
	s, err := c.sender(ctx, queueAt(queue))
	if err != nil {
		return false, err
	}
	defer leave(s)
	id := rand.Text()
	if _, err := send(ctx, s, &amqp.Message{ApplicationProperties: map[string]any{pingField: id}, Data: [][]byte{nil}}); err != nil {
		return false, err
	}
	pause.For(ctx, quietTime)
	stayed := false
	err = c.discard(ctx, queue, pingField+" = '"+id+"'", 4*quietTime, func(*amqp.Message) bool {
		stayed = true
		return true
	})
	return !stayed && err == nil, err
}

// waitingReplays returns the counts of a queue's retry queue, which most queues do not have.
func (b *Broker) waitingReplays(ctx context.Context, queue string) queueState {
	state, _ := b.statsOrCount(ctx, b.helperName(queue, broker.RoleRetry))
	return state
}
