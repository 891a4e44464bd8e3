package sched

import (
	"errors"
	"slices"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/parking"
)

const (
	// These bound one call. The first copy is taken whatever its size.
	maxCopies    = 2048
	maxCopyBytes = 2 << 20
	maxKeys      = 4096

	// fullCalls is how many claims can copy at once with calls of that size. If more do, their calls are smaller, down
	// to 1/smallestCall of it. A call takes several times its messages' memory until the broker has confirmed it.
	fullCalls    = 2
	smallestCall = 8

	// maxReading is how many calls may be reading at once. Each has about a megabyte in hand.
	maxReading = 4

	// saveInterval is how often the progress of parked keys is stored. A crash repeats what has run since.
	saveInterval = 200 * time.Millisecond

	// checkInterval is how often the log of keys that only wait is looked at, and renewed if it is old.
	checkInterval = time.Minute

	// The wait after a failed call doubles from the first to the second. After a denial it is the third.
	minCallBackoff = 100 * time.Millisecond
	maxCallBackoff = 5 * time.Second
	deniedBackoff  = 30 * time.Second
)

// A ParkingCall asks the caller for one round of work on a claim's parking log. The caller
// sets Result and Arrivals, and returns it in Inputs.Parking. A claim has one at a time.
type ParkingCall struct {
	Claim ClaimID
	parking.Call
	Result parking.Result

	// Arrivals has one for each of Result.Messages, or for the first of them that reach MaxBytes once they
	// are decoded. One with no Message stands for a message that the filter drops.
	Arrivals []Arrival

	claim *claim
	keys  []*parkedKey // those of Call.Keys
}

func (call *ParkingCall) writes() bool { return call.Open || len(call.Keys) > 0 }

// A logState says what a claim can do with its parking log. The later ones can do more.
type logState uint8

const (
	noLog        logState = iota
	loadingIndex          // it is not yet known which keys are parked, so nothing starts
	closedLog             // it has to be opened before more is parked
	openLog
)

// claimParking is a claim's side of its parking log.
type claimParking struct {
	state   logState
	full    bool // the log has no room for more messages
	foreign bool // a consumer that is not weir shares the group

	// These are from the last owner's marker.
	leftByLast bool // it had parked keys
	afterCrash bool // it did not let go in good order, or did so in the midst of a copy

	// recent has the sorted fingerprints of the last owner's latest copies, and repeated those that the source has delivered again.
	recent   []uint64
	repeated map[uint64]bool

	keys                map[uint64]*parkedKey // by run
	messages            int64
	loaded, loadedBytes int
	probing, resident   int              // counts of the keys that are
	due                 fifo[*parkedKey] // their waits are over, and their heads are yet to be asked for
	atFiltered          fifo[*parkedKey] // the filter drops their next messages, which a pause keeps

	// These wait for the next call.
	copies fifo[copying]
	dirty  fifo[*parkedKey]
	wants  fifo[*parkedKey]
	needed bool // a key should be parked, so the log has to be opened
	urgent bool // dirty has a key whose later messages wait for it

	call          *ParkingCall // the one under way
	reading, busy bool         // from the last result
	err           error

	// After a failure, writes wait until retryAt and reads until rereadAt.
	failures, readFailures int
	retryAt, rereadAt      Time

	nextSave, nextCheck Time
	copyingUntil        Time // until when more messages for the log are expected
	crowding            crowding

	// These are for the end of a drain.
	saveBy   Time // no call starts from then on
	settleBy Time // until then it waits for one that has copies
	swept    bool
}

// A copying is a message on its way to the log.
type copying struct {
	key     *parkedKey
	number  int64
	message *broker.Message
	receipt int64
	size    int
}

// hasKeys reports whether the log has parked keys, as far as is known.
func (p *claimParking) hasKeys() bool { return len(p.keys) > 0 || p.leftByLast }

// isCopying reports whether a call is storing messages.
func (p *claimParking) isCopying() bool { return p.call != nil && len(p.call.Copies) > 0 }

// hasCopiesInDoubt reports whether the log may have messages that are not settled at the source.
func (p *claimParking) hasCopiesInDoubt() bool {
	return p.isCopying() || p.failures > 0 && p.copies.len() > 0
}

func (p *claimParking) isDenied() bool { return errors.Is(p.err, broker.ErrDenied) }

// openParking has a new claim's index loaded.
func (s *Scheduler) openParking(c *claim, info broker.ClaimInfo) {
	if info.Parking != nil {
		c.parking.state = loadingIndex
	} else if c.parking.leftByLast {
		s.notify(Notice{Kind: ParkedMayBeLost, Topic: c.partition.id.topic, Partition: c.partition.id.partition})
	}
}

