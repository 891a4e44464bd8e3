package sched

import "math/rand/v2"

// A Scheduler holds every unfinished message of one member.
type Scheduler struct {
	cfg    Config
	jitter *rand.Rand
	now    Time
	fx     *Effects

	claims     []*claim // live ones, oldest first
	byID       map[ClaimID]*claim
	partitions map[partitionID]*partition
	touched    []*claim // those that need an Update
	draining   int      // claims that are revoked and not yet ended
	stopBy     Time     // Never until a Stop

	turns    fifo[*claim] // claims with a ready lane, served in turn
	sleepers heap[*lane]  // by when they wake
	unstored fifo[*lane]  // lanes whose dead letter waits for a free store
	running  int          // jobs
	storing  int          // letters
	nextRate Time         // when the rate limit has been paid up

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
		byID:       map[ClaimID]*claim{},
		partitions: map[partitionID]*partition{},
		stopBy:     Never,
	}
}

// Step applies in at time now, which never goes back, and overwrites fx.
func (s *Scheduler) Step(now Time, in *Inputs, fx *Effects) {
	*fx = Effects{
		Updates: fx.Updates[:0], Cancel: fx.Cancel[:0], Ended: fx.Ended[:0],
		Start: fx.Start[:0], Letters: fx.Letters[:0], Wake: Never,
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
	s.detachStragglers()
	s.startJobs()
	s.startLetters()
	s.advanceDrains()
	s.updateCredit()
}

func (s *Scheduler) apply(ev *Event) {
	switch ev.Kind {
	case Open:
		s.open(ev.Claim, ev.Info)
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
	case Lose:
		c.settled = c.settled[:0]
		s.end(c)
	default:
	}
}

func (s *Scheduler) wakeBy(t Time) { s.fx.Wake = min(s.fx.Wake, t) }
