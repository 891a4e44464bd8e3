package kafka_test

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

const memoryCap = 300_000_000

// compressing returns a producer whose batches can be of any size before they are compressed.
func compressing(t *testing.T, batchBytes int32) *kgo.Client {
	return newClient(t, kgo.ProducerBatchCompression(kgo.ZstdCompression()), kgo.ProducerBatchMaxBytes(batchBytes), kgo.BrokerMaxWriteBytes(1<<30))
}

// padded returns an event whose body ends in so many spaces.
func (tp *topic) padded(partition int32, key string, seq, spaces int) *kgo.Record {
	r := tp.records(partition, key, seq, seq+1)[0]
	r.Value = append(r.Value, bytes.Repeat([]byte(" "), spaces)...)
	return r
}

// awaitUnderCap is testkit.Wait that fails as soon as the process has passed the cap.
func awaitUnderCap(t *testing.T, p *harness.Process, what string, cond func() bool) {
	t.Helper()
	testkit.Wait(t, what, func() bool { return cond() || p.PeakMemory() >= memoryCap })
	peak := p.PeakMemory()
	t.Logf("the peak until %s was %d MB", what, peak/1_000_000)
	if peak >= memoryCap {
		t.FailNow()
	}
}

// Fetches that were sized for messages which do not compress take a thousand of those that follow.
// The test does not run in parallel. A collector that is short of CPU takes what is allocated meanwhile for live, and doubles that too.
func TestMemoryStaysBoundedWhenMessagesCompressBetter(t *testing.T) {
	const partitions, keys = 3, 30
	small := harness.Scaled(20_000, 9000)
	large := harness.Scaled(2000, 600)
	tp := newTopic(t, partitions)
	producer := compressing(t, 1_000_000)
	random := rand.NewChaCha8([32]byte{})
	published := map[string]int{}
	var records []*kgo.Record
	for i := range small + large {
		key := fmt.Sprint("k", i%keys)
		r := tp.padded(int32(i%keys%partitions), key, published[key], 0)
		published[key]++
		if i < small {
			noise := make([]byte, 1000)
			_, _ = random.Read(noise) // it never fails
			r.Headers = []kgo.RecordHeader{{Key: "noise", Value: noise}}
		} else {
			r.Value = append(r.Value, bytes.Repeat([]byte(" "), 900_000)...)
		}
		records = append(records, r)
		if i >= small-1 {
			testkit.Must(t, producer.ProduceSync(t.Context(), records...).FirstErr())
			records = nil
		}
	}

	service := harness.Serve(t, func(context.Context, history.Message) int { return http.StatusOK })
	p := harness.Weir(t, "run", "--topic", tp.name, "--group", tp.name, "--http", service.URL)
	awaitUnderCap(t, p, "every message", func() bool { return service.Done() == small+large })
	p.Stop(t)
	h := history.History{Published: published, Attempts: service.Attempts()}
	testkit.Must(t, h.NoLoss(), h.KeyOrder(), h.NoRepeats())
}

func TestABatchPastTheLimitHoldsOnlyItsPartition(t *testing.T) {
	t.Parallel()
	const before = 300
	tp := newTopic(t, 2)
	tp.produce(tp.records(0, "held", 0, before)...)
	testkit.Must(t, compressing(t, 1<<27).ProduceSync(t.Context(), tp.padded(0, "held", before, 110<<20)).FirstErr())
	tp.produce(tp.records(0, "held", before+1, before+2)...)

	// The partition is paused for want of credit while the client meets the batch.
	service := harness.Serve(t, func(ctx context.Context, _ history.Message) int {
		pause.For(ctx, 5*time.Millisecond)
		return http.StatusOK
	})
	run := []string{"run", "--topic", tp.name, "--group", tp.name, "--http", service.URL}
	p := harness.Weir(t, append(run, "--prefetch", "4")...)
	awaitUnderCap(t, p, "the report", func() bool { return p.Log.Has("partition=0 offset=300 next_offset=301") })
	tp.produce(tp.records(1, "free", 0, 10)...)
	awaitUnderCap(t, p, "the other messages", func() bool { return service.Done() == before+10 })
	p.Stop(t)
	testkit.Equal(t, "the position", tp.committed(0), before)

	p = harness.Weir(t, append(run, "--fetch-max-bytes", "120MiB")...)
	testkit.Wait(t, "the batch, under a higher limit", func() bool { return service.Done() == before+12 })
	p.Stop(t)
	h := history.History{Published: map[string]int{"held": before + 2, "free": 10}, Attempts: service.Attempts()}
	testkit.Must(t, h.NoLoss(), h.KeyOrder(), h.NoRepeats())
}
