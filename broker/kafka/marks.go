package kafka

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/marks"
)

func (b *Broker) ensureMarks(ctx context.Context, destination string) error {
	list := b.marksTopic(destination)
	if err := b.ensure(ctx, broker.Destination{Name: list, Partitions: 1, DeadLettersOf: destination}); err != nil {
		return fmt.Errorf("creating topic %q, which lists the dead letters that are replayed: %w", list, classify(err))
	}
	return nil
}

func lifeText(id kadm.TopicID) string { return fmt.Sprintf("%x", id[:]) }

func (m *markList) recordOf(action marks.Action, receipts []int64) *kgo.Record {
	return &kgo.Record{Topic: m.topic, Value: marks.Record(lifeText(m.life), action, receipts)}
}

// A markList is what has been read of the topic that lists a destination's marks.
type markList struct {
	marks.Set
	topic          string
	life, listLife kadm.TopicID // of the dead letters, and of the list
	next           int64        // in the list
}

func (m *markList) add(r *kgo.Record) error { return m.Add(lifeText(m.life), r.Value) }

// catchUp reads what has been marked since the last call. Unless it is to be exact, it
// does not wait for a replay that is under way, or was killed.
func (m *markList) catchUp(ctx context.Context, letters *topicLog, exact bool) error {
	list, err := openLog(ctx, letters.client, m.topic)
	if m.Set == nil || m.life != letters.id || m.listLife != list.id {
		*m = markList{topic: m.topic, life: letters.id, listLife: list.id, Set: marks.Set{}}
	}
	if errors.Is(err, broker.ErrNoDestination) {
		return nil
	} else if err != nil {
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
	if err = list.scan(ctx, 0, span{max(s.from, m.next), s.to}, m.add); err == nil {
		m.next = max(m.next, s.to)
	}
	return err
}
