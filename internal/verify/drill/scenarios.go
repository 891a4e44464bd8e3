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
	name, description string
	topology          topology
	run               func(*drill, context.Context) error
}

var scenarios = []scenario{
	{name: "takeover", description: "a busy member is killed, frozen, cut off, or turns ghost", topology: topology{members: 3, health: true}, run: (*drill).takeovers},
	{name: outOfMemoryScenario, description: "a busy member leaks memory until it is killed", topology: topology{members: 2, leaky: true}, run: (*drill).outOfMemory},
	{name: "join", description: "a new member starts", topology: topology{members: 3, shared: true}, run: (*drill).joins},
	{name: "jitter", description: "each link is slow and uneven, and one member's CPU is busy", topology: topology{members: 3, busyCPU: "a"}, run: (*drill).jitter},
	{name: "all-fail", description: "every member fails everything, and then every health check", topology: topology{members: 3, health: true}, run: (*drill).allFail},
	{name: "restarts", description: "one member keeps restarting", topology: topology{members: 3, shared: true}, run: (*drill).restarts},
	{
		name: "weights", description: "one member has the weight 0.3", run: (*drill).weights,
		topology: topology{members: 2, shared: true, partitions: weightedPartitions, flags: map[string][]string{"": {"--concurrency", "20"}, "b": {"--weight", "0.3"}}},
	},
	{name: "overload", description: "one member's handler says that it is overloaded", topology: topology{members: 2, shared: true, partitions: weightedPartitions}, run: (*drill).overload},
	{name: "canary", description: "a canary that has done well fails everything", topology: topology{members: 3, canary: true}, run: (*drill).canary},
	{name: "pause", description: "the group is paused and restarted, and a member is drained", topology: topology{members: 2}, run: (*drill).pause},
	{
		name: "parking", description: "one key fails and is parked, its member is killed, and the handler is mended", run: (*drill).parking,
		topology: topology{members: 2, flags: map[string][]string{"": {"--on-exhausted", "hold"}}},
	},
	{name: "shards", description: "members share out shards, and come and go", topology: topology{members: 3, layout: rabbitmq.Declaration{Shards: shardCount}}, run: (*drill).shards},
	{
		name: "surge", description: "backlogs send new messages to a standby queue, and back", run: (*drill).surge,
		topology: topology{members: 2, shared: true, layout: rabbitmq.Declaration{Surge: surgeThreshold}, flags: map[string][]string{"": {"--concurrency", "8"}}},
	},
	{
		name: "canary-queue", description: "a canary fleet that has done well fails everything", run: (*drill).canaryQueue,
		topology: topology{members: 3, shared: true, layout: rabbitmq.Declaration{CanaryHeader: canaryTag}, flags: map[string][]string{"c": {"--canary-fleet"}}},
	},
}

// Scenarios names the scenarios of a fleet. They run only when they are asked for.
func Scenarios() (names []string) {
	for _, s := range scenarios {
		names = append(names, s.name)
	}
	return names
}

// ScenariosOn names the scenarios that a broker allows. Only RabbitMQ has exchanges, and ActiveMQ takes no weights.
func ScenariosOn(traits broker.Traits) (names []string) {
	for _, s := range scenarios {
		lacksExchange := s.topology.usesExchange() && traits.Name != "rabbitmq"
		lacksWeights := s.topology.partitions == weightedPartitions && traits.KeyedQueue
		if !lacksExchange && !lacksWeights {
			names = append(names, s.name)
		}
	}
	return names
}

// runFleet runs the selected scenarios in turn, until one leaves the work stuck.
func (d *drill) runFleet(ctx context.Context) error {
	d.Rounds = cmp.Or(d.Rounds, DefaultRounds)
	d.Soak = cmp.Or(d.Soak, DefaultSoak)
	d.report.Broker = d.Broker.Traits().Name
	base := d.topic
	for _, s := range scenarios {
		if !slices.Contains(d.Faults, s.name) || d.report.Stopped != "" {
			continue
		}
		d.announce(s.name, s.description)
		d.report.expect(s.name)
		d.service.reset()
		d.topic = base + "-" + s.name
		d.topology = s.topology
		d.members = nil
		d.published = map[string]int{}
		d.dead = map[history.Message]string{}
		began := d.service.Now()
		err := d.withMembers(ctx, func(ctx context.Context) error { return s.run(d, ctx) })
		if err != nil {
			return err
		}
		d.judgeScenario(s.name, began)
	}
	return nil
}

// judgeScenario checks what must hold in every scenario: no loss, no dead letter, and key order where the work is ordered.
func (d *drill) judgeScenario(name string, began time.Duration) {
	h := history.History{Published: d.publishedByKey(), Attempts: d.service.Since(began), DeadLetters: slices.Collect(maps.Keys(d.deadLetterReasons()))}
	d.report.attempts = append(d.report.attempts, h.Attempts...)
	for i := range d.report.Faults {
		if f := &d.report.Faults[i]; f.From >= began {
			f.Scenario = name
		}
	}
	var errs []error
	moreEvidence := fmt.Sprintf("; none of %d messages was lost or became a dead letter", d.totalPublished())
	if d.report.Stopped != "" {
		errs = append(errs, errors.New(d.report.Stopped))
	} else {
		errs = append(errs, h.NoLoss())
	}
	if d.ordered() {
		errs = append(errs, h.KeyOrder(), h.NoOverlap())
		moreEvidence += ", and key order held"
	}
	if n := len(h.DeadLetters); n > 0 {
		errs = append(errs, fmt.Errorf("%d messages became dead letters", n))
	}
	if err := errors.Join(errs...); err != nil {
		d.report.decide(name, true, err, "")
	} else {
		d.report.Promise(name).Evidence += moreEvidence
	}
}
