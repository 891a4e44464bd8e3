package rocketmq

import (
	"context"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/options"
	"github.com/weir/weir/broker/ops"
)

var roles = map[broker.Role]broker.Scope{
	broker.RoleHeartbeats: broker.OfGroup, broker.RoleCommands: broker.OfGroup,
	broker.RoleRetry: broker.OfBoth, broker.RoleState: broker.OfBoth, broker.RoleMarks: broker.OfDeadLetter,
}

// helperName returns the default name of one of weir's own topics. It never starts with %, since the
// broker treats such a topic as one of its own.
func helperName(base, role string) string {
	return options.HelperName(base, "-"+role, func(name string) bool { return checkName(name) == nil && name[0] != '%' })
}

func (c *client) retryTopic(topic, group string) string {
	return c.broker.common.Names.Of(broker.RoleRetry, broker.Scope{Topic: topic, Group: group}, helperName(topic+"-"+group, "retry"))
}

func (c *client) stateTopic(topic, group string) string {
	return c.broker.common.Names.Of(broker.RoleState, broker.Scope{Topic: topic, Group: group}, helperName(topic+"-"+group, "weir-state"))
}

func (c *client) tombstoneTopic(destination string) string {
	return c.broker.common.Names.Of(broker.RoleMarks, broker.Scope{DeadLetter: destination}, helperName(destination, "weir-marks"))
}

// Heartbeats and summaries are the two queues of one topic. docs/reference/formats.md describes them.
func (c *client) feedTopic(group string, feed broker.Feed) string {
	role := broker.RoleHeartbeats
	if feed == broker.Commands {
		role = broker.RoleCommands
	}
	return c.broker.common.Names.Of(role, broker.Scope{Group: group}, helperName(group, "weir-"+string(role)))
}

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
				return named(err)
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
				return named(err)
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
			mirrorQueues(broker.RoleMarks, c.tombstoneTopic(t.DeadLetter), t.DeadLetter, letters, both, both),
		)
	}
	feed := func(feed broker.Feed, role broker.Role, use broker.Use, member, operator []string) ops.Resource {
		return ops.Resource{
			Kind: "topic", Name: c.feedTopic(sub.Group, feed), Role: role, Uses: []broker.Use{use}, Settings: []string{"queues: 2 on each of the first two brokers by name"}, Member: member, Operator: operator,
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
