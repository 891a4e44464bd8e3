package kafka

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/logclaim"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/progress"
)

// The owner of a partition also reads that partition of the retry topic, and delivers what it
// finds under the same claim. So a replayed message runs in its key's lane.
const (
	// How often the retry topics are looked at: usually, while replays wait for room, after a read has failed,
	// and when that is denied.
	replayInterval = time.Second
	replayRoomWait = 20 * time.Millisecond
	failedInterval = 10 * time.Second
	deniedInterval = time.Minute

	// A position on a topic that the group does not subscribe to expires, unless it is committed again.
	recommitAfter = time.Hour
)

// A replay is a claim's retry feed, with the topic that it reads. The claim's lock guards it.
type replay struct {
	*logclaim.Feed
	log         *topicLog
	partition   int32
	committedAt time.Time
	failedAt    time.Time // of the last read, if that failed

	// stalledSince is when reads began to stand still at an open transaction. Only replayLoop touches it.
	stalledSince time.Time
}

// prepareReplays sets up the session's lookups.
func (s *session) prepareReplays() {
	s.replayNow = make(chan struct{}, 1)
	s.sharedReplays = logclaim.NewLookup(func(ctx context.Context) (struct{}, error) { return struct{}{}, s.findSharedReplays(ctx) })
}

// replayLookup returns the lookup of a source's own retry topic. It returns nil if that is itself a source, or is known not to exist.
func (s *session) replayLookup(topic string) *logclaim.Lookup[struct{}] {
	retry := s.broker.retryTopic(topic, s.sub.Group)
	if s.pattern != nil && !s.pattern.exists(retry) || slices.Contains(s.topics(), retry) {
		return nil
	}
	lookup, _ := s.replayLookups.LoadOrStore(topic, logclaim.NewLookup(func(ctx context.Context) (struct{}, error) {
		return struct{}{}, s.findReplays(ctx, topic)
	}))
	return lookup.(*logclaim.Lookup[struct{}])
}

// replayLoop looks for replayed dead letters at each interval, and delivers them for a while before it looks
// again. It also delivers those that a claim has just found.
func (s *session) replayLoop(ctx context.Context) {
	denied := map[string]time.Time{}
	due := time.After(replayInterval)
	for {
		select {
		case <-due:
			s.lookForReplays(ctx, denied)
			due = time.After(pause.UntilTick(s.began, replayInterval))
		case <-s.replayNow:
		case <-ctx.Done():
			return
		}
		for until := time.Now().Add(5 * replayInterval); time.Now().Before(until); {
			if !s.deliverReplays(ctx) || !pause.For(ctx, replayRoomWait) {
				break
			}
		}
	}
}

// lookForReplays looks at each retry topic. denied has the last time that each source's was denied.
func (s *session) lookForReplays(ctx context.Context, denied map[string]time.Time) {
	s.createSharedRetry(ctx)
	s.lookForSharedReplays(ctx, denied)
	for _, topic := range s.topics() {
		if lookup := s.replayLookup(topic); lookup != nil {
			s.lookForReplaysOf(ctx, topic, lookup, denied)
		}
	}
}

// lookForReplaysOf looks at the retry topic of one topic, or of a pattern.
func (s *session) lookForReplaysOf(ctx context.Context, topic string, lookup *logclaim.Lookup[struct{}], denied map[string]time.Time) {
	if time.Since(denied[topic]) < deniedInterval {
		return
	}
	if _, err := lookup.Get(ctx); errors.Is(err, broker.ErrDenied) {
		s.sink.PermissionMissing(broker.ForReplays, topic, err)
		denied[topic] = time.Now()
	} else if err != nil {
		s.log.Debug("cannot look for replayed dead letters", "topic", topic, "error", err)
	} else {
		s.sink.PermissionMissing(broker.ForReplays, topic, nil)
	}
}

