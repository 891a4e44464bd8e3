package rocketmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/rocketmq/internal/remoting"
	"github.com/weir/weir/internal/pause"
	"github.com/weir/weir/internal/spell"
)

const (
	mayWrite = 2
	mayRead  = 4

	defaultQueues = 8
)

// A route is where a topic's queues are, in the order of the brokers' names. A queue's place among those
// that can be read is its partition.
type route struct {
	nodes              []node
	readable, writable []queue
}

type brokerData struct {
	Cluster, BrokerName string
	BrokerAddrs         map[string]string
}

func (d *brokerData) master() (node, bool) {
	address, has := d.BrokerAddrs["0"]
	return node{d.BrokerName, address}, has
}

type queueData struct {
	BrokerName                          string
	ReadQueueNums, WriteQueueNums, Perm int
}

// askNames tries the name servers in order. One that has just started may not know a topic yet.
func (c *client) askNames(ctx context.Context, code int, fields remoting.Fields) (f *remoting.Frame, err error) {
	var missing error
	for _, address := range c.broker.nameServers {
		if f, err = c.call(ctx, node{address: address}, code, fields); err == nil || ctx.Err() != nil {
			return f, err
		} else if errors.Is(err, broker.ErrNoDestination) {
			missing = err
		} else if code := remoting.CodeOf(err); code != 0 || errors.Is(err, remoting.ErrProtocol) {
			err = fmt.Errorf("%s does not answer as a name server; give its port, 9876 by default, and not a broker's or a proxy's (%s)", address, err.Error())
		}
	}
	return nil, cmp.Or(missing, err)
}

// route returns broker.ErrNoDestination for a topic that no live master has.
func (c *client) route(ctx context.Context, topic string) (r route, err error) {
	data, err := remoting.Decode[struct {
		BrokerDatas []brokerData
		QueueDatas  []queueData
	}](c.askNames(ctx, getRoute, remoting.Fields{"topic": topic}))
	slices.SortFunc(data.BrokerDatas, func(a, b brokerData) int { return cmp.Compare(a.BrokerName, b.BrokerName) })
	for _, d := range data.BrokerDatas {
		n, live := d.master()
		i := slices.IndexFunc(data.QueueDatas, func(q queueData) bool { return q.BrokerName == d.BrokerName })
		if !live || i < 0 {
			continue
		}
		r.nodes = append(r.nodes, n)
		for id, q := 0, data.QueueDatas[i]; id < max(q.ReadQueueNums, q.WriteQueueNums); id++ {
			if q.Perm&mayRead != 0 && id < q.ReadQueueNums {
				r.readable = append(r.readable, queue{n, topic, id})
			}
			if q.Perm&mayWrite != 0 && id < q.WriteQueueNums {
				r.writable = append(r.writable, queue{n, topic, id})
			}
		}
	}
	if errors.Is(err, broker.ErrNoDestination) || err == nil && len(r.nodes) == 0 {
		err = fmt.Errorf("%w, or its brokers are down", broker.ErrNoDestination)
	}
	return r, err
}

func (r *route) queuesOn(n node) (count int) {
	for _, q := range r.readable {
		if q.name == n.name {
			count++
		}
	}
	return count
}

// masters are those of the URL's cluster, or else of all.
func (c *client) masters(ctx context.Context) (nodes []node, clusters []string, err error) {
	info, err := remoting.Decode[struct{ BrokerAddrTable map[string]brokerData }](c.askNames(ctx, getClusterInfo, nil))
	for _, name := range slices.Sorted(maps.Keys(info.BrokerAddrTable)) {
		d := info.BrokerAddrTable[name]
		if n, live := d.master(); live && (c.broker.cluster == "" || c.broker.cluster == d.Cluster) {
			if nodes = append(nodes, n); !slices.Contains(clusters, d.Cluster) {
				clusters = append(clusters, d.Cluster)
			}
		}
	}
	if err == nil && len(nodes) == 0 {
		err = errors.New("the name server knows no live broker, or none of the URL's cluster")
	}
	return nodes, clusters, err
}

// provide gives a node a topic, or more queues of it. The request would overwrite the topic's settings, and
// a route can lag, so it asks the node first.
func (c *client) provide(ctx context.Context, n node, topic string, queues int, grow bool) error {
	has, err := remoting.Decode[queueData](c.call(ctx, n, getTopicConfig, remoting.Fields{"topic": topic}))
	if err == nil && (!grow || has.ReadQueueNums >= queues) {
		return nil
	} else if err != nil && !errors.Is(err, broker.ErrNoDestination) && !errors.Is(err, broker.ErrDenied) && remoting.CodeOf(err) != codeSystemError {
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

// mirror gives a helper topic a queue for each of the source's, on the same brokers.
func (c *client) mirror(ctx context.Context, source *route, topic string) error {
	has, err := c.route(ctx, topic)
	if err != nil && !errors.Is(err, broker.ErrNoDestination) {
		return err
	}
	for _, n := range source.nodes {
		if queues := source.queuesOn(n); has.queuesOn(n) < queues {
			if err := c.provide(ctx, n, topic, queues, true); err != nil {
				return err
			}
		}
	}
	return nil
}

// Ensure implements broker.Broker. Partitions are the queues on each broker.
func (b *Broker) Ensure(ctx context.Context, d broker.Destination) error {
	return ofTopic(d.Name, b.tools.ensure(ctx, d))
}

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
		err = c.provide(ctx, nodes[i], d.Name, queues, false)
	}
	// Each broker tells the name servers a moment later. A key's queue depends on how many there are.
	ctx, cancel := context.WithTimeout(ctx, 4*remoting.Timeout)
	defer cancel()
	for err == nil {
		if r, _ := c.route(ctx, d.Name); len(r.nodes) >= len(nodes) {
			return nil
		}
		pause.For(ctx, spell.MinWait/4)
		err = ctx.Err()
	}
	return err
}

// Remove implements broker.Remover.
func (b *Broker) Remove(ctx context.Context, topic, group string) error {
	c := b.tools
	nodes, _, err := c.masters(ctx)
	for _, name := range []string{
		topic, b.tools.marksTopic(topic), b.tools.retryTopic(topic, group), b.tools.stateTopic(topic, group), "%RETRY%" + group,
		b.tools.feedTopic(group, broker.Heartbeats), b.tools.feedTopic(group, broker.Commands),
	} {
		for i := 0; err == nil && i < len(nodes); i++ {
			_, err = c.call(ctx, nodes[i], deleteInBroker, remoting.Fields{"topic": name})
		}
		for i := 0; err == nil && i < len(b.nameServers); i++ {
			_, err = c.call(ctx, node{address: b.nameServers[i]}, deleteInNames, remoting.Fields{"topic": name})
		}
	}
	for i := 0; err == nil && i < len(nodes); i++ {
		_, err = c.call(ctx, nodes[i], deleteGroup, remoting.Fields{"groupName": group, "cleanOffset": "true"})
	}
	return ofTopic(topic, err)
}
