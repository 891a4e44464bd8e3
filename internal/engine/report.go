package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/mask"
	"github.com/weir/weir/internal/engine/bundle"
	"github.com/weir/weir/internal/engine/logs"
	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/parking"
	"github.com/weir/weir/internal/sched"
)

// These are how long a message must be unfinished before it is reported as stuck.
const (
	failingPatience = 5 * time.Second
	waitingPatience = 10 * time.Second // postponed, too early or running
)

// timeoutsShownFor is how long it is reported that a job has outlasted the timeout.
const timeoutsShownFor = 10 * time.Minute

const (
	maxStuckCandidates = 1024
	maxHotKeys         = 5
	maxReportedError   = 300 // bytes
)

// A reporter makes the member's report, which "weir status" and the dashboard show. Its methods,
// other than report, need the engine's lock.
type reporter struct {
	engine *Engine
	recent *bundle.RecentLog

	// These keep the errors that have been masked, since masking reads the whole body, which is not always at hand.
	errorOfSerial map[int64]member.LastError
	errorOfTopic  map[string]member.LastError // the last one, which outlasts a ghost's claims

	skipped []int64 // the serials of the last few messages that were skipped

	// hot is kept for as long as the census that it was found with, since finding it also looks at every parked key.
	hot       []member.HotKey
	hotCensus sched.Time
}

func newReporter(e *Engine, recent *bundle.RecentLog) reporter {
	return reporter{engine: e, recent: recent, errorOfTopic: map[string]member.LastError{}}
}

// addSkipped records that a skipped message has become a dead letter.
func (r *reporter) addSkipped(serial int64) {
	old := max(0, len(r.skipped)-member.MaxStuck)
	r.skipped = append(r.skipped[old:], serial)
}

// report returns the member's report at this moment.
func (r *reporter) report(withDebugBundle bool) member.Report {
	e := r.engine
	var report member.Report
	if withDebugBundle {
		report.DebugBundle = bundle.Pack(r.recent)
	}
	state := e.membership.member.State()
	if state.HealthError != nil {
		report.HealthError = mask.Secrets(logs.Cut(state.HealthError.Error(), maxReportedError))
	}

	if cause := e.intake.tenantError.Load(); cause != nil && !e.intake.tenantFound.Load() {
		text := logs.Cut(*cause, maxReportedError)
		report.NoTenant = member.LastError{Text: mask.Secrets(text), Masked: mask.All(text)}
	}

	e.mu.Lock()
	defer e.mu.Unlock()
	e.watchdog.freeze.observe(e.clock.now())
	outlasting, _ := e.outlastingRetries(e.clock.now())
	problems := r.withoutOutdated(e.loop.sched.Problems(), outlasting)
	r.updateErrors(problems)
	report.Settings = r.settings()
	claims := e.loop.sched.Stats()
	report.Topics = r.topics(state.KeptOut, claims)
	report.Stuck, report.MoreStuck = trimStuck(r.stuckMessages(problems, outlasting))
	report.Parked = r.parkedKeys(claims)
	if c := e.parkedCensus(claims); c.keys == 0 || c.at != r.hotCensus {
		r.hot = r.hotKeys()
		r.hotCensus = c.at
	}
	report.Hot = r.hot
	report.Skipped = slices.Clone(r.skipped)
	return report
}

// settings returns the settings in force.
func (r *reporter) settings() member.Settings {
	e := r.engine
	s, sub := &e.cfg.Scheduler, &e.cfg.Subscription
	settings := member.Settings{
		Order: string(e.cfg.Order), Concurrency: e.membership.concurrency(), Rate: e.membership.rate(), Batch: s.BatchSize, BatchWait: s.BatchWait,
		Attempts: s.Attempts, OnExhausted: "dead-letter", Backoff: s.Backoff, Timeout: s.Timeout, MaxWait: s.MaxWait,
		DrainTimeout: sub.DrainTimeout, Session: sub.SessionTimeout, BufferBytes: s.MaxBytes, Lease: e.cfg.Lease != nil,
		MaxBackoff: s.MaxBackoff, NoParking: s.NoParking, Tenants: s.Tenants, Filters: e.cfg.Filter != nil, Key: e.cfg.KeySpec, ID: e.cfg.IDSpec,
		Decodes: e.cfg.Decoder != nil,
	}
	if !sub.Ordered {
		settings.Order = string(orderNone)
	}
	if s.Hold {
		settings.OnExhausted = "hold"
	}
	return settings
}

// updateErrors masks the errors of the present problems, and forgets those of other messages.
func (r *reporter) updateErrors(problems []sched.Problem) {
	known := map[int64]member.LastError{}
	for _, p := range problems {
		text := logs.Cut(logs.ErrorText(p.Cause), maxReportedError)
		last := r.errorOfSerial[p.Serial]
		switch {
		case last.Text == text && last.Masked != mask.All(text):
			// It has been masked by its message's body already.
		case p.Message == nil:
			last = member.LastError{Text: mask.Secrets(text), Masked: mask.All(text)}
		default:
			last = member.LastError{Text: mask.Secrets(text), Masked: mask.Message(text, p.Message)}
		}
		last = last.Classified(p.Cause)
		known[p.Serial] = last
		r.errorOfTopic[r.engine.claims.byID[p.Claim].topic()] = last
	}
	r.errorOfSerial = known
}

