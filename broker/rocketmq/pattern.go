package rocketmq

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/rocketmq/internal/remoting"
)

var systemTopic = regexp.MustCompile(`^(%|(?i:rmq_sys_))|_REPLY_TOPIC$|^(TBW102|SCHEDULE_TOPIC_XXXX|BenchmarkTest|OFFSET_MOVED_EVENT|SELF_TEST_TOPIC|TRANS_CHECK_MAX_TIME_TOPIC)$`)

// ListTopics implements broker.TopicLister. The name server leaves out a topic while all its brokers are down.
func (b *Broker) ListTopics(ctx context.Context) ([]string, error) {
	brokers, err := b.tools.cluster(ctx)
	if err != nil {
		return nil, prefix.Add(err)
	}
	all, err := remoting.Decode[struct{ TopicList []string }](b.tools.askNameServers(ctx, getTopicNames, nil))
	names := slices.DeleteFunc(all.TopicList, func(name string) bool {
		// Each broker and each cluster has a topic with its name.
		return systemTopic.MatchString(name) || slices.ContainsFunc(brokers, func(d brokerData) bool { return name == d.BrokerName || name == d.Cluster })
	})
	return names, prefix.Add(err)
}

// patternWork is what the topics of a pattern do once for all of them.
type patternWork struct {
	joins    sync.Map // a *lastJoin for each node
	renewers sync.Map // a *semaphore.Weighted for each destination of dead letters, held by the topic that renews those
}

type lastJoin struct {
	mu      sync.Mutex
	at      time.Time
	foreign bool
	err     error
}

// joinOnce is join, which names all the member's topics. So of a pattern's topics, only one sends it in each interval.
func (m *member) joinOnce(ctx context.Context, n node) (foreign bool, err error) {
	if m.topic.Pattern == nil {
		return m.join(ctx, n)
	}
	entry, _ := m.shared.joins.LoadOrStore(n, new(lastJoin))
	last := entry.(*lastJoin)
	last.mu.Lock()
	defer last.mu.Unlock()
	if time.Since(last.at) > refreshInterval/2 || errors.Is(last.err, context.Canceled) {
		last.foreign, last.err = m.join(ctx, n)
		last.at = time.Now()
	}
	return last.foreign, last.err
}

// renewInTurn is renewLoop for as long as no other topic runs that on the destination.
func (m *member) renewInTurn(ctx context.Context, destination string) {
	entry, _ := m.shared.renewers.LoadOrStore(destination, semaphore.NewWeighted(1))
	turn := entry.(*semaphore.Weighted)
	if turn.Acquire(ctx, 1) == nil {
		defer turn.Release(1)
		m.renewLoop(ctx, destination)
	}
}

// subscribed returns the names of all the member's topics.
func (m *member) subscribed() (names []string) {
	if m.topic.Pattern != nil {
		return m.topic.Pattern.Names()
	}
	for _, t := range m.topic.Sub.Topics {
		names = append(names, t.Name)
	}
	return names
}

// start returns where the group begins on the topic.
func (m *member) start() broker.Start {
	if m.topic.IsNew {
		return broker.Start{}
	}
	return m.topic.Sub.Start
}
