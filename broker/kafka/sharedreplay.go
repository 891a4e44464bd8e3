package kafka

import (
	"context"
	"errors"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/slots"
)

// A partition's replays go through its slot in the group's shared retry topic if it has one, and otherwise through its
// topic's own. A replay takes a slot if the shared topic exists and the own one does not.

// findSharedReplays is findReplays for the claims that have a slot.
func (s *session) findSharedReplays(ctx context.Context) error {
	shared := s.broker.sharedTopic(broker.RoleRetry, s.sub.Group)
	claims := s.held()
	if shared == nil || len(claims) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	table, err := shared.Slots(ctx)
	isAbsent := errors.Is(err, broker.ErrNoDestination) || s.pattern == nil && errors.Is(err, broker.ErrDenied)
	if err != nil && !isAbsent {
		return err
	}
	s.hasSharedReplays.Store(!isAbsent)

	partitions := map[*claim]int32{}
	for _, c := range claims {
		slot := table[slots.Source{Topic: c.topic, Partition: c.partition}]
		if slot > 0 {
			partitions[c] = slot
		}
		if hadSlot := c.hasRetrySlot.Swap(slot > 0); hadSlot && slot == 0 {
			c.setReplay(nil)
		}
	}
	return s.followReplays(ctx, shared.Name(), partitions)
}

// lookForSharedReplays looks at the shared retry topic. A member that names its topics does so seldom while there is none.
func (s *session) lookForSharedReplays(ctx context.Context, denied map[string]time.Time) {
	if s.pattern != nil {
		s.lookForReplaysOf(ctx, s.sub.Pattern.Name(), s.sharedReplays, denied)
		return
	}
	isKnown := s.hasSharedReplays.Load()
	if !isKnown && time.Since(denied[""]) <= deniedInterval {
		return
	}
	denied[""] = time.Now()
	if !isKnown && s.lacksTopic(ctx, s.broker.sharedName(broker.RoleRetry, s.sub.Group)) {
		return
	}
	if _, err := s.sharedReplays.Get(ctx); err != nil {
		s.log.Debug("cannot look for replayed dead letters", "error", err)
	}
}

// lacksTopic reports whether a node says that a topic is missing or denied. It asks on a connection that the session has anyway.
func (s *session) lacksTopic(ctx context.Context, topic string) bool {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	n, err := partitionsOf(ctx, s.client, topic)
	return n == 0 && (err == nil || isDenial(err))
}

// createSharedRetry creates the shared retry topic, which tells weir dlq replay to use it. Without that, each topic gets its own.
func (s *session) createSharedRetry(ctx context.Context) {
	shared := s.broker.sharedTopic(broker.RoleRetry, s.sub.Group)
	claims := s.held()
	if s.pattern == nil || shared == nil || len(claims) == 0 || s.triedSharedRetry {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	err := shared.create(ctx, claims[0].topic)
	s.triedSharedRetry = err == nil || errors.Is(err, broker.ErrDenied) || errors.Is(err, errRefused)
	if err != nil {
		s.log.Debug("cannot create the shared topic for replays", "error", err)
	}
}

// A retryRoute says where the replays of one topic go.
type retryRoute struct {
	topic      string
	partitions int // of the source
	own        string
	hasOwn     bool // it exists, and is ready

	shared *sharedTopic // nil if the group has none
	slots  map[int32]int32
}

// openRetryRoute finds out which retry topics a source has.
func (b *Broker) openRetryRoute(ctx context.Context, topic, group string) (*retryRoute, error) {
	r := &retryRoute{topic: topic, own: b.retryTopic(topic, group), slots: map[int32]int32{}}
	client, err := b.client(ctx, false)
	if err != nil {
		return nil, err
	}
	if r.shared, _, err = b.slotsOf(ctx, broker.RoleRetry, group); err != nil {
		return nil, err
	}
	if r.shared != nil {
		n, err := partitionsOf(ctx, client, r.own)
		if err != nil && !isDenial(err) {
			return nil, err
		}
		trimRetry(ctx, client, r.shared.Name(), group)
		if n == 0 {
			source, err := openLog(ctx, client, topic)
			r.partitions = len(source.leaders)
			return r, err
		}
	}
	r.hasOwn = true
	r.partitions, err = b.prepareRetry(ctx, topic, group)
	return r, err
}

// to returns the partition that takes the replays of one of the source's.
func (r *retryRoute) to(ctx context.Context, partition int32) (partitionID, error) {
	if r.shared == nil {
		return partitionID{r.own, partition}, nil
	}
	slot, known := r.slots[partition]
	if !known {
		source := slots.Source{Topic: r.topic, Partition: partition}
		table, err := r.shared.Slots(ctx)
		if err == nil && (table[source] > 0 || !r.hasOwn) {
			slot, err = r.shared.Provide(ctx, source)
		}
		if err != nil {
			return partitionID{}, err
		}
		r.slots[partition] = slot
	}
	if slot == 0 {
		return partitionID{r.own, partition}, nil
	}
	return partitionID{r.shared.Name(), slot}, nil
}
