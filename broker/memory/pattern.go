package memory

import (
	"context"
	"maps"
	"slices"
)

// ListTopics implements broker.TopicLister.
func (b *Broker) ListTopics(context.Context) ([]string, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Sorted(maps.Keys(b.topics)), nil
}

// Remove implements ops.Remover. It deletes a topic, with its messages and all that any group has kept of it. Its claims are revoked.
func (b *Broker) Remove(_ context.Context, topic, _ string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.topics, topic)
	b.version++
	b.wakeAll()
	return nil
}

// topics returns the names of the topics that the member consumes now. It needs the lock.
func (m *member) topics() []string {
	if m.sub.Pattern == nil {
		return m.names
	}
	if m.version != m.broker.version {
		m.version = m.broker.version
		clear(m.weights)
		m.names, _ = m.sub.Pattern.Select(slices.Collect(maps.Keys(m.broker.topics)))
	}
	return m.names
}

// beginPattern returns the calls that tell the sink whether any topic matches. At the group's first start it also
// sets the positions in all of them. It needs the lock.
func (m *member) beginPattern() (calls []func(), err error) {
	name := m.sub.Pattern.Name()
	topics := m.topics()
	hasPosition := slices.ContainsFunc(topics, func(topic string) bool { return m.broker.topics[topic][0].groups[m.sub.Group] != nil })
	for _, topic := range topics {
		for _, p := range m.broker.topics[topic] {
			if m.begun || hasPosition {
				break
			}
			if _, err := m.positionIn(p); err != nil {
				return nil, err
			}
		}
	}
	m.begun = true

	missing := len(topics) == 0
	if wasMissing, told := m.waiting[name]; told && wasMissing == missing {
		return nil, nil
	}
	m.waiting[name] = missing
	var cause error
	if missing {
		cause = m.sub.Pattern.NoMatch()
	}
	return []func(){func() { m.sink.Waiting(name, cause) }}, nil
}
