package kafka

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/progress"
)

const (
	// pollSize is the most records that are delivered between two looks at credit.
	pollSize = 1024

	// fetchMaxWait is how long the broker holds a fetch that finds nothing. A
	// partition that is resumed may have to wait that out.
	fetchMaxWait = 500 * time.Millisecond

	// briefWait is how long polling stands still for a claim that has enough
	// work for now. That is cheaper than a pause, which discards its prefetch.
	briefWait = fetchMaxWait / 2

	// farSeek is the length of a finished stretch that is jumped, not read.
	farSeek = 100_000

	// reportInterval is how often a partition that cannot be read on is logged.
	reportInterval = time.Minute
)

// The poller is the one goroutine that fetches. Changes to the set of claims
// run on it too, so a record can never reach a claim it was not fetched for.
type poller struct {
	s            *session
	size         fetchSize
	decompressor *decompressor
	claims       map[partitionID]*claim
	calls        chan func()
	stopped      chan struct{}
	msgs         []broker.Message
	ids          idWriter
	warned       time.Time
	polls        int64 // counts them

	mu        sync.Mutex
	interrupt context.CancelFunc
}

func newPoller(s *session, decompressor *decompressor) *poller {
	return &poller{
		s: s, decompressor: decompressor, claims: map[partitionID]*claim{},
		calls: make(chan func(), 1), stopped: make(chan struct{}), interrupt: func() {},
	}
}

// nudge makes the poller look at its calls and at credit again.
func (p *poller) nudge() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.interrupt()
}

// do runs fn between two polls and waits for it, unless polling has ended.
func (p *poller) do(fn func()) {
	done := make(chan struct{})
	select {
	case p.calls <- func() {
		fn()
		close(done)
	}:
		p.nudge()
	case <-p.stopped:
	}
	select {
	case <-done:
	case <-p.stopped:
	}
}

// run polls in rounds until ctx ends. A nudge ends a round, and one waiting call of do runs before the next.
func (p *poller) run(ctx context.Context) {
	defer close(p.stopped)
	for ctx.Err() == nil {
		round, interrupt := context.WithCancel(ctx)
		p.mu.Lock()
		p.interrupt = interrupt
		p.mu.Unlock()

		select {
		case call := <-p.calls:
			call()
		default:
			for round.Err() == nil {
				p.pollOnce(round)
			}
		}
		interrupt()
	}
}

// open starts a claim on a partition, and loses any earlier one on it.
func (p *poller) open(start claimStart) *claim {
	if old := p.claims[start.partitionID]; old != nil {
		p.remove([]*claim{old})
		p.s.lose([]*claim{old}, errors.New("the partition is read again from an earlier offset"))
	}
	c := newClaim(p.s, start)
	c.openedIn = p.polls
	p.claims[c.partitionID] = c
	p.s.mu.Lock()
	p.s.claims = append(p.s.claims, c)
	p.s.mu.Unlock()
	close(c.listed)
	p.s.tellForeign(c)
	p.s.commitSoon() // its first marker may have asked before it was listed
	return c
}

// remove stops delivering to claims. It also lifts their pauses, which the client would keep for the next
// claim.
func (p *poller) remove(claims []*claim) {
	partitions := map[string][]int32{}
	for _, c := range claims {
		delete(p.claims, c.partitionID)
		partitions[c.topic] = append(partitions[c.topic], c.partition)
	}
	p.s.client.ResumeFetchPartitions(partitions)
}

// pollOnce takes some records from the client and delivers them, or waits for credit.
func (p *poller) pollOnce(ctx context.Context) {
	if p.s.sub.Merge {
		p.reportReached()
	}
	if wait := p.regulate(); wait > 0 {
		pause.For(ctx, wait)
		return
	}
	pollCtx, cancel := context.WithTimeout(ctx, 2*fetchMaxWait)
	fetches := p.s.client.PollRecords(pollCtx, pollSize)
	cancel()
	p.decompressor.full.Store(false)

	var last *claim
	p.polls++
	fetches.EachPartition(func(part kgo.FetchTopicPartition) {
		last = p.claims[partitionID{part.Topic, part.Partition}]
		// A claim that was reopened during this poll reads from an earlier offset.
		if last != nil && len(part.Records) > 0 && last.openedIn != p.polls {
			p.deliver(last, &part.FetchPartition)
		}
		if part.Err != nil {
			p.fail(&part)
		}
	})
	if last != nil && fetches.NumRecords() == pollSize {
		last.midFetch = true
	}
	if settings := &p.s.broker.settings; settings.FetchMaxBytes == 0 {
		// A merge holds a fetch of each partition at once, so they share one fetch's size.
		parts := 1
		if p.s.sub.Merge {
			parts = max(1, len(p.claims))
		} else if p.s.pattern != nil {
			parts = patternParts
		}
		p.size.adjust(p.s.client, int64(settings.FetchMinBytes), int64(parts))
	}
}

