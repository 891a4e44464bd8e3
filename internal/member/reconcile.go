package member

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"time"

	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/member/feed"
)

// state is what a member keeps from one reconcile to the next.
type state struct {
	topics []topicState // in the order of Config.Topics
	plan   Plan         // the last that the engine was given

	ready      bool // the driver can consume at least one topic
	readySince time.Time

	// These are the two checks of a starting member; see admit.go.
	admitted        bool
	keptOut         string // why it is not admitted, if it has a reason
	commandWaitOver bool
	commandsErr     error // why the stored commands cannot be read, while it waits for them

	measuredAt time.Time
	load       float64
	damper     damper

	rolledBackEpoch string     // of the last canary that failed
	loggedMode      fleet.Mode // the last that the log has told of
}

// topicState is the part of state that is about one topic.
type topicState struct {
	ghost  ghostState
	detail topicDetail // for the next heartbeat

	wantedShards int // by its last quota

	successes, failures int64 // at the last reconcile
	cannotScreen        bool  // likewise
	succeededAt         time.Time
	measured            TopicWork                  // at the last measurement
	lastHad             map[fleet.Status]time.Time // when the member last had each status
}

// reconcileLoop reconciles four times in each interval, and at once when another loop has news.
func (m *Member) reconcileLoop(ctx context.Context) {
	for {
		wait := m.beatInterval() / 4
		if !m.state.admitted {
			wait /= 5 // so that a start is not held up
		}
		select {
		case <-time.After(wait):
		case <-m.reconcileNow:
		case <-ctx.Done():
			return
		}
		m.reconcile(time.Now())
	}
}

// reconcile turns all that the member knows into a Plan for its engine, and into its next heartbeat.
// It calls the engine without m.mu, since the engine calls State.
func (m *Member) reconcile(now time.Time) {
	s := &m.state
	work := m.cfg.Work()
	measurementDue := now.Sub(s.measuredAt) >= m.cfg.Interval*9/10
	var load float64
	if measurementDue {
		load = m.cfg.Load()
	}

	m.mu.Lock()
	summary := cmp.Or(m.recentSummary(now), &fleet.Summary{LowestLoad: 1})
	if measurementDue {
		m.measure(now, &work, load, summary)
	}
	ready := slices.ContainsFunc(work.Topics, func(t TopicWork) bool { return t.Ready })
	if ready && !s.ready {
		s.readySince = now
	}
	s.ready = ready
	admitNow := !s.admitted && m.mayJoin(now, summary)
	if admitNow {
		s.admitted = true
	}

	plan := m.makePlan(now, &work, summary)
	planChanged := !reflect.DeepEqual(plan, s.plan)
	previous := m.beat.detail
	m.prepareHeartbeat(&work, &plan)
	hasNews := isNews(previous, m.beat.detail) || previous.Command != m.beat.detail.Command
	if m.rate != nil {
		hasNews = hasNews || m.rate.detail.differsMuchFrom(m.rate.feed.lastSent())
	}
	if planChanged {
		m.logChanges(&s.plan, &plan)
	}
	s.plan = plan
	m.mu.Unlock()

	if planChanged {
		m.cfg.Steer(plan)
	}
	if hasNews {
		pause.Nudge(m.beatNow)
	}
	if admitNow {
		close(m.admitted)
	}
}

// measure updates each topic's rates, the member's load and its weight. It runs about once in each
// interval, and needs m.mu. load is the result of Config.Load.
func (m *Member) measure(now time.Time, work *Work, load float64, summary *fleet.Summary) {
	s := &m.state
	elapsed := now.Sub(s.measuredAt)
	s.measuredAt = now
	latencyLoad := 0.0
	for i, w := range work.Topics {
		t := &s.topics[i]
		finishedJobs := w.Jobs > t.measured.Jobs
		t.measure(w, elapsed)
		if finishedJobs {
			latencyLoad = max(latencyLoad, loadOfLatency(t.detail.LatencyMS, summary.Topics[m.cfg.Topics[i]].LatencyMS))
		}
	}
	if !(load >= 0) { // which also catches NaN
		load = latencyLoad
	}
	s.load = round(min(1, load))

	before := s.damper.factor()
	s.damper.update(s.load, summary.LowestLoad)
	if s.damper.factor() != before {
		m.log.Info("the weight follows the load: a member asks for less work while it is overloaded", "weight", m.weight(), "load", s.load)
	}
}

// These are about how many results the moving averages of a topic look back over.
const (
	errorsWindow  = 20
	latencyWindow = 10
)

// measure updates a topic's rates from what the engine has done in the time since the last measurement.
func (t *topicState) measure(w TopicWork, elapsed time.Duration) {
	successes := float64(w.Successes - t.measured.Successes)
	failures := float64(w.Failures - t.measured.Failures)
	jobs := float64(w.Jobs - t.measured.Jobs)
	busy := w.Busy - t.measured.Busy
	ofOthers := float64(w.OfOtherTopics - t.measured.OfOtherTopics)
	t.measured = w

	d := &t.detail
	d.Rate = round(max(0, successes-ofOthers) / elapsed.Seconds())
	d.Busy = round(busy.Seconds() / elapsed.Seconds())
	if results := successes + failures; results > 0 {
		d.Errors = movingAverage(d.Errors, failures/results, results, errorsWindow)
	}
	if jobs > 0 {
		latency := busy.Seconds() * 1000 / jobs
		d.LatencyMS = movingAverage(cmp.Or(d.LatencyMS, latency), latency, jobs, latencyWindow)
	}
}

