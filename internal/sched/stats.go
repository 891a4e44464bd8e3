package sched

import "time"

// ClaimStats describe a live claim.
type ClaimStats struct {
	Claim           ClaimID
	Unfinished      int64 // its messages in memory and in the parking log
	Buffered, Bytes int   // those in memory
	Running         int   // jobs
	Overdue         int   // those of them that run past their timeout, and have no worker
	Joined          int   // batches that have some of its messages, and count as running on another claim
	SingledOut      int   // messages that are postponed again and again while others succeed
	AwaitingRoute   int   // messages whose route is down
	Held            int   // messages that have used their attempts, and stay
	Early           int   // messages that came too early
	Quarantined     bool

	ParkedKeys     int
	ParkedMessages int64

	// AwaitsIndex says that nothing starts, since it is not yet known which keys are parked.
	AwaitsIndex bool

	// ParkingError is that of the last call on the parking log, or nil.
	ParkingError error

	// These say why nothing more is parked: the log has no room, or a consumer that is not weir shares the group.
	ParkingFull, Foreign bool

	// AwaitsWorker says that messages wait for a worker, and not only for their keys.
	AwaitsWorker bool

	// AwaitsBatch says that messages wait for their batch to fill.
	AwaitsBatch bool

	// Blocked says that nothing can start until one of its buffered messages is finished.
	Blocked bool

	// OldestStamp and OldestArrived are those of the oldest buffered message, if there is one.
	OldestStamp   int64
	OldestArrived Time
}

// Stats describes the live claims, oldest first.
func (s *Scheduler) Stats() []ClaimStats {
	stats := make([]ClaimStats, len(s.claims))
	for i, c := range s.claims {
		stats[i] = s.claimStats(c)
	}
	return stats
}

func (s *Scheduler) claimStats(c *claim) ClaimStats {
	stats := ClaimStats{
		Claim: c.id, Buffered: c.buffered, Bytes: c.bytes, Running: c.jobs, Overdue: c.overdueJobs, Joined: c.joinedJobs,
		SingledOut: c.singledOut, AwaitingRoute: c.awaitingRoute, Held: c.held, Early: c.early,
		Quarantined: c.quarantine.inForce(), AwaitsWorker: c.awaitsWorker() && !c.awaitsBatch || s.mayRetry(c), AwaitsBatch: c.awaitsBatch,
		Unfinished: int64(c.unsettled()-c.parking.copies.len()) + c.parking.messages,
		ParkedKeys: len(c.parking.keys), ParkedMessages: c.parking.messages,
		AwaitsIndex: c.parking.state == loadingIndex, ParkingError: c.parking.err,
		ParkingFull: c.parking.full, Foreign: c.parking.foreign,
	}
	if c.buffered > 0 && !stats.AwaitsWorker && !stats.AwaitsBatch {
		stats.Blocked = c.crowded || c.incoming.lastLane.isPartition() || s.isNearlyFull(c)
	}
	if e := c.oldest; e != nil {
		stats.OldestStamp = e.Stamp
		stats.OldestArrived = e.arrived - e.bufferedBefore
	} else if c.incoming.len() > 0 {
		first := c.incoming.first()
		stats.OldestStamp = first.Stamp
		stats.OldestArrived = first.arrived
	} else if c.unscreened.Messages > 0 {
		stats.OldestArrived = c.unscreened.Since
	}
	return stats
}

// TopicStats are what the scheduler has learnt of the handler on one topic.
type TopicStats struct {
	Outage    bool
	Throttled bool // the Outage is a service that asks for a lower rate
	Budget    int  // dead letters that it may still make
	Limit     int  // on concurrency, now
	MaxLimit  int  // the same when all is well

	Setbacks  int64         // attempts that failed or were postponed
	Successes int64         // messages that are done
	Filtered  int64         // messages that the filter has dropped
	Jobs      int64         // jobs that succeeded
	Busy      time.Duration // the time spent in those
	Timeouts  Timeouts

	// Relapsing says that one outage follows another, with successes between them. That points to
	// a flood of bad messages among a few good ones, and not to a handler that is down.
	Relapsing bool

	// Faults is how many different messages have failed since the last success, and zero once none of them is left.
	Faults int

	// SetBack is like Faults, but also counts the messages that the handler has put off on purpose.
	SetBack int

	// Withheld says that the Guard keeps back the dead letter of one.
	Withheld bool
}

// LastSuccessStart returns when the latest job on a topic began that has succeeded, or zero.
func (s *Scheduler) LastSuccessStart(topic string) Time { return s.topicOf(topic).lastSuccessStart }

// TopicStats describes a topic.
func (s *Scheduler) TopicStats(name string) TopicStats {
	t := s.topicOf(name)
	stats := TopicStats{
		Outage: t.outage, Throttled: t.outage && t.throttle.active, Budget: t.budget.total(), Limit: int(t.ramp.limit), MaxLimit: t.maxRunning,
		Setbacks: t.setbacks, Successes: t.successes, Filtered: t.filtered, Jobs: t.jobs, Busy: t.busy, Timeouts: t.timeouts,
		Relapsing: isLately(t.relapsedAt, s.now),
	}
	if t.retrying > 0 || t.outage && s.overdue > 0 {
		stats.Withheld = len(t.withheld) > 0
		stats.SetBack = t.newSetbacks
		stats.Faults = t.faults
		if t.outage {
			stats.Faults = t.newSetbacks
		}
	}
	t.addDownRoutes(&stats)
	return stats
}
