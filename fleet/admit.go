package fleet

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/broker"
)

// commandPatience is for how many intervals work waits for the stored commands, once the
// broker is there and has not refused them.
const commandPatience = 20

// mayJoin gives a starting member a moment to learn that it should stay out.
func (m *Member) mayJoin(now time.Time, summary *Summary) bool {
	age := now.Sub(m.started)
	if m.control != nil && age < misses*m.cfg.Interval {
		l := m.links[beating]
		answerDue := l == nil || l.err == nil && m.view.summary == nil && now.Sub(l.since) < m.cfg.Interval/4
		if !m.checked || m.links[obeying] == nil || m.links[listening] == nil || answerDue && !m.cfg.Broker.Traits().InProcess {
			return false
		}
	}
	covered := !slices.ContainsFunc(m.cfg.Topics, func(topic string) bool { return summary.Topics[topic].Working+summary.Topics[topic].Idle == 0 })
	why := ""
	if restarts, ok := summary.Restarting[slotOf(m.id, m.host)]; covered && ok && age < restarts.wait(m.started) {
		why = fmt.Sprintf("this service keeps restarting on this host, so it joins once it has run for %v", restarts.wait(m.started).Round(time.Second))
	} else if covered && m.sickness != nil {
		why = "the health check fails, so it joins once that passes"
	}
	if why != "" && m.keptOut == "" {
		m.log.Warn("leaving the work to the other members: " + why)
	}
	m.keptOut = why
	return why == ""
}

// awaitsCommands keeps a member that joins a paused group from starting anything.
func (m *Member) awaitsCommands(now time.Time) bool {
	mind, l := &m.mind, m.links[obeying]
	refused := l != nil && (errors.Is(l.err, broker.ErrDenied) || l.err != nil && mind.ready && l.tried.After(mind.readySince))
	overdue := mind.ready && now.Sub(mind.readySince) > commandPatience*m.cfg.Interval
	mind.unwaiting = mind.unwaiting || m.control == nil || m.informed || refused || overdue
	return !mind.unwaiting
}
