package pulsar

import (
	"context"
	"strings"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/options"
	"github.com/weir/weir/broker/ops"
)

var roles = map[broker.Role]broker.Scope{
	broker.RoleHeartbeats: broker.OfGroup, broker.RoleSummaries: broker.OfGroup, broker.RoleCommands: broker.OfGroup,
	broker.RoleRetry: broker.OfBoth, broker.RoleState: broker.OfBoth,
}

var feedRoles = [...]broker.Role{broker.Heartbeats: broker.RoleHeartbeats, broker.Summaries: broker.RoleSummaries, broker.Commands: broker.RoleCommands}

// helperName starts with the user's names, so that it sorts beside them.
func helperName(base, group, role string) string {
	if name := base + group + "." + role; checkName(name) == nil && !strings.Contains(group, "/") {
		return name
	}
	namespace := base[:strings.LastIndex(base, "/")+1]
	return namespace + options.Digest(base+group) + "." + role
}

// nameOf gives {topic} the last part of its name. A name with no namespace is in the topic's.
func (b *Broker) nameOf(role broker.Role, topic, group, standard string) string {
	cut := strings.LastIndex(topic, "/") + 1
	name := b.common.Names.Of(role, broker.Scope{Topic: topic[cut:], Group: group}, standard)
	if !strings.Contains(name, "/") {
		name = topic[:cut] + name
	}
	return b.canonicalName(name)
}

func (b *Broker) retryTopic(topic, group string) string {
	return b.nameOf(broker.RoleRetry, topic, group, helperName(topic+".", group, "retry"))
}

func (b *Broker) stateTopic(topic, group string) string {
	return b.nameOf(broker.RoleState, topic, group, helperName(topic+".", group, "weir.state"))
}

func (b *Broker) feedTopic(group string, feed broker.Feed) string {
	return b.nameOf(feedRoles[feed], "", group, helperName("", group, "weir."+string(feedRoles[feed])))
}

// Plan implements ops.Planner.
func (b *Broker) Plan(sub *broker.Subscription, _ int) (p ops.Plan) {
	consume := []string{"consume"}
	both := []string{"produce", "consume"}
	own := func(role broker.Role, name, of, subscription string, uses ...broker.Use) ops.Resource {
		r := ops.Resource{
			Kind: "topic", Name: name, Role: role, Of: of, Uses: uses, Member: both, Operator: both,
			Provide: func(ctx context.Context) error {
				_, err := b.ensure(ctx, name, 0, subscription)
				return named(err)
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
				return named(err)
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
