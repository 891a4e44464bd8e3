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

// These count intervals.
const (
	// vacantAfter is the silence after which another member offers to observe.
	vacantAfter = 3

	// summaryLife outlasts a change of observers.
	summaryLife = 10
)

const maxObservers = 1024

// A view is the last summary, and the last word of the observer, which may be only an offer.
type view struct {
	summary, word *fleet.Summary
	heard, spoke  time.Time
	seqs          map[string]int64 // the last of each observer
}

// summary needs the lock.
func (m *Member) summary(now time.Time) *fleet.Summary {
	if now.Sub(m.view.heard) > summaryLife*m.cfg.Interval {
		return nil
	}
	return m.view.summary
}

// vacant needs the lock.
func (m *Member) vacant(now time.Time) bool {
	return m.view.word == nil || m.view.word.Last || now.Sub(m.view.spoke) > vacantAfter*m.cfg.Interval
}

func isSenior(s *fleet.Summary, since int64, id string) bool {
	return cmp.Or(cmp.Compare(s.Since, since), cmp.Compare(s.Observer, id)) < 0
}

func (m *Member) summaryLoop(ctx context.Context) {
	m.follow(ctx, listening, broker.Summaries, 0, func() feed.Reader { return feed.Reader{OnNote: m.hearSummary, OnCurrent: func() {}} })
}

func (m *Member) hearSummary(n broker.Note) {
	s := new(fleet.Summary)
	fault := decode(n, s)
	now := time.Now()
	m.mu.Lock()
	defer m.mu.Unlock()
	v := &m.view
	switch {
	case fault != "":
		m.ignore(fault, "summary")
	case !validSummary(s):
		m.ignore(fleet.Malformed, "summary")
	case s.Seq <= v.seqs[s.Observer]:
		m.ignore(fleet.Stale, "summary")
	default:
		if len(v.seqs) >= maxObservers {
			clear(v.seqs)
		}
		v.seqs[s.Observer] = s.Seq
		if !m.vacant(now) && isSenior(v.word, s.Since, s.Observer) {
			return
		}
		if v.word, v.spoke = s, now; !s.Offer {
			v.summary, v.heard = s, now
			pause.Nudge(m.rethink)
		}
	}
}
