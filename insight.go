package weir

import (
	"cmp"
	"slices"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/mask"
	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/sched"
)

// How long a message holds its key up before people are told.
const (
	failingPatience = 5 * time.Second
	waitingPatience = 10 * time.Second // postponed, too early or running
)

// timeoutsShownFor is how long people are told that a job has outlasted the timeout.
const timeoutsShownFor = 10 * time.Minute

const (
	maxCandidates = 1024 // for the list of stuck messages
	maxHot        = 5
	maxExcuseText = 300
)

// excuses remember what has been masked, since that reads the whole body, which is not always at hand.
type excuses struct {
	ofSerial map[int64]member.LastError
	ofTopic  map[string]member.LastError // the last, which outlasts a ghost's claims
}

func (x *excuses) update(troubles []sched.Problem) {
	known := map[int64]member.LastError{}
	for _, t := range troubles {
		text, last := cut(errorText(t.Cause), maxExcuseText), x.ofSerial[t.Serial]
		switch {
		case last.Text == text && last.Masked != mask.All(text):
		case t.Message == nil:
			last = member.LastError{Text: mask.Secrets(text), Masked: mask.All(text)}
		default:
			last = member.LastError{Text: mask.Secrets(text), Masked: mask.Message(text, t.Message)}
		}
		last.Kind = member.KindOf(t.Cause)
		known[t.Serial] = last
	}
	x.ofSerial = known
}

