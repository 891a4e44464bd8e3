package sched

const (
	// FullBudget is how many dead letters a topic may make before successes have to earn more.
	FullBudget = 10

	// SuccessesPerDeadLetter is how many successes earn one more.
	SuccessesPerDeadLetter = 10

	// surplusLockedAfter is how many new setbacks in a row put the surplus out of reach.
	surplusLockedAfter = 5
)

// A budget limits how many failing messages of a topic become dead letters, so that a handler which fails
// most messages cannot empty the topic into them.
type budget struct {
	left int // at most FullBudget

	// surplus is budget beyond the full one. It is earned only while more messages are being retried than
	// the full one covers, and shrinks as they leave. So a thousand bad messages can pass, and yet an
	// outage finds nothing saved up.
	surplus int
}

func (b *budget) total() int { return b.left + b.surplus }

// earn adds one dead letter to the budget, if there is room. retrying is the topic's count of messages with a setback.
func (b *budget) earn(retrying int) {
	if b.left < FullBudget {
		b.left++
	} else if b.surplus < retrying-FullBudget {
		b.surplus++
	}
}

// spendBudget pays for making a dead letter of e, and reports whether it could.
func (s *Scheduler) spendBudget(t *topic, e *entry) bool {
	succeededSince := e.setback.successes < t.successes
	switch {
	case t.budget.surplus > 0 && t.newSetbacks < surplusLockedAfter && succeededSince:
		t.budget.surplus--
	case t.budget.left > 0:
		t.budget.left--
	default:
		return false
	}
	// It stops counting as retried at once, so that its leaving does not shrink the surplus again.
	e.setback.state = noSetback
	t.retrying--
	if t.budget.total() > 0 && !t.outage {
		s.resume(t, 1)
	}
	return true
}