// startCalls starts a call for each claim that needs one. The claims take turns at being first to read.
func (s *Scheduler) startCalls() {
	n := len(s.claims)
	first := s.parked.turn
	if s.parked.keys > 0 {
		s.countCopyingClaims()
	}
	for i := range n {
		c := s.claims[(first+i)%n]
		p := &c.parking
		isIdle := p.state != loadingIndex && len(p.keys) == 0 && !p.needed
		isOver := c.quarantine.marker.closing || p.saveBy != 0 && s.now >= p.saveBy
		if isIdle || p.call != nil || isOver {
			continue
		}
		call := ParkingCall{Claim: c.id, claim: c} // Most Steps need none, so it is on the heap only once it starts.
		writes := s.addWrites(c, &call)
		reads := s.addReads(c, &call)
		if reads {
			s.parked.turn = (first + i + 1) % n
		}
		if writes || reads {
			p.call = new(call)
			s.fx.Parking = append(s.fx.Parking, p.call)
			continue
		}
		for _, at := range [...]Time{p.retryAt, p.rereadAt, p.nextSave, p.nextCheck} {
			if at > s.now {
				s.wakeBy(at)
			}
		}
	}
}

// countCopyingClaims counts the claims that have messages for their logs, or expect some.
func (s *Scheduler) countCopyingClaims() {
	s.parked.copying = 0
	for _, c := range s.claims {
		if c.parking.copies.len() > 0 || s.now < c.parking.copyingUntil {
			s.parked.copying++
		}
	}
}

// callLimit returns the part of maxCopies or maxCopyBytes that one call may take now.
func (s *Scheduler) callLimit(most int) int {
	return max(most/smallestCall, most*fullCalls/max(fullCalls, s.parked.copying))
}

// addWrites adds to a call what is due to be loaded, opened or stored, and reports whether anything is.
func (s *Scheduler) addWrites(c *claim, call *ParkingCall) bool {
	p := &c.parking
	if s.now < p.retryAt {
		return false
	}
	if p.state == loadingIndex {
		call.Load = c.state == active
		return call.Load
	}
	call.Open = p.state == closedLog && (p.needed || p.busy)
	call.Check = s.now >= p.nextCheck && len(p.keys) > 0
	if call.Check {
		p.nextCheck = s.now + checkInterval
	}

	// The keys of the copies come first, since those are stored together.
	bytes := 0
	count := min(p.copies.len(), s.callLimit(maxCopies))
	call.Copies = slices.Grow(call.Copies, count)
	for i := 0; i < count && bytes < s.callLimit(maxCopyBytes); i++ {
		next := p.copies.at(i)
		bytes += next.size
		call.Copies = append(call.Copies, parking.Copy{Run: next.key.Run, Number: next.number, Lap: next.key.Lap, Message: next.message})
		next.key.edit().End = next.number + 1
	}
	for i := range call.Copies {
		call.addKey(p.copies.at(i).key)
	}
	if len(call.Copies) > 0 || p.urgent || s.now >= p.nextSave || c.state != active {
		for p.dirty.len() > 0 && len(call.Keys) < maxKeys {
			if k := p.dirty.pop(); k.End > 0 { // otherwise it goes with its first copy
				call.addKey(k)
			}
		}
		p.urgent = p.dirty.len() > 0
	}
	if len(call.Keys) > 0 {
		p.nextSave = s.now + saveInterval
	}
	return call.writes() || call.Check || p.busy && c.state == active
}

// addKey adds a key's state to the call, unless the call or the log has it already.
func (call *ParkingCall) addKey(k *parkedKey) {
	if k.dirty {
		k.dirty = false
		call.Keys = append(call.Keys, k.Key)
		call.keys = append(call.keys, k)
	}
}

// addReads adds to a call which messages are wanted and how many there is room for, and reports whether it should read.
func (s *Scheduler) addReads(c *claim, call *ParkingCall) bool {
	p := &c.parking
	if c.state != active || p.state == loadingIndex {
		return false
	}
	s.admitDue(c)
	if s.now < p.rereadAt || s.parked.reading >= maxReading || !p.reading && p.wants.len() == 0 {
		return false
	}
	call.MaxMessages, call.MaxBytes = s.roomToLoad(c)
	if call.MaxMessages == 0 {
		return false
	}
	for p.wants.len() > 0 {
		k := p.wants.pop()
		k.wanting = false
		call.Wants = append(call.Wants, parking.Want{Run: k.Run, From: k.next, Through: k.through, Head: k.Head, Body: k.Body})
	}
	s.parked.reading++
	return true
}

// roomToLoad returns how much a call may load. That is nothing until it is worth a call, unless the claim's parked keys have nothing to run.
func (s *Scheduler) roomToLoad(c *claim) (messages, bytes int) {
	p := &c.parking
	maxMessages := max(1, s.cfg.MaxMessages/loadedPart)
	maxBytes := s.cfg.MaxBytes / loadedPart
	// Early messages wait for later ones, so they must not shut those out. evictEarly bounds them.
	early := min(c.early, p.loaded)
	messages = min(maxMessages-s.parked.loaded+early, s.cfg.MaxMessages-s.buffer.messages)
	bytes = min(maxBytes-s.parked.loadedBytes+early*c.traffic.size, s.cfg.MaxBytes-s.buffer.bytes)
	// A few may even pass a full buffer, since that can be full of messages which wait for this key's replays.
	const worthPart, fewEarly = 16, 4
	mayPassEarly := messages > 0 && bytes > 0 || early <= min(fewEarly, maxMessages/2)
	switch {
	case messages > maxMessages/worthPart && bytes > maxBytes/worthPart:
	case p.loaded <= p.resident, p.loaded <= p.resident+early && mayPassEarly:
	default:
		return 0, 0
	}
	return max(1, min(messages, maxMessages/maxReading)), max(1, min(bytes, maxBytes/maxReading))
}

