package engine

import (
	"time"

	"github.com/weir/weir/internal/sched"
)

// recentSeconds is how far back a recentCount's rate is measured.
const recentSeconds = 10

// A recentCount counts something in each of the last few seconds.
type recentCount [recentSeconds + 1]struct{ second, count int64 }

func (r *recentCount) add(now sched.Time, n int64) {
	second := int64(now / time.Second)
	slot := &r[second%int64(len(r))]
	if slot.second != second {
		slot.second = second
		slot.count = 0
	}
	slot.count += n
}

// rate returns the count a second. It leaves out the present second, which is not over.
func (r *recentCount) rate(now sched.Time) float64 {
	var count int64
	for _, slot := range r {
		if age := int64(now/time.Second) - slot.second; age >= 1 && age <= recentSeconds {
			count += slot.count
		}
	}
	return float64(count) / recentSeconds
}
