package kafka

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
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
	if m.pattern != nil {
		_, changed = m.sub.Share(m.sub.Pattern.Name()) // it may have no topic yet
	}
	for _, topic := range m.topics() {
		share, next := m.sub.Share(topic)
		if changed == nil {
			changed = next
		}
		if share.Weight > 0 {
			w.weight = max(w.weight, share.Weight)
			w.topics = append(w.topics, topic)
		}
	}
	if m.sub.Merge && len(w.topics) < len(m.sub.Topics) {
		return interest{}, changed // some of the topics are of no use without the others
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
	own := weighted{standard, topicNames(s.sub.Topics)}
	if s.sub.Merge { // the standard assignor splits co-partitioned topics
		return []kgo.GroupBalancer{own}
	}
	return []kgo.GroupBalancer{own, standard}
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
