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

func (b *Broker) ensureMarks(ctx context.Context, destination string) error {
	list := b.marksTopic(destination)
	if err := b.ensure(ctx, broker.Destination{Name: list, Partitions: 1, DeadLettersOf: destination}); err != nil {
		return fmt.Errorf("creating topic %q, which lists the dead letters that are replayed: %w", list, classify(err))
	}
	return nil
}

func lifeText(id kadm.TopicID) string { return fmt.Sprintf("%x", id[:]) }

// markRecord is never older than the dead letters that it marks, whatever this machine's clock says. See markList.add.
func (a *archive) markRecord(action tombstones.Action, receipts []int64) *kgo.Record {
	r := &kgo.Record{Topic: a.marks.topic, Value: tombstones.Record(lifeText(a.marks.life), action, receipts), Timestamp: time.Now()}
	if a.newest.After(r.Timestamp) {
		r.Timestamp = a.newest
	}
	return r
}

// A markList is what has been read of the topic that lists a destination's marks.
type markList struct {
	tombstones.Set
	topic          string
	life, listLife kadm.TopicID // of the dead letters, and of the list
	next           int64        // in the list

	// hasNoID says that some marks were made while the topic had no id. oldest is then the time of its oldest record.
	hasNoID bool
	oldest  time.Time
}

// add takes a record of the list. Without a topic id, only its time tells a mark of these dead letters
// from one of an earlier topic with the same name: that is older than all of them.
func (m *markList) add(ctx context.Context, letters *topicLog, r *kgo.Record) (err error) {
	noID := lifeText(noTopicID)
	if !bytes.Contains(r.Value, []byte(noID)) {
		return m.Add(lifeText(m.life), r.Value)
	}
	if !m.hasNoID {
		if m.oldest, err = letters.oldestTime(ctx); err != nil {
			return err
		}
		m.hasNoID = true
	}
	if m.oldest.IsZero() || r.Timestamp.Before(m.oldest) {
		return nil
	}
	return m.Add(noID, r.Value)
}

// isOf reports whether what has been read is still about these topics.
func (m *markList) isOf(ctx context.Context, letters, list *topicLog) bool {
	if m.Set == nil || m.life != letters.id || m.listLife != list.id {
		return false
	}
	if !m.hasNoID {
		return true
	}
	oldest, err := letters.oldestTime(ctx)
	return err == nil && oldest.Equal(m.oldest)
}

// catchUp reads what has been marked since the last call. Unless it is to be exact, it
// does not wait for a replay that is under way, or was killed.
func (m *markList) catchUp(ctx context.Context, letters *topicLog, exact bool) error {
	list, err := openLog(ctx, letters.client, m.topic)
	if !m.isOf(ctx, letters, list) {
		*m = markList{topic: m.topic, life: letters.id, listLife: list.id, Set: tombstones.Set{}}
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
	add := func(r *kgo.Record) error { return m.add(ctx, letters, r) }
	err = list.scan(ctx, 0, span{max(s.from, m.next), s.to}, add)
	if err == nil {
		m.next = max(m.next, s.to)
	}
	return err
}
