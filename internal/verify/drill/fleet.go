package drill

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/rabbitmq"
	"github.com/weir/weir/internal/verify/history"
)

// Defaults of Config.
const (
	DefaultRounds = 10
	DefaultSoak   = 5 * time.Minute
)

// A scenario tests one thing about a fleet, on a topic and with members of its own.
// It decides the promise of its name.
type scenario struct {
	name, story string
	set         set
	stage       func(*drill, context.Context) error
}

var scenarios = []scenario{
	{name: "takeover", story: "a busy member is killed, frozen, cut off, or turns ghost", set: set{members: 3, health: true}, stage: (*drill).takeovers},
	{name: "join", story: "a new member starts", set: set{members: 3, shared: true}, stage: (*drill).joins},
	{name: "jitter", story: "each link is slow and uneven, and one member's CPU is busy", set: set{members: 3, busyCPU: "a"}, stage: (*drill).jitter},
	{name: "all-fail", story: "every member fails everything, and then every health check", set: set{members: 3, health: true}, stage: (*drill).allFail},
	{name: "restarts", story: "one member keeps restarting", set: set{members: 3, shared: true}, stage: (*drill).restarts},
	{
		name: "weights", story: "one member has the weight 0.3", stage: (*drill).weights,
		set: set{members: 2, shared: true, partitions: weightedPartitions, flags: map[string][]string{"": {"--concurrency", "20"}, "b": {"--weight", "0.3"}}},
	},
	{name: "overload", story: "one member's handler says that it is overloaded", set: set{members: 2, shared: true, partitions: weightedPartitions}, stage: (*drill).overload},
	{name: "canary", story: "a canary that has done well fails everything", set: set{members: 3, canary: true}, stage: (*drill).canary},
	{name: "pause", story: "the group is paused and restarted, and a member is drained", set: set{members: 2}, stage: (*drill).pause},
	{name: "shards", story: "members share out shards, and come and go", set: set{members: 3, layout: rabbitmq.Declaration{Shards: shardCount}}, stage: (*drill).shards},
	{
		name: "surge", story: "backlogs send new messages to a standby queue, and back", stage: (*drill).surge,
		set: set{members: 2, shared: true, layout: rabbitmq.Declaration{Surge: surgeThreshold}, flags: map[string][]string{"": {"--concurrency", "8"}}},
	},
	{
		name: "canary-queue", story: "a canary fleet that has done well fails everything", stage: (*drill).canaryQueue,
		set: set{members: 3, shared: true, layout: rabbitmq.Declaration{CanaryHeader: canaryTag}, flags: map[string][]string{"c": {"--canary-fleet"}}},
	},
}

// Scenarios names those of the fleet. They are staged only when they are asked for.
func Scenarios() (names []string) {
	for _, s := range scenarios {
		names = append(names, s.name)
	}
	return names
}

// ScenariosOn leaves out those that need RabbitMQ's exchanges, on any other broker. ActiveMQ takes no weights.
func ScenariosOn(traits broker.Traits) (names []string) {
	for _, s := range scenarios {
		if (traits.Name == "rabbitmq" || !s.set.routed()) && (!traits.KeyedQueue || s.set.partitions != weightedPartitions) {
			names = append(names, s.name)
		}
	}
	return names
}

func (d *drill) runFleet(ctx context.Context) error {
	d.Rounds, d.Soak = cmp.Or(d.Rounds, DefaultRounds), cmp.Or(d.Soak, DefaultSoak)
	d.report.Broker = d.Broker.Traits().Name
	base := d.topic
	for _, s := range scenarios {
		if !slices.Contains(d.Faults, s.name) || d.report.Stopped != "" {
			continue
		}
		d.Say(fmt.Sprintf("%-13s %s", s.name, s.story))
		d.report.expect(s.name)
		d.service.reset()
		d.topic, d.set, d.members = base+"-"+s.name, s.set, nil
		d.published, d.dead = map[string]int{}, map[history.Message]string{}
		began := d.service.Now()
		err := d.withMembers(ctx, func(ctx context.Context) error { return s.stage(d, ctx) })
		if err != nil {
			return err
		}
		d.judgeScenario(s.name, began)
	}
	return nil
}

// judgeScenario adds what must hold in every one.
func (d *drill) judgeScenario(name string, began time.Duration) {
	h := history.History{Published: d.counts(), Attempts: d.service.Since(began), DeadLetters: slices.Collect(maps.Keys(d.deadSoFar()))}
	d.report.attempts = append(d.report.attempts, h.Attempts...)
	for i := range d.report.Faults {
		if f := &d.report.Faults[i]; f.From >= began {
			f.Scenario = name
		}
	}
	var errs []error
	also := fmt.Sprintf("; none of %d messages was lost or became a dead letter", d.total())
	if d.report.Stopped != "" {
		errs = append(errs, errors.New(d.report.Stopped))
	} else {
		errs = append(errs, h.NoLoss())
	}
	if d.ordered() {
		errs, also = append(errs, h.KeyOrder(), h.NoOverlap()), also+", and key order held"
	}
	if n := len(h.DeadLetters); n > 0 {
		errs = append(errs, fmt.Errorf("%d messages became dead letters", n))
	}
	if err, p := errors.Join(errs...), d.report.Promise(name); err != nil {
		d.report.decide(name, true, err, "")
	} else {
		p.Evidence += also
	}
}

// figures collects a scenario's evidence.
type figures struct {
	words  []string
	missed bool
}

func (f *figures) add(met bool, words string) {
	if f.missed = f.missed || !met; !met {
		words += " (missed)"
	}
	f.words = append(f.words, words)
}

// addTimes judges by the median.
func (f *figures) addTimes(what string, times []time.Duration, limit time.Duration) {
	slices.Sort(times)
	n := len(times)
	median := (times[(n-1)/2] + times[n/2]) / 2
	f.add(median <= limit, fmt.Sprintf("%s %.1f s (at most %.1f s in %d)", what, median.Seconds(), times[n-1].Seconds(), n))
}
