package engine

import (
	"maps"
	"slices"
	"time"

	"github.com/weir/weir/internal/base/mask"
	"github.com/weir/weir/internal/engine/logs"
	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/sched"
)

// This file keeps the evidence on how the handler's calls have lately ended, and reports what of it is
// still true. All of it needs the engine's lock.

const (
	// sampleInterval is how often the recent calls are brought up to date, and so how often they change the report.
	sampleInterval = 2 * time.Second

	// Failures are over once there has been none for calmFor, and for so many calls that calmMisses were to be expected.
	calmFor    = 10 * time.Second
	calmMisses = 10

	// rateSpan is how far back the rate of dead letters goes. That of successes, which it is added to, goes as far.
	rateSpan = 10 * time.Second

	// routeShownFor is how long a route counts as down with no new result, beyond any delay that it has asked for.
	routeShownFor = 2 * time.Minute
)

// A callHistory records the calls on one topic.
type callHistory struct {
	// calls and failures count first attempts only, so that the retries of one bad message do not add up to a rate.
	calls, failures int64
	lastFailure     error

	// successes is their count at the last tick, and succeededAt the last tick at which that had risen, or zero.
	successes   int64
	succeededAt sched.Time

	samples []callSample // of the last member.CallsWindow, the oldest first

	recovery

	longest time.Duration           // of the long jobs that have succeeded
	routes  map[string]routeSetback // the last of each route, by name
}

// A callSample is a topic's totals at one time.
type callSample struct {
	member.Calls
	at sched.Time
}

type routeSetback struct {
	err   *member.RouteError
	until sched.Time // when it is too old to go by
}

// recordSetback records the result of a job's item i, which is not Done. h is the history of the message's topic.
// In a merge that may not be the claim's, which keeps the evidence of a recovery.
// now is the time of the step, since a setback's end is compared with the scheduler's record of it.
func (e *Engine) recordSetback(h *callHistory, c *claim, job *sched.Job, i int, now sched.Time) {
	r, started := job.ResultOf(i), job.Describe(i).Since
	recovery := &c.totals.history.recovery
	if r.Outcome == sched.NotYet || r.Scheduled {
		return
	}
	isFailure := r.Outcome != sched.Postponed
	if isFailure && r.DownRoute == 0 && job.Items[i].Attempt == 1 {
		h.calls++
		h.failures++
		h.lastFailure = r.Err
		recovery.addFailedMessage(started)
	}
	if r.NoCause && r.DownRoute != 0 {
		return // the route's service was not called
	}
	recovery.addSetback(job.Items[i].Message, e.cfg.Scheduler.Timeout, started, now)
	recovery.goodStart = max(recovery.goodStart, e.loop.sched.LastSuccessStart(c.topic()))
	if route := member.RouteOf(r.Err); route != nil {
		if h.routes == nil {
			h.routes = map[string]routeSetback{}
		}
		h.routes[route.Route] = routeSetback{route, now + min(r.Delay, sched.MaxDelay) + routeShownFor}
	}
}

// sampleCalls takes a sample of each topic's totals, if one is due. The watchdog calls it at each tick.
func (e *Engine) sampleCalls(now sched.Time) {
	for _, t := range e.totals.topics {
		h := &t.history
		if t.Attempts[sched.Done] > h.successes {
			h.successes = t.Attempts[sched.Done]
			h.succeededAt = now
		}
		if now-h.samples[len(h.samples)-1].at < sampleInterval {
			continue
		}
		h.addSample(callSample{h.totals(&t.TopicCounts), now})
	}
	e.noteRecoveries(now)
	e.announceLastingRelapses(now)
}

// totals returns how all calls on the topic have ended.
func (h *callHistory) totals(counts *TopicCounts) member.Calls {
	totals := member.Calls{Calls: h.calls, Failures: h.failures}
	for reason, n := range counts.DeadLetters {
		if reason != string(sched.ReasonSkipped) { // an operator has asked for those
			totals.DeadLetters += n
		}
	}
	totals.Finished = counts.Attempts[sched.Done] + totals.DeadLetters
	return totals
}

