// Package sim runs the real scheduler and parking store against a model broker, under seeded
// crashes, freezes, lost claims, failed commits and handler faults. It has no
// goroutine or clock, so a seed replays a run exactly.
package sim

import (
	"container/heap"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/weir/weir/internal/sched"
	"github.com/weir/weir/internal/verify/history"
)

// A Flaw breaks the consumer on purpose, to show that the checks can fail.
type Flaw string

// The flaws.
const (
	Sound              Flaw = ""
	CommitsFirst       Flaw = "commits before handling"
	IgnoresKeys        Flaw = "ignores keys"
	SettlesAfterLoss   Flaw = "settles after a lost claim"
	BlamesMessages     Flaw = "takes each failure for the message's fault"
	RetriesAtTimeout   Flaw = "retries a job at its timeout, while it still runs"
	SettlesBeforeCopy  Flaw = "settles a message before its parked copy is stored"
	QueuesReplays      Flaw = "runs a replay after the other messages of its key"
	PassesParked       Flaw = "lets a key pass the messages that the last owner has parked"
	ReversesKeyInBatch Flaw = "reverses a key's messages in a batch"
	GoesOnInBatch      Flaw = "handles a key's later messages in a batch after one has failed"
)

const (
	// Faults come during the first part of a run. After that the work must end.
	faultPeriod = 40 * time.Second
	timeLimit   = 2 * time.Hour
	stepLimit   = 2_000_000

	messageSize = 600

	session        = 3 * time.Second
	commitInterval = 200 * time.Millisecond
	handlerTimeout = time.Second
	longestCall    = 2 * handlerTimeout // a reply may come late
	drainTimeout   = 2 * time.Second
)

// A world is one run: the broker, the members, the handler and the clock.
type world struct {
	rand       *rand.Rand
	flaw       Flaw
	now        time.Duration
	eventQueue eventQueue
	serial     int

	cfg            sched.Config
	partitionOrder bool
	morePartitions int  // for batches to span
	isQueue        bool // receipts are numbered for each claim, and settle at once
	ackTimeout     time.Duration
	longDelays     bool // the handler sometimes asks for a delay that gets its key parked
	schedules      bool // it also says of some messages that they are not due yet
	routeGoesDown  bool // the keys of odd lanes take a route that is down for a while
	hasReplays     bool
	cleanOnly      bool // members only stop, start and rebalance

	partitions []*partition
	members    []*member
	app        app
	history    history.History
	broken     error
	coverage   Coverage
}

// Coverage counts how much of parking and of batches a run has gone through.
type Coverage struct {
	Copies           int // messages that were parked
	TakenOver        int // parked keys that a new owner found
	CrashesInMidCopy int

	SpanningBatches      int
	InterruptedBatches   int // spanning ones, cancelled for one of their claims
	BatchesWithAKeyTwice int
}

// Run plays one seed, and returns the promises that it broke.
func Run(seed uint64, flaw Flaw) (Coverage, error) {
	w := newWorld(seed, flaw)
	if err := w.play(); err != nil {
		return w.coverage, fmt.Errorf("seed %d: %w", seed, err)
	}
	return w.coverage, nil
}

// newWorld plans a run.
func newWorld(seed uint64, flaw Flaw) *world {
	r := rand.New(rand.NewPCG(seed, 0))
	w := &world{
		rand: r, flaw: flaw, partitionOrder: r.IntN(5) == 0, isQueue: r.IntN(2) == 0, cleanOnly: r.IntN(4) == 0,
		history: history.History{Published: map[string]int{}},
		cfg: sched.Config{
			Concurrency: 1 + r.IntN(12), BatchSize: max(1, r.IntN(8)-3), Attempts: 1 + r.IntN(4),
			Backoff: 100 * time.Millisecond, MaxBackoff: time.Minute, Timeout: handlerTimeout, MaxWait: 20 * time.Second,
			Rate: []float64{0, 0, 50}[r.IntN(3)], MaxMessages: 8 + r.IntN(200), MaxBytes: 20_000 + r.IntN(100_000),
		},
	}
	if w.isQueue && r.IntN(2) == 0 {
		w.ackTimeout = 20 * time.Second
	}
	w.cfg.Tenants = r.IntN(4) == 0
	w.drawBulkSettings(seed)
	w.cfg.ErrorText = error.Error
	w.cfg.Original = w.original
	w.longDelays = r.IntN(2) == 0
	w.schedules = w.longDelays && seed%5 == 4
	w.routeGoesDown = seed%4 == 3
	w.hasReplays = r.IntN(3) == 0
	w.publish()
	for range 1 + r.IntN(3) {
		m := &member{world: w}
		w.members = append(w.members, m)
		m.start()
	}
	for range r.IntN(8) {
		w.after(w.upTo(faultPeriod), w.injectFault)
	}
	for range r.IntN(4) {
		w.after(w.upTo(faultPeriod), w.steer)
	}
	for range r.IntN(6) {
		w.after(w.upTo(faultPeriod), w.skip)
	}
	for range r.IntN(4) {
		w.after(w.upTo(faultPeriod), w.crowd)
	}
	for range r.IntN(3) {
		w.after(w.upTo(faultPeriod), w.repair)
	}
	w.after(operatorPatience, w.operate)
	return w
}

