package rocketmq

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/replayed"
	"github.com/weir/weir/broker/internal/session"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/progress"
)

const (
	// progressSize is the room for a feed's saved progress in a state.
	progressSize = 8 << 10

	// replayReceipts is added to the offsets of the retry topic.
	replayReceipts = 1 << 62
)

// A claim is the driver's side of a claim on a queue. It also reads that queue of the retry
// topic, so a replayed message takes its turn in its key's lane.
type claim struct {
	broker.Claim
	member     *member
	partition  int32
	lease      *lease
	saveNow    chan struct{}
	delivering sync.Mutex

	// lateCommit is the offset that the last holder may still commit, if it did not let go, or else noPosition.
	lateCommit int64

	mu            sync.Mutex
	source, retry feed
	credit        broker.Credit
	marker        []byte
	changed       bool          // since the last state was made
	marked        chan struct{} // is closed once the marker is stored
}

type feed struct {
	queue
	ledger    *progress.Ledger
	end       int64
	committed int64
	crowded   int // Unfinished when the saved progress was last found full; else 0
	news      chan struct{}
	reset     *int64 // where an administrator has moved it, if one has
}

// hold returns nil once the claim has been handed back.
func (m *member) hold(ctx context.Context, i int) error {
	m.mu.Lock()
	s := *m.shards[i]
	m.mu.Unlock()
	if !s.isFree() {
		return session.ErrTaken
	}
	l, err := m.take(ctx, s.queue, m.sub.Group, m.sub.Member, cmp.Or(m.sub.SessionTimeout, defaultSession), s.sighting)
	if err != nil {
		return err
	}
	defer l.unlock()
	c := &claim{member: m, partition: int32(i), lease: l, marker: l.state.Marker, saveNow: make(chan struct{}, 1), lateCommit: noPosition}
	if !s.last.Released && s.last.Master != "" {
		c.lateCommit = s.last.Position
	}
	positions := m.newPositionReader()
	if c.source, err = m.openFeed(ctx, positions, s.queue, &s.sighting, s.last.Position, s.last.Progress); err == nil {
		c.retry, err = m.openFeed(ctx, positions, s.in(m.retryTopic(m.name, m.sub.Group)), &s.sighting, s.last.ReplayPosition, s.last.Replays)
	}
	if err != nil {
		releasing, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastWordTimeout)
		defer cancel()
		return errors.Join(err, l.release(releasing))
	}
	c.Claim = m.sink.Open(broker.ClaimInfo{Topic: m.name, Partition: c.partition, KeepsMarker: true, Marker: c.marker}, c)
	m.sink.Rebalanced()
	defer m.sink.Rebalanced()
	return c.run(ctx)
}

// openFeed takes the last state's position and progress for q.
func (m *member) openFeed(ctx context.Context, positions *positionReader, q queue, seen *sighting, stated int64, progressText string) (f feed, err error) {
	f = feed{queue: q, news: make(chan struct{}, 1)}
	if f.committed, err = positions.position(ctx, q, m.sub.Group); err != nil {
		return f, err
	}
	position := f.committed
	// A slave copies the log at once, but the offsets only every 10 s or so.
	if seen.failedOver && stated > position {
		// A topic that was created anew did not have that many messages when the state was stored.
		end, err := m.offset(ctx, searchOffset, q, "timestamp", text(seen.stored.UnixMilli()+1))
		if err != nil {
			return f, err
		}
		if stated <= end {
			position = stated
		}
	}
	s, err := m.span(ctx, q)
	f.ledger, f.end = progress.NewLedger(saved(position, progressText, s)), s.To
	return f, err
}

func (c *claim) run(ctx context.Context) error {
	live, fail := context.WithCancelCause(context.WithoutCancel(ctx))
	var loops sync.WaitGroup
	defer loops.Wait()
	defer fail(nil)
	loops.Go(func() { fail(c.read(live, &c.source, c.member.broker.tags)) })
	loops.Go(func() { fail(c.read(live, &c.retry, nil)) })
	loops.Go(func() { // a silent broker must not hold up a stop for a whole session
		select {
		case <-c.Ended():
			pause.For(live, lastWordTimeout)
			fail(context.DeadlineExceeded)
		case <-live.Done():
		}
	})
	defer context.AfterFunc(ctx, c.Revoke)()

	err := c.keep(live)
	if err != nil {
		c.Lose(err)
	}
	return err
}

