package rocketmq

import (
	"context"
	"fmt"
	"strings"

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
	deadLetters := func(t broker.Topic) ops.Resource {
		return ops.Resource{
			Kind: "topic", Name: t.DeadLetter, Of: t.Name, Uses: []broker.Use{broker.ForDeadLetters}, Settings: []string{"queues: 1 on each broker of " + t.Name}, Member: both, Operator: subs,
			Provide: func(ctx context.Context) error {
				return b.Ensure(ctx, broker.Destination{Name: t.DeadLetter, DeadLettersOf: t.Name})
			},
		}
	}
	for _, t := range sub.Topics {
		p.Add(
			deadLetters(t),
			mirrorQueues(broker.RoleState, c.stateTopic(t.Name, sub.Group), t.Name, consuming, both, both),
			mirrorQueues(broker.RoleRetry, c.retryTopic(t.Name, sub.Group), t.Name, consuming, subs, both),
			mirrorQueues(broker.RoleParked, c.parkedTopic(t.Name, sub.Group), t.Name, []broker.Use{broker.ForParking}, both, both),
			mirrorQueues(broker.RoleMarks, c.tombstoneTopic(t.DeadLetter), t.DeadLetter, letters, both, both),
		)
	}
	if pattern := sub.Pattern; pattern != nil {
		name := pattern.Name()
		p.Add(ops.Resource{Kind: "topic", Name: pattern.Prefix() + "*", Of: name, Uses: consuming, Member: subs, Operator: subs, Given: true})
		if destination := pattern.DeadLetter; !strings.Contains(destination, "{") {
			p.Add(deadLetters(broker.Topic{Name: name, DeadLetter: destination}), mirrorQueues(broker.RoleMarks, c.tombstoneTopic(destination), destination, letters, both, both))
		}
		p.Add(
			c.sharedResource(broker.RoleState, sub, broker.ForConsuming, both), c.sharedResource(broker.RoleRetry, sub, broker.ForConsuming, subs),
			c.sharedResource(broker.RoleParked, sub, broker.ForParking, both),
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

// sharedResource describes one of the topics that a pattern's topics share. It is created on each master, since a new topic may be on any.
func (c *client) sharedResource(role broker.Role, sub *broker.Subscription, use broker.Use, member []string) ops.Resource {
	name := c.sharedName(role, sub.Group)
	return ops.Resource{
		Kind: "topic", Name: name, Role: role, Of: sub.Pattern.Name(), Uses: []broker.Use{use}, Member: member, Operator: []string{"Pub", "Sub"},
		Settings: []string{fmt.Sprintf("queues: %d on each broker, and more as the pattern's topics need them", slotsAtOnce)},
		Provide: func(ctx context.Context) error {
			nodes, _, err := c.masters(ctx)
			for i := 0; err == nil && i < len(nodes); i++ {
				err = c.ensureOnNode(ctx, nodes[i], name, slotsAtOnce, true)
			}
			return prefix.Add(err)
		},
	}
}
