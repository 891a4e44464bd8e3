package session

import (
	"log/slog"
	"slices"

	"github.com/weir/weir/broker"
)

// maxNamed is how many topics a line of the log names.
const maxNamed = 10

// Matches follows which of a broker's topics a pattern takes, and logs the changes.
type Matches struct {
	Pattern *broker.Pattern
	Log     *slog.Logger

	taken, leftOut []string
}

// Update returns, sorted, those of all the broker's topics that the pattern takes.
func (m *Matches) Update(all []string) []string {
	taken, leftOut := m.Pattern.Select(all)
	m.logNames("the pattern has found topics", Without(taken, m.taken))
	m.logNames("topics of the pattern are gone", Without(m.taken, taken))
	m.logNames("the pattern leaves out topics that hold dead letters, or are named like weir's own", Without(leftOut, m.leftOut))
	m.taken = taken
	m.leftOut = leftOut
	return taken
}

func (m *Matches) logNames(text string, topics []string) {
	if len(topics) > 0 {
		m.Log.Info(text, "pattern", m.Pattern.Name(), "count", len(topics), "topics", topics[:min(len(topics), maxNamed)])
	}
}

// Without returns the names that are not among sorted.
func Without(names, sorted []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		_, found := slices.BinarySearch(sorted, name)
		return found
	})
}
