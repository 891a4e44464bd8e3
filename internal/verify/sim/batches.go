package sim

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/weir/weir/internal/sched"
)

// drawBulkSettings gives every third seed more partitions and larger batches, which may wait, be capped in bytes
// and have several messages of a key. It has random numbers of its own, so that it changes nothing for the other seeds.
func (w *world) drawBulkSettings(seed uint64) {
	w.cfg.BatchBytes = w.cfg.MaxBytes
	w.cfg.BatchPerKey = 1
	if seed%3 != 1 {
		return
	}
	r := rand.New(rand.NewPCG(seed, 1))
	w.morePartitions = r.IntN(5)
	w.cfg.BatchSize = 2 + r.IntN(24)
	w.cfg.BatchWait = []time.Duration{0, 20 * time.Millisecond, 500 * time.Millisecond, 3 * time.Second}[r.IntN(4)]
	if r.IntN(3) == 0 {
		w.cfg.BatchBytes = 1 + r.IntN(w.cfg.MaxBytes/8)
	}
	if !w.partitionOrder {
		w.cfg.BatchPerKey = 1 + r.IntN(5)
	}
}

// claimsOf returns all the claims that a job has messages of.
func claimsOf(job *sched.Job) []sched.ClaimID {
	return append([]sched.ClaimID{job.Claim}, job.Others...)
}

// checkBatch checks the limits of a job that starts, and that it names the claim of each of its messages.
func (w *world) checkBatch(job *sched.Job) {
	perKey := map[string]int{}
	for i, item := range job.Items {
		r := w.recordOf(item.Message)
		perKey[r.Key]++
		switch {
		case i >= w.cfg.BatchSize, i > 0 && (i+1)*messageSize > w.cfg.BatchBytes:
			w.fail("batch: there was no room for %v", r)
		case !w.partitionOrder && perKey[r.Key] > w.cfg.BatchPerKey:
			w.fail("batch: %v is one too many of its key", r)
		case !slices.Contains(claimsOf(job), job.Describe(i).Claim):
			w.fail("batch: the job does not name the claim of %v", r)
		case len(job.Others) > 0 && w.cfg.BatchWait == 0:
			w.fail("batch: that of %v spans partitions, and nobody has asked for that", r)
		}
	}
	if len(job.Others) > 0 {
		w.coverage.SpanningBatches++
	}
	if !w.partitionOrder && len(perKey) < len(job.Items) {
		w.coverage.BatchesWithAKeyTwice++
	}
}

// checkKeysAreFree checks that the process has none of a starting job's keys in another call, nor in one that it
// has given up and that a service may still be at work on.
func (p *process) checkKeysAreFree(job *sched.Job) {
	w := p.world
	for i, item := range job.Items {
		r := w.recordOf(item.Message)
		hasKey := func(other sched.Item) bool { return w.recordOf(other.Message).Key == r.Key }
		for _, c := range p.calls {
			if !c.ended && slices.ContainsFunc(c.job.Items, hasKey) {
				w.fail("key-order: %v started while its key was in another call", r)
			}
		}
		if !p.wasHurried && w.now < p.givenUp[claimedKey{job.Describe(i).Claim, r.Key}] {
			w.fail("key-order: %v started within the timeout of a batch that was cancelled", r)
		}
	}
}

// A claimedKey is a key under one claim.
type claimedKey struct {
	claim sched.ClaimID
	key   string
}

// disturb sometimes takes away one claim of a batch that has several, by a loss or a short drain, while the batch runs.
func (p *process) disturb(job *sched.Job) {
	w := p.world
	if len(job.Others) == 0 || !w.injectsFaults() || !w.oneIn(4) {
		return
	}
	ids := claimsOf(job)
	c := p.claim(ids[w.rand.IntN(len(ids))])
	p.later(w.upTo(50*time.Millisecond), func() {
		switch {
		case c.ended:
		case w.oneIn(2):
			p.lose(c)
		default:
			c.revoked = true
			p.event(sched.Event{Kind: sched.Revoke, Claim: c.id, Until: w.now + w.upTo(100*time.Millisecond)})
		}
	})
}

// cancelCalls ends the calls that have messages of a claim, as the engine does through their contexts. wasAsked
// says that the scheduler has asked for that. Otherwise the claim has ended, which it must not do in a drain while it has calls.
func (p *process) cancelCalls(id sched.ClaimID, wasAsked bool) {
	w := p.world
	for _, c := range p.calls {
		if c.ended || !slices.Contains(claimsOf(c.job), id) {
			continue
		}
		if !wasAsked && !p.claim(id).ended && !c.reported {
			w.fail("clean-stop: a claim was given up while the job of %v ran", w.recordOf(c.job.Items[0].Message))
		}
		if len(c.job.Others) > 0 && !c.reported {
			w.coverage.InterruptedBatches++
			for i, item := range c.job.Items {
				p.givenUp[claimedKey{c.job.Describe(i).Claim, w.recordOf(item.Message).Key}] = c.began + handlerTimeout
			}
		}
		c.end(sched.Result{Outcome: sched.Failed, Err: errHandler})
	}
}

// handleBatch sets the results of a call's items. After a failure it passes over the
// messages that must come later, and like a careless service says nothing of them.
func (w *world) handleBatch(c *call) {
	items := c.job.Items
	order := make([]int, len(items))
	for i := range order {
		order[i] = i
	}
	if w.flaw == ReversesKeyInBatch && !w.partitionOrder {
		slices.Reverse(order[1:])
	}

	c.job.Itemized = true
	failedKeys := map[string]bool{}
	for _, i := range order {
		r := w.recordOf(items[i].Message)
		isBehindFailure := failedKeys[r.Key] || w.partitionOrder && len(failedKeys) > 0
		if isBehindFailure && w.flaw != GoesOnInBatch {
			continue
		}
		attempt := c.attempt
		if i > 0 {
			attempt = w.recordAttempt(r)
		}
		items[i].Result = w.handle(r)
		if items[i].Result.Outcome == sched.Done {
			w.history.Attempts[attempt].OK = true
			c.process.lastSuccess = max(c.process.lastSuccess, c.began)
		} else {
			failedKeys[r.Key] = true
		}
	}
}
