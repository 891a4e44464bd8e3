package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/sched"
)

const (
	// fetchTimeout limits one call of the decoder.
	fetchTimeout = 30 * time.Second

	// The wait for a registry that is away doubles from the first to the second.
	minRegistryBackoff = 100 * time.Millisecond
	maxRegistryBackoff = 2 * time.Second

	// suspectRetry is how often a line's first message is screened again while it is a suspect.
	suspectRetry = time.Second

	// otherRetries is how many of the suspects behind it may fail again with it, before the rest are left for the next time.
	otherRetries = 16
)

var errNoAnswerYet = errors.New("it has not answered yet")

// A line has the messages of a claim that wait to be screened, in order. A message is screened on the driver's
// goroutine if that can be done at once. It waits here, with all later ones, if its schema has to be fetched, if it is
// a suspect (see doubt.go), if the buffer has no room for its JSON, or if the member is paused. Its key is not known,
// so none may pass it.
//
// The waiting messages count against the buffer, and so use up the driver's credit. One goroutine works them off.
type line struct {
	claim *claim
	wake  chan struct{}

	// replays says that it has the replayed dead letters. Those have a window of their own, and so need no room.
	// And one that fails again is not held, since it only returns to where it was.
	replays bool

	// These need the engine's lock.
	queue     []*waitingMessage
	bytes     int
	running   bool
	needsRoom bool
	obstacle  obstacle

	// These belong to its goroutine. seen counts the first messages that have been screened
	// in search of a success, and retried is the last of those that was screened again.
	seen, retried int
}

// A waitingMessage is a message in a line.
type waitingMessage struct {
	*broker.Message
	arrived sched.Time

	// These need the engine's lock. counted is the evidence that it has given while it waited.
	suspicion suspicion
	counted   evidence
}

// An obstacle is why messages cannot be screened. It is zero while they can.
type obstacle struct {
	verdict verdict
	err     error
	since   sched.Time
}

// set records the latest cause, and keeps the time of the first.
func (o *obstacle) set(now sched.Time, v verdict, err error) {
	if o.err == nil {
		o.since = now
	}
	o.verdict = v
	o.err = err
}

// deliver screens as many of msgs as it can at once, and has the others wait.
func (l *line) deliver(msgs []broker.Message) {
	e := l.claim.engine
	e.mu.Lock()
	room := 0
	if len(l.queue) == 0 {
		room = l.room()
	}
	e.mu.Unlock()

	b := screenedBatches.Get().(*screenedBatch)
	defer screenedBatches.Put(b)
	for room > 0 && len(msgs) > 0 {
		isStopped := e.intake.addReady(b, room, len(msgs), func(i int) *broker.Message { return &msgs[i] })
		msgs = msgs[b.count():]
		b.detach()
		e.mu.Lock()
		l.handOver(b, e.clock.now())
		room = l.room()
		e.mu.Unlock()
		b.reset()
		if isStopped {
			break
		}
	}
	if len(msgs) > 0 {
		l.enqueue(msgs)
	}
}

// room returns how many bytes the line may hand over. It needs the lock.
func (l *line) room() int {
	e := l.claim.engine
	switch {
	case e.membership.plan.Paused:
		return 0 // A message that the filter drops is finished, and a pause finishes nothing.
	case l.replays:
		return maxScreenedBytes
	}
	return e.loop.sched.ScreeningRoom(l.claim.id)
}

// wakeIfRoom wakes the line's goroutine if that waits for room, and there is some now. It needs the lock.
func (l *line) wakeIfRoom() {
	if l.needsRoom && l.room() > 0 {
		pause.Nudge(l.wake)
	}
}

// handOver gives the scheduler a detached batch, and tells it what still waits. It needs the lock.
func (l *line) handOver(b *screenedBatch, arrived sched.Time) {
	c := l.claim
	if l.replays {
		markReplays(b.arrivals)
	}
	c.observe(b)
	c.engine.stepLocked(sched.Event{Kind: sched.Deliver, Claim: c.id, Arrivals: b.arrivals, Screened: &sched.Screening{
		Arrived: arrived, Filtered: b.filtered, FilteredBytes: b.filteredBytes, Unscreened: c.screening.unscreened(),
	}})
}

