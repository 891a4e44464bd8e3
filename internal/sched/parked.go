package sched

import (
	"errors"
	"slices"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/parking"
)

// Parking moves a key's messages from the buffer to the claim's parking log, so that the source can go on.
// whentopark.go says which keys, this file moves them there and back, loading.go reads them to run them, and
// parkingcalls.go talks to the log. A parked key's messages are, in their order:
//
//	loaded    in the log, and entries of its lane. While the key waits there are none, or only its head.
//	stored    only in the log
//	copying   on their way there, and settled at the source once they have arrived
//	behind    entries from the source that wait for all of the above
//
// The key returns to the source only when the log has confirmed that its parked messages are finished.
// Otherwise a crash would repeat those after later ones.

// A parkedKey is a lane that has messages in the parking log.
type parkedKey struct {
	// Key is its state for the log. It may be changed only through edit.
	*parking.Key

	claim *claim
	lane  *lane

	// stored is the number after its last confirmed copy, and end the one that its next copy gets.
	stored, end int64

	// next is the number of the next message to load, and through the one before which they are asked for.
	next, through int64

	// loadedLap is the lap of the message that was loaded last. savedFinished counts the finished messages that the log knows of.
	loadedLap, savedFinished int64

	behind, lastBehind *entry
	behindCount        int32

	// waitingSince is when this member first knew that the key waits for its present Head.
	waitingSince Time

	// trouble is what its head has been through, while that is not loaded. Otherwise it is nil.
	trouble *trouble

	dirty     bool // Key has changed since it was last passed to the log
	wanting   bool // it is in its claim's wants
	probing   bool // it has one of its claim's places for a head that is to be tried again
	resident  bool // its head stays loaded while it waits
	queued    bool // it is in its claim's due
	fromLast  bool // the last owner parked it, and its due time has yet to be heeded
	mayRepeat bool // the last owner parked it, and the source has sent only what that had copied
	atNewLap  bool // its next message begins a lap, and waits for mayBeginLap
	inLastLap bool // the last owner parked it, and this one has copied nothing yet
}

// parkedTotals are about the parked keys of all claims.
type parkedTotals struct {
	forbidden           bool // by Steering
	keys                int
	loaded, loadedBytes int
	reading             int          // calls that may bring messages
	copying             int          // claims that have messages for their logs, or expect some
	waits               []*parkedKey // those whose lanes have begun to wait in this Step
	turn                int          // the claim that may read first
}

// edit returns the key's state for a change, and has that stored.
func (k *parkedKey) edit() *parking.Key {
	if !k.dirty {
		k.dirty = true
		k.Key = k.Clone()
		k.claim.parking.dirty.push(k)
	}
	return k.Key
}

// isFinished reports whether all of its parked messages are.
func (k *parkedKey) isFinished() bool { return k.Progress.Position >= k.end }

// unfinished counts its parked messages, among them those that are on their way.
func (k *parkedKey) unfinished() int64 { return k.end - finishedOf(k.Key) }

// finishedOf counts a key's finished messages.
func finishedOf(key *parking.Key) int64 { return key.Progress.Position + key.Progress.Finished() }

// unfinished counts a lane's messages, in memory and parked.
func (l *lane) unfinished() int {
	k := l.parked
	if k == nil {
		return int(l.size)
	}
	return int(k.unfinished()) + int(k.behindCount)
}

// wallTime returns a Time in Unix milliseconds, and timeOf is its reverse.
func (s *Scheduler) wallTime(t Time) int64 { return s.cfg.Epoch + t.Milliseconds() }
func (s *Scheduler) timeOf(wall int64) Time {
	return time.Duration(wall-s.cfg.Epoch) * time.Millisecond
}

// addParked makes l the lane of a parked key.
func (s *Scheduler) addParked(c *claim, l *lane, key *parking.Key) *parkedKey {
	p := &c.parking
	k := &parkedKey{Key: key, claim: c, lane: l, stored: key.End, end: key.End, savedFinished: finishedOf(key)}
	l.parked = k
	if p.keys == nil {
		p.keys = map[uint64]*parkedKey{}
	}
	p.keys[key.Run] = k
	p.messages += k.unfinished()
	s.parked.keys++
	if len(p.keys) == 1 {
		s.notify(Notice{Kind: ParkingBegan, Topic: c.partition.id.topic, Partition: c.partition.id.partition, Key: key.Name})
		s.queueMarkerWrite(c)
	}
	return k
}

