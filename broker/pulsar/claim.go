package pulsar

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/logclaim"
	"github.com/weir/weir/broker/internal/replayed"
	"github.com/weir/weir/broker/internal/session"
	"github.com/weir/weir/internal/base/pause"
)

const (
	maxBatch      = 256
	emptyPollTime = time.Second
)

// A claim is the driver's side of a claim on a shard. It also reads that shard of the retry topic, whose
// messages it delivers as replays. Its credit follows package logclaim. Its progress does
// not, since Pulsar acknowledges entries and commits no offset.
type claim struct {
	broker.Claim
	member           *member
	partition, slice int
	state            *state // nil without the permission to have one
	wake             chan struct{}

	mu         sync.Mutex
	source     feed
	retry      feed // its consumer is nil until a dead letter has been replayed
	replays    replayState
	deliveries map[int64]delivery
	receipt    int64
	credit     broker.Credit
}

// A feed is a consumer of one topic, source or retry, with the entries that it has not yet acknowledged.
type feed struct {
	*consumer
	window
	part     topic
	held     int // messages that are delivered and not settled
	withheld int // entries that are done and cannot be acknowledged yet
}

// A delivery says which message of which entry a receipt stands for.
type delivery struct {
	feed  *feed
	entry *entry
	index int
}

// hold subscribes to a shard, and consumes it until ctx ends. It returns nil once the claim has been handed
// back.
func (m *member) hold(ctx context.Context, shard int) error {
	v := m.view.Load()
	n := m.broker.shardsInPartition()
	c := &claim{member: m, partition: shard / n, slice: shard % n, wake: make(chan struct{}, 1), deliveries: map[int64]delivery{}}
	id := shardID{c.partition, c.slice, m.broker.slices}
	c.source.part = v.topic.part(c.partition)
	opts, err := m.options(c.source.part, c.slice, m.prefetch(v, min(c.partition, len(v.parts)-1)))
	if err == nil {
		c.source.consumer, err = openConsumer(ctx, m.client, opts)
	}
	if err != nil {
		return err
	}

	// Members with another key_shared have let go by now, so they park no more.
	if err := m.checkSlicing(ctx, id); err != nil {
		runWithin(closeTimeout, c.source.Close)
		return err
	}

	log := &parkingLog{broker: m.broker, name: m.broker.parkedTopic(m.topic.Name, m.topic.Sub.Group, id), client: m.client}
	defer log.release()
	info := broker.ClaimInfo{Topic: m.topic.Name, Partition: int32(shard), Parking: log}
	if c.state, err = m.findState(ctx, id); err == nil {
		err = c.state.load(ctx)
	}
	switch {
	case err == nil:
		info.KeepsMarker = true
		info.Marker = c.state.marker()
		c.source.load(c.state.fields.Progress)
	case errors.Is(err, broker.ErrDenied):
		m.topic.Sink.PermissionMissing(broker.ForQuarantine, m.topic.Name, err)
		m.topic.Sink.PermissionMissing(broker.ForProgress, m.topic.Name, err)
		c.state = nil
	default:
		runWithin(closeTimeout, c.source.Close)
		return err
	}
	c.Claim = m.topic.Sink.Open(info, c)
	m.topic.Sink.Rebalanced()
	defer m.topic.Sink.Rebalanced()
	return c.run(ctx)
}

// run serves the claim until it has ended. The end of ctx revokes it, and a broken consumer or an error of
// either goroutine loses it.
func (c *claim) run(ctx context.Context) (err error) {
	live, fail := context.WithCancelCause(context.WithoutCancel(ctx))
	var receiving sync.WaitGroup
	defer receiving.Wait()
	defer fail(nil)
	receiving.Go(func() { fail(c.receiveLoop(live)) })
	defer context.AfterFunc(ctx, c.Revoke)()

	// The client's calls hang if they cross Close, and take no context. So one goroutine makes them all, and may outlast the claim.
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		fail(c.ackLoop(live))
		c.closeConsumers()
	}()
	select {
	case <-c.Ended():
	case <-c.source.broken:
		fail(errDisconnected)
	case <-live.Done():
	}
	err = context.Cause(live)
	if err != nil && !errors.Is(err, errHandedBack) {
		c.Lose(err)
	}
	select {
	case <-closed:
	case <-time.After(2 * closeTimeout):
	}
	if err != nil && !errors.Is(err, errHandedBack) {
		return err
	}
	// The claim has ended in good order. What remains is whether its last acknowledgements got through.
	err = context.Cause(live)
	if errors.Is(err, errHandedBack) {
		return nil
	}
	c.member.topic.Log.Warn("the broker did not confirm the last acknowledgements, so some finished messages will be repeated", "error", cmp.Or(err, context.DeadlineExceeded))
	return err
}

func (c *claim) closeConsumers() {
	if c.retry.consumer != nil {
		c.retry.Close()
	}
	c.source.Close()
}