// tellScheduler tells the scheduler what waits. It needs the lock.
func (l *line) tellScheduler() {
	c := l.claim
	c.engine.stepLocked(sched.Event{Kind: sched.Deliver, Claim: c.id, Screened: &sched.Screening{Unscreened: c.screening.unscreened()}})
}

// enqueue adds copies of msgs to the line.
func (l *line) enqueue(msgs []broker.Message) {
	e := l.claim.engine
	now := e.clock.now()
	added := make([]*waitingMessage, 0, len(msgs))
	size := 0
	for len(added) < len(msgs) {
		slab := copySlab(msgs[len(added):])
		waiting := make([]waitingMessage, len(slab))
		for i := range slab {
			waiting[i] = waitingMessage{Message: &slab[i], arrived: now}
			added = append(added, &waiting[i])
			size += slab[i].Size()
		}
	}

	e.mu.Lock()
	defer e.mu.Unlock()
	if l.claim.lifetime.Err() != nil {
		return
	}
	l.queue = append(l.queue, added...)
	l.bytes += size
	l.tellScheduler()
	if l.running {
		pause.Nudge(l.wake)
	} else {
		l.running = true
		e.background.Go(l.run)
	}
}

// run works the line off, until it is empty or its claim has ended.
func (l *line) run() {
	ctx, in := l.claim.lifetime, l.claim.engine.intake
	b := screenedBatches.Get().(*screenedBatch)
	defer screenedBatches.Put(b)
	defer b.reset()
	backoff := minRegistryBackoff
	for ctx.Err() == nil {
		queue, room := l.look()
		if len(queue) == 0 {
			return
		}
		if room == 0 {
			l.await(sched.Never)
			continue
		}
		var first screened
		l.screenFirst(queue[0], &first)
		if first.verdict == unavailable {
			pause.For(ctx, backoff)
			backoff = min(2*backoff, maxRegistryBackoff)
			continue
		}
		backoff = minRegistryBackoff
		if first.hasFailed() && !l.replays && !l.isToBlame(queue, &first) {
			l.await(suspectRetry)
			continue
		}
		in.add(b, &first, queue[0].Message)
		in.addReady(b, room, len(queue), func(i int) *broker.Message { return queue[i].Message })
		l.pass(b)
	}
}

// look returns the waiting messages and the room for them. If there are none, the line's goroutine must end.
func (l *line) look() (queue []*waitingMessage, room int) {
	e := l.claim.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	room = l.room()
	l.running = len(l.queue) > 0
	l.needsRoom = l.running && room == 0
	if l.needsRoom {
		l.obstacle = obstacle{} // It is not tried meanwhile, so it may be gone.
	}
	return l.queue, room
}

// await waits for more messages or more room, for at most limit.
func (l *line) await(limit time.Duration) {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case <-l.wake:
	case <-timer.C:
	case <-l.claim.lifetime.Done():
	}
}

// screenFirst screens the line's first message, and fetches its schema if need be.
func (l *line) screenFirst(first *waitingMessage, x *screened) {
	e := l.claim.engine
	e.mu.Lock()
	if l.obstacle.err == nil {
		l.obstacle.set(e.clock.now(), unavailable, errNoAnswerYet)
	}
	e.mu.Unlock()

	l.claim.screenPatiently(first.Message, x)
	if x.verdict == unavailable {
		e.mu.Lock()
		defer e.mu.Unlock()
		l.obstacle.set(e.clock.now(), unavailable, x.err)
		l.tellScheduler()
	}
}

// screenPatiently screens m, and waits for its schema.
func (c *claim) screenPatiently(m *broker.Message, x *screened) {
	ctx, cancel := context.WithTimeout(c.lifetime, fetchTimeout)
	defer cancel()
	c.engine.intake.screen(ctx, m, x)
}