// room is how many messages a feed may pull. Replays have room of their own, or a full buffer would keep them out.
func (c *claim) room(f *feed) (from int64, room int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	held := f.ledger.Unfinished()
	if room = c.credit.Max - held; f == &c.retry {
		room = max(1, c.credit.Max/8) - held
	}
	// The check on the saved progress is costly, so it waits for enough to change.
	if held >= c.credit.Want || room <= 0 || f.crowded > 0 && held >= f.crowded-f.crowded/32 {
		return 0, 0
	}
	if f.crowded = 0; !f.ledger.HasRoom(pullSize, progressSize) {
		f.crowded = held
		return 0, 0
	}
	return f.ledger.Next(), min(room, pullSize)
}

var errShortened = errors.New("the queue has become shorter than what was read of it")

func (c *claim) read(ctx context.Context, f *feed, tags []string) error {
	m := c.member
	for failures := 0; ctx.Err() == nil; {
		from, room := c.room(f)
		if room == 0 {
			select {
			case <-f.news:
			case <-time.After(session.MaxWait / 2): // the backlog grows meanwhile
				if end, err := m.offset(ctx, getMaxOffset, f.queue); err == nil {
					c.observe(f, ops.Span{To: end})
				}
			case <-ctx.Done():
			}
			continue
		}
		got, err := m.pull(ctx, f.queue, pull{group: m.sub.Group, from: from, count: room, tags: tags, wait: longPoll})
		switch {
		case err != nil:
			// A broker that is away ends the lease, too. This is for one that only refuses the pull.
			if failures++; failures > 5 {
				return err
			}
			pause.For(ctx, session.MaxWait)
			continue
		case got.reset:
			c.resetTo(f, got.next)
			<-ctx.Done()
			return nil
		case from > got.span.To:
			return errShortened
		case got.next == from && f == &c.source:
			m.sink.EmptyPoll()
		}
		failures = 0
		c.observe(f, got.span)
		c.deliver(f, &got, tags)
	}
	return nil
}

// observe takes note of the ends of a queue.
func (c *claim) observe(f *feed, s ops.Span) {
	c.mu.Lock()
	before := f.ledger.Unread(math.MaxInt64)
	if s.From > f.ledger.Next() {
		f.ledger.SkipTo(s.From)
		c.changed = true
	}
	missed := before - f.ledger.Unread(math.MaxInt64)
	f.end = max(f.end, s.To)
	c.reportBacklog()
	c.mu.Unlock()
	if missed > 0 {
		c.member.sink.Missed(c.member.name, c.partition, missed)
	}
}

// reportBacklog needs the lock.
func (c *claim) reportBacklog() {
	c.Backlog(c.source.ledger.Unread(c.source.end) + c.retry.ledger.Unread(c.retry.end))
}

func (c *claim) deliver(f *feed, got *pulled, tags []string) {
	msgs := make([]broker.Message, 0, len(got.records))
	for i := range got.records {
		r := &got.records[i]
		m := messageOf(c.source.queue, c.partition, r)
		// The broker filters by a tag's hash, which others may have too.
		if tag, _ := m.Property(tagsProperty); f == &c.source && (tags == nil || slices.Contains(tags, string(tag))) || f == &c.retry && replayed.Restore(&m) {
			msgs = append(msgs, m)
		}
	}
	c.mu.Lock()
	msgs = slices.DeleteFunc(msgs, func(m broker.Message) bool { return !f.ledger.Read(m.Receipt) })
	before := f.ledger.Next()
	f.ledger.SkipTo(got.next)
	c.changed = c.changed || len(got.records) > 0 || got.next > before
	c.reportBacklog()
	c.mu.Unlock()

	for i := 0; f == &c.retry && i < len(msgs); i++ {
		msgs[i].Receipt += replayReceipts
	}
	if len(msgs) > 0 {
		c.delivering.Lock()
		defer c.delivering.Unlock()
		c.Deliver(msgs)
	}
}

// Mark implements broker.Source. The marker is part of each state.
func (c *claim) Mark(ctx context.Context, marker []byte) {
	stored := make(chan struct{})
	c.mu.Lock()
	c.marker, c.marked, c.changed = marker, stored, true
	c.mu.Unlock()
	pause.Nudge(c.saveNow)
	select {
	case <-stored:
	case <-ctx.Done():
	}
}

// Settle implements broker.Source.
func (c *claim) Settle(receipts []int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, receipt := range receipts {
		if receipt < replayReceipts {
			c.source.ledger.Finish(receipt)
		} else {
			c.retry.ledger.Finish(receipt - replayReceipts)
		}
	}
	c.changed = true
}

// Credit implements broker.Source.
func (c *claim) Credit(credit broker.Credit) {
	c.mu.Lock()
	c.credit = credit
	c.mu.Unlock()
	pause.Nudge(c.source.news)
	pause.Nudge(c.retry.news)
}
