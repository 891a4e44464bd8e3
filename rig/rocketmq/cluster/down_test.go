package cluster_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/scenario"
)

// The name server keeps a frozen master, lists a dead one's slave, and forgets a broker that has no node left.
func TestTheGroupGoesOnWithoutABroker(t *testing.T) {
	for _, c := range []struct {
		action   string
		node     int
		lost     string
		readable int32
	}{
		{"freeze", masterA, "broker-a", 1},
		{"kill", masterA, "broker-a", 1},
		{"kill", masterB, "broker-b", 0},
	} {
		t.Run(c.action+" "+c.lost, func(t *testing.T) {
			tp := topicOnBoth(t)
			first := testkit.Start(t, tp.Config(testkit.Succeed))
			testkit.Wait(t, "a member at work", func() bool { return len(first.Stats().Claims) == 2 && first.Stats().Fleet.Connected })
			setMode(tp, fleet.Pause)
			first.Stop()
			tp.Publish(testkit.Event(keyOnA, 0), testkit.Event(keyOnB, 0))
			bringBack := lose(t, c.action, c.node)

			checkSurvey(scenario.Topic{T: t, Name: tp.Name, Broker: scenario.Native.Open(t)}, c.lost, c.readable)

			var inbox testkit.Inbox
			m := testkit.Start(t, tp.Config(inbox.Handle))
			testkit.Wait(t, "a new member to learn of the pause", func() bool { return m.Stats().Fleet.Connected && m.Stats().Fleet.Status == fleet.Paused })
			testkit.Equal(t, "handled in the pause", len(inbox.Messages()), 0)
			setMode(tp, fleet.Run)
			testkit.Equal(t, "the partition that goes on", inbox.Await(t, 1)[0].Partition, c.readable)
			m.Stop()

			// The broker that returns has heard only of the pause.
			bringBack()
			testkit.Wait(t, "both queues", func() bool {
				s, err := describe(tp)
				return err == nil && len(s.Parts) == 2 && len(s.Unreadable) == 0
			})
			testkit.Start(t, tp.Config(inbox.Handle))
			testkit.Equal(t, "the other partition", inbox.Await(t, 2)[1].Partition, 1-c.readable)
		})
	}
}

// checkSurvey takes a topic whose driver has never seen the lost broker, as that of weir status has not.
func checkSurvey(tp scenario.Topic, lost string, readable int32) {
	t := tp.T
	s, err := describe(&tp)
	testkit.Must(t, err)
	if len(s.Parts) != 1 || len(s.Unreadable) != 1 || len(s.Missing) != 0 {
		t.Fatalf("want one readable queue and one unreadable, and the description is %+v", s)
	}
	testkit.Equal(t, "the readable partition and its lag", fmt.Sprint(s.Parts[0].Partition, s.Parts[0].Lag), fmt.Sprint(readable, 1))
	testkit.Contains(t, s.Unreadable[0], lost, fmt.Sprint("partition ", 1-readable))

	err = tp.Broker.(ops.Seeker).Seek(t.Context(), tp.Name, []ops.Position{{Topic: tp.Name, Partition: readable}})
	testkit.Contains(t, fmt.Sprint(err), lost)

	status := harness.Weir(t, "status", "--group", tp.Name)
	status.Wait(t)
	status.Await(t, fmt.Sprintf("partition %d of .*%s", 1-readable, lost))
}

func TestATopicWithOnlyASlaveIsNotMissing(t *testing.T) {
	tp := topicOn(t, addressA)
	testkit.Wait(t, "the slave to have the topic", func() bool {
		return strings.Contains(harness.Run(t, "", harness.Own(t, "RIG_CONTROL"), "admin", "topicRoute", "-t", tp.Name), "127.0.0.1:10921")
	})
	lose(t, "kill", masterA)
	var err error
	testkit.Wait(t, "the name server to drop the master", func() bool {
		err = tp.Broker.Ensure(t.Context(), broker.Destination{Name: tp.Name})
		return err != nil
	})
	testkit.Contains(t, err.Error(), "broker-a")
	err = tp.Broker.Publish(t.Context(), tp.Name, []broker.Message{testkit.Event("a", 0)})
	testkit.Equal(t, "a publish fails, and not for a missing topic", err != nil && !errors.Is(err, broker.ErrNoDestination), true)
	s, err := describe(tp)
	testkit.Must(t, err)
	testkit.Equal(t, "unreadable queues and missing topics", fmt.Sprint(len(s.Unreadable), len(s.Missing)), "1 0")
}

func TestTheLatestStartSkipsWhatALostBrokerHad(t *testing.T) {
	onlyThere := topicOn(t, addressB)
	partlyThere := topicOnBoth(t)
	onlyThere.Publish(testkit.Event("old", 0))
	partlyThere.Publish(testkit.Event(keyOnA, 0), testkit.Event(keyOnB, 0))
	// A queue that comes late is read from ops.MaxSkew before the group began.
	published := time.Now()
	testkit.Wait(t, "the messages to be old", func() bool { return time.Since(published) > ops.MaxSkew })
	bringBack := lose(t, "kill", masterB)

	start := func(tp *scenario.Topic, inbox *testkit.Inbox) *testkit.Member {
		cfg := tp.Config(inbox.Handle)
		cfg.Start = broker.Start{From: broker.FromLatest}
		return testkit.Start(t, cfg)
	}
	var only, partly testkit.Inbox
	waiting := start(onlyThere, &only)
	working := start(partlyThere, &partly)
	testkit.Wait(t, "one member to wait, and one to work", func() bool { return waiting.Log.Has("brokers are down") && len(working.Stats().Claims) == 1 })

	bringBack()
	testkit.Wait(t, "claims on broker-b", func() bool { return len(waiting.Stats().Claims) == 1 && len(working.Stats().Claims) == 2 })
	onlyThere.Publish(testkit.Event("old", 1))
	partlyThere.Publish(testkit.Event(keyOnB, 1))
	testkit.Equal(t, "the first of a topic that was away", testkit.Names(only.Await(t, 1)[:1]), "old#1")
	testkit.Equal(t, "the first of a topic that was partly away", testkit.Names(partly.Await(t, 1)[:1]), keyOnB+"#1")
}
