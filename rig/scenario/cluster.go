package scenario

import (
	"context"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

// The targets for a lost node, which only a run at full size judges.
const (
	// nodeAway is how long the node stays away, at least.
	nodeAway = 30 * time.Second

	// maxStall is how long a key may stand still.
	maxStall = 15 * time.Second

	// maxStallAfterReturn holds in its place where the broker keeps messages until the node is back.
	maxStallAfterReturn = 5 * time.Second
)

// A Workload is a topic or queue that two members consume while nodes fail.
type Workload struct {
	Name  string
	Topic string // it exists, and its group has the same name

	// Broker publishes to it.
	Broker broker.Broker

	// Flags are for weir run, beside the topic, the group, the handler and the concurrency.
	Flags []string

	// Unordered says that its messages have no order to judge.
	Unordered bool
}

// A Cluster is three nodes under load.
type Cluster struct {
	t     *testing.T
	loads []*load
}

// A load is a Workload that is running.
type load struct {
	Workload
	service  *harness.Service
	producer *producer
	members  []*harness.Process
}

// LoadCluster starts two members and a producer for each workload, and returns when all are at work.
func LoadCluster(t *testing.T, workloads ...Workload) *Cluster {
	harness.Own(t, "RIG_CONTROL")
	c := &Cluster{t: t}
	for _, w := range workloads {
		l := &load{Workload: w}
		l.service = harness.Serve(t, func(ctx context.Context, _ history.Message) int {
			pause.For(ctx, 50*time.Millisecond)
			return http.StatusOK
		})
		for _, name := range []string{"a", "b"} {
			args := []string{"run", "--topic", w.Topic, "--group", w.Topic, "--admin", "127.0.0.1:0", "--concurrency", "8", "--http", l.service.URL + name}
			member := harness.Weir(t, slices.Concat(args, w.Flags)...)
			member.AwaitAdmin(t, "/readyz", http.StatusOK, "ok")
			l.members = append(l.members, member)
		}
		l.producer = startProducer(t, w.Broker, w.Topic, l.service.Recorder)
		c.loads = append(c.loads, l)
	}
	c.awaitWork("at the start")
	return c
}

// A Fault is the loss of one node.
type Fault struct {
	// Role says what the node is to the workloads, such as "the leader".
	Role string
	Node int

	// Action is "kill", "stop" or "freeze".
	Action string

	// Brief brings the node back as soon as work goes on, even at full size.
	Brief bool

	// BrokerHolds says that the broker keeps the members' messages until the node is back.
	BrokerHolds bool

	// Meanwhile, if set, runs while the node is away.
	Meanwhile func()
}

// Lose takes a node away, sees work go on without it, and brings it back.
func (c *Cluster) Lose(f Fault) {
	c.t.Helper()
	what := f.Action + " " + f.Role
	began, since := time.Now(), c.now()
	Node(c.t, f.Action, f.Node)
	bringBack := sync.OnceFunc(func() {
		if f.Action == "freeze" {
			Node(c.t, "thaw", f.Node)
		} else {
			Node(c.t, "start", f.Node)
		}
	})
	defer bringBack() // also when the test fails, for those that follow
	if !f.BrokerHolds {
		c.awaitWork("with node " + strconv.Itoa(f.Node) + " away: " + what)
	}
	if f.Meanwhile != nil {
		f.Meanwhile()
	}
	if harness.Scaled(1, 0) == 1 && !f.Brief {
		time.Sleep(nodeAway - time.Since(began))
	}

	bringBack()
	limit := maxStall
	if f.BrokerHolds {
		what += ", counted from the node's return"
		since, limit = c.now(), maxStallAfterReturn
	}
	c.awaitWork("after " + what)
	c.judgeStalls(what, since, limit)
}

// RestartInTurn stops and starts each node.
func (c *Cluster) RestartInTurn() {
	c.t.Helper()
	since := c.now()
	harness.Control(c.t, "restart")
	c.awaitWork("after all nodes were restarted")
	c.judgeStalls("restart all nodes in turn", since, maxStall)
}

// Node kills, stops, freezes, thaws or starts node 1, 2 or 3.
func Node(t *testing.T, action string, node int) {
	t.Helper()
	harness.Control(t, "node", action, strconv.Itoa(node))
}

// now is the time on each load's clock.
func (c *Cluster) now() []time.Duration {
	var times []time.Duration
	for _, l := range c.loads {
		times = append(times, l.service.Now())
	}
	return times
}

// awaitWork waits until each load has finished a round that is published from now on, and all before it.
func (c *Cluster) awaitWork(when string) {
	c.t.Helper()
	var goals []int
	for _, l := range c.loads {
		goals = append(goals, len(l.producer.confirmed())+2)
	}
	for i, l := range c.loads {
		testkit.Wait(c.t, l.Name+" to go on "+when, func() bool { return l.producer.finished(goals[i]) })
	}
}

func (c *Cluster) judgeStalls(what string, since []time.Duration, limit time.Duration) {
	c.t.Helper()
	for i, l := range c.loads {
		stall := longestStall(l.producer.confirmed(), l.service.Attempts(), since[i])
		c.t.Logf("%s: %s stood still for %.1f s, and ran not even a repeat for %.1f s", what, l.Name, stall.behind.Seconds(), stall.idle.Seconds())
		if stall.behind > limit && harness.Scaled(1, 0) == 1 {
			c.t.Errorf("%s: a key of %s stood still for %v, and the target is %v", what, l.Name, stall.behind, limit)
		}
	}
}

// Judge stops the load, and checks the promises from the handlers' records.
func (c *Cluster) Judge() {
	c.t.Helper()
	for _, l := range c.loads {
		l.producer.stop()
	}
	for _, l := range c.loads {
		rounds := l.producer.confirmed()
		testkit.Wait(c.t, l.Name+" to finish", func() bool { return l.producer.finished(len(rounds)) })
		for _, member := range l.members {
			member.Stop(c.t)
			testkit.Equal(c.t, l.Name+" has a dead letter", member.Log.Has("dead letter stored"), false)
		}
		h := history.History{Published: publishedIn(rounds), Attempts: l.service.Attempts()}
		verdicts := []error{h.NoLoss()}
		if !l.Unordered {
			verdicts = append(verdicts, h.KeyOrder(), h.NoOverlap())
		}
		for _, err := range verdicts {
			if err != nil {
				c.t.Errorf("%s: %v", l.Name, err)
			}
		}
		c.t.Logf("%s: %d messages took %d attempts", l.Name, l.service.Done(), len(h.Attempts))
	}
}
