package sched

import (
	"time"

	"github.com/weir/weir/internal/parking"
)

// A key is parked for one of two ends:
//
//   - To make room, if it and others like it crowd the buffer or the driver. It may fail, be slow, or belong to a tenant that floods.
//   - To keep its attempts and due time: when its wait is long, when it is held, when its claim ends, and after a crash.
//
// A short retry costs no write. And an outage parks nothing, since the keys after these would fare no better.
const (
	// longWait is the wait from which a key is parked. In an outage only a delay that the handler asks for counts, from the second.
	longWait         = 20 * time.Second
	longWaitInOutage = 10 * time.Minute

	// crowd is how many waiting messages crowd a claim, however large its buffer is.
	crowd = 4096

	// Keys are parked for room once a claim has been crowded for crowdPatience, and until it has not been for crowdMemory.
	crowdPatience = 500 * time.Millisecond
	crowdMemory   = 5 * time.Second

	// A key that does not fail is slow if it has at least slowSize messages, and those would take slowBacklog.
	slowSize    = 16
	slowBacklog = 5 * time.Second

	// A tenant floods if it has 1/floodPart of a full claim's messages, and those would take floodBacklog.
	floodPart    = 8
	floodBacklog = 2 * time.Second

	// parkingHeadroom divides the buffer. Parking may pass the buffer by that much.
	parkingHeadroom = 8

	// Each parked key takes memory, so a member has at most one for so many bytes of its buffer, or else minKeyLimit.
	bytesPerParkedKey = 256
	minKeyLimit       = 10_000
)

// crowding says since when a claim has been crowded.
type crowding struct{ since, last Time }

// observe records that the claim is crowded now.
func (cr *crowding) observe(now Time) {
	if !cr.lasts(now) && now-cr.last > crowdPatience || cr.last == 0 {
		cr.since = now
	}
	cr.last = now
}

// lasts reports whether keys are parked for room.
func (cr *crowding) lasts(now Time) bool {
	return cr.last-cr.since >= crowdPatience && now-cr.last < crowdMemory
}

// mayPark reports whether a claim may put more messages into its log, as far as is known.
func (s *Scheduler) mayPark(c *claim) bool {
	p := &c.parking
	return p.state >= closedLog && !p.foreign && !p.full && !s.parked.forbidden && !s.cfg.NoParking
}

// copiesBehind reports whether the messages that are behind a key's parked ones should follow them. They
// should not if the key is about to catch up, or it would never return to the source.
func (s *Scheduler) copiesBehind(k *parkedKey) bool {
	c, l := k.claim, k.lane
	if k.behind == nil || k.isFinished() || c.parking.state != openLog || !s.mayPark(c) {
		return false
	}
	isBehind := l.wait != notWaiting || l.yielding || k.next < k.end || l.earlyHead != nil
	isToBlame := k.Proven || k.Expected || k.State == parking.Stopped || k.State == parking.Damaged
	hasOnlyEarlyOnes := l.earlyHead != nil && l.head == nil // they may wait for what is behind them
	return isBehind && (isToBlame || hasOnlyEarlyOnes || !c.topic.inDoubt())
}

// sweep looks over a claim's lanes, and parks those that should be.
func (s *Scheduler) sweep(c *claim) {
	p := &c.parking
	mayBeCrowded := c.crowded || c.unsettled() >= crowd || p.crowding.lasts(s.now) || c.buffered > 0 && s.isNearlyFull(c)
	if c.state != active || !s.mayPark(c) || !mayBeCrowded && c.held+c.sleeping+len(p.keys) == 0 {
		return
	}
	floods := s.floodingTenants(c)

	var chosen, crowders []*lane
	var lagging []*parkedKey
	waiting := 0
	for e := c.oldest; e != nil; e = e.newer {
		l := e.lane
		switch k := l.parked; {
		case k != nil && k.behind == e:
			lagging = append(lagging, k)
		case k != nil || l.head != e || !mayBeParked(l):
		case s.waitsForLong(l):
			chosen = append(chosen, l)
		case mayBeCrowded && !s.paused && (s.holdsUpOthers(l) || floods[e.Tenant]):
			crowders = append(crowders, l)
			waiting += int(l.size)
		}
	}
	blocks := s.isNearlyFull(c) && (4*waiting >= c.buffered || !c.awaitsWorker())
	if waiting > 0 && (c.crowded || waiting >= crowd || blocks) {
		p.crowding.observe(s.now)
	}
	if p.crowding.lasts(s.now) {
		chosen = append(chosen, crowders...)
	}

	for _, k := range lagging {
		if k.lane.head != nil && k.lane.head.job == nil {
			s.recordHead(k) // it may have been proven since
		}
		isSlow := p.state == openLog && !k.isFinished() && k.lane.head != nil && s.isSlow(k.lane)
		if isSlow || s.copiesBehind(k) {
			s.copyBehind(k)
		}
	}
	s.parkAll(c, chosen)
	if len(floods) > 0 && p.state == openLog {
		s.unloadFloods(c, floods)
	}
}

