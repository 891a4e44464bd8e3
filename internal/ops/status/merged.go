package status

import (
	"cmp"
	"slices"
	"strings"

	"github.com/weir/weir/internal/member"
)

// orderAcrossTopics is the member.Settings.Order of a member that merges its topics.
const orderAcrossTopics = "key-across-topics"

// Merged are the topics that a group runs in one order, under key order across topics, or nil. Their keys
// all wait on the first, so a tool that looked at only one of the others would see none.
type Merged []string

// mergedBy returns the topics that members merge.
func mergedBy(peers []member.Peer) (merged Merged) {
	for _, p := range peers {
		if p.Report == nil || p.Report.Settings.Order != orderAcrossTopics || len(p.Report.Topics) < 2 {
			continue
		}
		for _, t := range p.Report.Topics {
			if !slices.Contains(merged, t.Topic) {
				merged = append(merged, t.Topic)
			}
		}
	}
	return merged
}

// Widen returns topics, with all the merged ones if it has any of them.
func (merged Merged) Widen(topics []string) []string {
	others := filter(topics, func(topic string) bool { return !slices.Contains(merged, topic) })
	if len(others) == len(topics) {
		return topics
	}
	return slices.Concat([]string(merged), others)
}

// Label returns the topic to show for a key that waits on a topic. That is the topic of its first message,
// or where that is not known, all those that it may be of.
func (merged Merged) Label(topic, messageTopic string) string {
	if messageTopic == "" && slices.Contains(merged, topic) {
		return strings.Join(merged, "/")
	}
	return cmp.Or(messageTopic, topic)
}

// Merged returns the topics that the members were last heard to merge.
func (m *Monitor) Merged() Merged {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.merged
}

// WidenedNote returns a sentence for a caller who has named only some of the merged topics, and otherwise "".
func (m *Monitor) WidenedNote() string {
	merged := m.Merged()
	if len(merged.Widen(m.Topics)) <= len(m.Topics) {
		return ""
	}
	return "The group keeps key order across " + strings.Join(merged, ", ") + ", so --topic stands for all of them."
}

// OwnTopic returns the topic that the message was read from, which its Offset is in.
func (m *Message) OwnTopic() string { return cmp.Or(m.MessageTopic, m.Topic) }

// firstTopicOf returns the topic of a parked key's first message, if the member merges topics and reports that message.
func (m topicMember) firstTopicOf(k *member.ParkedKey) string {
	if !m.mergesTopics() {
		return ""
	}
	for _, s := range m.Report.Stuck {
		if s.Parked && !s.Unordered && s.Topic == k.Topic && s.Partition == k.Partition && s.Key == k.Key {
			return cmp.Or(s.MessageTopic, s.Topic)
		}
	}
	return ""
}

// hasOwnFinding reports whether a topic that others wait for is reported as one that no member can consume.
func (j *judge) hasOwnFinding(awaited string) bool {
	return j.shows(awaited) && j.viewOf(awaited).whyNoneReady() != ""
}
