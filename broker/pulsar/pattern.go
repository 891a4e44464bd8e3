package pulsar

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/weir/weir/broker"
)

// The topics of a pattern share their dead letters and their state topic. A parking log and a feed of replays are each
// a topic on Pulsar, even as a partition, so sharing would save none. They are created for the sources that come to need them.

// ListTopics implements broker.TopicLister, for the URL's namespace.
func (b *Broker) ListTopics(ctx context.Context) (names []string, err error) {
	if err := b.checkProtocol(ctx); err != nil {
		return nil, prefix.Add(err)
	}
	// The first list has each partition, but only once that has been used.
	for _, list := range []string{"", "/partitioned"} {
		urls, err := get[[]string](ctx, b, "persistent/"+b.namespace+list)
		if err != nil {
			return nil, prefix.Add(fmt.Errorf("listing the namespace %s: %w", b.namespace, err))
		}
		for _, url := range urls {
			name := url[strings.LastIndex(url, "/")+1:]
			if checkName(name) == nil && !strings.HasPrefix(name, "__") {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// sharedStateTopic returns the topic with the states of all of a pattern's shards.
func (b *Broker) sharedStateTopic(group string) string {
	return b.nameOf(broker.RoleState, broker.SharedScope(group).Topic, group, helperName("", group, "weir.state"))
}

// sharedStateOf is stateOf for a topic of a pattern.
func (b *Broker) sharedStateOf(topic, group string, shard shardID) *state {
	return &state{broker: b, topic: b.resolve(b.sharedStateTopic(group)), name: shard.String() + ".of." + topic}
}

// findState returns a shard's state. The topic of a pattern goes on with its own state topic, if it has one.
func (m *member) findState(ctx context.Context, shard shardID) (*state, error) {
	b, topic, group := m.broker, m.topic.Name, m.topic.Sub.Group
	own := b.stateOf(topic, group, shard)
	if m.topic.Pattern == nil {
		return own, nil
	}
	_, err := b.find(ctx, own.topic.name)
	if errors.Is(err, broker.ErrNoDestination) || errors.Is(err, broker.ErrDenied) {
		return b.sharedStateOf(topic, group, shard), nil
	}
	return own, err
}
