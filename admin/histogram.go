package admin

import (
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir"
)

// maxBounds is the most bounds that a histogram has.
const maxBounds = 17

// A histogram describes a metric with buckets.
type histogram struct {
	desc   *prometheus.Desc
	bounds []float64
}

func newHistogram(name, help string, bounds ...float64) *histogram {
	return &histogram{prometheus.NewDesc(name, help, []string{"topic"}, nil), bounds}
}

var (
	handlerBounds = []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 300}

	handlerTime = newHistogram("weir_handler_duration_seconds", "How long the handler ran, for each attempt at a message.", handlerBounds...)
	endToEnd    = newHistogram("weir_end_to_end_duration_seconds", "Time from a message's timestamp until it was done.",
		.005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600, 21600)
	batchSize = newHistogram("weir_batch_size_messages", "How many messages each batch had.", 1, 2, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10000)
	batchTime = newHistogram("weir_batch_duration_seconds", "How long the handler ran, for each batch.", handlerBounds...)

	histograms = []*histogram{handlerTime, endToEnd, batchSize, batchTime}
)

// counts are the values that one histogram has seen. The bucket after that of its last bound has all larger ones.
type counts struct {
	sum     float64
	buckets [maxBounds + 1]uint64
}

func (c *counts) observe(h *histogram, value float64) {
	i := 0
	for i < len(h.bounds) && value > h.bounds[i] {
		i++
	}
	c.buckets[i]++
	c.sum += value
}

func (c *counts) add(other *counts) {
	c.sum += other.sum
	for i, n := range other.buckets {
		c.buckets[i] += n
	}
}

func (c *counts) metric(h *histogram, topic string) prometheus.Metric {
	cumulative := map[float64]uint64{}
	var total uint64
	for i, bound := range h.bounds {
		total += c.buckets[i]
		cumulative[bound] = total
	}
	total += c.buckets[len(h.bounds)]
	return prometheus.MustNewConstHistogram(h.desc, total, c.sum, cumulative, topic)
}

// series are the histograms of one topic. Workers on different cores count in different shards, which a scrape adds up.
// With Prometheus's own histograms they would write to the same memory six times for each message.
type series struct {
	shards []shard
	dealt  atomic.Uint32

	// local gives a core the shard that it had last time.
	local sync.Pool
}

type shard struct {
	mu sync.Mutex
	tally
}

type tally struct{ handlerTime, endToEnd, batchSize, batchTime counts }

// maxShards bounds the memory of a topic on a large machine.
const maxShards = 16

func newSeries() *series {
	s := &series{shards: make([]shard, min(2*runtime.GOMAXPROCS(0), maxShards))}
	s.local.New = func() any { return &s.shards[s.dealt.Add(1)%uint32(len(s.shards))] }
	return s
}

func (s *series) observe(a *weir.Attempt) {
	took := float64(a.Took) / 1e9
	own := s.local.Get().(*shard)
	own.mu.Lock()
	own.handlerTime.observe(handlerTime, took)
	if a.Outcome == weir.OutcomeDone {
		own.endToEnd.observe(endToEnd, float64(a.Age)/1e9)
	}
	if a.BatchSize > 0 {
		own.batchSize.observe(batchSize, float64(a.BatchSize))
		own.batchTime.observe(batchTime, took)
	}
	own.mu.Unlock()
	s.local.Put(own)
}

// collect sends the histograms. Those of batches appear once there has been one.
func (s *series) collect(topic string, out chan<- prometheus.Metric) {
	var all tally
	for i := range s.shards {
		one := &s.shards[i]
		one.mu.Lock()
		all.handlerTime.add(&one.handlerTime)
		all.endToEnd.add(&one.endToEnd)
		all.batchSize.add(&one.batchSize)
		all.batchTime.add(&one.batchTime)
		one.mu.Unlock()
	}
	out <- all.handlerTime.metric(handlerTime, topic)
	out <- all.endToEnd.metric(endToEnd, topic)
	if all.batchSize.sum > 0 {
		out <- all.batchSize.metric(batchSize, topic)
		out <- all.batchTime.metric(batchTime, topic)
	}
}