// parkAll parks lanes if the log is open, and otherwise has it opened for the next sweep.
func (s *Scheduler) parkAll(c *claim, lanes []*lane) {
	p := &c.parking
	if p.state != openLog {
		p.needed = p.needed || len(lanes) > 0
		return
	}
	for _, l := range lanes[:min(len(lanes), s.roomForKeys())] {
		// A head that stays loaded is in memory twice until its copy is stored. One lane may always go,
		// or a driver that has delivered past its credit would leave no way to make room.
		isPastHeadroom := s.buffer.messages > s.cfg.MaxMessages+s.cfg.MaxMessages/parkingHeadroom || s.buffer.bytes > s.cfg.MaxBytes+s.cfg.MaxBytes/parkingHeadroom
		if isPastHeadroom && p.copies.len() > 0 {
			p.swept = false
			return
		}
		s.park(l)
		s.recordWaits()
	}
}

// roomForKeys returns how many more keys the member may park.
func (s *Scheduler) roomForKeys() int {
	return max(0, max(minKeyLimit, s.cfg.MaxBytes/bytesPerParkedKey)-s.parked.keys)
}

// mayBeParked reports whether a lane's head is in a state that the log can keep. One that is about to be a dead letter needs no parking.
func mayBeParked(l *lane) bool {
	e := l.head
	if e.deadLetter != nil {
		return e.deadLetter.refusals > 0 && !l.busy && l.size > 1
	}
	return e.Invalid == nil || l.wait == asleep
}

// mayBeToBlame reports whether e has had a setback that is, for all that is known, its own or its route's.
func (t *topic) mayBeToBlame(e *entry) bool {
	return (e.hadSetback() || e.downRoute != 0) && (t.isProven(e) || !t.inDoubt() && t.newSetbacks < 2)
}

// waitsForLong reports whether a lane's attempts or due time should outlast a crash.
func (s *Scheduler) waitsForLong(l *lane) bool {
	e, c := l.head, l.head.claim
	t := c.topic
	wait := l.dueAt - s.now
	switch {
	case l.wait == notWaiting || e.deadLetter != nil:
		return false
	case l.wait == asleep && l.dueAt == Never:
		return true
	case e.held:
		return t.isProven(e) || s.cfg.Hold && t.mayBeToBlame(e)
	case l.wait != asleep:
		return false
	case e.outcome == Postponed:
		return wait >= longWaitInOutage || wait >= longWait-tick && !t.isDown()
	}
	return t.mayBeToBlame(e) && (wait >= longWait-tick || c.quarantine.crashes > 0 && e.attempt > 2)
}

// holdsUpOthers reports whether a lane's backlog is there because of its own key.
func (s *Scheduler) holdsUpOthers(l *lane) bool {
	e, t := l.head, l.head.claim.topic
	if l.id.isPartition() && t.lastCaughtUp == 0 {
		return false // no other key has been seen, so there may be none
	}
	hangs := e.job != nil && e.job.overdue && (t.lastSuccessAt > e.job.started+s.cfg.Timeout/2 || s.overdue == 1 && !t.inDoubt())
	waitsForReplays := l.yielding && !e.claim.replays.active
	return t.mayBeToBlame(e) || e.deadLetter != nil || hangs || waitsForReplays || s.isSlow(l)
}

// isSlow reports whether a lane's messages would take long, while other keys keep up.
func (s *Scheduler) isSlow(l *lane) bool {
	e, t := l.head, l.head.claim.topic
	if l.size < slowSize || l.earlyHead != nil || t.jobs == 0 || t.outage {
		return false
	}
	each := t.busy / time.Duration(t.jobs)
	if e.job != nil && e.job.started > 0 {
		each = max(each, s.now-e.job.started)
	}
	othersKeepUp := t.lastCaughtUp > 0 && t.lastCaughtUp >= l.tail.arrived-crowdMemory
	return othersKeepUp && each >= slowBacklog*time.Duration(s.cfg.BatchPerKey)/time.Duration(l.size)
}

