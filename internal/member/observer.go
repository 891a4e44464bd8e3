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

const (
	// offersASecond is about how many members would offer to observe in each second of a
	// vacancy, however many there are. The first offer stops the others, and of several
	// the oldest member's stands.
	offersASecond = 50

	// warmUp is for how many intervals an offer is kept up.
	warmUp = 15

	// A new observer reads this much of the history, to know who keeps restarting.
	maxLookBack   = broker.HeartbeatHistory
	maxLookedBack = 20_000 // heartbeats
)

// observeLoop observes whenever nobody else does. Two at once do no harm.
func (m *Member) observeLoop(ctx context.Context) {
	var seq int64
	for pause.For(ctx, m.cfg.Interval/4) {
		vacant, size := m.vacancy()
		if !vacant || !pause.For(ctx, rand.N(m.cfg.Interval/2+time.Duration(size)*time.Second/offersASecond)) {
			continue
		}
		if vacant, _ = m.vacancy(); vacant {
			o := &observer{
				Member: m, seq: &seq, news: make(chan struct{}, 1), flagged: map[string]time.Duration{}, size: size,
				summarizer: summarizer{shared: m.cfg.Shared, trends: map[string]*trend{}},
			}
			o.run(ctx)
		}
	}
}

func (m *Member) vacancy() (vacant bool, members int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if s := m.view.summary; s != nil {
		members = min(max(0, s.Alive), maxRoster)
	}
	// One that cannot be heard itself would never get past its doubt.
	up := func(name string) bool { return m.links[name] != nil && m.links[name].err == nil }
	return up(listening) && up(beating) && m.vacant(time.Now()) && m.beat.Status != fleet.Stopping, members
}

// An observer reads all heartbeats, for one spell.
type observer struct {
	*Member
	summarizer
	seq     *int64
	size    int
	news    chan struct{}
	flagged map[string]time.Duration

	rosterMu sync.Mutex
	roster   *roster
	since    time.Time // when it had caught up
	upTo     time.Time // when it sent the last heartbeat that has come back to it
}

func (o *observer) run(ctx context.Context) {
	spell, end := context.WithCancel(ctx)
	var loops sync.WaitGroup
	defer func() {
		end()
		loops.Wait()
		o.mu.Lock()
		defer o.mu.Unlock()
		delete(o.links, observing)
		delete(o.links, summarizing)
	}()
	began := time.Now()
	if !o.post(ctx, &fleet.Summary{Format: format, Offer: true}) || !pause.For(ctx, o.cfg.Interval/4) || o.superseded() {
		return
	}
	back := min(maxLookBack, o.cfg.Interval*maxLookedBack/time.Duration(max(1, o.size)))
	loops.Go(func() { o.follow(spell, observing, broker.Heartbeats, back, o.newReader) })
	loops.Go(func() { o.askBroker(spell) })

	var last *fleet.Summary
	for offered := began; pause.For(ctx, o.cfg.Interval/10) && !o.superseded(); {
		s, ok := o.look(time.Now())
		if !ok {
			if last == nil && time.Since(offered) > o.cfg.Interval && time.Since(began) < warmUp*o.cfg.Interval {
				offered = time.Now()
				o.post(ctx, &fleet.Summary{Format: format, Offer: true})
			}
			continue
		}
		if last = &s; !o.post(ctx, last) {
			return
		}
		select {
		case <-time.After(o.cfg.Interval * 9 / 10):
		case <-o.news:
		case <-ctx.Done():
		}
	}
	if ctx.Err() != nil {
		last = cmp.Or(last, &fleet.Summary{Format: format, Offer: true})
		last.Last = true
		o.postLast(ctx, broker.Summaries, o.seal(last))
	}
}

// post returns false if ctx has ended while the link was silent.
func (o *observer) post(ctx context.Context, s *fleet.Summary) bool {
	tried := time.Now()
	err := o.control.Post(ctx, broker.Summaries, o.seal(s))
	if ctx.Err() == nil {
		o.note(summarizing, tried, err)
	}
	return ctx.Err() == nil || time.Since(tried) < o.cfg.Interval
}

func (o *observer) seal(s *fleet.Summary) broker.Note {
	*o.seq++
	s.Observer, s.Since, s.Seq = o.id, o.started.UnixMilli(), *o.seq
	body, _ := json.Marshal(s) // its figures are finite
	return broker.Note{Body: body}
}

func (o *observer) superseded() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return !o.vacant(time.Now()) && o.view.word.Observer != o.id
}

func (o *observer) newReader() feed.Reader {
	o.rosterMu.Lock()
	defer o.rosterMu.Unlock()
	o.roster, o.since, o.upTo = newRoster(o.cfg.Group), time.Time{}, time.Time{}
	return feed.Reader{OnNote: o.hear, OnCurrent: func() {
		o.rosterMu.Lock()
		defer o.rosterMu.Unlock()
		o.since = time.Now()
	}}
}

func (o *observer) hear(n broker.Note) {
	o.rosterMu.Lock()
	defer o.rosterMu.Unlock()
	live := !o.since.IsZero()
	p, news, fault := o.roster.hear(n, time.Now(), live)
	if !live {
		return
	}
	if news {
		pause.Nudge(o.news)
	}
	if fault != "" || p != nil && p.InstanceID == o.id {
		o.mu.Lock()
		defer o.mu.Unlock()
		if fault != "" {
			o.ignore(fault, "heartbeat")
		} else {
			o.upTo = o.sent[p.detail.Seq]
		}
	}
}

// look says nothing while the observer's own heartbeats are slow to reach it, or
// before it could have heard everyone. Then it is the one in doubt.
func (o *observer) look(now time.Time) (fleet.Summary, bool) {
	o.rosterMu.Lock()
	defer o.rosterMu.Unlock()
	if o.since.IsZero() || now.Sub(o.since) < o.cfg.Interval*5/4 || now.Sub(o.upTo) > (misses+1)*o.cfg.Interval {
		return fleet.Summary{}, false
	}
	for _, p := range o.roster.judge(o.upTo) {
		if p.live {
			o.log.Warn("a member has missed several heartbeats", "member", p.InstanceID, "host", p.Host)
		}
	}
	skews := o.roster.skews()
	for id, skew := range skews {
		if _, known := o.flagged[id]; !known {
			o.log.Warn("a member's clock is off; that changes no decision, but its timestamps mislead", "member", id, "by", skew)
		}
	}
	o.flagged = skews
	return o.summarize(o.roster, now), true
}

// askBroker gets the second kind of evidence about suspects.
func (o *observer) askBroker(ctx context.Context) {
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
		for _, p := range o.roster.bury(absent) {
			if p.live {
				o.log.Warn("a member is dead: it is silent, and the broker has lost it", "member", p.InstanceID, "host", p.Host)
			}
		}
		o.rosterMu.Unlock()
	}
}
