package weir_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/verify/testkit"
)

// These tests are on the real clock, since only that can show a handler to be quick.

func inSprint() bool {
	stack := make([]byte, 2048)
	return strings.Contains(string(stack[:runtime.Stack(stack, false)]), "runSprint")
}

// Every so often a message of a sprint meets a mishap, and the checks must hold all the same.
func TestSprintsKeepThePromises(t *testing.T) {
	const keys, perKey, every = 100, 300, 1500
	var sprinted atomic.Int64
	for seed := uint64(0); sprinted.Load() < 10 && !t.Failed(); seed++ {
		if seed == 100 {
			t.Fatal("too few mishaps met a sprint")
		}
		var msgs []broker.Message
		for i := range keys * perKey {
			msgs = append(msgs, broker.Message{Key: []byte{byte(i % keys)}, Value: []byte("original")})
		}
		b, cfg := setup(t, msgs...)
		random := rand.New(rand.NewPCG(seed, 0))
		mishaps := make([]int, len(msgs)/every)
		for i := range mishaps {
			mishaps[i] = random.IntN(6)
		}

		var next [keys]int64 // the race detector also sees a key that runs twice at once
		var busy [keys]atomic.Bool
		var done, wrong, letters atomic.Int64
		var member atomic.Pointer[testkit.Member]
		cfg.Backoff = time.Millisecond
		cfg.Handler = func(ctx context.Context, m *weir.Message) error {
			key, seq := m.Key[0], m.Offset/keys
			if busy[key].Swap(true) || next[key] != seq || m.Value[0] != 'o' {
				wrong.Add(1)
			}
			defer busy[key].Store(false)
			if m.Value[0] = 'x'; m.Offset%every == every-1 && m.Attempt == 1 {
				if inSprint() {
					sprinted.Add(1)
				}
				switch mishaps[m.Offset/every] {
				case 0:
					return errors.New("once")
				case 1:
					panic("once")
				case 2:
					runtime.Goexit()
				case 3:
					next[key]++
					letters.Add(1)
					return weir.Permanent(errors.New("bad"))
				case 4:
					time.Sleep(5 * time.Millisecond)
				default:
					if m := member.Load(); m != nil {
						m.Stats()
					}
				}
				if ctx.Err() != nil {
					wrong.Add(1)
				}
			}
			next[key]++
			done.Add(1)
			return nil
		}
		m := testkit.Start(t, cfg)
		member.Store(m)
		testkit.Wait(t, "all messages", func() bool {
			m.AssumeQuick()
			return done.Load()+letters.Load() == keys*perKey && m.Sum().Backlog == 0
		})
		testkit.Equal(t, "counted as done", int64(m.Count(weir.OutcomeDone)), done.Load())
		m.Stop()
		testkit.Equal(t, fmt.Sprint("seed ", seed, ": out of order, at once or changed"), wrong.Load(), 0)
		testkit.Equal(t, "dead letters", int64(len(b.Messages(dlq))), letters.Load())
		for _, letter := range b.Messages(dlq) {
			testkit.Equal(t, "a dead letter", string(letter.Value), "original")
		}
		testkit.Equal(t, "left after a stop", len(testkit.Remaining(t, b, "t", "g")), 0)
	}
}

func TestSprintBlocksNoOtherKey(t *testing.T) {
	msgs, _ := testkit.Events(1000, 1)
	b, cfg := setup(t, msgs...)
	var stuck atomic.Pointer[string]
	var others atomic.Int64
	release := make(chan struct{})
	cfg.Handler = func(_ context.Context, m *weir.Message) error {
		if stuck.Load() == nil && inSprint() {
			stuck.Store(new(string(m.Key)))
			<-release
		} else if key := stuck.Load(); key != nil && *key == string(m.Key) {
			select {
			case <-release:
			default:
				t.Error("the stuck key ran twice at once")
			}
		}
		others.Add(1)
		return nil
	}
	m := testkit.Start(t, cfg)
	published := 1000
	testkit.Wait(t, "a sprint", func() bool {
		m.AssumeQuick()
		testkit.Must(t, b.Publish(t.Context(), "t", msgs))
		published += 1000
		return stuck.Load() != nil
	})
	testkit.Wait(t, "all but the stuck key", func() bool { return others.Load() >= int64(published-published/1000) })
	testkit.Equal(t, "running", m.Sum().Running > 0, true)
	close(release)
	testkit.Wait(t, "the stuck key", func() bool { return m.Count(weir.OutcomeDone) == published })
}
