package status

import (
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/base/timestamp"
	"github.com/weir/weir/internal/member"
)

const (
	// passingThrough is the seconds of work that are no backlog. Other programs commit less often.
	passingThrough      = 3
	passingThroughOther = 15

	// catchingUp is the most seconds that a healthy group needs for its backlog.
	catchingUp = 60

	// longQueue is how many messages must wait for a key before it is to blame.
	longQueue = 10

	overloaded = 0.9

	onlyTheBrokersView = "These consumers send no heartbeats of weir's under this group's name, so only the broker's view is known."
)

// backlog leaves out the messages that wait for stuck keys.
func (j *judge) backlog(w *work, held int64) {
	if len(w.workers) == 0 {
		j.othersBacklog(w)
		return
	}
	lag, slots := w.lag-held, 0
	var busiest *worker
	for i, one := range w.workers {
		if one.Pace.Claims == 0 {
			continue
		}
		if slots += one.settings.Concurrency * one.settings.Batch; busiest == nil || one.Waiting+one.Pace.Buffered > busiest.Waiting+busiest.Pace.Buffered {
			busiest = &w.workers[i]
		}
	}
	if busiest == nil || float64(lag) <= passingThrough**w.completions {
		return
	}
	hot := slices.DeleteFunc(slices.Clone(busiest.hot), func(h member.HotKey) bool { return h.Waiting < longQueue || j.isStuck(h) })
	if len(hot) == 0 && (lag <= int64(slots) || held > 0 && !busiest.Saturated) {
		return
	}
	if busiest.isBurst(hot) || busiest.Pace.Rate == 0 && held > 0 {
		return
	}
	verdict, trend := j.trendOf(w)
	cause, why, advice := j.bottleneck(w, busiest, hot)
	j.find(verdict, cause, why+"; "+trend, advice)
}

// isBurst goes by the handler's speed, since the rate has not yet caught up with a backlog that has just come.
func (w *worker) isBurst(hot []member.HotKey) bool {
	turns := float64(w.Waiting+w.Pace.Buffered) / float64(max(1, w.settings.Concurrency*w.settings.Batch))
	if len(hot) > 0 {
		turns = max(turns, float64(hot[0].Waiting))
	}
	return w.Steady < passingThrough*time.Second && w.LatencyMS > 0 && w.settings.Rate == 0 && turns*w.LatencyMS < 1000*passingThrough
}

func (j *judge) trendOf(w *work) (Verdict, string) {
	text := waiting(w.lag) + j.on(w.topic)
	switch drain := w.secondsToDrain(); {
	case drain != nil && *drain <= catchingUp:
		return Healthy, text + ", and will be done in " + plain.Span(time.Duration(*drain)*time.Second)
	case drain != nil:
		return FallingBehind, text + ", which is " + plain.Span(time.Duration(*drain)*time.Second) + " of work"
	case w.growth != nil && *w.growth > 0:
		return FallingBehind, text + ", and that grows by " + plain.Rate(*w.growth)
	}
	return FallingBehind, text + ", and that is not shrinking"
}

