package member

import (
	"cmp"
	"math"
	"time"

	"github.com/weir/weir/fleet"
)

const (
	// trendTime is how far back rates look.
	trendTime = 10 * time.Second

	// drainTarget is the time in which Demand.Wanted members would clear the backlog.
	drainTarget = time.Minute
)

// topicTotals add up what the members' heartbeats say of one topic.
type topicTotals struct {
	members, claims   int
	waiting, buffered int64 // at the broker, and in members' memory
	parked            int64
	parkedWaiting     int64   // the part of parked that no worker could run now
	rate              float64 // successes a second
	busy              float64 // how many members the work would keep fully busy
	spare             bool    // more workers would find work
}

// add counts one member, which has so many workers. Members that share a queue each see its whole backlog.
func (t *topicTotals) add(d topicDetail, workers int, shared bool) {
	t.members++
	t.claims += d.Claims
	t.buffered += d.Buffered
	t.parked += d.Parked
	t.parkedWaiting += d.ParkedWaiting
	if shared {
		t.waiting = max(t.waiting, d.Waiting)
	} else {
		t.waiting += d.Waiting
	}
	t.rate += d.Rate
	t.busy += d.Busy / float64(max(1, workers))
	t.spare = t.spare || d.Spare
}

// A trend keeps moving averages of a topic's totals, from which the observer works out the Demand.
type trend struct {
	// These are as of the last update.
	at             time.Time
	claims, wanted int
	backlog        int64
	runnable       int64 // the backlog, less the parked messages that wait

	// The averages cover span. The growths are those of the two backlogs, in messages a second.
	span                   time.Duration
	growth, runnableGrowth float64
	rate, busy             float64
}

// update takes the latest totals, and returns the Demand.
func (t *trend) update(sum topicTotals, shared bool, now time.Time) fleet.Demand {
	elapsed := now.Sub(t.at)
	backlog := sum.waiting + sum.buffered + sum.parked
	runnable := backlog - sum.parkedWaiting
	// Nobody reports the backlog of a claim that is changing hands, so totals with different claims do not compare.
	if !t.at.IsZero() && elapsed > 0 && sum.claims == t.claims {
		t.span = min(t.span+elapsed, trendTime)
		weight := min(1, elapsed.Seconds()/t.span.Seconds())
		t.growth += weight * (float64(backlog-t.backlog)/elapsed.Seconds() - t.growth)
		t.runnableGrowth += weight * (float64(runnable-t.runnable)/elapsed.Seconds() - t.runnableGrowth)
		t.rate += weight * (sum.rate - t.rate)
		t.busy += weight * (sum.busy - t.busy)
	}
	t.at = now
	t.claims = sum.claims
	t.backlog = backlog
	t.runnable = runnable

	t.wanted = t.membersWanted(sum, round(max(0, t.rate+t.runnableGrowth)), shared)
	return fleet.Demand{
		Backlog: backlog, ParkedWaiting: sum.parkedWaiting,
		Completions: round(t.rate), Arrivals: round(max(0, t.rate+t.growth)), Wanted: t.wanted,
	}
}

// membersWanted returns how many members would keep up with the arrivals, and clear the backlog in drainTarget.
// Parked keys that wait count as neither, since more members could do nothing for them.
func (t *trend) membersWanted(sum topicTotals, arrivals float64, shared bool) int {
	wanted := cmp.Or(t.wanted, sum.members) // while nothing succeeds, there is nothing to go by
	switch {
	case sum.rate > 0 && t.rate > 0:
		need := t.busy * (arrivals + float64(t.runnable)/drainTarget.Seconds()) / t.rate
		if !sum.spare {
			need = min(need, t.busy) // every key with work has a worker already
		}
		wanted = int(math.Ceil(min(need, maxRoster)))
	case t.runnable == 0:
		wanted = 1
	}
	if !shared && sum.claims > 0 {
		wanted = min(wanted, sum.claims)
	}
	return max(1, wanted)
}
