package sched

import (
	"cmp"
	"slices"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/parking"
)

// maxProblems is how many unfinished messages have their last error kept: the oldest failures,
// and before them the messages that are singled out.
const maxProblems = 32

// maxKeyBytes is the most that a Problem or a LongLane keeps of a key or id.
const maxKeyBytes = 256

// A Problem describes, for people, an unfinished message whose last attempt did not succeed or that cannot be run.
type Problem struct {
	Claim   ClaimID
	Serial  int64 // names it in a Skip
	Key, ID string
	Tenant  parking.Text
	Topic   string // of the message, which in a merge may not be that of its claim
	Offset  int64
	Since   Time
	Last    Time // when its last attempt ended
	Attempt int
	Outcome Outcome
	Cause   error

	Held       bool // it has used its attempts
	Stopped    bool // it is held, and waits for an operator or a new owner
	SingledOut bool // it is postponed again and again while others succeed
	Unstored   bool // the broker has refused its dead letter
	Unordered  bool // it has a lane to itself, so no message can wait for it

	// Retried is set by Job.Describe, and says that an earlier attempt failed or was postponed.
	Retried bool

	// Due is when its next attempt is, or zero if no time is set.
	Due Time

	// Parked says that it is safe in the parking log.
	Parked bool

	// Behind counts the later messages of its key that are buffered or parked.
	Behind int

	// Message is read only, and nil while the handler has it.
	Message *broker.Message

	entry *entry
}

func (s *Scheduler) indexOfProblem(e *entry) int {
	return slices.IndexFunc(s.problems, func(p Problem) bool { return p.entry == e })
}

// recordProblem keeps a message's latest outcome and error, if the list has room for it.
// It must not be called while a handler has the message.
func (s *Scheduler) recordProblem(e *entry, outcome Outcome, cause error) {
	e.outcome = outcome
	e.cause = cause
	i := s.indexOfProblem(e)
	if i < 0 {
		i = s.insertProblem(e)
	}
	if i >= 0 {
		p := &s.problems[i]
		p.Last = s.now
		p.Attempt = e.attempt
		p.Outcome = outcome
		p.Cause = cause
	}
}

// insertProblem adds e to the list by its age, and returns its index. It returns -1 if the list is full
// of problems that matter more.
func (s *Scheduler) insertProblem(e *entry) int {
	since := s.now
	if e.hadSetback() {
		since = e.setback.at
	} else if e.early.happened {
		since = e.arrived
	}
	// It goes after those of the same age.
	i, _ := slices.BinarySearchFunc(s.problems, since, func(p Problem, since Time) int { return cmp.Or(cmp.Compare(p.Since, since), -1) })
	if len(s.problems) == maxProblems {
		least := s.leastProblem()
		isOlder := least < i
		outranks := e.postponements.singledOut && !s.problems[least].entry.postponements.singledOut
		if isOlder && !outranks {
			return -1
		}
		s.forgetProblem(s.problems[least].entry)
		if isOlder {
			i--
		}
	}
	m := e.Message
	s.problems = slices.Insert(s.problems, i, Problem{
		Claim: e.claim.id, Serial: e.serial, Topic: m.Topic, Offset: m.Offset, Since: since, Tenant: e.Tenant, entry: e,
		Key: string(m.Key[:min(len(m.Key), maxKeyBytes)]), ID: m.ID[:min(len(m.ID), maxKeyBytes)],
	})
	e.isProblem = true
	return i
}

// leastProblem returns the index of the newest problem that is not singled out, or else of the newest.
func (s *Scheduler) leastProblem() int {
	for i, p := range slices.Backward(s.problems) {
		if !p.entry.postponements.singledOut {
			return i
		}
	}
	return len(s.problems) - 1
}

// forgetProblem takes e off the list, if it is there.
func (s *Scheduler) forgetProblem(e *entry) {
	if e.isProblem {
		e.isProblem = false
		s.problems = slices.DeleteFunc(s.problems, func(p Problem) bool { return p.entry == e })
	}
}

// Problems returns the list, the oldest first. Their messages are valid until the next Step.
func (s *Scheduler) Problems() []Problem {
	problems := slices.Clone(s.problems)
	for i := range problems {
		p := &problems[i]
		e := p.entry
		p.Held = e.held
		p.Stopped = e.held && e.lane.wait == asleep && e.lane.dueAt == Never
		p.SingledOut = e.postponements.singledOut
		p.Unstored = e.deadLetter != nil && e.deadLetter.refusals > 0
		p.Unordered = e.Lane == Unordered
		p.Behind = e.lane.unfinished() - 1
		p.Parked = e.parked != nil
		if l := e.lane; l.head == e && l.wait == asleep && l.dueAt != Never {
			p.Due = l.dueAt
		}
		if e.job == nil {
			p.Message = e.Message
		}
	}
	return problems
}

// Describe describes the message of item i while it is running. It leaves the key, id and offset
// to the caller, since the handler may be changing them.
func (j *Job) Describe(i int) Problem {
	e := j.Items[i].entry
	return Problem{
		Claim: e.claim.id, Serial: e.serial, Tenant: e.Tenant, Since: j.started, Attempt: e.attempt, Unordered: e.Lane == Unordered,
		Parked: e.parked != nil, Behind: e.lane.unfinished() - 1, Retried: e.isProblem || e.hadSetback() || e.held || e.attempt > 1,
	}
}

// A LongLane describes the messages that wait for one key, which has some of them in memory.
type LongLane struct {
	Claim       ClaimID
	Key         string
	IsPartition bool // it is a PartitionLane, and has no key
	Fails       bool // its first message has failed or been postponed, or the key is known to fail
	Size        int
}

// LongestLanes returns up to n lanes that have more than one message, the longest first.
func (s *Scheduler) LongestLanes(n int) []LongLane {
	var longest []LongLane
	for _, c := range s.claims {
		for l := range c.partition.lanes.all {
			if l.tail == nil || l.tail.job != nil {
				continue
			}
			size := l.unfinished()
			if size < 2 || len(longest) == n && size <= longest[n-1].Size {
				continue
			}
			long := LongLane{Claim: c.id, IsPartition: l.id.isPartition(), Size: size}
			long.Fails = l.head != nil && (l.head.hadSetback() || l.head.downRoute != 0) || l.parked != nil && l.parked.Waits()
			if !long.IsPartition {
				key := l.tail.Message.Key
				long.Key = string(key[:min(len(key), maxKeyBytes)])
			}
			i, _ := slices.BinarySearchFunc(longest, size, func(other LongLane, size int) int { return size - other.Size })
			longest = slices.Insert(longest, i, long)
			longest = longest[:min(n, len(longest))]
		}
	}
	return longest
}
