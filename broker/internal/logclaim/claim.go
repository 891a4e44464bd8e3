// Package logclaim is the driver's side of a claim on a partition of a log.
//
// Such a claim has two feeds. The source feed is the partition itself. The retry feed is the same
// partition of the group's retry topic, through which dead letters are replayed. Both are delivered
// under the one claim, so a replayed message keeps to its key's lane.
//
// A broker that commits offsets, as Kafka and RocketMQ do, uses Claim: its driver only fetches and
// commits. One that acknowledges single entries, as Pulsar does, has no offsets to track, and takes
// only its credit from here, with SourceRoom and RetryRoom.
package logclaim

import (
	"context"
	"math"
	"sync"

	"github.com/weir/weir/broker"
)

// retryReceipts is added to the offsets of the retry feed. A receipt of the source feed is its offset.
const retryReceipts = 1 << 62

// RetryReceipt returns the receipt of the message at an offset of the retry feed.
func RetryReceipt(offset int64) int64 { return retryReceipts + offset }

// Hooks are the claim's calls to its driver. Only FindReplays and FindEnd may block.
type Hooks struct {
	// OnCredit is called with the lock held, after each new credit.
	OnCredit func()

	// OnMarker is called when a new marker waits to be saved.
	OnMarker func()

	// FindReplays asks the broker at once for the retry feed and its End, and has the driver deliver up to there.
	FindReplays func(ctx context.Context) error

	// FindEnd is broker.MergeSource's End. Only a driver that merges needs it.
	FindEnd func(ctx context.Context) (int64, error)
}

// A Claim implements broker.Source on two feeds. A driver sets Source, and Retry, Marker and Parking if
// there are any, and then calls Open. The embedded broker.Claim is the Consumer's side, to which it delivers.
type Claim struct {
	broker.Claim

	sink      broker.Sink
	topic     string
	partition int32
	hooks     Hooks
	opened    chan struct{} // is closed once the embedded Claim is set

	Parking broker.ParkingLog

	// Mu guards the fields below, and the feeds. It must not be held during Deliver.
	Mu     sync.Mutex
	Source *Feed
	Retry  *Feed  // nil while there is no retry topic
	Marker []byte // is saved with the source's progress

	credit        broker.Credit
	markerVersion uint64        // the source's version that first had the marker
	markerSaved   chan struct{} // is closed, and set to nil, once that version is saved
	replays       replayWait
}

// Open starts the claim at the sink.
func (c *Claim) Open(sink broker.Sink, topic string, partition int32, hooks Hooks) {
	c.sink = sink
	c.topic = topic
	c.partition = partition
	c.hooks = hooks
	c.opened = make(chan struct{})
	c.Claim = sink.Open(broker.ClaimInfo{Topic: topic, Partition: partition, KeepsMarker: true, Marker: c.Marker, Parking: c.Parking}, c)
	close(c.opened)
}

// Mark implements broker.Source. The marker is stored as a part of the source's progress, so this
// has the driver save that at once, and returns when it has.
func (c *Claim) Mark(ctx context.Context, marker []byte) {
	saved := make(chan struct{})
	c.Mu.Lock()
	c.Marker = marker
	c.Source.Changed()
	c.markerVersion = c.Source.version
	c.markerSaved = saved
	c.Mu.Unlock()

	c.hooks.OnMarker()
	select {
	case <-saved:
	case <-ctx.Done():
	}
}

// End implements broker.MergeSource.
func (c *Claim) End(ctx context.Context) (int64, error) { return c.hooks.FindEnd(ctx) }

// Settle implements broker.Source.
func (c *Claim) Settle(receipts []int64) {
	c.Mu.Lock()
	defer c.Mu.Unlock()
	source := c.Source.Ledger
	for _, receipt := range receipts {
		if receipt < retryReceipts {
			source.Finish(receipt)
			continue
		}
		c.Retry.Finish(receipt - retryReceipts)
		c.Retry.Changed()
	}
	c.Source.Changed()
}

// Credit implements broker.Source.
func (c *Claim) Credit(credit broker.Credit) {
	c.Mu.Lock()
	defer c.Mu.Unlock()
	c.credit = credit
	c.hooks.OnCredit()
}

// LastCredit returns the latest credit. The caller holds the lock.
func (c *Claim) LastCredit() broker.Credit { return c.credit }

// SourceRoom returns the room of the source feed. The caller holds the lock.
func (c *Claim) SourceRoom() Room { return SourceRoom(c.credit, c.Source.Unfinished()) }

// RetryRoom returns the room of the retry feed, which must exist. The caller holds the lock.
func (c *Claim) RetryRoom() int { return RetryRoom(c.credit, c.Retry.Unfinished()) }

// ReportCrowding tells the Consumer if the claim stands still for a limit of the driver's: its saved progress
// is full, or it waits for replays that have no room. A driver calls it at short intervals. It takes the lock.
func (c *Claim) ReportCrowding() {
	c.Mu.Lock()
	crowded := c.Source.IsCrowded() || c.replaysHoldUpClaim()
	c.Mu.Unlock()
	if crowded {
		c.Crowded()
	}
}

// Saved records that the broker has stored a version of a feed. It takes the lock.
func (c *Claim) Saved(f *Feed, version uint64) {
	c.Mu.Lock()
	defer c.Mu.Unlock()
	f.saved = version
	if f == c.Source && c.markerSaved != nil && version >= c.markerVersion {
		close(c.markerSaved)
		c.markerSaved = nil
	}
}

// ReportBacklog tells the Consumer how many messages both feeds have still to read. The caller holds the lock.
func (c *Claim) ReportBacklog() {
	n := c.Source.Unread(c.Source.End)
	if c.Retry != nil {
		n += c.Retry.Unread(c.Retry.End)
	}
	c.Backlog(n)
}

// UnknownStart is the start for a call of Observe that knows only where the log ends.
const UnknownStart = -1

// Observe records where a feed's log now starts and ends. If retention has deleted messages that the
// feed had not read, it moves the feed past them, counts them as missed, and returns true. It takes the lock.
func (c *Claim) Observe(f *Feed, start, end int64) (skipped bool) {
	c.Mu.Lock()
	var missed int64
	skipped = start > f.Next()
	if skipped {
		before := f.Unread(math.MaxInt64)
		f.SkipTo(start)
		f.Changed()
		if !f.Fresh {
			missed = before - f.Unread(math.MaxInt64)
		}
	}
	if start >= 0 {
		f.Fresh = false
	}
	f.End = max(f.End, end)
	c.ReportBacklog()
	c.Mu.Unlock()

	if missed > 0 {
		c.sink.Missed(c.topic, c.partition, missed)
	}
	return skipped
}
