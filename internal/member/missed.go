package member

import "time"

// missedBeats counts the heartbeats that a member has failed to send, whether it was frozen, starved or cut off.
type missedBeats struct {
	before int64     // up to last
	last   time.Time // when the broker last confirmed one; zero before the first, and after a stop
}

// count returns the number so far. A heartbeat is missed once it is late by a whole interval.
func (b *missedBeats) count(now time.Time, interval time.Duration) int64 {
	if b.last.IsZero() {
		return b.before
	}
	return b.before + max(0, int64(now.Sub(b.last)/interval)-1)
}

// recordBeat notes when a heartbeat was confirmed, or with the zero time that no more are due.
func (m *Member) recordBeat(at time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.missed = missedBeats{before: m.missed.count(time.Now(), m.cfg.Interval), last: at}
}