// regulate pauses the claims that are out of credit and resumes the others. It
// returns how long to wait for credit instead of polling.
func (p *poller) regulate() (wait time.Duration) {
	var starved []*claim
	var resume map[string][]int32
	now := time.Now()
	for _, c := range p.claims {
		c.Mu.Lock()
		c.starved = !c.hasCredit(c.midFetch)
		isStarved := c.starved
		isBusy := c.LastCredit().Want < 2*c.Source.Unfinished()
		isCopying := c.LastCredit().Copying
		isCrowded := c.Source.TakeCrowding()
		c.Mu.Unlock()

		if isCrowded {
			c.Crowded()
		}
		if c.tooLarge != nil && now.Sub(c.reportedAt) > reportInterval {
			p.reportTooLarge(c)
		}
		if isStarved {
			starved = append(starved, c)
			if c.state == fetching {
				c.state = awaitingCredit
				c.starvedSince = now
			}
			// Its credit is likely to be back soon, so waiting costs less than a pause. But in a merge it waits for other claims' records.
			if (c.recoversFast && isBusy || isCopying) && c.state == awaitingCredit && !p.s.sub.Merge {
				wait = max(wait, briefWait-now.Sub(c.starvedSince))
			}
			continue
		}
		if c.state != fetching {
			c.recoversFast = now.Sub(c.starvedSince) < briefWait
		}
		if c.state == paused {
			resume = addPartition(resume, c)
			p.recoverRefusal(c)
		}
		c.state = fetching
	}
	if resume != nil {
		p.s.client.ResumeFetchPartitions(resume)
	}
	if len(starved) > 0 && len(starved) == len(p.claims) {
		return time.Hour // New credit ends the wait, and nothing needs a pause meanwhile.
	}
	if wait > 0 {
		return wait
	}
	p.pauseFetching(starved)
	return 0
}

// pauseFetching has the client stop fetching these partitions. It discards what it has buffered for them.
func (p *poller) pauseFetching(claims []*claim) {
	var partitions map[string][]int32
	for _, c := range claims {
		if c.state != paused {
			c.state = paused
			c.midFetch = false
			partitions = addPartition(partitions, c)
		}
	}
	if partitions != nil {
		p.s.client.PauseFetchPartitions(partitions)
	}
}

// recoverRefusal makes a resumed claim fetch again from where it is, if any batch was refused as too large
// meanwhile. The client drops a paused partition's error, and after that one error would never fetch the
// partition again.
func (p *poller) recoverRefusal(c *claim) {
	refusals := p.decompressor.refusals.Load()
	if refusals == c.refusals || c.tooLarge != nil {
		return
	}
	c.refusals = refusals
	c.Mu.Lock()
	next := c.Source.Next()
	fresh := c.Source.Fresh
	c.Mu.Unlock()
	if !fresh {
		p.seek(c, next)
	}
}

func (p *poller) reportTooLarge(c *claim) {
	c.reportedAt = time.Now()
	p.s.log.Error("a producer's batch opens to more than the limit, so its partition stands still; "+
		"raise the limit with --fetch-max-bytes, or pass over the batch with weir seek to next_offset",
		"topic", c.topic, "partition", c.partition, "offset", c.tooLarge.Offset, "next_offset", c.tooLarge.NextOffset, "limit_bytes", p.decompressor.batchLimit)
}

func addPartition(partitions map[string][]int32, c *claim) map[string][]int32 {
	if partitions == nil {
		partitions = map[string][]int32{}
	}
	partitions[c.topic] = append(partitions[c.topic], c.partition)
	return partitions
}

