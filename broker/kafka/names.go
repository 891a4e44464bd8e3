package kafka

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"

	"github.com/weir/weir/broker"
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

// helperName starts with the user's name, so that permissions by prefix cover it.
func helperName(base string, role broker.Role) string {
	if name := base + ".weir." + string(role); checkName(name) == nil {
		return name
	}
	return fmt.Sprintf("%.8x.weir.%s", sha256.Sum256([]byte(base)), role)
}

func (b *Broker) controlTopic(group string, role broker.Role) string {
	return b.names.Of(role, broker.Scope{Group: group}, helperName(group, role))
}

func (b *Broker) marksTopic(destination string) string {
	return b.names.Of(broker.RoleMarks, broker.Scope{DeadLetter: destination}, helperName(destination, broker.RoleMarks))
}

func (b *Broker) retryTopic(topic, group string) string {
	name := topic + "." + group + ".retry"
	if checkName(name) != nil {
		name = helperName(topic+"."+group, broker.RoleRetry)
	}
	return b.names.Of(broker.RoleRetry, broker.Scope{Topic: topic, Group: group}, name)
}
