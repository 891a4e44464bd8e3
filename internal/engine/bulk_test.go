package engine_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/memory"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
)

// setupBulk returns a topic of six partitions, and settings for batches of 500 that wait for 200 ms.
func setupBulk(t *testing.T) (*memory.Broker, weir.Config) {
	b := memory.New()
	testkit.Must(t, b.Ensure(t.Context(), broker.Destination{Name: "t", Partitions: 6}))
	return b, weir.Config{Broker: b, Topics: []string{"t"}, Group: "g", BatchSize: 500, BatchWait: 200 * time.Millisecond}
}

// A table applies batches as a service should, and records what it was sent.
type table struct {
	fails func(m *weir.Message) error // may be nil

	mu      sync.Mutex
	batches [][]history.Message
	history history.History
}

func (tb *table) write(_ context.Context, batch []*weir.Message) error {
	tb.mu.Lock()
	defer tb.mu.Unlock()
	var rows []history.Message
	failures := weir.BatchError{}
	failedKeys := map[string]bool{}
	for i, m := range batch {
		row := testkit.Parse(m.Value)
		rows = append(rows, row)
		if failedKeys[row.Key] {
			continue
		}
		if tb.fails != nil {
			failures[i] = tb.fails(m)
		}
		failedKeys[row.Key] = failures[i] != nil
		tb.history.Attempts = append(tb.history.Attempts, history.Attempt{Message: row, OK: failures[i] == nil})
	}
	tb.batches = append(tb.batches, rows)
	return failures
}

// check fails the test unless each published row has been applied once, in its key's order.
func (tb *table) check(t *testing.T, published map[string]int) {
	t.Helper()
	tb.mu.Lock()
	defer tb.mu.Unlock()
	tb.history.Published = published
	testkit.Must(t, tb.history.NoLoss(), tb.history.KeyOrder(), tb.history.NoRepeats())
}

func TestATrickleFillsBatchesInTime(t *testing.T) {
	const rate, seconds = 300, 10
	for name, c := range map[string]struct {
		key     func(r *rand.Rand, n int) string
		perKey  int
		longest time.Duration
	}{
		"each row has its own key": {func(_ *rand.Rand, n int) string { return fmt.Sprint(n) }, 1, 200 * time.Millisecond},
		"no row has a key":         {func(*rand.Rand, int) string { return "" }, 1, 200 * time.Millisecond},
		"some keys come twice":     {func(r *rand.Rand, _ int) string { return fmt.Sprint(r.IntN(1000)) }, 1, 400 * time.Millisecond},
		"40 keys":                  {func(r *rand.Rand, _ int) string { return fmt.Sprint(r.IntN(40)) }, 20, 200 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b, cfg := setupBulk(t)
				var mu sync.Mutex
				var batches, rows int
				var longest time.Duration
				cfg.BatchPerKey = c.perKey
				cfg.BatchHandler = func(_ context.Context, batch []*weir.Message) error {
					mu.Lock()
					defer mu.Unlock()
					batches++
					rows += len(batch)
					for _, m := range batch {
						longest = max(longest, time.Since(m.Time))
					}
					return nil
				}
				m := testkit.Start(t, cfg)
				pass(time.Second)
				r := rand.New(rand.NewPCG(1, 1))
				for n := range rate * seconds {
					testkit.Must(t, b.Publish(t.Context(), "t", []broker.Message{testkit.Event(c.key(r, n), n)}))
					pass(time.Second / rate)
				}
				pass(c.longest)
				m.Stop()

				t.Logf("%d rows in %d batches, after at most %v", rows, batches, longest)
				testkit.Equal(t, "rows", rows, rate*seconds)
				testkit.Equal(t, "batches average over 50", rows > 50*batches, true)
				testkit.Equal(t, "the longest wait is within its limit", longest <= c.longest, true)
			})
		})
	}
}

func TestABatchThatWaitsIsNoStallAndHoldsUpNoStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, cfg := setupBulk(t)
		tb := new(table)
		cfg.BatchHandler, cfg.BatchWait = tb.write, time.Minute
		msgs, published := testkit.Events(10, 1)
		testkit.Must(t, b.Publish(t.Context(), "t", msgs))
		m := testkit.Start(t, cfg)
		pass(50 * time.Second)
		for _, c := range m.Stats().Claims {
			testkit.Equal(t, "stalled for", c.Stalled, 0)
		}
		began := time.Now()
		m.Stop()
		testkit.Equal(t, "the stop is quick", time.Since(began) < time.Second, true)
		testkit.Equal(t, "batches", len(tb.batches), 0)

		testkit.Start(t, cfg)
		pass(2 * time.Minute)
		tb.check(t, published)
	})
}

