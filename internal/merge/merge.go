// Package merge puts the messages of several logs into one order, in which each key's oldest timestamp comes first.
// Like the scheduler it is a pure state machine, with no clock or I/O.
//
// A feed is one log: partition N of one topic. A key's messages keep their order within a feed, whatever their
// timestamps. Between feeds, equal timestamps go to the feed with the lower number.
//
// A message is released once no other feed can have an older one of its key. Either of two things shows that:
//
//   - The other feed has been read up to where it ended after the message was stored. This needs no clock, and it
//     is why an empty feed holds up nothing. The Merger has the caller ask the broker for that end.
//   - The other feed has a full lookahead of messages, and none that could go is older. This is how a backlog of
//     any length passes through a small buffer. It trusts that no timestamp is further out of place than that.
//
// So a message waits only for a feed that is short of its lookahead. As long as the caller reads on in such a
// feed, the merge cannot deadlock.
package merge

import (
	"cmp"
	"container/heap"
	"slices"

	"github.com/weir/weir/broker"
)

// A Size is an amount of messages.
type Size struct{ Messages, Bytes int }

// Reaches reports whether s is at least limit, by count or by bytes.
func (s Size) Reaches(limit Size) bool { return s.Messages >= limit.Messages || s.Bytes >= limit.Bytes }

// An Item is a message of a feed.
type Item struct {
	Feed     int
	Position int64  // rises within its feed, with gaps
	Key      uint64 // messages with the same one are ordered
	Stamp    int64
	Message  broker.Message
}

// A Merger holds the messages that cannot be released yet.
type Merger struct {
	feeds []feed

	// chains has the waiting messages of each key in each feed, and firsts the first message of each chain.
	chains map[chainID]chain
	firsts oldestFirst

	// newlyCovered says that a feed has reached an end since the last Release.
	newlyCovered bool
}

type feed struct {
	waiting Size
	crowded bool // it can deliver no more until some of its messages are finished

	next   int64 // all its messages before this position have been added
	stable int64 // all its messages before this position are known to be stored for good
	added  int64 // the position after its last message

	// covered has a position for each feed. This feed has delivered all that was stored before the messages below that.
	covered []int64

	question *question // nil unless one is open
}

// A question asks where a feed ends.
type question struct {
	covers   []int64 // each feed's stable when it was asked
	answered bool
	end      int64
}

type chainID struct {
	feed int
	key  uint64
}

type chain struct{ first, last *node }

type node struct {
	Item
	next *node // in its chain
}

// New returns a Merger of n feeds.
func New(n int) *Merger {
	m := &Merger{feeds: make([]feed, n), chains: map[chainID]chain{}}
	for i := range m.feeds {
		m.feeds[i].covered = make([]int64, n)
	}
	return m
}

// Add takes a feed's next message, and keeps its memory.
func (m *Merger) Add(item Item) {
	f := &m.feeds[item.Feed]
	f.waiting.Messages++
	f.waiting.Bytes += item.Message.Size()
	f.crowded = false
	f.added = item.Position + 1

	n := &node{Item: item}
	id := chainID{item.Feed, item.Key}
	c, exists := m.chains[id]
	if exists {
		c.last.next = n
	} else {
		c.first = n
		heap.Push(&m.firsts, n)
	}
	c.last = n
	m.chains[id] = c
	m.Reached(item.Feed, f.added, f.added)
}

// Reached records that a feed has no more messages before next, and that those before stable are stored for good.
func (m *Merger) Reached(feed int, next, stable int64) {
	f := &m.feeds[feed]
	f.next = max(f.next, next)
	f.stable = max(f.stable, stable)
	if q := f.question; q != nil && q.answered && f.next >= q.end {
		m.cover(f, q.covers)
		f.question = nil
	}
}

func (m *Merger) cover(f *feed, covers []int64) {
	for i, position := range covers {
		f.covered[i] = max(f.covered[i], position)
	}
	m.newlyCovered = true
}

// Crowded records that a feed can deliver no more until some of its messages are finished. Those that it has then
// count as its lookahead.
func (m *Merger) Crowded(feed int) { m.feeds[feed].crowded = true }

// Ask returns the feeds whose ends are needed now. The caller must ask the broker after this call, and give
// each result to Answer.
func (m *Merger) Ask() (feeds []int) {
	for j := range m.feeds {
		if f := &m.feeds[j]; f.question == nil && m.leavesUncovered(j) {
			f.question = &question{covers: m.stables()}
			feeds = append(feeds, j)
		}
	}
	return feeds
}

