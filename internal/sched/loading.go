package sched

import (
	"time"

	"github.com/weir/weir/internal/parking"
)

// A parked key runs from its lane like any other. Its messages are loaded when it is awake, and dropped again when it
// waits. So a key that waits costs a few hundred bytes, however many messages it has.

const (
	// loadedPart divides the buffer. That much of it may be loaded messages.
	loadedPart = 4

	// shortWait is the longest that a key keeps its loaded messages while it waits.
	shortWait = time.Second

	// gapRetry is how long a key waits before a message that could not be read is looked for again.
	gapRetry = time.Minute
)

// trouble is the part of an entry that outlives it, when a key's head is dropped. The counts of its topic and claim go on including it.
type trouble struct {
	setback       setback
	failure       failure
	postponements postponements
	held          bool
	expected      bool
	redelivered   bool
	repeatedLast  bool
	extraAttempts uint8
	downRoute     RouteID
}

func troubleOf(e *entry) *trouble {
	return &trouble{e.setback, e.failure, e.postponements, e.held, e.expected, e.redelivered, e.repeatedLast, e.extraAttempts, e.downRoute}
}

func (t *trouble) restore(e *entry) {
	e.setback = t.setback
	e.failure = t.failure
	e.postponements = t.postponements
	e.held = t.held
	e.expected = t.expected
	e.redelivered = t.redelivered
	e.repeatedLast = t.repeatedLast
	e.extraAttempts = t.extraAttempts
	e.downRoute = t.downRoute
}

// entry returns an entry with nothing but the trouble, for the rules that count it.
func (t *trouble) entry() *entry {
	e := new(entry)
	t.restore(e)
	return e
}

// wasOnlyPostponed reports whether e is a parked message that has been put off, and of which no failure is known.
func (e *entry) wasOnlyPostponed() bool {
	k := e.parked
	return k != nil && k.State == parking.Postponed && !k.Expected && e.attempt == 1 && !e.held && e.failure.state == notFailed
}

// restoreKey takes on a key that the last owner has parked.
func (s *Scheduler) restoreKey(c *claim, key *parking.Key) {
	l := s.laneFor(c.partition, LaneID(key.Lane))
	k := s.addParked(c, l, key)
	k.next = key.Progress.Position
	k.through = k.next
	k.fromLast = true
	k.mayRepeat = true
	k.waitingSince = s.now
	k.inLastLap = true
	if key.State != parking.Flowing {
		held := key.State == parking.Held || key.State == parking.Stopped
		// It has failed with the last owner too, so it must not pass from member to member for good.
		k.trouble = &trouble{held: held, redelivered: true, expected: key.Expected || key.Proven || key.State == parking.Stopped}
		if held {
			c.held++
		}
	}
	if !l.busy {
		s.advance(l)
	}
}

// wakeParked is called whenever a parked key's lane goes on. It has the key's next messages loaded.
func (s *Scheduler) wakeParked(k *parkedKey) {
	p := &k.claim.parking
	if k.fromLast {
		k.fromLast = false
		if wait := s.timeOf(k.Due) - s.now; k.Due != 0 && wait > 0 {
			s.sleep(k.lane, min(wait, MaxDelay))
			return
		}
	}
	s.endResidence(k)
	if e := k.lane.head; e != nil && k.Expected && !e.hadSetback() {
		e.expected = true
	}
	switch {
	case k.trouble == nil || k.probing:
		s.pull(k)
	case !k.queued:
		k.queued = true
		p.due.push(k)
	}
}

// admitDue has the heads loaded of the keys whose waits are over. They get only half of the room, since
// they may have to wait there for the retries' share of the workers.
func (s *Scheduler) admitDue(c *claim) {
	p := &c.parking
	for p.due.len() > 0 && p.probing < max(1, s.loadQuota(c)/(2*len(s.claims))) {
		k := p.due.pop()
		k.queued = false
		if k.trouble != nil && k.lane.wait == notWaiting {
			k.probing = true
			p.probing++
			s.pull(k)
		}
	}
}