// floodingTenants returns the tenants whose messages keep a claim from reading on to those of others.
func (s *Scheduler) floodingTenants(c *claim) map[parking.Text]bool {
	if !s.cfg.Tenants || c.topic.isDown() || !c.crowded && !s.isNearlyFull(c) {
		return nil
	}
	// A flood has long runs of one tenant, so it is counted by runs.
	counts := map[parking.Text]int{}
	for e := c.oldest; e != nil; {
		tenant, n := e.Tenant, 0
		for ; e != nil && e.Tenant == tenant; e = e.newer {
			if e.parked == nil {
				n++
			}
		}
		counts[tenant] += n
	}
	// What is parked counts too. Otherwise the few keys that were left out would go on blocking the claim.
	for _, k := range c.parking.keys {
		if k.State == parking.Flowing {
			counts[k.Tenant] += int(k.unfinished())
		}
	}
	least := max(c.unsettled()/floodPart, int(c.traffic.rate*floodBacklog.Seconds()), slowSize)
	floods := map[parking.Text]bool{}
	for tenant, n := range counts {
		if n >= least {
			floods[tenant] = true
		}
	}
	return floods
}

// unloadFloods drops the heads of the flooding tenants' parked keys that only wait for a worker, until the loaded messages fit their part of the buffer.
func (s *Scheduler) unloadFloods(c *claim, floods map[parking.Text]bool) {
	keep := s.loadQuota(c) / (2 * len(s.claims))
	var dropped []*parkedKey
	c.ready.removeIf(func(l *lane) bool {
		k := l.parked
		if k == nil || !floods[k.Tenant] || k.State != parking.Flowing || l.earlyHead != nil || l.head.mustRunAlone() || l.head.isProblem {
			return false
		}
		keep -= int(l.size)
		if keep < 0 {
			dropped = append(dropped, k)
		}
		return keep < 0
	})
	for _, k := range dropped {
		s.evict(k)
		s.advance(k.lane)
	}
}

// savePatience is for how long a drain writes to the parking log. It waits as long again for its last copies to be
// confirmed, since the source would deliver those once more.
const savePatience = 5 * time.Second

// savesParking parks the keys of a drained claim that have used attempts or been given a time,
// and reports whether the claim still waits for its log.
func (s *Scheduler) savesParking(c *claim) bool {
	p := &c.parking
	if p.state < closedLog {
		return false
	}
	if p.saveBy == 0 {
		p.settleBy = min(s.now+2*savePatience, max(s.now, c.deadline)+closePatience)
		p.saveBy = min(s.now+savePatience, p.settleBy)
		p.retryAt = 0
		p.failures = 0
	}
	if s.now >= p.saveBy && s.now < p.settleBy && p.isCopying() {
		s.wakeBy(p.settleBy)
		return true
	}
	if s.now >= p.saveBy || p.failures > 0 && (p.isDenied() || len(p.keys) == 0) {
		return false
	}
	if !p.swept && s.mayPark(c) {
		var chosen []*lane
		for e := c.oldest; e != nil; e = e.newer {
			if l := e.lane; l.head == e && l.parked == nil && mayBeParked(l) && s.outlivesClaim(l) {
				chosen = append(chosen, l)
			}
		}
		p.needed = false
		p.swept = p.state == openLog || len(chosen) == 0
		s.parkAll(c, chosen)
	}
	s.wakeBy(p.saveBy)
	return p.call != nil && p.call.writes() || p.needed || p.copies.len()+p.dirty.len() > 0
}

// outlivesClaim reports whether the next owner should go on from a lane's attempts and due time.
// Those that a member has used up while it or its handler may be at fault are not kept.
func (s *Scheduler) outlivesClaim(l *lane) bool {
	e, t := l.head, l.head.claim.topic
	if e.outcome == Postponed && l.wait == asleep && l.dueAt-s.now > maxPostpone {
		return true
	}
	isToBlame := t.isProven(e) || !t.outage && (t.othersSucceed(e) || !t.mayBeOutage())
	hasHistory := e.attempt > 1 || e.held || e.crashes.serviceDeaths >= deathsToSuspect
	return e.deadLetter == nil && hasHistory && isToBlame && !t.away
}
