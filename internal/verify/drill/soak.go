package drill

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"syscall"
	"time"

	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/verify/history"
)

// The promises that only a soak decides.
const (
	NoLeak  = "no-leak"
	Latency = "latency"
)

const (
	// latencyLimit is the target for all but one in 10,000 of the messages that are sent in the quiet periods.
	latencyLimit = time.Second

	// The quiet period between two faults is the soak's length divided by quietShare.
	quietShare = 100

	// restTime is how long counts must not fall before they are taken. Idle connections and workers end within it.
	restTime = 12 * time.Second
)

// A Gauge counts a resource of the members that must not leak.
type Gauge struct {
	Name  string
	Read  func() float64
	Slack float64 // the fraction by which it may grow
}

// RunSoak runs the faults round after round for cfg.Soak, with quiet between them. Only the third member is ever
// ended, so a leak builds up in the other two. What they hold after the first round is compared with the end.
func RunSoak(ctx context.Context, cfg Config, more ...Gauge) (*Report, error) {
	d, err := newDrill(cfg)
	if err != nil {
		return nil, err
	}
	defer d.service.close()
	d.report.Broker = d.Broker.Traits().Name
	d.topology = topology{members: memberCount}
	if d.Rate > 0 { // On a queue one member does all the work, and must also catch up after a fault.
		d.topology.flags = map[string][]string{"": {"--concurrency", fmt.Sprint(d.Rate / 10)}}
	}
	d.report.expect("no-loss", "key-order", "bounded", "outage", NoLeak, Latency)
	if err := d.withMembers(ctx, func(ctx context.Context) error { return d.soak(ctx, append(d.gauges(), more...)) }); err != nil {
		return nil, err
	}
	d.judge()
	return &d.report, nil
}

// expendable returns the one member that a soak kills and restarts.
func (d *drill) expendable() *process { return d.members[memberCount-1] }

// gauges returns the resources that every soak watches, summed over the two members that keep running.
func (d *drill) gauges() []Gauge {
	sum := func(of func(*process) float64) func() float64 {
		return func() float64 { return of(d.members[0]) + of(d.members[1]) }
	}
	metric := func(name string, unit float64) func() float64 {
		return sum(func(m *process) float64 { return m.metric(name) / unit })
	}
	return []Gauge{
		{Name: "goroutines", Read: metric("go_goroutines", 1), Slack: 0.05},
		{Name: "file descriptors", Read: metric("process_open_fds", 1), Slack: 0.05},
		{Name: "connections", Read: sum(func(m *process) float64 { return float64(m.link.Connections()) }), Slack: 0.1},
		{Name: "MB of heap", Read: metric("go_memstats_next_gc_bytes", 1e6), Slack: 0.25},
		{Name: "MB resident", Read: metric("process_resident_memory_bytes", 1e6), Slack: 0.25},
	}
}

// soak runs at least two rounds, and decides the promises NoLeak and Latency.
func (d *drill) soak(ctx context.Context, gauges []Gauge) error {
	end := time.Now().Add(d.Soak)
	err := d.soakRound(ctx, 0)
	var first []float64
	if err == nil {
		first, err = d.atRest(ctx, gauges, nil)
	}
	rounds := 1
	for ; err == nil && (rounds < 2 || time.Now().Before(end)); rounds++ {
		err = d.soakRound(ctx, rounds)
	}
	if err != nil {
		return err
	}
	last, err := d.atRest(ctx, gauges, first)
	if err != nil {
		return err
	}
	d.report.measure(NoLeak, growth(gauges, first, last))
	d.report.Promise(NoLeak).Evidence += fmt.Sprintf("; %d faults in %d rounds", len(d.report.Faults), rounds)
	d.report.measure(Latency, tailLatency(d.service.quietLatencies()))
	return nil
}

