package sched

import (
	"slices"
	"time"
)

// A member that loses its claim cannot close its marker, so the next owner takes that for a crash. A rolling restart
// of the broker would then start a quarantine. So each claim has a number, which its marker carries, and a member that
// outlives a claim and all of its handlers tells the group that number. The next owner then takes the crash back.
const (
	// survivalTime is for how long after its end a claim is reported.
	survivalTime = time.Minute

	// maxSurvivors is the most claims that a member reports. The crashes of any others are forgotten with time.
	maxSurvivors = 128
)

// Survivors has the numbers of claims that ended with an open marker, and whose members lived on. Each leads to the
// claim before it, if its owner had counted that as a crash, and otherwise to zero.
type Survivors map[uint32]uint32

// survival is what a member knows of the claims that were no crashes.
type survival struct {
	opened   uint32     // counts its claims
	unclosed []unclosed // its own, the oldest first
	reported Survivors  // by the group
}

// An unclosed is a claim of this member's that has ended before its last marker was stored.
type unclosed struct {
	*claim
	endedAt Time
}

// numberClaim returns the number of a new claim. A member's numbers follow its own random one.
func (s *Scheduler) numberClaim() uint32 {
	s.survival.opened++
	return s.owner + s.survival.opened
}

// isOwnClaim reports whether this member has given out a number.
func (s *Scheduler) isOwnClaim(number uint32) bool { return number-s.owner <= s.survival.opened }

// crashBefore returns the last crash that an ended claim of this member's had counted, or zero if that is forgotten.
func (s *Scheduler) crashBefore(number uint32) uint32 {
	for _, c := range s.survival.unclosed {
		if c.quarantine.number == number {
			return c.quarantine.lastCrash
		}
	}
	return 0
}

// noteIfUnclosed is called at the end of a claim.
func (s *Scheduler) noteIfUnclosed(c *claim) {
	w := &c.quarantine.marker
	if !w.enabled || w.closing && w.isStored() {
		return
	}
	kept := slices.DeleteFunc(s.survival.unclosed, func(old unclosed) bool { return s.now-old.endedAt > survivalTime })
	if len(kept) == maxSurvivors {
		kept = slices.Delete(kept, 0, 1)
	}
	kept = append(kept, unclosed{c, s.now})
	s.survival.unclosed = kept
}

// leaveUnclosed counts the end of another claim's job that had messages of an ended claim.
func (s *Scheduler) leaveUnclosed(id ClaimID) {
	for _, c := range s.survival.unclosed {
		if c.id == id {
			c.joinedJobs--
		}
	}
}

// Survivors returns the claims that this member has outlived of late, or nil. A handler that still runs may yet kill it.
func (s *Scheduler) Survivors(now Time) (survivors Survivors) {
	for _, c := range s.survival.unclosed {
		if now-c.endedAt > survivalTime || c.jobs+c.joinedJobs > 0 {
			continue
		}
		if survivors == nil {
			survivors = Survivors{}
		}
		survivors[c.quarantine.number] = c.quarantine.lastCrash
	}
	return survivors
}

// learnSurvivors takes what the group reports.
func (s *Scheduler) learnSurvivors(reported Survivors) {
	s.survival.reported = reported
	for _, c := range s.claims {
		s.takeBackCrashes(c)
	}
}

// takeBackCrashes uncounts a claim's latest crashes, back to the first that no member has reported.
func (s *Scheduler) takeBackCrashes(c *claim) {
	q := &c.quarantine
	if c.state != active {
		return
	}
	wasInForce := q.inForce()
	for q.crashes > 0 {
		earlier, survived := s.survival.reported[q.lastCrash]
		if !survived {
			break
		}
		q.crashes--
		q.lastCrash = earlier
		s.queueMarkerWrite(c)
	}
	if !wasInForce || q.inForce() {
		return
	}
	s.notify(Notice{Kind: QuarantineEnded, Topic: c.topic.name})
	s.dropSuspects(c)
	for e := c.oldest; e != nil; e = e.newer {
		if e.crashes.suspicion == suspected && e.crashes.serviceDeaths < deathsToSuspect {
			e.crashes.suspicion = notSuspected
		}
	}
}
