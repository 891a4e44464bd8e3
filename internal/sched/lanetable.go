package sched

import "math/bits"

// minBuckets is the size at which a laneTable starts.
const minBuckets = 16

// A laneTable finds a partition's lanes by their ids. Nearly every message adds a lane and removes it again,
// which in a map is a fifth of the scheduler's work. Here the lanes of a bucket are linked to each other.
type laneTable struct {
	buckets []*lane // a power of two, and no fewer than count
	count   int

	// multiplier is odd and random, so that no producer can choose keys which share a bucket.
	multiplier uint64
}

func newLaneTable(seed uint64) laneTable {
	return laneTable{buckets: make([]*lane, minBuckets), multiplier: seed | 1}
}

func (t *laneTable) len() int { return t.count }

// bucketOf returns the link to the first lane of an id's bucket.
func (t *laneTable) bucketOf(id LaneID) **lane {
	index, _ := bits.Mul64(uint64(id)*t.multiplier, uint64(len(t.buckets)))
	return &t.buckets[index]
}

// get returns the lane with this id, or nil.
func (t *laneTable) get(id LaneID) *lane {
	l := *t.bucketOf(id)
	for l != nil && l.id != id {
		l = l.nextInBucket
	}
	return l
}

// add puts in a lane whose id is not there yet.
func (t *laneTable) add(l *lane) {
	if t.count == len(t.buckets) {
		t.grow()
	}
	t.link(l)
	t.count++
}

func (t *laneTable) link(l *lane) {
	bucket := t.bucketOf(l.id)
	l.nextInBucket = *bucket
	*bucket = l
}

// grow makes the table four times as large, which keeps most buckets to one lane.
func (t *laneTable) grow() {
	old := *t
	t.buckets = make([]*lane, 4*len(old.buckets))
	for l := range old.all {
		t.link(l)
	}
}

// remove takes a lane out, and reports whether it was there.
func (t *laneTable) remove(l *lane) bool {
	link := t.bucketOf(l.id)
	for *link != l {
		if *link == nil {
			return false
		}
		link = &(*link).nextInBucket
	}
	*link = l.nextInBucket
	l.nextInBucket = nil
	t.count--
	return true
}

// all yields the lanes, in no useful order.
func (t *laneTable) all(yield func(*lane) bool) {
	for _, l := range t.buckets {
		for l != nil {
			next := l.nextInBucket // since grow links the lane elsewhere
			if !yield(l) {
				return
			}
			l = next
		}
	}
}
