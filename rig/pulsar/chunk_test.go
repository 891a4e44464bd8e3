package pulsar_test

import (
	"bytes"
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/scenario"
)

// padded is an event that is larger than the broker's largest entry.
func padded(key string, seq int) broker.Message {
	m := testkit.Event(key, seq)
	m.Value = append(m.Value, bytes.Repeat([]byte(" "), 6_000_000)...)
	return m
}

// The client gives up a message whose chunks have not all come within a minute. The full run outlasts that.
func TestAChunkedMessageOutlastsAnOutage(t *testing.T) {
	t.Parallel()
	tp := scenario.NewTopic(t, 0)
	count := harness.Scaled(20, 4)
	outage := time.Duration(harness.Scaled(70, 0)) * time.Second
	for seq := range count {
		tp.Publish(padded("a", seq))
	}
	var repaired atomic.Bool
	record := history.NewRecorder()
	cfg := tp.Config(testkit.Record(record, func(context.Context, *weir.Message) error {
		if !repaired.Load() {
			return weir.Postpone(100 * time.Millisecond)
		}
		return nil
	}))
	cfg.MaxBufferedBytes = 8_000_000
	m := testkit.Start(t, cfg)
	testkit.Wait(t, "a message", func() bool { return m.Sum().Buffered > 0 })
	began := time.Now()
	testkit.WaitUpTo(t, outage+time.Minute, "the outage to pass", func() bool { return time.Since(began) > outage })
	repaired.Store(true)
	testkit.Wait(t, "every message", func() bool { return record.Done() == count })
	testkit.Wait(t, "every chunk to be acknowledged", func() bool { return lag(tp) == 0 })
	h := history.History{Published: map[string]int{"a": count}, Attempts: record.Attempts()}
	testkit.Must(t, h.NoLoss(), h.KeyOrder())
}

// By default the client puts together at most 100 messages at once, and forgets the oldest.
func TestChunksOfManyProducersInterleave(t *testing.T) {
	t.Parallel()
	const producers = 130
	tp := scenario.NewTopic(t, 0)
	client := goClient(t)
	results := make(chan error, producers)
	start := make(chan struct{})
	for i := range producers {
		p, err := client.CreateProducer(pulsar.ProducerOptions{Topic: tp.Name, DisableBatching: true, EnableChunking: true, ChunkMaxMessageSize: 8})
		testkit.Must(t, err)
		go func() {
			m := event(fmt.Sprint("k", i), 0)
			m.Payload = append(m.Payload, bytes.Repeat([]byte(" "), 500)...)
			<-start
			_, err := p.Send(t.Context(), m)
			results <- err
		}()
	}
	close(start)
	for range producers {
		testkit.Must(t, <-results)
	}
	var inbox testkit.Inbox
	testkit.Start(t, tp.Config(inbox.Handle))
	inbox.Await(t, producers)
	testkit.Wait(t, "every chunk to be acknowledged", func() bool { return lag(tp) == 0 })
}

func TestAChunkedMessageIsReplayedWhole(t *testing.T) {
	t.Parallel()
	tp := scenario.NewTopic(t, 0)
	tp.Publish(padded("a", 0))
	_, again := tp.FailAndReplay(1)
	testkit.Equal(t, "the body is whole", bytes.Equal(again["a"].Value, padded("a", 0).Value), true)
}
