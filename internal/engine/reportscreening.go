package engine

import (
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/weir/weir/internal/base/mask"
	"github.com/weir/weir/internal/engine/logs"
	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/sched"
)

// This file tells the log and the member's report what keeps messages from being screened, and of a filter
// that matches nothing. All of it needs the engine's lock.

const (
	// obstaclePatience is how long messages must have waited before that is reported.
	obstaclePatience = lonePatience + 2*suspectRetry

	// A filter is reported once it has dropped every message for unmatchedFor. If it has
	// matched before, that must also be unmatchedMessages.
	unmatchedFor      = time.Minute
	unmatchedMessages = 100
)

// matches follows a topic's filter.
type matches struct {
	ever   bool
	missed int64      // the messages that were dropped since the last match
	since  sched.Time // when the first of those was
	logged bool
	recent recentCount // of dropped messages
}

func (m *matches) observe(now sched.Time, dropped int, matched bool) {
	if dropped > 0 {
		m.recent.add(now, int64(dropped))
	}
	if m.missed == 0 {
		m.since = now
	}
	m.missed += int64(dropped)
	if matched {
		m.ever = true
		m.missed = 0
		m.logged = false
	}
}

// unmatched returns how many messages in a row were dropped, if that is worth reporting, and otherwise zero.
func (m *matches) unmatched(now sched.Time) int64 {
	if now-m.since < unmatchedFor || m.ever && m.missed < unmatchedMessages {
		return 0
	}
	return m.missed
}

// obstacle returns what has kept some of the claim's messages from being screened for a while. It is zero if nothing has.
func (c *claim) obstacle(now sched.Time) obstacle {
	s := c.screening
	if s == nil {
		return obstacle{}
	}
	all := []obstacle{s.source.obstacle, s.replays.obstacle}
	if now < s.parked.until {
		all = append(all, s.parked.obstacle)
	}
	for _, o := range all {
		if o.err != nil && now-o.since >= obstaclePatience {
			return o
		}
	}
	return obstacle{}
}

// logged returns the obstacle's error for the log. Only that of a registry which is away cannot repeat a message's body.
func (o *obstacle) logged() slog.Value {
	if o.verdict == unavailable {
		return slog.StringValue(logs.ErrorText(o.err))
	}
	return slog.AnyValue(logs.ErrorAbout(nil, o.err))
}

// sampleObstacles gives each topic the oldest obstacle of its claims, or zero.
func (e *Engine) sampleObstacles(now sched.Time) {
	for _, t := range e.totals.topics {
		t.obstacle = obstacle{}
	}
	for _, c := range e.claims.byID {
		oldest := &c.totals.obstacle
		if o := c.obstacle(now); o.err != nil && (oldest.err == nil || o.since < oldest.since) {
			*oldest = o
		}
	}
}

// nameHold gives the topic a serial for as long as it is held because too few messages pass. The serial is
// negative, so that no message has it, and random, so that an old command fits no later hold.
func (t *topicTotals) nameHold() {
	switch {
	case t.obstacle.err == nil || t.obstacle.verdict == unavailable:
		t.holdSerial = 0
	case t.holdSerial == 0:
		t.holdSerial = -1 - rand.Int64N(1<<52)
	}
}

// endHold has the messages of the hold with this serial blamed, if there is such a hold.
func (e *Engine) endHold(serial int64) {
	for topic, t := range e.totals.topics {
		if t.holdSerial == serial {
			t.doubts.overrule(e.clock.now(), t.obstacle.verdict)
			e.log.Locked.Warn("by command, messages that cannot be decoded or filtered are no longer held, until they are rare again", "topic", topic)
		}
	}
}

// obstacleKinds has what is said of each kind of obstacle.
var obstacleKinds = [...]struct {
	reported member.Obstacle
	logged   string
}{
	unavailable: {
		member.RegistryAway,
		"the schema registry is unavailable; messages wait for it in order, and no attempt is counted",
	},
	undecodable: {
		member.NothingDecodes,
		"too many messages cannot be decoded, so they are held until enough others can; check that --schema-registry is the producers' registry",
	},
	filterFailed: {
		member.FilterFails,
		"the filter fails on too many messages, so they are held until it answers for enough others; check the filter",
	},
}

// watchScreening finds and logs each topic's obstacle, and a filter that matches nothing. The watchdog calls it at each tick.
func (e *Engine) watchScreening() {
	if !e.intake.screens() {
		return
	}
	now, log := e.clock.now(), e.log.Locked
	e.sampleObstacles(now)
	for topic, t := range e.totals.topics {
		o := t.obstacle
		t.nameHold()
		switch {
		case o.err != nil && (o.verdict != t.loggedObstacle.verdict || now-t.loggedObstacle.since >= waitReminder):
			log.Error(obstacleKinds[o.verdict].logged, "topic", topic, "error", o.logged())
			t.loggedObstacle = obstacle{verdict: o.verdict, err: o.err, since: now}
		case o.err == nil && t.loggedObstacle.err != nil:
			log.Info("messages no longer wait to be decoded or filtered", "topic", topic)
			t.loggedObstacle = obstacle{}
		}
		if n := t.matches.unmatched(now); n > 0 && !t.matches.logged {
			t.matches.logged = true
			log.Warn("the filter matches nothing, and the messages that it drops are finished; check it with weir peek",
				"topic", topic, "messages", n, "for", (now - t.matches.since).Round(time.Second))
		}
	}
}

// screeningOn returns the part of the member's report that is about decoding and filtering a topic.
func (r *reporter) screeningOn(topic string) (report member.Screening) {
	e := r.engine
	if !e.intake.screens() {
		return report
	}
	now := e.clock.now()
	t := e.totals.topics[topic]
	report.Filtered = e.loop.sched.TopicStats(topic).Filtered
	report.FilterRate = t.matches.recent.rate(now)
	if report.Unmatched = t.matches.unmatched(now); report.Unmatched > 0 {
		report.UnmatchedFor = now - t.matches.since
	}
	if o := t.obstacle; o.err != nil {
		text := logs.Cut(logs.ErrorText(o.err), maxReportedError)
		report.Serial = t.holdSerial
		report.Obstacle = obstacleKinds[o.verdict].reported
		report.Error = member.LastError{Text: mask.Secrets(text), Masked: mask.All(text)}
		if o.verdict == unavailable { // such an error says nothing of a message
			report.Error.Masked = report.Error.Text
		}
		r.errorOfTopic[topic] = report.Error // which a ghost gives as its cause
	}
	return report
}
