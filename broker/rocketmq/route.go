package rocketmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/rocketmq/internal/remoting"
)

const (
	mayWrite = 2
	mayRead  = 4
)

// A route is where a topic's queues are, in the order of the brokers' names. A queue's place among those
// that can be read is its partition.
type route struct {
	nodes              []node
	readable, writable []queue

	// masterless are the brokers of which the name server knows only a slave. It forgets one that has no node left.
	masterless []placement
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

// askNameServers tries the name servers in turn, and asks one that has failed last from then on. One that has
// just started may not know a topic yet.
func (c *client) askNameServers(ctx context.Context, code int, fields remoting.Fields) (f *remoting.Frame, err error) {
	var missing error
	for _, address := range c.nameServers.InOrder() {
		f, err = c.call(ctx, node{address: address}, code, fields)
		if err != nil && f == nil {
			c.nameServers.Failed(address)
		}
		if err == nil || ctx.Err() != nil {
			return f, err
		}
		if errors.Is(err, broker.ErrNoDestination) {
			missing = err
		} else if code := remoting.CodeOf(err); code != 0 || errors.Is(err, remoting.ErrProtocol) {
			err = fmt.Errorf("%s does not answer as a name server; give its port, 9876 by default, and not a broker's or a proxy's (%s)", address, err.Error())
		}
	}
	return nil, cmp.Or(missing, err)
}

// errNoMaster is wrapped by the error for a topic that cannot be reached, and that exists or may exist.
var errNoMaster = errors.New("no master is up")

// route asks the name server where a topic's queues are. It returns broker.ErrNoDestination only if some
// master is up, and no broker that the name server knows has the topic.
func (c *client) route(ctx context.Context, topic string) (r route, err error) {
	data, err := remoting.Decode[struct {
		BrokerDatas []brokerData
		QueueDatas  []queueData
	}](c.askNameServers(ctx, getRoute, remoting.Fields{"topic": topic}))
	slices.SortFunc(data.BrokerDatas, func(a, b brokerData) int { return cmp.Compare(a.BrokerName, b.BrokerName) })
	for _, d := range data.BrokerDatas {
		n, live := d.master()
		i := slices.IndexFunc(data.QueueDatas, func(q queueData) bool { return q.BrokerName == d.BrokerName })
		if i < 0 {
			continue
		}
		if !live {
			r.masterless = append(r.masterless, placement{Broker: d.BrokerName, Queues: data.QueueDatas[i].ReadQueueNums})
			continue
		}
		r.nodes = append(r.nodes, n)
		q := data.QueueDatas[i]
		for id := range max(q.ReadQueueNums, q.WriteQueueNums) {
			if q.Perm&mayRead != 0 && id < q.ReadQueueNums {
				r.readable = append(r.readable, queue{n, topic, id})
			}
			if q.Perm&mayWrite != 0 && id < q.WriteQueueNums {
				r.writable = append(r.writable, queue{n, topic, id})
			}
		}
	}
	switch {
	case len(r.nodes) > 0, err != nil && !errors.Is(err, broker.ErrNoDestination):
		return r, err
	case len(r.masterless) > 0:
		return r, fmt.Errorf("%w on its broker %s", errNoMaster, r.masterless[0].Broker)
	}
	if _, err := c.cluster(ctx); err != nil {
		return r, err
	}
	return r, fmt.Errorf("%w, or its brokers are down", broker.ErrNoDestination)
}

// queuesOn counts the readable queues on a node.
func (r *route) queuesOn(n node) (count int) {
	for _, q := range r.readable {
		if q.name == n.name {
			count++
		}
	}
	return count
}

// cluster returns all brokers that the name server knows, by name. It fails unless one of them has a master.
func (c *client) cluster(ctx context.Context) (brokers []brokerData, err error) {
	info, err := remoting.Decode[struct{ BrokerAddrTable map[string]brokerData }](c.askNameServers(ctx, getClusterInfo, nil))
	if err != nil {
		return nil, err
	}
	err = fmt.Errorf("%w on any broker that the name server knows", errNoMaster)
	for _, name := range slices.Sorted(maps.Keys(info.BrokerAddrTable)) {
		d := info.BrokerAddrTable[name]
		brokers = append(brokers, d)
		if _, live := d.master(); live {
			err = nil
		}
	}
	return brokers, err
}

// isOurs reports whether a broker is of the URL's cluster, if that names one.
func (c *client) isOurs(d *brokerData) bool {
	return c.broker.cluster == "" || c.broker.cluster == d.Cluster
}

// masters returns the masters of the URL's cluster, or of all clusters if it names none, and the names of
// their clusters.
func (c *client) masters(ctx context.Context) (nodes []node, clusters []string, err error) {
	brokers, err := c.cluster(ctx)
	for _, d := range brokers {
		if n, live := d.master(); live && c.isOurs(&d) {
			nodes = append(nodes, n)
			if !slices.Contains(clusters, d.Cluster) {
				clusters = append(clusters, d.Cluster)
			}
		}
	}
	if err == nil && len(nodes) == 0 {
		err = fmt.Errorf("%w in the URL's cluster", errNoMaster)
	}
	return nodes, clusters, err
}

// probeTimeout is how long one of several brokers may take to answer, before weir goes on without it.
// The name server lists a frozen or cut-off master for two minutes.
const probeTimeout = 3 * time.Second

// askEach calls ask for all nodes at once. It returns those for which that succeeded, and the failure of each
// other one by its name. The error is nil unless all have failed.
func askEach(ctx context.Context, nodes []node, ask func(context.Context, node) error) (answered []node, failures map[string]error, err error) {
	if len(nodes) > 1 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, probeTimeout)
		defer cancel()
	}
	errs := make([]error, len(nodes))
	var asking sync.WaitGroup
	for i, n := range nodes {
		asking.Go(func() { errs[i] = ask(ctx, n) })
	}
	asking.Wait()

	failures = map[string]error{}
	for i, n := range nodes {
		switch {
		case errs[i] == nil:
			answered = append(answered, n)
		case errors.Is(errs[i], context.DeadlineExceeded):
			failures[n.name] = fmt.Errorf("broker %s does not answer: %w", n.name, errs[i])
		default:
			failures[n.name] = fmt.Errorf("broker %s: %w", n.name, errs[i])
		}
	}
	if len(answered) == 0 && len(nodes) > 0 {
		err = failures[nodes[0].name]
	}
	return answered, failures, err
}

// answering is askEach with a question about a topic that takes no permission.
func (c *client) answering(ctx context.Context, nodes []node, topic string) (answered []node, failures map[string]error, err error) {
	return askEach(ctx, nodes, func(ctx context.Context, n node) error {
		_, err := c.offset(ctx, getMaxOffset, queue{node: n, topic: topic})
		return err
	})
}

// checkAllReachable fails if a part of a topic is known to be out of reach, so that the rest is not taken for all of it.
func (c *client) checkAllReachable(ctx context.Context, topic string) error {
	r, err := c.route(ctx, topic)
	if err != nil {
		return err
	}
	if len(r.masterless) > 0 {
		return fmt.Errorf("%w on its broker %s", errNoMaster, r.masterless[0].Broker)
	}
	_, failures, _ := c.answering(ctx, r.nodes, topic) // the failures have that error too
	for _, n := range r.nodes {
		if failures[n.name] != nil {
			return failures[n.name]
		}
	}
	return nil
}
