// Package suggest finds the name that a mistyped one was meant to be.
package suggest

import (
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Closest returns the known name that is most like name, or "" if none is close.
func Closest(name string, known []string) string {
	name = strings.ToLower(name[:min(len(name), 64)])
	best := ""
	bestDistance := len(name)/4 + 2
	for _, candidate := range known {
		distance := levenshtein.ComputeDistance(name, strings.ToLower(candidate))
		if len(name) > 1 && strings.HasPrefix(strings.ToLower(candidate), name) {
			distance = min(distance, 1)
		}
		if distance < bestDistance {
			best, bestDistance = candidate, distance
		}
	}
	return best
}

// Hint returns the end of an error message about an unknown name: a question
// with the closest known one, or else fallback.
func Hint(name string, known []string, fallback string) string {
	if best := Closest(name, known); best != "" {
		return fmt.Sprintf("did you mean %q?", best)
	}
	return fallback
}