// movingAverage moves an average that stands for window results towards the mean of n new ones.
func movingAverage(average, mean, n, window float64) float64 {
	return round(average + (mean-average)*n/(n+window))
}

// weight returns the weight that was set, less any reduction for overload. It needs m.mu.
func (m *Member) weight() float64 {
	return max(fleet.MinWeight, round(cmp.Or(m.commands.weight, m.cfg.Weight)*m.state.damper.factor()))
}

// statusPrecedence decides which topic's status stands for the whole member: the one that comes first here.
var statusPrecedence = []fleet.Status{
	fleet.Stopping, fleet.Ghost, fleet.Failing, fleet.RolledBack, fleet.Drained, fleet.Paused, fleet.Working, fleet.Starting, fleet.Idle,
}

// prepareHeartbeat fills in the next heartbeat, but for its number and time. It needs m.mu.
func (m *Member) prepareHeartbeat(work *Work, plan *Plan) {
	d := detail{
		Format:     feed.Format,
		Seq:        m.beat.detail.Seq,
		IntervalMS: m.cfg.Interval.Milliseconds(),
		Weight:     m.weight(),
		Workers:    work.Concurrency,
		Command:    m.commands.seq,
		Standby:    work.Standby,
		Canary:     m.cfg.Canary,
		HasCanary:  work.HasCanary,
		Parks:      true,
		Survivors:  work.Survivors,
		Topics:     map[string]topicDetail{},
	}
	if m.rate != nil {
		d.Rate = m.rate.detail
	}
	if plan.RolledBack {
		d.RolledBack = plan.Epoch
	}
	rank := len(statusPrecedence) - 1
	for i, w := range work.Topics {
		t := &m.state.topics[i]
		t.detail.Tried = t.ghost.madeTestHandover()
		t.detail.Claims = w.Claims
		t.detail.Shards = w.Shards
		t.detail.Waiting = w.Waiting
		t.detail.Buffered = w.Buffered
		t.detail.Parked = w.Parked
		t.detail.ParkedWaiting = w.ParkedWaiting
		t.detail.Spare = w.Spare
		d.Topics[m.cfg.Topics[i]] = t.detail
		rank = min(rank, slices.Index(statusPrecedence, t.detail.Status))
	}
	m.beat.Status = statusPrecedence[rank]
	m.beat.Load = m.state.load
	m.beat.detail = d
}

var modeMessages = map[fleet.Mode]string{
	fleet.Run:   "resumed by command",
	fleet.Pause: "paused by command: this member keeps its claims and starts no message; run weir resume to go on",
	fleet.Drain: "drained by command: this member finishes what runs and hands its claims back; run weir resume to go on",
}

// logChanges logs what people should know of a change of plan. It needs m.mu.
func (m *Member) logChanges(old, plan *Plan) {
	if mode := cmp.Or(m.commands.mode, fleet.Run); mode != cmp.Or(m.state.loggedMode, fleet.Run) {
		m.state.loggedMode = mode
		m.log.Warn(modeMessages[mode])
	}
	if old.Rate != plan.Rate || old.Concurrency != plan.Concurrency {
		m.log.Info("limits set by command; zero means this member's own setting", "rate", plan.Rate, "concurrency", plan.Concurrency)
	}
	if plan.NoParking && !old.NoParking {
		m.log.Warn("a member of an older version is in the group and knows nothing of parked keys, so no more keys are parked until it has left")
	} else if old.NoParking && !plan.NoParking {
		m.log.Info("every member knows of parked keys now")
	}
	for i := range old.Topics {
		if old.Topics[i].Ghost != plan.Topics[i].Ghost {
			m.logGhost(m.cfg.Topics[i], &m.state.topics[i])
		}
	}
}

// logGhost logs that the member has handed a topic back, or takes it again.
func (m *Member) logGhost(topic string, t *topicState) {
	g := &t.ghost
	switch {
	case !g.isAway():
		m.log.Info("taking work again", "topic", topic)
	case g.phase == awayUnhealthy:
		m.log.Error("ghost: this member is not healthy, so it hands its work back until it is", "topic", topic)
	case t.cannotScreen:
		m.log.Error("ghost: this member cannot decode or filter its messages and a peer may, so it hands its work back; check its --schema-registry and filter",
			"topic", topic, "retry_in", g.coolOff)
	case g.madeTestHandover():
		m.log.Error("nothing succeeds here, so this member hands over once, to find out whether the handler fails on another member too", "topic", topic)
	default:
		m.log.Error("ghost: the handler fails here and succeeds elsewhere, so this member hands its work back; check its handler and host",
			"topic", topic, "retry_in", g.coolOff)
	}
}
