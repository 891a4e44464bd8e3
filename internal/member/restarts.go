package member

import (
	"cmp"
	"slices"
	"time"

	"github.com/weir/weir/fleet"
)

// restartRules say when a service keeps restarting on a host: so many of its runs in a row were each
// shorter than this. Its next process then stays out of the group until it has outlasted them, since
// every start and every crash costs a rebalance.
var restartRules = []struct {
	runs  int
	under time.Duration
}{{3, 15 * time.Second}, {6, 2 * time.Minute}}

const (
	// maxRestartGap is the longest time between two runs that count as in a row.
	maxRestartGap = time.Minute

	restartMargin = 5 * time.Second

	// maxRestarting is the most services that a summary lists as restarting.
	maxRestarting = 64
)

// restartWait returns how long a member stays out, if it started at this time after those restarts.
func restartWait(r fleet.Restarts, started time.Time) time.Duration {
	if started.Sub(time.UnixMilli(r.EndedMS)).Abs() > maxRestartGap {
		return 0
	}
	longest := min(r.LongestMS, restartRules[len(restartRules)-1].under.Milliseconds())
	return 2*time.Duration(longest)*time.Millisecond + restartMargin
}

// restarting returns the services that keep restarting, by slotOf. It compares only times from one
// host, so wrong clocks do not matter.
func (r *roster) restarting() map[string]fleet.Restarts {
	slots := map[string][]*peer{}
	for id, p := range r.peers {
		if p.isWeirs() {
			slot := slotOf(id, p.Host)
			slots[slot] = append(slots[slot], p)
		}
	}
	found := map[string]fleet.Restarts{}
	for slot, runs := range slots {
		slices.SortFunc(runs, func(a, b *peer) int { return cmp.Compare(b.Timestamp, a.Timestamp) })
		newest := slices.MaxFunc(runs, func(a, b *peer) int { return cmp.Compare(a.started, b.started) })
		for _, rule := range restartRules {
			n, restarts := shortRunsBefore(newest, runs, rule.under)
			if n >= rule.runs && len(found) < maxRestarting {
				found[slot] = restarts
				break
			}
		}
	}
	return found
}

// shortRunsBefore counts and describes the short runs in a row that lead up to next.
// runs must be sorted by their ends, the latest first.
func shortRunsBefore(next *peer, runs []*peer, under time.Duration) (n int, r fleet.Restarts) {
	for _, run := range runs {
		overlaps := run == next || run.Timestamp > next.started
		if overlaps || run.detail.UptimeMS >= under.Milliseconds() {
			continue
		}
		if next.started.time().Sub(run.Timestamp.time()) > maxRestartGap {
			break
		}
		n++
		r.LongestMS = max(r.LongestMS, run.detail.UptimeMS)
		r.EndedMS = max(r.EndedMS, int64(run.Timestamp))
		next = run
	}
	return n, r
}