// isToBlame reports whether the line's first message, which has failed as x, is to become a dead letter.
func (l *line) isToBlame(queue []*waitingMessage, x *screened) bool {
	e, first := l.claim.engine, queue[0]
	if l.record(first, first, x) {
		l.searchForSuccess(queue)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	now := e.clock.now()
	if first.suspicion.doubt != nil && first.suspicion.blame(now) {
		return true
	}
	l.obstacle.set(now, x.verdict, x.err)
	l.tellScheduler()
	return false
}

// searchForSuccess screens the messages behind the first until enough succeed where that has failed. It takes
// those that it has not seen, and then the other suspects in turn, since the cause may have been mended.
func (l *line) searchForSuccess(queue []*waitingMessage) {
	var x screened
	goesOn := func(m *waitingMessage) bool {
		l.claim.screenPatiently(m.Message, &x)
		return x.verdict != unavailable && l.record(queue[0], m, &x)
	}
	seenBefore := max(1, l.seen)
	for l.seen = seenBefore; l.seen < len(queue); l.seen++ {
		if !goesOn(queue[l.seen]) {
			return
		}
	}
	failures := 0
	for i := 1; i < seenBefore && failures < otherRetries; i++ {
		l.retried = 1 + l.retried%(seenBefore-1)
		m := queue[l.retried]
		if !l.isSuspect(m) {
			continue
		}
		if !goesOn(m) {
			return
		}
		if x.hasFailed() {
			failures++
		}
	}
}

func (l *line) isSuspect(m *waitingMessage) bool {
	l.claim.engine.mu.Lock()
	defer l.claim.engine.mu.Unlock()
	return m.suspicion.doubt != nil
}

// record takes in that m has been screened as x, and reports whether first still needs successes to be blamed.
func (l *line) record(first, m *waitingMessage, x *screened) bool {
	c := l.claim
	c.engine.mu.Lock()
	defer c.engine.mu.Unlock()
	if c.lifetime.Err() != nil {
		return false
	}
	now := c.engine.clock.now()
	fresh := x.evidence.without(m.counted)
	m.counted.add(fresh)
	c.totals.doubts.observe(now, fresh)
	if x.hasFailed() {
		c.totals.doubts.suspect(now, &m.suspicion, x.failedAt)
	} else {
		m.suspicion.withdraw()
	}
	return first.suspicion.needsSuccesses()
}

// pass hands over a batch of the line's first messages.
func (l *line) pass(b *screenedBatch) {
	defer b.reset()
	b.detach()
	n := b.count()
	l.seen = max(0, l.seen-n)

	e := l.claim.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	arrived := l.queue[0].arrived
	for _, m := range l.queue[:n] {
		m.suspicion.withdraw()
		b.evidence = b.evidence.without(m.counted)
		l.bytes -= m.Size()
	}
	clear(l.queue[:n])
	l.queue = l.queue[n:]
	l.obstacle = obstacle{}
	l.handOver(b, arrived)
}

// screening is a claim's state in screening. It needs the engine's lock.
type screening struct {
	source, replays line
	parked          parkedScreening
}

func newScreening(c *claim) *screening {
	return &screening{
		source:  line{claim: c, wake: make(chan struct{}, 1)},
		replays: line{claim: c, wake: make(chan struct{}, 1), replays: true},
		parked:  parkedScreening{suspects: map[parkedID]*suspicion{}, counted: map[uint64]int64{}},
	}
}

// unscreened describes both lines for the scheduler.
func (s *screening) unscreened() sched.Unscreened {
	u := sched.Unscreened{Since: sched.Never, Replays: len(s.replays.queue) > 0}
	for _, l := range [...]*line{&s.source, &s.replays} {
		if len(l.queue) > 0 {
			u.Messages += len(l.queue)
			u.Bytes += l.bytes
			u.Since = min(u.Since, l.queue[0].arrived)
		}
	}
	if l := &s.source; len(l.queue) > 0 {
		u.ReadOn = l.queue[0].suspicion.needsSuccesses() && l.obstacle.verdict != unavailable
	}
	return u
}

// end takes the messages of an ended claim out of their topic's doubts.
func (s *screening) end() {
	for _, m := range slices.Concat(s.source.queue, s.replays.queue) {
		m.suspicion.withdraw()
	}
	for _, suspicion := range s.parked.suspects {
		suspicion.withdraw()
	}
}

// observe adds a batch to what is known of the claim's topic. It needs the lock.
func (c *claim) observe(b *screenedBatch) {
	now := c.engine.clock.now()
	c.totals.doubts.observe(now, b.evidence)
	c.totals.matches.observe(now, len(b.filtered), b.hasKept)
}
