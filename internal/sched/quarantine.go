package sched

import (
	"errors"
	"hash/crc32"
	"slices"
	"time"

	"github.com/weir/weir/broker"
)

// A message that kills the process is found with a marker, a small record that the broker keeps for each claim.
//
// A marker that its owner did not close shows a crash. One crash changes nothing. After two in a row the
// claim is quarantined: each job is recorded in the marker before it starts, so the next crash leaves a list
// of suspects. Each of those then runs alone, and one that dies alone twice is convicted.
const (
	crashesToQuarantine = 2
	strikesToConvict    = 2

	// maxFingerprints bounds both the recorded messages and the suspects, and so the marker's size.
	maxFingerprints = 64

	// markerPatience is how long work waits for a marker to be stored. It then goes on without, since a
	// broker that takes no writes may need its consumers more than ever.
	markerPatience = 3 * time.Second

	// isolationMarkerPatience is the same for the marker that follows a suspect's run. It is longer,
	// because until then the broker has one that blames the suspect for any death.
	isolationMarkerPatience = 30 * time.Second

	// closePatience is how long a drain waits for its last marker.
	closePatience = time.Second

	minCrashWindow = 30 * time.Second
)

var errKillsProcess = errors.New("the process died twice while it ran only this message")

// quarantine is what a claim knows of the crashes of its earlier owners.
type quarantine struct {
	number    uint32 // of this claim; see survivors.go
	lastCrash uint32 // the number of the claim that was last counted, or zero if that is not known

	crashes  int // in a row
	suspects []suspect
	forgetAt Time // when the crashes are forgotten

	succeeded       bool  // a message has succeeded under an earlier owner, since the first of the crashes
	successesAtOpen int64 // the topic's count of successes when the claim opened

	recorded         []*Job // the unfinished jobs that the marker lists
	recordedMessages int    // how many messages those have
	pending          []*Job // those of them that wait for the marker to be stored
	covered          int    // how many of pending the write under way lists

	marker markerWriter
}

// A markerWriter tracks the writes of one claim's marker. One is under way at a time, so they land in order.
type markerWriter struct {
	enabled bool // the driver keeps markers
	state   writeState
	lateAt  Time // when the write under way becomes late
	dirty   bool // the marker has changed since the last write began
	opened  bool // the first write is stored or late, so jobs may start
	closing bool // the next marker is the last
	queued  bool // the claim is in Scheduler.marking
}

type writeState uint8

const (
	writeIdle writeState = iota
	writeUnderWay
	writeLate // it is still under way, but work no longer waits for it
)

// isStored reports whether the broker has the latest marker.
func (w *markerWriter) isStored() bool { return !w.dirty && w.state == writeIdle }

// inForce reports whether the claim is quarantined.
func (q *quarantine) inForce() bool { return q.crashes >= crashesToQuarantine }

// allowsStart reports whether the claim's first marker is out of the way, and the next has room for another job.
func (q *quarantine) allowsStart() bool {
	return q.marker.opened && (q.recordedMessages < maxFingerprints || !q.inForce())
}

// crashWindow returns how long a claim must live for earlier crashes to be no longer in a row.
func (s *Scheduler) crashWindow() time.Duration { return max(minCrashWindow, 2*s.cfg.Timeout) }

// fingerprintOf returns a checksum that is the same on every delivery of a message.
func fingerprintOf(m *broker.Message) uint32 {
	if m.ID != "" {
		return crc32.ChecksumIEEE([]byte(m.ID))
	}
	return crc32.Update(crc32.ChecksumIEEE(m.Key), crc32.IEEETable, m.Value)
}

// takeFingerprint sets the entry's fingerprint. It must not be called while a handler has the message.
func (e *entry) takeFingerprint() {
	if !e.crashes.hasFingerprint {
		e.crashes.fingerprint = fingerprintOf(e.Message)
		e.crashes.hasFingerprint = true
	}
}

// readMarker sets a new claim's quarantine from the marker that its last owner left.
func (s *Scheduler) readMarker(c *claim, info broker.ClaimInfo) {
	q, t := &c.quarantine, c.topic
	if !info.KeepsMarker {
		q.marker.opened = true
		return
	}
	q.marker.enabled = true
	q.number = s.numberClaim()
	q.successesAtOpen = t.successes
	s.queueMarkerWrite(c)
	m, ok := decodeMarker(info.Marker)
	if !ok {
		return
	}
	c.parking.leftByLast = m.parked
	c.parking.afterCrash = !m.closed || m.copying
	switch {
	case m.closed:
	case s.isOwnClaim(m.owner): // The member lost its claim, but did not die.
		q.lastCrash = s.crashBefore(m.owner)
	default:
		m.recordCrash()
		q.lastCrash = m.owner
	}
	q.crashes = m.crashes
	q.suspects = m.suspects
	q.forgetAt = s.now + s.crashWindow()
	if q.crashes > 0 {
		t.budget.left = min(t.budget.left, m.budget)
		q.succeeded = m.succeeded
		if m.unproven {
			t.unproven, t.unprovenCrash = true, true
			t.unprovenFrom = s.now
		}
	}
	if q.inForce() {
		s.notify(Notice{Kind: QuarantineBegan, Topic: t.name, Count: q.crashes})
	}
	s.takeBackCrashes(c)
}

