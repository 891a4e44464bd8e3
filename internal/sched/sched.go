package sched

import "math/rand/v2"

// A Scheduler keeps every unfinished message of one member.
type Scheduler struct {
	cfg    Config
	jitter *rand.Rand
	owner  uint32 // the numbers of its claims follow this one
	now    Time
	fx     *Effects

	laneSeed uint64 // for each laneTable

	claims     []*claim // live ones, oldest first
	byID       map[ClaimID]*claim
	partitions map[partitionID]*partition
	topics     []*topic
	carried    map[partitionID]map[uint32]carried
	marking    []*claim // those with a marker to write or crashes to forget
	touched    []*claim // those that need an Update
	draining   int      // claims that are revoked and not yet ended
	stopBy     Time     // Never until a Stop
	paused     bool

	turns       turns       // claims with a ready lane, served in turn
	sleepers    heap[*lane] // by when they wake
	earlyTimers heap[*lane] // by when their early messages are retried
	isolation   isolation
	survival    survival
	retrying    retryShare
	unstored    fifo[*lane] // lanes whose dead letter waits for a free store
	running     int         // jobs that have a worker
	overdue     int         // jobs that run past their timeout, and have given theirs up
	storing     int         // dead letters that the caller is storing
	nextStart   Time        // the rate limit allows no job before this
	share       shareLimiter

	batchKeys  keySet // reused for each batch
	parked     parkedTotals
	problems   []Problem // the oldest first
	buffer     buffer
	lastSerial int64 // of the newest entry
	nextTick   Time

	entries pool[entry]
	lanes   pool[lane]
	jobs    pool[Job]
}

// New returns a Scheduler with no claims.
func New(cfg Config) *Scheduler {
	return &Scheduler{
		cfg:        cfg,
		turns:      newTurns(&cfg),
		jitter:     rand.New(rand.NewPCG(cfg.Seed, 0)),
		owner:      rand.New(rand.NewPCG(cfg.Seed, 1)).Uint32(),
		laneSeed:   rand.New(rand.NewPCG(cfg.Seed, 2)).Uint64(),
		carried:    map[partitionID]map[uint32]carried{},
		byID:       map[ClaimID]*claim{},
		partitions: map[partitionID]*partition{},
		stopBy:     Never,
		batchKeys:  keySet{},
	}
}

// Step applies in at time now, which never goes back, and overwrites fx.
func (s *Scheduler) Step(now Time, in *Inputs, fx *Effects) {
	*fx = Effects{
		Updates: fx.Updates[:0], Cancel: fx.Cancel[:0], Ended: fx.Ended[:0],
		Start: fx.Start[:0], DeadLetters: fx.DeadLetters[:0], Marks: fx.Marks[:0], Notices: fx.Notices[:0],
		Parking: fx.Parking[:0], AwaitReplays: fx.AwaitReplays[:0], Wake: Never,
	}
	s.now = now
	s.fx = fx

	// Events come first, so that a result never settles a claim that was lost
	// in the same Step.
	for i := range in.Events {
		s.apply(&in.Events[i])
	}
	for _, job := range in.Jobs {
		s.finishJob(job)
	}
	for _, letter := range in.DeadLetters {
		s.finishDeadLetter(letter)
	}
	for _, call := range in.Parking {
		s.finishCall(call)
	}
	s.recordWaits()
	s.wakeSleepers()
	s.wakeEarly()
	s.detachStragglers()
	s.advanceQuarantines()
	s.advanceTopics()
	ticked := s.tick()
	s.offerRetries()
	s.startJobs()
	for _, c := range s.touched {
		s.evictEarly(c, false)
	}
	s.startDeadLetters()
	s.recordWaits()
	s.advanceDrains()
	s.startCalls()
	s.writeMarkers()
	s.sendUpdates()
	s.setTimer(ticked)
}

// tick measures each claim's traffic and checks its acknowledgement timeout, if that is due, and reports whether it was.
func (s *Scheduler) tick() bool {
	if s.now < s.nextTick {
		return false
	}
	for _, c := range s.claims {
		c.traffic.measure(s.now - s.nextTick + tick)
		s.handBackIfLate(c)
		s.endReplayWaitIfLate(c)
		s.sweep(c)
		s.touch(c)
	}
	s.nextTick = s.now + tick
	return true
}

// setTimer asks for a Step at the next retry, probe or tick. Waits that need not be exact are left to the tick.
func (s *Scheduler) setTimer(ticked bool) {
	s.wakeBy(min(s.sleepers.due(), s.earlyTimers.due()))
	for _, t := range s.topics {
		if t.nextProbe > s.now && (t.outage || t.suspended.len() > 0) {
			s.wakeBy(t.nextProbe)
		}
		for _, route := range t.downRoutes {
			s.wakeBy(route.nextProbe)
		}
	}
	// One more tick after the last message, so that every claim learns of the
	// room that it left.
	if s.buffer.messages > 0 || !ticked {
		s.wakeBy(s.nextTick)
	}
}

// apply acts on one event.
func (s *Scheduler) apply(ev *Event) {
	switch ev.Kind {
	case Open:
		s.open(ev.Claim, ev.Info, ev.Is)
		return
	case Steer:
		s.steer(ev.Steering)
		return
	case Survived:
		s.learnSurvivors(ev.Survivors)
		return
	case Overdue:
		s.freeWorker(ev.Job)
		return
	case Skip:
		for _, c := range s.claims {
			s.skip(c, ev.Serial)
		}
		return
	case Mend:
		s.repair(ev.Repair)
		return
	case Stop:
		s.stopBy = min(s.stopBy, ev.Until)
		for _, c := range s.claims {
			s.revoke(c, ev.Until)
		}
		return
	default:
	}

	c := s.byID[ev.Claim]
	if c == nil {
		return
	}
	switch ev.Kind {
	case Deliver:
		if ev.Screened != nil {
			s.deliverScreened(c, ev.Arrivals, ev.Screened)
		} else {
			s.deliver(c, ev.Arrivals, s.now)
		}
	case Confirm:
		c.confirmed = max(c.confirmed, ev.Until)
		s.offerTurn(c)
	case Revoke:
		s.revoke(c, ev.Until)
	case Marked:
		s.markerStored(c)
	case Crowded:
		c.crowded = true
		s.evictEarly(c, c.deadLetters == 0)
		s.sweep(c)
	case Foreign:
		c.parking.foreign = ev.Is
	case CaughtUp:
		s.endReplayWait(c)
	case FindReplays:
		s.awaitReplays(c)
	case Lose:
		c.settled = c.settled[:0]
		s.end(c)
	default:
	}
}

// wakeBy asks for another Step no later than t.
func (s *Scheduler) wakeBy(t Time) { s.fx.Wake = min(s.fx.Wake, t) }

func (s *Scheduler) notify(n Notice) { s.fx.Notices = append(s.fx.Notices, n) }
