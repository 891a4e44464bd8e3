package member

import (
	"cmp"
	"slices"
	"time"

	"github.com/weir/weir/fleet"
)

// A member keeps restarting when this many lives in a row, of its service on its
// host, were each shorter than this. The next one then has to outlive them before it joins.
var restartRules = []struct {
	lives int
	under time.Duration
}{{3, 15 * time.Second}, {6, 2 * time.Minute}}

const (
	// maxRestartGap is the longest wait between two lives in a row.
	maxRestartGap = time.Minute

	restartMargin = 5 * time.Second
	maxRestarting = 64
)

// wait is how long a member that started at this time stays out.
func restartWait(r fleet.Restarts, started time.Time) time.Duration {
	if started.Sub(time.UnixMilli(r.EndedMS)).Abs() > maxRestartGap {
		return 0
	}
	longest := min(r.LongestMS, restartRules[len(restartRules)-1].under.Milliseconds())
	return 2*time.Duration(longest)*time.Millisecond + restartMargin
}

// restarting compares only times from one host, so from one clock.
func (r *roster) restarting() map[string]fleet.Restarts {
	slots := map[string][]*peer{}
	for id, p := range r.peers {
		if p.detail.Format != 0 {
			slot := slotOf(id, p.Host)
			slots[slot] = append(slots[slot], p)
		}
	}
	found := map[string]fleet.Restarts{}
	for slot, lives := range slots {
		slices.SortFunc(lives, func(a, b *peer) int { return cmp.Compare(b.Timestamp, a.Timestamp) })
		newest := slices.MaxFunc(lives, func(a, b *peer) int { return cmp.Compare(a.first, b.first) })
		for _, rule := range restartRules {
			if n, last := livesBefore(newest, lives, rule.under); n >= rule.lives && len(found) < maxRestarting {
				found[slot] = last
				break
			}
		}
	}
	return found
}

// livesBefore counts the short lives that lead up to p. They are sorted by their
// ends, the latest first.
func livesBefore(p *peer, lives []*peer, under time.Duration) (n int, r fleet.Restarts) {
	for _, life := range lives {
		if life == p || life.Timestamp > p.first || life.detail.UptimeMS >= under.Milliseconds() {
			continue
		}
		if p.first.time().Sub(life.Timestamp.time()) > maxRestartGap {
			break
		}
		n, p = n+1, life
		r.LongestMS, r.EndedMS = max(r.LongestMS, life.detail.UptimeMS), max(r.EndedMS, int64(life.Timestamp))
	}
	return n, r
}
