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

// The targets.
const (
	takeoverLimit  = 10 * time.Second
	queueKillLimit = 3 * time.Second // a queue sees the connection close
	joinLimit      = 2 * time.Second
)

const (
	linkDelay, linkJitter = 500 * time.Millisecond, 250 * time.Millisecond
	shardCount            = 6
)

// repeat stages a fault in each round, and adds its recovery times to the figures.
func (d *drill) repeat(ctx context.Context, f *figures, name string, limit time.Duration, stage func(context.Context, *Fault) error) error {
	var times []time.Duration
	for tries := 0; len(times) < d.Rounds; tries++ {
		staged := Fault{Name: name, From: d.service.Now()}
		if err := stage(ctx, &staged); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		if staged.To = d.service.Now(); staged.Bit {
			times, d.report.Faults = append(times, staged.Recovery), append(d.report.Faults, staged)
		} else if tries > 3*d.Rounds {
			return fmt.Errorf("%s: the fault met no work", name)
		}
	}
	f.addTimes(name, times, limit)
	return nil
}

func (d *drill) killLimit() time.Duration {
	if d.Broker.Traits().Log {
		return takeoverLimit
	}
	return queueKillLimit
}

func (d *drill) takeovers(ctx context.Context) error {
	var f figures
	err := d.repeat(ctx, &f, "kill", d.killLimit(), d.killOne)
	for _, kind := range []struct {
		name  string
		stage func(context.Context, *Fault) error
	}{{"freeze", d.freeze}, {"cut", d.cut}, {"ghost", d.haunt(fails)}, {"hang", d.haunt(hangs)}, {"health", d.haunt(unhealthy)}} {
		if err == nil && d.canStage(kind.name) {
			err = d.repeat(ctx, &f, kind.name, takeoverLimit, kind.stage)
		}
	}
	d.report.measure("takeover", &f)
	return err
}

// haunt turns a busy member into a ghost, and sees it come back by itself.
func (d *drill) haunt(how ailment) func(context.Context, *Fault) error {
	return func(ctx context.Context, f *Fault) error {
		var victim *process
		err := d.disable(ctx, f, d.lastAtWork(), func(m *process) { victim = m; d.service.afflict(m.name, how) }, func(m *process) { d.service.afflict(m.name, well) })
		if err == nil {
			err = await(ctx, "the ghost to come back", func() bool { return victim.metric("weir_ghost") == 0 })
		}
		if err != nil {
			return err
		}
		// A new one, since a member that is often a ghost stays away for longer each time.
		return errors.Join(d.replace(ctx, victim), d.catchUp(ctx))
	}
}

// replace stops a member, and returns when all are ready again.
func (d *drill) replace(ctx context.Context, m *process) error {
	starts := m.signal(syscall.SIGTERM)
	if err := await(ctx, "member "+m.name+" to stop", func() bool { return m.startCount() > starts }); err != nil {
		return err
	}
	return d.awaitMembers(ctx)
}

// awaitWork returns the first attempt of a member's since a time.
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

// join times a member from the start of its process, once the others have shared out its work.
func (d *drill) join(ctx context.Context, f *Fault) error {
	m := d.members[len(d.report.Faults)%len(d.members)]
	m.hold(true)
	starts := m.signal(syscall.SIGTERM)
	if err := errors.Join(await(ctx, "a member to stop", m.stopped), d.catchUp(ctx)); err != nil {
		return err
	}
	pause.For(ctx, 5*publishInterval)
	m.hold(false)
	if err := await(ctx, "a member to start", func() bool { return m.startCount() > starts }); err != nil {
		return err
	}
	f.From = d.service.Now() - m.age()
	first, err := d.awaitWork(ctx, m.name, f.From)
	f.Bit, f.Recovery = true, first.Start-f.From
	return err
}

func (d *drill) joins(ctx context.Context) error {
	var f figures
	err := d.repeat(ctx, &f, "join", joinLimit, d.join)
	d.report.measure("join", &f)
	return err
}

