package merge_test

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/weir/weir/internal/merge"
	"github.com/weir/weir/internal/verify/testkit"
)

// A flaw is a way to misuse a Merger, which the checks must catch.
type flaw string

const (
	sound        flaw = ""
	staleEnds    flaw = "it takes the end that it has read to for the log's end"
	noLookahead  flaw = "it looks at only one message of each feed"
	smallWindow  flaw = "it stops reading short of the lookahead"
	noMarkerNews flaw = "it does not tell of positions that have no message"
)

const lookahead = 12

// A world is logs that are written while a reader with a small buffer merges them.
type world struct {
	r      *rand.Rand
	flaw   flaw
	merger *merge.Merger

	logs  [][]*merge.Item // nil stands for a transaction's marker, or a record that compaction has removed
	read  []int
	asked []bool

	clock     int64
	written   map[uint64]int64 // by key; a message's Offset counts those of its key
	released  map[uint64]int64
	lastStamp map[uint64]int64
	err       error
}

// write appends a message to one of the first feeds. Its timestamp is later than the last of its key, and may
// be a little ahead of those that follow in its feed.
func (w *world) write(feeds int) {
	feed, key := w.r.IntN(feeds), uint64(w.clock/40)+w.r.Uint64N(3)
	w.clock += 10
	w.lastStamp[key] = max(w.lastStamp[key]+1, w.clock+w.r.Int64N(40))
	item := &merge.Item{Feed: feed, Position: int64(len(w.logs[feed])), Key: key, Stamp: w.lastStamp[key]}
	item.Message.Offset = w.written[key]
	w.written[key]++
	w.logs[feed] = append(w.logs[feed], item)
	if w.r.IntN(4) == 0 {
		w.logs[feed] = append(w.logs[feed], nil)
	}
}

// fetch reads a few records of a feed, if its window has room.
func (w *world) fetch(feed int) {
	window := 2 * lookahead
	if w.flaw == smallWindow {
		window = lookahead - 1
	}
	log := w.logs[feed]
	for n := w.r.IntN(8); n > 0 && w.read[feed] < len(log) && w.merger.Waiting(feed).Messages < window; n-- {
		if item := log[w.read[feed]]; item != nil {
			w.merger.Add(*item)
		}
		w.read[feed]++
	}
	if w.flaw != noMarkerNews {
		w.merger.Reached(feed, int64(w.read[feed]), int64(len(log)))
	}
}

// step lets the reader or the broker do one thing, and then releases what may go.
func (w *world) step() {
	feed := w.r.IntN(len(w.logs))
	switch {
	case w.r.IntN(3) > 0:
		w.fetch(feed)
	case w.asked[feed] && w.flaw == staleEnds:
		w.asked[feed] = false
		w.merger.Answer(feed, int64(w.read[feed]))
	case w.asked[feed]:
		w.asked[feed] = false
		w.merger.Answer(feed, int64(len(w.logs[feed])))
	}
	size := merge.Size{Messages: lookahead, Bytes: math.MaxInt}
	if w.flaw == noLookahead {
		size.Messages = 1
	}
	w.merger.Release(size, func(item *merge.Item) {
		if due := w.released[item.Key]; item.Message.Offset != due {
			w.err = fmt.Errorf("message %d of key %d came when %d was due", item.Message.Offset, item.Key, due)
		}
		w.released[item.Key]++
	})
	for _, feed := range w.merger.Ask() {
		w.asked[feed] = true
	}
}

var errStandstill = errors.New("messages are left")

// simulate merges a backlog and then live traffic. In some runs the last feeds stay empty.
func simulate(seed uint64, f flaw) error {
	r := rand.New(rand.NewPCG(seed, 0))
	n := 1 + r.IntN(4)
	w := &world{
		r: r, flaw: f, merger: merge.New(n), logs: make([][]*merge.Item, n), read: make([]int, n), asked: make([]bool, n),
		written: map[uint64]int64{}, released: map[uint64]int64{}, lastStamp: map[uint64]int64{},
	}
	for range r.IntN(300) {
		w.write(n)
	}
	busy := 1 + r.IntN(n)
	for range 600 {
		if r.IntN(3) == 0 {
			w.write(busy)
		}
		w.step()
	}
	for range 2000 {
		w.step()
	}
	for key, written := range w.written {
		if w.released[key] != written {
			return errStandstill
		}
	}
	return w.err
}

func TestEachKeyComesInOrderAndNothingIsLeft(t *testing.T) {
	t.Parallel()
	for seed := range uint64(1000) {
		if err := simulate(seed, sound); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
	}
}

func TestFlawsAreCaught(t *testing.T) {
	t.Parallel()
	for f, standsStill := range map[flaw]bool{staleEnds: false, noLookahead: false, smallWindow: true, noMarkerNews: true} {
		var err error
		for seed := uint64(0); seed < 100 && err == nil; seed++ {
			err = simulate(seed, f)
		}
		if err == nil || errors.Is(err, errStandstill) != standsStill {
			t.Errorf("%s, and the result is: %v", f, err)
		}
	}
}

// released returns what may go, as FEED@STAMP.
func released(m *merge.Merger) string {
	var names []string
	m.Release(merge.Size{Messages: 100, Bytes: math.MaxInt}, func(item *merge.Item) {
		names = append(names, fmt.Sprintf("%d@%d", item.Feed, item.Stamp))
	})
	return strings.Join(names, " ")
}

func TestTiesGoToTheEarlierFeedAndAFeedKeepsItsOrder(t *testing.T) {
	m := merge.New(2)
	m.Add(merge.Item{Feed: 1, Position: 0, Stamp: 5})
	m.Add(merge.Item{Feed: 1, Position: 1, Stamp: 1})
	m.Add(merge.Item{Feed: 0, Position: 0, Stamp: 5})
	testkit.Equal(t, "before the ends are known", released(m), "")
	m.CaughtUp()
	testkit.Equal(t, "after", released(m), "0@5 1@5 1@1")
}

func TestTimestampInTheFutureDoesNotWaitForNewMessages(t *testing.T) {
	m := merge.New(2)
	m.Add(merge.Item{Feed: 0, Position: 0, Key: 1, Stamp: 1e9})
	testkit.Equal(t, "asked", fmt.Sprint(m.Ask()), "[1]")
	m.Add(merge.Item{Feed: 0, Position: 1, Key: 2, Stamp: 7})
	m.Answer(1, 0)
	testkit.Equal(t, "released", released(m), "0@1000000000")
	testkit.Equal(t, "awaited", m.Awaited(merge.Size{Messages: 1, Bytes: 1}), 1)
}

func TestCrowdedFeedCountsAsFullUnlessItIsEmpty(t *testing.T) {
	m := merge.New(2)
	m.Add(merge.Item{Feed: 0, Stamp: 1})
	m.Crowded(1)
	testkit.Equal(t, "while it is empty", released(m), "")
	m.Add(merge.Item{Feed: 1, Stamp: 2})
	m.Crowded(1)
	testkit.Equal(t, "with a later message", released(m), "0@1")
}
