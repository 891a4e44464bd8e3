package sched

// ClaimStats describe a live claim.
type ClaimStats struct {
	Claim       ClaimID
	Held, Bytes int
	Running     int // jobs

	// OldestStamp and OldestArrived are those of the oldest unfinished message,
	// if Held is not zero.
	OldestStamp   int64
	OldestArrived Time
}

// Stats describes the live claims, oldest first.
func (s *Scheduler) Stats() []ClaimStats {
	stats := make([]ClaimStats, len(s.claims))
	for i, c := range s.claims {
		stats[i] = ClaimStats{Claim: c.id, Held: c.held, Bytes: c.bytes, Running: c.jobs}
		if e := c.oldest; e != nil {
			stats[i].OldestStamp, stats[i].OldestArrived = e.Stamp, e.arrived
		} else if c.incoming.len() > 0 {
			w := c.incoming.first()
			stats[i].OldestStamp, stats[i].OldestArrived = w.Stamp, w.arrived
		}
	}
	return stats
}
