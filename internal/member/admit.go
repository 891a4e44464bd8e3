package member

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/fleet"
)

// commandPatience is for how many intervals a member waits in silence for the stored commands, once the
// broker is there and has reported no error.
const commandPatience = 20

// mayJoin gives a starting member a moment to learn that it should stay out.
func (m *Member) mayJoin(now time.Time, summary *fleet.Summary) bool {
	age := now.Sub(m.started)
	if m.control != nil && age < misses*m.cfg.Interval {
		l := m.links[beating]
		answerDue := l == nil || l.err == nil && m.view.summary == nil && now.Sub(l.since) < m.cfg.Interval/4
		if !m.checked || m.links[obeying] == nil || m.links[listening] == nil || answerDue {
			return false
		}
	}
	covered := !slices.ContainsFunc(m.cfg.Topics, func(topic string) bool { return summary.Topics[topic].Working+summary.Topics[topic].Idle == 0 })
	why := ""
	if restarts, ok := summary.Restarting[slotOf(m.id, m.host)]; covered && ok && age < restartWait(restarts, m.started) {
		why = fmt.Sprintf("this service keeps restarting on this host, so it joins once it has run for %v", restartWait(restarts, m.started).Round(time.Second))
	} else if covered && m.sickness != nil {
		why = "the health check fails, so it joins once that passes"
	}
	if why != "" && m.keptOut == "" {
		m.log.Warn("leaving the work to the other members: " + why)
	}
	m.keptOut = why
	return why == ""
}

// awaitsCommands reports whether the member must start nothing, because the stored commands may hold a
// pause and it has not read them yet. It waits for as long as that takes, unless there are none that
// it could ever read: it lacks the permission, or the broker has no such feed.
func (m *Member) awaitsCommands(now time.Time) bool {
	mind, l := &m.mind, m.links[obeying]
	if mind.unwaiting {
		return false
	}
	unavailable := l != nil && (errors.Is(l.err, broker.ErrDenied) || errors.Is(l.err, broker.ErrNoDestination))
	if m.control == nil || m.informed || unavailable {
		if mind.commandsErr != nil && m.informed {
			m.log.Info("the group's commands can be read again")
		}
		mind.unwaiting, mind.commandsErr = true, nil
		return false
	}

	// While the broker is away altogether, the driver says so.
	switch {
	case !mind.ready:
	case l != nil && l.err != nil && l.tried.After(mind.readySince):
		m.setCommandsErr(l.err)
	case mind.commandsErr == nil && now.Sub(mind.readySince) > commandPatience*m.cfg.Interval:
		m.setCommandsErr(errNoAnswer)
	}
	return true
}

var errNoAnswer = errors.New("no answer from the broker")

const commandsUnreadable = "the group's commands cannot be read and may hold a pause, so this member takes no work until it has read them"

func (m *Member) setCommandsErr(err error) {
	if m.mind.commandsErr == nil {
		m.log.Warn(commandsUnreadable, "error", err)
	}
	m.mind.commandsErr = err
}

// whyKeptOut is State.KeptOut. It needs the lock.
func (m *Member) whyKeptOut() string {
	if err := m.mind.commandsErr; err != nil {
		return commandsUnreadable + ": " + err.Error()
	}
	return m.keptOut
}
