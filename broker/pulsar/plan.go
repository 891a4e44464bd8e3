package pulsar

import (
	"context"
	"strings"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
)

// Plan implements ops.Planner.
func (b *Broker) Plan(sub *broker.Subscription, _ int) (p ops.Plan) {
	consume := []string{"consume"}
	both := []string{"produce", "consume"}
	own := func(role broker.Role, name, of, subscription string, uses ...broker.Use) ops.Resource {
		r := ops.Resource{
			Kind: "topic", Name: name, Role: role, Of: of, Uses: uses, Member: both, Operator: both,
			Provide: func(ctx context.Context) error {
				_, err := b.ensure(ctx, name, 0, subscription)
				return prefix.Add(err)
			},
		}
		if subscription != "" {
			r.Settings = []string{"replicated subscription: " + subscription, "no message TTL"}
		}
		return r
	}
	for _, t := range sub.Topics {
		p.Add(ops.Resource{
			Kind: "topic", Name: t.Name, Of: t.Name, Uses: []broker.Use{broker.ForConsuming}, Member: consume, Operator: consume, Given: true,
			Provide: func(ctx context.Context) error {
				_, err := b.find(ctx, t.Name)
				return prefix.Add(err)
			},
		})
	}
	for _, t := range sub.Topics {
		retry := own(broker.RoleRetry, b.retryTopic(t.Name, sub.Group), t.Name, sub.Group, broker.ForReplays)
		retry.Member = consume
		retry.Settings = append(retry.Settings, "partitions: as "+t.Name)
		retry.Provide = func(ctx context.Context) error {
			_, err := b.prepareRetry(ctx, t.Name, sub.Group)
			return err
		}
		parked := own(broker.RoleParked, b.parkedTopic(t.Name, sub.Group, shardID{slices: b.slices}), t.Name, feedSubscription, broker.ForParking)
		parked.Settings = append(parked.Settings, b.furtherLogs(t.Name, sub.Group))
		parked.Provide = func(ctx context.Context) error { return b.provideLogs(ctx, t.Name, sub.Group) }
		p.Add(
			own("", t.DeadLetter, t.Name, deadLetterSubscription, broker.ForDeadLetters), retry, parked,
			own(broker.RoleState, b.stateTopic(t.Name, sub.Group), t.Name, "", broker.ForQuarantine, broker.ForProgress),
		)
	}
	if pattern := sub.Pattern; pattern != nil {
		name := pattern.Name()
		p.Add(ops.Resource{
			Kind: "namespace", Name: b.namespace, Of: name, Uses: []broker.Use{broker.ForConsuming, broker.ForParking, broker.ForReplays}, Member: both, Operator: both, Given: true,
			Settings: []string{"a retention, so that a new topic keeps its messages until a member has subscribed"},
		})
		if !strings.Contains(pattern.DeadLetter, "{") {
			p.Add(own("", pattern.DeadLetter, name, deadLetterSubscription, broker.ForDeadLetters))
		}
		p.Add(own(broker.RoleState, b.sharedStateTopic(sub.Group), name, "", broker.ForQuarantine, broker.ForProgress))
	}
	commands := own(broker.RoleCommands, b.feedTopic(sub.Group, broker.Commands), "", feedSubscription, broker.ForCommands)
	commands.Member = consume
	p.Add(
		own(broker.RoleHeartbeats, b.feedTopic(sub.Group, broker.Heartbeats), "", feedSubscription, broker.ForHeartbeats),
		own(broker.RoleSummaries, b.feedTopic(sub.Group, broker.Summaries), "", "", broker.ForHeartbeats), commands,
	)
	return p
}

// furtherLogs says which parking logs a topic has beyond its first. A plan cannot list them, since it does not know the partitions.
func (b *Broker) furtherLogs(topic, group string) string {
	second := shardID{partition: 1, slices: b.slices}
	if b.slices > 0 {
		return "the same, with the same permissions, for each slice of each partition, such as " + b.parkedTopic(topic, group, second)
	}
	return "the same, with the same permissions, for each further partition, such as " + b.parkedTopic(topic, group, second)
}

// provideLogs creates the parking log of each of a topic's shards.
func (b *Broker) provideLogs(ctx context.Context, name, group string) error {
	source, err := b.find(ctx, name)
	if err != nil {
		return prefix.OfTopic(name, err)
	}
	for _, shard := range b.shardsOf(source.count()) {
		parked := b.parkedTopic(name, group, shard)
		if _, err := b.ensure(ctx, parked, 0, feedSubscription); err != nil {
			return prefix.OfTopic(parked, err)
		}
	}
	return nil
}
