package member

import (
	"cmp"
	"context"
	"encoding/json"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/member/feed"
)

// The observer is the member that reads all heartbeats and posts the summaries. It needs no election,
// since two at once do no harm. When summaries stop, each member waits for a random time and then posts
// an offer. The first offer stops the others, and of several at once the oldest member's stands.
const (
	// offersPerSecond is about how many members would make an offer in each second, whatever the group's size.
	offersPerSecond = 50

	// maxOfferTime is for how many intervals a new observer repeats its offer, while it has no summary yet.
	maxOfferTime = 15

	// A new observer reads old heartbeats, to learn who keeps restarting. These limit how many.
	maxLookBack      = broker.HeartbeatHistory
	maxOldHeartbeats = 20_000
)

// observeLoop makes this member the observer whenever the group has none.
func (m *Member) observeLoop(ctx context.Context) {
	var seq int64 // of this member's summaries, over all its turns as the observer
	for pause.For(ctx, m.cfg.Interval/4) {
		if !m.shouldObserve() {
			continue
		}
		size := m.groupSize()
		spread := m.cfg.Interval/2 + time.Duration(size)*time.Second/offersPerSecond
		if !pause.For(ctx, rand.N(spread)) || !m.shouldObserve() {
			continue
		}
		o := &observer{
			Member:     m,
			summarizer: summarizer{shared: m.cfg.Shared, trends: map[string]*trend{}},
			seq:        &seq,
			lookBack:   min(maxLookBack, m.cfg.Interval*maxOldHeartbeats/time.Duration(max(1, size))),
			news:       make(chan struct{}, 1),
		}
		o.run(ctx)
	}
}

// shouldObserve reports whether the group lacks an observer, and this member could be one. An observer
// must hear its own heartbeats, so a member that cannot send them is of no use.
func (m *Member) shouldObserve() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.lacksObserver(time.Now()) && m.isUp(readingSummaries) && m.isUp(sendingHeartbeats) && m.beat.Status != fleet.Stopping
}

// groupSize returns the number of members in the last summary, however old, or zero.
func (m *Member) groupSize() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.view.summary == nil {
		return 0
	}
	return min(max(0, m.view.summary.Alive), maxRoster)
}

// An observer is one turn of a member as the observer.
type observer struct {
	*Member
	summarizer
	seq      *int64
	lookBack time.Duration
	news     chan struct{}            // asks for a summary ahead of time
	skewed   map[string]time.Duration // the members whose wrong clocks are in the log

	rosterMu   sync.Mutex
	roster     *roster
	caughtUpAt time.Time // when it had read the old heartbeats, or zero

	// readUpTo is when it sent the last of its own heartbeats that has come back to it. All readers
	// see one order, so it has read every heartbeat that the broker had by then.
	readUpTo time.Time
}

// run offers to observe, and observes until an older member does or ctx ends.
func (o *observer) run(ctx context.Context) {
	turn, endTurn := context.WithCancel(ctx)
	var loops sync.WaitGroup
	defer func() {
		endTurn()
		loops.Wait()
		o.mu.Lock()
		defer o.mu.Unlock()
		delete(o.links, readingHeartbeats)
		delete(o.links, sendingSummaries)
	}()
	began := time.Now()
	if !o.post(ctx, newOffer()) {
		return
	}
	if !pause.For(ctx, o.cfg.Interval/4) || o.isSuperseded() {
		return
	}
	loops.Go(func() { o.follow(turn, readingHeartbeats, o.lookBack, o.newReader) })
	loops.Go(func() { o.checkSuspects(turn) })
	o.postSummaries(ctx, began)
}

func newOffer() *fleet.Summary { return &fleet.Summary{Format: feed.Format, Offer: true} }

// postSummaries posts a summary in each interval, or sooner when there is news. When ctx ends it says
// so in a last one, and another member takes over at once.
func (o *observer) postSummaries(ctx context.Context, began time.Time) {
	var last *fleet.Summary
	offered := began
	for pause.For(ctx, o.cfg.Interval/10) && !o.isSuperseded() {
		summary := o.nextSummary(time.Now())
		if summary == nil {
			if last == nil && time.Since(offered) > o.cfg.Interval && time.Since(began) < maxOfferTime*o.cfg.Interval {
				offered = time.Now()
				o.post(ctx, newOffer())
			}
			continue
		}
		last = summary
		if !o.post(ctx, summary) {
			return
		}
		select {
		case <-time.After(o.cfg.Interval * 9 / 10):
		case <-o.news:
		case <-ctx.Done():
		}
	}
	if ctx.Err() != nil {
		last = cmp.Or(last, newOffer())
		last.Last = true
		o.postGoodbye(ctx, broker.Summaries, o.encode(last))
	}
}

