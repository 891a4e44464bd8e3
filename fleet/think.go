package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"reflect"
	"slices"
	"time"

	"github.com/weir/weir/broker"
)

// These count intervals.
const (
	// workingFor is how long a success makes a member Working.
	workingFor = 2

	// echoTime is how long what a member has said may stay in summaries.
	echoTime = 3

	// commandPatience is how long work waits for the stored commands, once the
	// broker is there and has not refused them.
	commandPatience = 20
)

// A mind is what a member remembers between two thoughts.
type mind struct {
	topics     []topicMind
	damper     damper
	load       float64
	measured   time.Time
	rolledBack string
	plan       Plan
	mode       Mode
	admitted   bool
	unwaiting  bool // for the stored commands
	ready      bool
	readySince time.Time
}

type topicMind struct {
	standing
	successes int64
	failures  int64
	lastGood  time.Time
	sample    TopicWork // at the last measurement
	report    report
	said      map[Status]time.Time // when it last had each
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
	summary := cmp.Or(m.summary(now), &Summary{LowestLoad: 1})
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
		nudge(m.beatNow)
	}
	if admit {
		close(m.admitted)
	}
}

func (m *Member) measure(now time.Time, work *Work, load float64, summary *Summary) {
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
	return max(MinWeight, round(cmp.Or(m.orders.weight, m.cfg.Weight)*m.mind.damper.factor()))
}

// mayJoin gives a starting member a moment to learn that it should stay out.
func (m *Member) mayJoin(now time.Time, summary *Summary) bool {
	age := now.Sub(m.started)
	if m.control != nil && age < misses*m.cfg.Interval {
		l := m.links[beating]
		answerDue := l == nil || l.err == nil && m.view.summary == nil && now.Sub(l.since) < m.cfg.Interval/4
		if !m.checked || m.links[obeying] == nil || m.links[listening] == nil || answerDue && !m.cfg.Broker.Traits().InProcess {
			return false
		}
	}
	covered := !slices.ContainsFunc(m.cfg.Topics, func(topic string) bool { return summary.Topics[topic].Working+summary.Topics[topic].Idle == 0 })
	why := ""
	if restarts, ok := summary.Restarting[slotOf(m.id, m.host)]; covered && ok && age < restarts.wait(m.started) {
		why = fmt.Sprintf("this service keeps restarting on this host, so it joins once it has run for %v", restarts.wait(m.started).Round(time.Second))
	} else if covered && m.sickness != nil {
		why = "the health check fails, so it joins once that passes"
	}
	if why != "" && m.keptOut == "" {
		m.log.Warn("leaving the work to the other members: " + why)
	}
	m.keptOut = why
	return why == ""
}

// awaitsCommands keeps a member that joins a paused group from starting anything.
func (m *Member) awaitsCommands(now time.Time) bool {
	mind, l := &m.mind, m.links[obeying]
	refused := l != nil && (errors.Is(l.err, broker.ErrDenied) || l.err != nil && mind.ready && l.tried.After(mind.readySince))
	overdue := mind.ready && now.Sub(mind.readySince) > commandPatience*m.cfg.Interval
	mind.unwaiting = mind.unwaiting || m.control == nil || m.informed || refused || overdue
	return !mind.unwaiting
}

