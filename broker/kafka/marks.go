package kafka

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/bits"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/broker"
)

// A log cannot drop single records. So a topic beside the dead letters lists those that
// have been replayed or purged. docs/formats.md describes it.
const marksFormat = 1

func marksTopic(destination string) string { return controlTopic(destination, "marks") }

type markRecord struct {
	Format int        `json:"format"`
	Life   string     `json:"life"`
	Action string     `json:"action"`
	Runs   [][3]int64 `json:"runs"` // partition, first offset, count
}

// A dead letter's receipt is its partition, above its offset.
const offsetBits = 44

func receiptOf(partition int32, offset int64) int64 { return int64(partition)<<offsetBits | offset }

func lifeText(id kadm.TopicID) string { return fmt.Sprintf("%x", id[:]) }

func markRecordOf(letters *topicLog, action string, receipts []int64) *kgo.Record {
	m, last := markRecord{Format: marksFormat, Life: lifeText(letters.id), Action: action}, int64(-2)
	for _, receipt := range slices.Sorted(slices.Values(receipts)) {
		if receipt != last+1 {
			m.Runs = append(m.Runs, [3]int64{receipt >> offsetBits, receipt % (1 << offsetBits), 0})
		}
		m.Runs[len(m.Runs)-1][2]++
		last = receipt
	}
	value, _ := json.Marshal(m) // it has only numbers and text
	return &kgo.Record{Topic: marksTopic(letters.name), Value: value}
}

// marks are a set of receipts, at a bit for each.
type marks struct {
	life, listLife kadm.TopicID // of the dead letters, and of the list
	next           int64        // in the list
	words          map[int64]uint64
}

func (m *marks) has(receipt int64) bool { return m.words[receipt/64]&(1<<(receipt%64)) != 0 }

func (m *marks) add(r *kgo.Record) error {
	var record markRecord
	if err := json.Unmarshal(r.Value, &record); err != nil || record.Format < marksFormat {
		return nil // it is not ours
	}
	if record.Format > marksFormat {
		return fmt.Errorf("topic %q has format %d, which needs a newer weir", r.Topic, record.Format)
	}
	if record.Life != lifeText(m.life) {
		return nil
	}
	for _, run := range record.Runs {
		for i := range min(run[2], broker.MaxReplay) {
			if receipt := receiptOf(int32(run[0]), run[1]+i); receipt >= 0 {
				m.words[receipt/64] |= 1 << (receipt % 64)
			}
		}
	}
	return nil
}

// catchUp reads what has been marked since the last call. Unless it is to be exact, it
// does not wait for a replay that is under way, or was killed.
func (m *marks) catchUp(ctx context.Context, letters *topicLog, exact bool) error {
	list, err := openLog(ctx, letters.client, marksTopic(letters.name))
	if m.words == nil || m.life != letters.id || m.listLife != list.id {
		*m = marks{life: letters.id, listLife: list.id, words: map[int64]uint64{}}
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

// firstUnmarked is the end of the span if all of it is marked.
func (m *marks) firstUnmarked(partition int32, s span) int64 {
	for s.from < s.to && m.has(receiptOf(partition, s.from)) {
		s.from++
	}
	return s.from
}

func (m *marks) unmarked(partition int32, s span) int64 {
	n, to := s.to-s.from, receiptOf(partition, s.to)
	for at := receiptOf(partition, s.from); at < to; at += 64 - at%64 {
		word := m.words[at/64] >> (at % 64)
		if to-at < 64 {
			word &= 1<<(to-at) - 1
		}
		n -= int64(bits.OnesCount64(word))
	}
	return n
}