// room returns how many more messages each feed may deliver, and the retry feed's channel if that has room.
func (c *claim) room() (source, retry int, retries <-chan pulsar.ConsumerMessage) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// The client has prefetched the messages, so taking more than is wanted would save nothing.
	if c.source.withheld < maxWithheld {
		source = logclaim.SourceRoom(c.credit, c.source.held).Want
	}
	if c.retry.consumer != nil {
		retry = logclaim.RetryRoom(c.credit, c.retry.held)
	}
	if retry > 0 {
		retries = c.retry.Chan()
	}
	return source, retry, retries
}

// receiveLoop delivers the messages of both feeds while they have room, until ctx ends.
func (c *claim) receiveLoop(ctx context.Context) (err error) {
	var batch []broker.Message
	idle := time.NewTicker(emptyPollTime)
	defer idle.Stop()
	for quiet := true; ; {
		var sources <-chan pulsar.ConsumerMessage
		room, retryRoom, retries := c.room()
		if room > 0 {
			sources = c.source.Chan()
		}
		select {
		case first := <-sources:
			batch, err = c.take(ctx, batch[:0], &c.source, first.Message, room)
		case <-c.source.wake:
			batch, err = c.take(ctx, batch[:0], &c.source, nil, 0)
		case first := <-retries:
			batch = batch[:0]
			err = c.deliverReplays(ctx, first.Message, retryRoom)
		case <-idle.C:
			if quiet && room > 0 {
				c.member.topic.Sink.EmptyPoll()
			}
			quiet = true
			continue
		case <-c.wake:
			continue
		case <-ctx.Done():
			return nil
		}
		quiet = false
		if err != nil {
			return err
		}
		if len(batch) > 0 {
			c.Deliver(batch)
		}
		clear(batch)
	}
}

// take appends next to batch, unless it is nil, and then what else the client has at hand, up to room. It puts
// the entries that the client has dropped back in their places.
func (c *claim) take(ctx context.Context, batch []broker.Message, f *feed, next incoming, room int) (_ []broker.Message, err error) {
	for {
		var in incoming
		dropped, found := f.next(next != nil)
		switch {
		case found:
			if in, err = c.member.broker.fetchDropped(ctx, f.part, dropped); err != nil {
				return nil, err
			}
		case next == nil:
			return batch, nil
		default:
			in = next
			next = nil
		}
		m, wanted, err := c.admit(f, in)
		if err != nil {
			return nil, err
		}
		if wanted {
			batch = append(batch, m)
		}
		if next == nil && len(batch) < min(room, maxBatch) {
			select {
			case more := <-f.Chan():
				next = more.Message
			default:
			}
		}
	}
}

// admit records an incoming message in its feed's window, and gives it a receipt. wanted is false for one that
// needs no handling.
func (c *claim) admit(f *feed, in incoming) (m broker.Message, wanted bool, err error) {
	m = messageOf(c.member.topic.Name, int32(c.partition), in)
	ours := f == &c.source || replayed.Restore(&m)
	shared := c.member.broker.slices > 0 && c.member.topic.Sub.Ordered
	if shared && len(m.Key) == 0 && c.member.broker.slices > 1 {
		c.member.topic.LogOnce(slog.LevelWarn, "a message has no key; with key_shared such messages are not kept in their partition's order")
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	unfinishedBatch := f.open
	e, index, wanted := f.arrive(in.ID())
	if e != unfinishedBatch {
		e.key = keyOf(in)
	} else if shared && e.key != keyOf(in) {
		return m, false, session.Fatal(fmt.Errorf("producer %q puts several keys into one batch, which the broker shares out as one, so key_shared cannot keep their order; "+
			"drop key_shared from the URL, or have the producer batch by key", in.ProducerName()))
	}
	if wanted && !ours {
		e.finish(index)
	} else if wanted {
		c.receipt++
		m.Receipt = c.receipt
		c.deliveries[c.receipt] = delivery{f, e, index}
		f.held++
	}
	return m, wanted && ours, nil
}

// Mark implements broker.Source.
func (c *claim) Mark(ctx context.Context, marker []byte) {
	for {
		err := c.state.update(ctx, func(f *stateFields) { f.Marker = base64.RawStdEncoding.EncodeToString(marker) })
		if err == nil || ctx.Err() != nil {
			return
		}
		c.member.topic.LogOnce(slog.LevelWarn, "cannot store the marker for crash quarantine; consuming goes on", slog.Any("error", err))
		if errors.Is(err, broker.ErrDenied) || !pause.For(ctx, session.MaxWait) {
			return
		}
	}
}

// Settle implements broker.Source.
func (c *claim) Settle(receipts []int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, receipt := range receipts {
		s := c.deliveries[receipt]
		delete(c.deliveries, receipt)
		s.entry.finish(s.index)
		s.feed.held--
	}
}

// Credit implements broker.Source.
func (c *claim) Credit(credit broker.Credit) {
	c.mu.Lock()
	c.credit = credit
	c.mu.Unlock()
	pause.Nudge(c.wake)
}