// hotKeys returns the keys with the most buffered messages.
func (r *reporter) hotKeys() (hot []member.HotKey) {
	for _, l := range r.engine.loop.sched.LongestLanes(maxHotKeys) {
		info := r.engine.claims.byID[l.Claim].info
		hot = append(hot, member.HotKey{
			Topic: info.Topic, Partition: info.Partition, Key: logs.Key(l.Key), Whole: l.IsPartition, Waiting: l.Size, Fails: l.Fails,
		})
	}
	return hot
}

// topics reports on each topic. keptOut is the reason why the member takes no work at all, if there is one.
func (r *reporter) topics(keptOut string, claims []sched.ClaimStats) []member.TopicReport {
	e := r.engine
	topics := make([]member.TopicReport, len(e.cfg.Topics))
	for i, topic := range e.cfg.Topics {
		topics[i] = r.topic(i, keptOut)
		r.addCalls(&topics[i])
		topics[i].Motion = e.motionOn(topic, claims)
		topics[i].Parking = r.parkingOn(topic, claims)
		topics[i].Screening = r.screeningOn(topic)
	}

	running := 0
	for _, s := range claims {
		running += s.Running
		info := e.claims.byID[s.Claim].info
		t := &topics[slices.Index(e.cfg.Topics, e.cfg.countedAs(info.Topic))]
		t.Saturated = t.Saturated || s.AwaitsWorker
		if e.claims.byID[s.Claim].awaitsSchedule(&s, e.clock.now()) {
			t.Scheduled += unparked(&s)
		}
		if !e.cfg.isLog() {
			if t.Buffered == nil {
				t.Buffered = map[int32]int{}
			}
			t.Buffered[info.Partition] = int(unparked(&s))
		}
	}
	// Nearly all workers being busy counts too. A queue gives a slow handler only what can start at once, so nothing waits here.
	if concurrency := e.membership.concurrency(); running >= concurrency-concurrency/8 {
		for i := range topics {
			topics[i].Saturated = true
		}
	}
	return topics
}

// topic returns the part of the report on topic i that does not depend on its claims.
func (r *reporter) topic(i int, keptOut string) member.TopicReport {
	e := r.engine
	name := e.cfg.Topics[i]
	s := e.topicStats(name)
	t := member.TopicReport{
		Topic: name, DeadLetter: e.cfg.DeadLetterOf(name), Outage: s.Outage && s.Faults > 0, FailedMessages: s.Faults,
		NoReplays: e.permissions.IsMissing(broker.ForReplays, name), Refusals: e.totals.topics[name].refusals.rate(e.clock.now()),
	}
	t.NeverSucceeded = s.Successes == 0
	t.Relapsing = s.Relapsing && t.Refusals == 0
	if pattern := e.cfg.Subscription.Pattern; pattern != nil {
		t.DeadLetter = pattern.DeadLetter
	}
	if e.totals.topics[name].lastThrottled && s.Faults == 0 {
		t.RateLimited = s.SetBack
	}
	if s.Faults > 0 || t.Relapsing || t.RateLimited > 0 || e.membership.plan.Topics[i].Ghost {
		t.Error = r.errorOfTopic[name]
	}
	if s.Timeouts.Count > 0 && e.clock.now()-s.Timeouts.Last < timeoutsShownFor {
		t.Timeouts = member.Timeouts{Count: s.Timeouts.Count, Longest: s.Timeouts.Longest.Round(time.Millisecond)}
	}
	if s.Limit < s.MaxLimit {
		t.Throttled = s.Limit
	}

	cause := e.totals.topics[name].waiting
	if e.leader.standsBy() {
		cause = e.cfg.Lease.Ready()
	}
	away := keptOut
	if away == "" && cause != nil {
		away = cause.Error()
		t.NotReadyKind = member.KindOf(cause)
	}
	t.NotReady = mask.Secrets(logs.Cut(away, maxReportedError))
	return t
}