func (d *drill) shards(ctx context.Context) error {
	var f figures
	even := func() error {
		return await(ctx, "the shards to be shared out evenly", func() bool {
			return !slices.ContainsFunc(d.members, func(m *process) bool { return m.metric("weir_claims") != shardCount/float64(len(d.members)) })
		})
	}
	evenly := func(stage func(context.Context, *Fault) error) func(context.Context, *Fault) error {
		return func(ctx context.Context, f *Fault) error {
			if err := even(); err != nil {
				return err
			}
			return stage(ctx, f)
		}
	}
	err := d.repeat(ctx, &f, "join", joinLimit, evenly(d.join))
	if err == nil {
		err = d.repeat(ctx, &f, "kill", queueKillLimit, evenly(d.killOne))
	}
	if err == nil {
		err = d.repeat(ctx, &f, "ghost", takeoverLimit, evenly(d.haunt(fails)))
	}
	d.report.measure("shards", &f)
	if err != nil {
		return err
	}
	return even()
}

func (d *drill) jitter(ctx context.Context) error {
	from, starts := d.service.Now(), d.totalStarts()
	for _, m := range d.members {
		m.link.Delay(linkDelay, linkJitter)
	}
	pause.For(ctx, d.Soak)
	for _, m := range d.members {
		m.link.Delay(0, 0)
	}
	err := d.catchUp(ctx)

	var verdict error
	lost, ghosts, dead := d.sightings(claimLost), d.sightings(steppedAside), d.sightings(calledDead)
	if lost+ghosts+dead > 0 || d.totalStarts() > starts {
		verdict = fmt.Errorf("%d claims were lost, %d members stepped aside, and %d were called dead", lost, ghosts, dead)
	}
	d.report.Faults = append(d.report.Faults, Fault{Name: "jitter", Bit: true, From: from, To: d.service.Now()})
	d.report.decide("jitter", true, verdict, fmt.Sprintf("%v with %v ± %v each way cost no member its work, and raised %d suspicions",
		d.Soak, linkDelay, linkJitter, d.sightings(suspected)))
	return err
}

// allFail has the handlers postpone, so that the outage itself makes no dead letters.
func (d *drill) allFail(ctx context.Context) error {
	const length, longestGap = 12 * time.Second, takeoverLimit / 2
	var f figures
	for _, how := range []ailment{postpones, unhealthy} {
		from, aside := d.service.Now(), d.sightings(steppedAside)
		for _, m := range d.members {
			d.service.afflict(m.name, how)
		}
		pause.For(ctx, length)
		last, gap := from, time.Duration(0)
		for _, a := range d.service.Since(from) {
			last, gap = a.Start, max(gap, a.Start-last)
		}
		gap, aside = max(gap, d.service.Now()-last), d.sightings(steppedAside)-aside
		for _, m := range d.members {
			d.service.afflict(m.name, well)
		}
		if err := errors.Join(d.awaitMembers(ctx), d.catchUp(ctx)); err != nil {
			return err
		}
		d.report.Faults = append(d.report.Faults, Fault{Name: "all-fail", Bit: true, From: from, To: d.service.Now()})
		f.add(gap <= longestGap && aside < len(d.members), fmt.Sprintf("%d stepped aside, and the handler was tried at least every %.1f s", aside, gap.Seconds()))
	}
	d.report.measure("all-fail", &f)
	return nil
}

func (d *drill) restarts(ctx context.Context) error {
	const lives, noticedBy, life = 8, 4, 3 * time.Second
	m := d.members[len(d.members)-1]
	m.keepService()
	from, worked := d.service.Now(), 0
	for i := 0; i < lives; i++ {
		starts := m.signal(syscall.SIGKILL)
		if err := await(ctx, "a restart", func() bool { return m.startCount() > starts }); err != nil {
			return err
		}
		joined := m.seen(becameReady)
		if pause.For(ctx, life); i >= noticedBy && m.seen(becameReady) > joined {
			worked++
		}
	}
	settled := d.service.Now()
	first, err := d.awaitWork(ctx, m.name, settled)
	d.report.Faults = append(d.report.Faults, Fault{Name: "restarts", Bit: true, From: from, To: d.service.Now()})
	var f figures
	f.add(worked == 0, fmt.Sprintf("it joined in %d of its last %d lives of %v, and by itself after %.0f s of the last",
		worked, lives-noticedBy, life, (first.Start-settled+life).Seconds()))
	d.report.measure("restarts", &f)
	return err
}
