package engine_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/memory"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
)

var shopTopics = []string{"created", "paid", "shipped"}

// A shop is three co-partitioned topics.
type shop struct {
	t         *testing.T
	broker    *memory.Broker
	published map[string]int
	total     int
	clock     time.Time
}

func newShop(t *testing.T, partitions int) (*shop, weir.Config) {
	s := &shop{t: t, broker: memory.New(), published: map[string]int{}, clock: time.Now()}
	for _, topic := range shopTopics {
		testkit.Must(t, s.broker.Ensure(t.Context(), broker.Destination{Name: topic, Partitions: partitions}))
	}
	return s, weir.Config{Broker: s.broker, Topics: shopTopics, Group: "g", Order: weir.OrderKeyAcrossTopics}
}

// publish adds the key's next event to a topic.
func (s *shop) publish(topic, key string) {
	m := testkit.Event(key, s.published[key])
	s.clock = s.clock.Add(time.Millisecond)
	m.Time = s.clock
	s.published[key]++
	s.total++
	testkit.Must(s.t, s.broker.Publish(s.t.Context(), topic, []broker.Message{m}))
}

// runShop consumes a backlog and live traffic with settings that the seed chooses, while handlers fail, a key
// is broken for a minute, members come and go, and claims are lost. It also reports whether anything was parked.
func runShop(t *testing.T, seed uint64, order weir.Order) (h *history.History, parked bool) {
	r := rand.New(rand.NewPCG(seed, 0))
	s, cfg := newShop(t, 1+r.IntN(3))
	cfg.Order = order
	cfg.Concurrency = 1 + r.IntN(16)
	cfg.MaxBufferedMessages = []int{10, 200, 0}[r.IntN(3)]
	cfg.OnExhausted = weir.ExhaustedHold
	if r.IntN(2) == 0 {
		cfg.Key = testkit.EventKey
	}
	if r.IntN(2) == 0 {
		cfg.Filter = func(m *weir.Message) (bool, error) { return len(m.Headers) == 0, nil }
	}

	recorder := history.NewRecorder()
	mendedAt := time.Now().Add(time.Minute)
	handle := testkit.Record(recorder, func(_ context.Context, m *weir.Message) error {
		event := testkit.Parse(m.Value)
		time.Sleep(time.Duration(m.Offset%5) * time.Millisecond)
		if event.Key == "k0" && time.Now().Before(mendedAt) || m.Offset%17 == 0 && m.Attempt == 1 {
			return errors.New("boom")
		}
		return nil
	})
	if r.IntN(2) == 0 {
		cfg.Handler = handle
	} else {
		cfg.BatchSize = 8
		cfg.BatchPerKey = 1 + r.IntN(3)
		cfg.BatchWait = time.Duration(r.IntN(2)) * 50 * time.Millisecond
		cfg.BatchHandler = func(ctx context.Context, msgs []*weir.Message) (err error) {
			for i := 0; i < len(msgs) && err == nil; i++ {
				err = handle(ctx, msgs[i])
			}
			return err
		}
	}

	topics := shopTopics[:2+r.IntN(2)] // the last may stay empty
	publish := func(n int) {
		for range n {
			topic, key := topics[r.IntN(len(topics))], fmt.Sprint("k", r.IntN(30))
			s.publish(topic, key)
			if cfg.Filter != nil && r.IntN(3) == 0 {
				noise := broker.Message{Key: []byte(key), Value: testkit.Event(key, 1e6).Value, Time: s.clock, Headers: []broker.Header{{Name: "noise"}}}
				testkit.Must(t, s.broker.Publish(t.Context(), topic, []broker.Message{noise}))
			}
		}
	}
	publish(300)
	members := []*testkit.Member{testkit.Start(t, cfg)}
	losses := 0
	for range 40 {
		publish(r.IntN(10))
		time.Sleep(time.Duration(r.IntN(800)) * time.Millisecond)
		parked = parked || members[0].Sum().ParkedMessages > 0
		switch action := r.IntN(12); {
		case action < 2:
			members = append(members, testkit.Start(t, cfg))
		case action < 4 && len(members) > 1:
			members[0].Stop()
			members = members[1:]
		case action == 4 && losses == 0: // a second would begin a quarantine
			losses++
			s.broker.LoseClaims()
		}
	}
	testkit.WaitUpTo(t, time.Hour, "all messages", func() bool {
		time.Sleep(time.Second)
		return recorder.Done() == s.total
	})
	return &history.History{Published: s.published, Attempts: recorder.Attempts()}, parked
}

