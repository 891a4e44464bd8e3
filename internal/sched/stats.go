package sched

import "time"

// ClaimStats describe a live claim.
type ClaimStats struct {
	Claim       ClaimID
	Held, Bytes int
	Running     int // jobs

	// OldestStamp and OldestArrived are those of the oldest unfinished message,
	// if Held is not zero.
	OldestStamp   time.Time
	OldestArrived Time
}

// Stats describes the live claims, oldest first.
func (s *Scheduler) Stats() []ClaimStats {
	stats := make([]ClaimStats, len(s.claims))
	for i, c := range s.claims {
		stats[i] = ClaimStats{Claim: c.id, Held: c.held, Bytes: c.bytes, Running: c.jobs}
		if e := c.oldest; e != nil {
			stats[i].OldestStamp, stats[i].OldestArrived = e.msg.Time, e.arrived
		} else if c.incoming.count > 0 {
			w := c.incoming.first()
			stats[i].OldestStamp, stats[i].OldestArrived = w.msg.Time, w.arrived
		}
	}
	return stats
}
