package sched

import (
	"slices"
	"time"

	"github.com/weir/weir/broker"
)

// The caller may decode and filter messages before it delivers them, which is called screening. This file has
// what the scheduler must know of that: the original bytes, the filtered messages, and those that still wait.

const (
	// reloadWait is how long a parked key waits before a message that could not be screened is loaded again.
	// It is more than shortWait, so the key's messages are dropped meanwhile.
	reloadWait = shortWait + tick

	// reloadPause is how long a claim reads nothing from its parking log, for each such message.
	reloadPause = time.Millisecond

	// screeningPart divides a claim's equal part of the buffer. It may have that much decoded even if the buffer is full.
	screeningPart = 4
)

// Encoded has the parts of a message that decoding has replaced, as they would be without it. It is read only.
type Encoded struct {
	Key, BrokerKey, Value []byte
	Properties            []broker.Header

	// Lane is the one that the key's bytes give, or Unordered if decoding has not changed the lane.
	Lane LaneID
}

// clone returns a copy that shares no memory with other messages.
func (enc *Encoded) clone() *Encoded {
	if enc == nil {
		return nil
	}
	own := (&broker.Message{Properties: enc.Properties}).Clone()
	return &Encoded{slices.Clone(enc.Key), slices.Clone(enc.BrokerKey), slices.Clone(enc.Value), own.Properties, enc.Lane}
}

// asStored returns m, which is the arrival's message or a copy, with the bytes that the broker has.
func (a *Arrival) asStored(m *broker.Message) *broker.Message {
	enc := a.Encoded
	if enc == nil {
		return m
	}
	stored := *m
	stored.Key = enc.Key
	stored.BrokerKey = enc.BrokerKey
	stored.Value = enc.Value
	stored.Properties = enc.Properties
	return &stored
}

// keepEncodedLane leaves a decoded message in the lane of its key's bytes for as long as that lane has messages.
// It has some if an owner with no decoder has parked the key.
func (e *entry) keepEncodedLane(p *partition) {
	id := e.Encoded.Lane
	if id != Unordered && (p.lanes.get(id) != nil || p.lanes.get(id|ReplayBit) != nil) {
		e.Lane = id | e.Lane&ReplayBit
	}
}

// A Screening comes with a Deliver from a caller that screens.
type Screening struct {
	// Arrived is when the driver delivered the oldest of the event's Arrivals.
	Arrived Time

	// Filtered has the receipts of messages that are finished with no call, and FilteredBytes the sum of their sizes.
	Filtered      []int64
	FilteredBytes int

	Unscreened Unscreened
}

// Unscreened describes the messages that a claim's driver has delivered, and that the caller still holds.
// They count against the buffer.
type Unscreened struct {
	Messages, Bytes int
	Since           Time // when the oldest was delivered
	Replays         bool // some are replays, for which the claim's other messages wait
	ReadOn          bool // later messages may show whether these are to blame
}

// deliverScreened is deliver for a caller that screens.
func (s *Scheduler) deliverScreened(c *claim, arrivals []Arrival, sc *Screening) {
	if c.state != active {
		return
	}
	if n := len(sc.Filtered); n > 0 {
		c.settled = append(c.settled, sc.Filtered...)
		c.traffic.observe(sc.FilteredBytes / n)
		c.traffic.finished += n
		c.topic.filtered += int64(n)
	}
	s.deliver(c, arrivals, sc.Arrived)

	hadReplays := c.unscreened.Replays
	s.setUnscreened(c, sc.Unscreened)
	switch w := &c.replays; {
	case sc.Unscreened.Replays:
		w.active = w.possible
	case hadReplays && w.pending == 0:
		s.resumeAfterReplays(c)
	case hadReplays:
		w.until = s.now + replayPatience
	}
}

// setUnscreened replaces what a claim counts of its unscreened messages.
func (s *Scheduler) setUnscreened(c *claim, u Unscreened) {
	messages := u.Messages - c.unscreened.Messages
	size := u.Bytes - c.unscreened.Bytes
	c.unscreened = u
	c.buffered += messages
	c.bytes += size
	s.buffer.messages += messages
	s.buffer.bytes += size
	if c.traffic.size == 0 && u.Messages > 0 {
		c.traffic.observe(u.Bytes / u.Messages)
	}
}

// ScreeningRoom returns how many bytes of decoded messages a claim may be delivered now. A buffer that is full
// of unscreened messages still leaves some, since only screening can empty it.
func (s *Scheduler) ScreeningRoom(id ClaimID) int {
	c := s.byID[id]
	if c == nil || c.state != active {
		return 0
	}
	least := max(1, s.cfg.MaxBytes/(screeningPart*len(s.claims)))
	return max(0, s.byteRoom(c), least-(c.bytes-c.unscreened.Bytes))
}

// hasOnlyFiltered reports whether messages of the topic have been finished, and the handler has had none.
func (t *topic) hasOnlyFiltered() bool { return t.filtered > 0 && t.made == 0 }

// finishFiltered finishes a parked message that the filter drops, and so has no entry.
func (s *Scheduler) finishFiltered(k *parkedKey, number int64) {
	c := k.claim
	k.edit().Finish(number)
	c.parking.messages--
	c.traffic.finished++
	c.topic.filtered++
	if number == k.Head {
		s.forgetTrouble(k)
	}
	c.parking.urgent = c.parking.urgent || k.isFinished()
	s.pull(k)
}

// stopAtFiltered has no more of a key loaded, since its next message would be dropped and the member is paused.
func (k *parkedKey) stopAtFiltered() {
	k.through = k.next
	k.want()
	k.claim.parking.atFiltered.push(k)
}

// resumeAtFiltered loads on, at the end of a pause, where stopAtFiltered has stopped.
func (s *Scheduler) resumeAtFiltered(c *claim) {
	for stopped := &c.parking.atFiltered; stopped.len() > 0; {
		if k := stopped.pop(); k.lane.parked == k && c.state == active {
			s.pull(k)
		}
	}
}

// isUndecided reports whether a parked message has to be loaded again before it can run or become a dead letter.
func (a *Arrival) isUndecided() bool { return a.Invalid != nil && a.Invalid.Kind == Undecided }
