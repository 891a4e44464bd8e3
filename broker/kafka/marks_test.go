package kafka

import (
	"math/rand/v2"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
)

func TestMarksAreASet(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for range 200 {
		letters := &topicLog{id: kadm.TopicID{1}}
		m, marked := marks{life: letters.id, words: map[int64]uint64{}}, map[int64]bool{}
		var receipts []int64
		for _, i := range r.Perm(600)[:r.IntN(600)] {
			receipt := receiptOf(int32(i%2), int64(i/2))
			receipts, marked[receipt] = append(receipts, receipt), true
		}
		earlierLife := markRecordOf(&topicLog{}, "purged", []int64{0, 1, 2})
		if m.add(markRecordOf(letters, "replayed", receipts)) != nil || m.add(earlierLife) != nil {
			t.Fatal("a record was refused")
		}
		s, partition, want := span{r.Int64N(150), 150 + r.Int64N(200)}, r.Int32N(2), int64(0)
		for offset := s.from; offset < s.to; offset++ {
			if receipt := receiptOf(partition, offset); m.has(receipt) != marked[receipt] {
				t.Fatalf("offset %d is marked wrongly", offset)
			} else if !marked[receipt] {
				want++
			}
		}
		if got := m.unmarked(partition, s); got != want {
			t.Fatalf("%v has %d unmarked, not %d", s, got, want)
		}
	}
}
