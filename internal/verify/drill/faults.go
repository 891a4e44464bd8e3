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

// faults are the faults of consumers, in the order in which they run.
var faults = []struct {
	name, description string
	run               func(*drill, context.Context, *Fault) error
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

// RestartFault names the fault that restarts the broker. It needs Config.Restart.
const RestartFault = "restart"

// NeedRelay names the faults and scenarios that Config.Direct rules out.
var NeedRelay = []string{"cut", "jitter", Scale}

// Faults names the faults, in the order in which they run.
func Faults() (names []string) {
	for _, f := range faults {
		names = append(names, f.name)
	}
	return names
}

func (d *drill) warmUp(ctx context.Context) error {
	return await(ctx, "the first messages", func() bool { return d.service.Done() >= 5*keyCount })
}

// blockKey has the handler postpone the stuck key's first event. On its first call it publishes that key's events, and waits for an attempt.
func (d *drill) blockKey(ctx context.Context) error {
	d.service.setBehavior(behavior{stuck: true})
	if d.publishedByKey()[stuckKey] > 0 {
		return nil
	}
	if err := d.publish(ctx, 3, 0, stuckKey); err != nil {
		return err
	}
	return await(ctx, "the stuck key's first attempt", func() bool {
		return slices.ContainsFunc(d.service.Attempts(), func(a history.Attempt) bool { return a.Key == stuckKey })
	})
}

// stuck checks that the other keys go on while one is blocked. The key stays blocked if the deploy comes next.
func (d *drill) stuck(ctx context.Context, f *Fault) error {
	if err := d.blockKey(ctx); err != nil {
		return err
	}
	f.MetWork = true
	pause.For(ctx, 5*publishInterval)
	err := d.catchUp(ctx)
	d.report.decide("no-blocking", true, err, "every other key went on while one was stuck")
	if !d.isSelected("deploy") {
		d.service.setBehavior(behavior{})
	}
	return err
}

// deploy restarts each member in turn, and checks that no finished message is repeated.
func (d *drill) deploy(ctx context.Context, f *Fault) error {
	err := d.blockKey(ctx)
	for _, m := range d.members {
		if err != nil {
			return err
		}
		// On a queue the members that stand by have nothing to hand over.
		f.MetWork = f.MetWork || len(d.recentKeys(m)) > 0
		err = d.replace(ctx, m)
		if err == nil {
			err = d.catchUp(ctx)
		}
	}
	d.service.setBehavior(behavior{})
	if err == nil {
		err = d.catchUp(ctx)
	}
	h := history.History{Attempts: d.service.Attempts()}
	d.report.decide("clean-stop", f.MetWork && err == nil, h.NoRepeats(), fmt.Sprintf("%d restarts under load repeated nothing", memberCount))
	return err
}

// recentKeys returns the ordinary keys that a member has worked on just now.
func (d *drill) recentKeys(m *process) (keys []string) {
	for _, a := range d.service.Since(d.service.Now() - slowTime - 2*publishInterval) {
		if a.Member == m.name && !isStuck(a.Key) {
			keys = append(keys, a.Key)
		}
	}
	return keys
}

// workPatience is how long a fault waits for its victim to have work, as after a rebalance that has stopped it for a moment.
const workPatience = 8 * time.Second

// awaitKeys is recentKeys for a member with a slow handler. If that has none, it waits until halfway through the next attempts.
func (d *drill) awaitKeys(ctx context.Context, m *process) []string {
	patient, cancel := context.WithTimeout(ctx, workPatience)
	defer cancel()
	keys := d.recentKeys(m)
	for len(keys) == 0 && await(patient, "work", func() bool { return len(d.recentKeys(m)) > 0 }) == nil {
		pause.For(ctx, slowTime/2)
		keys = d.recentKeys(m)
	}
	return keys
}

// lastActive returns the member that began the latest attempt. If none has had work of late, as when the broker is
// down, it returns the first. The fault's wait for the members to catch up then fails, and says so.
func (d *drill) lastActive() *process {
	recent := d.service.Since(d.service.Now() - waitLimit)
	if len(recent) == 0 {
		return d.members[0]
	}
	return d.member(recent[len(recent)-1].Member)
}

// timeTakeover disables a member while it has work in progress, and times how long its keys stand still.
// It calls heal once the others have caught up, and waits until the member is ready again.
func (d *drill) timeTakeover(ctx context.Context, f *Fault, victim *process, disable, heal func()) error {
	// A slow handler gives the member a backlog. Halfway through the second slow attempts, none is just starting or ending.
	d.service.setBehavior(behavior{slowFor: victim.name})
	pause.For(ctx, slowTime+slowTime/2+publishInterval/2)
	keys := d.awaitKeys(ctx, victim)
	disabledAt := d.service.Now()
	disable()
	d.service.setBehavior(behavior{})

	var err error
	f.MetWork = len(keys) > 0
	if f.MetWork {
		f.From = disabledAt
		err = await(ctx, "another member to take over from "+victim.name, func() bool {
			return slices.ContainsFunc(d.service.Since(disabledAt), func(a history.Attempt) bool {
				return a.Member != victim.name && slices.Contains(keys, a.Key)
			})
		})
		f.Recovery = d.service.Now() - disabledAt
	}
	if err == nil {
		err = d.catchUp(ctx)
	}
	heal()
	// Whatever the member does wrong on its return, it does at once, so a short wait gets that into the record.
	pause.For(ctx, 5*publishInterval)
	return errors.Join(err, d.awaitMembers(ctx))
}

// killOne kills a busy member. Config.Producer publishes first, so that its events meet the fault too.
func (d *drill) killOne(ctx context.Context, f *Fault) error {
	if err := d.runProducer(ctx); err != nil {
		return err
	}
	return d.killMember(ctx, f, d.lastActive())
}

func (d *drill) killMember(ctx context.Context, f *Fault, victim *process) error {
	return d.timeTakeover(ctx, f, victim, func() { victim.takeDown(syscall.SIGKILL) }, victim.bringUp)
}

func (d *drill) freeze(ctx context.Context, f *Fault) error {
	victim := d.lastActive()
	return d.timeTakeover(ctx, f, victim, victim.freeze, victim.thaw)
}

func (d *drill) cut(ctx context.Context, f *Fault) error {
	victim := d.lastActive()
	return d.timeTakeover(ctx, f, victim, victim.link.Silence, victim.reconnect)
}

func (d *drill) totalStarts() (n int) {
	for _, m := range d.members {
		n += m.startCount()
	}
	return n
}

// poison publishes one message that always fails and one that kills its member.
// It checks that both become dead letters, for the right reasons, and that no other message does.
func (d *drill) poison(ctx context.Context, f *Fault) error {
	startsBefore := d.totalStarts()
	lettersBefore := len(d.deadLetterReasons())
	var stalled error
	for _, key := range []string{poisonKey, crashKey} {
		if err := d.publish(ctx, 3, 0, key); err != nil {
			return err
		}
		stalled = await(ctx, "the "+key+" message to become a dead letter", func() bool { return d.isDeadLetter(key) })
		if stalled != nil {
			break
		}
	}
	f.MetWork = d.totalStarts() > startsBefore
	f.Recovery = d.service.Now() - f.From
	if stalled == nil {
		stalled = errors.Join(d.awaitMembers(ctx), d.catchUp(ctx))
	}

	violation := stalled
	dead := d.deadLetterReasons()
	asExpected := dead[history.Message{Key: poisonKey}] == "exhausted" && dead[history.Message{Key: crashKey}] == "crash" && len(dead) == lettersBefore+2
	if violation == nil && !asExpected {
		violation = fmt.Errorf("the dead letters are %v", dead)
	}
	d.report.decide("poison", f.MetWork, violation, fmt.Sprintf("both bad messages, and no others, became dead letters, after %d restarts", d.totalStarts()-startsBefore))
	return stalled
}

// The outage's backlog is far larger than a member's buffer, and it lasts far longer than all of a message's retries.
const (
	outageEventsPerKey = 100
	outagePadding      = 8000
	outageLength       = 20 * backoff * (1<<attempts - 1)
)

// outage has the handler fail everything while a backlog builds.
// It checks that each member makes at most one dead letter, and keeps within its buffer.
func (d *drill) outage(ctx context.Context, f *Fault) error {
	lettersBefore := len(d.deadLetterReasons())
	d.service.setBehavior(behavior{down: true})
	if err := d.publish(ctx, outageEventsPerKey, outagePadding, ordinaryKeys()...); err != nil {
		return err
	}
	peak := d.peakBufferedBytes(ctx, outageLength)
	calls := len(d.service.Since(f.From))
	f.MetWork = calls > 0

	doneBefore := d.service.Done()
	endedAt := d.service.Now()
	d.service.setBehavior(behavior{})
	err := await(ctx, "the members to be back at work", func() bool { return d.service.Done() > doneBefore+10*keyCount })
	f.Recovery = d.service.Now() - endedAt
	if err == nil {
		err = d.catchUp(ctx)
	}

	violation := err
	letters := len(d.deadLetterReasons()) - lettersBefore
	if letters > memberCount {
		violation = fmt.Errorf("%d messages became dead letters", letters)
	}
	d.report.decide("outage", f.MetWork, violation, fmt.Sprintf("%v of failures cost %d calls and %d dead letters", outageLength, calls, letters))
	d.judgeBounded(peak)
	return err
}

// peakBufferedBytes watches the members for a time, and returns the most that one of them had in its buffer.
func (d *drill) peakBufferedBytes(ctx context.Context, length time.Duration) (peak int) {
	end := time.Now().Add(length)
	for time.Now().Before(end) && pause.For(ctx, publishInterval) {
		for _, m := range d.members {
			if n := m.metric("weir_buffered_bytes"); n > float64(peak) { // false of NaN
				peak = int(n)
			}
		}
	}
	return peak
}

// judgeBounded decides the promise "bounded" from the peak of a buffer during the outage.
func (d *drill) judgeBounded(peak int) {
	allowance := 7 << 20 // A buffer may be passed by one fetch.
	if d.Broker.Traits().Name == "rabbitmq" {
		allowance = bufferBytes // Its driver keeps back what does not fit, but a message counts twice once it runs.
	}
	usage := fmt.Sprintf("a backlog of %d MB took %.1f MB of a member with a buffer of %d MB",
		outageEventsPerKey*keyCount*outagePadding/1_000_000, float64(peak)/1e6, bufferBytes/1_000_000)
	var violation error
	if peak > bufferBytes+allowance {
		violation = errors.New(usage)
	}
	d.report.decide("bounded", peak > bufferBytes/2, violation, usage)
}