func (e *engine) insight(withDossier bool) (in member.Report) {
	if withDossier {
		in.DebugBundle = e.dossier()
	}
	state := e.member.State()
	if state.HealthError != nil {
		in.HealthError = mask.Secrets(cut(state.HealthError.Error(), maxExcuseText))
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	c := &e.cfg
	in.Settings = member.Settings{
		Order: string(c.Order), Concurrency: e.concurrency(), Rate: cmp.Or(e.plan.Rate, c.Rate), Batch: c.BatchSize, Attempts: c.Attempts,
		OnExhausted: string(c.OnExhausted), Backoff: c.Backoff, Timeout: c.Timeout, DrainTimeout: c.DrainTimeout, MaxWait: c.MaxWait,
		Session: c.SessionTimeout, BufferBytes: c.MaxBufferedBytes, Lease: c.Lease != nil,
	}
	if !e.ordered {
		in.Settings.Order = string(OrderNone)
	}
	troubles := e.sched.Problems()
	e.excuses.update(troubles)
	for _, t := range troubles {
		e.excuses.ofTopic[e.claims[t.Claim].info.Topic] = e.excuses.ofSerial[t.Serial]
	}
	in.Topics, in.Stuck, in.Skipped = e.topicInsights(state.KeptOut), e.stuckMessages(troubles), slices.Clone(e.skipped)
	for _, q := range e.sched.LongestLanes(maxHot) {
		at := e.claims[q.Claim].info
		in.Hot = append(in.Hot, member.HotKey{Topic: at.Topic, Partition: at.Partition, Key: cut(q.Key, maxKeyText), Whole: q.IsPartition, Waiting: q.Size})
	}
	return in
}

// topicInsights takes the reason why the member takes no work at all, if there is one.
func (e *engine) topicInsights(keptOut string) []member.TopicReport {
	topics, running := make([]member.TopicReport, len(e.cfg.Topics)), 0
	claims := e.sched.Stats()
	for _, s := range claims {
		at := e.claims[s.Claim].info
		t := &topics[slices.Index(e.cfg.Topics, at.Topic)]
		if t.Saturated, running = t.Saturated || s.AwaitsWorker, running+s.Running; e.isLog {
			continue
		}
		if t.Buffered == nil {
			t.Buffered = map[int32]int{}
		}
		t.Buffered[at.Partition] = s.Buffered
	}
	for i, topic := range e.cfg.Topics {
		t, s := &topics[i], e.sched.TopicStats(topic)
		t.Topic, t.DeadLetter, t.Outage, t.Faults = topic, e.cfg.deadLetterOf(topic), s.Outage && s.Faults > 0, s.Faults
		_, t.NoReplays = e.lacks.Load(lack{broker.ForReplays, topic})
		if s.Faults > 0 || e.plan.Topics[i].Ghost {
			t.Error = e.excuses.ofTopic[topic]
		}
		if s.Timeouts.Count > 0 && e.now()-s.Timeouts.Last < timeoutsShownFor {
			t.Timeouts = member.Timeouts{Count: s.Timeouts.Count, Longest: s.Timeouts.Longest.Round(time.Millisecond)}
		}
		if s.Limit < s.MaxLimit {
			t.Throttled = s.Limit
		}
		// A queue gives a slow handler only what can start at once, so nothing waits here.
		t.Saturated = t.Saturated || running >= e.concurrency()-e.concurrency()/8
		t.Motion = e.motionOn(topic, claims)
		cause := e.totals.topics[topic].waiting
		if e.cfg.Lease != nil && e.term == nil {
			cause = e.cfg.Lease.Ready()
		}
		away := keptOut
		if away == "" && cause != nil {
			away = cause.Error()
			t.AwayKind = member.KindOf(cause)
		}
		t.Away = mask.Secrets(cut(away, maxExcuseText))
	}
	return topics
}

func (e *engine) stuckMessages(troubles []sched.Problem) (stuck []member.Stuck) {
	now := e.now()
	add := func(t sched.Problem, state member.StuckState) {
		if c := e.claims[t.Claim]; c != nil && len(stuck) < maxCandidates {
			stuck = append(stuck, member.Stuck{
				Topic: c.info.Topic, Partition: c.info.Partition, Offset: t.Offset, Key: cut(t.Key, maxKeyText), ID: cut(t.ID, maxKeyText), Serial: t.Serial,
				State: state, Since: e.epoch.Add(t.Since).UTC(), Attempt: t.Attempt, Behind: t.Behind, Error: e.excuses.ofSerial[t.Serial],
				SingledOut: t.SingledOut,
			})
		}
	}
	for _, t := range troubles {
		switch age := now - t.Since; {
		case t.Unstored:
			add(t, member.Unstored)
		case t.Held:
			add(t, member.Held)
		case t.Outcome == sched.Postponed && age >= waitingPatience:
			add(t, member.Postponed)
		case t.Outcome == sched.NotYet && age >= waitingPatience:
			add(t, member.TooEarly)
		case t.Outcome != sched.Postponed && t.Outcome != sched.NotYet && age >= failingPatience:
			add(t, member.Retrying)
		}
	}

	e.workers.eachRunning(func(one *worker) {
		var usual time.Duration
		if s := e.sched.TopicStats(one.task.claim.info.Topic); s.Jobs > 0 {
			usual = s.Busy / time.Duration(s.Jobs)
		}
		state := member.Running
		switch age := now - one.task.job.Describe(0).Since; {
		case one.task.ctx.isStuck(now):
			state = member.Hung
		case age > e.cfg.Timeout+stuckAfter:
			state = member.Late
		case age <= max(waitingPatience, 10*usual):
			return
		}
		for i := range one.originals.msgs {
			t, m := one.task.job.Describe(i), &one.originals.msgs[i]
			t.Key, t.ID, t.Offset = string(m.Key[:min(len(m.Key), 2*maxKeyText)]), m.ID, m.Offset
			if at := slices.IndexFunc(stuck, func(s member.Stuck) bool { return s.Serial == t.Serial }); at >= 0 {
				stuck[at].State, stuck[at].Attempt = state, t.Attempt
			} else {
				add(t, state)
			}
		}
	})
	slices.SortFunc(stuck, func(a, b member.Stuck) int { return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.Serial, b.Serial)) })
	return mostTelling(stuck)
}

// mostTelling cuts a list of stuck messages, the oldest first, to its limit. Those that are singled
// out stay before all others, so that messages which a handler has put off on purpose cannot hide them.
func mostTelling(stuck []member.Stuck) []member.Stuck {
	for i := len(stuck) - 1; i >= 0 && len(stuck) > member.MaxStuck; i-- {
		if !stuck[i].SingledOut {
			stuck = slices.Delete(stuck, i, i+1)
		}
	}
	return stuck[:min(len(stuck), member.MaxStuck)]
}

// skip also cancels the message's handler, if that is running.
func (e *engine) skip(serial int64) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.stepLocked(sched.Event{Kind: sched.Skip, Serial: serial})
	e.workers.eachRunning(func(one *worker) {
		for i := range one.originals.msgs {
			if one.task.job.Describe(i).Serial == serial {
				one.task.ctx.abort()
			}
		}
	})
}