// recordCrash updates a marker whose owner has died. The messages that were running become suspects,
// and a suspect that ran alone gets a strike.
func (m *marker) recordCrash() {
	m.crashes++
	for _, fingerprint := range m.running {
		i := indexOfSuspect(m.suspects, fingerprint)
		if i < 0 {
			m.suspects = append(m.suspects, suspect{fingerprint: fingerprint})
		} else if m.alone && !m.suspects[i].convicted {
			m.strike(&m.suspects[i])
		}
	}
	// Where there are too many, those that died alone stay, and then the newest.
	for i := 0; i < maxFingerprints && len(m.suspects) > maxFingerprints; {
		if m.suspects[i].strikes == 0 {
			m.suspects = slices.Delete(m.suspects, i, i+1)
		} else {
			i++
		}
	}
	m.suspects = m.suspects[:min(len(m.suspects), maxFingerprints)]
}

// strike counts a death against a suspect that ran alone, and convicts it at the second. A handler may also
// exit because its database is down, so a conviction takes budget, and there is only one while nothing succeeds.
func (m *marker) strike(s *suspect) {
	s.strikes = min(s.strikes+1, strikesToConvict)
	if s.strikes == strikesToConvict && m.budget > 0 && (m.succeeded || !m.unproven) {
		s.convicted = true
		m.unproven = !m.succeeded
		m.budget--
	}
}

func indexOfSuspect(suspects []suspect, fingerprint uint32) int {
	return slices.IndexFunc(suspects, func(s suspect) bool { return s.fingerprint == fingerprint })
}

// screen looks a newly admitted message up among the suspects, and sets its suspicion.
func (q *quarantine) screen(e *entry) {
	i := indexOfSuspect(q.suspects, e.crashes.fingerprint)
	switch {
	case i < 0:
	case q.suspects[i].convicted:
		e.crashes.suspicion = convicted
	case q.suspects[i].strikes >= strikesToConvict:
		e.crashes.suspicion = awaitingBudget
	default:
		e.crashes.suspicion = suspected
	}
}

// clearSuspicion forgets that e was a suspect, here and in the marker.
func (s *Scheduler) clearSuspicion(e *entry) {
	e.crashes.suspicion = notSuspected
	e.crashes.serviceDeaths = 0
	q := &e.claim.quarantine
	if i := indexOfSuspect(q.suspects, e.crashes.fingerprint); i >= 0 {
		q.suspects = slices.Delete(q.suspects, i, i+1)
		s.queueMarkerWrite(e.claim)
	}
}

// launch starts a job. On a quarantined claim, the job first waits until a stored marker lists it.
func (s *Scheduler) launch(job *Job) {
	q := &job.claim.quarantine
	if !q.inForce() {
		s.start(job)
		return
	}
	job.recorded = true
	for i := range job.Items {
		job.Items[i].entry.takeFingerprint()
	}
	q.recorded = append(q.recorded, job)
	q.recordedMessages += len(job.Items)
	q.pending = append(q.pending, job)
	s.queueMarkerWrite(job.claim)
}

// finishRecorded leaves a job that has returned out of its claim's next marker.
func (s *Scheduler) finishRecorded(job *Job) {
	q := &job.claim.quarantine
	q.recorded = slices.DeleteFunc(q.recorded, func(other *Job) bool { return other == job })
	q.recordedMessages -= len(job.Items)
	s.offerTurn(job.claim)
}

// queueMarkerWrite has the claim's marker written at the end of this Step, or after the write that is under way.
func (s *Scheduler) queueMarkerWrite(c *claim) {
	w := &c.quarantine.marker
	if !w.enabled || c.state == ended {
		return
	}
	w.dirty = true
	if !w.queued {
		w.queued = true
		s.marking = append(s.marking, c)
	}
}

// markerStored starts the jobs that waited for the write that has just ended.
func (s *Scheduler) markerStored(c *claim) {
	q := &c.quarantine
	q.marker.state = writeIdle
	q.marker.opened = true
	s.startPending(c, q.covered)
	s.offerTurn(c)
}

