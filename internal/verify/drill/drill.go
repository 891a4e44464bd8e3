// Package drill is "weir drill": it runs real member processes on a scratch
// topic, does to them what production will, and judges each promise from the
// record of what their handler saw.
package drill

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/broker/rabbitmq"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/verify/history"
)

const (
	memberCount = 3
	keyCount    = 60

	// Each key gets an event this often, all through the drill.
	publishInterval = 200 * time.Millisecond

	// patience is how long the drill waits for anything.
	patience = 90 * time.Second
)

// Config describes a drill.
type Config struct {
	URL    string        // for the members
	Broker broker.Broker // for the drill itself
	OwnURL string        // that Broker's, if it is another

	// Member is the program to run as a member, such as weir with MemberCommand. The flags of "weir run" are added to it.
	Member []string

	// Restart, if set, is a program that restarts the broker. Producer, if set, is one that publishes
	// lines of a key, a tab and a body to the topic that is added to its arguments.
	Restart, Producer []string

	// Direct says that members cannot be sent through a relay, so their links cannot be cut.
	Direct bool

	// Lease, if set, adds the LeaderFaults.
	Lease *LeaseConfig

	// Faults names those to stage, and the Scenarios. Nil is all faults, and no scenario.
	Faults []string

	// Rounds is how often a scenario repeats what it times, and Soak how long the jitter lasts.
	Rounds int
	Soak   time.Duration

	// Crowd is the number of members in Scale, which Open makes the driver for.
	Crowd int
	Open  func(broker.Dialer) (broker.Broker, error)

	// Prepare, if set, is called for each new topic with a member's flags, before any member starts.
	Prepare func(flags []string)

	// Say is told what is happening.
	Say func(string)
}

type drill struct {
	Config
	topic   string
	set     set
	router  *rabbitmq.Broker // where messages go by an exchange
	service *service
	members []*process
	report  Report

	mu         sync.Mutex
	published  map[string]int
	foreign    int                        // of those, the Producer's
	dead       map[history.Message]string // the reason
	publishing sync.Mutex
}

// Run stages the faults. It returns an error if it could not set the stage.
func Run(ctx context.Context, cfg Config) (*Report, error) {
	d, err := start(cfg)
	if err != nil {
		return nil, err
	}
	defer d.service.close()

	// The lease comes first, so that a wrong URL or TTL shows at once.
	if d.Lease != nil && slices.ContainsFunc(LeaderFaults(), d.isStaged) {
		err = d.runLeaders(ctx)
	}
	if err == nil && d.report.Stopped == "" && slices.ContainsFunc(Faults(), d.isStaged) {
		err = d.runConsumers(ctx)
	}
	if err == nil && slices.ContainsFunc(Scenarios(), func(name string) bool { return slices.Contains(d.Faults, name) }) {
		err = d.runFleet(ctx)
	}
	if err == nil && d.report.Stopped == "" && slices.Contains(d.Faults, Scale) {
		err = d.runScale(ctx, d.report.Topic+"-"+Scale)
	}
	if err != nil {
		return nil, err
	}
	return &d.report, nil
}

func start(cfg Config) (d *drill, err error) {
	d = &drill{
		Config: cfg, topic: "weir-drill-" + strings.ToLower(rand.Text()[:8]),
		published: map[string]int{}, dead: map[history.Message]string{},
	}
	d.report.Topic = d.topic
	d.service, err = startService(d.kill)
	return d, err
}

func (d *drill) isStaged(fault string) bool {
	return d.canStage(fault) && (d.Faults == nil || slices.Contains(d.Faults, fault))
}

func (d *drill) canStage(fault string) bool {
	return (fault != RestartFault || len(d.Restart) > 0) && (!d.Direct || !slices.Contains(NeedRelay, fault))
}

func (d *drill) runConsumers(ctx context.Context) error {
	d.report.Broker = d.Broker.Traits().Name
	d.report.expect("no-loss", "key-order", "no-blocking", "bounded", "clean-stop", "poison", "outage")
	if d.set = (set{members: memberCount}); d.Direct && d.Faults == nil {
		d.Say("no link is cut, since this broker's client cannot be sent through a relay")
	}
	if err := d.withMembers(ctx, d.stageFaults); err != nil {
		return err
	}
	d.judge()
	return nil
}

