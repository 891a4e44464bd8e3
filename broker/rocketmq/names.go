package rocketmq

import (
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/options"
)

var roles = map[broker.Role]broker.Scope{
	broker.RoleHeartbeats: broker.OfGroup, broker.RoleCommands: broker.OfGroup,
	broker.RoleRetry: broker.OfBoth, broker.RoleState: broker.OfBoth, broker.RoleMarks: broker.OfDeadLetter,
	broker.RoleParked: broker.OfBoth,
}

// helperName returns the default name of one of weir's own topics. It never starts with %, since the
// broker treats such a topic as one of its own.
func helperName(base, role string) string {
	return options.HelperName(base, "-"+role, func(name string) bool { return checkName(name) == nil && name[0] != '%' })
}

func (c *client) retryTopic(topic, group string) string {
	return c.broker.common.Names.Of(broker.RoleRetry, broker.Scope{Topic: topic, Group: group}, helperName(topic+"-"+group, "retry"))
}

func (c *client) parkedTopic(topic, group string) string {
	return c.broker.common.Names.Of(broker.RoleParked, broker.Scope{Topic: topic, Group: group}, helperName(topic+"-"+group, "parked"))
}

func (c *client) stateTopic(topic, group string) string {
	return c.broker.common.Names.Of(broker.RoleState, broker.Scope{Topic: topic, Group: group}, helperName(topic+"-"+group, "weir-state"))
}

func (c *client) tombstoneTopic(destination string) string {
	return c.broker.common.Names.Of(broker.RoleMarks, broker.Scope{DeadLetter: destination}, helperName(destination, "weir-marks"))
}

// feedTopic returns the name of a feed's topic. Heartbeats and summaries are two queues of the same one.
// docs/reference/formats.md describes them.
func (c *client) feedTopic(group string, feed broker.Feed) string {
	role := broker.RoleHeartbeats
	if feed == broker.Commands {
		role = broker.RoleCommands
	}
	return c.broker.common.Names.Of(role, broker.Scope{Group: group}, helperName(group, "weir-"+string(role)))
}
