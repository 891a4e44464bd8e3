package sched

import (
	"cmp"
	"slices"
	"time"

	"github.com/weir/weir/broker"
)

// cancelGrace is how long a drain that has timed out waits for the cancelled
// handlers to return, so that the next owner does not overlap with them.
const cancelGrace = time.Second

type partitionID struct {
	topic     string
	partition int32
}

// A partition has the lanes of one partition or queue. It outlives its claims, so a handler that is still
// running from an old claim keeps its lane, and so its key, against the next one.
type partition struct {
	id    partitionID
	lanes laneTable
	claim *claim // the live one, or nil

	replayLanes int // how many of lanes have the ReplayBit
}

// forget takes a lane out of the partition.
func (p *partition) forget(l *lane) {
	if p.lanes.remove(l) && l.id&ReplayBit != 0 {
		p.replayLanes--
	}
}

type claimState uint8

const (
	active    claimState = iota
	draining             // running handlers finish; no others start
	cancelled            // the drain is over, and results other than Done are dropped
	ended
)

// A claim is this member's ownership of a partition, with the messages that were delivered under it.
type claim struct {
	id        ClaimID
	topic     *topic
	partition *partition
	state     claimState
	confirmed Time // jobs may start before this
	deadline  Time // of the draining or cancelled state

	// Its buffered messages are unscreened, incoming, entries in lanes, or being copied to the parking log.
	unscreened      Unscreened
	incoming        incoming
	oldest, newest  *entry // the ends of the list of entries, by arrival
	oldestShared    *entry // the oldest that is not detached
	buffered, bytes int

	ready        readyLanes
	retries      fifo[*lane] // the lanes whose heads can run and have failed before; see retryshare.go
	lastWasRetry bool
	hasTurn      bool // it is in Scheduler.turns, or in its topic's deferred

	// These are for batchwait.go.
	readyWork   readyWork
	awaitsBatch bool // its ready messages wait for their batch to fill

	joinedJobs      int // the jobs of other claims that have some of its messages
	jobs            int
	overdueJobs     int // those of them that have given up their workers
	overdueMessages int // the messages in those
	deadLetters     int // being stored, or waiting to be
	sleeping        int // its lanes in Scheduler.sleepers
	held            int // messages that have used their attempts, and stay
	early           int // messages that came too early
	singledOut      int // messages that are postponed while others succeed
	awaitingRoute   int // messages whose route is down

	quarantine quarantine
	parking    claimParking
	replays    replayWait

	// These are for handback.go.
	ackTimeout time.Duration
	handedBack bool
	carried    map[uint32]carried // by fingerprint

	// These are for the claim's next Update.
	touched      bool    // it is in Scheduler.touched
	settled      []int64 // receipts
	traffic      traffic
	outageCredit int  // how many messages to buffer in an outage
	crowded      bool // the driver can take no more messages, and none has arrived since it said so
}

// open starts a claim, and ends any earlier one on the same partition.
func (s *Scheduler) open(id ClaimID, info broker.ClaimInfo, awaitsReplays bool) {
	pid := partitionID{info.Topic, info.Partition}
	p := s.partitions[pid]
	if p == nil {
		p = &partition{id: pid, lanes: newLaneTable(s.laneSeed)}
	}
	if p.claim != nil {
		s.end(p.claim)
	}
	s.partitions[pid] = p
	c := &claim{id: id, topic: s.topicOf(cmp.Or(s.cfg.Pattern, info.Topic)), partition: p, ackTimeout: info.AckTimeout, carried: s.carried[pid]}
	delete(s.carried, pid)
	p.claim = c
	s.claims = append(s.claims, c)
	s.byID[id] = c
	s.touch(c)
	s.readMarker(c, info)
	s.openParking(c, info)
	c.replays.possible = awaitsReplays
	s.awaitReplays(c)
	if s.stopBy != Never {
		s.revoke(c, s.stopBy)
	}
}

// revoke starts a claim's drain, or brings its deadline forward.
func (s *Scheduler) revoke(c *claim, deadline Time) {
	switch c.state {
	case active:
		c.state = draining
		c.deadline = deadline
		s.draining++
		s.dropPending(c)
		s.touch(c)
	case draining:
		c.deadline = min(c.deadline, deadline)
	default:
	}
}

// advanceDrains calls advanceDrain for each claim that is revoked.
func (s *Scheduler) advanceDrains() {
	if s.draining == 0 {
		return
	}
	// It goes backwards, since ending a claim takes it out of the list.
	for i := len(s.claims) - 1; i >= 0; i-- {
		c := s.claims[i]
		if c.state != active {
			s.advanceDrain(c)
		}
	}
}