func TestTheEndOfOneClaimCancelsABatchAndCostsNoAttempt(t *testing.T) {
	// Each of the keys leads the batch once, so the claim that ends is the batch's own or one that has joined.
	for first := range 12 {
		synctest.Test(t, func(t *testing.T) {
			b, cfg := setupBulk(t)
			tb := &table{fails: func(m *weir.Message) error {
				testkit.Equal(t, "the attempt", m.Attempt, 1)
				return nil
			}}
			causes := make(chan error, 1)
			var once sync.Once
			cfg.Attempts, cfg.DrainTimeout = 1, time.Second
			cfg.BatchHandler = func(ctx context.Context, batch []*weir.Message) error {
				hangs := false
				once.Do(func() { hangs = true })
				if !hangs {
					return tb.write(ctx, batch)
				}
				testkit.Equal(t, "the size of the first batch", len(batch), 12)
				<-ctx.Done()
				causes <- context.Cause(ctx)
				return ctx.Err()
			}
			testkit.Start(t, cfg)
			pass(time.Second)
			msgs, published := testkit.Events(12, 1)
			for _, m := range slices.Concat(msgs[first:], msgs[:first]) {
				testkit.Must(t, b.Publish(t.Context(), "t", []broker.Message{m}))
				pass(time.Millisecond)
			}
			pass(time.Second)

			testkit.Start(t, cfg)
			testkit.Contains(t, (<-causes).Error(), "the drain timed out")
			pass(time.Minute)
			tb.check(t, published)
		})
	}
}

func TestAParkedKeyCatchesUpInBatches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, cfg := setupBulk(t)
		backAt := time.Now().Add(time.Minute)
		tb := &table{fails: func(m *weir.Message) error {
			if string(m.Key) == "k0" && time.Now().Before(backAt) {
				return weir.Postpone(time.Minute)
			}
			return nil
		}}
		cfg.BatchHandler, cfg.BatchPerKey = tb.write, 50
		msgs, published := testkit.Events(5, 501)
		testkit.Must(t, b.Publish(t.Context(), "t", msgs))
		m := testkit.Start(t, cfg)
		pass(30 * time.Second)
		keys, err := b.ParkedKeys(t.Context(), "g", "t")
		testkit.Must(t, err)
		testkit.Equal(t, "parked keys", len(keys), 1)
		m.Stop()
		before := len(tb.batches)

		testkit.Start(t, cfg)
		pass(time.Minute)
		tb.check(t, published)
		testkit.Equal(t, "batches for the first message and the 500 after it", len(tb.batches)-before, 11)
	})
}

func TestACanaryKeepsAKeysOrderInABatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, cfg := setupBulk(t)
		r := rand.New(rand.NewPCG(2, 2))
		msgs, published := testkit.Events(20, 30)
		for i := range msgs {
			if r.IntN(3) == 0 {
				msgs[i].Headers = []broker.Header{{Name: "beta"}}
			}
		}
		testkit.Must(t, b.Publish(t.Context(), "t", msgs))
		tb := &table{fails: func(m *weir.Message) error {
			if m.Attempt == 1 && r.IntN(50) == 0 {
				return errors.New("busy")
			}
			return nil
		}}
		cfg.BatchHandler, cfg.BatchPerKey = tb.write, 10
		cfg.Canary = &weir.Canary{BatchHandler: tb.write, Header: "beta"}
		m := testkit.Start(t, cfg)
		pass(time.Minute)
		tb.check(t, published)
		testkit.Equal(t, "done", m.Count(weir.OutcomeDone), len(msgs))
		testkit.Equal(t, "the canary has had some", m.Stats().Canary.Done > 0, true)
	})
}

func TestDecodedAndFilteredRowsFillBatches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, cfg := setupBulk(t)
		msgs, published := testkit.Events(100, 30)
		for i := range msgs {
			msgs[i].Value = testkit.Encoded(1, string(msgs[i].Value))
		}
		testkit.Must(t, b.Publish(t.Context(), "t", msgs))
		for key := range published {
			published[key] = 20
		}
		tb := new(table)
		cfg.BatchHandler, cfg.BatchPerKey = tb.write, 10
		cfg.Decoder = new(testkit.Decoder)
		cfg.Filter = func(m *weir.Message) (bool, error) { return testkit.Parse(m.Value).Seq < 20, nil }
		m := testkit.Start(t, cfg)
		pass(time.Minute)
		m.Stop()

		tb.check(t, published)
		t.Logf("%d batches", len(tb.batches))
		testkit.Equal(t, "2,000 rows need at most 8 batches", len(tb.batches) <= 8, true)
	})
}