// post posts a summary or an offer. It returns false if ctx has ended while the link was silent, so
// that a stop does not wait on that link again.
func (o *observer) post(ctx context.Context, s *fleet.Summary) bool {
	tried := time.Now()
	err := o.control.Post(ctx, broker.Summaries, o.encode(s))
	if ctx.Err() != nil {
		return time.Since(tried) < o.cfg.Interval
	}
	o.recordLink(sendingSummaries, tried, err)
	return true
}

// encode numbers a summary, names this member as its sender, and returns it as a note.
func (o *observer) encode(s *fleet.Summary) broker.Note {
	*o.seq++
	s.Seq = *o.seq
	s.Observer = o.id
	s.Since = o.started.UnixMilli()
	body, _ := json.Marshal(s) // its figures are finite
	return broker.Note{Body: body}
}

// isSuperseded reports whether another member is the observer now.
func (o *observer) isSuperseded() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return !o.lacksObserver(time.Now()) && o.view.latest.Observer != o.id
}

// newReader starts a new roster, for one attempt to follow the heartbeats.
func (o *observer) newReader() feed.Reader {
	o.rosterMu.Lock()
	defer o.rosterMu.Unlock()
	o.roster = newRoster(o.cfg.Group)
	o.caughtUpAt = time.Time{}
	o.readUpTo = time.Time{}
	return feed.Reader{OnNote: o.onHeartbeat, OnCurrent: func() {
		o.rosterMu.Lock()
		defer o.rosterMu.Unlock()
		o.caughtUpAt = time.Now()
	}}
}

// onHeartbeat adds a note of the heartbeat feed to the roster.
func (o *observer) onHeartbeat(n broker.Note) {
	o.rosterMu.Lock()
	defer o.rosterMu.Unlock()
	live := !o.caughtUpAt.IsZero()
	sender, news, fault := o.roster.add(n, time.Now(), live)
	if !live {
		return
	}
	if news {
		pause.Nudge(o.news)
	}
	switch {
	case fault != "":
		o.mu.Lock()
		o.ignore(fault, "heartbeat")
		o.mu.Unlock()
	case sender != nil && sender.InstanceID == o.id:
		o.mu.Lock()
		o.readUpTo = o.sentAt[sender.detail.Seq]
		o.mu.Unlock()
	}
}

// nextSummary judges the members, and returns their summary. It returns nil until the observer could have
// heard every member, and while its own heartbeats are slow to reach it. A silence may then be its own fault.
func (o *observer) nextSummary(now time.Time) *fleet.Summary {
	o.rosterMu.Lock()
	defer o.rosterMu.Unlock()
	heardAll := !o.caughtUpAt.IsZero() && now.Sub(o.caughtUpAt) >= o.cfg.Interval*5/4
	isBehind := now.Sub(o.readUpTo) > (misses+1)*o.cfg.Interval
	if !heardAll || isBehind {
		return nil
	}
	for _, p := range o.roster.suspectSilent(o.readUpTo) {
		if p.live {
			o.log.Warn("a member has missed several heartbeats; if it is dead or frozen, the broker moves its work to the others",
				"member", p.InstanceID, "host", p.Host)
		}
	}
	skews := o.roster.lastingSkews()
	for id, skew := range skews {
		if _, logged := o.skewed[id]; !logged {
			o.log.Warn("a member's clock is off; that changes no decision, but its timestamps mislead", "member", id, "by", skew)
		}
	}
	o.skewed = skews
	return new(o.summarize(o.roster, now))
}

// checkSuspects asks the broker about the suspects, once in each interval. Silence alone never makes a member dead.
func (o *observer) checkSuspects(ctx context.Context) {
	for pause.For(ctx, o.cfg.Interval) {
		o.rosterMu.Lock()
		var suspects []string
		if o.roster != nil {
			suspects = o.roster.suspects()
		}
		o.rosterMu.Unlock()
		if len(suspects) == 0 {
			continue
		}
		absent, _ := o.control.Absent(ctx, suspects) // without an answer they stay suspects
		o.rosterMu.Lock()
		for _, p := range o.roster.markDead(absent) {
			if p.live {
				o.log.Warn("a member is dead: it is silent, and the broker has lost it", "member", p.InstanceID, "host", p.Host)
			}
		}
		o.rosterMu.Unlock()
	}
}
