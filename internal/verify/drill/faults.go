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

var faults = []struct {
	name, story string
	stage       func(*drill, context.Context, *Fault) error
}{
	{"stuck", "one key cannot be handled for a while", (*drill).stuck},
	{"deploy", "each member is stopped and started, with a key still stuck", (*drill).deploy},
	{"kill", "a busy member is killed", (*drill).killOne},
	{"freeze", "a busy member is frozen, and woken after the takeover", (*drill).freeze},
	{"cut", "a busy member's link to the broker goes silent", (*drill).cut},
	{RestartFault, "the broker is restarted, while the members have a backlog", (*drill).restart},
	{"poison", "one message always fails, and one kills the member that gets it", (*drill).poison},
	{"outage", "the handler fails everything, while a backlog builds", (*drill).outage},
}

// RestartFault needs Config.Restart.
const RestartFault = "restart"

// NeedRelay names the faults and scenarios that Config.Direct rules out.
var NeedRelay = []string{"cut", "jitter", Scale}

// Faults names the faults, in the order in which they are staged.
func Faults() (names []string) {
	for _, f := range faults {
		names = append(names, f.name)
	}
	return names
}

func (d *drill) warmUp(ctx context.Context) error {
	return await(ctx, "the first messages", func() bool { return d.service.Done() >= 5*keyCount })
}

// stick publishes the stuck key's events, and waits for the first to be refused.
func (d *drill) stick(ctx context.Context) error {
	d.service.set(mood{stuck: true})
	if d.counts()[stuckKey] > 0 {
		return nil
	}
	if err := d.publish(ctx, 3, 0, stuckKey); err != nil {
		return err
	}
	return await(ctx, "the stuck key's first attempt", func() bool {
		return slices.ContainsFunc(d.service.Attempts(), func(a history.Attempt) bool { return a.Key == stuckKey })
	})
}

func (d *drill) stuck(ctx context.Context, f *Fault) error {
	if err := d.stick(ctx); err != nil {
		return err
	}
	f.Bit = true
	pause.For(ctx, 5*publishInterval)
	err := d.catchUp(ctx)
	d.report.decide("no-blocking", true, err, "every other key went on while one was stuck")
	if !d.isStaged("deploy") {
		d.service.set(mood{})
	}
	return err
}

func (d *drill) deploy(ctx context.Context, f *Fault) error {
	err := d.stick(ctx)
	for _, m := range d.members {
		if err != nil {
			return err
		}
		// On a queue the members that stand by have nothing to hand over.
		f.Bit = f.Bit || len(d.keysOf(m)) > 0
		if err = d.replace(ctx, m); err == nil {
			err = d.catchUp(ctx)
		}
	}
	d.service.set(mood{})
	if err == nil {
		err = d.catchUp(ctx)
	}
	h := history.History{Attempts: d.service.Attempts()}
	d.report.decide("clean-stop", f.Bit && err == nil, h.NoRepeats(), fmt.Sprintf("%d restarts under load repeated nothing", memberCount))
	return err
}

// keysOf returns the ordinary keys that a member has worked on just now.
func (d *drill) keysOf(m *process) (keys []string) {
	for _, a := range d.service.Since(d.service.Now() - slowTime - 2*publishInterval) {
		if a.Member == m.name && !isStuck(a.Key) {
			keys = append(keys, a.Key)
		}
	}
	return keys
}

func (d *drill) lastAtWork() *process {
	recent := d.service.Since(d.service.Now() - patience)
	return d.member(recent[len(recent)-1].Member)
}

// disable strikes a member once it has a backlog in hand, and times how long its keys stand still.
func (d *drill) disable(ctx context.Context, f *Fault, victim *process, strike, heal func(*process)) error {
	d.service.set(mood{slowFor: victim.name})
	// Halfway through the slow attempts, none is just starting or ending.
	pause.For(ctx, slowTime+slowTime/2+publishInterval/2)
	keys, struck := d.keysOf(victim), d.service.Now()
	strike(victim)
	d.service.set(mood{})

	var err error
	if f.Bit = len(keys) > 0; f.Bit {
		f.From = struck
		err = await(ctx, "another member to take over from "+victim.name, func() bool {
			return slices.ContainsFunc(d.service.Since(struck), func(a history.Attempt) bool {
				return a.Member != victim.name && slices.Contains(keys, a.Key)
			})
		})
		f.Recovery = d.service.Now() - struck
	}
	if err == nil {
		err = d.catchUp(ctx)
	}
	heal(victim)
	// Whatever it does wrong on its return, it does at once.
	pause.For(ctx, 5*publishInterval)
	return errors.Join(err, d.awaitMembers(ctx))
}

