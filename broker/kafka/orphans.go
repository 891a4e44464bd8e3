package kafka

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/broker"
	sessions "github.com/weir/weir/broker/internal/session"
	"github.com/weir/weir/broker/internal/slots"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/parking"
)

const (
	// orphanReads is how many topics' parking logs are read at once in the search for orphans.
	orphanReads = 8

	// A member looks for orphans, and warns of them, at orphanInterval, or after a failure at orphanRetryInterval.
	orphanInterval      = 10 * time.Minute
	orphanRetryInterval = time.Minute
)

// Orphans implements ops.OrphanFinder, for the logs in the group's shared parked topic.
func (b *Broker) Orphans(ctx context.Context, group string) (orphans []ops.Orphan, _ error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	shared, table, err := b.slotsOf(ctx, broker.RoleParked, group)
	if err != nil || len(table) == 0 {
		return nil, err
	}
	client, err := b.client(ctx, false)
	if err != nil {
		return nil, prefix.Add(err)
	}
	missing, err := slotsOfMissingPartitions(ctx, client, table)
	if err != nil {
		return nil, prefix.Add(err)
	}

	var mu sync.Mutex
	found := map[string]ops.Orphan{}
	var reads errgroup.Group
	reads.SetLimit(orphanReads)
	for topic, its := range missing {
		reads.Go(func() error {
			orphan, err := shared.countOrphan(ctx, client, topic, its)
			if orphan.Messages > 0 {
				mu.Lock()
				defer mu.Unlock()
				found[topic] = orphan
			}
			return err
		})
	}
	err = reads.Wait()
	for _, topic := range slices.Sorted(maps.Keys(found)) {
		orphans = append(orphans, found[topic])
	}
	return orphans, err
}

// slotsOfMissingPartitions returns, by topic, the slots whose sources one node does not know. A topic that the user may not see is not missing.
func slotsOfMissingPartitions(ctx context.Context, client *kgo.Client, table slots.Table) (map[string]slots.Table, error) {
	byTopic := map[string]slots.Table{}
	for source, slot := range table {
		if byTopic[source.Topic] == nil {
			byTopic[source.Topic] = slots.Table{}
		}
		byTopic[source.Topic][source] = slot
	}
	resp, err := requestMetadata(ctx, client, func() *kmsg.MetadataRequest { return metadataRequest(slices.Collect(maps.Keys(byTopic))...) })
	if err != nil {
		return nil, err
	}
	missing := map[string]slots.Table{}
	for _, t := range resp.Topics {
		if t.Topic == nil || t.ErrorCode != 0 && t.ErrorCode != kerr.UnknownTopicOrPartition.Code {
			continue
		}
		its := byTopic[*t.Topic]
		maps.DeleteFunc(its, func(source slots.Source, _ int32) bool { return int(source.Partition) < len(t.Partitions) })
		if len(its) > 0 {
			missing[*t.Topic] = its
		}
	}
	return missing, nil
}

// countOrphan counts what is parked in some slots of one topic, as far as their partitions are missing.
func (t *sharedTopic) countOrphan(ctx context.Context, client *kgo.Client, topic string, its slots.Table) (ops.Orphan, error) {
	orphan := ops.Orphan{Topic: topic}
	for source, slot := range its {
		count, err := parking.Totals(ctx, t.LogIn(slot))
		if err != nil {
			return ops.Orphan{}, err
		}
		if count.Messages > 0 {
			orphan.Keys += count.Keys
			orphan.Messages += count.Messages
			orphan.Needs = max(orphan.Needs, source.Partition+1)
		}
	}
	if orphan.Messages == 0 {
		return orphan, nil
	}
	// The node that was asked may not have heard of a new topic or partition yet.
	layout, err := newestLayout(ctx, client, topic, int(orphan.Needs))
	if err != nil && !errors.Is(err, kerr.UnknownTopicOrPartition) {
		return ops.Orphan{}, prefix.OfTopic(topic, classify(err))
	}
	orphan.Has = int32(len(layout.leaders))
	if orphan.Has >= orphan.Needs {
		return ops.Orphan{}, nil
	}
	return orphan, nil
}

// orphanWatch is what a member remembers between its looks for orphans.
type orphanWatch struct {
	topics []string // that the session had at the last call
	due    time.Time
	found  []ops.Orphan
}

// warnOfOrphans logs the group's orphans: at the start, when a topic goes or an orphan's comes back, and then at intervals.
func (s *session) warnOfOrphans(ctx context.Context) {
	w := &s.pattern.orphans
	topics := s.topics()
	added := sessions.Without(topics, w.topics)
	isBack := slices.ContainsFunc(w.found, func(o ops.Orphan) bool { return slices.Contains(added, o.Topic) })
	hasLost := len(sessions.Without(w.topics, topics)) > 0
	w.topics = topics
	if !isBack && !hasLost && time.Now().Before(w.due) {
		return
	}

	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var err error
	w.found, err = s.broker.Orphans(ctx, s.sub.Group)
	w.due = time.Now().Add(orphanInterval)
	if err != nil {
		w.due = time.Now().Add(orphanRetryInterval)
		s.log.Debug("cannot look for parked messages of deleted topics", "error", err)
	}
	for _, o := range w.found {
		s.log.Warn("parked messages cannot run, since their partitions no longer exist; weir keys list shows them",
			"topic", o.Topic, "keys", o.Keys, "messages", o.Messages, "fix", o.Advice())
	}
}
