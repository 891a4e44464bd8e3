package pulsar

import (
	"strings"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/options"
)

var roles = map[broker.Role]broker.Scope{
	broker.RoleHeartbeats: broker.OfGroup, broker.RoleSummaries: broker.OfGroup, broker.RoleCommands: broker.OfGroup,
	broker.RoleRetry: broker.OfBoth, broker.RoleState: broker.OfBoth, broker.RoleParked: broker.OfBoth,
}

var feedRoles = [...]broker.Role{broker.Heartbeats: broker.RoleHeartbeats, broker.Summaries: broker.RoleSummaries, broker.Commands: broker.RoleCommands}

// helperName returns the default name of one of weir's own topics. It starts with the user's names, so that it
// sorts beside them.
func helperName(base, group, role string) string {
	if name := base + group + "." + role; checkName(name) == nil && !strings.Contains(group, "/") {
		return name
	}
	namespace := base[:strings.LastIndex(base, "/")+1]
	return namespace + options.Digest(base+group) + "." + role
}

// nameOf returns the name that is set for a role, or else standard. The placeholder {topic} stands for the
// last part of the topic's name, and a name with no namespace is in the topic's.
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

// parkedTopic returns the topic of a shard's parking log. Only that of partition 0, without key_shared, has no suffix.
func (b *Broker) parkedTopic(topic, group string, shard shardID) string {
	name := b.nameOf(broker.RoleParked, topic, group, helperName(topic+".", group, "parked"))
	if shard == (shardID{}) {
		return name
	}
	return name + strings.TrimPrefix(shard.String(), "partition")
}

func (b *Broker) feedTopic(group string, feed broker.Feed) string {
	return b.nameOf(feedRoles[feed], "", group, helperName("", group, "weir."+string(feedRoles[feed])))
}
