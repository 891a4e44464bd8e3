package logclaim

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/progress"
)

func TestRoomFollowsCredit(t *testing.T) {
	for _, c := range []struct {
		name   string
		credit broker.Credit
		held   int
		source Room
		retry  int
	}{
		{"an empty claim", broker.Credit{Want: 10, Max: 80}, 0, Room{10, 80}, 10},
		{"enough for now", broker.Credit{Want: 4, Max: 80}, 6, Room{0, 74}, 4},
		{"more wanted than fits", broker.Credit{Want: 100, Max: 80}, 70, Room{10, 10}, 0},
		{"past the limit", broker.Credit{Want: 10, Max: 80}, 90, Room{}, 0},
		{"a pause", broker.Credit{Max: 80}, 0, Room{0, 80}, 0},
		{"a small buffer has room for one replay", broker.Credit{Want: 1, Max: 2}, 0, Room{1, 2}, 1},
		{"a large buffer bounds the replays", broker.Credit{Want: 1, Max: 1 << 20}, 0, Room{1, 1 << 20}, maxRetryWindow},
	} {
		if got := SourceRoom(c.credit, c.held); got != c.source {
			t.Errorf("%s: the source's room is %+v, want %+v", c.name, got, c.source)
		}
		if got := RetryRoom(c.credit, c.held); got != c.retry {
			t.Errorf("%s: the retry feed's room is %d, want %d", c.name, got, c.retry)
		}
	}
}

// A recorder is the Consumer's side of a claim, as far as these tests need one.
type recorder struct {
	broker.Sink
	broker.Claim
	backlog, missed int64
	replays         []int64 // their receipts
	crowded         bool
}

func (r *recorder) Open(broker.ClaimInfo, broker.Source) broker.Claim { return r }
func (r *recorder) Backlog(n int64)                                   { r.backlog = n }
func (r *recorder) Missed(_ string, _ int32, n int64)                 { r.missed += n }

func (r *recorder) Crowded() { r.crowded = true }

func (r *recorder) DeliverReplays(msgs []broker.Message) {
	for _, m := range msgs {
		r.replays = append(r.replays, m.Receipt)
	}
}

func openClaim() (*Claim, *recorder) {
	c := &Claim{Source: NewFeed(progress.Snapshot{}, 0), Retry: NewFeed(progress.Snapshot{}, 0)}
	r := new(recorder)
	c.Open(r, "orders", 0, Hooks{OnCredit: func() {}, OnMarker: func() {}, FindReplays: func(context.Context) error { return nil }})
	return c, r
}

func TestAReceiptSettlesOnlyItsOwnFeed(t *testing.T) {
	c, _ := openClaim()
	c.Source.Read(0)
	c.Retry.Read(0)
	c.Settle([]int64{RetryReceipt(0)})
	if c.Source.Position() != 0 || c.Retry.Position() != 1 || !c.Retry.Unsaved() {
		t.Errorf("the positions are %d and %d, want 0 and an unsaved 1", c.Source.Position(), c.Retry.Position())
	}
}

func TestDeletedMessagesAreMissedUnlessTheFeedIsFresh(t *testing.T) {
	c, r := openClaim()
	c.Source.Fresh = true
	c.Observe(c.Retry, UnknownStart, 2)
	c.Observe(c.Source, UnknownStart, 10)
	c.Observe(c.Source, 3, 10)
	if r.missed != 0 {
		t.Errorf("a fresh feed missed %d", r.missed)
	}
	skipped := c.Observe(c.Source, 7, 10)
	if !skipped || r.missed != 4 || r.backlog != 5 {
		t.Errorf("skipped %v, missed %d, backlog %d; want true, 4 and 5", skipped, r.missed, r.backlog)
	}
}

func TestMarkWaitsForASaveThatHasTheMarker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := openClaim()
		before := c.Source.Version()
		returned := make(chan struct{})
		go func() {
			c.Mark(t.Context(), []byte("m"))
			close(returned)
		}()
		synctest.Wait()
		c.Saved(c.Source, before)
		c.Saved(c.Retry, before+1)
		synctest.Wait()
		select {
		case <-returned:
			t.Fatal("Mark returned before its marker was saved")
		default:
		}
		c.Saved(c.Source, c.Source.Version())
		<-returned
	})
}

func TestCrowdingIsNewOnceAndEndsWhenMessagesAreSettled(t *testing.T) {
	c, r := openClaim()
	var receipts []int64
	for offset := int64(0); c.Source.CanTrack(1, 64); offset += 1000 {
		c.Source.Read(offset)
		receipts = append(receipts, offset)
	}
	c.ReportCrowding()
	if first, second := c.Source.TakeCrowding(), c.Source.TakeCrowding(); !first || second || !r.crowded {
		t.Errorf("the crowding was new: %v, and then %v; it was reported: %v", first, second, r.crowded)
	}
	c.Settle(receipts)
	if !c.Source.CanTrack(1, 64) {
		t.Error("the feed has no room after all its messages were settled")
	}
}

// awaitReplays starts a call of AwaitReplays. The function that it returns reports whether that has returned.
func awaitReplays(t *testing.T, c *Claim) (returned func() bool) {
	var done atomic.Bool
	go func() {
		c.AwaitReplays(t.Context())
		done.Store(true)
	}()
	return func() bool {
		synctest.Wait()
		return done.Load()
	}
}

func TestAwaitReplaysWaitsOnlyForThoseThatWereStored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, r := openClaim()
		c.Observe(c.Retry, 0, 2)
		returned := awaitReplays(t, c)
		synctest.Wait()
		c.Observe(c.Retry, 0, 10)
		c.DeliverRetry(c.Retry, []broker.Message{{Receipt: 0}}, 1)
		if returned() {
			t.Fatal("it returned before the second replay")
		}
		c.ReportCrowding()
		if !r.crowded {
			t.Error("a full window of replays holds up the claim, and that is not reported")
		}
		c.DeliverRetry(c.Retry, []broker.Message{{Receipt: 1}}, 2)
		if !returned() || !slices.Equal(r.replays, []int64{RetryReceipt(0), RetryReceipt(1)}) {
			t.Errorf("it returned: %v, with the receipts %v", returned(), r.replays)
		}
	})
}

func TestAwaitReplaysGivesUpOnThoseThatCannotBeRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := openClaim()
		c.Observe(c.Retry, 0, 2)
		c.RetryFailed()
		returned := awaitReplays(t, c)
		if returned() {
			t.Fatal("it gave up for an earlier failure")
		}
		c.RetryFailed()
		if !returned() {
			t.Error("it still waits")
		}
	})
}
