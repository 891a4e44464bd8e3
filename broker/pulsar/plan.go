package pulsar

import (
	"context"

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
		p.Add(
			own("", t.DeadLetter, t.Name, deadLetterSubscription, broker.ForDeadLetters), retry,
			own(broker.RoleState, b.stateTopic(t.Name, sub.Group), t.Name, "", broker.ForQuarantine, broker.ForProgress),
		)
	}
	commands := own(broker.RoleCommands, b.feedTopic(sub.Group, broker.Commands), "", feedSubscription, broker.ForCommands)
	commands.Member = consume
	p.Add(
		own(broker.RoleHeartbeats, b.feedTopic(sub.Group, broker.Heartbeats), "", feedSubscription, broker.ForHeartbeats),
		own(broker.RoleSummaries, b.feedTopic(sub.Group, broker.Summaries), "", "", broker.ForHeartbeats), commands,
	)
	return p
}