// startPending starts the first n jobs that wait for a marker, if the claim is still confirmed.
func (s *Scheduler) startPending(c *claim, n int) {
	if s.now >= c.confirmed {
		s.dropPending(c)
		return
	}
	q := &c.quarantine
	for i, job := range q.pending[:n] {
		// The share may have shrunk or run out meanwhile, and a replay may have come.
		if !s.share.fits(s.now, job) || c.passesReplay(job) {
			q.pending = q.pending[i:]
			s.dropPending(c)
			return
		}
		s.start(job)
	}
	q.pending = slices.Delete(q.pending, 0, n)
	q.covered = 0
}

// dropPending gives up the jobs that wait for a marker, on a claim that may start no more.
func (s *Scheduler) dropPending(c *claim) {
	q := &c.quarantine
	jobs := q.pending
	q.pending = nil
	q.covered = 0
	for _, job := range jobs {
		job.Result.Outcome = Unstarted
		s.finishJob(job)
	}
}

// advanceQuarantines stops waiting for markers that are late, and forgets crashes that are old.
func (s *Scheduler) advanceQuarantines() {
	for _, c := range s.marking {
		q := &c.quarantine
		if q.marker.state == writeUnderWay && s.now >= q.marker.lateAt {
			q.marker.state = writeLate
			q.marker.opened = true
			s.offerTurn(c)
		}
		if q.crashes > 0 && s.now >= q.forgetAt && c.state == active && s.isolation.claim != c {
			s.forgetCrashes(c)
		}
	}
}

// forgetCrashes forgets a claim's crashes, and so ends any quarantine.
func (s *Scheduler) forgetCrashes(c *claim) {
	q := &c.quarantine
	if q.inForce() {
		s.notify(Notice{Kind: QuarantineEnded, Topic: c.topic.name})
	}
	q.crashes = 0
	q.lastCrash = 0
	q.succeeded = false
	s.dropSuspects(c)
}

// dropSuspects empties a claim's list of suspects, but for convicted messages that are held.
func (s *Scheduler) dropSuspects(c *claim) {
	q := &c.quarantine
	q.suspects = slices.DeleteFunc(q.suspects, func(one suspect) bool { return !one.convicted || !s.cfg.Hold })
	q.marker.dirty = true
	s.offerTurn(c)
}

// writeMarkers asks the caller to store each marker that has changed, and sets the quarantines' timers.
func (s *Scheduler) writeMarkers() {
	s.marking = slices.DeleteFunc(s.marking, func(c *claim) bool {
		if c.state == ended {
			return true
		}
		s.writeMarker(c)
		q := &c.quarantine
		q.marker.queued = q.marker.state != writeIdle || q.crashes > 0
		return !q.marker.queued
	})
}

// writeMarker is writeMarkers for one claim.
func (s *Scheduler) writeMarker(c *claim) {
	q := &c.quarantine
	w := &q.marker
	if w.dirty && w.state == writeIdle {
		w.dirty = false
		w.state = writeUnderWay
		w.lateAt = s.now + markerPatience
		q.covered = len(q.pending)
		s.fx.Marks = append(s.fx.Marks, Mark{Claim: c.id, Marker: s.markerOf(c)})
	}
	switch w.state {
	case writeLate:
		s.startPending(c, len(q.pending))
	case writeUnderWay:
		s.wakeBy(w.lateAt)
	default:
	}
	if q.crashes > 0 && q.forgetAt > s.now {
		s.wakeBy(q.forgetAt)
	}
}

// markerOf encodes a claim's marker. It returns nil for a last one with nothing to remember.
func (s *Scheduler) markerOf(c *claim) []byte {
	q := &c.quarantine
	m := marker{owner: q.number, closed: q.marker.closing, crashes: q.crashes, budget: c.topic.budget.left, suspects: q.suspects}
	if q.crashes > 0 {
		m.succeeded = q.succeeded || c.topic.successes > q.successesAtOpen
		m.unproven = c.topic.unprovenCrash
	}
	if m.closed && s.cfg.Hold && s.stopBy != Never {
		// A stop may be the deploy of a fix, so held messages get another chance.
		m.suspects = slices.DeleteFunc(slices.Clone(m.suspects), func(one suspect) bool { return one.convicted })
	}
	m.parked = c.parking.hasKeys()
	m.copying = m.closed && c.parking.hasCopiesInDoubt()
	if m.closed && m.crashes == 0 && len(m.suspects) == 0 && !m.parked {
		return nil
	}
	for _, job := range q.recorded {
		if job.alone && s.running+s.overdue == 1 {
			m.alone = true
		}
		for _, item := range job.Items {
			m.running = append(m.running, item.entry.crashes.fingerprint)
		}
	}
	return m.encode()
}
