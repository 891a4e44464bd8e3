package engine

import (
	"time"

	"github.com/weir/weir/internal/sched"
)

// refusalSeconds is how far back the rate of refusals is measured.
const refusalSeconds = 10

// recentRefusals counts the attempts that the handler has answered with 429 or weir.Throttled, in each of the last few seconds.
type recentRefusals [refusalSeconds + 1]struct{ second, count int64 }

func (r *recentRefusals) add(now sched.Time) {
	second := int64(now / time.Second)
	slot := &r[second%int64(len(r))]
	if slot.second != second {
		slot.second = second
		slot.count = 0
	}
	slot.count++
}

// rate returns the refusals a second. It leaves out the present second, which is not over.
func (r *recentRefusals) rate(now sched.Time) float64 {
	var count int64
	for _, slot := range r {
		if age := int64(now/time.Second) - slot.second; age >= 1 && age <= refusalSeconds {
			count += slot.count
		}
	}
	return float64(count) / refusalSeconds
}