// addSample adds the latest sample. It drops those that are too old, or from before the failures were over.
func (h *callHistory) addSample(latest callSample) {
	h.samples = append(h.samples, latest)
	h.samples = slices.DeleteFunc(h.samples, func(s callSample) bool { return latest.at-s.at > member.CallsWindow })

	calm := slices.IndexFunc(h.samples, func(s callSample) bool { return s.Failures == latest.Failures && s.DeadLetters == latest.DeadLetters })
	before := h.samples[calm].Minus(h.samples[0].Calls)
	since := latest.Minus(h.samples[calm].Calls)
	expected := max(before.FailureRate(), before.DeadLetterRate()) * float64(since.Calls)
	if latest.at-h.samples[calm].at >= calmFor && expected >= calmMisses {
		h.samples = slices.Delete(h.samples, 0, calm)
	}
}

// recent returns what has happened in the time that the samples cover.
func (h *callHistory) recent() member.Calls {
	return h.samples[len(h.samples)-1].Minus(h.samples[0].Calls)
}

// deadLetterRate returns the dead letters a second, over up to rateSpan.
func (h *callHistory) deadLetterRate() float64 {
	last := h.samples[len(h.samples)-1]
	first := h.samples[slices.IndexFunc(h.samples, func(s callSample) bool { return last.at-s.at <= rateSpan })]
	if first.at == last.at {
		return 0
	}
	return float64(last.DeadLetters-first.DeadLetters) / (last.at - first.at).Seconds()
}

// addCalls adds the recent calls to a topic's report, and takes out the failures that are out of date.
func (r *reporter) addCalls(t *member.TopicReport) {
	e := r.engine
	now := e.clock.now()
	h := &e.totals.topics[t.Topic].history
	t.Recent = h.recent()
	t.DeadLetterRate = h.deadLetterRate()
	if t.Recent.Failures > 0 {
		t.LastFailure = maskedError(h.lastFailure)
	}
	if t.FailedMessages > 0 && h.succeededAt != 0 {
		t.SucceededAt = e.clock.wallTime(h.succeededAt).UTC()
	}
	t.LongestJob = h.longest.Round(time.Second)
	for _, name := range slices.Sorted(maps.Keys(h.routes)) {
		if route := h.routes[name]; now < route.until && route.err.IsDown() && len(t.DownRoutes) < member.MaxStuck {
			t.DownRoutes = append(t.DownRoutes, maskedError(route.err))
		}
	}

	e.workers.eachRunning(func(w *worker) { t.Busy = t.Busy || w.task.claim.topic() == t.Topic })
	t.Recovering = t.FailedMessages+t.RateLimited > 0 && h.outlasted && t.Busy
	if t.Recovering {
		t.Probing = e.isProbing(t.Topic)
		t.Outage = false
		t.FailedMessages = 0
		t.RateLimited = 0
		t.Error = member.LastError{}
	}
}

// maskedError returns a handler's error for the report, where its message is not at hand.
func maskedError(err error) member.LastError {
	text := logs.Cut(logs.ErrorText(err), maxReportedError)
	return member.LastError{Text: mask.Secrets(text), Masked: mask.All(text)}.Classified(err)
}

// noteLongJobs notes when each long job began, so that no other job has to be timed. The watchdog calls it at each tick.
func (e *Engine) noteLongJobs(now sched.Time) {
	e.workers.eachRunning(func(w *worker) {
		if started := w.task.job.Describe(0).Since; now-started > waitingPatience/2 {
			e.totals.longJobs[w.task.job] = started
		}
	})
}

// endLongJobs learns from the long ones among finished jobs how long a job may take and still succeed.
func (e *Engine) endLongJobs(jobs []*sched.Job) {
	for _, job := range jobs {
		started, isLong := e.totals.longJobs[job]
		delete(e.totals.longJobs, job)
		if c := e.claims.byID[job.Claim]; isLong && c != nil && job.ResultOf(0).Outcome == sched.Done {
			h := &c.totals.history
			h.longest = max(h.longest, e.clock.now()-started)
			if job.Describe(0).Retried && started >= h.setbacks.at { // it may not have outlasted setbacks that were slow
				h.endFailures(e.clock.now(), &c.totals.TopicCounts)
			}
		}
	}
}
