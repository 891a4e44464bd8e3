package tombstones

import (
	"math/rand/v2"
	"testing"
)

func TestTombstonesAreASet(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for range 200 {
		m := Set{}
		marked := map[int64]bool{}
		var receipts []int64
		for _, i := range r.Perm(600)[:r.IntN(600)] {
			receipt := Receipt(int32(i%2), int64(i/2))
			receipts = append(receipts, receipt)
			marked[receipt] = true
		}
		earlierLog := Record("old", Purged, []int64{0, 1, 2})
		if m.Add("new", Record("new", Replayed, receipts)) != nil || m.Add("new", earlierLog) != nil {
			t.Fatal("a record was refused")
		}
		from := r.Int64N(150)
		to := 150 + r.Int64N(200)
		partition := r.Int32N(2)
		want := int64(0)
		for offset := from; offset < to; offset++ {
			if receipt := Receipt(partition, offset); m.Has(receipt) != marked[receipt] {
				t.Fatalf("offset %d is marked wrongly", offset)
			} else if !marked[receipt] {
				want++
			}
		}
		if got := m.CountLive(partition, from, to); got != want {
			t.Fatalf("%d to %d has %d unmarked, not %d", from, to, got, want)
		}
	}
}
