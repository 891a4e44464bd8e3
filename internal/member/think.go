package member

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"time"

	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/base/pause"
)

// A mind is what a member remembers between two thoughts.
type mind struct {
	topics     []topicMind
	damper     damper
	load       float64
	measured   time.Time
	rolledBack string
	plan       Plan
	mode       fleet.Mode
	admitted   bool
	unwaiting  bool // for the stored commands
	ready      bool
	readySince time.Time

	// commandsErr says why the stored commands cannot be read, while the member waits for them.
	commandsErr error
}

type topicMind struct {
	standing
	successes int64
	failures  int64
	lastGood  time.Time
	sample    TopicWork // at the last measurement
	report    report
	said      map[fleet.Status]time.Time // when it last had each
}

func (m *Member) thinkLoop(ctx context.Context) {
	for {
		wait := m.cfg.Interval / 4
		if !m.mind.admitted {
			wait /= 5
		}
		select {
		case <-time.After(wait):
		case <-m.rethink:
		case <-ctx.Done():
			return
		}
		m.think(time.Now())
	}
}

// think turns all that the member knows into its plan and its next heartbeat.
func (m *Member) think(now time.Time) {
	work := m.cfg.Work()
	load, measuring := 0.0, now.Sub(m.mind.measured) >= m.cfg.Interval*9/10
	if measuring {
		load = m.cfg.Load()
	}

	m.mu.Lock()
	summary := cmp.Or(m.summary(now), &fleet.Summary{LowestLoad: 1})
	if measuring {
		m.measure(now, &work, load, summary)
	}
	ready := slices.ContainsFunc(work.Topics, func(t TopicWork) bool { return t.Ready })
	if ready && !m.mind.ready {
		m.mind.readySince = now
	}
	m.mind.ready = ready
	admit := !m.mind.admitted && m.mayJoin(now, summary)
	m.mind.admitted = m.mind.admitted || admit

	plan, was := m.makePlan(now, &work, summary), m.beat.detail
	m.describe(&work, &plan)
	news := matters(was, m.beat.detail) || was.Command != m.beat.detail.Command
	changed := !reflect.DeepEqual(plan, m.mind.plan)
	if changed {
		m.announce(&m.mind.plan, &plan)
	}
	m.mind.plan = plan
	m.mu.Unlock()

	if changed {
		m.cfg.Steer(plan)
	}
	if news {
		pause.Nudge(m.beatNow)
	}
	if admit {
		close(m.admitted)
	}
}

func (m *Member) measure(now time.Time, work *Work, load float64, summary *fleet.Summary) {
	elapsed, slowness := now.Sub(m.mind.measured), 0.0
	m.mind.measured = now
	for i, w := range work.Topics {
		t := &m.mind.topics[i]
		r := &t.report
		successes, failures := float64(w.Successes-t.sample.Successes), float64(w.Failures-t.sample.Failures)
		jobs, busy := float64(w.Jobs-t.sample.Jobs), w.Busy-t.sample.Busy
		t.sample = w
		r.Rate, r.Busy = round(successes/elapsed.Seconds()), round(busy.Seconds()/elapsed.Seconds())
		if n := successes + failures; n > 0 {
			r.Errors = round(r.Errors + (failures/n-r.Errors)*n/(n+20))
		}
		if jobs > 0 {
			latency := busy.Seconds() * 1000 / jobs
			r.LatencyMS = round(cmp.Or(r.LatencyMS, latency) + (latency-cmp.Or(r.LatencyMS, latency))*jobs/(jobs+10))
			slowness = max(slowness, loadOfLatency(r.LatencyMS, summary.Topics[m.cfg.Topics[i]].LatencyMS))
		}
	}
	if !(load >= 0) {
		load = slowness
	}
	m.mind.load = round(min(1, load))

	factor := m.mind.damper.factor()
	if m.mind.damper.update(m.mind.load, summary.LowestLoad); factor != m.mind.damper.factor() {
		m.log.Info("the weight follows the load", "weight", m.weight(), "load", m.mind.load)
	}
}

func (m *Member) weight() float64 {
	return max(fleet.MinWeight, round(cmp.Or(m.orders.weight, m.cfg.Weight)*m.mind.damper.factor()))
}

// describe makes the next heartbeat.
func (m *Member) describe(work *Work, plan *Plan) {
	d := detail{
		Format: format, Seq: m.beat.detail.Seq, IntervalMS: m.cfg.Interval.Milliseconds(), Weight: m.weight(), Workers: work.Concurrency,
		Command: m.orders.seq, Standby: work.Standby, Canary: m.cfg.Canary, HasCanary: work.HasCanary, Topics: map[string]report{},
	}
	if plan.RolledBack {
		d.RolledBack = plan.Epoch
	}
	rank := len(statuses) - 1
	for i, w := range work.Topics {
		t := &m.mind.topics[i]
		r := &t.report
		r.Shards = w.Shards
		r.Tried, r.Claims, r.Waiting, r.Buffered, r.Spare = t.tried(), w.Claims, w.Waiting, w.Buffered, w.Spare
		d.Topics[m.cfg.Topics[i]], rank = *r, min(rank, slices.Index(statuses, r.Status))
	}
	m.beat.Status, m.beat.Load, m.beat.detail = statuses[rank], m.mind.load, d
}

// announce logs what people should know of a change of plan.
func (m *Member) announce(was, is *Plan) {
	if mode := cmp.Or(m.orders.mode, fleet.Run); mode != cmp.Or(m.mind.mode, fleet.Run) {
		m.mind.mode = mode
		m.log.Warn(map[fleet.Mode]string{
			fleet.Run: "resumed by command", fleet.Pause: "paused by command, until weir resume", fleet.Drain: "drained by command, until weir resume",
		}[mode])
	}
	if was.Rate != is.Rate || was.Concurrency != is.Concurrency {
		m.log.Info("limits set by command; zero is this member's own", "rate", is.Rate, "concurrency", is.Concurrency)
	}
	for i, p := range is.Topics {
		switch t, topic := &m.mind.topics[i], m.cfg.Topics[i]; {
		case was.Topics == nil || was.Topics[i].Ghost == p.Ghost:
		case !p.Ghost:
			m.log.Info("taking work again", "topic", topic)
		case t.forHealth:
			m.log.Error("ghost: this member is not healthy, so it hands its work back until it is", "topic", topic)
		case t.tried():
			m.log.Error("nothing succeeds here, so this member hands over once, to find out whether it is the only one", "topic", topic)
		default:
			m.log.Error("ghost: the handler fails here and succeeds elsewhere, so this member hands its work back", "topic", topic, "retry_in", t.coolOff)
		}
	}
}
