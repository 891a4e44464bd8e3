package engine

import (
	"fmt"
	"time"

	"github.com/weir/weir/internal/sched"
)

// This file has what people are told of streams. All of it needs the engine's lock.

// streamPatience is how long a stream waits for a topic before the log says so. A rebalance takes less.
const streamPatience = 10 * time.Second

// worker returns the claim under which c's messages run. That is c itself, unless it is part of a stream.
func (c *claim) worker() *claim {
	if c.input == nil || c.input.stream.lead() == nil {
		return c
	}
	return c.input.stream.lead()
}

// undelivered counts the claim's messages that the scheduler has not been given: those at the broker, and those that wait to be merged.
func (c *claim) undelivered() int64 {
	if c.input == nil {
		return c.backlog.Load()
	}
	return c.backlog.Load() + int64(c.input.waiting.Messages)
}

// totalsOf returns the totals in which a message of the claim counts. A stream's lead has the messages of all topics.
func (c *claim) totalsOf(topic string) *topicTotals {
	if c.input == nil {
		return c.totals
	}
	if totals := c.engine.totals.topics[topic]; totals != nil {
		return totals
	}
	return c.totals
}

// successesOfFollowers counts the successes that the scheduler has for the first topic, and that were of the others.
func (e *Engine) successesOfFollowers() (n int64) {
	for _, topic := range e.cfg.Topics[1:] {
		n += e.totals.topics[topic].Attempts[sched.Done]
	}
	return n
}

// awaitedTopic returns the topic that the claim's stream waits for, and why. Both are empty if there is none.
func (c *claim) awaitedTopic() (topic, why string) {
	if c.input == nil {
		return "", ""
	}
	s := c.input.stream
	if topic, why = s.hold(); topic != "" {
		return topic, why
	}
	// While the lead has no room, no topic is read, and that is the fault of none.
	if s.awaited < 0 || len(s.origins) >= min(s.credit.Want, s.credit.Max) {
		return "", ""
	}
	return c.engine.cfg.Topics[s.awaited], fmt.Sprintf("whose partition %d may have older messages and cannot be read to its end", s.partition)
}

// followLeads counts each claim of a stream as active while its lead is, and logs the streams that have long waited for a topic.
func (e *Engine) followLeads(now sched.Time) {
	for _, s := range e.streams {
		for _, in := range s.inputs {
			if in == nil {
				continue
			}
			if lead := in.worker(); lead != in.claim && lead.motion.activeUntil == now+activeFor {
				in.motion = lead.motion
			}
			if in.motion.stalledFor(now) < streamPatience || now < s.nextWarning {
				continue
			}
			if topic, why := in.awaitedTopic(); topic != "" {
				s.nextWarning = now + waitReminder
				e.log.Locked.Warn("to keep key order across topics, a partition waits for a topic "+why, "topic", topic, "partition", s.partition)
			}
		}
	}
}