// finishCall acts on the result of a call.
func (s *Scheduler) finishCall(call *ParkingCall) {
	c, r := call.claim, &call.Result
	if call.MaxMessages > 0 {
		s.parked.reading--
	}
	if c.state == ended {
		return
	}
	p := &c.parking
	p.call = nil
	p.reading = r.Reading
	p.busy = r.Busy
	p.full = r.Full
	s.touch(c)
	s.recordCallErrors(p, call)

	// A member that may not read the log cannot have parked anything, and neither can one with the same permissions.
	if call.Load && r.Err != nil && (!p.isDenied() || p.leftByLast) {
		return
	}
	p.state = closedLog
	if r.Writable {
		p.state = openLog
		p.needed = false
	}
	switch {
	case call.Load:
		s.finishLoad(c, r)
	case r.Err != nil:
		s.undoWrite(call)
	default:
		s.finishWrite(call)
	}

	if len(r.Messages) > 0 && c.state == active {
		s.loadAll(c, call)
	}
	for _, gap := range r.Gaps {
		s.holdAtGap(c, gap)
	}
	needsMore := len(call.Copies) > 0 && p.copies.len() < s.callLimit(maxCopies) && p.crowding.lasts(s.now) && s.isNearlyFull(c)
	if r.Writable && (call.Open || needsMore) {
		s.sweep(c)
	}
}

// recordCallErrors sets the times before which a claim does not write or read again.
func (s *Scheduler) recordCallErrors(p *claimParking, call *ParkingCall) {
	r := &call.Result
	wait := func(failures int) Time { return s.now + min(minCallBackoff<<min(failures, 16), maxCallBackoff) }
	if r.Err != nil {
		p.err = r.Err
		p.retryAt = wait(p.failures)
		p.failures++
		p.needed = p.needed && p.saveBy != 0 // the next sweep says whether it still is
		if p.isDenied() && len(p.keys) == 0 && !p.leftByLast {
			p.retryAt = s.now + deniedBackoff
		}
	} else if call.Load || call.writes() {
		p.failures = 0
	}
	if r.ReadErr != nil {
		p.err = r.ReadErr
		p.rereadAt = wait(p.readFailures)
		p.readFailures++
	} else if call.MaxMessages > 0 {
		p.readFailures = 0
	}
	if p.failures+p.readFailures == 0 {
		p.err = nil
	}
}

// finishLoad takes on the keys that the last owner has parked, and lets the claim start.
func (s *Scheduler) finishLoad(c *claim, r *parking.Result) {
	p := &c.parking
	if p.leftByLast && len(r.Keys) == 0 {
		s.queueMarkerWrite(c)
		if !r.Existed {
			s.notify(Notice{Kind: ParkedMayBeLost, Topic: c.partition.id.topic, Partition: c.partition.id.partition})
		}
	}
	p.leftByLast = false
	p.nextCheck = s.now + checkInterval
	if len(r.Keys) > 0 {
		p.recent = r.Recent
		p.repeated = map[uint64]bool{}
	}
	for _, key := range r.Keys {
		s.restoreKey(c, key)
	}
	if c.incoming.len() > 0 && (s.cfg.Tenants || c.replays.delivered) {
		s.admitAll(c)
	}
	s.offerTurn(c)
}

// undoWrite has the keys of a failed call stored again. Its copies are still first in their queue.
func (s *Scheduler) undoWrite(call *ParkingCall) {
	for _, k := range call.keys {
		k.edit().End = k.stored
	}
}

// finishWrite settles the messages that have been copied, and returns the finished keys to the source.
func (s *Scheduler) finishWrite(call *ParkingCall) {
	c := call.claim
	p := &c.parking
	for range call.Copies {
		done := p.copies.pop()
		c.settled = append(c.settled, done.receipt)
		c.buffered--
		c.bytes -= done.size
		s.buffer.drop(1, done.size)
		done.key.stored = done.number + 1
	}
	if len(call.Copies) >= s.cfg.Concurrency/4 && len(call.Copies) > 1 {
		p.copyingUntil = s.now + lookahead
	}
	for i, k := range call.keys {
		stored := call.Keys[i]
		k.savedFinished = finishedOf(stored)
		if stored.End == k.end && stored.Unfinished() == 0 {
			s.unpark(k)
		} else {
			s.pull(k)
		}
	}
}
