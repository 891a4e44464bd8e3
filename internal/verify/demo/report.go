package demo

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/internal/verify/history"
)

// A Report is the verdict on a Run.
type Report struct {
	Summary string
	Checks  []Check
}

// A Check is the verdict on one promise.
type Check struct {
	Promise string
	Meaning string
	Err     error // nil if it held
}

func (s *Shop) judge(took time.Duration, dead []history.Message) Report {
	h := history.History{Published: map[string]int{}, Attempts: s.recorder.Attempts(), DeadLetters: dead}
	for n := range orders {
		h.Published[orderName(n)] = len(steps)
	}
	var work, slowEnd time.Duration
	passed := 0
	for _, a := range h.Attempts {
		work += a.End - a.Start
		if a.Key == slowOrder && a.Seq == 0 {
			slowEnd = a.End
		}
	}
	for _, a := range h.Attempts {
		if a.OK && a.End < slowEnd {
			passed++
		}
	}

	// A consumer that waits for the slow event stalls after about one per worker.
	var blocked, poison error
	if passed < 200 {
		blocked = fmt.Errorf("only %d events got past the slow one", passed)
	}
	if want := []history.Message{{Key: poisonOrder, Seq: poisonStep}}; !slices.Equal(dead, want) {
		poison = fmt.Errorf("the dead letters are %v, not %v", dead, want)
	}
	return Report{
		Summary: fmt.Sprintf("%.0f s of handler time took %.1f s. The checker's verdict:", work.Seconds(), took.Seconds()),
		Checks: []Check{
			{"no-loss", "every event was handled, or is a dead letter", h.NoLoss()},
			{"key-order", "each order's events ran one at a time, in order", errors.Join(h.KeyOrder(), h.NoOverlap())},
			{"no-blocking", fmt.Sprintf("%d events were done before the first slow one", passed), blocked},
			{"poison", "the poison event alone is in " + deadLetters, poison},
		},
	}
}
