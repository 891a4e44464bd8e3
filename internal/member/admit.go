package member

import (
	"errors"
	"fmt"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/fleet"
)

// A starting member passes two checks, each of them once. It joins its group when mayJoin allows, and
// it starts handlers when awaitsCommands no longer holds it back. All functions here need m.mu.

// commandTimeout is for how many intervals a member waits for the stored commands without a warning,
// once the broker has answered it and has reported no error.
const commandTimeout = 20

// mayJoin reports whether a starting member may join its group. Joining costs a rebalance, so a member
// that will probably be of no use stays out for as long as others can do the work.
func (m *Member) mayJoin(now time.Time, summary *fleet.Summary) bool {
	if m.awaitsFirstAnswers(now) {
		return false
	}
	reason := m.reasonToStayOut(now, summary)
	if reason != "" && m.state.keptOut == "" {
		m.log.Warn("leaving the work to the other members: " + reason)
	}
	m.state.keptOut = reason
	return reason == ""
}

// awaitsFirstAnswers reports whether a starting member has yet to hear from its health check or the
// control plane. It waits for a few intervals at most.
func (m *Member) awaitsFirstAnswers(now time.Time) bool {
	if m.control == nil || now.Sub(m.started) >= misses*m.cfg.Interval {
		return false
	}
	beats := m.links[sendingHeartbeats]
	if !m.healthChecked || beats == nil || m.links[readingCommands] == nil || m.links[readingSummaries] == nil {
		return true
	}
	// An observer answers a first heartbeat with a summary at once. If none comes, there is probably no observer.
	return beats.err == nil && m.view.summary == nil && now.Sub(beats.since) < m.cfg.Interval/4
}

// reasonToStayOut says why a starting member should leave the work to the others, or returns "".
func (m *Member) reasonToStayOut(now time.Time, summary *fleet.Summary) string {
	for _, topic := range m.cfg.Topics {
		if others := summary.Topics[topic]; others.Working+others.Idle == 0 {
			return "" // nobody else would consume it
		}
	}
	if restarts, ok := summary.Restarting[slotOf(m.id, m.host)]; ok {
		if wait := restartWait(restarts, m.started); now.Sub(m.started) < wait {
			return fmt.Sprintf("this service keeps restarting on this host, so it joins once it has run for %v", wait.Round(time.Second))
		}
	}
	if m.healthErr != nil {
		return "the health check fails, so it joins once that passes"
	}
	return ""
}

// awaitsCommands reports whether the member must start nothing, because the stored commands may hold a
// pause and it has not read them yet. It waits for as long as that takes, unless there are none that
// it could ever read: it lacks the permission, or the broker has no such feed.
func (m *Member) awaitsCommands(now time.Time) bool {
	s := &m.state
	if s.commandWaitOver {
		return false
	}
	reading := m.links[readingCommands]
	unavailable := reading != nil && (errors.Is(reading.err, broker.ErrDenied) || errors.Is(reading.err, broker.ErrNoDestination))
	if m.control == nil || m.commandsRead || unavailable {
		if s.commandsErr != nil && m.commandsRead {
			m.log.Info("the group's commands can be read again")
		}
		s.commandWaitOver = true
		s.commandsErr = nil
		return false
	}

	switch {
	case !s.ready:
		// The whole broker is unreachable, and the driver logs that.
	case reading != nil && reading.err != nil && reading.tried.After(s.readySince):
		m.setCommandsErr(reading.err)
	case s.commandsErr == nil && now.Sub(s.readySince) > commandTimeout*m.cfg.Interval:
		m.setCommandsErr(errNoAnswer)
	}
	return true
}

var errNoAnswer = errors.New("no answer from the broker")

const commandsUnreadable = "the group's commands cannot be read and may hold a pause, so this member takes no work until it has read them"

// setCommandsErr records why the stored commands cannot be read, and logs the first such error.
func (m *Member) setCommandsErr(err error) {
	if m.state.commandsErr == nil {
		m.log.Warn(commandsUnreadable, "error", err)
	}
	m.state.commandsErr = err
}

// whyKeptOut says why the member takes no work yet, or returns "".
func (m *Member) whyKeptOut() string {
	if err := m.state.commandsErr; err != nil {
		return commandsUnreadable + ": " + err.Error()
	}
	if err := m.rate.lastingFault(); err != nil {
		return shareUnproven + ": " + err.Error()
	}
	return m.state.keptOut
}