// play runs until the work is done, and then judges it.
func (w *world) play() error {
	for steps := 0; !w.finished() && w.broken == nil; steps++ {
		if w.now > timeLimit || steps > stepLimit {
			return fmt.Errorf("progress: the backlog has not drained after %v and %d steps", w.now, steps)
		}
		next := heap.Pop(&w.eventQueue).(event)
		w.now = next.at
		next.do()
	}
	return w.checkPromises()
}

// upTo returns a random time above zero, and at most d.
func (w *world) upTo(d time.Duration) time.Duration {
	return time.Duration(1 + w.rand.Int64N(int64(d)))
}
func (w *world) oneIn(n int) bool    { return w.rand.IntN(n) == 0 }
func (w *world) injectsFaults() bool { return !w.cleanOnly && w.now < faultPeriod }

// fail records a broken promise.
func (w *world) fail(format string, about fmt.Stringer) {
	w.broken = errors.Join(w.broken, fmt.Errorf("at %v, "+format, w.now, about))
}

// injectFault stops, kills, freezes or disconnects a random member.
func (w *world) injectFault() {
	m := w.members[w.rand.IntN(len(w.members))]
	if m.process == nil {
		return
	}
	switch fault := w.rand.IntN(4); {
	case w.cleanOnly || fault == 0:
		m.process.stop()
	case fault == 1:
		m.process.killFromOutside()
	case fault == 2:
		m.process.freeze(w.upTo(3 * session))
	default:
		m.process.disconnect()
	}
}

// steer pauses, slows or guards a member for a while, as its fleet may.
func (w *world) steer() {
	p := w.members[w.rand.IntN(len(w.members))].process
	if p == nil {
		return
	}
	odd := sched.Steering{
		Paused: w.oneIn(3), Concurrency: 1 + w.rand.IntN(w.cfg.Concurrency), Rate: float64(20 * w.rand.IntN(2)),
		Topics: []sched.TopicSteering{{Guard: sched.Guard(w.rand.IntN(4)), Part: 1 - w.rand.Float64(), Away: w.oneIn(3)}},
	}
	usual := sched.Steering{Concurrency: w.cfg.Concurrency, Rate: w.cfg.Rate, Topics: []sched.TopicSteering{{Part: 1}}}
	p.later(0, func() {
		p.event(sched.Event{Kind: sched.Steer, Steering: &odd})
		p.later(w.upTo(faultPeriod), func() { p.event(sched.Event{Kind: sched.Steer, Steering: &usual}) })
	})
}

// skip skips a message that is among the problems, or whichever has some serial, wherever it is.
func (w *world) skip() {
	p := w.members[w.rand.IntN(len(w.members))].process
	if p == nil {
		return
	}
	p.later(0, func() {
		serial := w.rand.Int64N(200)
		if problems := p.sched.Problems(); len(problems) > 0 && !w.oneIn(4) {
			serial = problems[w.rand.IntN(len(problems))].Serial + w.rand.Int64N(2)
		}
		p.event(sched.Event{Kind: sched.Skip, Serial: serial})
	})
}

// finished reports whether the broker has heard that every message is finished, at the source and in the parking logs.
func (w *world) finished() bool {
	for _, p := range w.partitions {
		if p.left > 0 {
			return false
		}
	}
	return !slices.ContainsFunc(w.partitions, func(p *partition) bool { return !p.parked.isEmpty() })
}

// checkPromises judges the run's history.
func (w *world) checkPromises() error {
	if w.broken != nil {
		return w.broken
	}
	h := &w.history
	promises := map[string]error{"no-loss": h.NoLoss(), "key-order": errors.Join(h.KeyOrder(), h.NoOverlap())}
	if w.cleanOnly {
		promises["clean-stop"] = h.NoRepeats()
	}
	var errs []error
	for _, name := range []string{"no-loss", "key-order", "clean-stop"} {
		if err := promises[name]; err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", name, err))
		}
	}
	return errors.Join(errs...)
}

// An event is something that happens at a time.
type event struct {
	at     time.Duration
	serial int
	do     func()
}

// after makes do happen d from now.
func (w *world) after(d time.Duration, do func()) {
	w.serial++
	heap.Push(&w.eventQueue, event{w.now + d, w.serial, do})
}

// An eventQueue is a heap that yields the earliest event first.
type eventQueue []event

func (a eventQueue) Len() int      { return len(a) }
func (a eventQueue) Swap(i, j int) { a[i], a[j] = a[j], a[i] }
func (a *eventQueue) Push(x any)   { *a = append(*a, x.(event)) }

func (a eventQueue) Less(i, j int) bool {
	return a[i].at < a[j].at || a[i].at == a[j].at && a[i].serial < a[j].serial
}

func (a *eventQueue) Pop() any {
	last := (*a)[len(*a)-1]
	*a = (*a)[:len(*a)-1]
	return last
}
