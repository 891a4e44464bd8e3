package sched

import (
	"cmp"
	"maps"
	"slices"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/parking"
)

// A Repair is an operator's request for keys that wait, parked or not. It needs no budget.
type Repair struct {
	Action RepairAction

	// Body, unless it is nil, replaces that of the first message before a RetryNow.
	Body []byte

	// Decoded, if set, is the first message with that Body, from a caller that decodes. See FirstMessage.
	Decoded *Arrival

	// Pins choose the keys. Each of the three after it that is set must fit too.
	Pins   Pins
	Topic  string
	Tenant func(name string) bool      // reports whether a key's tenant fits
	Error  func(text, key string) bool // reports whether a key's last error fits

	// These are set by the Step, to how many it has acted on.
	Keys     int
	Messages int64
}

// Pins tie a Repair to the messages that the operator has seen, so that it never reaches the next one of a key.
// A key fits if any of them names its first message.
type Pins struct {
	// Run is that of a parked key, and Head the number of the message that it waits for, or -1 while it flows.
	Run  uint64
	Head int64

	// Serials are those of messages in memory. They need not fit the Repair's other fields.
	Serials []int64

	// Before names the first message of each parked key that has waited for it since then.
	Before Time
}

// hasParked reports whether the pins name the first message of k by its place in the log, or by time.
func (p *Pins) hasParked(k *parkedKey) bool {
	if k.State == parking.Flowing {
		return p.Run == k.Run && p.Head == -1
	}
	return p.Run == k.Run && p.Head == k.Head || p.Before != 0 && k.waitingSince <= p.Before
}

// hasSerial reports whether the pins name the head of l by its serial.
func (p *Pins) hasSerial(l *lane) bool {
	return l.head != nil && slices.Contains(p.Serials, l.head.serial)
}

// A RepairAction is what is done with a key that waits.
type RepairAction uint8

// The actions.
const (
	RetryNow        RepairAction = iota // run its first message now
	DeadLetterFirst                     // make a dead letter of its first message
	DeadLetterAll                       // and of all the others that it has
)

// isFor reports whether a claim may have keys that the Repair is for.
func (r *Repair) isFor(c *claim) bool {
	return c.state == active && (r.Topic == "" || r.Topic == c.topic.name || r.Topic == c.partition.id.topic)
}

// repair carries out a Repair.
func (s *Scheduler) repair(r *Repair) {
	for _, c := range s.claims {
		if !r.isFor(c) {
			continue
		}
		lanes := s.lanesToRepair(c, r)
		for _, l := range lanes {
			if r.Action == DeadLetterAll {
				r.Messages += int64(l.unfinished())
			} else {
				r.Messages++
			}
			if r.Action == RetryNow {
				s.prepareRetry(l, r)
			} else {
				s.giveUpOn(l, r.Action == DeadLetterAll)
			}
		}
		r.Keys += len(lanes)
		s.hasten(c, lanes)
	}
}

// lanesToRepair returns the lanes of a claim that a Repair is for.
func (s *Scheduler) lanesToRepair(c *claim, r *Repair) (lanes []*lane) {
	fits := func(k *parkedKey) bool {
		return (r.Tenant == nil || r.Tenant(k.Tenant.String())) && (r.Error == nil || r.Error(k.Error.String(), k.Name))
	}
	byRun := func(a, b *parkedKey) int { return cmp.Compare(a.Run, b.Run) }
	for _, k := range slices.SortedFunc(maps.Values(c.parking.keys), byRun) {
		waits := k.State != parking.Flowing || r.Action == DeadLetterAll && !k.isFinished()
		if waits && (r.Pins.hasSerial(k.lane) || r.Pins.hasParked(k) && fits(k)) {
			lanes = append(lanes, k.lane)
		}
	}
	for e := c.oldest; e != nil; e = e.newer {
		if l := e.lane; l.head == e && l.parked == nil && e.cause != nil && r.Pins.hasSerial(l) {
			lanes = append(lanes, l)
		}
	}
	// The body of a message that is running or about to be a dead letter can no longer be replaced.
	return slices.DeleteFunc(lanes, func(l *lane) bool {
		return r.Body != nil && l.head != nil && (l.head.job != nil || l.head.deadLetter != nil)
	})
}

// prepareRetry readies a lane's first message for an attempt that an operator has asked for.
func (s *Scheduler) prepareRetry(l *lane, r *Repair) {
	e, k, body := l.head, l.parked, r.Body
	if k != nil && body != nil {
		k.edit().Body = body
		if k.next < k.through {
			k.want()
		}
	}
	if e == nil || e.job != nil || k != nil && e.Receipt != k.Head {
		return
	}
	if e.crashes.suspicion == convicted {
		s.clearSuspicion(e)
	}
	if body != nil && e.original == nil {
		e.original = new(e.asStored(e.Message).Clone())
	}
	wasRejected := e.Invalid != nil && e.Invalid.Kind != LacksField
	switch {
	case r.Decoded != nil:
		e.Message = r.Decoded.Message
		e.Encoded = r.Decoded.Encoded
		e.Invalid = nil
	case k != nil && (wasRejected || body != nil && e.Encoded != nil):
		e.Invalid = &Invalid{Kind: Undecided} // so it is screened anew, with any correction
	case body != nil:
		e.Message = new(e.Message.Clone())
		parking.Edit(e.Message, body)
		e.Invalid = nil
	}
}

// FirstMessage returns a copy of the message whose body a Repair would replace, with the bytes that the
// broker has. It returns nil if that is not in memory.
func (s *Scheduler) FirstMessage(r *Repair) *broker.Message {
	for _, c := range s.claims {
		if !r.isFor(c) {
			continue
		}
		for _, l := range s.lanesToRepair(c, r) {
			if e := l.head; e != nil && (l.parked == nil || e.Receipt == l.parked.Head) {
				return new(e.uncorrected(e.asStored(e.Message)).Clone())
			}
		}
	}
	return nil
}

// uncorrected returns m, which is e's message or a copy, with the body and headers from before any correction.
func (e *entry) uncorrected(m *broker.Message) *broker.Message {
	if e.original == nil {
		return m
	}
	restored := *m
	restored.Value = e.original.Value
	restored.Headers = e.original.Headers
	return &restored
}

// giveUpOn has a lane's first message, or all of them, become dead letters.
func (s *Scheduler) giveUpOn(l *lane, all bool) {
	mark := func(first *entry, below int64) {
		for e := first; e != nil && (e.parked == nil || e.Receipt < below); e = e.next {
			if e.deadLetter == nil {
				e.markSkipped()
			}
			if !all && e.parked == nil {
				return
			}
		}
	}
	k := l.parked
	if k == nil {
		mark(l.head, 0)
		return
	}
	key := k.edit()
	key.GiveUp = max(key.GiveUp, k.Head+1)
	if all {
		if c := k.claim; c.parking.state == openLog && s.mayPark(c) {
			s.copyBehind(k)
		}
		key.GiveUp = k.end
		mark(k.behind, 0)
	}
	mark(l.head, key.GiveUp)
}