func TestKeyOrderHoldsAcrossTopics(t *testing.T) {
	t.Parallel()
	parkedRuns := 0
	for seed := range uint64(30) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h, parked := runShop(t, seed, weir.OrderKeyAcrossTopics)
				testkit.Must(t, h.NoLoss(), h.KeyOrder())
				if parked {
					parkedRuns++
				}
			})
		})
	}
	testkit.Equal(t, "some runs have parked a key", parkedRuns > 0, true)
}

func TestPlainKeyOrderDoesNotHoldAcrossTopics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, _ := runShop(t, 1, weir.OrderKey)
		testkit.Equal(t, "the checker finds a violation", h.KeyOrder() != nil, true)
	})
}

func TestBadKeyHoldsOnlyItselfOnAllTopics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, cfg := newShop(t, 1)
		for i := range 3000 {
			s.publish(shopTopics[min(i, 1+i%2)], "bad")
			s.publish(shopTopics[i%3], fmt.Sprint("k", i/3))
		}
		var mended atomic.Bool
		recorder := history.NewRecorder()
		cfg.MaxBufferedMessages = 300
		cfg.OnExhausted = weir.ExhaustedHold
		cfg.Handler = testkit.Record(recorder, func(_ context.Context, m *weir.Message) error {
			if string(m.Key) == "bad" && m.Topic == "created" && !mended.Load() {
				return errors.New("boom")
			}
			return nil
		})
		m := testkit.Start(t, cfg)
		pass(2 * time.Minute)
		testkit.Equal(t, "done", recorder.Done(), 3000)
		testkit.Equal(t, "parked", m.Sum().ParkedMessages, 3000)
		testkit.Equal(t, "counted on the second topic", m.Stats().Topics[1].Attempts[weir.OutcomeDone], 1000)
		m.Stop()

		s.publish("shipped", "bad")
		testkit.Start(t, cfg)
		pass(time.Minute)
		testkit.Equal(t, "done after a restart", recorder.Done(), 3000)
		mended.Store(true)
		pass(5 * time.Minute)
		h := history.History{Published: s.published, Attempts: recorder.Attempts()}
		testkit.Must(t, h.NoLoss(), h.KeyOrder(), h.NoOverlap(), h.NoRepeats())
	})
}

func TestMergeKeepsToTheBuffer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, cfg := newShop(t, 2)
		for i := range 6000 {
			s.publish(shopTopics[i%3], fmt.Sprint("k", i%2*4))
		}
		var read atomic.Int64
		cfg.Key = func(m *weir.Message) ([]byte, error) {
			read.Add(1) // once for the merge, and once more for a message that has passed it
			return m.Key, nil
		}
		cfg.MaxBufferedMessages = 600
		cfg.NoParking = true
		cfg.Handler = testkit.Hang
		m := testkit.Start(t, cfg)
		pass(20 * time.Second)
		if held := int(read.Load()) - m.Sum().Buffered; held > 600 || held < 100 {
			t.Errorf("the member holds %d messages", held)
		}
		testkit.Equal(t, "backlog", m.Sum().Backlog, 6000)
	})
}

func TestMissingTopicIsWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, cfg := newShop(t, 1)
		var inbox testkit.Inbox
		cfg.Topics = append(slices.Clone(shopTopics), "returned")
		cfg.Handler = inbox.Handle
		s.publish("paid", "a")
		m := testkit.Start(t, cfg)
		pass(time.Minute)
		testkit.Equal(t, "handled", len(inbox.Messages()), 0)
		testkit.Contains(t, m.Log.String(), `waits for a topic that cannot be consumed" topic=returned`)
		testkit.Must(t, s.broker.Ensure(t.Context(), broker.Destination{Name: "returned"}))
		pass(time.Second)
		testkit.Equal(t, "handled once it exists", len(inbox.Messages()), 1)
	})
}

