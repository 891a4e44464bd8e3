// Package drill is "weir drill": it runs real member processes on a scratch topic, injects the faults that
// production will, and judges each promise from the record of what their handler saw.
//
// The drill publishes numbered events under a steady load (load.go). Its members are child processes (process.go)
// that reach the broker through a relay, and all call one HTTP handler in the drill itself (service.go).
// A fault (faults.go, leaders.go) is one disturbance in a run that all faults share. A scenario (scenarios.go)
// has a topic and members of its own. Both put their verdicts into the Report.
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

	// waitLimit is how long the drill waits for anything.
	waitLimit = 90 * time.Second
)

// Config describes a drill.
type Config struct {
	URL    string        // for the members
	Broker broker.Broker // for the drill itself
	OwnURL string        // the URL of Broker, if it differs from the members'

	// Member is the program to run as a member, such as weir with MemberCommand. The flags of "weir run" are added to it.
	Member []string

	// Restart, if set, is a program that restarts the broker. Producer, if set, is one that publishes
	// lines of a key, a tab and a body to the topic that is added to its arguments.
	Restart, Producer []string

	// Direct says that members cannot be sent through a relay, so their links cannot be cut.
	Direct bool

	// Lease, if set, adds the LeaderFaults.
	Lease *LeaseConfig

	// Faults names the faults and Scenarios to run. Nil is all faults, and no scenario.
	Faults []string

	// Rounds is how often a scenario repeats what it times, and Soak how long the jitter lasts.
	Rounds int
	Soak   time.Duration

	// Rate, if set, raises a soak's steady load from 300 messages a second.
	Rate int

	// Crowd is the number of members that Scale simulates. Open returns their driver, with a Dialer that counts its bytes.
	Crowd int
	Open  func(broker.Dialer) (broker.Broker, error)

	// Prepare, if set, is called for each new topic with a member's flags, before any member starts.
	Prepare func(flags []string)

	// Log is told what is happening.
	Log func(string)
}

// A drill is the state of one Run. Each scenario replaces its topic, topology, members and counts.
type drill struct {
	Config
	topic    string
	topology topology
	router   *rabbitmq.Broker // publishes to an exchange, if the topology uses one
	service  *service
	members  []*process
	report   Report

	// publishing is held while events are numbered and sent. Holding it also stops the steady load.
	publishing sync.Mutex

	mu           sync.Mutex
	published    map[string]int             // how many events each key has
	fromProducer int                        // how many of those Config.Producer has sent
	dead         map[history.Message]string // the dead letters, with their reasons
}

