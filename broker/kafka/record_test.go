package kafka

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

func TestIDs(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var w idWriter
	var r kgo.Record
	var got, want []string
	for range 20_000 {
		prefix := "topic:0:"
		switch r.Offset++; random.IntN(30) {
		case 0:
			r.Offset = random.Int64N(1100)
		case 1:
			r.LeaderEpoch = random.Int32N(12) - 1
		case 2:
			prefix = "topic:11:"
		}
		got = append(got, w.next(prefix, &r))
		want = append(want, fmt.Sprintf("%s%d:%d", prefix, r.Offset, r.LeaderEpoch))
	}
	for i := range got {
		if got[i] != want[i] {
			t.Fatalf("id %d is %s, want %s", i, got[i], want[i])
		}
	}
}
