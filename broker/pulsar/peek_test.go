package pulsar

import (
	"testing"

	"github.com/weir/weir/broker/ops"
)

func TestTheLastEntriesMayLieInSeveralLedgers(t *testing.T) {
	ledgers := []ops.Span{{From: 100, To: 103}, {From: 200, To: 201}, {From: 300, To: 302}}
	for n, from := range map[int64]int64{1: 301, 2: 300, 3: 200, 4: 102, 6: 100} {
		if got := lastEntries(ledgers, n); got != (ops.Span{From: from, To: 302}) {
			t.Errorf("the last %d: got %v, want from %d", n, got, from)
		}
	}
}