// advanceDrain takes a revoked claim through its last steps: its work finishes or is cancelled, what
// its keys have been through is parked, its last marker is stored, and it ends.
func (s *Scheduler) advanceDrain(c *claim) {
	marker := &c.quarantine.marker
	late := s.now >= c.deadline
	switch {
	case marker.closing:
		if late || marker.isStored() {
			s.end(c)
			return
		}
	case c.jobs+c.joinedJobs+c.deadLetters == 0, c.state == cancelled && late:
		if s.savesParking(c) {
			return
		}
		if !marker.enabled {
			s.end(c)
			return
		}
		marker.closing = true
		c.deadline = s.closeBy(c)
		c.state = cancelled
		s.queueMarkerWrite(c)
	case late:
		c.state = cancelled
		c.deadline = s.now + cancelGrace
		s.fx.Cancel = append(s.fx.Cancel, c.id)
	}
	s.wakeBy(c.deadline)
}

// closeBy returns until when a claim waits for its last marker. It takes all the time that a drain may
// while the broker has a marker that would blame a suspect for a crash.
func (s *Scheduler) closeBy(c *claim) Time {
	if s.isolation.claim == c && c.state != cancelled {
		return max(c.deadline+cancelGrace, s.now+closePatience)
	}
	return s.now + closePatience
}

// end forgets a claim, and frees what it had buffered.
func (s *Scheduler) end(c *claim) {
	if c.state != active {
		s.draining--
	}
	c.state = ended
	if c.handedBack || c.topic.away {
		s.saveCarried(c)
	}
	s.dropWaitingLanes(c)
	s.dropMessages(c)
	s.dropParked(c)
	s.dropPending(c)
	s.noteIfUnclosed(c)
	c.partition.claim = nil
	s.forgetIfUnused(c.partition)
	s.claims = slices.DeleteFunc(s.claims, func(other *claim) bool { return other == c })
	delete(s.byID, c.id)
	s.fx.Ended = append(s.fx.Ended, c.id)
}

// dropWaitingLanes takes an ended claim's lanes out of the queues that it shares with other claims.
func (s *Scheduler) dropWaitingLanes(c *claim) {
	ofClaim := func(l *lane) bool { return l.claim() == c }
	c.topic.throttle.scout = nil
	c.topic.removeSuspended(ofClaim)
	c.topic.fields.held.removeIf(ofClaim)
	c.topic.withheld = slices.DeleteFunc(c.topic.withheld, func(w withheld) bool { return ofClaim(w.lane) })
	if c.sleeping > 0 {
		s.sleepers.removeIf(ofClaim)
	}
	if c.deadLetters > 0 {
		s.unstored.removeIf(ofClaim)
	}
}

// dropMessages forgets an ended claim's messages. Its entries and idle lanes go to the garbage collector
// rather than the pools, because jobs and queues may still point to them.
func (s *Scheduler) dropMessages(c *claim) {
	for e := c.oldest; e != nil; {
		s.buffer.remove(e)
		s.dropEvidence(c.topic, e, e.lane.busy)
		s.forgetProblem(e)
		c.partition.empty(e.lane)
		next := e.newer
		e.older, e.newer, e.next = nil, nil, nil
		e = next
	}
	s.buffer.drop(c.incoming.len(), c.incoming.bytes)
	s.setUnscreened(c, Unscreened{})
	c.oldest, c.newest, c.oldestShared = nil, nil, nil
	c.ready = readyLanes{}
	c.retries = fifo[*lane]{}
	c.incoming = incoming{}
}

// dropEvidence forgets what a message of an ended claim has shown of the handler. If its
// lane is busy, its dead letter may yet be stored.
func (s *Scheduler) dropEvidence(t *topic, e *entry, busy bool) {
	s.withdrawFailure(t, e)
	if !busy {
		s.cancelApproval(t, e)
	}
	t.expectRedelivery(e)
	t.forgetSetback(e)
}

// empty clears a lane of an ended claim. The partition keeps it only while it is busy.
func (p *partition) empty(l *lane) {
	*l = lane{id: l.id, busy: l.busy}
	if !l.busy {
		p.forget(l)
	}
}

// forgetIfUnused forgets a partition that has no claim, and no handler left from an earlier one.
func (s *Scheduler) forgetIfUnused(p *partition) {
	if p.claim == nil && p.lanes.len() == 0 && s.partitions[p.id] == p {
		delete(s.partitions, p.id)
	}
}
