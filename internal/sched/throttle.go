package sched

import (
	"slices"
	"time"
)

// A service that limits its rate answers everything with "not now", and usually says for how long. That is
// an outage to the scheduler, but it probes more sparingly, and no later than the service has said.
//
// The service may let messages in sooner. So one of those that it has put off, the scout, is tried
// early. If that succeeds they all go on. Otherwise the delays were meant for those messages, and hold.
const (
	minThrottledProbeWait = time.Second
	maxThrottledProbeWait = 10 * time.Second
)

// A throttle is the part of a topic that follows such a service.
type throttle struct {
	active bool    // the outage's last setback was of this kind
	lanes  []*lane // those that have been put off since the last success; some may have woken
	scout  *lane   // the one that is being tried early, or nil
}

// add records a lane that sleeps for the service's delay.
func (th *throttle) add(l *lane) {
	l.throttled = true
	if len(th.lanes) == cap(th.lanes) {
		th.forgetWoken()
	}
	th.lanes = append(th.lanes, l)
}

// forgetWoken leaves each lane that still sleeps on the list once.
func (th *throttle) forgetWoken() {
	th.lanes = slices.DeleteFunc(th.lanes, func(l *lane) bool {
		drop := !l.throttled || l.marked
		l.marked = l.throttled
		return drop
	})
	for _, l := range th.lanes {
		l.marked = false
	}
}

// longestProbeWait returns the wait between probes, once an outage has lasted.
func (t *topic) longestProbeWait() time.Duration {
	if t.throttle.active {
		return maxThrottledProbeWait
	}
	return maxProbeWait
}

// followThrottle sets the time of the next probe, after a setback during an outage.
func (s *Scheduler) followThrottle(t *topic, r *Result) {
	t.throttle.active = r.Throttled
	if !r.Throttled {
		t.nextProbe = min(t.nextProbe, s.now+maxProbeWait)
		return
	}
	t.probeWait = max(t.probeWait, minThrottledProbeWait)
	t.nextProbe = s.now + t.probeWait
	if r.Delay > 0 {
		t.nextProbe = min(t.nextProbe, s.now+max(r.Delay, minThrottledProbeWait))
	}
}

// sendScout wakes one of the lanes that the service has put off, unless one is under way.
func (s *Scheduler) sendScout(t *topic) {
	th := &t.throttle
	th.forgetWoken()
	if th.scout != nil || len(th.lanes) == 0 {
		return
	}
	th.scout = th.lanes[0]
	s.hasten(th.scout.claim(), []*lane{th.scout})
}

// forgetScout is called when the attempt of a lane, which may be the scout, has not succeeded.
func (t *topic) forgetScout(l *lane) {
	if t.throttle.scout == l {
		t.throttle.scout = nil
	}
}

// easeThrottle acts on the success of e.
func (s *Scheduler) easeThrottle(t *topic, e *entry) {
	th := &t.throttle
	switch {
	case e.lane == th.scout:
		th.forgetWoken()
		for _, c := range s.claims {
			s.hasten(c, slices.DeleteFunc(slices.Clone(th.lanes), func(l *lane) bool { return !l.throttled || l.claim() != c }))
		}
	case t.outage && th.active:
		s.sendScout(t)
		th.active = false
		return
	case th.scout != nil:
		return // its result is yet to come
	}
	*th = throttle{}
}