func TestKeysParkedUnderAnotherOrderFinishFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, cfg := newShop(t, 1)
		var inbox testkit.Inbox
		due := time.Now().Add(10 * time.Minute)
		cfg.Handler = func(ctx context.Context, m *weir.Message) error {
			if m.Topic == "paid" && time.Now().Before(due) {
				return weir.Postpone(time.Until(due))
			}
			return inbox.Handle(ctx, m)
		}
		s.publish("paid", "a")
		cfg.Order = weir.OrderKey
		m := testkit.Start(t, cfg)
		pass(time.Minute)
		testkit.Equal(t, "parked", m.Sum().ParkedMessages, 1)
		m.Stop()

		s.publish("shipped", "a")
		cfg.Order = weir.OrderKeyAcrossTopics
		m = testkit.Start(t, cfg)
		pass(20 * time.Minute)
		testkit.Contains(t, m.Log.String(), "whose own parked keys have to finish first")
		testkit.Equal(t, "handled", testkit.Names(inbox.Messages()), "a#0 a#1")
	})
}

func TestOnRevokeOfEachTopicWaitsForTheHandlers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, cfg := newShop(t, 1)
		var mu sync.Mutex
		var events []string
		record := func(event string) {
			mu.Lock()
			defer mu.Unlock()
			events = append(events, event)
		}
		cfg.OnAssign = func(_ context.Context, c weir.Claim) {
			if c.Topic == "paid" {
				time.Sleep(time.Second)
			}
			record("assign")
		}
		cfg.OnRevoke = func(context.Context, weir.Claim) { record("revoke") }
		cfg.Handler = func(context.Context, *weir.Message) error {
			record("begin")
			time.Sleep(10 * time.Second)
			record("end")
			return nil
		}
		s.publish("paid", "a")
		m := testkit.Start(t, cfg)
		pass(5 * time.Second)
		m.Stop()
		testkit.Equal(t, "events", fmt.Sprint(events), "[assign assign assign begin end revoke revoke revoke]")
	})
}

func TestDeadLetterGoesToItsOwnTopic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, cfg := newShop(t, 1)
		cfg.Handler = func(_ context.Context, m *weir.Message) error {
			if m.Topic == "paid" {
				return weir.Permanent(errors.New("no card"))
			}
			return nil
		}
		for _, topic := range shopTopics {
			s.publish(topic, "a")
		}
		m := testkit.Start(t, cfg)
		pass(time.Minute)
		testkit.Equal(t, "dead letters", len(s.broker.Messages("paid.g.dlq")), 1)
		testkit.Equal(t, "counted", m.Stats().Topics[1].DeadLetters["permanent"], 1)
		testkit.Equal(t, "backlog", m.Sum().Backlog, 0)
	})
}

// More claims leave each a smaller window, which a topic that was short of the larger lookahead has filled already.
func TestMergeGoesOnWhenItsWindowShrinks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, cfg := newShop(t, 8)
		for i := range 9000 {
			s.publish(shopTopics[i%3], fmt.Sprint("k", i/3))
		}
		recorder := history.NewRecorder()
		cfg.MaxBufferedMessages = 2400
		cfg.Concurrency = 4
		cfg.Handler = testkit.Record(recorder, func(context.Context, *weir.Message) error {
			time.Sleep(20 * time.Millisecond)
			return nil
		})
		var members []*testkit.Member
		for range 4 {
			members = append(members, testkit.Start(t, cfg))
		}
		pass(2 * time.Second)
		for _, m := range members[1:] {
			m.Stop()
		}
		pass(2 * time.Minute)
		h := history.History{Published: s.published, Attempts: recorder.Attempts()}
		testkit.Must(t, h.NoLoss(), h.KeyOrder())
	})
}

func TestParkedMessageOfADroppedTopicCanBecomeADeadLetter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, cfg := newShop(t, 1)
		s.publish("shipped", "a")
		cfg.Handler = func(context.Context, *weir.Message) error { return weir.Postpone(5 * time.Minute) }
		m := testkit.Start(t, cfg)
		pass(time.Minute)
		m.Stop()

		cfg.Topics = shopTopics[:2]
		cfg.Handler = func(context.Context, *weir.Message) error { return weir.Permanent(errors.New("unknown topic")) }
		testkit.Start(t, cfg)
		pass(10 * time.Minute)
		testkit.Equal(t, "dead letters", len(s.broker.Messages("shipped.g.dlq")), 1)
	})
}
