package sim

import (
	"maps"
	"slices"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/progress"
	"github.com/weir/weir/internal/sched"
)

// A member is restarted whenever its process ends.
type member struct {
	world   *world
	process *process
}

// A process stands in for the engine around a real Scheduler.
type process struct {
	world  *world
	member *member
	sched  *sched.Scheduler
	wake   sched.Time

	claims       []*claim
	lastID       sched.ClaimID
	calls        []*call
	lostReceipts []int64 // receipts of a lost claim, for SettlesAfterLoss
	heard        time.Duration
	frozenUntil  time.Duration
	stopping     bool
	survivors    sched.Survivors // the last that it was told of
	ranAlone     *record         // the message of its latest call, if nothing else ran beside that

	givenUp    map[claimedKey]time.Duration // until when a service may be at work on the keys of a cancelled batch
	wasHurried bool                         // an operator has skipped or retried a message, which ends its key's wait

	lostGoodMessage bool          // it has made a dead letter of a good message, in an outage
	lastSuccess     time.Duration // the latest start of a call that succeeded
}

func (m *member) start() {
	w := m.world
	cfg := w.cfg
	cfg.Seed = w.rand.Uint64()
	p := &process{world: w, member: m, sched: sched.New(cfg), wake: sched.Never, heard: w.now, givenUp: map[claimedKey]time.Duration{}}
	m.process = p
	p.later(0, p.beat)
}

// later runs do in the process, unless that has ended, and not while it is frozen.
func (p *process) later(d time.Duration, do func()) {
	w := p.world
	w.after(d, func() {
		switch {
		case p.member.process != p:
		case w.now < p.frozenUntil:
			p.later(p.frozenUntil-w.now+w.upTo(time.Millisecond), do) // in any order
		default:
			do()
		}
	})
}

// beat is the process's heartbeat, which repeats until it exits.
func (p *process) beat() {
	p.heard = p.world.now
	p.world.coordinate(p)
	for _, c := range slices.Clone(p.claims) {
		if !c.ended {
			c.heartbeat()
		}
	}
	p.learnSurvivors()
	if p.stopping && len(p.claims) == 0 {
		p.exit()
	}
	p.later(commitInterval, p.beat)
}

// learnSurvivors tells the scheduler of the claims that the running processes have outlived, as the group's summary would.
func (p *process) learnSurvivors() {
	all := sched.Survivors{}
	for _, m := range p.world.members {
		if m.process != nil && p.world.now >= m.process.frozenUntil {
			maps.Copy(all, m.process.sched.Survivors(p.world.now))
		}
	}
	if !maps.Equal(all, p.survivors) {
		p.survivors = all
		p.event(sched.Event{Kind: sched.Survived, Survivors: all})
	}
}

// open gives the process a claim on a partition.
func (p *process) open(part *partition) {
	if i := slices.IndexFunc(p.claims, func(c *claim) bool { return c.partition == part }); i >= 0 {
		p.lose(p.claims[i])
	}
	p.lastID++
	c := &claim{id: p.lastID, process: p, partition: part, ledger: progress.NewLedger(part.saved), heard: p.world.now}
	c.store = c.newStore()
	part.owner = c
	p.claims = append(p.claims, c)
	p.event(sched.Event{Kind: sched.Open, Claim: c.id, Is: p.world.hasReplays, Info: broker.ClaimInfo{
		Partition: part.index, KeepsMarker: true, Marker: part.marker, AckTimeout: p.world.ackTimeout, Parking: part.parked,
	}})
}

// lose takes a claim from the process, with no drain.
func (p *process) lose(c *claim) {
	if c.owns() {
		c.partition.owner = nil
	}
	if p.world.flaw == SettlesAfterLoss {
		for _, call := range p.calls {
			if !call.ended && call.job.Claim == c.id {
				p.lostReceipts = append(p.lostReceipts, c.receiptOf(call.job.Items[0].Message))
			}
		}
	}
	c.ended = true
	p.event(sched.Event{Kind: sched.Lose, Claim: c.id})
}

func (c *claim) receiptOf(m *broker.Message) int64 {
	r := c.process.world.recordOf(m)
	return int64(slices.IndexFunc(c.offsets, func(offset int64) bool { return c.partition.log[offset] == r }))
}

// stop begins a clean stop.
func (p *process) stop() {
	p.later(0, func() {
		p.stopping = true
		p.event(sched.Event{Kind: sched.Stop, Until: p.world.now + drainTimeout})
	})
}

// disconnect makes the process lose all its claims.
func (p *process) disconnect() {
	p.later(0, func() {
		for _, c := range slices.Clone(p.claims) {
			p.lose(c)
		}
	})
}

// freeze stops the process for d. It leaves the handlers running, as a service's would.
func (p *process) freeze(d time.Duration) { p.frozenUntil = max(p.frozenUntil, p.world.now+d) }

// die kills the process. A queue notices that at once, and a log only after the session timeout.
func (p *process) die() {
	for _, c := range p.claims {
		if p.world.isQueue && c.owns() {
			c.partition.owner = nil
		}
	}
	p.exit()
}

