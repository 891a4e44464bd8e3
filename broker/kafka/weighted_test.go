package kafka

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/internal/verify/testkit"
)

// A testGroup is the members of a group, as its leader sees them.
type testGroup struct {
	t       *testing.T
	topics  map[string]int32
	named   []string
	weights map[string]float64 // by member
	owners  map[partitionID]string
}

// join runs one round of a rebalance. It fails the test if a partition goes straight from one member to another.
func (g *testGroup) join() {
	var members []kmsg.JoinGroupResponseMember
	for _, id := range slices.Sorted(maps.Keys(g.weights)) {
		owned := map[string][]int32{}
		for p, owner := range g.owners {
			if owner == id {
				owned[p.topic] = append(owned[p.topic], p.partition)
			}
		}
		meta := kmsg.NewConsumerMemberMetadata()
		testkit.Must(g.t, meta.ReadFrom(kgo.CooperativeStickyBalancer().JoinGroupMetadata(slices.Sorted(maps.Keys(g.topics)), owned, 1)))
		meta.UserData, _ = json.Marshal(userData{Format: 1, Member: id, Weight: g.weights[id]})
		members = append(members, kmsg.JoinGroupResponseMember{MemberID: id, ProtocolMetadata: meta.AppendTo(nil)})
	}
	b, _, err := weighted{balancer{GroupBalancer: kgo.CooperativeStickyBalancer()}, g.named}.MemberBalancer(members)
	testkit.Must(g.t, err)

	plan, err := b.(kgo.GroupMemberBalancerOrError).BalanceOrError(g.topics)
	testkit.Must(g.t, err)

	owners := map[partitionID]string{}
	for _, a := range plan.IntoSyncAssignment() {
		var assigned kmsg.ConsumerMemberAssignment
		testkit.Must(g.t, assigned.ReadFrom(a.MemberAssignment))
		for _, topic := range assigned.Topics {
			for _, partition := range topic.Partitions {
				p := partitionID{topic.Topic, partition}
				if old := g.owners[p]; g.weights[old] > 0 && old != a.MemberID || owners[p] != "" {
					g.t.Fatalf("%v goes to %s while another member has it", p, a.MemberID)
				}
				owners[p] = a.MemberID
			}
		}
	}
	g.owners = owners
}

// rebalance runs both rounds, and returns how many partitions have a new owner.
func (g *testGroup) rebalance() (moved int) {
	before := g.owners
	g.join()
	g.join()
	for p, owner := range g.owners {
		if before[p] != owner {
			moved++
		}
	}
	return moved
}

func (g *testGroup) count(member string) (n int) {
	for _, owner := range g.owners {
		if owner == member {
			n++
		}
	}
	return n
}

func TestCoPartitionedTopicsStayTogether(t *testing.T) {
	t.Parallel()
	for seed := range uint64(300) {
		r := rand.New(rand.NewPCG(seed, 0))
		n := 1 + r.Int32N(12)
		g := &testGroup{t: t, topics: map[string]int32{"a": n, "b": n, "c": n}, weights: map[string]float64{"m0": 1, "m1": 1}}
		g.rebalance() // with no named topics it splits them, as an earlier release does
		g.named = []string{"a", "b", "c"}
		for range 6 {
			member := fmt.Sprint("m", 1+r.IntN(4))
			g.weights[member] = []float64{0, 1, 1, 0.3}[r.IntN(4)]
			maps.DeleteFunc(g.weights, func(_ string, weight float64) bool { return weight == 0 })
			g.rebalance()

			for p := range n {
				a, b, c := g.owners[partitionID{"a", p}], g.owners[partitionID{"b", p}], g.owners[partitionID{"c", p}]
				if a == "" || a != b || a != c {
					t.Fatalf("seed %d: partition %d is with %q, %q and %q", seed, p, a, b, c)
				}
			}
			total := 0.0
			for _, weight := range g.weights {
				total += weight
			}
			for member, weight := range g.weights {
				if share := float64(n) * weight / total; math.Abs(float64(g.count(member)/3)-share) >= 1 {
					t.Fatalf("seed %d: %s has %d partitions, for a share of %.1f in each topic", seed, member, g.count(member), share)
				}
			}
			testkit.Equal(t, fmt.Sprint("seed ", seed, ": moves with no change"), g.rebalance(), 0)
		}
	}
}

func TestNewMemberMovesOnlyItsShare(t *testing.T) {
	t.Parallel()
	g := &testGroup{t: t, topics: map[string]int32{"a": 12, "b": 12, "other": 3}, named: []string{"a", "b", "other"}, weights: map[string]float64{"m1": 1, "m2": 1}}
	g.rebalance()
	g.weights["m0"] = 1
	testkit.Equal(t, "moved", g.rebalance(), 9)
	testkit.Equal(t, "the new member's", g.count("m0"), 9)
}

func TestTopicsThatAreNotNamedAreSpread(t *testing.T) {
	t.Parallel()
	g := &testGroup{t: t, topics: map[string]int32{}, weights: map[string]float64{"m0": 1, "m1": 1}}
	for i := range 500 {
		g.topics[fmt.Sprint("tenant-", i)] = 1
	}
	g.rebalance()
	testkit.Equal(t, "with equal weights", g.count("m0"), 250)
	g.weights["m1"] = 0.25
	g.rebalance()
	testkit.Equal(t, "by weight", g.count("m0"), 400)
}
