package sim

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/sched"
	"github.com/weir/weir/internal/verify/history"
)

// A behaviour is how the handler takes a message.
type behaviour uint8

const (
	good behaviour = iota
	poison
	malformed
	invalid      // it lacks its id, and never reaches the handler
	killsProcess // the member's own
	killsService // the one that all members share
	early        // it needs the next message of its key first
)

// A record is a published message, and what has become of it.
type record struct {
	history.Message
	lane      sched.LaneID
	behaviour behaviour
	next      *record // of its key
	isReplay  bool

	deliveredTo    *claim
	dead           bool
	done           bool // the handler has succeeded
	flakyFailures  int
	wasKilledAlone bool // its member was killed from outside while nothing else ran there
}

// An outageKind says which calls an outage fails, and how.
type outageKind uint8

const (
	failsAtTheEnd outageKind = iota // those that end during it
	refuses                         // those that begin during it, at once; earlier ones still succeed
	hangs                           // those that begin during it, when the wait for a reply is over
)

// app is the handler, and what it depends on.
type app struct {
	records            map[string]*record // by id
	outageFrom, outage time.Duration
	outageKind         outageKind
	serviceBack        time.Duration
	calls              []*call
}

// A call is a job in the handler.
type call struct {
	process  *process
	job      *sched.Job
	attempt  int // of its first message, in the history
	began    time.Duration
	overdue  bool // the scheduler has been told
	reported bool // its result, by a consumer that RetriesAtTimeout
	ended    bool
}

var errHandler = errors.New("the handler failed")

// publish makes the partitions and their messages, and may plan an outage. It keeps the bad messages within the
// budget for dead letters, or they could be held for ever.
func (w *world) publish() {
	for i := range 1 + w.rand.IntN(3) + w.morePartitions {
		w.partitions = append(w.partitions, &partition{index: int32(i), parked: &parkingLog{world: w}})
	}
	w.app.records = map[string]*record{}
	keys := 1 + w.rand.IntN(40)
	bad := w.rand.IntN(4)
	last := map[int]*record{}
	count := 20 + w.rand.IntN(150)
	for range count {
		k := w.rand.IntN(keys)
		key := fmt.Sprint("k", k)
		r := &record{Message: history.Message{Key: key, Seq: w.history.Published[key]}, lane: sched.FirstKeyLane + sched.LaneID(k)}
		w.history.Published[key]++
		if bad > 0 && w.oneIn(count/4) {
			bad--
			r.behaviour = behaviour(1 + w.rand.IntN(int(early)))
			if w.cleanOnly && r.behaviour == killsProcess {
				r.behaviour = poison
			}
		}
		r.isReplay = w.hasReplays && w.oneIn(8)
		if last[k] != nil {
			last[k].next = r
		}
		last[k] = r
		w.app.records[r.String()] = r

		p := w.partitions[k%len(w.partitions)]
		p.log = append(p.log, r)
		p.left++
		// With an odd number of keys the messages come over the whole period of faults, and otherwise all at once.
		p.visibleAt = append(p.visibleAt, faultPeriod*time.Duration(len(w.app.records))/time.Duration(count)*time.Duration(keys%2))
	}
	// Only without bad messages is each dead letter the outage's.
	if w.oneIn(2) && w.badMessages() == 0 {
		w.app.outageKind = outageKind(w.rand.IntN(int(hangs) + 1))
		w.app.outageFrom = w.upTo(faultPeriod / 4)
		w.app.outage = w.upTo(5 * time.Minute)
	}
}

func (w *world) badMessages() (n int) {
	for _, r := range w.app.records {
		if r.behaviour != good {
			n++
		}
	}
	return n
}

func (w *world) inOutage() bool {
	return w.now >= w.app.outageFrom && w.now < w.app.outageFrom+w.app.outage
}

func (w *world) recordOf(m *broker.Message) *record { return w.app.records[m.ID] }

// begin starts the handler. The history has a batch's messages only once it has
// ended, since a handler that fails one of a run does not touch the rest.
func (w *world) begin(p *process, job *sched.Job) {
	c := &call{process: p, job: job, began: w.now}
	w.app.calls = append(w.app.calls, c)
	p.calls = append(p.calls, c)
	c.attempt = w.recordAttempt(w.recordOf(job.Items[0].Message))
	if w.now < w.app.serviceBack {
		w.after(time.Millisecond, func() { c.end(sched.Result{Outcome: sched.Postponed, Err: errHandler}) })
		return
	}
	took := w.upTo(100 * time.Millisecond)
	finish := func() { w.finishCall(c) }
	switch {
	case w.inOutage() && w.app.outageKind == refuses:
		took = time.Millisecond
		finish = c.fail
	case w.inOutage() && w.app.outageKind == hangs:
		took = longestCall
		finish = c.fail
	case w.oneIn(30):
		took = w.upTo(longestCall)
	}
	w.after(took, finish)
	if took > handlerTimeout {
		p.later(handlerTimeout, c.timeOut)
	}
}

