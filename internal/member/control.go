package member

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/member/feed"
)

const (
	// The wait before a feed is read again doubles from minRetryWait to maxRetryWait.
	minRetryWait = 250 * time.Millisecond
	maxRetryWait = 5 * time.Second

	// deniedWait is the wait after the broker has refused a permission.
	deniedWait = time.Minute

	// goodbyeTimeout is how long a stop waits for the broker to take a last note.
	goodbyeTimeout = time.Second
)

// A link is one of a member's uses of the control plane. Its value is what the log calls it.
type link string

// Every member has the first three links, and the observer has the first five. A member with a group rate has the last.
const (
	sendingHeartbeats link = "sending heartbeats"
	readingCommands   link = "reading commands"
	readingSummaries  link = "reading summaries"
	readingHeartbeats link = "reading heartbeats"
	sendingSummaries  link = "sending summaries"
	readingShares     link = "reading the shares in the heartbeats"
)

var feedOf = map[link]broker.Feed{
	sendingHeartbeats: broker.Heartbeats,
	readingHeartbeats: broker.Heartbeats,
	readingShares:     broker.Heartbeats,
	readingCommands:   broker.Commands,
	readingSummaries:  broker.Summaries,
	sendingSummaries:  broker.Summaries,
}

// A linkState is the result of a link's last failed attempt, or of the attempt that brought it up.
// A link has none until its first attempt has worked or failed.
type linkState struct {
	err    error
	tried  time.Time // when the attempt began
	since  time.Time // when it failed or came up
	logged bool      // the log has said that the control plane is down, and not yet that it is back
}

// isUp reports whether a link works. It needs m.mu.
func (m *Member) isUp(l link) bool { return m.links[l] != nil && m.links[l].err == nil }

// noLinkIsDown reports whether every link that has been tried works. It needs m.mu.
func (m *Member) noLinkIsDown() bool {
	for _, state := range m.links {
		if state.err != nil {
			return false
		}
	}
	return true
}

// hasTried reports whether each of the links has worked or failed at least once.
func (m *Member) hasTried(links ...link) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return !slices.ContainsFunc(links, func(l link) bool { return m.links[l] == nil })
}

// recordLink records the result of an attempt on a link. It logs once when the control plane goes down,
// however many links fail, and once when all are back.
func (m *Member) recordLink(l link, tried time.Time, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err == nil && m.isUp(l) {
		return
	}
	failedTwice := err != nil && m.links[l] != nil && m.links[l].err != nil
	logged := false
	for _, other := range m.links {
		logged = logged || other.logged
	}
	state := &linkState{err: err, tried: tried, since: time.Now(), logged: logged}
	m.links[l] = state

	// A member that cannot consume has logged why already, and "consuming goes on" would not be true.
	consuming := m.state.ready && m.state.commandWaitOver
	switch {
	case errors.Is(err, broker.ErrDenied):
		state.logged = true
		if m.cfg.Denied != nil {
			m.cfg.Denied(feedOf[l], err)
		}
	case failedTwice && !logged && consuming:
		state.logged = true
		meanwhile := "consuming goes on"
		if m.rate != nil {
			meanwhile = "consuming goes on only while this member can prove its share of the group's rate"
		}
		m.log.Warn("the control plane is down, so heartbeats or commands do not get through; "+meanwhile+", and weir keeps trying",
			"while", string(l), "error", err)
	case logged && m.noLinkIsDown():
		for _, other := range m.links {
			other.logged = false
		}
		m.log.Info("the control plane is back")
	}
	pause.Nudge(m.reconcileNow)
}

var errFeedEnded = errors.New("the feed has ended")

// follow reads a link's feed until ctx ends, and reconnects when that fails. It calls newReader for each
// attempt. back is as for broker.Control.Follow.
func (m *Member) follow(ctx context.Context, l link, back time.Duration, newReader func() feed.Reader) {
	m.followOn(ctx, m.control, l, back, newReader)
}

// followOn is follow with another Control than the member's first.
func (m *Member) followOn(ctx context.Context, control broker.Control, l link, back time.Duration, newReader func() feed.Reader) {
	for wait := minRetryWait; ; wait = min(2*wait, maxRetryWait) {
		tried := time.Now()
		reader := newReader()
		err := control.Follow(ctx, feedOf[l], back, feed.Reader{OnNote: reader.OnNote, OnCurrent: func() {
			wait = minRetryWait
			reader.OnCurrent()
			m.recordLink(l, tried, nil)
		}})
		if ctx.Err() != nil {
			return
		}
		m.recordLink(l, tried, cmp.Or(err, errFeedEnded))
		if errors.Is(err, broker.ErrDenied) {
			wait = deniedWait
		}
		if !m.waitToRetry(ctx, wait) {
			return
		}
	}
}

// waitToRetry waits, and returns false if ctx ends. It returns early when the driver reaches the broker,
// since a starting member then waits for nothing but the commands.
func (m *Member) waitToRetry(ctx context.Context, wait time.Duration) bool {
	wasReady := m.isReady()
	for end := time.Now().Add(wait); time.Now().Before(end); {
		if !wasReady && m.isReady() {
			break
		}
		if !pause.For(ctx, minRetryWait) {
			return false
		}
	}
	return true
}

// isReady reports whether the driver can consume any of the member's topics.
func (m *Member) isReady() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.state.ready
}

// postGoodbye posts a last note, after ctx has ended.
func (m *Member) postGoodbye(ctx context.Context, to broker.Feed, n broker.Note) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), goodbyeTimeout)
	defer cancel()
	_ = m.control.Post(ctx, to, n) // if it fails, the others notice the silence
}
