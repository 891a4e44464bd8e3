package kafka

import (
	"errors"
	"regexp"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/options"
)

var topicName = regexp.MustCompile(`^[a-zA-Z0-9._-]{1,249}$`)

func checkName(name string) error {
	if !topicName.MatchString(name) || name == "." || name == ".." {
		return errors.New("a Kafka topic's name is 1 to 249 letters, digits, dots, underscores and dashes")
	}
	return nil
}

var roles = map[broker.Role]broker.Scope{
	broker.RoleHeartbeats: broker.OfGroup, broker.RoleCommands: broker.OfGroup, broker.RoleRetry: broker.OfBoth, broker.RoleMarks: broker.OfDeadLetter,
	broker.RoleParked: broker.OfBoth,
}

// helperName returns the default name of one of weir's own topics.
func helperName(base string, role broker.Role) string {
	return options.HelperName(base, ".weir."+string(role), func(name string) bool { return checkName(name) == nil })
}

// controlTopic returns the name of the topic with a group's heartbeats or commands.
func (b *Broker) controlTopic(group string, role broker.Role) string {
	return b.common.Names.Of(role, broker.Scope{Group: group}, helperName(group, role))
}

// tombstoneTopic returns the name of the topic with the tombstones of a destination's dead letters.
func (b *Broker) tombstoneTopic(destination string) string {
	return b.common.Names.Of(broker.RoleMarks, broker.Scope{DeadLetter: destination}, helperName(destination, broker.RoleMarks))
}

// retryTopic returns the name of the topic through which a group's dead letters are replayed.
func (b *Broker) retryTopic(topic, group string) string {
	return b.sideTopic(broker.RoleRetry, topic, group)
}

// parkedName returns the name of the topic with a group's parking logs.
func (b *Broker) parkedName(topic, group string) string {
	return b.sideTopic(broker.RoleParked, topic, group)
}

// sideTopic returns the name of a topic that a group has beside one of its sources.
func (b *Broker) sideTopic(role broker.Role, topic, group string) string {
	name := topic + "." + group + "." + string(role)
	if checkName(name) != nil {
		name = helperName(topic+"."+group, role)
	}
	return b.common.Names.Of(role, broker.Scope{Topic: topic, Group: group}, name)
}
