package rocketmq

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/session"
	"github.com/weir/weir/broker/rocketmq/internal/remoting"
)

// refreshInterval is how often a member asks for a topic's route and its group's consumers.
const refreshInterval = 2 * time.Second

// A member consumes one topic of a subscription.
type member struct {
	*client
	topic  *session.Topic
	resets *pushedResets
	shared *patternWork

	// Only findFree touches these.
	route            route
	refreshedAt      time.Time
	prepared         []queue         // those that have their helper topics, and a position
	seenWithoutTopic map[string]bool // the brokers that were seen up without the topic, before it first had a route

	foreign atomic.Bool // a consumer that is not weir is in the group

	mu     sync.Mutex
	shards []*shard // all that it has known, so that a broker's absence changes no partition's number
	layout layout
}

// A shard is one of the topic's queues, with what was last seen of its lease.
type shard struct {
	queue
	leaseView
}

// Consume implements broker.Broker.
func (b *Broker) Consume(ctx context.Context, sub broker.Subscription, sink broker.Sink) error {
	c := b.newClient()
	resets := new(pushedResets)
	c.Notified = resets.receive
	defer c.Close() // which also takes the member out of its group
	if b.tags != nil {
		sub.Logger.Info("only messages with these tags are handled, and the group passes the others for good", "tags", filterOf(b.tags))
	}
	shared := new(patternWork)
	consume := func(ctx context.Context, t *session.Topic) error {
		m := &member{client: c, topic: t, resets: resets, shared: shared, seenWithoutTopic: map[string]bool{}}
		return prefix.OfTopic(t.Name, m.run(ctx))
	}
	if sub.Pattern != nil {
		return session.ConsumePattern(ctx, b, sub, sink, misconfigured, consume)
	}
	return session.ConsumeTopics(ctx, sub, sink, misconfigured, consume)
}

// run consumes the member's share of the topic's queues, and renews its dead letters meanwhile.
func (m *member) run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	var renewer sync.WaitGroup
	defer renewer.Wait()
	defer cancel()
	if m.topic.DeadLetter != "" {
		renewer.Go(func() { m.renewInTurn(ctx, m.topic.DeadLetter) })
	}
	assigner := &session.ShardAssigner{Topic: m.topic, FindFree: m.findFree, Hold: m.hold}
	return assigner.Run(ctx)
}

// findFree reads the lease of each queue that the member does not hold, and reports which are free.
func (m *member) findFree(ctx context.Context, held *session.ShardSet) (free []bool, err error) {
	if time.Since(m.refreshedAt) > refreshInterval {
		if err := m.refreshRoute(ctx, held); err != nil {
			m.prepared = nil
			return nil, err
		}
		m.renewIndexes(ctx)
		m.refreshedAt = time.Now()
	}
	free = make([]bool, len(m.shards))
	var looking errgroup.Group
	looking.SetLimit(16)
	var answered atomic.Bool
	for i, s := range m.shards {
		if held.Has(i) {
			answered.Store(true)
			continue
		}
		if m.foreign.Load() || !slices.Contains(m.route.readable, s.queue) {
			continue
		}
		looking.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, m.patience())
			defer cancel()
			seen := s.leaseView
			if err := m.readLease(ctx, s.queue, m.topic.Sub.Group, &seen, false); err != nil {
				return err
			}
			if changed, err := m.applyPushedReset(ctx, s.queue, &seen); err != nil {
				return err
			} else if changed {
				seen = leaseView{}
			}
			m.mu.Lock()
			defer m.mu.Unlock()
			s.leaseView = seen
			free[i] = seen.isFree()
			answered.Store(true)
			return nil
		})
	}
	// One broker that is away must not keep the member from the others.
	if err := looking.Wait(); err != nil && !answered.Load() {
		m.refreshedAt = time.Time{}
		return nil, err
	}
	return free, nil
}

// patience returns how long findFree waits for one broker. It has to get back to the route, which may name a
// new master.
func (m *member) patience() time.Duration { return max(probeTimeout, m.topic.Sub.SessionTimeout/2) }

