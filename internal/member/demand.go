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

	// drainTarget is the time in which the members wanted would clear the backlog.
	drainTarget = time.Minute
)

// totals add up the reports on a topic.
type totals struct {
	members, claims   int
	waiting, buffered int64
	rate              float64
	busy              float64 // in members
	spare             bool
}

func (t *totals) add(r report, workers int, shared bool) {
	t.members, t.claims = t.members+1, t.claims+r.Claims
	if t.buffered += r.Buffered; shared {
		t.waiting = max(t.waiting, r.Waiting)
	} else {
		t.waiting += r.Waiting
	}
	t.rate, t.busy, t.spare = t.rate+r.Rate, t.busy+r.Busy/float64(max(1, workers)), t.spare || r.Spare
}

type trend struct {
	at                 time.Time
	claims, wanted     int
	backlog            int64
	span               time.Duration // that the averages cover
	growth, rate, busy float64
}

func (t *trend) update(sum totals, shared bool, now time.Time) fleet.Demand {
	elapsed, backlog := now.Sub(t.at), sum.waiting+sum.buffered
	// A claim that is changing hands takes its backlog out of sight.
	if !t.at.IsZero() && elapsed > 0 && sum.claims == t.claims {
		t.span = min(t.span+elapsed, trendTime)
		weight := min(1, elapsed.Seconds()/t.span.Seconds())
		t.growth += weight * (float64(backlog-t.backlog)/elapsed.Seconds() - t.growth)
		t.rate += weight * (sum.rate - t.rate)
		t.busy += weight * (sum.busy - t.busy)
	}
	t.at, t.claims, t.backlog = now, sum.claims, backlog

	d := fleet.Demand{Backlog: backlog, Completions: round(t.rate), Arrivals: round(max(0, t.rate+t.growth)), Wanted: cmp.Or(t.wanted, sum.members)}
	switch {
	case sum.rate > 0 && t.rate > 0:
		need := t.busy * (d.Arrivals + float64(backlog)/drainTarget.Seconds()) / t.rate
		if !sum.spare {
			need = min(need, t.busy) // all keys are being served
		}
		d.Wanted = int(math.Ceil(min(need, maxRoster)))
	case backlog == 0:
		d.Wanted = 1
	}
	if !shared && sum.claims > 0 {
		d.Wanted = min(d.Wanted, sum.claims)
	}
	d.Wanted = max(1, d.Wanted)
	t.wanted = d.Wanted
	return d
}