// timeOut frees the worker of a call that still runs, as the engine's watchdog does.
func (c *call) timeOut() {
	p := c.process
	switch {
	case c.ended:
	case p.world.flaw == RetriesAtTimeout:
		job := c.job
		c.job = &sched.Job{Claim: job.Claim, Others: slices.Clone(job.Others), Items: slices.Clone(job.Items)}
		c.reported = true
		c.overdue = true
		job.Result = sched.Result{Outcome: sched.Failed, Err: errHandler}
		p.step(&sched.Inputs{Jobs: []*sched.Job{job}})
	default:
		c.overdue = true
		p.event(sched.Event{Kind: sched.Overdue, Job: c.job})
	}
}

// fail ends a call as an outage does.
func (c *call) fail() {
	outcome := sched.Failed
	if c.process.world.flaw == BlamesMessages {
		outcome = sched.Permanent
	}
	c.end(sched.Result{Outcome: outcome, Err: errHandler})
}

// recordAttempt adds an attempt to the history, and returns its index.
func (w *world) recordAttempt(r *record) int {
	w.history.Attempts = append(w.history.Attempts, history.Attempt{Message: r.Message, Start: w.now, End: w.now, Early: r.behaviour == early || r.isReplay})
	return len(w.history.Attempts) - 1
}

// finishCall works out the results of a call whose time is up.
func (w *world) finishCall(c *call) {
	if c.ended {
		return
	}
	for _, item := range c.job.Items {
		switch w.recordOf(item.Message).behaviour {
		case killsProcess:
			c.process.die()
			return
		case killsService:
			w.app.serviceBack = w.now + w.upTo(time.Second)
			for _, other := range w.app.calls {
				other.end(sched.Result{Outcome: sched.Crashed, Err: errHandler})
			}
			w.app.calls = nil
			return
		default:
		}
	}
	if w.inOutage() && w.app.outageKind == failsAtTheEnd {
		c.fail()
		return
	}

	w.handleBatch(c)
	c.end(sched.Result{})
}

// handle returns the handler's result for one message.
func (w *world) handle(r *record) sched.Result {
	switch {
	case w.routeGoesDown && r.lane%2 == 1 && w.now > faultPeriod/4 && w.now < faultPeriod/2:
		return sched.Result{Outcome: sched.Postponed, DownRoute: 1, NoCause: w.oneIn(2), Err: errHandler}
	case r.behaviour == poison:
		return sched.Result{Outcome: sched.Failed, Err: errHandler}
	case r.behaviour == malformed:
		return sched.Result{Outcome: sched.Permanent, Err: errHandler}
	case r.behaviour == early && (r.next == nil || !r.next.done):
		return sched.Result{Outcome: sched.NotYet, Err: errHandler}
	case w.app.outage == 0 && r.flakyFailures < w.cfg.Attempts-1 && w.oneIn(10):
		r.flakyFailures++
		return sched.Result{Outcome: sched.Failed, Err: errHandler}
	case w.longDelays && w.now < faultPeriod && w.oneIn(15):
		return sched.Result{Outcome: sched.Postponed, Throttled: w.oneIn(2), Delay: 20*time.Second + w.upTo(10*time.Second), Err: errHandler}
	case w.schedules && w.now < faultPeriod && w.oneIn(20):
		return sched.Result{Outcome: sched.Postponed, Scheduled: true, Delay: time.Millisecond + w.upTo(30*time.Second), Err: sched.ErrScheduled}
	case w.oneIn(20):
		return sched.Result{Outcome: sched.Postponed, Delay: time.Duration(w.rand.IntN(2)) * time.Second, Err: errHandler}
	}
	r.done = true
	return sched.Result{}
}

// abandon ends the attempt, without telling the scheduler.
func (c *call) abandon() {
	if !c.ended {
		w := c.process.world
		c.ended = true
		w.history.Attempts[c.attempt].End = w.now
	}
}

// end ends the attempt, and gives the scheduler its result.
func (c *call) end(result sched.Result) {
	if c.ended {
		return
	}
	c.abandon()
	if !c.reported {
		c.job.Result = result
		c.process.input(func(in *sched.Inputs) { in.Jobs = append(in.Jobs, c.job) })
	}
}

// recordDeadLetter checks the promises poison and outage as a dead letter is stored.
func (w *world) recordDeadLetter(p *process, letter *sched.DeadLetter) {
	r := w.recordOf(letter.Message)
	r.dead = true
	w.history.DeadLetters = append(w.history.DeadLetters, r.Message)
	if letter.Reason == sched.ReasonSkipped {
		return
	}
	switch {
	case r.behaviour != good:
	case w.app.outage == 0:
		w.fail("poison: the good message %v became a dead letter ("+string(letter.Reason)+")", r)
	case p.lostGoodMessage:
		w.fail("outage: %v is one dead letter too many", r)
	default:
		p.lostGoodMessage = true
	}
}
