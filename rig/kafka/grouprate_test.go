package kafka_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
)

func TestGroupRate(t *testing.T) {
	t.Parallel()
	const limit, perStep = 50, 360
	topic := newTopic(t, 3)
	record := history.NewRecorder()
	start := func(name string) *testkit.Member {
		cfg := topic.config(func(_ context.Context, m *weir.Message) error {
			record.Begin(testkit.Parse(m.Value), name)(true)
			return nil
		})
		cfg.GroupRate = limit
		return testkit.Start(t, cfg)
	}
	members := []*testkit.Member{start("a"), start("b"), start("c")}
	for _, m := range members {
		testkit.Wait(t, "a partition and a share for each", func() bool {
			stats := m.Stats()
			return len(stats.Claims) == 1 && stats.Fleet.GroupRate.Share > 0
		})
	}

	// step spreads new messages over so many partitions, calls meanwhile, and prints the rate at which they started.
	published := map[string]int{}
	step := func(what string, partitions int32, meanwhile func()) {
		from, done := record.Now(), record.Done()
		for p := range partitions {
			key := fmt.Sprint(what, p)
			published[key] = perStep / int(partitions)
			topic.produce(topic.records(p, key, 0, published[key])...)
		}
		meanwhile()
		testkit.Wait(t, what, func() bool { return record.Done() == done+perStep })
		attempts := record.Since(from)
		rateOf := func(part []history.Attempt) float64 {
			return float64(len(part)-1) / (part[len(part)-1].Start - part[0].Start).Seconds()
		}
		t.Logf("%s: %.1f a second, and %.1f in the middle half", what, rateOf(attempts), rateOf(attempts[perStep/4:perStep*3/4]))
	}
	step("spread evenly", 3, func() {})
	step("all on one", 1, func() {})
	step("one leaves and one joins", 3, func() {
		members[0].Stop()
		start("d")
	})

	h := history.History{Published: published, Attempts: record.Attempts()}
	testkit.Must(t, h.RateLimit(limit, time.Second), h.NoLoss(), h.KeyOrder())
}
