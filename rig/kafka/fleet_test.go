package kafka_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/scenario"
)

func TestFleetDrill(t *testing.T) { scenario.FleetDrill(t) }

func TestSteering(t *testing.T) {
	t.Parallel()
	target.Steering(t)
}

func TestGroupIsSharedWithAStandardConsumer(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, 12)
	cfg := topic.config(testkit.Succeed)
	full := testkit.Start(t, cfg)
	cfg.Weight = 0.3
	light := testkit.Start(t, cfg)
	expect := func(protocol string, claims [2]int) {
		t.Helper()
		testkit.Wait(t, fmt.Sprint(protocol, claims), func() bool {
			groups, err := kadm.NewClient(topic.client).DescribeGroups(t.Context(), topic.name)
			return err == nil && groups[topic.name].Protocol == protocol && [2]int{len(full.Stats().Claims), len(light.Stats().Claims)} == claims
		})
	}
	expect("weir-weighted", [2]int{9, 3})
	standard := newClient(t, kgo.ConsumerGroup(topic.name), kgo.ConsumeTopics(topic.name))
	expect("cooperative-sticky", [2]int{4, 4})

	// A member can still hand its work back.
	control := topic.broker.(broker.Controller).Control(topic.name, "")
	defer control.Close()
	_, err := fleet.Send(t.Context(), control, fleet.Command{Mode: fleet.Drain, Member: light.Stats().Fleet.ID})
	testkit.Must(t, err)
	expect("cooperative-sticky", [2]int{6, 0})
	testkit.Must(t, standard.LeaveGroupContext(context.Background()))
	expect("weir-weighted", [2]int{12, 0})
}

func TestConsumerInAnotherLanguageIsSeen(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, 1)
	m := testkit.Start(t, topic.config(testkit.Succeed))
	testkit.Wait(t, "an observer", func() bool { return m.Stats().Fleet.Summary != nil })
	// One heartbeat is no proof of a wrong clock, since its sender may have been frozen.
	testkit.Wait(t, "its clock to be flagged", func() bool {
		stamp := time.Now().AddDate(-5, 0, 0).UTC().Format(time.RFC3339Nano)
		harness.Run(t, `{"timestamp":"`+stamp+`","instanceId":"prod-legacy-1","version":"7","status":"up","load":0.1}`,
			"kcat", "-P", "-b", hosts(), "-t", topic.name+".weir.heartbeats", "-p", "0")
		return m.Log.Has("member=prod-legacy-1 by=-")
	})
}

func TestControlTopicsAreMadeAgain(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, 1)
	m := testkit.Start(t, topic.config(testkit.Succeed))
	testkit.Wait(t, "an observer", func() bool { return m.Stats().Fleet.Summary != nil })
	remove(t, topic.name+".weir.")
	testkit.Wait(t, "a command to get through", func() bool {
		harness.Weir(t, "pause", "--group", topic.name).Wait(t)
		return m.Stats().Fleet.Status == fleet.Paused && m.Stats().Fleet.Connected
	})
}

func TestRightsToTheControlPlane(t *testing.T) {
	t.Parallel()
	url := "kafka://weir:rig-secret@" + harness.Own(t, "RIG_SASL") + "?sasl=plain&" + harness.CertParams(t, false)
	// A topic that has any ACL is closed to all others.
	allow := func(t *testing.T, topic *topic, user, suffix string, operations ...kadm.ACLOperation) {
		acl := kadm.NewACLs().Topics(topic.name + suffix).Allow("User:" + user).Operations(operations...).ResourcePatternType(kadm.ACLPatternLiteral)
		_, err := topic.admin.CreateACLs(t.Context(), acl)
		testkit.Must(t, err)
		testkit.Wait(t, "the ACL", func() bool {
			found, err := topic.admin.DescribeACLs(t.Context(), acl.AllowHosts())
			return err == nil && len(found) > 0 && len(found[0].Described) > 0
		})
	}
	run := func(t *testing.T, topic *topic) *testkit.Member {
		cfg := topic.config(testkit.Succeed)
		cfg.Broker = openURL(t, url)
		m := testkit.Start(t, cfg)
		topic.produce(topic.records(0, "a", 0, 1)...)
		testkit.Wait(t, "the message", func() bool { return m.Count(weir.OutcomeDone) == 1 })
		return m
	}

	t.Run("none", func(t *testing.T) {
		topic := newTopic(t, 1)
		allow(t, topic, "other", ".weir.heartbeats", kadm.OpRead)
		allow(t, topic, "other", ".weir.commands", kadm.OpRead)
		m := run(t, topic)
		m.Stop()
		testkit.Equal(t, "lines about it", strings.Count(m.Log.String(), "permission is missing"), 2)
	})
	t.Run("a member's, as in the docs", func(t *testing.T) {
		topic := newTopic(t, 1)
		allow(t, topic, "weir", ".weir.heartbeats", kadm.OpRead, kadm.OpWrite, kadm.OpCreate)
		allow(t, topic, "weir", ".weir.commands", kadm.OpRead, kadm.OpCreate)
		m := run(t, topic)
		testkit.Wait(t, "the control plane", func() bool { return m.Stats().Fleet.Summary != nil && m.Stats().Fleet.Connected })
		harness.Weir(t, "pause", "--broker", url, "--group", topic.name).Await(t, "the broker denies it")
	})
}

func TestSoak(t *testing.T) {
	t.Parallel()
	scenario.Soak(t, target.Open(t), harness.URL())
}
