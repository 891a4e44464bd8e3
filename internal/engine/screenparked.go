package engine

import (
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/parking"
	"github.com/weir/weir/internal/sched"
)

// A parked message has its original bytes, and is screened each time that it is loaded. Its key is known, so one that
// cannot be screened for now needs no line: the scheduler gets it as undecided, and has it loaded again later.

const (
	// fetchPatience is how long a call on the parking log waits for a schema. The claim's
	// writes and other claims' reads wait meanwhile, so a longer fetch goes on without the call.
	fetchPatience = 200 * time.Millisecond

	// parkedObstacleLife is how long after its last undecided message a claim is still reported as waiting.
	parkedObstacleLife = 10 * time.Second
)

// parkedScreening is a claim's state in screening its parked messages. It needs the engine's lock.
type parkedScreening struct {
	suspects map[parkedID]*suspicion
	fetching bool

	// counted has, for each run with an undecided message, the number of the first that has not given its evidence.
	// Those before it are loaded again and again.
	counted map[uint64]int64

	// obstacle lasts until a time, or until undecided is loaded and screened.
	obstacle  obstacle
	until     sched.Time
	undecided parkedID
}

type parkedID struct {
	run    uint64
	number int64
}

// A failedLoad is a loaded message that has an error from screening.
type failedLoad struct {
	id      parkedID
	verdict verdict
	at      stage
	invalid *sched.Invalid // of its arrival
}

// screenLoaded returns the arrivals for a call's messages, as far as the call has room for them.
func (c *claim) screenLoaded(call *sched.ParkingCall) []sched.Arrival {
	in := c.engine.intake
	b := new(screenedBatch)
	var failed []failedLoad
	var isDropped []bool
	x := new(screened)
	mayFetch := true
	for _, loaded := range call.Result.Messages {
		if b.bytes >= call.MaxBytes {
			break
		}
		in.screen(in.noWait, loaded.Message, x)
		if x.verdict == unavailable && mayFetch {
			c.fetchBriefly(loaded.Message, x)
			mayFetch = x.verdict != unavailable
		}
		if c.isCounted(parkedID{loaded.Run, loaded.Number}, x) {
			x.evidence = evidence{}
		}
		in.add(b, x, loaded.Message)
		isDropped = append(isDropped, x.verdict == dropped)
		if x.err != nil {
			failed = append(failed, failedLoad{parkedID{loaded.Run, loaded.Number}, x.verdict, x.failedAt, b.arrivals[len(b.arrivals)-1].Invalid})
		}
	}
	b.detach()
	c.judgeLoaded(b, call.Result.Messages[:b.count()], failed)

	arrivals := make([]sched.Arrival, len(isDropped))
	rest := b.arrivals
	for i := range arrivals {
		if !isDropped[i] {
			arrivals[i] = rest[0]
			rest = rest[1:]
		}
	}
	return arrivals
}

// isCounted reports whether a message that is screened as x has given its evidence at an earlier load.
func (c *claim) isCounted(id parkedID, x *screened) bool {
	e, p := c.engine, &c.screening.parked
	e.mu.Lock()
	defer e.mu.Unlock()
	isMended := p.suspects[id] != nil && x.err == nil
	return id.number < p.counted[id.run] && !isMended
}

// fetchBriefly has m's schema fetched, unless a fetch is under way. If that is quick, it screens m anew into x.
func (c *claim) fetchBriefly(m *broker.Message, x *screened) {
	e, p := c.engine, &c.screening.parked
	e.mu.Lock()
	wasFetching := p.fetching
	p.fetching = true
	e.mu.Unlock()
	x.err = errNoAnswerYet
	if wasFetching {
		return
	}

	own := m.Clone()
	result := make(chan *screened, 1)
	e.background.Go(func() {
		fetched := new(screened)
		c.screenPatiently(&own, fetched)
		e.mu.Lock()
		defer e.mu.Unlock()
		p.fetching = false
		result <- fetched
	})
	select {
	case fetched := <-result:
		*x = *fetched
	case <-time.After(fetchPatience):
	}
}

// judgeLoaded decides which of the failed messages of a batch are to blame, and marks the others as undecided.
func (c *claim) judgeLoaded(b *screenedBatch, loaded []parking.Copy, failed []failedLoad) {
	e, p := c.engine, &c.screening.parked
	e.mu.Lock()
	defer e.mu.Unlock()
	if c.lifetime.Err() != nil {
		return
	}
	now := e.clock.now()
	for _, f := range failed {
		if f.verdict == unavailable {
			continue
		}
		if p.suspects[f.id] == nil {
			p.suspects[f.id] = new(suspicion)
		}
		c.totals.doubts.suspect(now, p.suspects[f.id], f.at)
	}
	c.observe(b)

	undecided := map[parkedID]bool{}
	isReloaded := map[uint64]bool{}
	for _, f := range failed {
		if f.verdict != unavailable && p.suspects[f.id].blame(now) {
			continue
		}
		if len(undecided) == 0 {
			p.setObstacle(now, f)
		}
		f.invalid.Kind = sched.Undecided
		undecided[f.id] = true
		isReloaded[f.id.run] = isReloaded[f.id.run] || f.verdict != unavailable
	}
	for _, m := range loaded {
		if isReloaded[m.Run] {
			p.counted[m.Run] = max(p.counted[m.Run], m.Number+1)
		} else if m.Number+1 >= p.counted[m.Run] {
			delete(p.counted, m.Run)
		}
		if id := (parkedID{m.Run, m.Number}); !undecided[id] {
			p.forget(id)
		}
	}
}

func (p *parkedScreening) setObstacle(now sched.Time, f failedLoad) {
	if now >= p.until {
		p.obstacle = obstacle{}
	}
	p.obstacle.set(now, f.verdict, f.invalid.Err)
	p.until = now + parkedObstacleLife
	p.undecided = f.id
}

// forget is called for a message that has passed, or is to blame.
func (p *parkedScreening) forget(id parkedID) {
	if s := p.suspects[id]; s != nil {
		s.withdraw()
		delete(p.suspects, id)
	}
	if id == p.undecided {
		p.until = 0
	}
}
