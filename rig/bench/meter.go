package main

import (
	"cmp"
	"errors"
	"log"
	"sync"
	"sync/atomic"
	"time"
)

// slowCall is what one call in a hundred takes, with Tail.
const slowCall = 500 * time.Millisecond

// A meter is every contender's handler. It checks key order and completeness,
// and times the span from the first message to the last.
type meter struct {
	trial
	stop func()

	begin      sync.Once
	start, end time.Time
	next       []atomic.Uint32 // of each key
	seen       []bool
	handled    atomic.Int64
	disorder   atomic.Bool

	// These are for Idle.
	arrived   chan time.Time
	latencies []time.Duration
}

func newMeter(t trial, stop func()) *meter {
	m := &meter{trial: t, stop: stop, next: make([]atomic.Uint32, t.keys())}
	if t.Unordered {
		m.seen = make([]bool, t.Messages)
	}
	return m
}

// timed is how many messages are timed.
func (t *trial) timed() int { return cmp.Or(t.Sample, t.Messages) }

// goal is how many of those reach the handler.
func (t *trial) goal() int {
	if t.Filter {
		return t.timed() / 2
	}
	return t.timed()
}

// delay is the same for a message whoever handles it.
func (t *trial) delay(index uint32) time.Duration {
	if t.Tail && index*2654435761>>8%100 == 0 {
		return slowCall
	}
	return t.Sleep
}

func (m *meter) handle(value []byte) {
	m.begin.Do(func() { m.start = time.Now() })
	if m.Idle {
		m.arrived <- time.Now()
	}
	s := stampOf(value)
	switch {
	case m.Filter:
		s = stampOfOrder(value)
		if s.key%2 != 0 {
			log.Fatal("a message has passed that the filter should drop")
		}
	case m.Format != "", m.KeyInBody:
		s = stampOfOrder(value)
	case m.JSON:
		var err error
		s, err = decodeOrder(value)
		if err != nil {
			log.Fatalf("a message is not the order that was published: %v", err)
		}
	}
	if m.Sleep > 0 {
		time.Sleep(m.delay(s.index))
	}
	if m.next[s.key].Add(1) != s.seq+1 {
		m.disorder.Store(true)
	}
	if m.Unordered {
		m.seen[s.index] = true
	}
	if m.handled.Add(1) == int64(m.goal()) {
		m.end = time.Now()
		m.stop()
	}
}

// verdict needs no list of an ordered contender's messages: with each key's in order and none twice, their number shows that all came.
func (m *meter) verdict() error {
	switch {
	case m.end.IsZero():
		return errors.New("messages were lost")
	case m.disorder.Load() && !m.Unordered:
		return errors.New("messages were repeated or out of order")
	case m.Sample == 0 && m.Unordered && m.distinct() < m.goal():
		return errors.New("messages were repeated in place of others")
	}
	return nil
}

// distinct counts the different messages that an unordered contender has handled.
func (m *meter) distinct() (n int) {
	for _, seen := range m.seen {
		if seen {
			n++
		}
	}
	return n
}
