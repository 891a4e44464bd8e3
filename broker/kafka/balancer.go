package kafka

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/internal/base/apportion"
)

// weightedProtocol is the assignor that a group uses when all its members offer it.
// Beside it weir offers cooperative-sticky, so other consumers can share the group.
const weightedProtocol = "weir-weighted"

// userData is what a member adds to its subscription when it joins the group. docs/reference/formats.md describes it.
type userData struct {
	Format int     `json:"format"`
	Member string  `json:"member"`
	Weight float64 `json:"weight"`

	// Parks says that the member reads a partition's parking log before it starts any message.
	Parks bool `json:"parks"`
}

// userDataOf decodes a member's user data. A member with no usable weight gets the weight 1.
func userDataOf(meta *kmsg.ConsumerMemberMetadata) (b userData) {
	if json.Unmarshal(meta.UserData, &b) != nil || !(b.Weight > 0 && b.Weight < 1e6) {
		b.Weight = 1
	}
	return b
}

// An interest is what a member asks the group for: the topics that it wants now, and its weight.
type interest struct {
	weight float64
	topics []string
}

// interest returns what the member wants now, and a channel that is closed when that may have changed.
func (m *member) interest() (w interest, changed <-chan struct{}) {
	for _, topic := range m.topics {
		share, next := m.sub.Share(topic)
		if changed == nil {
			changed = next
		}
		if share.Weight > 0 {
			w.weight = max(w.weight, share.Weight)
			w.topics = append(w.topics, topic)
		}
	}
	return w, changed
}

// rejoinLoop joins the group again whenever the member's interest has changed. A request to rejoin can be lost
// if a join is under way, so the loop checks again after a while.
func (s *session) rejoinLoop(ctx context.Context) {
	for {
		is, changed := s.interest()
		var again <-chan time.Time
		if was := s.asked.Load(); was == nil || was.weight != is.weight || !slices.Equal(was.topics, is.topics) {
			again = time.After(watchInterval)
			if was != nil {
				s.client.ForceRebalance()
			}
		}
		select {
		case <-changed:
		case <-again:
		case <-ctx.Done():
			return
		}
	}
}

// checkInherited forces a rebalance if a static member's first assignment does not fit its interest. Such a
// member inherits the partitions of the last process with its id, and either of the two may have been drained.
func (s *session) checkInherited(assigned map[string][]int32) {
	w, _ := s.interest()
	if s.broker.settings.InstanceID != "" && !slices.Equal(slices.Sorted(maps.Keys(assigned)), slices.Sorted(slices.Values(w.topics))) {
		s.client.ForceRebalance()
	}
}

// balancers returns the assignors that the member offers, by preference. It offers cooperative-sticky after an
// eager assignor too, so that members can switch one at a time. Like Java's consumer, it then stays eager:
// were the group to go back to the eager assignor, its leader would give away partitions that a cooperative
// member still has.
func (s *session) balancers() []kgo.GroupBalancer {
	standard := balancer{GroupBalancer: kgo.CooperativeStickyBalancer(), session: s}
	if first := eagerAssignors[s.broker.settings.Assignor]; first != nil {
		standard.eager = true
		return []kgo.GroupBalancer{balancer{GroupBalancer: first(), session: s}, standard}
	}
	return []kgo.GroupBalancer{weighted{standard}, standard}
}

// A balancer wraps one of the client's assignors, and subscribes only to the topics that the member wants now.
type balancer struct {
	kgo.GroupBalancer
	session *session
	eager   bool // although the assignor is cooperative
}

func (b balancer) IsCooperative() bool { return !b.eager && b.GroupBalancer.IsCooperative() }

// JoinGroupMetadata implements kgo.GroupBalancer. It records the interest that the member joins with.
func (b balancer) JoinGroupMetadata(topics []string, owned map[string][]int32, generation int32) []byte {
	w, _ := b.session.interest()
	b.session.asked.Store(&w)
	wanted := slices.DeleteFunc(slices.Clone(topics), func(topic string) bool { return !slices.Contains(w.topics, topic) })
	if b.eager {
		owned = nil // it has let go of them, and the leader would wait for that
	}
	encoded := b.GroupBalancer.JoinGroupMetadata(wanted, owned, generation)
	if name := Assignor(b.ProtocolName()); name == AssignorRange || name == AssignorRoundRobin { // they have no user data of their own
		return b.withUserData(encoded)
	}
	return encoded
}

