package seek

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/weir/weir/broker/ops"
)

func TestMovesCountEachOffset(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for range 5000 {
		p := ops.PartitionLag{Start: r.Int64N(10), End: 10 + r.Int64N(30), Position: r.Int64N(30) - 1}
		if p.Through = p.Position; p.Position >= 0 {
			p.Through += r.Int64N(max(1, p.End-p.Position))
		}
		for offset := p.Position; offset < p.Through; offset++ {
			if offset == p.Position || r.IntN(3) == 0 {
				p.Unfinished = append(p.Unfinished, offset)
			}
		}
		got := moveOf(&p, p.Start+r.Int64N(p.End-p.Start+1))
		want := Move{From: got.From, To: got.To, Undo: got.From}
		for offset := p.Start; offset < p.End; offset++ {
			finished := offset < p.Through && !slices.Contains(p.Unfinished, offset)
			if finished && offset >= got.To {
				want.Repeated++
			} else if !finished && offset < got.To {
				want.Skipped++
			}
			if finished && offset >= got.From {
				want.Forgotten++
			}
		}
		if got != want {
			t.Fatalf("%+v: got %+v, want %+v", p, got, want)
		}
	}
}
