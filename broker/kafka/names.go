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
	name := topic + "." + group + ".retry"
	if checkName(name) != nil {
		name = helperName(topic+"."+group, broker.RoleRetry)
	}
	return b.common.Names.Of(broker.RoleRetry, broker.Scope{Topic: topic, Group: group}, name)
}
