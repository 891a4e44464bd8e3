package sim

import (
	"errors"
	"fmt"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/history"
	"github.com/weir/weir/internal/sched"
)

// A nature is how the handler takes a message.
type nature uint8

const (
	good nature = iota
	poison
	malformed
	keyless      // it lacks its id, and never reaches the handler
	killsProcess // the member's own
	killsService // the one that all members share
	early        // it needs the next message of its key first
)

type record struct {
	history.Message
	lane   sched.LaneID
	nature nature
	next   *record // of its key

	done   bool // the handler has succeeded
	flaked int
}

// app is the handler, and what it depends on.
type app struct {
	records            map[string]*record // by id
	outageFrom, outage time.Duration
	serviceBack        time.Duration
	calls              []*call
}

// A call is a job in the handler.
type call struct {
	process  *process
	job      *sched.Job
	attempts []int // in the history
	over     bool
}

var errHandler = errors.New("the handler failed")

// publish keeps the bad messages within the budget, or they could be held for ever.
func (w *world) publish() {
	for i := range 1 + w.rand.IntN(3) {
		w.partitions = append(w.partitions, &partition{index: int32(i)})
	}
	w.app.records = map[string]*record{}
	keys, bad := 1+w.rand.IntN(40), w.rand.IntN(4)
	last := map[int]*record{}
	count := 20 + w.rand.IntN(150)
	for range count {
		k := w.rand.IntN(keys)
		key := fmt.Sprint("k", k)
		r := &record{Message: history.Message{Key: key, Seq: w.history.Published[key]}, lane: sched.FirstKeyLane + sched.LaneID(k)}
		w.history.Published[key]++
		if bad > 0 && w.oneIn(count/4) {
			bad--
			if r.nature = nature(1 + w.rand.IntN(int(early))); w.gentle && r.nature == killsProcess {
				r.nature = poison
			}
		}
		if last[k] != nil {
			last[k].next = r
		}
		last[k], w.app.records[r.String()] = r, r

		p := w.partitions[k%len(w.partitions)]
		p.log, p.left = append(p.log, r), p.left+1
		p.visibleAt = append(p.visibleAt, stormLength*time.Duration(len(w.app.records))/time.Duration(count)*time.Duration(keys%2))
	}
	// An outage may spend the budget, which bad messages then need successes for.
	if w.oneIn(4) && !w.hasBadMessages() {
		w.app.outageFrom, w.app.outage = w.upTo(stormLength/4), w.upTo(5*time.Minute)
	}
}

func (w *world) hasBadMessages() bool {
	for _, r := range w.app.records {
		if r.nature != good {
			return true
		}
	}
	return false
}

func (w *world) inOutage() bool {
	return w.now >= w.app.outageFrom && w.now < w.app.outageFrom+w.app.outage
}

func (w *world) recordOf(m *broker.Message) *record { return w.app.records[m.ID] }

// begin starts the handler. The history has a batch's messages only once it has
// ended, since a handler that fails one of a run does not touch the rest.
func (w *world) begin(p *process, job *sched.Job) {
	c := &call{process: p, job: job}
	w.app.calls = append(w.app.calls, c)
	p.calls = append(p.calls, c)
	c.attempts = []int{w.note(w.recordOf(job.Items[0].Message))}
	if w.now < w.app.serviceBack {
		w.after(time.Millisecond, func() { c.end(sched.Result{Outcome: sched.Postponed, Err: errHandler}) })
		return
	}
	took := w.upTo(100 * time.Millisecond)
	if w.oneIn(30) {
		took = w.upTo(handlerTimeout)
	}
	w.after(took, func() { w.conclude(c) })
}

func (w *world) note(r *record) int {
	w.history.Attempts = append(w.history.Attempts, history.Attempt{Message: r.Message, Start: w.now, End: w.now, Early: r.nature == early})
	return len(w.history.Attempts) - 1
}

func (w *world) conclude(c *call) {
	if c.over {
		return
	}
	for _, item := range c.job.Items {
		switch w.recordOf(item.Message).nature {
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
	if w.inOutage() {
		c.end(sched.Result{Outcome: sched.Failed, Err: errHandler})
		return
	}

	c.job.Itemized = true
	for i := range c.job.Items {
		item := &c.job.Items[i]
		r := w.recordOf(item.Message)
		if i > 0 {
			c.attempts = append(c.attempts, w.note(r))
		}
		item.Result = w.handle(r)
		w.history.Attempts[c.attempts[i]].OK = item.Result.Outcome == sched.Done
		if w.wholeOrder && item.Result.Outcome != sched.Done {
			break
		}
	}
	c.end(sched.Result{})
}

func (w *world) handle(r *record) sched.Result {
	switch {
	case r.nature == poison:
		return sched.Result{Outcome: sched.Failed, Err: errHandler}
	case r.nature == malformed:
		return sched.Result{Outcome: sched.Permanent, Err: errHandler}
	case r.nature == early && (r.next == nil || !r.next.done):
		return sched.Result{Outcome: sched.NotYet, Err: errHandler}
	case w.app.outage == 0 && r.flaked < w.cfg.Attempts-1 && w.oneIn(10):
		r.flaked++
		return sched.Result{Outcome: sched.Failed, Err: errHandler}
	case w.oneIn(20):
		return sched.Result{Outcome: sched.Postponed, Delay: time.Duration(w.rand.IntN(2)) * time.Second, Err: errHandler}
	}
	r.done = true
	return sched.Result{}
}

// abandon ends the attempt, without telling the scheduler.
func (c *call) abandon() {
	if !c.over {
		w := c.process.world
		c.over, w.history.Attempts[c.attempts[0]].End = true, w.now
	}
}

func (c *call) end(result sched.Result) {
	if !c.over {
		c.abandon()
		c.job.Result = result
		c.process.input(func(in *sched.Inputs) { in.Jobs = append(in.Jobs, c.job) })
	}
}

// bury checks the promises poison and outage as a dead letter is stored.
func (w *world) bury(p *process, letter *sched.Letter) {
	r := w.recordOf(letter.Message)
	w.history.DeadLetters = append(w.history.DeadLetters, r.Message)
	if letter.Reason == sched.ReasonSkipped {
		return
	}
	switch {
	case r.nature != good:
	case w.app.outage == 0:
		w.fail("poison: the good message %v became a dead letter ("+string(letter.Reason)+")", r)
	default:
		if p.buried++; p.buried > 10+p.successes/10 {
			w.fail("outage: %v is one dead letter too many", r)
		}
	}
}