// park parks a lane. Its early messages, its head and any others that are running stay in it, as loaded ones.
// It does nothing if one of those is running and there is no copy of it, or no room for the copies.
func (s *Scheduler) park(l *lane) {
	// Messages that run are in memory twice until their copies are stored, so a batch that is much of the buffer has to end first.
	if job := l.head.job; job != nil && len(job.Items) > max(1, s.cfg.MaxMessages/4) {
		return
	}
	var staying []*entry
	var originals []*broker.Message
	var name string
	for _, first := range [...]*entry{l.earlyHead, l.head} {
		for e := first; e != nil && (first == l.earlyHead || e == l.head || e.job != nil); e = e.next {
			m := s.copyOf(e)
			if m == nil {
				return
			}
			if len(staying) == 0 {
				name = nameOf(l, m)
			}
			staying = append(staying, e)
			originals = append(originals, e.asStored(m))
		}
	}

	c := l.head.claim
	k := s.addParked(c, l, &parking.Key{
		Run: s.jitter.Uint64(), Lane: uint64(l.id), Name: name, Tenant: l.head.Tenant, Since: s.wallTime(s.now),
	})
	if first := staying[0]; first.original != nil {
		// The log keeps the original, and the key its correction, as for a message that is corrected once parked.
		k.edit().Body = originals[0].Value
		originals[0] = first.uncorrected(originals[0])
	}
	for i, e := range staying {
		e.Receipt = s.addCopy(k, e, originals[i])
		s.markLoaded(k, e)
	}
	k.next = k.end
	k.through = k.end

	last := staying[len(staying)-1]
	k.behind = last.next
	last.next = nil
	l.tail = last
	s.copyBehind(k)
	s.noteWait(l)
}

// nameOf returns the name by which people know a lane, which has the message m.
func nameOf(l *lane, m *broker.Message) string {
	if l.id == Unordered {
		return cut(m.ID, parking.MaxName)
	}
	return string(m.Key[:min(len(m.Key), parking.MaxName)])
}

// cut returns at most limit bytes of text, and shares no memory with a longer one.
func cut(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return string([]byte(text[:limit]))
}

// copyOf returns a copy of e's message that no handler can change, or nil if there is none at hand.
func (s *Scheduler) copyOf(e *entry) *broker.Message {
	if e.job == nil {
		return new(e.Message.Clone())
	}
	return s.cfg.Original(e.job, e.serial)
}

// addCopy queues m, the message of e, for the log, and returns its number. The copy takes over the duty to settle e's receipt.
func (s *Scheduler) addCopy(k *parkedKey, e *entry, m *broker.Message) (number int64) {
	c := k.claim
	if k.inLastLap {
		k.inLastLap = false
		k.edit().Lap++
	}
	number = k.end
	k.end++
	c.parking.messages++
	c.parking.copies.push(copying{key: k, number: number, message: m, receipt: e.Receipt, size: e.Size})
	c.buffered++
	c.bytes += e.Size
	s.buffer.addCopy(e.Size)
	return number
}

// copyBehind sends the messages that are behind a key's parked ones to the log.
func (s *Scheduler) copyBehind(k *parkedKey) {
	for k.behind != nil {
		e := k.behind
		k.behind = e.next
		s.addCopy(k, e, e.asStored(e.Message))
		s.dropUnrun(e)
	}
	k.lastBehind = nil
	k.behindCount = 0
}

// dropUnrun frees an entry that has been unlinked from its lane, and forgets any trouble that it has had.
func (s *Scheduler) dropUnrun(e *entry) {
	e.lane.size--
	s.dropEvidence(e.claim.topic, e, true)
	e.setback = setback{}
	e.claim.uncount(e)
	s.free(e)
}

// follow takes a message that the source has delivered for a parked key.
func (s *Scheduler) follow(k *parkedKey, e *entry) {
	c := k.claim
	if k.mayRepeat && c.parking.takeRepeat(e.asStored(e.Message), k.Lap) {
		c.settled = append(c.settled, e.Receipt)
		s.dropUnrun(e)
		s.touch(c)
		return
	}
	// Once a message is not a repeat, all later ones are kept, or the key would jump forwards.
	k.mayRepeat = false
	if k.behind == nil {
		k.behind = e
	} else {
		k.lastBehind.next = e
	}
	k.lastBehind = e
	k.behindCount++
	if s.copiesBehind(k) {
		s.copyBehind(k)
	}
}