func (s *Scheduler) stopProbing(k *parkedKey) {
	if k.probing {
		k.probing = false
		k.claim.parking.probing--
	}
}

func (s *Scheduler) endResidence(k *parkedKey) {
	if k.resident {
		k.resident = false
		k.claim.parking.resident--
	}
}

// loadQuota returns how many messages like those of c the member may have loaded.
func (s *Scheduler) loadQuota(c *claim) int {
	return max(1, min(s.cfg.MaxMessages, s.cfg.MaxBytes/s.sizeOf(c))/loadedPart)
}

// pull asks for the next messages of a key that is awake. One that has waited gets only its head, until that is out of the way.
func (s *Scheduler) pull(k *parkedKey) {
	if k.lane.wait != notWaiting || k.lane.yielding || k.fromLast || k.trouble != nil && !k.probing {
		return
	}
	if k.atNewLap && !k.mayBeginLap() {
		return
	}
	k.atNewLap = false
	through := k.Head + 1
	if k.State == parking.Flowing {
		window := int64(max(2, s.loadQuota(k.claim)/min(s.parked.keys, s.cfg.Concurrency)))
		first := k.next
		if head := k.lane.head; head != nil {
			first = head.Receipt
		}
		if k.through-first > window/2 {
			return
		}
		through = first + window
	}
	if through = min(through, k.stored); through > max(k.through, k.next) {
		k.through = through
		k.want()
	}
}

// mayBeginLap reports whether the log knows of all that has run of the key. Until then a message that may be
// older must wait, or a crash would repeat a newer one just after it.
func (k *parkedKey) mayBeginLap() bool {
	return k.lane.head == nil && !k.lane.busy && k.savedFinished == finishedOf(k.Key)
}

// want has the log told which messages of the key are wanted now.
func (k *parkedKey) want() {
	if !k.wanting {
		k.wanting = true
		k.claim.parking.wants.push(k)
	}
}

// loadAll loads the messages that a call has read. Those that had no room once they were decoded are asked for again.
func (s *Scheduler) loadAll(c *claim, call *ParkingCall) {
	s.admitAll(c) // so that the source's messages keep their place in the queue for workers
	p := &c.parking
	for i, from := range call.Result.Messages {
		if i >= len(call.Arrivals) {
			if k := p.keys[from.Run]; k != nil {
				k.want()
			}
			continue
		}
		if call.Arrivals[i].isUndecided() {
			p.rereadAt = max(p.rereadAt, s.now) + reloadPause
		}
		s.load(c, from, call.Arrivals[i])
	}
}

// load adds a message from the log to its key's lane, if that is still the next one that the key wants.
func (s *Scheduler) load(c *claim, from parking.Copy, a Arrival) {
	k := c.parking.keys[from.Run]
	if k == nil || from.Number != k.next || k.next >= k.through {
		return
	}
	if a.Message == nil && s.paused {
		k.stopAtFiltered()
		return
	}
	if from.Lap != k.loadedLap && !k.mayBeginLap() {
		k.atNewLap = true
		k.through = k.next
		k.want()
		return
	}
	k.loadedLap = from.Lap
	k.next = k.NextUnfinished(k.next + 1)
	if k.next != from.Number+1 {
		k.want()
	}

	if a.Message == nil {
		s.finishFiltered(k, from.Number)
		return
	}

	l := k.lane
	a.Receipt = from.Number
	a.Lane = l.id
	c.traffic.observe(a.Size)
	e := s.newEntry(c, delivery{a, s.now, s.buffer.received})
	c.buffered++
	c.bytes += a.Size
	s.buffer.add(a.Size)
	s.markLoaded(k, e)
	e.original = from.Original
	e.lane = l
	l.size++
	if k.State != parking.Flowing && from.Number == k.Head {
		if k.trouble != nil {
			k.trouble.restore(e)
			k.trouble = nil
		}
		e.attempt = max(1, int(k.Attempt))
		outcome := Failed
		if k.State == parking.Postponed {
			outcome = Postponed
		}
		s.recordProblem(e, outcome, storedError{k.Error})
		e.crashes.serviceDeaths = k.ServiceDeaths
		e.crashes.suspectIfServiceDied()
	}
	if from.Number < k.GiveUp {
		e.markSkipped()
	}
	if isHead := l.append(e); isHead && !l.busy {
		s.advance(l)
	}
}

