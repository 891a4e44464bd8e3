package drill

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/verify/history"
)

// This file has the scenarios about members that come, go and fail.

// The targets for the time until work moves.
const (
	takeoverLimit  = 10 * time.Second
	queueKillLimit = 3 * time.Second // a queue sees the connection close
	joinLimit      = 2 * time.Second
)

const (
	linkDelay  = 500 * time.Millisecond
	linkJitter = 250 * time.Millisecond
	shardCount = 6
)

// repeat runs a fault until it has met work in d.Rounds rounds, and adds its recovery times to results.
func (d *drill) repeat(ctx context.Context, results *measurements, name string, limit time.Duration, run faultFunc) error {
	var times []time.Duration
	for tries := 0; len(times) < d.Rounds; tries++ {
		record := Fault{Name: name, From: d.service.Now()}
		if err := run(ctx, &record); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		record.To = d.service.Now()
		if record.MetWork {
			times = append(times, record.Recovery)
			d.report.Faults = append(d.report.Faults, record)
		} else if tries > 3*d.Rounds {
			return fmt.Errorf("%s: the fault met no work", name)
		}
	}
	results.addTimes(name, times, limit)
	return nil
}

func (d *drill) killLimit() time.Duration {
	if d.Broker.Traits().Log {
		return takeoverLimit
	}
	return queueKillLimit
}

// takeovers times fault soon a member's work moves, for each way in which a member can fail.
func (d *drill) takeovers(ctx context.Context) error {
	var results measurements
	err := d.repeat(ctx, &results, "kill", d.killLimit(), d.killOne)
	for _, kind := range []struct {
		name string
		run  faultFunc
	}{{"freeze", d.freeze}, {"cut", d.cut}, {"ghost", d.ghostFault(fails)}, {"hang", d.ghostFault(hangs)}, {"health", d.ghostFault(unhealthy)}} {
		if err == nil && d.canRun(kind.name) {
			err = d.repeat(ctx, &results, kind.name, takeoverLimit, kind.run)
		}
	}
	d.report.measure("takeover", &results)
	return err
}

// ghostFault returns a fault that breaks a busy member's handler, so that the member becomes a ghost:
// it is alive, but must hand its work back. The fault then waits for it to return by itself.
func (d *drill) ghostFault(fault handlerFault) faultFunc {
	return func(ctx context.Context, f *Fault) error {
		victim := d.lastActive()
		breakHandler := func() { d.service.setFault(victim.name, fault) }
		mendHandler := func() { d.service.setFault(victim.name, noFault) }
		err := d.timeTakeover(ctx, f, victim, breakHandler, mendHandler)
		if err == nil {
			err = await(ctx, "the ghost to come back", func() bool { return victim.metric("weir_ghost") == 0 })
		}
		if err != nil {
			return err
		}
		// The next round needs a new process, since a member that is often a ghost stays away for longer each time.
		return errors.Join(d.replace(ctx, victim), d.catchUp(ctx))
	}
}

// awaitWork waits for a member's first attempt since a time, and returns it.
func (d *drill) awaitWork(ctx context.Context, name string, since time.Duration) (first history.Attempt, err error) {
	err = await(ctx, "member "+name+" to get work", func() bool {
		recent := d.service.Since(since)
		i := slices.IndexFunc(recent, func(a history.Attempt) bool { return a.Member == name })
		if i >= 0 {
			first = recent[i]
		}
		return i >= 0
	})
	return first, err
}

// join stops a member until the others have shared out its work. It then times it from the start of its process to its first attempt.
func (d *drill) join(ctx context.Context, f *Fault) error {
	m := d.members[len(d.report.Faults)%len(d.members)]
	starts := m.takeDown(syscall.SIGTERM)
	if err := errors.Join(await(ctx, "a member to stop", m.stopped), d.catchUp(ctx)); err != nil {
		return err
	}
	pause.For(ctx, 5*publishInterval)
	m.bringUp()
	if err := await(ctx, "a member to start", func() bool { return m.startCount() > starts }); err != nil {
		return err
	}
	f.From = d.service.Now() - m.uptime()
	first, err := d.awaitWork(ctx, m.name, f.From)
	f.MetWork = true
	f.Recovery = first.Start - f.From
	return err
}

func (d *drill) joins(ctx context.Context) error {
	var results measurements
	err := d.repeat(ctx, &results, "join", joinLimit, d.join)
	d.report.measure("join", &results)
	return err
}