// withUserData puts weir's user data into an encoded subscription.
func (b balancer) withUserData(encoded []byte) []byte {
	meta := kmsg.NewConsumerMemberMetadata()
	_ = meta.ReadFrom(encoded) // the client has just written it
	meta.UserData, _ = json.Marshal(userData{Format: 1, Member: b.session.sub.Member, Weight: b.session.asked.Load().weight, Parks: true})
	return meta.AppendTo(nil)
}

// weighted is weir's own assignor. It shares out partitions by the members' weights.
type weighted struct{ balancer }

func (weighted) ProtocolName() string { return weightedProtocol }

// JoinGroupMetadata implements kgo.GroupBalancer. It adds the member's id and weight.
func (w weighted) JoinGroupMetadata(topics []string, owned map[string][]int32, generation int32) []byte {
	return w.withUserData(w.balancer.JoinGroupMetadata(topics, owned, generation))
}

// MemberBalancer implements kgo.GroupBalancer. When all weights are equal it leaves the work to the standard
// assignor.
func (w weighted) MemberBalancer(members []kmsg.JoinGroupResponseMember) (kgo.GroupMemberBalancer, map[string]struct{}, error) {
	b, err := kgo.NewConsumerBalancer(w, members)
	if err != nil {
		return nil, nil, err
	}
	weights := map[float64]bool{}
	var plain []kmsg.JoinGroupResponseMember
	b.EachMember(func(member *kmsg.JoinGroupResponseMember, meta *kmsg.ConsumerMemberMetadata) {
		if len(meta.Topics) > 0 {
			weights[userDataOf(meta).Weight] = true
		}
		one := *member
		owned := map[string][]int32{}
		for _, t := range meta.OwnedPartitions {
			owned[t.Topic] = t.Partitions
		}
		one.ProtocolMetadata = w.GroupBalancer.JoinGroupMetadata(meta.Topics, owned, meta.Generation)
		plain = append(plain, one)
	})
	if len(weights) <= 1 {
		return w.GroupBalancer.MemberBalancer(plain)
	}
	return b, b.MemberTopics(), nil
}

// Balance assigns each topic's partitions by weight. A member keeps those that it has, up to its share.
func (weighted) Balance(b *kgo.ConsumerBalancer, topics map[string]int32) kgo.IntoSyncAssignment {
	plan := b.NewPlan()
	owed := map[string]float64{}
	for _, topic := range slices.Sorted(maps.Keys(topics)) {
		owners := ownersOf(b, topic, topics[topic])
		holds := map[string]int{}
		for _, owner := range owners {
			holds[owner]++
		}
		var members []*kmsg.JoinGroupResponseMember
		var parties []*apportion.Party
		index := map[string]int{}
		b.EachMember(func(member *kmsg.JoinGroupResponseMember, meta *kmsg.ConsumerMemberMetadata) {
			if id := member.MemberID; slices.Contains(meta.Topics, topic) {
				index[id] = len(members)
				members = append(members, member)
				parties = append(parties, &apportion.Party{Weight: userDataOf(meta).Weight, Holds: holds[id], Owed: owed[id]})
			}
		})

		counts := apportion.Deal(len(owners), parties)
		var free []int32
		for partition, owner := range owners {
			if i, ok := index[owner]; ok && counts[i] > 0 {
				plan.AddPartition(members[i], topic, int32(partition))
				counts[i]--
			} else {
				free = append(free, int32(partition))
			}
		}
		for i, member := range members {
			plan.AddPartitions(member, topic, free[:counts[i]])
			free = free[counts[i]:]
			owed[member.MemberID] = parties[i].Owed
		}
	}
	plan.AdjustCooperative(b)
	return plan
}

// ownersOf returns the member id that owns each partition of a topic. Where two members claim one partition,
// the newer generation wins.
func ownersOf(b *kgo.ConsumerBalancer, topic string, partitions int32) []string {
	owners := make([]string, partitions)
	generations := make([]int32, partitions)
	b.EachMember(func(member *kmsg.JoinGroupResponseMember, meta *kmsg.ConsumerMemberMetadata) {
		for _, owned := range meta.OwnedPartitions {
			for _, p := range owned.Partitions {
				if owned.Topic == topic && p >= 0 && p < partitions && (owners[p] == "" || meta.Generation > generations[p]) {
					owners[p] = member.MemberID
					generations[p] = meta.Generation
				}
			}
		}
	})
	return owners
}
