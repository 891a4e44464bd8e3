package kafkacluster_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/scenario"
)

// maxHandover is how long a member with a broken handler may keep its partitions. Only a run at full size judges it.
const maxHandover = 10 * time.Second

func (c *cluster) startMember(topic string, handler weir.Handler) *testkit.Member {
	return testkit.Start(c.t, weir.Config{Broker: harness.Open(c.t, harness.URL()), Topics: []string{topic}, Group: topic, Handler: handler})
}

func (c *cluster) publish(topic string, keys int) {
	msgs, _ := testkit.Events(keys, 1)
	testkit.Must(c.t, harness.Open(c.t, harness.URL()).Publish(c.t.Context(), topic, msgs))
}

// takeAway kills or freezes a node, and returns a function that brings it back. The end of the test does that too.
func (c *cluster) takeAway(action string, node int) (bringBack func()) {
	scenario.Node(c.t, action, node)
	away := true
	bringBack = func() {
		if away {
			away = false
			scenario.Node(c.t, map[string]string{"kill": "start", "freeze": "thaw"}[action], node)
		}
	}
	c.t.Cleanup(bringBack)
	c.awaitFenced()
	return bringBack
}

func TestGroupIsSteeredWithANodeDown(t *testing.T) {
	c := openCluster(t)
	topic := c.newSource()
	first := c.startMember(topic, testkit.Succeed)
	testkit.Wait(t, "the control plane", func() bool { return first.Stats().Fleet.Connected })
	first.Stop()

	nodes := []int{c.leader(topic+".weir.commands", 0)}
	if fullSize() {
		nodes = []int{1, 2, 3}
	}
	for _, node := range nodes {
		c.awaitInSync()
		c.weir(0, "pause", topic)
		bringBack := c.takeAway("kill", node)
		c.checkPauseHolds(topic)
		took := c.handOver(topic)
		t.Logf("with node %d down, a member with a broken handler handed over in %.1f s", node, took.Seconds())
		if fullSize() && took > maxHandover {
			t.Errorf("the handover took %v, and the target is %v", took, maxHandover)
		}
		bringBack()
	}
}

// checkPauseHolds starts a member in a paused group that has a backlog, and then ends the pause.
func (c *cluster) checkPauseHolds(topic string) {
	c.publish(topic, 30)
	m := c.startMember(topic, testkit.Succeed)
	defer m.Stop()
	testkit.Wait(c.t, "the member to obey the pause, or to ignore it", func() bool {
		s := m.Stats()
		return s.Fleet.Status == fleet.Paused && len(s.Claims) == 3 || m.Count(weir.OutcomeDone) > 0
	})
	c.weir(0, "set", topic, "--concurrency", "32") // it returns once the member has had time for a heartbeat
	if n := m.Count(weir.OutcomeDone); n > 0 {
		c.t.Fatalf("the member handled %d messages in a pause", n)
	}
	c.weir(0, "resume", topic)
	testkit.Wait(c.t, "the backlog", func() bool { return m.Count(weir.OutcomeDone) >= 30 })
}

// handOver breaks the handler of one of two busy members, and returns how long the other takes to have all partitions.
func (c *cluster) handOver(topic string) time.Duration {
	var broken atomic.Bool
	healthy := c.startMember(topic, testkit.Succeed)
	defer healthy.Stop()
	ghost := c.startMember(topic, func(context.Context, *weir.Message) error {
		if broken.Load() {
			return errors.New("the handler is broken")
		}
		return nil
	})
	defer ghost.Stop()
	defer c.keepPublishing(topic)()
	testkit.Wait(c.t, "both members to work", func() bool {
		summary := ghost.Stats().Fleet.Summary
		return summary != nil && summary.Topics[topic].Working == 2 && len(ghost.Stats().Claims) > 0 && len(healthy.Stats().Claims) > 0
	})

	broken.Store(true)
	began := time.Now()
	testkit.Wait(c.t, "the handover", func() bool { return len(healthy.Stats().Claims) == 3 })
	took := time.Since(began)
	testkit.Equal(c.t, "dead letters", ghost.DeadLetters(), 0)
	return took
}

func (c *cluster) keepPublishing(topic string) (stop func()) {
	b := harness.Open(c.t, harness.URL())
	ctx, cancel := context.WithCancel(c.t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		msgs, _ := testkit.Events(30, 1)
		for pause.For(ctx, 100*time.Millisecond) {
			_ = b.Publish(ctx, topic, msgs) // the test waits for what they cause
		}
	}()
	return func() {
		cancel()
		<-done
	}
}

// The topics here have one replica, so some of what they hold is out of reach while the node is frozen.
func TestWhatANodeTakesWithItIsReported(t *testing.T) {
	c := openCluster(t)
	topic := c.newSource()
	c.createAsReleased(topic)
	unreplicated := topic + ".unreplicated"
	c.create(unreplicated, 3, 1, nil)
	c.weir(0, "pause", topic)
	c.publish(topic, 30)
	bringBack := c.takeAway("freeze", c.leader(topic+".weir.commands", 0))

	description, err := harness.Open(t, harness.URL()).(ops.GroupDescriber).DescribeGroup(t.Context(), topic, []string{topic, unreplicated})
	testkit.Must(t, err)
	testkit.Equal(t, "partitions that were read", len(description.Parts), 5)
	testkit.Equal(t, "partitions that were not", len(description.Unreadable), 1)
	testkit.Contains(t, fmt.Sprint(description.Unreadable), unreplicated, "no leader")
	status := harness.Weir(t, "status", "--topic", topic, "--topic", unreplicated, "--group", topic)
	status.Wait(t)
	testkit.Contains(t, status.Log.String(), "at least 30 messages", "no leader")
	testkit.Contains(t, c.weir(1, "seek", topic, "--topic", unreplicated, "--to", "latest", "--yes"), "no leader")

	service := harness.Serve(t, func(context.Context, history.Message) int { return http.StatusOK })
	member := harness.Weir(t, "run", "--topic", topic, "--group", topic, "--admin", "127.0.0.1:0", "--http", service.URL+"a")
	member.AwaitAdmin(t, "/readyz", http.StatusServiceUnavailable, "commands cannot be read")
	bringBack()
	member.Await(t, "paused by command")
	testkit.Equal(t, "attempts", len(service.Attempts()), 0)
}
