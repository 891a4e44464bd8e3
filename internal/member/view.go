package member

import (
	"cmp"
	"context"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/member/feed"
)

// These count heartbeat intervals.
const (
	// observerTimeout is how long the observer may be silent before another member offers to take over.
	observerTimeout = 3

	// summaryTTL is how long a member goes by a summary. It outlasts a change of observers.
	summaryTTL = 10
)

// maxObservers bounds the memory that a flood of senders can take.
const maxObservers = 1024

// A view is what a member has read from the summary feed.
type view struct {
	summary   *fleet.Summary // the last one with figures
	summaryAt time.Time

	latest   *fleet.Summary // the observer's last note, which may be only an offer
	latestAt time.Time

	seqs map[string]int64 // the last Seq of each observer
}

// recentSummary returns the last summary, or nil if there is none or it is too old. It needs m.mu.
func (m *Member) recentSummary(now time.Time) *fleet.Summary {
	if now.Sub(m.view.summaryAt) > summaryTTL*m.cfg.Interval {
		return nil
	}
	return m.view.summary
}

// lacksObserver reports whether the observer has stopped or fallen silent, or there never was one. It needs m.mu.
func (m *Member) lacksObserver(now time.Time) bool {
	v := &m.view
	return v.latest == nil || v.latest.Last || now.Sub(v.latestAt) > observerTimeout*m.cfg.Interval
}

// isFromOlder reports whether the sender of a started before that of b. Their ids break a tie.
func isFromOlder(a, b *fleet.Summary) bool {
	return cmp.Or(cmp.Compare(a.Since, b.Since), cmp.Compare(a.Observer, b.Observer)) < 0
}

// summaryLoop follows the summary feed.
func (m *Member) summaryLoop(ctx context.Context) {
	m.follow(ctx, readingSummaries, 0, func() feed.Reader { return feed.Reader{OnNote: m.onSummary, OnCurrent: func() {}} })
}

// onSummary adds a note of the summary feed to the view. While two members observe, the older one counts.
func (m *Member) onSummary(n broker.Note) {
	s := new(fleet.Summary)
	fault := decodeBody(n, s)
	if fault == "" && !isValidSummary(s) {
		fault = fleet.Malformed
	}
	now := time.Now()
	m.mu.Lock()
	defer m.mu.Unlock()
	v := &m.view
	if fault == "" && s.Seq <= v.seqs[s.Observer] {
		fault = fleet.Stale
	}
	if fault != "" {
		m.ignore(fault, "summary")
		return
	}

	if len(v.seqs) >= maxObservers {
		clear(v.seqs)
	}
	v.seqs[s.Observer] = s.Seq
	if !m.lacksObserver(now) && isFromOlder(v.latest, s) {
		return
	}
	v.latest, v.latestAt = s, now
	if !s.Offer {
		v.summary, v.summaryAt = s, now
		pause.Nudge(m.reconcileNow)
	}
}

// isValidSummary reports whether a summary has this version's format, and figures that are in range.
func isValidSummary(s *fleet.Summary) bool {
	for _, t := range s.Topics {
		if !inRange(float64(t.Working), float64(t.Idle), float64(t.Failing), t.Heaviest, t.Lightest, t.LatencyMS, t.Errors) {
			return false
		}
		for _, quota := range t.Shards {
			if quota.Want < 0 {
				return false
			}
		}
	}
	return s.Format == feed.Format && s.Observer != "" && len(s.Observer) <= maxID
}
