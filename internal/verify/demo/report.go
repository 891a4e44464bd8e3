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

// check judges each promise from the record of attempts and the dead letters.
func (s *Shop) check(elapsed time.Duration, dead []history.Message) Report {
	h := history.History{Published: map[string]int{}, Attempts: s.recorder.Attempts(), DeadLetters: dead}
	for n := range orders {
		h.Published[orderName(n)] = len(steps)
	}
	var handlerTime, firstSlowEnd time.Duration
	for _, a := range h.Attempts {
		handlerTime += a.End - a.Start
		if a.Key == slowOrder && a.Seq == 0 {
			firstSlowEnd = a.End
		}
	}
	overtakers := 0 // events that were done before the first slow one
	for _, a := range h.Attempts {
		if a.OK && a.End < firstSlowEnd {
			overtakers++
		}
	}

	// A consumer that waited for the slow event would stall after about one event for each worker, far fewer than 200.
	var blocked, poison error
	if overtakers < 200 {
		blocked = fmt.Errorf("only %d events got past the slow one", overtakers)
	}
	if want := []history.Message{{Key: poisonOrder, Seq: poisonStep}}; !slices.Equal(dead, want) {
		poison = fmt.Errorf("the dead letters are %v, not %v", dead, want)
	}
	return Report{
		Summary: fmt.Sprintf("%.0f s of handler time took %.1f s. The checker's verdict:", handlerTime.Seconds(), elapsed.Seconds()),
		Checks: []Check{
			{"no-loss", "every event was handled, or is a dead letter", h.NoLoss()},
			{"key-order", "each order's events ran one at a time, in order", errors.Join(h.KeyOrder(), h.NoOverlap())},
			{"no-blocking", fmt.Sprintf("%d events were done before the first slow one", overtakers), blocked},
			{"poison", "the poison event alone is in " + deadLetters, poison},
		},
	}
}
