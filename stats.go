package weir

import (
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/sched"
)

// Stats are a Consumer's figures at one moment. Counts run from its start.
type Stats struct {
	Group      string
	Topics     []TopicStats // in the order of Config.Topics
	Claims     []ClaimStats
	EmptyPolls int64
	Rebalances int64

	Fleet  fleet.State
	Canary *CanaryStats // nil without one
}

// TopicStats count what happened to the messages of one topic.
type TopicStats struct {
	Topic string

	// Attempts counts the attempts by outcome; one for each message of a batch.
	Attempts map[Outcome]int64

	// DeadLetters counts the stored ones by their weir-reason.
	DeadLetters map[string]int64

	// StoreFailures counts the tries at storing a dead letter that failed.
	StoreFailures int64

	// Timeouts counts the jobs that have outlasted Config.Timeout.
	Timeouts int64

	// Missed counts messages that the broker deleted before they were read.
	Missed int64

	// Outage is true while nothing succeeds, and the handler is only probed.
	Outage bool

	// Budget is how many more messages may become dead letters for failing,
	// before successes have to earn more.
	Budget int

	// Limit is the present limit on concurrency. It is below Config.Concurrency
	// while the handler is just back, or says that it is busy.
	Limit int

	// Shards is the number of parts that the members share out among themselves. It is
	// zero where the broker shares the topic out.
	Shards int
}

// ClaimStats describe a partition or queue that this member has a claim on.
type ClaimStats struct {
	Topic     string
	Partition int32

	// Backlog is the number of unfinished messages, here and at the broker.
	Backlog int64

	// Buffered and BufferedBytes are the part of them that is in memory.
	Buffered      int
	BufferedBytes int

	// Running is the number of handlers at work.
	Running int

	// Stuck is the number of those that ignore their timeout.
	Stuck int

	// Held counts messages that have used their attempts and hold their keys, because
	// too little succeeds to call them poison, or under ExhaustedHold.
	Held int

	// Postponed counts messages that are postponed again and again while others succeed.
	Postponed int

	// Early counts messages that have stepped aside.
	Early int

	// Quarantine is true while weir looks for a message that kills the process.
	Quarantine bool

	// OldestAge is the age of the oldest buffered message, as in Attempt.Age.
	OldestAge time.Duration

	// Stalled is how long the claim has had a backlog while nothing ran or finished on it. Waiting
	// for a worker or for the rate limit does not count, and neither does a pause.
	Stalled time.Duration
}

type totals struct {
	topics     map[string]*topicTotals
	emptyPolls int64
	rebalances int64

	// rateLimitedUntil is up to when the rate limit explains that no handler starts.
	rateLimitedUntil sched.Time
}

type topicTotals struct {
	attempts      [len(outcomes)]int64
	deadLetters   map[string]int64
	storeFailures int64
	missed        int64

	shards     int
	claimed    bool
	waiting    error
	complained sched.Time // when waiting was last logged
}

var errConnecting = member.ErrConnecting

func newTotals(topics []string) totals {
	t := totals{topics: map[string]*topicTotals{}}
	for _, topic := range topics {
		t.topics[topic] = &topicTotals{waiting: errConnecting, deadLetters: map[string]int64{}}
		for _, reason := range sched.Reasons {
			t.topics[topic].deadLetters[string(reason)] = 0
		}
	}
	return t
}

// count leaves out the jobs of ended claims, whose results are dropped.
func (e *engine) count(jobs []*sched.Job) {
	for _, job := range jobs {
		c := e.claims[job.Claim]
		if c == nil {
			continue
		}
		for i := range job.Items {
			if o := job.ResultOf(i).Outcome; o != sched.Unstarted && o != sched.Diverted {
				c.totals.attempts[o]++
				c.motion.worked = true
			}
		}
	}
}

// Stats may be called at any time, from any goroutine.
func (c *Consumer) Stats() Stats {
	e := c.engine
	stats := Stats{Group: e.cfg.Group, Fleet: e.member.State(), Canary: e.canary.stats()}
	e.mu.Lock()
	defer e.mu.Unlock()
	stats.EmptyPolls, stats.Rebalances = e.totals.emptyPolls, e.totals.rebalances
	for _, topic := range e.cfg.Topics {
		t := e.totals.topics[topic]
		attempts := map[Outcome]int64{}
		for i, outcome := range outcomes {
			attempts[outcome] = t.attempts[i]
		}
		health := e.sched.TopicStats(topic)
		stats.Topics = append(stats.Topics, TopicStats{
			Topic: topic, Attempts: attempts, DeadLetters: maps.Clone(t.deadLetters),
			StoreFailures: t.storeFailures, Missed: t.missed, Timeouts: health.Timeouts.Count,
			Outage: health.Outage, Budget: health.Budget, Limit: health.Limit, Shards: t.shards,
		})
	}
	for _, s := range e.sched.Stats() {
		cl := e.claims[s.Claim]
		claim := ClaimStats{
			Topic: cl.info.Topic, Partition: cl.info.Partition, Backlog: cl.backlog.Load() + int64(s.Buffered),
			Buffered: s.Buffered, BufferedBytes: s.Bytes, Running: s.Running,
			Stuck: e.stuckOn(cl), Held: s.Held, Postponed: s.SingledOut, Early: s.Early, Quarantine: s.Quarantined, Stalled: cl.motion.stalledFor(e.now()),
		}
		if s.Buffered > 0 {
			claim.OldestAge = age(s.OldestStamp, e.now()-s.OldestArrived)
		}
		stats.Claims = append(stats.Claims, claim)
	}
	return stats
}

// Ready returns nil while the Consumer runs, is connected, and has found all
// its topics, or stands by for a lease whose store answers, and Config.Health passes.
// Otherwise it says what is lacking.
func (c *Consumer) Ready() error {
	e := c.engine
	if s := e.member.State(); s.HealthError != nil {
		return s.HealthError
	} else if s.KeptOut != "" {
		return errors.New(s.KeptOut)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.phase != running {
		return errors.New("the consumer is not running")
	}
	if e.cfg.Lease != nil && e.term == nil {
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