// deliver hands one partition's records to its claim. It then jumps over a long stretch that an earlier owner
// has finished.
func (p *poller) deliver(c *claim, part *kgo.FetchPartition) {
	c.midFetch = false
	first := part.Records[0].Offset

	c.Mu.Lock()
	wentBack := first < c.Source.Next()
	c.merge.stable = part.LastStableOffset
	c.Mu.Unlock()
	if wentBack {
		p.rewind(c, first)
		return
	}
	c.Observe(c.Source, min(part.LogStartOffset, first), part.HighWatermark)

	for records := range slices.Chunk(part.Records, pollSize) {
		p.deliverRecords(c, records)
	}
	clear(p.msgs[:min(cap(p.msgs), len(part.Records))])
	c.Mu.Lock()
	next := c.Source.Next()
	wanted := c.Source.Wanted()
	jump := wanted-next >= farSeek
	if jump {
		c.Source.SkipTo(wanted)
		c.Source.Changed()
	}
	c.Mu.Unlock()
	if jump {
		p.seek(c, wanted)
	}
}

// deliverRecords delivers those of the records that are messages, and are not finished yet.
func (p *poller) deliverRecords(c *claim, records []*kgo.Record) {
	c.Mu.Lock()
	c.Source.Fresh = false
	for _, r := range records {
		c.epoch = max(c.epoch, r.LeaderEpoch)
		if r.Attrs.IsControl() {
			c.Source.SkipTo(r.Offset + 1)
		} else if c.Source.Read(r.Offset) {
			p.msgs = append(p.msgs, messageOf(r, p.ids.next(c.idPrefix, r)))
		}
		r.Recycle()
	}
	c.Source.Changed()
	c.ReportBacklog()
	c.Mu.Unlock()

	c.Deliver(p.msgs)
	p.msgs = p.msgs[:0]
}

// skipEmptiedLog moves a claim to the end of a log that has no records left, unless
// the client may still hold some that it fetched in time.
func (p *poller) skipEmptiedLog(c *claim, end int64) {
	if p.claims[c.partitionID] == c && p.s.client.BufferedFetchRecords() == 0 && c.Observe(c.Source, end, end) {
		p.seek(c, end)
	}
}

// seek has the client fetch a claim's partition from an offset.
func (p *poller) seek(c *claim, offset int64) {
	p.s.client.SetOffsets(map[string]map[int32]kgo.EpochOffset{c.topic: {c.partition: {Epoch: -1, Offset: offset}}})
}

// rewind replaces a claim whose log has been truncated. The offsets from there on now name other records, so
// nothing that the old claim knows of them holds.
func (p *poller) rewind(old *claim, to int64) {
	old.Mu.Lock()
	position := min(to, old.Source.Position())
	next := old.Source.Next()
	old.Mu.Unlock()
	p.s.log.Error("the broker's log is shorter than it was; records past its end are gone, and their offsets will be used again",
		"topic", old.topic, "partition", old.partition, "was", next, "is", to)

	siblings := p.loseWithSiblings(old)
	c := p.open(claimStart{partitionID: old.partitionID, saved: progress.Snapshot{Position: position}, epoch: -1})
	p.seek(c, position)
	p.reopen(siblings)
}

// fail deals with an error that a poll has brought.
func (p *poller) fail(part *kgo.FetchTopicPartition) {
	err := part.Err
	if loss, ok := errors.AsType[*kgo.ErrDataLoss](err); ok {
		if c := p.claims[partitionID{loss.Topic, loss.Partition}]; c != nil {
			p.rewind(c, loss.ResetTo)
		}
		return
	}
	if tooLarge, ok := errors.AsType[*kgo.ErrDecompressTooLarge](err); ok {
		if c := p.claims[partitionID{part.Topic, part.Partition}]; c != nil {
			c.tooLarge = tooLarge
			p.reportTooLarge(c)
		}
		return
	}
	_, ofGroup := errors.AsType[*kgo.ErrGroupSession](err)
	switch {
	case errors.Is(err, context.DeadlineExceeded) && part.Topic == "":
		if len(p.claims) > 0 {
			p.s.sink.EmptyPoll()
		}
	case ofGroup, errors.Is(err, errFetchFull), errors.Is(err, context.Canceled), errors.Is(err, kgo.ErrClientClosed), p.s.noticeGone(err):
	case time.Since(p.warned) > 10*time.Second:
		p.warned = time.Now()
		p.s.log.Warn("cannot fetch; weir will try again", "topic", part.Topic, "partition", part.Partition, "error", err)
	}
}
