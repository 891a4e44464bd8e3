package weir

import (
	"time"

	"github.com/weir/weir/fleet"
)

// Stats are a Consumer's figures at one moment. Counts run from its start.
type Stats struct {
	Group      string
	Topics     []TopicStats // in the order of Config.Topics
	Pattern    string       // Config.TopicPattern between slashes, if that is set; it names the only one of Topics
	Claims     []ClaimStats
	EmptyPolls int64
	Rebalances int64
	AppVersion string // as in the Config

	// BrokenConnections counts those of Config.Broker that the broker or the network has ended.
	BrokenConnections int64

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

	// Filtered counts the messages that Config.Filter has dropped.
	Filtered int64

	// StoreFailures counts the tries at storing a dead letter that failed.
	StoreFailures int64

	// Timeouts counts the jobs that have outlasted Config.Timeout.
	Timeouts int64

	// Missed counts messages that the broker deleted before they were read.
	Missed int64

	// LostClaims counts the claims that have ended with no drain, as when their channel or session has failed.
	LostClaims int64

	// Outage is true while nothing succeeds, and only single messages probe the handler.
	Outage bool

	// Throttled is true in place of Outage, while that is because the handler throttles every message.
	Throttled bool

	// ParkingDenied is true while the member lacks the permission to park.
	ParkingDenied bool

	// Budget is how many more messages may become dead letters for failing. It starts
	// at 10, each such dead letter takes one, and every 10 successes give one back.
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

	// Backlog is the number of unfinished messages, here and at the broker, parked ones included.
	Backlog int64

	// Buffered and BufferedBytes are the part of them that is in memory.
	Buffered      int
	BufferedBytes int

	// ParkedKeys and ParkedMessages count what waits in the broker, apart from the source.
	ParkedKeys     int
	ParkedMessages int64

	// ParkedWaiting is the part of ParkedMessages whose keys wait for a time or an operator, and not just for a worker.
	// DamagedKeys counts the keys whose next parked message cannot be read. NextDue is the earliest time
	// that is set for an attempt at a parked key, or zero. With very many keys, these may be a few seconds old.
	ParkedWaiting int64
	DamagedKeys   int
	NextDue       time.Time

	// ParkingError says why the parking log cannot be read or written now, or is nil.
	ParkingError error

	// DecodeError says why messages have waited for some seconds to be decoded or filtered, or is nil. Either the
	// schema registry is away, or the Decoder or the Filter fails on too many messages.
	DecodeError error

	// Running is the number of handlers at work.
	Running int

	// Stuck is the number of those that ignore their timeout.
	Stuck int

	// Held counts messages that have used their attempts and hold their keys, because
	// too little succeeds to call them poison, or under ExhaustedHold.
	Held int

	// Postponed counts messages that are postponed again and again while others succeed.
	Postponed int

	// Early counts messages that came too early, and wait while later ones of their key go on; see NotYet.
	Early int

	// Quarantine is true while weir looks for a message that kills the process.
	Quarantine bool

	// OldestAge is the age of the oldest buffered message, as in Attempt.Age.
	OldestAge time.Duration

	// Stalled is how long the claim has had a backlog while nothing ran or finished on it. Waiting
	// for a worker or for the rate limit does not count, and neither does a pause.
	Stalled time.Duration
}

// CanaryStats describe a member's canary.
type CanaryStats struct {
	Percent      float64
	Header       string
	RolledBack   bool
	Done, Failed int64
}

// Stats returns the Consumer's figures. It may be called at any time, from any goroutine.
func (c *Consumer) Stats() Stats {
	s := c.engine.Stats()
	stats := Stats{
		AppVersion: s.AppVersion, BrokenConnections: s.BrokenConnections,
		Group: s.Group, Pattern: s.Pattern, EmptyPolls: s.EmptyPolls, Rebalances: s.Rebalances, Fleet: s.Fleet, Canary: (*CanaryStats)(s.Canary),
	}
	for _, t := range s.Topics {
		attempts := map[Outcome]int64{}
		for i, outcome := range outcomes {
			attempts[outcome] = t.Attempts[i]
		}
		stats.Topics = append(stats.Topics, TopicStats{
			Topic: t.Topic, Attempts: attempts, DeadLetters: t.DeadLetters, Filtered: t.Filtered, StoreFailures: t.StoreFailures,
			Timeouts: t.Timeouts.Count, Missed: t.Missed, Outage: t.Outage && !t.Throttled, Throttled: t.Throttled,
			Budget: t.Budget, Limit: t.Limit, Shards: t.Shards, ParkingDenied: t.ParkingDenied, LostClaims: t.LostClaims,
		})
	}
	for _, cl := range s.Claims {
		stats.Claims = append(stats.Claims, ClaimStats{
			Topic: cl.Topic, Partition: cl.Partition, Backlog: cl.Backlog, Buffered: cl.Buffered, BufferedBytes: cl.Bytes,
			Running: cl.Running, Stuck: cl.Stuck, Held: cl.Held, Postponed: cl.SingledOut + cl.AwaitingRoute, Early: cl.Early,
			ParkedKeys: cl.ParkedKeys, ParkedMessages: cl.ParkedMessages, ParkingError: cl.ParkingError,
			ParkedWaiting: cl.WaitingMessages, DamagedKeys: cl.DamagedKeys, NextDue: cl.NextDue,
			Quarantine: cl.Quarantined, OldestAge: cl.OldestAge, Stalled: cl.Stalled, DecodeError: cl.ScreeningError,
		})
	}
	return stats
}
