package scenario

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
)

const (
	roundKeys = 32

	// producerBacklog is how many messages a producer stays ahead of the handler.
	producerBacklog = 640
)

// A round is one message for each key, which the broker has confirmed.
type round struct {
	messages []history.Message
	at       time.Duration
}

// A producer publishes rounds through any fault. A round that fails may be stored late, twice or
// in part, so the keys in its bodies are never used again: any wrong order is then the consumer's.
type producer struct {
	recorder *history.Recorder
	stop     func()

	mu     sync.Mutex
	rounds []round
}

func startProducer(t *testing.T, b broker.Broker, topic string, recorder *history.Recorder) *producer {
	p := &producer{recorder: recorder}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { p.run(ctx, b, topic) })
	p.stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(p.stop)
	return p
}

func (p *producer) run(ctx context.Context, b broker.Broker, topic string) {
	generation, seq, sent := 0, 0, 0
	for pause.For(ctx, 20*time.Millisecond) {
		if sent-p.recorder.Done() >= producerBacklog {
			continue
		}
		var r round
		var msgs []broker.Message
		for k := range roundKeys {
			key := fmt.Sprintf("k%d-%d", k, generation)
			r.messages = append(r.messages, history.Message{Key: key, Seq: seq})
			m := testkit.Event(key, seq)
			m.Key = fmt.Append(nil, "k", k) // so the key that replaces this one has the same partition or shard
			msgs = append(msgs, m)
		}
		attempt, cancel := context.WithTimeout(ctx, 5*time.Second)
		err := b.Publish(attempt, topic, msgs)
		cancel()
		if err != nil {
			generation, seq = generation+1, 0
			pause.For(ctx, 200*time.Millisecond)
			continue
		}
		seq, sent = seq+1, sent+roundKeys
		r.at = p.recorder.Now()
		p.mu.Lock()
		p.rounds = append(p.rounds, r)
		p.mu.Unlock()
	}
}

func (p *producer) confirmed() []round {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clip(p.rounds)
}

// finished reports whether there are n rounds, and all their messages have succeeded.
func (p *producer) finished(n int) bool {
	rounds := p.confirmed()
	if len(rounds) < n {
		return false
	}
	for _, r := range slices.Backward(rounds[:n]) {
		if !p.recorder.Succeeded(r.messages...) {
			return false
		}
	}
	return true
}

func publishedIn(rounds []round) map[string]int {
	published := map[string]int{}
	for _, r := range rounds {
		for _, m := range r.messages {
			published[m.Key]++
		}
	}
	return published
}

// A stall is how long keys stood still, at most.
type stall struct {
	// behind is how long a message was next in line for its key, and did not succeed.
	behind time.Duration

	// idle is the longest part of such a time in which the key did not even repeat an earlier message.
	idle time.Duration
}

// longestStall leaves out the time before since. A key's line goes on in the key that replaces it.
func longestStall(rounds []round, attempts []history.Attempt, since time.Duration) (longest stall) {
	succeeded := map[history.Message]time.Duration{}
	successes := map[string][]time.Duration{}
	for _, a := range slices.Backward(attempts) {
		if a.OK {
			succeeded[a.Message] = a.End
			successes[lineOf(a.Key)] = append(successes[lineOf(a.Key)], a.End)
		}
	}
	for _, times := range successes {
		slices.Sort(times)
	}
	var previous [roundKeys]time.Duration
	for _, r := range rounds {
		for k, m := range r.messages {
			from, to := max(previous[k], r.at, since), succeeded[m]
			longest.behind = max(longest.behind, to-from)
			longest.idle = max(longest.idle, longestGap(successes[lineOf(m.Key)], from, to))
			previous[k] = max(previous[k], to)
		}
	}
	return longest
}

func lineOf(key string) string {
	line, _, _ := strings.Cut(key, "-")
	return line
}

// longestGap returns the longest stretch between from and to that has none of the sorted times.
func longestGap(times []time.Duration, from, to time.Duration) (longest time.Duration) {
	first, _ := slices.BinarySearch(times, from)
	for _, at := range times[first:] {
		if at > to {
			break
		}
		longest, from = max(longest, at-from), at
	}
	return max(longest, to-from)
}
