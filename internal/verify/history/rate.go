package history

import (
	"fmt"
	"slices"
	"time"
)

// RateLimit checks that no more than limit attempts start in any window of this length, wherever it begins.
func (h *History) RateLimit(limit int, window time.Duration) error {
	starts := make([]time.Duration, len(h.Attempts))
	for i, a := range h.Attempts {
		starts[i] = a.Start
	}
	slices.Sort(starts)
	var v Violation
	for i := limit; i < len(starts); i++ {
		if first := starts[i-limit]; starts[i]-first < window {
			v.add(fmt.Sprintf("%d attempts started from %v to %v, and the limit is %d in %v", limit+1, first, starts[i], limit, window))
		}
	}
	return v.err()
}
