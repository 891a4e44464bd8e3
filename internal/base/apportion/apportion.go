// Package apportion shares out whole things, such as partitions, by weight.
package apportion

// A Party is a member that takes part.
type Party struct {
	Weight float64
	Holds  int // how many it has now; in a tie, the party that would otherwise lose one wins

	// Owed is what rounding has kept from it so far. Deal updates it, so that
	// several small deals add up as one large one would.
	Owed float64
}

// Deal divides n things among the parties by weight, and returns how many each gets. Each gets the whole
// number nearest to its part, as far as those add up to n.
func Deal(n int, parties []*Party) []int {
	const tie = 1e-9
	total := 0.0
	for _, p := range parties {
		total += p.Weight
	}
	counts := make([]int, len(parties))
	if total == 0 {
		return counts
	}
	for _, p := range parties {
		p.Owed += float64(n) * p.Weight / total
	}
	for range n {
		best := -1
		for i, p := range parties {
			if p.Weight == 0 {
				continue
			}
			if best < 0 {
				best = i
			} else if b := parties[best]; p.Owed > b.Owed+tie || p.Owed > b.Owed-tie && p.Holds-counts[i] > b.Holds-counts[best] {
				best = i
			}
		}
		counts[best]++
		parties[best].Owed--
	}
	return counts
}
