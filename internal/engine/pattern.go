package engine

import (
	"slices"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/parking"
)

// The engine, the scheduler and the member treat all topics of a pattern as one, which is the only one in Config.Topics.
// So heartbeats, metrics and the work of a step do not grow with the number of topics.

// countedAs returns the name in Topics that stands for a topic.
func (c *Config) countedAs(topic string) string {
	if c.Subscription.Pattern != nil {
		return c.Topics[0]
	}
	return topic
}

// topic returns the name in Config.Topics that the claim belongs to.
func (c *claim) topic() string { return c.engine.cfg.countedAs(c.info.Topic) }

// number returns what tells the claim from the others of its topic in a report.
func (c *claim) number() int32 {
	if c.engine.cfg.Subscription.Pattern != nil {
		return member.NumberInPattern(c.info.Topic, c.info.Partition)
	}
	return c.info.Partition
}

// passOverOwn settles those of msgs that weir has stored for some group, and returns the others. A pattern leaves
// such topics out by their names, but cannot know the names that another group has chosen.
func (c *claim) passOverOwn(msgs []broker.Message) []broker.Message {
	var receipts []int64
	msgs = slices.DeleteFunc(msgs, func(m broker.Message) bool {
		isOwn := isStoredByWeir(&m)
		if isOwn {
			receipts = append(receipts, m.Receipt)
		}
		return isOwn
	})
	if len(receipts) == 0 {
		return msgs
	}
	e := c.engine
	e.log.Throttled.Warn("the pattern matches a topic with another group's dead letters, replays or parked messages, which are passed over; narrow the pattern", "topic", c.info.Topic)
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.claims.byID[c.id] != nil {
		c.source.Settle(receipts)
	}
	return msgs
}

// isStoredByWeir reports whether m is a dead letter, a replay on its way, or a record of a parking log. A dead
// letter that someone has copied back to its own topic is a message like any other.
func isStoredByWeir(m *broker.Message) bool {
	if _, isReplay := m.Header(broker.HeaderRetry); isReplay || parking.IsRecord(m.Value) {
		return true
	}
	_, hasReason := m.Header(broker.HeaderReason)
	from, hasTopic := m.Header(broker.HeaderTopic)
	return hasReason && hasTopic && string(from) != m.Topic
}
