package admin

import (
	"cmp"

	"github.com/weir/weir"
)

// sumOfClaims returns the figures of a pattern's claims as those of one. It adds up counts, and takes the worst of the rest.
func sumOfClaims(claims []weir.ClaimStats) (sum weir.ClaimStats) {
	for i := range claims {
		c := &claims[i]
		sum.Backlog += c.Backlog
		sum.Buffered += c.Buffered
		sum.BufferedBytes += c.BufferedBytes
		sum.Running += c.Running
		sum.Stuck += c.Stuck
		sum.Held += c.Held
		sum.Postponed += c.Postponed
		sum.Early += c.Early
		sum.ParkedKeys += c.ParkedKeys
		sum.ParkedMessages += c.ParkedMessages
		sum.ParkedWaiting += c.ParkedWaiting
		sum.DamagedKeys += c.DamagedKeys

		sum.OldestAge = max(sum.OldestAge, c.OldestAge)
		sum.Stalled = max(sum.Stalled, c.Stalled)
		sum.Quarantine = sum.Quarantine || c.Quarantine
		sum.ParkingError = cmp.Or(sum.ParkingError, c.ParkingError)
		if sum.NextDue.IsZero() || !c.NextDue.IsZero() && c.NextDue.Before(sum.NextDue) {
			sum.NextDue = c.NextDue
		}
	}
	return sum
}
