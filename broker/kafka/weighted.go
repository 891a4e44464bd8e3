package kafka

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/internal/base/apportion"
)

// weighted is weir's own assignor. It shares out partitions by the members' weights, and keeps partition N of
// co-partitioned topics on one member.
type weighted struct {
	balancer

	// named are the topics that this member was given by name. Only those are taken to be co-partitioned.
	named []string
}

func (weighted) ProtocolName() string { return weightedProtocol }

// JoinGroupMetadata implements kgo.GroupBalancer. It adds the member's id and weight.
func (w weighted) JoinGroupMetadata(topics []string, owned map[string][]int32, generation int32) []byte {
	return w.withUserData(w.balancer.JoinGroupMetadata(topics, owned, generation))
}

// MemberBalancer implements kgo.GroupBalancer.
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
	if len(weights) > 1 {
		return b, b.MemberTopics(), nil
	}
	standard, topics, err := w.GroupBalancer.MemberBalancer(plain)
	if err != nil {
		return nil, nil, err
	}
	return equalWeights{b, w, standard.(kgo.GroupMemberBalancerOrError)}, topics, nil
}

// equalWeights balances a group whose members all have the same weight.
type equalWeights struct {
	*kgo.ConsumerBalancer
	weighted weighted
	standard kgo.GroupMemberBalancerOrError
}

// BalanceOrError implements kgo.GroupMemberBalancerOrError. It leaves the work to the standard assignor unless
// topics are co-partitioned.
func (e equalWeights) BalanceOrError(topics map[string]int32) (kgo.IntoSyncAssignment, error) {
	if len(e.weighted.bundles(e.ConsumerBalancer, topics)) == len(topics) {
		return e.standard.BalanceOrError(topics)
	}
	return e.ConsumerBalancer.BalanceOrError(topics)
}

// A bundle is topics whose partitions are assigned together, number by number. They have the same partition
// count and the same subscribers.
type bundle struct {
	topics     []string
	partitions int32
	members    []*kmsg.JoinGroupResponseMember
	weights    []float64
}

// bundles puts each topic into a bundle, in the order of their names.
func (w weighted) bundles(b *kgo.ConsumerBalancer, topics map[string]int32) (all []*bundle) {
	var ofNamed []*bundle
	for _, topic := range slices.Sorted(maps.Keys(topics)) {
		own := &bundle{topics: []string{topic}, partitions: topics[topic]}
		b.EachMember(func(member *kmsg.JoinGroupResponseMember, meta *kmsg.ConsumerMemberMetadata) {
			if slices.Contains(meta.Topics, topic) {
				own.members = append(own.members, member)
				own.weights = append(own.weights, userDataOf(meta).Weight)
			}
		})
		if !slices.Contains(w.named, topic) {
			all = append(all, own)
			continue
		}
		isAlike := func(other *bundle) bool {
			return other.partitions == own.partitions && slices.Equal(other.members, own.members)
		}
		if i := slices.IndexFunc(ofNamed, isAlike); i >= 0 {
			ofNamed[i].topics = append(ofNamed[i].topics, topic)
			continue
		}
		ofNamed = append(ofNamed, own)
		all = append(all, own)
	}
	return all
}

// Balance assigns each bundle's partitions by weight. A member keeps those that it has, up to its share.
func (w weighted) Balance(b *kgo.ConsumerBalancer, topics map[string]int32) kgo.IntoSyncAssignment {
	plan := b.NewPlan()
	owed := map[string]float64{}
	for _, bundle := range w.bundles(b, topics) {
		for i, partitions := range bundle.deal(bundle.owners(b), owed) {
			for _, topic := range bundle.topics {
				plan.AddPartitions(bundle.members[i], topic, partitions)
			}
		}
	}
	plan.AdjustCooperative(b)
	return plan
}

// deal returns the partition numbers of each of the bundle's members. owed has what rounding has kept from
// each member in earlier bundles, and is brought up to date.
func (bu *bundle) deal(owners []string, owed map[string]float64) [][]int32 {
	parties := make([]*apportion.Party, len(bu.members))
	index := map[string]int{}
	for i, member := range bu.members {
		index[member.MemberID] = i
		parties[i] = &apportion.Party{Weight: bu.weights[i], Owed: owed[member.MemberID]}
	}
	for _, owner := range owners {
		if i, subscribes := index[owner]; subscribes {
			parties[i].Holds++
		}
	}

	counts := apportion.Deal(len(owners), parties)
	dealt := make([][]int32, len(bu.members))
	var free []int32
	for partition, owner := range owners {
		if i, subscribes := index[owner]; subscribes && len(dealt[i]) < counts[i] {
			dealt[i] = append(dealt[i], int32(partition))
		} else {
			free = append(free, int32(partition))
		}
	}
	for i, member := range bu.members {
		lacking := counts[i] - len(dealt[i])
		dealt[i] = append(dealt[i], free[:lacking]...)
		free = free[lacking:]
		owed[member.MemberID] = parties[i].Owed
	}
	return dealt
}

// owners returns, for each partition number, the member id that owns it in the most of the bundle's topics.
// Another assignor may have split them.
func (bu *bundle) owners(b *kgo.ConsumerBalancer) []string {
	var byTopic [][]string
	for _, topic := range bu.topics {
		byTopic = append(byTopic, ownersOf(b, topic, bu.partitions))
	}
	owners := make([]string, bu.partitions)
	holds := map[string]int{}
	for partition := range owners {
		clear(holds)
		for _, ofTopic := range byTopic {
			owner := ofTopic[partition]
			if owner != "" {
				holds[owner]++
			}
			if holds[owner] > holds[owners[partition]] {
				owners[partition] = owner
			}
		}
	}
	return owners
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
