package sched

import (
	"slices"
	"time"
)

// A handler may pass each message to one of several services, its routes. When one of those is down,
// the handler says so in its results. Such a result is no setback: it costs no attempt and is no evidence of an outage.
// Its lane is suspended with the others of that route, and is parked if they crowd the buffer.
//
// One of a route's lanes is retried at each probe. They all go on once a result no longer says that the route is down.
//
// When all routes are down it is an outage, which parks nothing. Each route is still probed by itself, since
// the topic's probes could take long to meet a message of a small route that is back.

// A RouteID names one of a handler's routes. Zero is none.
type RouteID uint8

// A RouteDownError is a handler's error for a message whose route is down.
type RouteDownError struct {
	Route  RouteID
	Called bool // the route's service got the message
	All    bool // every other route is down too
	Err    error
}

func (e *RouteDownError) Error() string { return e.Err.Error() }
func (e *RouteDownError) Unwrap() error { return e.Err }

// A downRoute is the part of a topic that waits for one route.
type downRoute struct {
	id        RouteID
	lanes     fifo[*lane]
	nextProbe Time
	probeWait time.Duration
	successes int64 // its topic's count of successes when it went down
	throttled bool  // its service's last answer asked for a lower rate
}

// isDown reports whether the handler fails everything, as a whole or route by route.
func (t *topic) isDown() bool { return t.outage || t.allRoutesDown }

// indexOfRoute returns the index of a route in downRoutes, or -1.
func (t *topic) indexOfRoute(id RouteID) int {
	return slices.IndexFunc(t.downRoutes, func(route *downRoute) bool { return route.id == id })
}

// routeOf returns the route that a result says is down, and adds it to the topic if it is new.
func (s *Scheduler) routeOf(t *topic, r *Result) *downRoute {
	if i := t.indexOfRoute(r.DownRoute); i >= 0 {
		return t.downRoutes[i]
	}
	route := &downRoute{id: r.DownRoute, nextProbe: s.now + minProbeWait, probeWait: minProbeWait, successes: t.successes}
	t.downRoutes = append(t.downRoutes, route)
	s.updateClock(t)
	return route
}

// setDownRoute records the route for which e waits, and keeps the claim's count of such messages.
func (c *claim) setDownRoute(e *entry, id RouteID) {
	if e.downRoute != 0 {
		c.awaitingRoute--
	}
	if id != 0 {
		c.awaitingRoute++
	}
	e.downRoute = id
}

// awaitRoute has e wait for its route, or for the delay that the route's service has asked for.
func (s *Scheduler) awaitRoute(e *entry, r *Result) {
	t, l := e.claim.topic, e.lane
	if r.AllRoutesDown && !t.isDown() {
		kind := OutageBegan
		if r.Throttled {
			kind = ThrottleBegan
		}
		s.notify(Notice{Kind: kind, Topic: t.name, Message: e.Message, Cause: r.Err, Wait: r.Delay})
	}
	t.allRoutesDown = r.AllRoutesDown
	if t.outage { // the routes' probes take the place of the topic's
		t.newSetbacks = 0
		s.endOutage(t)
	}
	// A setback from before the route was known to be down was the route's too.
	s.dropEvidence(t, e, true)
	t.faults = min(t.faults, t.newSetbacks)
	e.setback = setback{}
	e.failure = failure{}
	if e.postponements.singledOut {
		e.claim.singledOut--
	}
	e.postponements = postponements{}
	e.claim.setDownRoute(e, r.DownRoute)
	t.forgetScout(l)

	route := s.routeOf(t, r)
	if !r.NoCause {
		t.setbacks++ // so that the member sees that it still fails
		route.throttled = r.Throttled
	}
	if r.NoCause && e.cause != nil {
		s.recordProblem(e, e.outcome, e.cause) // the service's own answer tells people more
	} else {
		s.recordProblem(e, r.Outcome, r.Err)
	}
	if r.Delay > 0 {
		s.retryIn(e, min(r.Delay, MaxDelay))
		return
	}
	l.busy = false
	l.wait = suspended
	route.lanes.push(l)
	s.noteWait(l)
}

// leaveRoute is called when e has waited for a route, and its result no longer says that this is down. It resumes the route's other lanes.
func (s *Scheduler) leaveRoute(e *entry) {
	t := e.claim.topic
	i := t.indexOfRoute(e.downRoute)
	if i < 0 {
		return
	}
	for lanes := &t.downRoutes[i].lanes; lanes.len() > 0; {
		s.advance(lanes.pop())
	}
	t.downRoutes = slices.Delete(t.downRoutes, i, i+1)
	s.updateClock(t)
}

// probeRoutes resumes a lane of each route whose probe is due, and forgets such a route if it has none left.
// The lane is a random one, since the oldest may be bad messages that only made their route look down.
func (s *Scheduler) probeRoutes(t *topic) {
	t.downRoutes = slices.DeleteFunc(t.downRoutes, func(route *downRoute) bool { return route.lanes.len() == 0 && s.now >= route.nextProbe })
	s.updateClock(t)
	for _, route := range t.downRoutes {
		if s.now >= route.nextProbe {
			route.probeWait = min(2*route.probeWait, maxProbeWait)
			route.nextProbe = s.now + route.probeWait
			s.advance(route.lanes.take(s.jitter.IntN(route.lanes.len())))
		}
	}
}

// removeSuspended takes lanes out of all of the topic's queues of suspended ones.
func (t *topic) removeSuspended(drop func(*lane) bool) {
	t.suspended.removeIf(drop)
	for _, route := range t.downRoutes {
		route.lanes.removeIf(drop)
	}
}

// addDownRoutes counts the lanes of each route since whose fall nothing has succeeded. The other routes
// may then only lack messages to fail on, as when all services of this member's host are down.
func (t *topic) addDownRoutes(stats *TopicStats) {
	if t.allRoutesDown {
		stats.Outage = true
		stats.Throttled = len(t.downRoutes) > 0 && !slices.ContainsFunc(t.downRoutes, func(route *downRoute) bool { return !route.throttled })
	}
	for _, route := range t.downRoutes {
		if route.successes < t.successes && !t.allRoutesDown {
			continue
		}
		stats.SetBack += route.lanes.len()
		if !route.throttled {
			stats.Faults += route.lanes.len()
		}
	}
}