// withMembers runs stage on a new topic. Its error means that the work is stuck, and goes into the report.
func (d *drill) withMembers(ctx context.Context, stage func(context.Context) error) error {
	remove, err := d.create(ctx)
	if err != nil {
		return err
	}
	defer remove()
	if d.Prepare != nil {
		d.Prepare(d.flagsOf("a"))
	}

	running, stop := context.WithCancelCause(ctx)
	var background sync.WaitGroup
	defer background.Wait()
	defer stop(nil)
	background.Go(func() { stop(d.readDeadLetters(running)) })
	for i := range d.set.members {
		m, err := d.newConsumer(string(rune('a' + i)))
		if err != nil {
			return err
		}
		d.members = append(d.members, m)
	}
	for _, m := range d.members {
		background.Go(func() { stop(m.supervise(running)) })
	}
	if err := d.awaitMembers(running); err != nil {
		return err
	}

	if err := d.underLoad(running, stop, stage); err != nil {
		d.report.Stopped = err.Error()
	}
	return context.Cause(running)
}

func (d *drill) underLoad(ctx context.Context, fail context.CancelCauseFunc, stage func(context.Context) error) error {
	loaded, stopLoad := context.WithCancel(ctx)
	var load sync.WaitGroup
	load.Go(func() {
		for pause.For(loaded, publishInterval) {
			if err := d.publish(ctx, 1, 0, ordinaryKeys()...); err != nil {
				fail(err)
			}
		}
	})
	err := d.warmUp(ctx)
	if err == nil {
		err = stage(ctx)
	}
	stopLoad()
	load.Wait()
	if err == nil {
		err = d.catchUp(ctx)
	}
	if err == nil && !d.ordered() {
		err = await(ctx, "the last messages", func() bool { return d.service.Done()+len(d.deadSoFar()) >= d.total() })
	}
	return err
}

// stageFaults goes on until one leaves the work stuck.
func (d *drill) stageFaults(ctx context.Context) (err error) {
	for _, f := range faults {
		if err != nil || !d.isStaged(f.name) {
			continue
		}
		d.Say(fmt.Sprintf("%-13s %s", f.name, f.story))
		err = d.stage(ctx, f.name, func(ctx context.Context, staged *Fault) error { return f.stage(d, ctx, staged) })
	}
	return err
}

func (d *drill) stage(ctx context.Context, name string, fault func(context.Context, *Fault) error) error {
	staged := Fault{Name: name, From: d.service.Now()}
	err := fault(ctx, &staged)
	if err == nil {
		err = d.catchUp(ctx)
	}
	staged.To = d.service.Now()
	d.report.Faults = append(d.report.Faults, staged)
	return err
}

func (d *drill) deadLetters() string { return d.Broker.Traits().Join(d.topic, "dlq") }

// audit names the group that reads the dead letters, and the destination for its own.
func (d *drill) audit() string { return d.topic + "-audit" }

func (d *drill) remove(ctx context.Context, owner broker.Broker) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if remover, ok := owner.(ops.Remover); ok {
		err := cmp.Or(remover.Remove(ctx, d.topic, d.topic), remover.Remove(ctx, d.deadLetters(), d.audit()), remover.Remove(ctx, d.audit(), d.audit()))
		if err != nil {
			d.Say(fmt.Sprintf("could not remove all that is named %s*: %v", d.topic, err))
		}
	}
}

func await(ctx context.Context, what string, cond func() bool) error {
	return awaitUpTo(ctx, patience, what, cond)
}

func awaitUpTo(ctx context.Context, limit time.Duration, what string, cond func() bool) error {
	for start := time.Now(); !cond(); {
		if time.Since(start) > limit {
			return fmt.Errorf("waited %v for %s", limit, what)
		}
		if !pause.For(ctx, 20*time.Millisecond) {
			return context.Cause(ctx)
		}
	}
	return nil
}
