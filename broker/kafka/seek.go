package kafka

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/broker/ops"
)

// Locate implements ops.Seeker.
func (b *Broker) Locate(ctx context.Context, topic string, t time.Time) (map[int32]int64, error) {
	client, err := b.client(ctx, false)
	if err != nil {
		return nil, prefix.Add(err)
	}
	listed, err := kadm.NewClient(client).ListOffsetsAfterMilli(ctx, max(0, t.UnixMilli()), topic)
	offsets := map[int32]int64{}
	for partition, at := range listed[topic] {
		offsets[partition] = at.Offset
	}
	return offsets, prefix.Add(classify(cmp.Or(err, listed.Error())))
}

var errBusyGroup = errors.New("the group has a member that asks for partitions")

// Seek implements ops.Seeker. The broker takes a commit from outside only for a group with
// no members. So where they are all idle, it joins them: no partition can be assigned until
// it has left again.
func (b *Broker) Seek(ctx context.Context, group string, to []ops.Position) error {
	client, err := b.client(ctx, false)
	if err != nil {
		return prefix.Add(err)
	}
	s := b.newDescriber(client, group)
	var topics []string
	for _, p := range to {
		topics = append(topics, p.Topic)
	}
	if err := s.findTopics(ctx, slices.Compact(topics)); err != nil {
		return prefix.Add(classify(err))
	}
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group = group
	req.Generation = -1
	for _, p := range to {
		addCommit(req, partitionID{p.Topic, p.Partition}, s.ids[p.Topic], p.Offset, -1, "")
	}

	err = s.checkIdle(ctx)
	if err == nil && len(s.Consumers) > 0 {
		req.MemberID, req.Generation, err = joinIdle(ctx, client, group, cmp.Or(b.sessionTimeout, defaultSessionTimeout))
		defer leave(ctx, client, group, req.MemberID)
		if err == nil {
			err = s.checkIdle(ctx)
		}
	}
	if err == nil {
		err = sendCommit(ctx, client, req)
	}
	if errors.Is(err, kerr.UnknownMemberID) || errors.Is(err, kerr.RebalanceInProgress) || errors.Is(err, kerr.IllegalGeneration) {
		err = errBusyGroup
	}
	return prefix.Add(classify(err))
}

// checkIdle returns errBusyGroup if any consumer of the group has or asks for a partition.
func (d *describer) checkIdle(ctx context.Context) error {
	d.Consumers = nil
	_, err := d.readMembers(ctx)
	if err == nil && slices.ContainsFunc(d.Consumers, func(c ops.Consumer) bool { return !c.Idle }) {
		return errBusyGroup
	}
	return err
}

// joinIdle joins a group as a member that subscribes to nothing.
func joinIdle(ctx context.Context, client *kgo.Client, group string, session time.Duration) (member string, generation int32, err error) {
	nothing := kmsg.NewConsumerMemberMetadata()
	join := kmsg.NewPtrJoinGroupRequest()
	join.Group = group
	join.ProtocolType = "consumer"
	join.SessionTimeoutMillis = int32(session.Milliseconds())
	join.RebalanceTimeoutMillis = int32(minRebalanceTimeout.Milliseconds())
	for _, name := range []Assignor{weightedProtocol, AssignorCooperativeSticky, AssignorRange, AssignorRoundRobin, AssignorSticky} {
		join.Protocols = append(join.Protocols, kmsg.JoinGroupRequestProtocol{Name: string(name), Metadata: nothing.AppendTo(nil)})
	}
	joined, err := join.RequestWith(ctx, client)
	if err == nil && joined.ErrorCode == kerr.MemberIDRequired.Code {
		join.MemberID = joined.MemberID
		joined, err = join.RequestWith(ctx, client)
	}
	if err != nil || joined.ErrorCode != 0 {
		return join.MemberID, 0, cmp.Or(err, kerr.ErrorForCode(cmp.Or(joined, new(kmsg.JoinGroupResponse)).ErrorCode))
	}
	sync := kmsg.NewPtrSyncGroupRequest()
	sync.Group = group
	sync.MemberID = joined.MemberID
	sync.Generation = joined.Generation
	sync.ProtocolType = joined.ProtocolType
	sync.Protocol = joined.Protocol
	synced, err := sync.RequestWith(ctx, client)
	if err == nil {
		err = kerr.ErrorForCode(synced.ErrorCode)
	}
	return joined.MemberID, joined.Generation, err
}

// leave takes a member out of a group.
func leave(ctx context.Context, client *kgo.Client, group, member string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
	defer cancel()
	req := kmsg.NewPtrLeaveGroupRequest()
	req.Group = group
	req.MemberID = member
	req.Members = []kmsg.LeaveGroupRequestMember{{MemberID: member}}
	_, _ = req.RequestWith(ctx, client) // or the broker times it out
}