func (d *drill) killOne(ctx context.Context, f *Fault) error {
	if err := d.publishForeign(ctx); err != nil {
		return err
	}
	return d.killMember(ctx, f, d.lastAtWork())
}

func (d *drill) killMember(ctx context.Context, f *Fault, victim *process) error {
	return d.disable(ctx, f, victim, func(m *process) { m.hold(true); m.signal(syscall.SIGKILL) }, func(m *process) { m.hold(false) })
}

func (d *drill) freeze(ctx context.Context, f *Fault) error {
	return d.disable(ctx, f, d.lastAtWork(), func(m *process) { m.signal(syscall.SIGSTOP) }, func(m *process) { m.signal(syscall.SIGCONT) })
}

func (d *drill) cut(ctx context.Context, f *Fault) error {
	return d.disable(ctx, f, d.lastAtWork(), func(m *process) { m.link.Silence() }, func(m *process) { m.link.Drop(); m.link.Restore() })
}

func (d *drill) totalStarts() (n int) {
	for _, m := range d.members {
		n += m.startCount()
	}
	return n
}

func (d *drill) poison(ctx context.Context, f *Fault) error {
	starts, before := d.totalStarts(), len(d.deadSoFar())
	want := map[history.Message]string{{Key: poisonKey}: "exhausted", {Key: deadlyKey}: "crash"}
	var verdict error
	for _, key := range []string{poisonKey, deadlyKey} {
		if err := d.publish(ctx, 3, 0, key); err != nil {
			return err
		}
		if verdict = await(ctx, "the "+key+" message to become a dead letter", func() bool { return d.deadSoFar()[history.Message{Key: key}] != "" }); verdict != nil {
			break
		}
	}
	f.Bit, f.Recovery = d.totalStarts() > starts, d.service.Now()-f.From
	if verdict == nil {
		verdict = errors.Join(d.awaitMembers(ctx), d.catchUp(ctx))
	}
	stalled, dead := verdict, d.deadSoFar()
	for m, reason := range want {
		if verdict == nil && (dead[m] != reason || len(dead) != before+len(want)) {
			verdict = fmt.Errorf("the dead letters are %v", dead)
		}
	}
	d.report.decide("poison", f.Bit, verdict, fmt.Sprintf("both bad messages, and no others, became dead letters, after %d restarts", d.totalStarts()-starts))
	return stalled
}

func (d *drill) outage(ctx context.Context, f *Fault) error {
	const (
		each, padding = 100, 8000
		length        = 20 * backoff * (1<<attempts - 1) // far beyond all the retries
		oneFetch      = 7 << 20
	)
	beyond := oneFetch
	if d.Broker.Traits().Name == "rabbitmq" {
		beyond = bufferBytes // its driver keeps back what does not fit, but a message counts twice once it runs
	}
	before := len(d.deadSoFar())
	d.service.set(mood{down: true})
	if err := d.publish(ctx, each, padding, ordinaryKeys()...); err != nil {
		return err
	}
	peak := 0
	for end := time.Now().Add(length); time.Now().Before(end) && pause.For(ctx, publishInterval); {
		for _, m := range d.members {
			if n := m.metric("weir_buffered_bytes"); n > float64(peak) {
				peak = int(n)
			}
		}
	}
	calls, done, back := len(d.service.Since(f.From)), d.service.Done(), d.service.Now()
	d.service.set(mood{})
	f.Bit = calls > 0
	err := await(ctx, "the members to be back at work", func() bool { return d.service.Done() > done+10*keyCount })
	if f.Recovery = d.service.Now() - back; err == nil {
		err = d.catchUp(ctx)
	}

	letters, verdict := len(d.deadSoFar())-before, err
	if letters > memberCount {
		verdict = fmt.Errorf("%d messages became dead letters", letters)
	}
	d.report.decide("outage", f.Bit, verdict, fmt.Sprintf("%v of failures cost %d calls and %d dead letters", length, calls, letters))
	var overflow error
	usage := fmt.Sprintf("a backlog of %d MB took %.1f MB of a member with a buffer of %d MB", each*keyCount*padding/1_000_000, float64(peak)/1e6, bufferBytes/1_000_000)
	if peak > bufferBytes+beyond {
		overflow = errors.New(usage)
	}
	d.report.decide("bounded", peak > bufferBytes/2, overflow, usage)
	return err
}
