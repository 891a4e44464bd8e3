package engine

import (
	"time"

	"github.com/weir/weir/internal/sched"
)

// loop is the scheduler, with what it takes to step it. Its slices are reused from one step to the next.
type loop struct {
	sched    *sched.Scheduler
	in       sched.Inputs
	fx       sched.Effects
	timer    *time.Timer
	wake     sched.Time // when the timer fires
	tasks    []task
	contexts contextSlab
}

// step gives the scheduler the events and all finished jobs, and carries out its effects.
func (e *Engine) step(events ...sched.Event) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.stepLocked(events...)
}

// stepLocked is step for a caller that has the lock.
func (e *Engine) stepLocked(events ...sched.Event) {
	in := &e.loop.in
	in.Jobs = e.workers.takeFinished(in.Jobs)
	if e.phase != stopped {
		in.Events = append(in.Events, events...)
		now := e.clock.now()
		e.countAttempts(in.Jobs, now)
		e.loop.sched.Step(now, in, &e.loop.fx)
		e.perform(now, &e.loop.fx)
	}
	clear(in.Events)
	clear(in.DeadLetters)
	clear(in.Parking)
	*in = sched.Inputs{Events: in.Events[:0], Jobs: in.Jobs[:0], DeadLetters: in.DeadLetters[:0], Parking: in.Parking[:0]}
}

// onTimer steps the scheduler at the time that it asked for.
func (e *Engine) onTimer() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.loop.wake = sched.Never
	e.stepLocked()
}

// perform carries out the effects of a step. Whatever may block gets a goroutine. It needs the lock.
func (e *Engine) perform(now sched.Time, fx *sched.Effects) {
	claims := e.claims.byID
	for _, u := range fx.Updates {
		claims[u.Claim].update(u)
	}
	for _, id := range fx.Cancel {
		claims[id].cancelHandlers()
	}
	for _, notice := range fx.Notices {
		e.announce(notice, now)
	}
	for _, mark := range fx.Marks {
		c := claims[mark.Claim]
		e.background.Go(func() { c.storeMarker(mark.Marker) })
	}
	for _, letter := range fx.DeadLetters {
		c := claims[letter.Claim]
		e.background.Go(func() { c.storeDeadLetter(letter) })
	}
	for _, call := range fx.Parking {
		c := claims[call.Claim]
		e.background.Go(func() { c.callParking(call) })
	}
	clear(fx.Parking)
	for _, id := range fx.AwaitReplays {
		e.background.Go(claims[id].awaitReplays)
	}
	if len(fx.Start) > 0 {
		e.startJobs(fx.Start)
	}
	for _, id := range fx.Ended {
		claims[id].end()
	}
	// The timer is only ever brought forward, since one that fires too early costs just an empty step.
	if fx.Wake < e.loop.wake {
		e.loop.wake = fx.Wake
		e.loop.timer.Reset(fx.Wake - now)
	}
}

// startJobs hands jobs to the workers. It needs the lock.
func (e *Engine) startJobs(jobs []*sched.Job) {
	l := &e.loop
	for _, job := range jobs {
		ctx := l.contexts.next()
		if len(job.Items) > 1 {
			ctx.batch = &batch{claims: e.liveClaimsOf(job, nil)}
		}
		l.tasks = append(l.tasks, task{job: job, claim: e.claims.byID[job.Claim], ctx: ctx})
	}
	e.workers.add(l.tasks)
	clear(l.tasks)
	l.tasks = l.tasks[:0]
}
