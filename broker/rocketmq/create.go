package rocketmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/session"
	"github.com/weir/weir/broker/rocketmq/internal/remoting"
	"github.com/weir/weir/internal/base/pause"
)

const defaultQueues = 8

// topicConfig returns a topic's queues on one node. If the node lacks the topic, the error is
// broker.ErrNoDestination, or on some releases a system error.
func (c *client) topicConfig(ctx context.Context, n node, topic string) (queueData, error) {
	config, err := remoting.Decode[queueData](c.call(ctx, n, getTopicConfig, remoting.Fields{"topic": topic}))
	if remoting.CodeOf(err) != codeUnsupported {
		return config, err
	}
	// RocketMQ 4.9 gives only all topics at once.
	all, err := remoting.Decode[struct{ TopicConfigTable map[string]queueData }](c.call(ctx, n, getAllTopics, nil))
	config, has := all.TopicConfigTable[topic]
	if err == nil && !has {
		err = broker.ErrNoDestination
	}
	return config, err
}

// ensureOnNode creates a topic on a node, or with grow also adds queues to it. The request would overwrite the
// topic's settings, and a route can lag, so it asks the node first.
func (c *client) ensureOnNode(ctx context.Context, n node, topic string, queues int, grow bool) error {
	has, err := c.topicConfig(ctx, n, topic)
	if err == nil && (!grow || has.ReadQueueNums >= queues) {
		return nil
	}
	if err != nil && !errors.Is(err, broker.ErrNoDestination) && !errors.Is(err, broker.ErrDenied) && remoting.CodeOf(err) != codeSystemError {
		return err
	}
	count := strconv.Itoa(queues)
	_, err = c.call(ctx, n, createTopic, remoting.Fields{
		"topic": topic, "defaultTopic": "TBW102", "readQueueNums": count, "writeQueueNums": count, "perm": strconv.Itoa(mayRead | mayWrite),
		"topicFilterType": "SINGLE_TAG", "topicSysFlag": "0", "order": "false",
	})
	if err != nil {
		return fmt.Errorf("cannot create topic %q; an administrator can, with mqadmin updateTopic -b %s -t %s -r %d -w %d: %w", topic, n.address, topic, queues, queues, err)
	}
	return nil
}

// mirrorQueues gives a helper topic a queue for each of the source's, on the same brokers.
func (c *client) mirrorQueues(ctx context.Context, source *route, topic string) error {
	has, err := c.route(ctx, topic)
	if err != nil && !errors.Is(err, broker.ErrNoDestination) && !errors.Is(err, errNoMaster) {
		return err
	}
	for _, n := range source.nodes {
		if queues := source.queuesOn(n); has.queuesOn(n) < queues {
			if err := c.ensureOnNode(ctx, n, topic, queues, true); err != nil {
				return err
			}
		}
	}
	return nil
}

// Ensure implements broker.Broker. Partitions are the queues on each broker.
func (b *Broker) Ensure(ctx context.Context, d broker.Destination) error {
	return prefix.OfTopic(d.Name, b.tools.ensure(ctx, d))
}

// ensure creates a topic unless it exists, and waits until the name server has its whole route.
func (c *client) ensure(ctx context.Context, d broker.Destination) error {
	if _, err := c.route(ctx, d.Name); !errors.Is(err, broker.ErrNoDestination) {
		return err
	}
	nodes, clusters, err := c.masters(ctx)
	queues := cmp.Or(d.Partitions, defaultQueues)
	if d.DeadLettersOf != "" {
		queues = 1
		if source, err := c.route(ctx, d.DeadLettersOf); err == nil {
			nodes, clusters = source.nodes, nil
		}
	}
	if len(clusters) > 1 {
		return fmt.Errorf("the name server has the clusters %q; pick one with the URL's cluster", clusters)
	}
	for i := 0; err == nil && i < len(nodes); i++ {
		err = c.ensureOnNode(ctx, nodes[i], d.Name, queues, false)
	}
	// Each broker tells the name servers a moment later. A key's queue depends on how many there are.
	ctx, cancel := context.WithTimeout(ctx, 4*remoting.Timeout)
	defer cancel()
	for err == nil {
		if r, _ := c.route(ctx, d.Name); len(r.nodes) >= len(nodes) {
			return nil
		}
		pause.For(ctx, session.MinWait/4)
		err = ctx.Err()
	}
	return err
}

// Remove implements ops.Remover.
func (b *Broker) Remove(ctx context.Context, topic, group string) error {
	c := b.tools
	nodes, _, err := c.masters(ctx)
	for _, name := range []string{
		topic, b.tools.tombstoneTopic(topic), b.tools.retryTopic(topic, group), b.tools.stateTopic(topic, group), retryPrefix + group,
		b.tools.parkedTopic(topic, group), b.tools.feedTopic(group, broker.Heartbeats), b.tools.feedTopic(group, broker.Commands),
	} {
		for i := 0; err == nil && i < len(nodes); i++ {
			err = c.deleteOnNode(ctx, nodes[i], name)
		}
		for i := 0; err == nil && i < len(b.nameServers); i++ {
			_, err = c.call(ctx, node{address: b.nameServers[i]}, deleteInNames, remoting.Fields{"topic": name})
		}
	}
	for i := 0; err == nil && i < len(nodes); i++ {
		_, err = c.call(ctx, nodes[i], deleteGroup, remoting.Fields{"groupName": group, "cleanOffset": "true"})
	}
	return prefix.OfTopic(topic, err)
}

// deleteOnNode deletes a topic on one node. RocketMQ 5.5 with timerWheelEnable=false does that and then fails, so
// after an error it looks whether the topic is gone.
func (c *client) deleteOnNode(ctx context.Context, n node, topic string) error {
	_, err := c.call(ctx, n, deleteInBroker, remoting.Fields{"topic": topic})
	if remoting.CodeOf(err) != codeSystemError {
		return err
	}
	if _, lookErr := c.topicConfig(ctx, n, topic); errors.Is(lookErr, broker.ErrNoDestination) {
		return nil
	}
	return err
}
