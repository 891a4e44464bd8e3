package engine

import (
	"hash/maphash"
	"maps"
	"slices"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/parking"
	"github.com/weir/weir/internal/sched"
)

// Only a success ends an outage, and with long jobs the first comes long after the handler is back. This file
// decides which errors are out of date meanwhile. It changes only what is reported, and all of it needs the engine's lock.

const (
	// A call has outlasted earlier ones that failed once it has run for twice as long as they did, and outlastBy more.
	outlastBy = 2 * time.Second

	// slowSetback is the time from which a call that does not succeed is remembered with its message.
	slowSetback = outlastBy / 2

	// maxSlowMessages is how many such messages of a topic are remembered.
	maxSlowMessages = 4096

	// unbrokenFailures is how many messages must fail in a row before the end of that run starts the rates afresh.
	unbrokenFailures = 5

	// dueSoon is how soon after a recovery a retry must be due, for its message to count as only waiting for its turn.
	dueSoon = 20 * time.Second
)

// setbacks are the last few calls that failed or were postponed.
type setbacks struct {
	at   sched.Time       // when the last ended
	took [4]time.Duration // the newest first
}

func (s *setbacks) add(took time.Duration, now sched.Time) {
	s.at = now
	copy(s.took[1:], s.took[:])
	s.took[0] = took
}

// areOutlastedBy reports whether a call that has run for so long is doing better than they did.
func (s setbacks) areOutlastedBy(running time.Duration) bool {
	return running > 2*slices.Max(s.took[:])+outlastBy
}

// slowSetbacks are those of one message.
type slowSetbacks struct {
	setbacks

	// isPattern says that two were slow, or that one hung. A single slow failure may be a long job that an outage cut short.
	isPattern bool
}

// A recovery is the evidence on whether a topic's failures are over.
type recovery struct {
	setbacks setbacks

	// slow has the setbacks of each message that has had a slow one, by its fingerprint.
	slow map[uint64]slowSetbacks

	// failedStarts are when the last few first attempts began that failed. badStart is when the latest call
	// began that had a setback, and goodStart when the latest of those up to then began that went well.
	failedStarts        [unbrokenFailures]sched.Time
	badStart, goodStart sched.Time

	// outlasted says that a call which began after the last setback has outlasted the setbacks.
	outlasted bool

	// overAt is the end of the last failures that proved to be the handler's, and overBefore that of the ones before. They may be zero.
	overAt, overBefore sched.Time
}

var fingerprintSeed = maphash.MakeSeed()

// fingerprint identifies a message. Unlike its serial, that lasts while the message is only in the parking log.
func fingerprint(m *broker.Message) uint64 {
	type identity struct {
		key, id string
		offset  int64
	}
	return maphash.Comparable(fingerprintSeed, identity{string(m.Key), m.ID, m.Offset})
}

// addSetback records a call that failed or was postponed.
func (r *recovery) addSetback(m *broker.Message, timeout time.Duration, started, now sched.Time) {
	took := now - started
	r.badStart = max(r.badStart, started)
	r.setbacks.add(took, now)
	r.outlasted = false
	if took < slowSetback && len(r.slow) == 0 {
		return
	}
	id := fingerprint(m)
	own, isKnown := r.slow[id]
	if !isKnown && took < slowSetback {
		return
	}
	own.isPattern = own.isPattern || took >= timeout || isKnown && took >= slowSetback
	own.add(took, now)
	r.makeRoom()
	r.slow[id] = own
}

// makeRoom forgets the older half of the slow messages, if there are too many.
func (r *recovery) makeRoom() {
	if r.slow == nil {
		r.slow = map[uint64]slowSetbacks{}
	}
	if len(r.slow) < maxSlowMessages {
		return
	}
	var times []sched.Time
	for _, s := range r.slow {
		times = append(times, s.at)
	}
	slices.Sort(times)
	maps.DeleteFunc(r.slow, func(_ uint64, s slowSetbacks) bool { return s.at <= times[len(times)/2] })
}

// addFailedMessage records the failure of a message's first attempt.
func (r *recovery) addFailedMessage(started sched.Time) {
	copy(r.failedStarts[1:], r.failedStarts[:])
	r.failedStarts[0] = started
}

// hasOutlastedItself reports whether a message's attempt has run for far longer than its earlier ones did.
func (r *recovery) hasOutlastedItself(m *broker.Message, running time.Duration) bool {
	if running <= outlastBy {
		return false
	}
	own := r.slow[fingerprint(m)]
	return !own.isPattern || own.areOutlastedBy(running)
}

