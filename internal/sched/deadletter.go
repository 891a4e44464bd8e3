package sched

import "time"

const (
	// maxStoring is how many dead letters are being stored at once.
	maxStoring = 32

	// maxStoreBackoff caps the wait before a dead letter that was refused is offered again.
	maxStoreBackoff = 10 * time.Second
)

// startDeadLetters hands the waiting dead letters to the caller. That includes those of claims that drain,
// so that the next owner does not spend the same attempts again.
func (s *Scheduler) startDeadLetters() {
	for s.storing < maxStoring && s.unstored.len() > 0 {
		l := s.unstored.pop()
		e := l.head
		if e.claim.state == cancelled {
			e.claim.deadLetters--
			continue
		}
		l.busy = true
		s.storing++
		letter := e.deadLetter
		letter.Claim = e.claim.id
		letter.Stored = e.asStored(e.Message)
		if letter.Reason != ReasonCanary {
			// The operator still has a correction, but this may be the last copy of the original.
			letter.Stored = e.uncorrected(letter.Stored)
		}
		letter.Message = letter.Stored
		if e.Encoded != nil {
			letter.Message = e.Message
		}
		letter.StoreErr = nil
		letter.entry = e
		s.fx.DeadLetters = append(s.fx.DeadLetters, letter)
	}
}

// finishDeadLetter settles a message whose dead letter is stored. If the broker refused
// it, the message holds up its key, and the dead letter is offered again after a backoff.
func (s *Scheduler) finishDeadLetter(letter *DeadLetter) {
	s.storing--
	e := letter.entry
	c, l := e.claim, e.lane
	defer s.wakeOtherLane(c.partition, l.id, false)
	c.deadLetters--
	letter.Message, letter.Stored = nil, nil
	switch {
	case c.state == ended:
		if letter.StoreErr != nil {
			s.cancelApproval(c.topic, e)
		}
	case letter.StoreErr == nil:
		s.touch(c)
		s.settle(e)
	default:
		letter.refusals++
		s.recordProblem(e, Failed, letter.StoreErr)
		delay := s.backoff(letter.refusals, maxStoreBackoff)
		if c.state != active {
			delay = Never
		}
		s.sleep(l, delay)
		return
	}
	s.release(l, c.partition)
}
