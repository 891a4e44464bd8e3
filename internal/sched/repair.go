package sched

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/weir/weir/internal/parking"
)

// A Repair is an operator's request for keys that wait, parked or not. It needs no budget.
type Repair struct {
	Action RepairAction

	// Body, unless it is nil, replaces that of the first message before a RetryNow.
	Body []byte

	// These choose the keys. Each that is set must fit.
	Topic string
	Key   *string // cut to parking.MaxName; the id of a message that has no order
	Error string  // a part of the last error
	Run   uint64  // of a parked key, which must still be waiting for the message Head
	Head  int64

	// Keys is set by the Step, to how many it has acted on.
	Keys int
}

// A RepairAction is what is done with a key that waits.
type RepairAction uint8

// The actions.
const (
	RetryNow        RepairAction = iota // run its first message now
	DeadLetterFirst                     // make a dead letter of its first message
	DeadLetterAll                       // and of all the others that it has
)

// repair carries out a Repair.
func (s *Scheduler) repair(r *Repair) {
	for _, c := range s.claims {
		if c.state != active || r.Topic != "" && r.Topic != c.topic.name {
			continue
		}
		lanes := s.lanesToRepair(c, r)
		for _, l := range lanes {
			if r.Action == RetryNow {
				s.prepareRetry(l, r.Body)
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
	fits := func(l *lane, name string, cause parking.Text) bool {
		// The body of a message that is running or about to be a dead letter can no longer be replaced.
		isOut := l.head != nil && (l.head.job != nil || l.head.deadLetter != nil)
		return (r.Key == nil || *r.Key == name) && strings.Contains(cause.String(), r.Error) && (r.Body == nil || !isOut)
	}
	byRun := func(a, b *parkedKey) int { return cmp.Compare(a.Run, b.Run) }
	for _, k := range slices.SortedFunc(maps.Values(c.parking.keys), byRun) {
		waits := k.State != parking.Flowing || r.Action == DeadLetterAll && !k.isFinished()
		if waits && (r.Run == 0 || r.Run == k.Run && r.Head == k.Head) && fits(k.lane, k.Name, k.Error) {
			lanes = append(lanes, k.lane)
		}
	}
	for e := c.oldest; e != nil && r.Run == 0; e = e.newer {
		l := e.lane
		if l.head != e || l.parked != nil || e.cause == nil {
			continue
		}
		if m := s.copyOf(e); m != nil && fits(l, nameOf(l, m), s.textOf(e.cause)) {
			lanes = append(lanes, l)
		}
	}
	return lanes
}

// prepareRetry readies a lane's first message for an attempt that an operator has asked for.
func (s *Scheduler) prepareRetry(l *lane, body []byte) {
	e, k := l.head, l.parked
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
	if body != nil {
		e.Message = new(e.Message.Clone())
		parking.Edit(e.Message, body)
		e.Invalid = nil
	}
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