// shards times a join, a kill and a ghost, each from a state in which every member has the same number of shards.
func (d *drill) shards(ctx context.Context) error {
	var results measurements
	awaitEven := func() error {
		return await(ctx, "the shards to be shared out evenly", func() bool {
			return !slices.ContainsFunc(d.members, func(m *process) bool { return m.metric("weir_claims") != shardCount/float64(len(d.members)) })
		})
	}
	evenly := func(run faultFunc) faultFunc {
		return func(ctx context.Context, f *Fault) error {
			if err := awaitEven(); err != nil {
				return err
			}
			return run(ctx, f)
		}
	}
	err := d.repeat(ctx, &results, "join", joinLimit, evenly(d.join))
	if err == nil {
		err = d.repeat(ctx, &results, "kill", queueKillLimit, evenly(d.killOne))
	}
	if err == nil {
		err = d.repeat(ctx, &results, "ghost", takeoverLimit, evenly(d.ghostFault(fails)))
	}
	d.report.measure("shards", &results)
	if err != nil {
		return err
	}
	return awaitEven()
}

// jitter makes every link slow and uneven for d.Soak, and checks that no member loses its work for that.
func (d *drill) jitter(ctx context.Context) error {
	from := d.service.Now()
	starts := d.totalStarts()
	for _, m := range d.members {
		m.link.Delay(linkDelay, linkJitter)
	}
	pause.For(ctx, d.Soak)
	for _, m := range d.members {
		m.link.Delay(0, 0)
	}
	err := d.catchUp(ctx)

	var violation error
	lost := d.logCount(claimLost)
	ghosts := d.logCount(steppedAside)
	dead := d.logCount(calledDead)
	if lost+ghosts+dead > 0 || d.totalStarts() > starts {
		violation = fmt.Errorf("%d claims were lost, %d members stepped aside, and %d were called dead", lost, ghosts, dead)
	}
	d.addFault("jitter", from)
	d.report.decide("jitter", true, violation, fmt.Sprintf("%v with %v ± %v each way cost no member its work, and raised %d suspicions",
		d.Soak, linkDelay, linkJitter, d.logCount(suspected)))
	return err
}

// allFail checks that members which all fail alike do not all step aside, and keep trying the handler.
// The handlers postpone rather than fail, so that the outage itself makes no dead letters.
func (d *drill) allFail(ctx context.Context) error {
	const (
		length   = 12 * time.Second
		gapLimit = takeoverLimit / 2
	)
	var results measurements
	for _, fault := range []handlerFault{postpones, unhealthy} {
		from := d.service.Now()
		asideBefore := d.logCount(steppedAside)
		for _, m := range d.members {
			d.service.setFault(m.name, fault)
		}
		pause.For(ctx, length)
		gap := d.longestGap(from)
		aside := d.logCount(steppedAside) - asideBefore
		for _, m := range d.members {
			d.service.setFault(m.name, noFault)
		}
		if err := errors.Join(d.awaitMembers(ctx), d.catchUp(ctx)); err != nil {
			return err
		}
		d.addFault("all-fail", from)
		results.add(gap <= gapLimit && aside < len(d.members), fmt.Sprintf("%d stepped aside, and the handler was tried at least every %.1f s", aside, gap.Seconds()))
	}
	d.report.measure("all-fail", &results)
	return nil
}

// longestGap returns the longest time between from and now in which no attempt began.
func (d *drill) longestGap(from time.Duration) (gap time.Duration) {
	last := from
	for _, a := range d.service.Since(from) {
		gap = max(gap, a.Start-last)
		last = a.Start
	}
	return max(gap, d.service.Now()-last)
}

// restarts kills one member again and again. It checks that after the first few times the member stays out of the group,
// where each join would cost a rebalance, and that it joins by itself once it stays up.
func (d *drill) restarts(ctx context.Context) error {
	const (
		kills        = 8
		allowedJoins = 4 // the first starts, in which the member cannot know yet
		uptime       = 3 * time.Second
	)
	m := d.members[len(d.members)-1]
	m.keepService()
	from := d.service.Now()
	lateJoins := 0
	for i := range kills {
		starts := m.signal(syscall.SIGKILL)
		if err := await(ctx, "a restart", func() bool { return m.startCount() > starts }); err != nil {
			return err
		}
		joinsBefore := m.logCount(becameReady)
		pause.For(ctx, uptime)
		if i >= allowedJoins && m.logCount(becameReady) > joinsBefore {
			lateJoins++
		}
	}
	killsEnded := d.service.Now()
	first, err := d.awaitWork(ctx, m.name, killsEnded)
	d.addFault("restarts", from)
	var results measurements
	results.add(lateJoins == 0, fmt.Sprintf("it joined in %d of its last %d runs of %v, and by itself %.0f s after its last start",
		lateJoins, kills-allowedJoins, uptime, (first.Start-killsEnded+uptime).Seconds()))
	d.report.measure("restarts", &results)
	return err
}
