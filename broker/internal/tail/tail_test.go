package tail

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/weir/weir/broker"
)

func TestReadFindsTheLastMessagesAmongGaps(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		end := random.Int64N(1 << random.IntN(16))
		oneIn := 1 << random.IntN(12)
		var stored []int64
		for offset := range end {
			if random.IntN(oneIn) == 0 {
				stored = append(stored, offset)
			}
		}
		from := func(offset int64) []int64 {
			i, _ := slices.BinarySearch(stored, offset)
			return stored[i:]
		}
		n := 1 + random.IntN(30)
		msgs, err := Read(n, end, func(back int64, add func(broker.Message)) error {
			for _, offset := range from(end - back) {
				add(broker.Message{Offset: offset})
			}
			return nil
		})
		want := from(end - MaxOffsets)
		want = want[max(0, len(want)-n):]
		if err != nil || !slices.EqualFunc(msgs, want, func(m broker.Message, offset int64) bool { return m.Offset == offset }) {
			t.Fatalf("the last %d before %d: got %v, %v; want %v", n, end, msgs, err, want)
		}
	}
}
