package sched

import "time"

// When many messages have setbacks and none succeeds, the handler is taken to be down. During such an
// outage attempts are not counted, and the handler is only probed, with single messages. A probe does not wait for the last.
const (
	// outageAfter is how many different messages must fail, be postponed or hang, with
	// no success between them, before an outage begins.
	outageAfter = 16

	// The wait between probes doubles from the first to the second.
	minProbeWait = 20 * time.Millisecond
	maxProbeWait = 2 * time.Second

	// RelapseWithin is how soon after the end of an outage the next must begin to count as a relapse.
	RelapseWithin = 3 * maxProbeWait
)

// outageState is the part of a topic that detects an outage and waits it out.
type outageState struct {
	outage bool

	// outageEndedAt is when the last outage ended, and relapsedAt when the last relapse began. They are zero before the first.
	outageEndedAt, relapsedAt Time

	// retrying counts the buffered messages that have had a setback.
	retrying int

	// newSetbacks counts the messages that have had their first setback since the last success.
	newSetbacks int

	// faults counts those of them that point to a fault in this member. It leaves out the ones
	// that were postponed for a certain delay, and the redelivered ones.
	faults int

	// suspended has the lanes that failed in an outage, or whose heads are held. One is retried at each nextProbe.
	suspended fifo[*lane]
	nextProbe Time
	probeWait time.Duration
	probes    int // counts the calls of takeVaried

	throttle throttle
}

// A setback records the first attempt of a message that failed or was postponed.
type setback struct {
	state     setbackState
	at        Time
	successes int64 // its topic's count of successes by then
	made      int64 // and of jobs
}

type setbackState uint8

const (
	noSetback         setbackState = iota
	retrying                       // it counts in its topic's retrying
	blockingPartition              // it also counts as a fault for the messages that wait behind it in a PartitionLane
)

func (e *entry) hadSetback() bool { return e.setback.state != noSetback }

// recordSetback counts an attempt that failed or was postponed, and reports whether it is the message's first.
func (s *Scheduler) recordSetback(t *topic, e *entry, r *Result) (first bool) {
	t.setbacks++
	first = !e.hadSetback()
	if first {
		e.setback = setback{state: retrying, at: s.now, successes: t.successes, made: t.made}
		t.retrying++
	}
	if first && !e.expected {
		if r.Delay == 0 && !r.Throttled && !e.redelivered {
			t.faults++
		}
		if began := s.countTowardsOutage(t); began && r.Throttled {
			s.notify(Notice{Kind: ThrottleBegan, Topic: t.name, Message: e.Message, Cause: r.Err, Wait: r.Delay})
		} else if began {
			s.notify(Notice{Kind: OutageBegan, Topic: t.name, Message: e.Message, Cause: r.Err})
		}
	}
	if t.outage && !e.expected {
		s.followThrottle(t, r)
	}

	// In a partition's own order no second message can be tried, so this one stands for those behind it too.
	blocks := e.Lane.isPartition() && r.Outcome == Failed && e.claim.buffered > 1
	if blocks && e.setback.state == retrying && e.setback.successes == t.successes && !e.redelivered {
		e.setback.state = blockingPartition
		t.faults++
	}
	return first
}

// countTowardsOutage counts one more message with a setback, and reports whether that begins an outage.
func (s *Scheduler) countTowardsOutage(t *topic) (began bool) {
	t.newSetbacks++
	if t.newSetbacks < outageAfter || t.outage {
		return false
	}
	t.outage = true
	if isLately(t.outageEndedAt, s.now) {
		t.relapsedAt = s.now
	}
	s.updateClock(t)
	t.probeWait = minProbeWait
	t.nextProbe = s.now + minProbeWait
	return true
}

// endOutage resumes every suspended lane, and lets the concurrency ramp up from one.
func (s *Scheduler) endOutage(t *topic) {
	t.outage = false
	t.outageEndedAt = s.now
	s.updateClock(t)
	t.ramp.restart(s.now)
	s.resume(t, t.suspended.len())
}

func isLately(at, now Time) bool { return at != 0 && now-at < RelapseWithin }

// expectRedelivery takes a message that the broker will deliver again out of the count towards an outage.
// It will be counted anew, and one bad message must not add up to an outage over several claims.
func (t *topic) expectRedelivery(e *entry) {
	if e.hadSetback() && e.setback.successes == t.successes && !t.outage && !e.expected {
		t.newSetbacks = max(0, t.newSetbacks-1)
	}
}

// forgetSetback takes an entry that leaves the scheduler out of the count of retried messages.
func (t *topic) forgetSetback(e *entry) {
	if e.hadSetback() {
		t.retrying--
		t.budget.surplus = min(t.budget.surplus, max(0, t.retrying-FullBudget))
	}
}

// suspend makes a lane wait until a success, or its turn as a probe, resumes it.
func (s *Scheduler) suspend(l *lane) {
	l.busy = false
	l.wait = suspended
	t := l.claim().topic
	if t.suspended.len() == 0 && !t.outage {
		t.nextProbe = s.now + maxProbeWait
	}
	t.suspended.push(l)
	s.noteWait(l)
}

// resume lets up to n of a topic's suspended lanes try again, the longest suspended first.
func (s *Scheduler) resume(t *topic, n int) {
	for range min(n, t.suspended.len()) {
		s.advance(t.suspended.pop())
	}
}

// takeProbe takes a ready lane to probe the handler with, and sets the time of the next probe.
// It also has the claim fetch further, since all that it has buffered may be bad.
func (s *Scheduler) takeProbe(c *claim) *lane {
	t := c.topic
	t.probeWait = min(2*t.probeWait, t.longestProbeWait())
	t.nextProbe = s.now + t.probeWait
	c.outageCredit = 2 * c.unsettled()
	return s.takeVaried(c)
}

// takeVaried takes a ready lane: the newest, a random and a retried one in turn. It is for
// when successes are needed, and the oldest messages are the ones that failed.
func (s *Scheduler) takeVaried(c *claim) *lane {
	t := c.topic
	t.probes++
	s.admitAll(c)
	if c.ready.len() == 0 || t.probes%3 == 0 && c.retries.len() > 0 {
		return c.retries.pop()
	}
	defer c.ready.taken()
	q := c.ready.next()
	n := q.inOrder.len()
	switch {
	case n == 0, t.probes%3 == 0 && q.others.len() > 0:
		return q.others.pop()
	case t.probes%3 == 1:
		return q.inOrder.take(n - 1)
	default:
		return q.inOrder.take(s.jitter.IntN(n))
	}
}
