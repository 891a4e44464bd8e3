package member

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/member/feed"
)

const (
	// The wait before trying again doubles from the first to the second.
	minRetryWait = 250 * time.Millisecond
	maxRetryWait = 5 * time.Second
	deniedWait   = time.Minute

	goodbyeTimeout = time.Second

	// Health is checked with each heartbeat, and turns after this many like results.
	healthStreak  = 2
	healthTimeout = 2 // intervals
)

// The links.
const (
	beating     = "sending heartbeats"
	obeying     = "reading commands"
	listening   = "reading summaries"
	observing   = "reading heartbeats"
	summarizing = "sending summaries"
)

var feedOf = map[string]broker.Feed{
	beating: broker.Heartbeats, observing: broker.Heartbeats, obeying: broker.Commands, listening: broker.Summaries, summarizing: broker.Summaries,
}

// A link is the state of one use of the control plane. It is nil until it has worked or failed.
type link struct {
	err   error
	tried time.Time // when the attempt began
	since time.Time // when it ended, or came up
	told  bool      // the log has it
}

func (m *Member) allLinksUp() bool {
	for _, l := range m.links {
		if l.err != nil {
			return false
		}
	}
	return true
}

// note records how a use of the control plane went, and logs only changes.
func (m *Member) note(name string, tried time.Time, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	was, told := m.links[name], false
	if was != nil && was.err == nil && err == nil {
		return
	}
	for _, l := range m.links {
		told = told || l.told
	}
	l := &link{err: err, tried: tried, since: time.Now(), told: told}
	m.links[name] = l
	// A broker that is away altogether is in the log already.
	switch denied := errors.Is(err, broker.ErrDenied); {
	case denied:
		l.told = true
		if m.cfg.Denied != nil {
			m.cfg.Denied(feedOf[name], err)
		}
	case err != nil && !told && was != nil && was.err != nil && m.mind.ready && m.mind.unwaiting:
		l.told = true
		m.log.Warn("the control plane is down; consuming goes on", "while", name, "error", err)
	case told && m.allLinksUp():
		for _, l := range m.links {
			l.told = false
		}
		m.log.Info("the control plane is back")
	}
	pause.Nudge(m.rethink)
}

// follow reads a feed until ctx ends. newReader is called for each attempt.
func (m *Member) follow(ctx context.Context, name string, from broker.Feed, back time.Duration, newReader func() feed.Reader) {
	for wait := minRetryWait; ; wait = min(2*wait, maxRetryWait) {
		tried, r := time.Now(), newReader()
		err := m.control.Follow(ctx, from, back, feed.Reader{OnNote: r.OnNote, OnCurrent: func() {
			wait = minRetryWait
			r.OnCurrent()
			m.note(name, tried, nil)
		}})
		if ctx.Err() != nil {
			return
		}
		if m.note(name, tried, cmp.Or(err, errEnded)); errors.Is(err, broker.ErrDenied) {
			wait = deniedWait
		}
		// A member that has just reached the broker must not wait to learn of a pause.
		ready := m.isReady()
		for end := time.Now().Add(wait); time.Now().Before(end) && (ready || !m.isReady()); {
			if !pause.For(ctx, minRetryWait) {
				return
			}
		}
	}
}

var errEnded = errors.New("the feed has ended")

func (m *Member) isReady() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.mind.ready
}

// commandLoop reads all commands at each reconnect, and applies them together.
func (m *Member) commandLoop(ctx context.Context) {
	counted := 0
	m.follow(ctx, obeying, broker.Commands, 0, func() feed.Reader {
		var o orders
		read, current := 0, false
		adopt := func() {
			m.runErrands(&o)
			m.mu.Lock()
			defer m.mu.Unlock()
			m.orders, m.informed, current = o, true, true
			pause.Nudge(m.rethink)
		}
		return feed.Reader{OnNote: func(n broker.Note) {
			fault := o.read(n, m.id, m.cfg.Version)
			if read++; read > counted && fault != "" {
				m.mu.Lock()
				m.ignore(fault, "command")
				m.mu.Unlock()
			}
			if counted = max(counted, read); current {
				adopt()
			}
		}, OnCurrent: adopt}
	})
}