// markLoaded counts e as a loaded message of k.
func (s *Scheduler) markLoaded(k *parkedKey, e *entry) {
	e.parked = k
	k.claim.parking.loaded++
	k.claim.parking.loadedBytes += e.Size
	s.parked.loaded++
	s.parked.loadedBytes += e.Size
}

// unload is the reverse of markLoaded.
func (s *Scheduler) unload(e *entry) {
	e.claim.parking.loaded--
	e.claim.parking.loadedBytes -= e.Size
	s.parked.loaded--
	s.parked.loadedBytes -= e.Size
}

// noteWait is called when a lane begins to wait, or is parked. The rest is left to recordWaits, since the caller may still be using the head.
func (s *Scheduler) noteWait(l *lane) {
	if l.parked != nil && l.head != nil {
		s.parked.waits = append(s.parked.waits, l.parked)
	}
}

// recordWaits stores what the heads of parked keys have been through, and frees the memory of those that wait for long.
func (s *Scheduler) recordWaits() {
	for _, k := range s.parked.waits {
		l := k.lane
		if l.parked != k || l.head == nil {
			continue
		}
		s.recordHead(k)
		if s.copiesBehind(k) {
			s.copyBehind(k)
		}
		waitsForReplays := l.yielding && l.id&ReplayBit == 0 && !k.claim.replays.active
		if waitsForReplays || l.wait == suspended || l.wait == asleep && l.dueAt-s.now > shortWait {
			s.evict(k)
		}
	}
	clear(s.parked.waits)
	s.parked.waits = s.parked.waits[:0]
}

// recordHead brings a key's state up to date with its head, if that has had any trouble.
func (s *Scheduler) recordHead(k *parkedKey) {
	l, e, t := k.lane, k.lane.head, k.claim.topic
	if e.cause == nil && !e.hadSetback() && !e.held || e.isUndecided() && e.deadLetter == nil {
		return
	}
	state := parking.Retrying
	var due int64
	switch {
	case l.wait == asleep && l.dueAt == Never:
		state = parking.Stopped
	case e.held:
		state = parking.Held
	case e.outcome == Postponed:
		state = parking.Postponed
	}
	if l.wait == asleep && state != parking.Stopped {
		due = s.wallTime(l.dueAt) + 1 // rounded up
	}
	text := s.textOf(e.cause)
	proven := t.isProven(e) || e.expected
	if k.State == state && k.Head == e.Receipt && int(k.Attempt) == e.attempt && k.Due == due && k.Error == text && k.Proven == proven {
		return
	}

	if k.Head != e.Receipt || k.State == parking.Flowing {
		k.waitingSince = s.now
	}
	if k.Head != e.Receipt {
		s.forgetTrouble(k)
	}
	key := k.edit()
	key.State = state
	key.Head = e.Receipt
	key.Attempt = int32(min(e.attempt, 1<<30))
	key.Due = due
	key.Error = text
	key.Proven = proven
	key.ServiceDeaths = e.crashes.serviceDeaths
	if e.hadSetback() {
		key.Since = min(key.Since, s.wallTime(e.setback.at))
	}
}

// evict drops a key's loaded messages, and asks for no more. The lane must not be busy, nor in a queue that needs its head.
func (s *Scheduler) evict(k *parkedKey) {
	l := k.lane
	head := l.head
	s.dropList(head.next)
	head.next = nil
	l.tail = head
	s.stopProbing(k)
	s.endResidence(k)

	from := head.Receipt + 1
	if s.staysLoaded(head) {
		k.resident = true
		k.claim.parking.resident++
	} else {
		from = 0
		s.dropHead(k)
	}
	if k.next < k.through {
		k.want()
	}
	k.next = k.NextUnfinished(from)
	k.through = k.next
}

