package kafka

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/tombstones"
)

// ensureTombstoneTopic creates the topic that holds a destination's tombstones, unless it exists.
func (b *Broker) ensureTombstoneTopic(ctx context.Context, destination string) error {
	list := b.tombstoneTopic(destination)
	if err := b.ensure(ctx, broker.Destination{Name: list, Partitions: 1, DeadLettersOf: destination}); err != nil {
		return fmt.Errorf("creating topic %q, which lists the dead letters that are replayed: %w", list, classify(err))
	}
	return nil
}

// idText spells a topic's id as a tombstone record has it.
func idText(id kadm.TopicID) string { return fmt.Sprintf("%x", id[:]) }

// tombstoneRecord returns the record with the tombstones of some dead letters. Its timestamp is never before
// theirs, whatever this machine's clock says, because tombstoneList.add relies on that.
func (l *deadLetterLog) tombstoneRecord(action tombstones.Action, receipts []int64) *kgo.Record {
	r := &kgo.Record{Topic: l.tombstones.topic, Value: tombstones.Record(idText(l.tombstones.lettersID), action, receipts), Timestamp: time.Now()}
	if l.newest.After(r.Timestamp) {
		r.Timestamp = l.newest
	}
	return r
}

// A tombstoneList is what has been read of the topic that holds a destination's tombstones.
type tombstoneList struct {
	tombstones.Set
	topic             string
	lettersID, listID kadm.TopicID // of the dead letters, and of the list
	next              int64        // in the list

	// hasNoID says that some tombstones were written while the topic had no id. oldest is then the time of its oldest record.
	hasNoID bool
	oldest  time.Time
}

// add reads one record of the list. Where topics have no id, only time tells a tombstone of these dead letters
// from one of an earlier topic with the same name, which is older than all of them.
func (t *tombstoneList) add(ctx context.Context, letters *topicLog, r *kgo.Record) (err error) {
	noID := idText(noTopicID)
	if !bytes.Contains(r.Value, []byte(noID)) {
		return t.Add(idText(t.lettersID), r.Value)
	}
	if !t.hasNoID {
		if t.oldest, err = letters.oldestTime(ctx); err != nil {
			return err
		}
		t.hasNoID = true
	}
	if t.oldest.IsZero() || r.Timestamp.Before(t.oldest) {
		return nil
	}
	return t.Add(noID, r.Value)
}

// isOf reports whether what has been read is still about these topics.
func (t *tombstoneList) isOf(ctx context.Context, letters, list *topicLog) bool {
	if t.Set == nil || t.lettersID != letters.id || t.listID != list.id {
		return false
	}
	if !t.hasNoID {
		return true
	}
	oldest, err := letters.oldestTime(ctx)
	return err == nil && oldest.Equal(t.oldest)
}

// catchUp reads the tombstones that are new since the last call. With exact it waits for the open transaction
// of a replay that is under way, or was killed.
func (t *tombstoneList) catchUp(ctx context.Context, letters *topicLog, exact bool) error {
	list, err := openLog(ctx, letters.client, t.topic)
	if !t.isOf(ctx, letters, list) {
		*t = tombstoneList{topic: t.topic, lettersID: letters.id, listID: list.id, Set: tombstones.Set{}}
	}
	if errors.Is(err, broker.ErrNoDestination) {
		return nil
	}
	if err != nil {
		return err
	}
	spans, err := spansOf(ctx, list.client, list.name)
	if err != nil {
		return list.explain(err)
	}
	s := spans[partitionID{list.name, 0}]
	if !exact {
		stable, err := kadm.NewClient(list.client).ListCommittedOffsets(ctx, list.name)
		if err = errors.Join(err, stable.Error()); err != nil {
			return list.explain(err)
		}
		s.to = stable[list.name][0].Offset
	}
	add := func(r *kgo.Record) error { return t.add(ctx, letters, r) }
	err = list.scan(ctx, 0, span{max(s.from, t.next), s.to}, add)
	if err == nil {
		t.next = max(t.next, s.to)
	}
	return err
}
