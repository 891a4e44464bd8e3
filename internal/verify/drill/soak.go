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
	latencyMark = time.Second

	// calmsInSoak sets the time between two faults, which is that part of the whole.
	calmsInSoak = 100

	// restTime is how long counts must not fall before they are taken. Idle connections and workers end within it.
	restTime = 12 * time.Second
)

// A Gauge counts something that the members hold.
type Gauge struct {
	Name  string
	Read  func() float64
	Slack float64 // the part by which it may grow
}

// RunSoak stages the faults round after round for cfg.Soak, with calm between them. Only the third member is ever
// ended, so a leak builds up in the other two. What they hold after the first round is compared with the end.
func RunSoak(ctx context.Context, cfg Config, more ...Gauge) (*Report, error) {
	d, err := start(cfg)
	if err != nil {
		return nil, err
	}
	defer d.service.close()
	d.report.Broker, d.set = d.Broker.Traits().Name, set{members: memberCount}
	d.report.expect("no-loss", "key-order", "bounded", "outage", NoLeak, Latency)
	if err := d.withMembers(ctx, func(ctx context.Context) error { return d.soak(ctx, append(d.gauges(), more...)) }); err != nil {
		return nil, err
	}
	d.judge()
	return &d.report, nil
}

func (d *drill) mortal() *process { return d.members[memberCount-1] }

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
	d.report.measure(Latency, tail(d.service.latenciesInCalm()))
	return nil
}

func (d *drill) soakRound(ctx context.Context, round int) error {
	stuck, poison := fmt.Sprint(stuckKey, round), fmt.Sprint(poisonKey, round)
	stages := []struct {
		name  string
		stage func(context.Context, *Fault) error
	}{
		{"freeze", d.freeze}, {"cut", d.cut}, {RestartFault, d.restart}, {"outage", d.outage},
		{"kill", d.killMortal},
		{"deploy", func(ctx context.Context, _ *Fault) error {
			d.service.set(mood{stuck: true})
			defer d.service.set(mood{})
			return cmp.Or(d.publish(ctx, 3, 0, stuck), d.replace(ctx, d.mortal()))
		}},
		{"poison", func(ctx context.Context, _ *Fault) error {
			return cmp.Or(d.publish(ctx, 3, 0, poison),
				await(ctx, "the poison to become a dead letter", func() bool { return d.deadSoFar()[history.Message{Key: poison}] != "" }))
		}},
	}
	for _, s := range stages {
		if !d.canStage(s.name) {
			continue
		}
		if err := errors.Join(d.stage(ctx, s.name, s.stage), d.awaitRecovery(ctx)); err != nil {
			return fmt.Errorf("round %d, %s: %w", round+1, s.name, err)
		}
		d.service.beginCalm()
		pause.For(ctx, max(d.Soak/calmsInSoak, 2*publishInterval))
		d.publishing.Lock() // so that all that was sent in the calm is waited for
		d.service.endCalm()
		d.publishing.Unlock()
		if err := d.catchUp(ctx); err != nil {
			return err
		}
	}
	d.Say(fmt.Sprintf("round %d: %d messages", round+1, d.total()))
	return nil
}

// killMortal first freezes the others on a queue, until it has the work. The shortest soak does without that.
func (d *drill) killMortal(ctx context.Context, f *Fault) error {
	for d.Soak > 0 && !d.Broker.Traits().Log && d.lastAtWork() != d.mortal() {
		if err := d.stage(ctx, "freeze", d.freeze); err != nil {
			return err
		}
	}
	return d.killMember(ctx, f, d.mortal())
}

// awaitRecovery ends a fault. On a log that is when the member that has come back has its share again.
func (d *drill) awaitRecovery(ctx context.Context) error {
	err := d.awaitMembers(ctx)
	for _, m := range d.members {
		if err == nil && d.Broker.Traits().Log {
			_, err = d.awaitWork(ctx, m.name, d.service.Now())
		}
	}
	return cmp.Or(err, d.catchUp(ctx))
}

// atRest takes the lowest of each gauge, with no load and all the work in the two lasting members. Where
// one is above what it was before, it waits longer, as a client does before it closes an idle connection.
func (d *drill) atRest(ctx context.Context, gauges []Gauge, before []float64) ([]float64, error) {
	d.publishing.Lock()
	defer d.publishing.Unlock()
	d.mortal().hold(true)
	d.mortal().signal(syscall.SIGTERM)
	err := cmp.Or(await(ctx, "a member to stop", d.mortal().stopped), d.catchUp(ctx))
	began := time.Now()

	// Until then, the work is still on its way to them.
	pause.For(ctx, restTime/2)
	lowest := make([]float64, len(gauges))
	for i, g := range gauges {
		lowest[i] = g.Read()
	}
	for err == nil && pause.For(ctx, restTime/4) {
		for i, g := range gauges {
			lowest[i] = min(lowest[i], g.Read())
		}
		if took := time.Since(began); took > patience || took > restTime && (before == nil || !growth(gauges, before, lowest).missed) {
			break
		}
	}
	d.mortal().hold(false)
	return lowest, cmp.Or(err, d.awaitMembers(ctx))
}

// growth misses for a gauge that could not be read, too.
func growth(gauges []Gauge, first, last []float64) *figures {
	f := new(figures)
	for i, g := range gauges {
		f.add(last[i] > 0 && last[i] <= first[i]*(1+g.Slack), fmt.Sprintf("%s %.0f to %.0f", g.Name, first[i], last[i]))
	}
	return f
}

func tail(latencies map[history.Message]time.Duration) *figures {
	f, sorted := new(figures), slices.Sorted(maps.Values(latencies))
	if len(sorted) == 0 {
		f.add(false, "no message came in the calm")
		return f
	}
	at := func(in10000 int) time.Duration {
		return sorted[(len(sorted)*in10000+9999)/10000-1].Round(time.Millisecond)
	}
	f.add(at(9999) <= latencyMark, fmt.Sprintf("of %d messages between the faults, p50 %v, p99 %v, the slowest %v, p99.99 %v", len(sorted), at(5000), at(9900), at(10000), at(9999)))
	return f
}
