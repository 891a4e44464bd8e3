package deadletters

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/broker/internal/tombstones"
	"github.com/weir/weir/broker/ops"
)

func TestOnlyRecordsWithoutATombstoneCount(t *testing.T) {
	set := tombstones.Set{}
	purged := []int64{tombstones.Receipt(1, 5), tombstones.Receipt(1, 7)}
	if err := set.Add("id", tombstones.Record("id", tombstones.Purged, purged)); err != nil {
		t.Fatal(err)
	}
	stored := ops.Span{From: 5, To: 9}
	untouched := Partition{ID: 0, Stored: stored, Tombstones: set}
	p := Partition{ID: 1, Stored: stored, Tombstones: set}
	if n := Count(untouched, p); n != 6 {
		t.Errorf("the count is %d, want 6", n)
	}
	if p.Live() != (ops.Span{From: 6, To: 9}) || p.IsLive(7) || !p.IsLive(8) {
		t.Errorf("the live offsets are %+v, and 7 and 8 are live: %v, %v", p.Live(), p.IsLive(7), p.IsLive(8))
	}
}

func TestALockIsWaitedForOnlySoLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for freeAfter, want := range map[time.Duration]error{lockPatience / 2: nil, 2 * lockPatience: ops.ErrBusy} {
			began := time.Now()
			err := AwaitLock(func() (bool, error) {
				time.Sleep(time.Second)
				return time.Since(began) > freeAfter, nil
			})
			if !errors.Is(err, want) {
				t.Errorf("with a lock that is free after %v, got %v, want %v", freeAfter, err, want)
			}
		}
	})
}
