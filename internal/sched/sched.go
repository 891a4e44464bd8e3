package sched

import "math/rand/v2"

// A Scheduler holds every unfinished message of one member.
type Scheduler struct {
	cfg    Config
	jitter *rand.Rand
	holder uint32 // names this member in markers
	now    Time
	fx     *Effects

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

	turns    fifo[*claim] // claims with a ready lane, served in turn
	sleepers heap[*lane]  // by when they wake
	asides   heap[*lane]  // by when their early messages are retried
	solo     solo
	unstored fifo[*lane] // lanes whose dead letter waits for a free store
	running  int         // jobs that have a worker
	overdue  int         // jobs that run past their timeout, and have given theirs up
	storing  int         // letters
	nextRate Time        // when the rate limit has been paid up

	troubles []Trouble // the oldest first
	buffer   buffer
	admitted int64 // numbers the entries
	nextTick Time

	entries pool[entry]
	lanes   pool[lane]
	jobs    pool[Job]
}

// New returns a Scheduler with no claims.
func New(cfg Config) *Scheduler {
	return &Scheduler{
		cfg:        cfg,
		jitter:     rand.New(rand.NewPCG(cfg.Seed, 0)),
		holder:     rand.New(rand.NewPCG(cfg.Seed, 1)).Uint32(),
		carried:    map[partitionID]map[uint32]carried{},
		byID:       map[ClaimID]*claim{},
		partitions: map[partitionID]*partition{},
		stopBy:     Never,
	}
}

// Step applies in at time now, which never goes back, and overwrites fx.
func (s *Scheduler) Step(now Time, in *Inputs, fx *Effects) {
	*fx = Effects{
		Updates: fx.Updates[:0], Cancel: fx.Cancel[:0], Ended: fx.Ended[:0],
		Start: fx.Start[:0], Letters: fx.Letters[:0], Marks: fx.Marks[:0], Notices: fx.Notices[:0], Wake: Never,
	}
	s.now, s.fx = now, fx

	// Events come first, so that a result never settles a claim that was lost
	// in the same Step.
	for i := range in.Events {
		s.apply(&in.Events[i])
	}
	for _, job := range in.Jobs {
		s.finishJob(job)
	}
	for _, letter := range in.Letters {
		s.finishLetter(letter)
	}
	s.wakeSleepers()
	s.wakeAsides()
	s.detachStragglers()
	s.tendQuarantines()
	s.tendTopics()
	ticked := s.tick()
	s.startJobs()
	for _, c := range s.touched {
		s.makeRoom(c, false)
	}
	s.startLetters()
	s.advanceDrains()
	s.writeMarkers()
	s.updateCredit()
	s.setTimer(ticked)
}

// tick does what need not be done at every Step, and reports whether it was time.
func (s *Scheduler) tick() bool {
	if s.now < s.nextTick {
		return false
	}
	for _, c := range s.claims {
		c.pace.measure(s.now - s.nextTick + tick)
		s.handBackIfLate(c)
		s.touch(c)
	}
	s.nextTick = s.now + tick
	return true
}

// setTimer covers the waits that did not ask for themselves. Those that need
// not be exact are left to the tick.
func (s *Scheduler) setTimer(ticked bool) {
	s.wakeBy(min(s.sleepers.due(), s.asides.due()))
	for _, t := range s.topics {
		if t.nextProbe > s.now && (t.down || t.parked.len() > 0) {
			s.wakeBy(t.nextProbe)
		}
	}
	// One more tick after the last message, so that every claim learns of the
	// room that it left.
	if s.buffer.held > 0 || !ticked {
		s.wakeBy(s.nextTick)
	}
}

func (s *Scheduler) apply(ev *Event) {
	switch ev.Kind {
	case Open:
		s.open(ev.Claim, ev.Info)
		return
	case Steer:
		s.steer(ev.Steering)
		return
	case Overdue:
		s.freeWorker(ev.Job)
		return
	case Skip:
		for _, c := range s.claims {
			s.skip(c, ev.Serial)
		}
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
		s.deliver(c, ev.Arrivals)
	case Confirm:
		c.confirmed = max(c.confirmed, ev.Until)
		s.offerTurn(c)
	case Revoke:
		s.revoke(c, ev.Until)
	case Marked:
		s.marked(c)
	case Crowded:
		c.crowded = true
		s.makeRoom(c, c.letters == 0)
	case Lose:
		c.settled = c.settled[:0]
		s.end(c)
	default:
	}
}

func (s *Scheduler) wakeBy(t Time) { s.fx.Wake = min(s.fx.Wake, t) }

func (s *Scheduler) notify(n Notice) { s.fx.Notices = append(s.fx.Notices, n) }