// Run runs the selected faults and scenarios. A broken promise is in the Report.
// An error means that the drill itself could not go on, as when it cannot create its topic.
func Run(ctx context.Context, cfg Config) (*Report, error) {
	d, err := newDrill(cfg)
	if err != nil {
		return nil, err
	}
	defer d.service.close()

	// The lease comes first, so that a wrong URL or TTL shows at once.
	if d.Lease != nil && slices.ContainsFunc(LeaderFaults(), d.isSelected) {
		err = d.runLeaders(ctx)
	}
	if err == nil && d.report.Stopped == "" && slices.ContainsFunc(Faults(), d.isSelected) {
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

func newDrill(cfg Config) (d *drill, err error) {
	d = &drill{
		Config: cfg, topic: "weir-drill-" + strings.ToLower(rand.Text()[:8]),
		published: map[string]int{}, dead: map[history.Message]string{},
	}
	d.report.Topic = d.topic
	d.service, err = startService(d.kill)
	return d, err
}

func (d *drill) isSelected(fault string) bool {
	return d.canRun(fault) && (d.Faults == nil || slices.Contains(d.Faults, fault))
}

// canRun reports whether the drill has what a fault needs: a program for a restart, or a relay.
func (d *drill) canRun(fault string) bool {
	return (fault != RestartFault || len(d.Restart) > 0) && (!d.Direct || !slices.Contains(NeedRelay, fault))
}

// runConsumers runs the faults of faults.go on three members, and judges the promises about consuming.
func (d *drill) runConsumers(ctx context.Context) error {
	d.report.Broker = d.Broker.Traits().Name
	d.report.expect("no-loss", "key-order", "no-blocking", "bounded", "clean-stop", "poison", "outage")
	d.topology = topology{members: memberCount}
	if d.Direct && d.Faults == nil {
		d.Log("no link is cut, since this broker's client cannot be sent through a relay")
	}
	if err := d.withMembers(ctx, d.runFaults); err != nil {
		return err
	}
	d.judge()
	return nil
}

// withMembers creates a topic, starts its members, and calls run under load.
// An error of run means that the work is stuck. It goes into the report, and is not returned.
func (d *drill) withMembers(ctx context.Context, run func(context.Context) error) error {
	remove, err := d.create(ctx)
	if err != nil {
		return err
	}
	defer remove()
	if d.Prepare != nil {
		d.Prepare(d.memberFlags("a"))
	}

	running, stop := context.WithCancelCause(ctx)
	var background sync.WaitGroup
	defer background.Wait()
	defer stop(nil)
	background.Go(func() { stop(d.readDeadLetters(running)) })
	for i := range d.topology.members {
		m, err := d.newMember(string(rune('a' + i)))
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

	if err := d.underLoad(running, stop, run); err != nil {
		d.report.Stopped = err.Error()
	}
	return context.Cause(running)
}

// underLoad calls run while events are published steadily, and then waits until all are handled. A failed publish goes to fail.
func (d *drill) underLoad(ctx context.Context, fail context.CancelCauseFunc, run func(context.Context) error) error {
	loaded, stopLoad := context.WithCancel(ctx)
	keys := numberedKeys(max(keyCount, d.Rate/int(time.Second/publishInterval)))
	var load sync.WaitGroup
	load.Go(func() {
		ticker := time.NewTicker(publishInterval) // so that the time which a publish takes does not lower the rate
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
			case <-loaded.Done():
				return
			}
			if err := d.publish(ctx, 1, 0, keys...); err != nil {
				fail(err)
			}
		}
	})
	err := d.warmUp(ctx)
	if err == nil {
		err = run(ctx)
	}
	stopLoad()
	load.Wait()
	if err == nil {
		err = d.catchUp(ctx)
	}
	// Without order, a key's last event may be done before its earlier ones.
	if err == nil && !d.ordered() {
		err = await(ctx, "the last messages", func() bool { return d.service.Done()+len(d.deadLetterReasons()) >= d.totalPublished() })
	}
	return err
}

// runFaults runs the selected faults in turn, until one leaves the work stuck.
func (d *drill) runFaults(ctx context.Context) error {
	for _, f := range faults {
		if !d.isSelected(f.name) {
			continue
		}
		d.announce(f.name, f.description)
		if err := d.runFault(ctx, f.name, func(ctx context.Context, record *Fault) error { return f.run(d, ctx, record) }); err != nil {
			return err
		}
	}
	return nil
}

func (d *drill) announce(name, description string) { d.Log(fmt.Sprintf("%-13s %s", name, description)) }

// A faultFunc injects a fault, undoes it, and fills in what it knows of its record. An error means that the work is stuck.
type faultFunc func(ctx context.Context, record *Fault) error

// runFault runs one fault, waits until the members have caught up, and adds its record to the report.
func (d *drill) runFault(ctx context.Context, name string, fault faultFunc) error {
	record := Fault{Name: name, From: d.service.Now()}
	err := fault(ctx, &record)
	if err == nil {
		err = d.catchUp(ctx)
	}
	record.To = d.service.Now()
	d.report.Faults = append(d.report.Faults, record)
	return err
}

func (d *drill) deadLetterTopic() string { return d.Broker.Traits().Join(d.topic, "dlq") }

// auditName names the drill's own group that reads the dead letters, and that group's dead-letter topic.
func (d *drill) auditName() string { return d.topic + "-audit" }

// remove deletes the scratch topics, where the broker allows that.
func (d *drill) remove(ctx context.Context, owner broker.Broker) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if remover, ok := owner.(ops.Remover); ok {
		err := cmp.Or(remover.Remove(ctx, d.topic, d.topic), remover.Remove(ctx, d.deadLetterTopic(), d.auditName()), remover.Remove(ctx, d.auditName(), d.auditName()))
		if err != nil {
			d.Log(fmt.Sprintf("could not remove all that is named %s*: %v", d.topic, err))
		}
	}
}

// await polls cond until it holds. what completes the error "waited 1m30s for ...".
func await(ctx context.Context, what string, cond func() bool) error {
	return awaitUpTo(ctx, waitLimit, what, cond)
}

func awaitUpTo(ctx context.Context, limit time.Duration, what string, cond func() bool) error {
	for began := time.Now(); !cond(); {
		if time.Since(began) > limit {
			return fmt.Errorf("waited %v for %s", limit, what)
		}
		if !pause.For(ctx, 20*time.Millisecond) {
			return context.Cause(ctx)
		}
	}
	return nil
}
