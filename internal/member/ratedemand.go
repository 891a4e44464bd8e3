package member

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// This file has the group's rate follow the work: each member says how many starts it could use, and all
// divide the limit by those figures in the same way.

// demandTime is how far back a member looks to tell how many starts it could use.
const demandTime = time.Second

// ShareUse is how the engine uses its RateShare.
type ShareUse struct {
	Used    int           // the messages that have started in the last window
	Waiting bool          // a message and a worker are ready, and only the share keeps them apart
	Waited  time.Duration // how long that has been so, in all
}

// A rateDemand estimates how many starts a member could use.
type rateDemand struct {
	samples []demandSample // the oldest first; only that one is older than demandTime
	limited bool           // the member has mostly waited for its share
}

// A demandSample is the engine's state at one reconcile.
type demandSample struct {
	at      time.Time
	waited  time.Duration
	backlog int64
	want    int
}

// update takes a sample, and returns the starts that the member wants, up to limit. share is what it has now.
func (d *rateDemand) update(now time.Time, work *Work, share, limit int) int {
	for len(d.samples) > 1 && now.Sub(d.samples[1].at) >= demandTime {
		d.samples = d.samples[1:]
	}
	use := work.Share
	sample := demandSample{at: now, waited: use.Waited, backlog: work.backlog()}

	// A member that catches up between two bursts needs no more than it has, so only a lasting backlog counts.
	lastingBacklog := sample.backlog
	waitingPart := 0.0
	switch {
	case share == 0 && use.Waiting:
		waitingPart = 1
	case len(d.samples) > 0 && now.After(d.samples[0].at):
		waitingPart = min(1, float64(use.Waited-d.samples[0].waited)/float64(now.Sub(d.samples[0].at)))
		for _, s := range d.samples {
			lastingBacklog = min(lastingBacklog, s.backlog)
		}
	}
	d.limited = waitingPart > 0.5 && lastingBacklog > 0

	// A member that waits for half of the time could start twice as many. So one that its handler, its keys or
	// its own rate limit holds back asks for little more than it uses, whatever its backlog.
	unhindered := math.Round(float64(max(1, use.Used)) / (1 - waitingPart))
	if use.Used == 0 && !use.Waiting {
		unhindered = 0
	}
	sample.want = int(min(unhindered, float64(int64(use.Used)+lastingBacklog), float64(limit)))
	d.samples = append(d.samples, sample)

	// The want falls only after a while, since each start that changes hands is lost for a moment.
	return slices.MaxFunc(d.samples, func(a, b demandSample) int { return cmp.Compare(a.want, b.want) }).want
}

// A bidder is a member that takes part in a division of the starts.
type bidder struct {
	id string
	rateDetail
	due int
}

// divideStarts sets what is due to each bidder. Those that want little get all of it, and the others equal
// parts of the rest. What nobody wants is spread evenly, so that new work can start at once.
func divideStarts(starts int, bidders []*bidder) {
	slices.SortFunc(bidders, func(a, b *bidder) int { return cmp.Or(cmp.Compare(a.Turn, b.Turn), cmp.Compare(a.id, b.id)) })
	starts = spread(starts, bidders, func(b *bidder) int { return b.Want - b.due })
	spread(starts, bidders, func(b *bidder) int {
		if b.Takes {
			return MaxGroupRate
		}
		return 0
	})
}

// spread gives out starts evenly, to each bidder for as long as it has room, and returns those that are left.
// The first bidders get the ones that do not divide.
func spread(starts int, bidders []*bidder, room func(*bidder) int) int {
	for starts > 0 {
		open := slices.DeleteFunc(slices.Clone(bidders), func(b *bidder) bool { return room(b) <= 0 })
		if len(open) == 0 {
			break
		}
		each := max(1, starts/len(open))
		for _, b := range open {
			given := min(each, room(b), starts)
			b.due += given
			starts -= given
		}
	}
	return starts
}
