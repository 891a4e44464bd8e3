package cluster_test

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/drivers"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/scenario"
)

func TestAMissingSlaveHoldsOnlyDeadLetters(t *testing.T) {
	for _, action := range []string{"freeze", "kill"} {
		t.Run(action, func(t *testing.T) {
			tp := topicOn(t, addressA)
			tp.Publish(testkit.Event("bad", 0), testkit.Event("good", 0), testkit.Event("good", 1))
			bringBack := lose(t, action, slaveA)

			m := testkit.Start(t, tp.Config(failBadKey))
			testkit.Wait(t, "the good messages, and three refusals of the dead letter", func() bool {
				return m.Count(weir.OutcomeDone) == 2 && strings.Count(m.Log.String(), "cannot store a dead letter") >= 3
			})
			testkit.Contains(t, m.Log.String(), "slave")
			awaitLag(tp, 1)
			testkit.Equal(t, "its heartbeats arrive", m.Stats().Fleet.Connected, true)
			if action == "kill" {
				testkit.Contains(t, examine(tp, ops.Problem), "broker-a", "slave")
			}

			bringBack()
			awaitLag(tp, 0)
			testkit.Equal(t, "handled", m.Count(weir.OutcomeDone), 2)
			letters, err := tp.Broker.(ops.DeadLetterStore).CountDeadLetters(t.Context(), tp.Broker.Traits().DeadLetterName(tp.Name, tp.Name))
			testkit.Must(t, err)
			testkit.Equal(t, "copies: the one that was not confirmed, and the one that was", letters, 2)
		})
	}
}

func TestAReplayWithoutTheSlaveRepeatsNothing(t *testing.T) {
	tp := topicOn(t, addressA)
	tp.Publish(testkit.Event("bad", 0))
	m := testkit.Start(t, tp.Config(failBadKey))
	testkit.Wait(t, "the dead letter", func() bool { return m.DeadLetters() == 1 })
	m.Stop()

	lose(t, "freeze", slaveA)
	replay := harness.Weir(t, "dlq", "replay", "--group", tp.Name, "--topic", tp.Name, "--yes")
	testkit.Equal(t, "exit code", replay.Wait(t), 1)
	replay.Await(t, "slave")
	s, err := describe(tp)
	testkit.Must(t, err)
	testkit.Equal(t, "replays that wait", s.Parts[0].Replays, 0)
}

// withoutNameServer returns a driver, and a function that cuts it off from the name server for good.
func withoutNameServer(t *testing.T) (b broker.Broker, cut func()) {
	var mu sync.Mutex
	var conns []net.Conn
	var isCut bool
	b = harness.OpenWith(t, harness.URL(), drivers.Options{Dialer: func(ctx context.Context, network, address string) (net.Conn, error) {
		if !strings.HasSuffix(address, ":9876") {
			return new(net.Dialer).DialContext(ctx, network, address)
		}
		mu.Lock()
		defer mu.Unlock()
		if isCut {
			return nil, errors.New("the test has cut this link")
		}
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err == nil {
			conns = append(conns, conn)
		}
		return conn, err
	}})
	return b, func() {
		mu.Lock()
		defer mu.Unlock()
		isCut = true
		for _, conn := range conns {
			_ = conn.Close()
		}
	}
}

// A master that has been replaced looks just so to a member on its side of a split network.
func TestAMasterThatNobodyVouchesForLosesItsClaims(t *testing.T) {
	tp := topicOn(t, addressA)
	b, cut := withoutNameServer(t)
	cfg := (&scenario.Topic{T: t, Name: tp.Name, Broker: b}).Config(testkit.Succeed)
	m := testkit.Start(t, cfg)
	testkit.Wait(t, "a claim", func() bool { return len(m.Stats().Claims) == 1 })

	cut()
	testkit.Wait(t, "the member to miss the name server", func() bool { return m.Log.Has("the test has cut this link") })
	tp.Publish(testkit.Event("a", 0))
	awaitLag(tp, 0)

	lose(t, "freeze", slaveA)
	testkit.Wait(t, "the claim to end", func() bool { return len(m.Stats().Claims) == 0 })
}

func TestDoctorKnowsWhichBrokerIsDurable(t *testing.T) {
	tp := topicOnBoth(t)
	setRole := func(role string) {
		harness.Control(t, "admin", "updateBrokerConfig", "-b", addressB, "-k", "brokerRole", "-v", role)
	}
	setRole("SYNC_MASTER")
	defer setRole("ASYNC_MASTER")
	flagged := examine(tp, ops.Warning) + examine(tp, ops.Problem)
	testkit.Equal(t, "broker-b, which has no slave, is flagged", strings.Contains(flagged, "broker-b"), true)
	testkit.Equal(t, "broker-a, which waits for its slave, is flagged", strings.Contains(flagged, "broker-a"), false)
}
