package engine

import (
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/engine/trial"
	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/sched"
)

// Stats are the figures from which weir.Stats is made. That type says what each means.
type Stats struct {
	Group, Pattern         string
	Topics                 []TopicStats
	Claims                 []ClaimStats
	EmptyPolls, Rebalances int64
	Fleet                  fleet.State
	Canary                 *trial.Stats
	AppVersion             string
	BrokenConnections      int64
}

// TopicStats are the scheduler's figures for a topic, and the engine's own.
type TopicStats struct {
	Topic string
	sched.TopicStats
	TopicCounts
	ParkingDenied bool
}

// TopicCounts are what the engine itself counts of a topic.
type TopicCounts struct {
	Attempts      [sched.Crashed + 1]int64 // by sched.Outcome; the later outcomes are no attempts
	DeadLetters   map[string]int64         // by reason
	StoreFailures int64
	Missed        int64
	LostClaims    int64
	Shards        int
}

// ClaimStats are the scheduler's figures for a claim, and the engine's own.
type ClaimStats struct {
	Topic     string
	Partition int32
	sched.ClaimStats
	ParkedStats
	Backlog            int64
	Stuck              int
	OldestAge, Stalled time.Duration
	ScreeningError     error
}

// totals are what the engine keeps beyond the life of a claim.
type totals struct {
	topics     map[string]*topicTotals
	emptyPolls int64
	rebalances int64

	// census is the latest of the parked keys; see parkedCensus.
	census census

	// longJobs has the start of each running job that has taken a while.
	longJobs map[*sched.Job]sched.Time

	// rateLimitedUntil is up to when the rate limit explains that no handler starts.
	rateLimitedUntil sched.Time
}

type topicTotals struct {
	TopicCounts
	claimed  bool       // the member has had a claim on it
	waiting  error      // why the driver cannot consume it, or nil
	warnedAt sched.Time // when that was last logged

	// lastThrottled says that the handler's last answer was a 429 or weir.Throttled.
	lastThrottled bool
	refusals      recentCount // of such answers

	history  callHistory
	relapses relapses

	// These are for screening. The since of loggedObstacle is when it was last logged.
	doubts         doubts
	matches        matches
	obstacle       obstacle // at the watchdog's last tick
	holdSerial     int64    // names that obstacle in a skip, or is zero
	loggedObstacle obstacle
}

func newTotals(topics []string) totals {
	all := totals{topics: map[string]*topicTotals{}, longJobs: map[*sched.Job]sched.Time{}}
	for _, topic := range topics {
		t := &topicTotals{waiting: member.ErrConnecting}
		t.history.samples = []callSample{{}}
		t.DeadLetters = map[string]int64{}
		for _, reason := range sched.Reasons {
			t.DeadLetters[string(reason)] = 0
		}
		all.topics[topic] = t
	}
	return all
}

// countAttempts counts the outcomes of finished jobs. It leaves out the jobs of ended claims, whose
// results are dropped. It needs the lock.
func (e *Engine) countAttempts(jobs []*sched.Job, now sched.Time) {
	if len(e.totals.longJobs) > 0 {
		e.endLongJobs(jobs)
	}
	var buffer [8]*claim
	for _, job := range jobs {
		claims := e.liveClaimsOf(job, buffer[:0])
		if len(claims) == 0 {
			continue
		}
		c := claims[0] // they share their topic's totals
		for _, other := range claims[1:] {
			other.motion.worked = true
		}
		for i := range job.Items {
			if r := job.ResultOf(i); r.Outcome != sched.Unstarted && r.Outcome != sched.Diverted {
				totals := c.totals
				if c.input != nil {
					totals = c.totalsOf(job.Items[i].Message.Topic)
				}
				totals.Attempts[r.Outcome]++
				if r.Outcome != sched.Done {
					e.recordSetback(&totals.history, c, job, i, now)
				} else if job.Items[i].Attempt == 1 {
					totals.history.calls++
				}
				c.totals.lastThrottled = r.Throttled
				c.motion.worked = true
				if r.Scheduled {
					c.motion.scheduledUntil = max(c.motion.scheduledUntil, now+min(r.Delay, sched.MaxDelay))
				}
				if r.Throttled {
					c.totals.refusals.add(now, 1)
				}
			}
		}
	}
}

// topicStats returns the scheduler's figures for a topic. While the handler throttles every message they
// show no fault, since a service that limits its rate is working, and would tell another member the same. It needs the lock.
func (e *Engine) topicStats(topic string) sched.TopicStats {
	s := e.loop.sched.TopicStats(topic)
	if s.Throttled {
		s.Faults = 0
		s.Withheld = false
	}
	return s
}

// unparked counts the unfinished messages that a claim has in memory and has not parked.
func unparked(s *sched.ClaimStats) int64 { return s.Unfinished - s.ParkedMessages }

// Stats returns the engine's figures at this moment.
func (e *Engine) Stats() Stats {
	stats := Stats{Group: e.cfg.Subscription.Group, Fleet: e.membership.member.State(), Canary: e.canary.Stats()}
	stats.AppVersion = e.cfg.Member.Version
	if counter, ok := e.cfg.Broker.(broker.ConnectionCounter); ok {
		stats.BrokenConnections = counter.BrokenConnections()
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	stats.Pattern = e.cfg.Scheduler.Pattern
	stats.EmptyPolls = e.totals.emptyPolls
	stats.Rebalances = e.totals.rebalances
	for _, topic := range e.cfg.Topics {
		counts := e.totals.topics[topic].TopicCounts
		counts.DeadLetters = maps.Clone(counts.DeadLetters)
		stats.Topics = append(stats.Topics, TopicStats{topic, e.topicStats(topic), counts, e.whyNoParking(topic) == member.OffDenied})
	}
	now := e.clock.now()
	claims := e.loop.sched.Stats()
	census := e.parkedCensus(claims)
	for _, s := range claims {
		c := e.claims.byID[s.Claim]
		if !hasParkingFault(&s) {
			s.ParkingError = nil
		}
		one := ClaimStats{
			Topic: c.info.Topic, Partition: c.info.Partition, ClaimStats: s, ParkedStats: census.of(&s),
			Backlog: c.undelivered() + s.Unfinished, Stuck: e.watchdog.stuckOn(c), Stalled: c.motion.stalledFor(now),
		}
		one.ScreeningError = c.obstacle(now).err
		if s.Buffered > 0 {
			one.OldestAge = age(s.OldestStamp, e.wall.at(now), now-s.OldestArrived)
		}
		stats.Claims = append(stats.Claims, one)
	}
	return stats
}

// Ready returns nil while the engine consumes all its topics or stands by for a lease. Otherwise it says what is
// lacking: the health check fails, the member may take no work, it is not running, or a topic cannot be consumed yet.
func (e *Engine) Ready() error {
	state := e.membership.member.State()
	if state.HealthError != nil {
		return state.HealthError
	}
	if state.KeptOut != "" {
		return errors.New(state.KeptOut)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.phase != running {
		return errors.New("the consumer is not running")
	}
	if e.leader.standsBy() {
		return e.cfg.Lease.Ready()
	}
	var errs []error
	for _, topic := range e.cfg.Topics {
		if cause := e.totals.topics[topic].waiting; cause != nil {
			errs = append(errs, fmt.Errorf("waiting for %q: %w", topic, cause))
		}
	}
	return errors.Join(errs...)
}

// Healthy returns an error if handlers that ignore their timeout stop all progress.
func (e *Engine) Healthy() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.watchdog.healthError()
}