// runErrands comes before the orders are adopted, and so before they are confirmed. Only the
// command loop changes m.orders.
func (m *Member) runErrands(o *orders) {
	for _, errand := range o.errands {
		if errand.Seq <= m.orders.seq {
			continue
		}
		if len(errand.DebugBundles) > 0 {
			m.wantsDossier.Store(true)
		}
		if errand.Skip != 0 && m.cfg.Skip != nil {
			m.cfg.Skip(errand.Skip)
		}
	}
	o.errands = nil
}

// beatLoop has one heartbeat under way at most, and makes each when it is sent.
func (m *Member) beatLoop(ctx context.Context) {
	// The observer answers a first heartbeat with a summary, which must not be missed. And
	// a broker that takes no writes may stop serving a link that tries one.
	for end := time.Now().Add(misses * m.cfg.Interval); time.Now().Before(end) && !m.hasLinks(listening, obeying); {
		if !pause.For(ctx, m.cfg.Interval/100) {
			return
		}
	}
	var delivered bool
	var insights insightSender
	for ctx.Err() == nil {
		tried, beat := time.Now(), m.nextBeat(false)
		beat.Report = insights.next(m)
		err := m.control.Post(ctx, broker.Heartbeats, beat)
		if ctx.Err() != nil {
			// A stop does not wait for a link that has gone silent.
			delivered = delivered && time.Since(tried) < m.cfg.Interval
			break
		}
		delivered = err == nil
		if m.note(beating, tried, err); errors.Is(err, broker.ErrDenied) {
			pause.For(ctx, deniedWait)
		}
		pause.For(ctx, m.cfg.Interval/10)
		select {
		case <-time.After(time.Until(tried.Add(m.cfg.Interval))):
		case <-m.beatNow:
		case <-ctx.Done():
		}
	}
	if delivered {
		m.postLast(ctx, broker.Heartbeats, m.nextBeat(true))
	}
}

func (m *Member) postLast(ctx context.Context, feed broker.Feed, n broker.Note) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), goodbyeTimeout)
	defer cancel()
	_ = m.control.Post(ctx, feed, n) // the others then notice the silence
}

func (m *Member) hasLinks(names ...string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return !slices.ContainsFunc(names, func(name string) bool { return m.links[name] == nil })
}

// keptBeats bounds how late an observer's own heartbeat may come back to it.
const keptBeats = 16

func (m *Member) nextBeat(goodbye bool) broker.Note {
	m.mu.Lock()
	defer m.mu.Unlock()
	now, h := time.Now(), &m.beat
	h.detail.Seq++
	h.Timestamp, h.detail.UptimeMS = stamp(now.UnixMilli()), now.Sub(m.started).Milliseconds()
	if h.goodbye = goodbye; goodbye {
		h.Status = fleet.Offline
	}
	m.sent[h.detail.Seq] = now
	delete(m.sent, h.detail.Seq-keptBeats)
	return h.note()
}

func (m *Member) healthLoop(ctx context.Context) {
	for streak := healthStreak - 1; ; {
		asking, cancel := context.WithTimeout(ctx, healthTimeout*m.cfg.Interval)
		next := time.Now().Add(m.cfg.Interval)
		err := m.cfg.Health(asking)
		cancel()
		if ctx.Err() != nil {
			return
		}

		m.mu.Lock()
		if streak++; (err == nil) == (m.sickness == nil) {
			streak = 0
		} else if streak >= healthStreak {
			if m.sickness, streak = err, 0; err != nil {
				m.log.Error("the health check fails; until it passes, no message runs out of attempts", "error", err)
			} else {
				m.log.Info("the health check passes again")
			}
		}
		m.checked = true
		m.mu.Unlock()
		pause.Nudge(m.rethink)
		if !pause.For(ctx, time.Until(next)) {
			return
		}
	}
}