// takeRepeat reports whether m has been parked already, by an owner that did not get to settle it.
func (p *claimParking) takeRepeat(m *broker.Message, lap int64) bool {
	// On a queue a producer may have sent the same twice, with one id. So that is taken for a repeat only after a crash, and only once.
	if m.Offset < 0 && !p.afterCrash {
		return false
	}
	fingerprint := parking.Fingerprint(m, lap)
	i, found := slices.BinarySearch(p.recent, fingerprint)
	isAmbiguous := m.Offset < 0 && i+1 < len(p.recent) && p.recent[i+1] == fingerprint
	if !found || isAmbiguous || p.repeated[fingerprint] {
		return false
	}
	p.repeated[fingerprint] = true
	return true
}

// finishParked records that a loaded message is finished.
func (s *Scheduler) finishParked(e *entry) {
	k := e.parked
	key := k.edit()
	key.Finish(e.Receipt)
	k.claim.parking.messages--
	if e.Receipt == key.Head {
		s.forgetHead(k)
	}
	key.Expected = e.deadLetter != nil && e.deadLetter.Reason == ReasonExhausted
	if k.isFinished() && k.behind != nil || k.atNewLap && e.Receipt+1 == k.next {
		k.claim.parking.urgent = true
	}
	if e.lane != k.lane { // it was evicted for being early
		s.pull(k)
	}
}

// stepAside is called when a loaded message has come too early, and left the head of its lane.
func (s *Scheduler) stepAside(e *entry) {
	k := e.parked
	if k.State != parking.Flowing && e.Receipt == k.Head {
		s.forgetHead(k)
	}
	s.stopProbing(k)
	if s.copiesBehind(k) {
		s.copyBehind(k)
	}
}

// forgetHead records that the message which a key waited for is out of its way.
func (s *Scheduler) forgetHead(k *parkedKey) {
	key := k.edit()
	*key = parking.Key{
		Run: key.Run, Lane: key.Lane, Name: key.Name, Tenant: key.Tenant, End: key.End, Lap: key.Lap,
		Progress: key.Progress, Since: key.Since, GiveUp: key.GiveUp, Expected: key.Expected,
	}
	s.stopProbing(k)
}

// unpark returns a key to the source, once the log has confirmed that its parked messages are finished.
func (s *Scheduler) unpark(k *parkedKey) {
	c, l := k.claim, k.lane
	delete(c.parking.keys, k.Run)
	s.parked.keys--
	if len(c.parking.keys) == 0 {
		s.notify(Notice{Kind: ParkingEnded, Topic: c.partition.id.topic, Partition: c.partition.id.partition})
		s.queueMarkerWrite(c)
	}
	id := l.id
	l.parked = nil
	l.head, l.tail = k.behind, k.lastBehind
	if !l.busy {
		s.release(l, c.partition)
	}
	s.wakeOtherLane(c.partition, id, false)
}

// dropParked forgets the parked keys of an ended claim.
func (s *Scheduler) dropParked(c *claim) {
	p := &c.parking
	for _, k := range p.keys {
		if k.trouble != nil {
			s.dropEvidence(c.topic, k.trouble.entry(), true)
		}
		c.partition.empty(k.lane)
	}
	for p.copies.len() > 0 {
		s.buffer.drop(1, p.copies.pop().size)
	}
	s.parked.keys -= len(p.keys)
	s.parked.loaded -= p.loaded
	s.parked.loadedBytes -= p.loadedBytes
	*p = claimParking{}
}

// ParkedKeys calls each for every parked key, in no order, with the number of its unfinished parked messages. The key is read only.
func (s *Scheduler) ParkedKeys(each func(claim ClaimID, key *parking.Key, messages int64)) {
	for _, c := range s.claims {
		for _, k := range c.parking.keys {
			each(c.id, k.Key, k.unfinished())
		}
	}
}

// MayHaveParkedKeys reports whether a claim has parked keys, or does not know yet.
func (s *Scheduler) MayHaveParkedKeys(id ClaimID) bool {
	c := s.byID[id]
	return c != nil && (c.parking.state == loadingIndex || len(c.parking.keys) > 0)
}

// A storedError is the last error of a message, as the parking log has it.
type storedError struct{ text parking.Text }

func (e storedError) Error() string { return e.text.String() }

// textOf returns an error as the parking log has it.
func (s *Scheduler) textOf(err error) parking.Text {
	var stored storedError
	switch {
	case err == nil:
		return parking.Text{}
	case errors.As(err, &stored):
		return stored.text
	}
	return parking.TextOf(cut(s.cfg.ErrorText(err), parking.MaxError))
}