// onlyAwaitsTurn reports whether a message had its setbacks, from first to last, while the handler was down, and is
// about to be tried again. One that has failed on after an earlier recovery has a fault of its own. due may be zero.
func (r *recovery) onlyAwaitsTurn(first, last, due sched.Time) bool {
	hasFailedOn := r.overBefore != 0 && first <= r.overBefore && last > r.overBefore
	return r.overAt != 0 && last <= r.overAt && !hasFailedOn && due <= r.overAt+dueSoon
}

// endFailures records that the setbacks so far were the handler's, and that it is back.
func (h *callHistory) endFailures(now sched.Time, counts *TopicCounts) {
	if h.overAt == h.setbacks.at {
		return
	}
	h.overBefore = h.overAt
	h.overAt = h.setbacks.at
	if slices.Min(h.failedStarts[:]) > h.goodStart { // That was an outage, and no rate.
		h.samples = []callSample{{h.totals(counts), now}}
	}
}

// noteRecoveries looks for running calls that have outlasted their topic's setbacks. The watchdog calls it at each tick.
func (e *Engine) noteRecoveries(now sched.Time) {
	areOver := map[*topicTotals]bool{}
	e.workers.eachRunning(func(w *worker) {
		t := w.task.claim.totals
		h := &t.history
		if h.setbacks.at == 0 || len(w.originals.msgs) == 0 {
			return
		}
		p := w.task.job.Describe(0)
		running := now - p.Since
		switch {
		case !h.setbacks.areOutlastedBy(running) || !h.hasOutlastedItself(&w.originals.msgs[0], running):
		case p.Since <= h.badStart && p.Since < h.setbacks.at:
			h.goodStart = max(h.goodStart, p.Since)
		case p.Since >= h.setbacks.at:
			h.outlasted = true
			// Outside an outage, a new message that does well says nothing of those that have failed.
			if p.Retried || e.loop.sched.TopicStats(w.task.claim.topic()).Outage {
				areOver[t] = true
			}
		}
	})
	for t := range areOver {
		t.history.endFailures(now, &t.TopicCounts)
	}
}

// isProbing reports whether a topic's handler seems to be back, while the scheduler still sends it only probes.
func (e *Engine) isProbing(topic string) bool {
	return e.totals.topics[topic].history.outlasted && e.loop.sched.TopicStats(topic).Outage
}

// A keyName names a key as parking.Key does.
type keyName struct {
	claim sched.ClaimID
	name  string
}

// outlastingRetries returns the messages that have had a setback, and whose running attempt shows no sign of the same trouble.
// It gives them by serial, and the parked ones also by key.
func (e *Engine) outlastingRetries(now sched.Time) (serials map[int64]bool, parked map[keyName]bool) {
	serials, parked = map[int64]bool{}, map[keyName]bool{}
	e.workers.eachRunning(func(w *worker) {
		for i := range w.originals.msgs {
			p, m := w.task.job.Describe(i), &w.originals.msgs[i]
			if !p.Retried || !w.task.claim.totals.history.hasOutlastedItself(m, now-p.Since) {
				continue
			}
			serials[p.Serial] = true
			if p.Parked {
				name := string(m.Key)
				if p.Unordered {
					name = m.ID
				}
				parked[keyName{p.Claim, name[:min(len(name), parking.MaxName)]}] = true
			}
		}
	})
	return serials, parked
}

// withoutOutdated leaves out the problems whose error is out of date.
func (r *reporter) withoutOutdated(problems []sched.Problem, outlasting map[int64]bool) []sched.Problem {
	return slices.DeleteFunc(problems, func(p sched.Problem) bool {
		isOwnFault := p.Stopped || p.Unstored || p.SingledOut || p.Outcome == sched.NotYet
		return outlasting[p.Serial] || !isOwnFault && r.engine.claims.byID[p.Claim].totals.history.onlyAwaitsTurn(p.Since, p.Last, p.Due)
	})
}

// parkedOnlyAwaitsTurn is onlyAwaitsTurn for a parked key. When that last failed is not stored, so its topic's last setback stands in.
func (e *Engine) parkedOnlyAwaitsTurn(h *callHistory, k *parking.Key, now sched.Time) bool {
	if h.overAt == 0 || k.State == parking.Flowing || k.State == parking.Stopped || k.State == parking.Damaged || k.Proven || isNotDue(k) {
		return false
	}
	wall := e.clock.wallTime(now)
	var due sched.Time
	if k.Due != 0 {
		due = now + time.UnixMilli(k.Due).Sub(wall)
	}
	return h.onlyAwaitsTurn(now+time.UnixMilli(k.Since).Sub(wall), h.setbacks.at, due)
}
