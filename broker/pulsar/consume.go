package pulsar

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/session"
)

// A shard is a partition, or with key_shared one of its slices: a fixed range of key hashes. The broker
// lets one consumer have it. When another asks for it, the broker checks that the first still answers,
// and closes its connection if not. So a frozen member is replaced within seconds, by the broker's own verdict.
const (
	hashRange = 1 << 16

	// sliceField, in a consumer's metadata, also tells weir's from the others.
	sliceField = "weir-slice"

	// suspectAfter is how long a consumer acknowledges nothing before it is challenged.
	suspectAfter = 3 * confirmInterval

	// prefetchBytes is what the client may hold of a topic, by the sizes that the broker has seen.
	prefetchBytes = 16 << 20
)

// A member consumes one topic of a subscription.
type member struct {
	broker *Broker
	client *client
	topic  *session.Topic

	// Only findFree touches these.
	createdLater bool // the topic was made after the member began
	lastAcks     map[int]lastAck
	expired      map[int]int64

	view atomic.Pointer[view]
}

// A lastAck is the time of a consumer's last acknowledgement, and when the member first saw that value.
type lastAck struct {
	acked int64
	seen  time.Time
}

// A view is the statistics of a topic and its retry topic, as findFree last read them.
type view struct {
	topic, retry   topic
	parts, retries []stats
	asked          time.Time
}

// Consume implements broker.Broker.
func (b *Broker) Consume(ctx context.Context, sub broker.Subscription, sink broker.Sink) error {
	client, err := b.newClient()
	if err != nil {
		return prefix.Add(err)
	}
	defer runWithin(closeTimeout/4, client.Close)
	consume := func(ctx context.Context, t *session.Topic) error {
		m := &member{broker: b, client: client, topic: t, createdLater: t.IsNew, lastAcks: map[int]lastAck{}, expired: map[int]int64{}}
		assigner := &session.ShardAssigner{Topic: t, FindFree: m.findFree, Hold: m.hold}
		return prefix.OfTopic(t.Name, assigner.Run(ctx))
	}
	if sub.Pattern != nil {
		return session.ConsumePattern(ctx, b, sub, sink, misconfigured, consume)
	}
	return session.ConsumeTopics(ctx, sub, sink, misconfigured, consume)
}

func (b *Broker) shardsInPartition() int { return max(1, b.slices) }

// findFree reads the topic's statistics, subscribes the group where it has no subscription yet, and reports
// which shards are worth trying to take.
func (m *member) findFree(ctx context.Context, _ *session.ShardSet) (free []bool, err error) {
	v := &view{asked: time.Now()}
	v.topic, v.parts, err = m.broker.statsOf(ctx, m.topic.Name, "subscriptionBacklogSize=true")
	if errors.Is(err, broker.ErrNoDestination) {
		m.createdLater = true
	}
	if err != nil {
		return nil, err
	}
	m.topic.Login.Succeeded()
	if err := m.checkClient(ctx); err != nil {
		return nil, err
	}
	if v.retry, v.retries, err = m.broker.statsOf(ctx, m.broker.retryTopic(m.topic.Name, m.topic.Sub.Group), ""); err != nil {
		v.retries = nil
	} else if expires(v.retries, m.topic.Sub.Group) {
		m.broker.exemptFromExpiry(ctx, v.retry, m.topic.Sub.Group)
	}
	m.view.Store(v)

	isNew := !slices.ContainsFunc(v.parts, func(part stats) bool { return part.Subscriptions[m.topic.Sub.Group] != nil })
	for i, part := range v.parts {
		s := part.Subscriptions[m.topic.Sub.Group]
		if s == nil {
			if err := m.subscribeAtStart(ctx, v, i); err != nil {
				return nil, err
			}
			s = new(subscriptionStats)
		}
		if before, known := m.expired[i]; known && s.TotalMsgExpired > before && slices.ContainsFunc(s.Consumers, m.isFirstOf) {
			m.topic.Sink.Missed(m.topic.Name, int32(i), s.TotalMsgExpired-before)
		}
		m.expired[i] = s.TotalMsgExpired
		for slice := range m.broker.shardsInPartition() {
			free = append(free, m.isFree(len(free), slice, s.Consumers))
		}
	}
	if isNew {
		m.reportStart(ctx)
	}
	// If a pattern's topic loses its subscription from now on, it has been made again between two looks.
	m.createdLater = m.createdLater || m.topic.Pattern != nil
	return free, nil
}

// reportStart tells the sink where a new group begins, and how many entries lie beyond that. A producer's
// batch is one entry.
func (m *member) reportStart(ctx context.Context) {
	_, parts, _ := m.broker.statsOf(ctx, m.topic.Name, "") // they are only for the count
	start := m.topic.Sub.Start
	old := int64(0)
	for _, part := range parts {
		if s := part.Subscriptions[m.topic.Sub.Group]; s != nil && (m.createdLater || start.From != broker.FromLatest) {
			old += s.MsgBacklog
		}
	}
	if m.createdLater {
		start = broker.Start{}
	}
	m.topic.Sink.Began(m.topic.Name, start, old)
}

