package drill

import (
	"math"
	"testing"
	"time"

	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
)

func TestGrowthCatchesALeak(t *testing.T) {
	gauges := []Gauge{{Name: "goroutines", Slack: 0.05}}
	for last, missed := range map[float64]bool{90: false, 105: false, 106: true, 0: true, math.NaN(): true} {
		testkit.Equal(t, "missed", growth(gauges, []float64{100}, []float64{last}).missed, missed)
	}
}

func TestTailAllowsOneSlowMessageInTenThousand(t *testing.T) {
	latencies := map[history.Message]time.Duration{}
	testkit.Equal(t, "missed with none", tailLatency(latencies).missed, true)
	for seq := range 10_000 {
		latencies[history.Message{Seq: seq}] = time.Millisecond
	}
	for seq, missed := range []bool{false, true} {
		latencies[history.Message{Seq: seq}] = 2 * latencyLimit
		testkit.Equal(t, "missed", tailLatency(latencies).missed, missed)
	}
}

func TestAFaultFindsAVictimWhenNoMemberHasHadWork(t *testing.T) {
	first, second := &process{name: "a"}, &process{name: "b"}
	d := &drill{service: &service{Recorder: history.NewRecorder()}, members: []*process{first, second}}
	testkit.Equal(t, "with no attempt", d.lastActive().name, first.name)
	d.service.Begin(history.Message{}, second.name)
	testkit.Equal(t, "after one", d.lastActive().name, second.name)
}
