package kafka_test

import (
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/broker/kafka"
	"github.com/weir/weir/internal/verify/testkit"
)

// earlierWeir offers weir's own assignor, without saying that it parks.
type earlierWeir struct{ kgo.GroupBalancer }

func (earlierWeir) ProtocolName() string { return "weir-weighted" }

func TestClaimsHearOfAForeignConsumer(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		settings kafka.Settings
		clientID string
		balancer kgo.GroupBalancer
	}{
		"cooperative-sticky":            {kafka.Settings{}, "java", kgo.CooperativeStickyBalancer()},
		"the same client id":            {kafka.Settings{ClientID: "billing"}, "billing", kgo.CooperativeStickyBalancer()},
		"range with the same client id": {kafka.Settings{Assignor: kafka.AssignorRange, ClientID: "billing"}, "billing", kgo.RangeBalancer()},
		"sticky":                        {kafka.Settings{Assignor: kafka.AssignorSticky}, "java", kgo.StickyBalancer()},
		"a weir that does not park":     {kafka.Settings{}, "weir", earlierWeir{kgo.CooperativeStickyBalancer()}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, _ := start(t, kfake.SeedTopics(2, "t"))
			s := new(sink).consume(t, open(t, server.URL, kafka.WithSettings(c.settings)))
			all := func(n int, foreign bool) bool {
				return !slices.ContainsFunc(s.await(t, n), func(c *claim) bool { return c.foreign.Load() != foreign })
			}
			testkit.Equal(t, "a member that is alone has no foreign peer", all(2, false), true)

			other := newClient(t, server, kgo.ClientID(c.clientID), kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"),
				kgo.Balancers(c.balancer), kgo.HeartbeatInterval(100*time.Millisecond))
			testkit.Wait(t, "the claim that is left to hear of it", func() bool { return all(1, true) })
			other.Close()
			testkit.Wait(t, "the claims to hear that it has gone", func() bool { return all(2, false) })
		})
	}
}

func TestAClaimHearsOfAForeignConsumerBeforeItsDrain(t *testing.T) {
	t.Parallel()
	server, b := start(t, kfake.SeedTopics(2, "t"))
	s := new(sink).consume(t, b)
	claims := s.await(t, 2)
	newClient(t, server, kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"))
	s.await(t, 1)
	testkit.Equal(t, "the revoked claim knew", claims[0].foreignAtRevoke.Load() || claims[1].foreignAtRevoke.Load(), true)
}

func TestMembersWithClientIDsOfTheirOwnAreNotForeign(t *testing.T) {
	t.Parallel()
	for _, assignor := range []kafka.Assignor{kafka.AssignorCooperativeSticky, kafka.AssignorRange} {
		server, _ := start(t, kfake.SeedTopics(2, "t"))
		var sinks []*sink
		for _, id := range []string{"pod-1", "pod-2"} {
			b := open(t, server.URL, kafka.WithSettings(kafka.Settings{Assignor: assignor, ClientID: id}))
			sinks = append(sinks, new(sink).consume(t, b))
		}
		testkit.Wait(t, "both to be at rest", func() bool {
			return !sinks[0].await(t, 1)[0].foreign.Load() && !sinks[1].await(t, 1)[0].foreign.Load()
		})
	}
}