// findReplays is the claim's hook for a look at once. Without a retry topic, all claims that start together
// share a request or two for metadata.
func (c *claim) findReplays(ctx context.Context) error {
	<-c.listed // which follows Open at once
	_, err := c.session.sharedReplays.Get(ctx)
	if lookup := c.session.replayLookup(c.topic); lookup != nil && !c.hasRetrySlot.Load() {
		_, err = lookup.Get(ctx)
	}
	if err != nil {
		return err
	}
	c.Mu.Lock()
	defer c.Mu.Unlock()
	if c.replay != nil {
		c.replay.failedAt = time.Time{}
		pause.Nudge(c.session.replayNow)
	}
	return nil
}

// findReplays gives each claim on a topic its retry feed, once that has messages, and keeps the feed's end up
// to date.
func (s *session) findReplays(ctx context.Context, topic string) error {
	partitions := map[*claim]int32{}
	for _, c := range s.held() {
		if c.topic == topic && !c.hasRetrySlot.Load() {
			partitions[c] = c.partition
		}
	}
	return s.followReplays(ctx, s.broker.retryTopic(topic, s.sub.Group), partitions)
}

// followReplays is findReplays for claims whose replays are in these partitions of one retry topic.
func (s *session) followReplays(ctx context.Context, retryTopic string, partitions map[*claim]int32) error {
	if len(partitions) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	log, err := openLog(ctx, s.client, retryTopic)
	if errors.Is(err, broker.ErrNoDestination) {
		for c := range partitions {
			c.setReplay(nil)
		}
		return nil
	}
	if err != nil {
		return err
	}
	if err := s.mayReplay(ctx, log); err != nil {
		return err
	}
	spans, err := spansOf(ctx, s.client, log.name)
	if err != nil {
		return log.explain(err)
	}
	// The session's own client would have each read wait for its long fetch.
	if log.client, err = s.broker.client(ctx, false); err != nil {
		return err
	}

	var commits kadm.OffsetResponses
	for c, partition := range partitions {
		at, ok := spans[partitionID{log.name, partition}]
		if !ok || int(partition) >= len(log.leaders) || at.to == 0 || c.extendReplay(log, at) {
			continue
		}
		if commits == nil {
			if commits, err = s.admin.FetchOffsets(ctx, s.sub.Group); err != nil {
				return err
			}
		}
		saved := startOf(partitionID{log.name, partition}, commits, log.id).saved
		c.setReplay(&replay{Feed: logclaim.NewFeed(saved, at.to), log: log, partition: partition})
		c.extendReplay(log, at)
	}
	return nil
}

// mayReplay checks once that the user may read the retry topic. Describing it takes a lesser permission.
func (s *session) mayReplay(ctx context.Context, log *topicLog) error {
	if _, checked := s.readable.Load(log.name); checked {
		return nil
	}
	err := checkPermission(ctx, log.client, log.name, kmsg.ACLOperationRead)
	if err == nil {
		s.readable.Store(log.name, true)
	}
	return err
}

// setReplay replaces the retry feed, or with nil removes it. It leaves one that has unfinished messages,
// since their receipts must not settle messages of the next.
func (c *claim) setReplay(r *replay) {
	c.Mu.Lock()
	defer c.Mu.Unlock()
	if c.replay != nil && c.replay.Unfinished() > 0 {
		return
	}
	c.replay = r
	c.Retry = nil
	if r != nil {
		c.Retry = r.Feed
	}
	c.RetryChanged()
}

// nextReplays returns the retry feed if it has unread messages, the offset to read from, and how many
// to deliver now. Each read is a fetch of its own, so it waits until half of the window is free.
func (c *claim) nextReplays() (r *replay, from int64, room int) {
	c.Mu.Lock()
	defer c.Mu.Unlock()
	r = c.replay
	if r == nil || r.Next() >= r.End || time.Since(r.failedAt) < failedInterval {
		return nil, 0, 0
	}
	window := logclaim.RetryWindow(c.LastCredit())
	if r.Unfinished() > window/2 || !r.CanTrack(window, c.listSize()) {
		return r, 0, 0
	}
	return r, r.Next(), c.RetryRoom()
}