// leavesUncovered reports whether another feed has a waiting message that feed j does not cover.
func (m *Merger) leavesUncovered(j int) bool {
	for i := range m.feeds {
		if f := &m.feeds[i]; i != j && f.waiting.Messages > 0 && f.added > m.feeds[j].covered[i] {
			return true
		}
	}
	return false
}

func (m *Merger) stables() []int64 {
	positions := make([]int64, len(m.feeds))
	for i := range m.feeds {
		positions[i] = m.feeds[i].stable
	}
	return positions
}

// Answer records where a feed that was asked ends.
func (m *Merger) Answer(feed int, end int64) {
	q := m.feeds[feed].question
	q.answered = true
	q.end = end
	m.Reached(feed, 0, 0)
}

// CaughtUp records that every feed has delivered all that it has, so that the waiting messages can go.
func (m *Merger) CaughtUp() {
	for i := range m.feeds {
		m.cover(&m.feeds[i], m.stables())
	}
}

// Release calls each for the messages that may go now, in their order, and forgets them. lookahead must be above zero.
func (m *Merger) Release(lookahead Size, each func(*Item)) {
	for len(m.firsts) > 0 && m.blocker(m.firsts[0], lookahead) < 0 {
		m.release(heap.Pop(&m.firsts).(*node), each)
	}
	if m.newlyCovered {
		m.newlyCovered = false
		m.releaseCovered(each)
	}
}

// releaseCovered releases the messages that all other feeds cover, unless an older one of their key stays. Without
// it, a timestamp in the future would wait for as long as new messages keep coming.
func (m *Merger) releaseCovered(each func(*Item)) {
	var staying oldestFirst
	held := map[uint64]bool{}
	for len(m.firsts) > 0 {
		n := heap.Pop(&m.firsts).(*node)
		if !held[n.Key] && m.isCovered(n) {
			m.release(n, each)
			continue
		}
		held[n.Key] = true
		staying = append(staying, n)
	}
	m.firsts = staying
	heap.Init(&m.firsts)
}

// release hands over a message that has been taken from firsts.
func (m *Merger) release(n *node, each func(*Item)) {
	id := chainID{n.Feed, n.Key}
	if n.next == nil {
		delete(m.chains, id)
	} else {
		m.chains[id] = chain{n.next, m.chains[id].last}
		heap.Push(&m.firsts, n.next)
	}
	f := &m.feeds[n.Feed]
	f.waiting.Messages--
	f.waiting.Bytes -= n.Message.Size()
	each(&n.Item)
}

// isCovered reports whether all other feeds have delivered what was stored before n.
func (m *Merger) isCovered(n *node) bool {
	for j := range m.feeds {
		if j != n.Feed && n.Position >= m.feeds[j].covered[n.Feed] {
			return false
		}
	}
	return true
}

// blocker returns a feed that the oldest message waits for, or -1.
func (m *Merger) blocker(oldest *node, lookahead Size) int {
	for j := range m.feeds {
		f := &m.feeds[j]
		hasLookahead := f.waiting.Reaches(lookahead) || f.crowded && f.waiting.Messages > 0
		if j != oldest.Feed && oldest.Position >= f.covered[oldest.Feed] && !hasLookahead {
			return j
		}
	}
	return -1
}

// Awaited returns a feed that the waiting messages wait for, or -1 if there is none.
func (m *Merger) Awaited(lookahead Size) int {
	if len(m.firsts) == 0 {
		return -1
	}
	return m.blocker(m.firsts[0], lookahead)
}

// Waiting returns how much of a feed has been added and not released.
func (m *Merger) Waiting(feed int) Size { return m.feeds[feed].waiting }

// oldestFirst implements heap.Interface.
type oldestFirst []*node

func (h oldestFirst) Len() int      { return len(h) }
func (h oldestFirst) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *oldestFirst) Push(n any)   { *h = append(*h, n.(*node)) }

func (h oldestFirst) Less(i, j int) bool {
	a, b := h[i], h[j]
	return cmp.Or(cmp.Compare(a.Stamp, b.Stamp), cmp.Compare(a.Feed, b.Feed), cmp.Compare(a.Position, b.Position)) < 0
}

func (h *oldestFirst) Pop() any {
	last := len(*h) - 1
	n := (*h)[last]
	*h = slices.Delete(*h, last, last+1)
	return n
}