// bottleneck says what limits the member with the most to do.
func (j *judge) bottleneck(w *work, m *worker, hot []member.HotKey) (cause Cause, why, advice string) {
	help, s := &j.WouldHelp, m.settings
	parts, shared := "partitions", !j.log && s.Order == "none"
	if !j.log {
		parts = "shards"
	}
	// Another member gets work only if this one has a partition to give.
	spread := func() string {
		if shared || m.Pace.Claims > 1 {
			help.Members = true
			return "More members would help"
		}
		help.Partitions = true
		return "More members would help only with more " + parts
	}
	dominant := len(hot) > 0 && 2*int64(hot[0].Waiting) >= m.Pace.Buffered

	switch {
	case m.Report == nil:
		return CauseBacklog, "member " + m.ID + " has not said what it waits for", "Its metrics and its log have that."
	case m.Pace.Rate == 0 && m.Saturated && s.Rate == 0 && (m.LatencyMS == 0 || m.Steady > time.Duration(3*m.LatencyMS)*time.Millisecond+time.Second):
		return CauseBacklog, "every worker is busy, and none has finished lately", "Jobs are long, or the handler hangs. Add no load until some finish; after 10 s, weir status names those that do not."
	case s.Rate > 0 && m.Pace.Rate >= 0.7*s.Rate:
		return CauseRateLimit, "the rate is limited to " + plain.Rate(s.Rate) + " for each member", "Raise the limit with weir set --rate. " + spread() + "."
	case m.Throttled > 0:
		return CauseOverload, fmt.Sprintf("the handler is busy or just back, so weir holds it to %d at a time", m.Throttled),
			"Give the handler more capacity. More concurrency would not help."
	case len(hot) > 0 && hot[0].Whole, s.Order == "partition" && m.Pace.Claims <= s.Concurrency:
		help.Partitions = true
		return CauseOrder, "messages run one at a time, in the order of their partition or queue",
			"Give them keys and use --order key, or have more " + parts + ". More members or concurrency would not help."
	case dominant || len(hot) > 0 && !m.Saturated:
		why = fmt.Sprintf("key %s is hot: %s for it in memory, and run one at a time", plain.Name(hot[0].Key), waiting(int64(hot[0].Waiting)))
		if !dominant {
			why = "too few keys have work to keep the workers busy; " + why
		}
		return CauseHotKey, why, "Make the handler faster for that key, or give its messages a finer one. More members, concurrency or " + parts + " would not help."
	case m.Load >= overloaded:
		return CauseOverload, fmt.Sprintf("member %s is at %.0f%% load", m.ID, 100*m.Load), spread() + ". More concurrency would not."
	case m.Saturated:
		help.Concurrency = true
		more := 2 * s.Concurrency
		if *w.completions > 0 {
			more = max(more, min(int(float64(s.Concurrency)*(*w.arrivals+float64(w.lag)/catchingUp) / *w.completions)+1, 16*s.Concurrency))
		}
		return CauseConcurrency, fmt.Sprintf("there is too little concurrency: at %d, every worker is busy", s.Concurrency),
			fmt.Sprintf("More concurrency would help, if the handler can take it: weir set --concurrency %d. %s.", more, spread())
	}
	return CauseBacklog, "workers are free, so reading from the broker sets the pace", spread() + "."
}

// oldestAge returns the age of the topic's oldest unfinished message, or zero if the broker
// does not tell, or if its producer's clock is ahead or in the wrong unit.
func (j *judge) oldestAge(w *work) (age time.Duration) {
	for _, p := range w.parts {
		if timestamp.IsPlausible(p.Oldest) {
			age = max(age, j.at.Sub(p.Oldest))
		}
	}
	return age
}

// isOthersBacklog reports whether more messages wait than another program would have on their way through.
func (j *judge) isOthersBacklog(w *work) bool {
	var markers int64
	for _, p := range w.parts {
		markers += min(p.Lag, 1)
	}
	age := j.oldestAge(w)
	isYoung := age != 0 && age < passingThroughOther*time.Second
	isPassing := w.completions != nil && float64(w.lag) <= passingThroughOther**w.completions
	return w.lag > max(markers, longQueue) && !isYoung && !isPassing
}

// othersBacklog goes by the broker alone.
func (j *judge) othersBacklog(w *work) {
	if !j.isOthersBacklog(w) {
		return
	}
	verdict, text := j.trendOf(w)
	if age := j.oldestAge(w); age > 0 {
		text += "; the oldest is " + plain.Span(age) + " old"
	}
	j.WouldHelp.Members = !j.log || len(j.Members) < len(w.parts)
	j.WouldHelp.Partitions = !j.WouldHelp.Members
	j.find(verdict, CauseBacklog, text, onlyTheBrokersView)
}
