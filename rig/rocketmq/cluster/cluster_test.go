// These tests need servers: rig/with-server rocketmq-cluster -- go test -C rig ./rocketmq/cluster
//
// They take nodes away, so they run one at a time.
package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/scenario"
)

func TestMain(m *testing.M) { harness.Main(m, "rocketmq-cluster", "rocketmq") }

// The nodes, and the masters' addresses.
const (
	masterA = 1
	slaveA  = 2
	masterB = 3

	addressA = "127.0.0.1:10911"
	addressB = "127.0.0.1:10931"
)

// lose kills or freezes a node. The function that it returns brings the node back, as the test's end does.
func lose(t *testing.T, action string, node int) (bringBack func()) {
	scenario.Node(t, action, node)
	away := true
	bringBack = func() {
		if away {
			away = false
			scenario.Node(t, map[string]string{"kill": "start", "freeze": "thaw"}[action], node)
		}
	}
	t.Cleanup(bringBack)
	return bringBack
}

// topicOnBoth has one queue on each broker: partition 0 on broker-a, and 1 on broker-b.
func topicOnBoth(t *testing.T) *scenario.Topic {
	awaitSlave(t)
	return scenario.NewTopic(t, 1)
}

// topicOn has one queue on one broker.
func topicOn(t *testing.T, address string) *scenario.Topic {
	awaitSlave(t)
	tp := &scenario.Topic{T: t, Name: testkit.Name(), Broker: scenario.Native.Open(t)}
	harness.Control(t, "admin", "updateTopic", "-b", address, "-t", tp.Name, "-r", "1", "-w", "1")
	testkit.Wait(t, "the topic's route", func() bool {
		s, err := describe(tp)
		return err == nil && len(s.Parts) == 1
	})
	return tp
}

// These keys have Java hashes that lead to the first and the second of two queues.
const (
	keyOnA = "b"
	keyOnB = "a"
)

// awaitSlave waits until the slave, which may have just started, confirms a message.
func awaitSlave(t *testing.T) {
	tp := scenario.NewTopic(t, 1)
	testkit.Wait(t, "the slave", func() bool {
		return tp.Broker.Publish(t.Context(), tp.Name, []broker.Message{testkit.Event(keyOnA, 0)}) == nil
	})
}

func describe(tp *scenario.Topic) (ops.GroupDescription, error) {
	return tp.Broker.(ops.GroupDescriber).DescribeGroup(tp.T.Context(), tp.Name, []string{tp.Name})
}

// awaitLag waits until DescribeGroup shows this much on all the queues that it can read.
func awaitLag(tp *scenario.Topic, want int64) {
	tp.T.Helper()
	testkit.Wait(tp.T, fmt.Sprint("a lag of ", want), func() bool {
		s, err := describe(tp)
		var lag int64
		for _, p := range s.Parts {
			lag += p.Lag
		}
		return err == nil && len(s.Parts) > 0 && lag == want
	})
}

// examine returns doctor's findings of one level, as text.
func examine(tp *scenario.Topic, level ops.Level) string {
	patient := ops.Target{Group: tp.Name, Topics: []broker.Topic{{Name: tp.Name, DeadLetter: tp.Broker.Traits().DeadLetterName(tp.Name, tp.Name)}}}
	findings, err := tp.Broker.(ops.Diagnoser).Diagnose(tp.T.Context(), patient)
	testkit.Must(tp.T, err)
	var text strings.Builder
	for _, f := range findings {
		if f.Level == level {
			text.WriteString(f.Text + "\n")
		}
	}
	return text.String()
}

func setMode(tp *scenario.Topic, mode fleet.Mode) {
	tp.T.Helper()
	control := tp.Broker.(broker.Controller).Control(tp.Name, "")
	defer control.Close()
	_, err := fleet.Send(tp.T.Context(), control, fleet.Command{Mode: mode})
	testkit.Must(tp.T, err)
}

func failBadKey(_ context.Context, m *weir.Message) error {
	if string(m.Key) == "bad" {
		return weir.Permanent(errors.New("no"))
	}
	return nil
}