func (m *Member) makePlan(now time.Time, work *Work, summary *Summary) Plan {
	o := &m.orders
	plan := Plan{
		Paused: m.awaitsCommands(now) || o.mode == Pause, Rate: o.rate, Concurrency: o.concurrency, Canary: o.canary,
		Epoch: fmt.Sprintf("%08x", crc32.ChecksumIEEE(fmt.Append(nil, o.canarySeq, m.cfg.Canary, m.cfg.Version))),
	}
	if work.CanaryFailed == plan.Epoch || slices.Contains(summary.RolledBack, plan.Epoch) {
		m.mind.rolledBack = plan.Epoch
	}
	plan.RolledBack = m.mind.rolledBack == plan.Epoch
	if m.cfg.Canary {
		plan.Stable = summary.Topics[m.cfg.Topics[0]]
	}
	drained := o.mode == Drain || m.cfg.Canary && (plan.RolledBack || o.canary.Off)

	for i, w := range work.Topics {
		t, group := &m.mind.topics[i], summary.Topics[m.cfg.Topics[i]]
		sym := symptoms{faults: w.Faults, running: w.Running, withheld: w.Withheld, sick: m.sickness != nil || work.Stuck}
		if sym.succeeded, t.successes = w.Successes > t.successes, w.Successes; sym.succeeded {
			t.lastGood = now
		}
		sym.failed, t.failures = w.Failures > t.failures, w.Failures
		others := m.othersOf(t, group, now)
		others.company = summary.Alive > 1 || summary.Alive == 0 && m.control != nil && m.allLinksUp() && !m.cfg.Broker.Traits().InProcess
		if resting := plan.Paused || drained || !m.mind.admitted; !resting || t.away {
			t.update(now, sym, others, m.cfg.GhostAfter)
		} else {
			t.failingSince = time.Time{}
		}

		p := TopicPlan{Part: 1, Ghost: t.away, Guard: t.guard(now, sym, others, m.cfg.GhostAfter), Share: broker.Share{Turns: 1, Canary: group.Canaries > 0}}
		if !t.away && !drained {
			p.Share.Weight = m.weight()
		}
		m.divide(&p, group)
		plan.Topics = append(plan.Topics, p)

		switch r := &t.report; {
		case work.Stopping:
			r.Status = Stopping
		case t.away:
			r.Status = Ghost
		case drained && o.mode != Drain && plan.RolledBack:
			r.Status = RolledBack
		case drained:
			r.Status = Drained
		case o.mode == Pause:
			r.Status = Paused
		case !m.mind.admitted || !w.Ready && !work.Standby:
			r.Status = Starting
		case t.failing():
			r.Status = Failing
		case now.Sub(t.lastGood) <= workingFor*m.cfg.Interval:
			r.Status = Working
		default:
			r.Status = Idle
		}
	}
	return plan
}

// othersOf takes the member itself out of a summary, as it may have been counted there.
func (m *Member) othersOf(t *topicMind, group TopicSummary, now time.Time) peers {
	if t.said == nil {
		t.said = map[Status]time.Time{}
	}
	t.said[t.report.Status] = now
	if m.cfg.Canary || group.Working+group.Idle+group.Failing == 0 {
		return peers{TopicSummary: group, heard: m.view.heard}
	}
	// Its latest word first. Each earlier one counts only if the summary cannot have the later.
	counts := map[Status]*int{Working: &group.Working, Idle: &group.Idle, Failing: &group.Failing}
	words := []Status{Working, Idle, Failing}
	slices.SortFunc(words, func(a, b Status) int { return t.said[b].Compare(t.said[a]) })
	for _, word := range words {
		if *counts[word] > 0 && m.view.heard.Sub(t.said[word]) < echoTime*m.cfg.Interval && (word != Idle || !t.tried()) {
			*counts[word]--
			break
		}
	}
	return peers{TopicSummary: group, heard: m.view.heard}
}

// divide works out the share of a queue, where the broker has no weights.
func (m *Member) divide(p *TopicPlan, group TopicSummary) {
	switch layout := m.cfg.Layout; {
	case layout.Shared && group.Heaviest > group.Lightest && !m.cfg.Canary:
		p.Part = min(1, m.weight()/group.Heaviest)
		p.Share.Turns = max(1, int(math.Round(p.Part*broker.MaxTurns)))
	case layout.Shards > 0:
		quota := group.Shards[m.id]
		if p.Share.Want, p.Share.Max = quota.Want, layout.Shards; quota.Shed {
			p.Share.Max = quota.Want
		}
	}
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
		r.Tried, r.Claims, r.Waiting, r.Buffered, r.Spare = t.tried(), w.Claims, w.Waiting, w.Buffered, w.Spare
		d.Topics[m.cfg.Topics[i]], rank = *r, min(rank, slices.Index(statuses, r.Status))
	}
	m.beat.Status, m.beat.Load, m.beat.detail = statuses[rank], m.mind.load, d
}

// announce logs what people should know of a change of plan.
func (m *Member) announce(was, is *Plan) {
	if mode := cmp.Or(m.orders.mode, Run); mode != cmp.Or(m.mind.mode, Run) {
		m.mind.mode = mode
		m.log.Warn(map[Mode]string{
			Run: "resumed by command", Pause: "paused by command, until weir resume", Drain: "drained by command, until weir resume",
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