// soakRound runs each fault once, with a quiet period after each.
func (d *drill) soakRound(ctx context.Context, round int) error {
	stuck := fmt.Sprint(stuckKey, round)
	poison := fmt.Sprint(poisonKey, round)
	steps := []struct {
		name string
		run  faultFunc
	}{
		{"freeze", d.freeze}, {"cut", d.cut}, {RestartFault, d.restart}, {"outage", d.outage},
		{"kill", d.killExpendable},
		{"deploy", func(ctx context.Context, _ *Fault) error {
			d.service.setBehavior(behavior{stuck: true})
			defer d.service.setBehavior(behavior{})
			return cmp.Or(d.publish(ctx, 3, 0, stuck), d.replace(ctx, d.expendable()))
		}},
		{"poison", func(ctx context.Context, _ *Fault) error {
			return cmp.Or(d.publish(ctx, 3, 0, poison),
				await(ctx, "the poison to become a dead letter", func() bool { return d.isDeadLetter(poison) }))
		}},
	}
	for _, s := range steps {
		if !d.canRun(s.name) {
			continue
		}
		if err := errors.Join(d.runFault(ctx, s.name, s.run), d.awaitRecovery(ctx)); err != nil {
			return fmt.Errorf("round %d, %s: %w", round+1, s.name, err)
		}
		d.service.beginQuiet()
		pause.For(ctx, max(d.Soak/quietShare, 2*publishInterval))
		d.publishing.Lock() // A publish that began in the quiet period ends first, so catchUp waits for it too.
		d.service.endQuiet()
		d.publishing.Unlock()
		if err := d.catchUp(ctx); err != nil {
			return err
		}
		if slowest := d.service.slowestInQuiet(); slowest > latencyLimit {
			d.Log(fmt.Sprintf("round %d: after the %s was over, a message took %v", round+1, s.name, slowest.Round(time.Millisecond)))
		}
	}
	d.Log(fmt.Sprintf("round %d: %d messages", round+1, d.totalPublished()))
	return nil
}

// killExpendable kills the expendable member. On a queue only one member works at a time, so it first freezes
// the others until the work has come to that one. The shortest soak leaves that out.
func (d *drill) killExpendable(ctx context.Context, f *Fault) error {
	for d.Soak > 0 && !d.Broker.Traits().Log && d.lastActive() != d.expendable() {
		if err := d.runFault(ctx, "freeze", d.freeze); err != nil {
			return err
		}
	}
	return d.killMember(ctx, f, d.expendable())
}

// awaitRecovery waits until a fault is over: all members are ready, have caught up, and on a log each has work again.
func (d *drill) awaitRecovery(ctx context.Context) error {
	err := d.awaitMembers(ctx)
	for _, m := range d.members {
		if err == nil && d.Broker.Traits().Log {
			_, err = d.awaitWork(ctx, m.name, d.service.Now())
		}
	}
	if err != nil {
		return err
	}
	return d.workOffBacklog(ctx)
}

// workOffBacklog waits until the members have caught up, and then with what came meanwhile, for as long as they gain on the load.
func (d *drill) workOffBacklog(ctx context.Context) error {
	for before := waitLimit; ; {
		began := time.Now()
		err := d.catchUp(ctx)
		took := time.Since(began)
		if err != nil || took < publishInterval || took >= before {
			return err
		}
		before = took
	}
}

// atRest stops the load and the expendable member, and returns the lowest value that each gauge then falls to.
// While one is above its value in before, it waits longer, since a client takes a while to close an idle connection.
func (d *drill) atRest(ctx context.Context, gauges []Gauge, before []float64) ([]float64, error) {
	d.publishing.Lock()
	defer d.publishing.Unlock()
	d.expendable().takeDown(syscall.SIGTERM)
	err := cmp.Or(await(ctx, "a member to stop", d.expendable().stopped), d.catchUp(ctx))
	began := time.Now()

	// Until then, the stopped member's work is still moving to the others.
	pause.For(ctx, restTime/2)
	lowest := make([]float64, len(gauges))
	for i, g := range gauges {
		lowest[i] = g.Read()
	}
	for err == nil && pause.For(ctx, restTime/4) {
		for i, g := range gauges {
			lowest[i] = min(lowest[i], g.Read())
		}
		took := time.Since(began)
		settled := before == nil || !growth(gauges, before, lowest).missed
		if took > waitLimit || took > restTime && settled {
			break
		}
	}
	d.expendable().bringUp()
	return lowest, cmp.Or(err, d.awaitMembers(ctx))
}

// growth compares each gauge's first and last value. One that could not be read misses its target too.
func growth(gauges []Gauge, first, last []float64) *measurements {
	results := new(measurements)
	for i, g := range gauges {
		results.add(last[i] > 0 && last[i] <= first[i]*(1+g.Slack), fmt.Sprintf("%s %.0f to %.0f", g.Name, first[i], last[i]))
	}
	return results
}

// tailLatency compares the 99.99th percentile with latencyLimit.
func tailLatency(latencies map[history.Message]time.Duration) *measurements {
	results := new(measurements)
	sorted := slices.Sorted(maps.Values(latencies))
	if len(sorted) == 0 {
		results.add(false, "no message came between the faults")
		return results
	}
	percentile := func(in10000 int) time.Duration {
		return sorted[(len(sorted)*in10000+9999)/10000-1].Round(time.Millisecond)
	}
	results.add(percentile(9999) <= latencyLimit, fmt.Sprintf("of %d messages between the faults, p50 %v, p99 %v, the slowest %v, p99.99 %v", len(sorted), percentile(5000), percentile(9900), percentile(10000), percentile(9999)))
	return results
}
