package rocketmq

import (
	"context"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
)

// Plan implements ops.Planner.
func (b *Broker) Plan(sub *broker.Subscription, _ int) (p ops.Plan) {
	c := b.tools
	subs := []string{"Sub"}
	both := []string{"Pub", "Sub"}
	consuming := []broker.Use{broker.ForConsuming}
	letters := []broker.Use{broker.ForRenewal}
	p.Add(ops.Resource{Kind: "group", Name: sub.Group, Uses: consuming, Member: subs, Operator: subs, Given: true})
	for _, t := range sub.Topics {
		p.Add(ops.Resource{
			Kind: "topic", Name: t.Name, Of: t.Name, Uses: consuming, Member: subs, Operator: subs, Given: true,
			Provide: func(ctx context.Context) error {
				_, err := c.route(ctx, t.Name)
				return prefix.Add(err)
			},
		})
	}
	mirrorQueues := func(role broker.Role, name, of string, uses []broker.Use, member, operator []string) ops.Resource {
		return ops.Resource{
			Kind: "topic", Name: name, Role: role, Of: of, Uses: uses, Settings: []string{"queues: as " + of}, Member: member, Operator: operator,
			Provide: func(ctx context.Context) error {
				source, err := c.route(ctx, of)
				if err == nil {
					err = c.mirrorQueues(ctx, &source, name)
				}
				return prefix.Add(err)
			},
		}
	}
	for _, t := range sub.Topics {
		p.Add(ops.Resource{
			Kind: "topic", Name: t.DeadLetter, Of: t.Name, Uses: []broker.Use{broker.ForDeadLetters}, Settings: []string{"queues: 1 on each broker of " + t.Name}, Member: both, Operator: subs,
			Provide: func(ctx context.Context) error {
				return b.Ensure(ctx, broker.Destination{Name: t.DeadLetter, DeadLettersOf: t.Name})
			},
		},
			mirrorQueues(broker.RoleState, c.stateTopic(t.Name, sub.Group), t.Name, consuming, both, both),
			mirrorQueues(broker.RoleRetry, c.retryTopic(t.Name, sub.Group), t.Name, consuming, subs, both),
			mirrorQueues(broker.RoleParked, c.parkedTopic(t.Name, sub.Group), t.Name, []broker.Use{broker.ForParking}, both, both),
			mirrorQueues(broker.RoleMarks, c.tombstoneTopic(t.DeadLetter), t.DeadLetter, letters, both, both),
		)
	}
	feed := func(feed broker.Feed, role broker.Role, use broker.Use, member, operator []string) ops.Resource {
		return ops.Resource{
			Kind: "topic", Name: c.feedTopic(sub.Group, feed), Role: role, Uses: []broker.Use{use}, Member: member, Operator: operator,
			Settings: []string{"queues: 2 on each of the first two brokers by name"},
			Provide: func(ctx context.Context) error {
				control := b.newControl(sub.Group, "setup")
				defer control.Close()
				return control.use(ctx, feed, func([]queue) error { return nil })
			},
		}
	}
	p.Add(
		feed(broker.Heartbeats, broker.RoleHeartbeats, broker.ForHeartbeats, both, subs), feed(broker.Commands, broker.RoleCommands, broker.ForCommands, subs, both),
		ops.Resource{Kind: "group", Name: toolGroup, Uses: letters, Member: subs, Operator: subs, Given: true},
	)
	return p
}