// refreshRoute reads the topic's route, joins the group at each of its brokers, and prepares any queues that
// are new.
func (m *member) refreshRoute(ctx context.Context, held *session.ShardSet) error {
	r, err := m.awaitRoute(ctx)
	if err != nil {
		return err
	}
	if len(r.readable) == 0 {
		return fmt.Errorf("%w: it has no queue that may be read", broker.ErrDenied)
	}
	listed := r
	var foreignSeen atomic.Bool
	r.nodes, _, err = askEach(ctx, r.nodes, func(ctx context.Context, n node) error {
		ctx, cancel := context.WithTimeout(ctx, m.patience())
		defer cancel()
		others, err := m.joinOnce(ctx, n)
		if others {
			foreignSeen.Store(true)
		}
		return err
	})
	if err != nil {
		return err
	}
	foreign := foreignSeen.Load()
	m.topic.Login.Succeeded()
	r.readable = slices.DeleteFunc(slices.Clone(r.readable), func(q queue) bool { return !slices.Contains(r.nodes, q.node) })
	wasForeign := m.foreign.Swap(foreign)
	if foreign && !wasForeign {
		m.topic.Log.Warn("standing by: another program consumes in this group, and would not keep off weir's queues")
		held.ReleaseAll()
	}
	remembered := m.currentLayout()
	if !foreign && !slices.Equal(r.readable, m.prepared) {
		if err := m.prepareSides(ctx, &r); err != nil {
			return err
		}
		if err := m.commitStarts(ctx, r.readable); err != nil {
			return err
		}
		m.prepared = r.readable
		remembered = slices.Concat(remembered, m.storedLayout(ctx, &r, m.topic.Sub.Group))
	}
	m.adopt(r, m.layoutOf(ctx, &listed, remembered), held)
	return nil
}

func (m *member) currentLayout() layout {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.layout
}

// adopt brings the shards in line with a new layout. It releases them all if a new queue changes their
// numbers.
func (m *member) adopt(r route, l layout, held *session.ShardSet) {
	if n := len(r.readable); n < len(m.route.readable) {
		m.topic.Log.Warn("some of the topic's queues are gone, or their broker is down; the others are consumed meanwhile", "queues", n, "before", len(m.route.readable))
	}
	m.route = r
	m.mu.Lock()
	m.layout = l
	m.mu.Unlock()
	for _, q := range l.queues(m.topic.Name, r.nodes) {
		i, known := slices.BinarySearchFunc(m.shards, q, func(s *shard, q queue) int { return cmp.Or(cmp.Compare(s.name, q.name), s.id-q.id) })
		if !known && i < len(m.shards) {
			held.ReleaseAll()
		}
		m.mu.Lock()
		if !known {
			m.shards = slices.Insert(m.shards, i, &shard{queue: q})
		} else if q != m.shards[i].queue {
			// A slave may have become the master, and a session is counted anew on that.
			*m.shards[i] = shard{queue: q}
		}
		m.mu.Unlock()
	}
}

type subscriptionData struct {
	Topic   string   `json:"topic"`
	Filter  string   `json:"subString"`
	Tags    []string `json:"tagsSet"`
	Hashes  []int32  `json:"codeSet"`
	Version int64    `json:"subVersion"`
	Type    string   `json:"expressionType"`
}

type consumerData struct {
	Group         string             `json:"groupName"`
	Type          string             `json:"consumeType"`
	Model         string             `json:"messageModel"`
	From          string             `json:"consumeFromWhere"`
	Subscriptions []subscriptionData `json:"subscriptionDataSet"`
}

type heartbeatData struct {
	Client    string         `json:"clientID"`
	Consumers []consumerData `json:"consumerDataSet"`
}

// join has a broker list the member in its group. If other programs are in the group it leaves instead, and
// returns true: those would leave it some queues by their own count, and consume the rest with no regard for
// its leases.
func (m *member) join(ctx context.Context, n node) (foreign bool, err error) {
	ids, err := m.consumers(ctx, n, m.topic.Sub.Group)
	if err != nil {
		return false, err
	}
	id := clientPrefix + m.topic.Sub.Member
	if slices.ContainsFunc(ids, func(id string) bool { return !strings.HasPrefix(id, clientPrefix) }) {
		if slices.Contains(ids, id) {
			_, err = m.call(ctx, n, unregisterClient, remoting.Fields{"clientID": id, "consumerGroup": m.topic.Sub.Group})
		}
		return true, err
	}
	data := consumerData{Group: m.topic.Sub.Group, Type: "CONSUME_ACTIVELY", Model: "CLUSTERING", From: "CONSUME_FROM_FIRST_OFFSET"}
	for _, name := range m.subscribed() {
		s := subscriptionData{Topic: name, Filter: filterOf(m.broker.tags), Tags: []string{}, Hashes: []int32{}, Version: 1, Type: "TAG"}
		for _, tag := range m.broker.tags {
			s.Tags = append(s.Tags, tag)
			s.Hashes = append(s.Hashes, javaHash(tag))
		}
		data.Subscriptions = append(data.Subscriptions, s)
	}
	_, err = callWithJSON(ctx, m.client, n, heartbeat, heartbeatData{id, []consumerData{data}})
	return false, err
}
