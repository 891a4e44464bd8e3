package drill

import (
	"fmt"
	"slices"
	"time"
)

// measurements collects the evidence of a promise that is decided by figures and their targets.
type measurements struct {
	phrases []string
	missed  bool // at least one figure is outside its target
}

// add records one figure, and whether it has met its target.
func (m *measurements) add(met bool, phrase string) {
	if !met {
		m.missed = true
		phrase += " (missed)"
	}
	m.phrases = append(m.phrases, phrase)
}

// addTimes records some times, which meet their target if their median is within limit.
func (m *measurements) addTimes(what string, times []time.Duration, limit time.Duration) {
	slices.Sort(times)
	n := len(times)
	median := (times[(n-1)/2] + times[n/2]) / 2
	m.add(median <= limit, fmt.Sprintf("%s %.1f s (at most %.1f s in %d)", what, median.Seconds(), times[n-1].Seconds(), n))
}