// killFromOutside is die for a cause that is no message's fault. It keeps within the limit of the promise on poison: two such
// deaths while one message runs alone cannot be told from that message's own doing, so the second is left out.
func (p *process) killFromOutside() {
	if r := p.ranAlone; r != nil {
		if r.wasKilledAlone {
			return
		}
		r.wasKilledAlone = true
	}
	p.die()
}

// exit ends the process, and has its member start another.
func (p *process) exit() {
	for _, c := range p.calls {
		c.abandon()
	}
	if p.member.process == p {
		p.member.process = nil
		p.world.after(p.world.upTo(2*time.Second), p.member.start)
	}
}

func (p *process) event(ev sched.Event) {
	p.wasHurried = p.wasHurried || ev.Kind == sched.Skip || ev.Kind == sched.Mend
	p.step(&sched.Inputs{Events: []sched.Event{ev}})
}

func (p *process) input(fill func(*sched.Inputs)) {
	p.later(0, func() {
		var in sched.Inputs
		fill(&in)
		p.step(&in)
	})
}

func (p *process) claim(id sched.ClaimID) *claim {
	return p.claims[slices.IndexFunc(p.claims, func(c *claim) bool { return c.id == id })]
}

// step steps the scheduler, and carries out its effects as the engine would.
func (p *process) step(in *sched.Inputs) {
	w := p.world
	var fx sched.Effects
	p.sched.Step(w.now, in, &fx)
	for _, u := range fx.Updates {
		p.update(p.claim(u.Claim), u)
	}
	for _, mark := range fx.Marks {
		p.mark(p.claim(mark.Claim), mark.Marker)
	}
	for _, letter := range fx.DeadLetters {
		p.store(letter)
	}
	for _, call := range fx.Parking {
		p.call(p.claim(call.Claim), call)
	}
	for _, job := range fx.Start {
		for _, id := range claimsOf(job) {
			if !p.claim(id).owns() {
				w.fail("the job of %v started on a claim that had moved on", w.recordOf(job.Items[0].Message))
			}
			p.claim(id).checkReplaysGoFirst(job)
		}
		w.checkBatch(job)
		p.checkKeysAreFree(job)
		p.ranAlone = nil
		if len(job.Items) == 1 && !slices.ContainsFunc(p.calls, func(c *call) bool { return !c.ended }) {
			p.ranAlone = w.recordOf(job.Items[0].Message)
		}
		w.begin(p, job)
		p.disturb(job)
	}
	for _, id := range fx.AwaitReplays {
		p.later(w.upTo(300*time.Millisecond), func() { p.event(sched.Event{Kind: sched.CaughtUp, Claim: id}) })
	}
	for _, id := range fx.Cancel {
		p.cancelCalls(id, true)
	}
	for _, id := range fx.Ended {
		p.cancelCalls(id, false)
		c := p.claim(id)
		if !c.ended && c.owns() {
			c.commit()
			c.partition.owner = nil
		}
		c.ended = true
		p.claims = slices.DeleteFunc(p.claims, func(other *claim) bool { return other == c })
	}
	p.checkBounds()

	if at := fx.Wake; at < p.wake {
		p.wake = at
		p.later(at-w.now, func() {
			if p.wake == at {
				p.wake = sched.Never
				p.step(&sched.Inputs{})
			}
		})
	}
}

// update settles messages at the driver, and passes on credit.
func (p *process) update(c *claim, u sched.Update) {
	if c.ended {
		return
	}
	if len(c.offsets) > 0 {
		u.Settled = slices.Concat(u.Settled, p.lostReceipts)
		p.lostReceipts = nil
	}
	for _, receipt := range u.Settled {
		c.settle(receipt)
	}
	c.credit = u.Credit
	if p.world.isQueue && len(u.Settled) > 0 {
		c.commit()
	}
	c.fetch()
}

// mark stores a marker, sometimes very slowly.
func (p *process) mark(c *claim, marker []byte) {
	w := p.world
	took := w.upTo(10 * time.Millisecond)
	if w.injectsFaults() && w.oneIn(20) {
		took = w.upTo(2 * session)
	}
	p.later(took, func() {
		if c.owns() {
			c.partition.marker = marker
			c.commit()
			p.event(sched.Event{Kind: sched.Marked, Claim: c.id})
		}
	})
}

// store stores a dead letter, which sometimes fails.
func (p *process) store(letter *sched.DeadLetter) {
	w := p.world
	p.later(w.upTo(50*time.Millisecond), func() {
		if w.injectsFaults() && w.oneIn(3) {
			letter.StoreErr = errHandler
		} else {
			w.recordDeadLetter(p, letter)
		}
		p.step(&sched.Inputs{DeadLetters: []*sched.DeadLetter{letter}})
	})
}

// checkBounds checks the promise bounded. It allows each claim one fetch that was under way when the buffer filled.
func (p *process) checkBounds() {
	w := p.world
	p.calls = slices.DeleteFunc(p.calls, func(c *call) bool { return c.ended })
	buffered, working := 0, 0
	for _, c := range p.calls {
		if !c.overdue {
			working++
		}
	}
	for _, c := range p.sched.Stats() {
		buffered += c.Buffered
	}
	if w.flaw == Sound && buffered > w.cfg.MaxMessages+w.cfg.MaxMessages/2*len(w.partitions) || working > w.cfg.Concurrency {
		w.fail("bounded: a member that began at %v buffers or runs too much", p.heard)
	}
}