// isFirstOf reports whether c is this member's consumer of a partition's first slice. Only that one reports
// what the partition has lost.
func (m *member) isFirstOf(c consumerStats) bool {
	return c.ConsumerName == m.consumerName(0)
}

func (m *member) consumerName(slice int) string { return fmt.Sprint(m.topic.Sub.Member, "#", slice) }

// isFree reports whether a shard has no consumer, or one that has acknowledged nothing for so long that the
// broker should check on it.
func (m *member) isFree(shard, slice int, consumers []consumerStats) bool {
	i := slices.IndexFunc(consumers, func(c consumerStats) bool { return c.Metadata[sliceField] == strconv.Itoa(slice) })
	if i < 0 {
		foreign := hasForeign(consumers)
		if foreign {
			m.topic.LogOnce(slog.LevelInfo, "standing by: another program consumes this subscription")
		}
		return !foreign
	}
	if acked := consumers[i].LastAckedTimestamp; m.lastAcks[shard].acked != acked || m.lastAcks[shard].seen.IsZero() {
		m.lastAcks[shard] = lastAck{acked, time.Now()}
	}
	return time.Since(m.lastAcks[shard].seen) > suspectAfter
}

// subscribeAtStart creates the group's subscription on a partition, at the subscription's start. The broker
// does that itself for a partition that is added later.
func (m *member) subscribeAtStart(ctx context.Context, v *view, i int) error {
	part := v.topic.part(i)
	start := m.topic.Sub.Start
	opts := pulsar.ConsumerOptions{Topic: part.url(), SubscriptionName: m.topic.Sub.Group, SubscriptionInitialPosition: pulsar.SubscriptionPositionEarliest, ReceiverQueueSize: 1}
	switch {
	case m.createdLater && m.topic.Pattern != nil:
	case start.From == broker.FromNone:
		return session.Fatal(fmt.Errorf("group %q has no position on it, and the start is none", m.topic.Sub.Group))
	case m.createdLater:
	case start.From == broker.FromLatest:
		opts.SubscriptionInitialPosition = pulsar.SubscriptionPositionLatest
	case start.From == broker.FromTime:
		log, err := get[internalStats](ctx, m.broker, part.path("/internalStats"))
		if errors.Is(err, broker.ErrNoDestination) { // the partition has no message
			break
		}
		if err != nil {
			return err
		}
		offset, err := m.broker.locate(ctx, part, &log, start.Time)
		if err != nil {
			return err
		}
		return m.broker.subscribeAt(ctx, part, m.topic.Sub.Group, positionOf(offset))
	}
	// The admin API would begin at the end and then move back, which another member could see.
	t, err := openConsumer(ctx, m.client, opts)
	if err == nil {
		runWithin(closeTimeout, t.Close)
	} else if errors.Is(err, session.ErrTaken) {
		return nil
	}
	return err
}

// options returns the settings of a consumer for a shard of the topic, or of its retry topic, whose keys have
// the same hashes.
func (m *member) options(part topic, slice, prefetch int) (opts pulsar.ConsumerOptions, err error) {
	opts = pulsar.ConsumerOptions{
		Topic: part.url(), SubscriptionName: m.topic.Sub.Group, Name: m.consumerName(slice), Properties: map[string]string{sliceField: strconv.Itoa(slice)},
		SubscriptionInitialPosition: pulsar.SubscriptionPositionEarliest, ReceiverQueueSize: prefetch,
		ExpireTimeOfIncompleteChunk: chunkExpiry(m.topic.Sub.DrainTimeout),
	}
	if n := m.broker.slices; n > 0 {
		opts.Type = pulsar.KeyShared
		opts.KeySharedPolicy, err = pulsar.NewKeySharedPolicySticky([]int{slice * hashRange / n, (slice+1)*hashRange/n - 1})
	}
	return opts, err
}

// prefetch returns how many messages the client may hold for one shard. The client can limit only their
// number, so this divides prefetchBytes by their average size.
func (m *member) prefetch(v *view, partition int) int {
	size := int64(16 << 10)
	part := v.parts[partition]
	if s := part.Subscriptions[m.topic.Sub.Group]; part.MsgInCounter > 0 {
		size = part.BytesInCounter / part.MsgInCounter
	} else if s != nil && s.MsgBacklog > 0 {
		size = s.BacklogSize / s.MsgBacklog
	}
	shards := int64(len(v.parts) * m.broker.shardsInPartition() * m.topic.Pattern.Len())
	count := prefetchBytes / (max(1, size) * shards)
	return int(min(max(count, 4), 1000))
}