// stuckMessages returns the messages that have waited or run for too long, the oldest first.
// outlasting has the serials of those whose running attempt has outlasted their errors.
func (r *reporter) stuckMessages(problems []sched.Problem, outlasting map[int64]bool) (stuck []member.Stuck) {
	e := r.engine
	now := e.clock.now()
	add := func(p sched.Problem, state member.StuckState, started time.Time) {
		c := e.claims.byID[p.Claim]
		if c == nil || len(stuck) >= maxStuckCandidates {
			return
		}
		s := member.Stuck{
			Topic: c.info.Topic, Partition: c.info.Partition, Offset: p.Offset, Serial: p.Serial,
			Key: logs.Key(p.Key), ID: logs.Key(p.ID),
			State: state, Since: e.clock.wallTime(p.Since).UTC(), Attempt: p.Attempt, Error: r.errorOfSerial[p.Serial],
			Behind: p.Behind, SingledOut: p.SingledOut, Unordered: p.Unordered,
			Name: []byte(p.Key), Tenant: logs.Key(p.Tenant.String()), Parked: p.Parked, Stopped: p.Stopped,
			Started: started, Outlasted: outlasting[p.Serial],
		}
		if p.Topic != c.info.Topic {
			s.MessageTopic = p.Topic
		}
		if p.Unordered {
			s.Name = []byte(p.ID[:min(len(p.ID), parking.MaxName)])
		}
		if p.Due != 0 {
			s.Due = e.clock.wallTime(p.Due).UTC()
		}
		stuck = append(stuck, s)
	}
	for _, p := range problems {
		if state, isStuck := r.stateOfProblem(&p, now); isStuck {
			add(p, state, time.Time{})
		}
	}
	e.workers.eachRunning(func(w *worker) {
		state, isStuck := r.stateOfTask(&w.task, now)
		for i := range w.originals.msgs {
			p := w.task.job.Describe(i)
			if !isStuck && !p.Retried {
				continue
			}
			started := e.clock.wallTime(p.Since).UTC()
			isLongRetry := p.Retried && now-p.Since > outlastBy
			// A message that has failed before may be listed already.
			if at := slices.IndexFunc(stuck, func(s member.Stuck) bool { return s.Serial == p.Serial }); at >= 0 {
				s := &stuck[at]
				s.Started = started
				if isStuck || isLongRetry && s.State == member.Retrying {
					s.State = state
					s.Attempt = p.Attempt
				}
				continue
			}
			// People look for a message that was stuck a moment ago, however usual its job is.
			isSought := isLongRetry && (p.Parked || now-p.Since > waitingPatience)
			if !isStuck && !isSought {
				continue
			}
			m := &w.originals.msgs[i]
			p.Key = string(m.Key[:min(len(m.Key), parking.MaxName)])
			p.ID = m.ID
			p.Topic = m.Topic
			p.Offset = m.Offset
			add(p, state, started)
		}
	})
	slices.SortFunc(stuck, func(a, b member.Stuck) int { return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.Serial, b.Serial)) })
	return stuck
}

// stateOfProblem returns the way in which a message that has not succeeded is stuck, if it is.
func (r *reporter) stateOfProblem(p *sched.Problem, now sched.Time) (state member.StuckState, isStuck bool) {
	age := now - p.Since
	switch {
	case p.Unstored:
		return member.Unstored, true
	case p.Held:
		return member.Held, true
	case p.Outcome == sched.Postponed:
		return member.Postponed, age >= waitingPatience
	case p.Outcome == sched.NotYet:
		return member.TooEarly, age >= waitingPatience
	default:
		if errors.Is(p.Cause, context.DeadlineExceeded) { // The age counts from its first failure, and it may have hung for long before that.
			age += slices.Max(r.engine.claims.byID[p.Claim].totals.history.setbacks.took[:])
		}
		return member.Retrying, age >= failingPatience
	}
}

// stateOfTask returns the way in which a running job is stuck, if it is. Within its timeout,
// it must have taken ten times as long as its topic's jobs usually do.
func (r *reporter) stateOfTask(t *task, now sched.Time) (state member.StuckState, isStuck bool) {
	started := t.job.Describe(0).Since
	now = r.engine.watchdog.freeze.discount(started, now)
	age := now - started
	switch {
	case t.ctx.isStuck(now):
		return member.Hung, true
	case age > r.engine.cfg.Scheduler.Timeout+stuckAfter:
		return member.Late, true
	}
	var usual time.Duration
	if s := r.engine.loop.sched.TopicStats(t.claim.topic()); s.Jobs > 0 {
		usual = s.Busy / time.Duration(s.Jobs)
	}
	return member.Running, age > max(waitingPatience, 10*usual)
}

// trimStuck cuts a list of stuck messages, the oldest first, to its limit. Jobs that only run long go first, and it counts
// the others that go. Those that are singled out go last, so that messages which a handler has put off on purpose cannot hide them.
func trimStuck(stuck []member.Stuck) (kept []member.Stuck, more int) {
	stuck = dropNewest(stuck, func(s *member.Stuck) bool {
		return (s.State == member.Running || s.State == member.Late) && s.Error.Text == ""
	})
	more = max(0, len(stuck)-member.MaxStuck)
	stuck = dropNewest(stuck, func(s *member.Stuck) bool { return !s.SingledOut })
	return stuck[:min(len(stuck), member.MaxStuck)], more
}

// dropNewest takes out messages that may go, from the end of the list, until that is within its limit.
func dropNewest(stuck []member.Stuck, mayGo func(*member.Stuck) bool) []member.Stuck {
	for i := len(stuck) - 1; i >= 0 && len(stuck) > member.MaxStuck; i-- {
		if mayGo(&stuck[i]) {
			stuck = slices.Delete(stuck, i, i+1)
		}
	}
	return stuck
}