// dropList frees the entries from first on.
func (s *Scheduler) dropList(first *entry) {
	for e := first; e != nil; {
		next := e.next
		s.dropUnrun(e)
		e = next
	}
}

// dropHead frees the last of a key's loaded messages: its head, whose trouble is kept, and the early ones.
func (s *Scheduler) dropHead(k *parkedKey) {
	l := k.lane
	head := l.head
	s.dropList(l.earlyHead)
	l.earlyHead, l.earlyTail = nil, nil
	l.earlyRetryAt = 0
	l.popHead()
	if k.State == parking.Flowing || k.Head != head.Receipt {
		s.dropUnrun(head)
		return
	}
	k.trouble = troubleOf(head)
	l.size--
	s.free(head)
}

// staysLoaded reports whether the head of a waiting key stays in memory. It must if it has a verdict that the log does not
// keep. And those that people are shown stay where there is room, so that they can be skipped.
func (s *Scheduler) staysLoaded(e *entry) bool {
	if e.deadLetter != nil || e.isUndecided() {
		return e.deadLetter != nil
	}
	if e.mustRunAlone() {
		return true
	}
	hasRoom := s.parked.loaded <= s.cfg.MaxMessages/(2*loadedPart) && s.parked.loadedBytes <= s.cfg.MaxBytes/(2*loadedPart)
	return e.isProblem && hasRoom
}

// holdAtGap holds a key whose next message cannot be read. If it still has messages to run, it asks again after those.
func (s *Scheduler) holdAtGap(c *claim, gap parking.Gap) {
	k := c.parking.keys[gap.Run]
	if k == nil || gap.From != k.next || k.next >= k.through {
		return
	}
	k.through = k.next
	l := k.lane
	if l.head != nil || l.busy {
		return
	}
	if gap.From < k.GiveUp {
		s.passGap(k, gap)
		return
	}
	if l.earlyHead != nil {
		return
	}

	if k.State != parking.Damaged {
		k.waitingSince = s.now
		s.notify(Notice{Kind: ParkedUnreadable, Topic: c.partition.id.topic, Partition: c.partition.id.partition, Key: k.Name, Cause: gap.Cause})
	}
	s.forgetTrouble(k)
	k.trouble = &trouble{held: true}
	c.held++
	key := k.edit()
	key.State = parking.Damaged
	key.Head = gap.From
	key.Error = parking.TextOf("its next parked message cannot be read: " + gap.Cause.Error())
	s.sleep(l, gapRetry)
}

// passGap lets a key go on past messages that cannot be read, because an operator has asked for that.
func (s *Scheduler) passGap(k *parkedKey, gap parking.Gap) {
	lost := 0
	for n := gap.From; n < min(gap.Through, k.stored); n = k.NextUnfinished(n + 1) {
		k.edit().Finish(n)
		lost++
	}
	k.claim.parking.messages -= int64(lost)
	s.notify(Notice{Kind: ParkedGivenUp, Topic: k.claim.partition.id.topic, Partition: k.claim.partition.id.partition, Key: k.Name, Count: lost})
	if k.NextUnfinished(k.Head) != k.Head {
		s.forgetTrouble(k)
	}
	k.next = k.NextUnfinished(gap.From)
	k.through = k.next
	s.pull(k)
}

// forgetTrouble forgets what a key's head, which is not loaded, has been through.
func (s *Scheduler) forgetTrouble(k *parkedKey) {
	if k.trouble != nil {
		e := k.trouble.entry()
		s.withdrawFailure(k.claim.topic, e)
		k.claim.uncount(e)
		k.trouble = nil
	}
	s.forgetHead(k)
}