// extendReplay updates the ends of the claim's retry feed. It returns false if the claim has no feed on this
// log yet.
func (c *claim) extendReplay(log *topicLog, at span) bool {
	c.Mu.Lock()
	defer c.Mu.Unlock()
	r := c.replay
	if r == nil || r.log.name != log.name || isRecreated(r.log.id, log.id) {
		return false
	}
	r.End = at.to
	if r.Next() < at.from || time.Since(r.committedAt) > recommitAfter {
		r.SkipTo(at.from)
		r.Changed()
		c.RetryChanged()
	}
	c.ReportBacklog()
	return true
}

// deliverReplays delivers one read's worth of replays to each claim that has room. It reports whether any were
// waiting.
func (s *session) deliverReplays(ctx context.Context) (left bool) {
	for _, c := range s.held() {
		r, from, room := c.nextReplays()
		if r != nil {
			left = true
		}
		if room == 0 {
			continue
		}
		err := c.readReplays(ctx, r, from, room)
		if err == nil || ctx.Err() != nil {
			continue
		}
		s.log.Warn("cannot read the replayed dead letters; weir will try again", "error", err)
		c.Mu.Lock()
		r.failedAt = time.Now()
		c.Mu.Unlock()
		c.RetryFailed()
	}
	return left
}

// readReplays reads a retry feed once, and delivers at most room of its messages.
func (c *claim) readReplays(ctx context.Context, r *replay, from int64, room int) error {
	records, next, err := r.log.read(ctx, r.partition, from)
	if err != nil {
		return err
	}
	if next == from {
		// A replay that was killed leaves its transaction open for a while, and the source must not wait for that.
		r.stalledSince = cmp.Or(r.stalledSince, time.Now())
		if time.Since(r.stalledSince) > requestTimeout {
			c.RetryFailed()
		}
		return nil
	}
	r.stalledSince = time.Time{}

	if len(records) > room {
		next = records[room].Offset
		records = records[:room]
	}
	var msgs []broker.Message
	for _, record := range records {
		if m, ours := replayOf(record, c.topic); ours {
			m.Partition = c.partition
			msgs = append(msgs, m)
		}
	}
	poller := c.session.poller
	poller.do(func() {
		if poller.claims[c.partitionID] == c {
			c.DeliverRetry(r.Feed, msgs, next)
			pause.Nudge(c.session.delivered)
		}
	})
	return nil
}

// commitReplays commits the retry feeds that have changed. It sends a request of its own, so that trouble with
// a retry topic holds up no other commit.
func (s *session) commitReplays(ctx context.Context, claims []*claim) error {
	req := s.newCommit()
	type pending struct {
		claim   *claim
		replay  *replay
		version uint64
	}
	var sent []pending
	for _, c := range claims {
		c.Mu.Lock()
		if r := c.replay; r != nil && r.Unsaved() && !c.lost.Load() && c.memberID == req.MemberID {
			m := progress.Metadata{Snapshot: r.Snapshot(), TopicID: shortID(r.log.id), Epoch: -1}
			addCommit(req, partitionID{r.log.name, r.partition}, r.log.id, m.Position, -1, m.Encode(int(s.metadataSize.Load())))
			sent = append(sent, pending{c, r, r.Version()})
		}
		c.Mu.Unlock()
	}
	if len(sent) == 0 {
		return nil
	}
	if err := s.sendCommit(ctx, req); err != nil && !errors.Is(err, kerr.UnknownTopicOrPartition) && !errors.Is(err, kerr.UnknownTopicID) {
		return err
	}
	for _, p := range sent {
		p.claim.Saved(p.replay.Feed, p.version)
		p.claim.Mu.Lock()
		p.replay.committedAt = time.Now()
		p.claim.Mu.Unlock()
	}
	return nil
}
