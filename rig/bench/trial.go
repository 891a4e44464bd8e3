package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir"
	"github.com/weir/weir/admin"
	"github.com/weir/weir/broker/drivers"
	"github.com/weir/weir/internal/verify/testkit"
)

// The contenders.
const (
	useWeir          = "weir"
	useFranz         = "franz-go"
	useFranzFiltered = "franz-go, filtered"
	useFranzDecoding = "franz-go, decoding"
	useFranzFeature  = "franz-go, with a feature"
	useFranzPosting  = "franz-go, posting"
	useFranzPiping   = "franz-go, piping"
	useDLQ           = "weir dlq"
	useCopy          = "copy"
	useSarama        = "sarama"
	useKafkaGo       = "kafka-go"
	useWatermill     = "watermill-kafka"
	useJava          = "parallel-consumer"
	useAMQP          = "amqp091"
	useWatermillAMQP = "watermill-amqp"
	useAMQP10        = "go-amqp"
	usePulsar        = "pulsar-client-go"
	useRocketMQ      = "rocketmq-client-go"
	useSleepers      = "sleepers"
	useHottest       = "hottest"
	useCommand       = "weir run"
	usePythonAlone   = "python, alone"
	usePython        = "python"
	useHTTP          = "net/http"
	usePlainSQL      = "sql"
	useInbox         = "inbox"
	useBatchInbox    = "batch inbox"
)

var contenders = map[string]func(context.Context, *meter) error{
	useWeir: runWeir, useSleepers: runSleepers, useHottest: runHottest, usePlainSQL: runPlainSQL, useInbox: runInbox,
	useFranz: runFranz, useSarama: runSarama, useKafkaGo: runKafkaGo, useWatermill: runWatermill, useAMQP: runAMQP, useWatermillAMQP: runWatermillAMQP,
	useAMQP10: runAMQP10, usePulsar: runPulsar, useRocketMQ: runRocketMQ, useHTTP: runHTTP, useFranzPosting: runFranzPosting,
	useFranzFiltered: runFranzFiltered, useFranzDecoding: runFranzDecoding, useBatchInbox: runBatchInbox, useFranzFeature: runFranzFeature,
}

// A trial is one contender on one workload.
type trial struct {
	data
	Name        string
	Contender   string
	URL, Topic  string
	Service     string   // the URL of the handler, which then has the meter
	Args        []string // more flags of "weir run"
	Env         []string // more variables for "weir run"
	Source      string   // the topic whose dead letters are in Topic
	Feature     feature
	Script      string // a Python handler, unless it is FastAPI
	Filter      bool   // only half of the messages are handled
	Sample      int    // time only so many, for a contender that is slow
	Concurrency int
	Connections int
	HeapMB      int // of a Java contender
	Sleep       time.Duration
	Tail        bool // one call in a hundred is slow
	Idle        bool // publish the messages one at a time, and time each
	Unordered   bool // it does not promise key order
	Headers     bool // send as many as weir does
	InRuns      bool // acknowledge several messages at once
	Buffer      bool // keep the buffer full
	Ranked      bool // the manual compares it with its workload's first trial, which is its floor
	Ceiling     bool // the others cannot be faster
}

type result struct {
	Rate, Allocs, PeakMB float64
	CPU                  float64 // nanoseconds for each message
	P50, P99             float64 // nanoseconds, with Idle
	Disorder             bool

	// These are of a process at rest.
	Cores       float64
	Descriptors int

	// These are of one of the soak's promises.
	Evidence string
	Held     bool
}

func runChild(spec string) error {
	ctx, stop := context.WithTimeout(context.Background(), 5*time.Minute)
	defer stop()
	var t trial
	if err := json.Unmarshal([]byte(spec), &t); err != nil {
		return err
	}
	if *profile != "" && t.Contender == useWeir {
		file, err := os.Create(*profile)
		if err == nil {
			err = pprof.StartCPUProfile(file)
		}
		if err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}

	m, run := newMeter(t, stop), contenders[t.Contender]
	if t.Idle {
		run = withTrickle(run)
	}
	if err := run(ctx, m); err != nil {
		return err
	}
	if err := m.verdict(); err != nil {
		return err
	}

	var usage syscall.Rusage
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	peak, err := peakMB(os.Getpid())
	if err := errors.Join(err, syscall.Getrusage(syscall.RUSAGE_SELF, &usage)); err != nil {
		return err
	}
	n := float64(t.timed())
	r := result{
		Rate: n / m.end.Sub(m.start).Seconds(), Allocs: float64(memory.Mallocs) / n, PeakMB: peak,
		CPU: float64(usage.Utime.Nano()+usage.Stime.Nano()) / n, Disorder: m.disorder.Load(),
	}
	if t.Idle {
		slices.Sort(m.latencies)
		r.P50 = float64(m.latencies[len(m.latencies)/2])
		r.P99 = float64(m.latencies[len(m.latencies)*99/100])
	}
	return json.NewEncoder(os.Stdout).Encode(r)
}

// peakMB asks Linux. The figure from getrusage includes the parent's memory.
func peakMB(pid int) (float64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0, err
	}
	kib, err := strconv.ParseFloat(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]), 64)
	return kib * 1024 / 1e6, err
}

func runWeir(ctx context.Context, m *meter) error {
	b, err := drivers.Open(m.URL)
	if err != nil {
		return err
	}
	cfg := weir.Config{
		Broker: b, Topics: []string{m.Topic}, Group: testkit.Name(), DeadLetter: b.Traits().Join(m.Topic, "dlq"), Concurrency: m.Concurrency,
		Logger: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError})),
		Handler: func(_ context.Context, msg *weir.Message) error {
			m.handle(msg.Value)
			return nil
		},
	}
	if b.Traits().Name == "rabbitmq" {
		cfg.Key = weir.HeaderField("weir-key")
	}
	if cfg.Filter, err = m.filter(); err != nil {
		return err
	}
	if cfg.Decoder, err = m.Format.decoder(); err != nil {
		return err
	}
	if m.Buffer {
		// With a few dozen lanes and a worker for each, weir reads ahead as far as it may.
		cfg.Key = func(msg *weir.Message) ([]byte, error) { return msg.Key[len(msg.Key)-1:], nil }
	}
	if err := m.turnOn(&cfg); err != nil {
		return err
	}
	c, err := newConsumer(cfg)
	if err != nil {
		return err
	}
	return errors.Join(c.Run(ctx), b.Close())
}

// newConsumer returns a Consumer with its metrics on, as users run it.
func newConsumer(cfg weir.Config) (*weir.Consumer, error) {
	metrics := admin.NewMetrics()
	cfg.OnAttempt = metrics.Observe
	c, err := weir.New(cfg)
	if err != nil {
		return nil, err
	}
	return c, metrics.Register(prometheus.NewRegistry(), c)
}

// runSleepers is the most that the machine's timers allow: goroutines that only sleep.
func runSleepers(ctx context.Context, m *meter) error {
	var taken atomic.Uint32
	var wg sync.WaitGroup
	m.start = time.Now()
	for range m.Concurrency {
		wg.Go(func() {
			for n := taken.Add(1); int(n) <= m.Messages; n = taken.Add(1) {
				time.Sleep(m.delay(n - 1))
			}
		})
	}
	wg.Wait()
	m.end = time.Now()
	return ctx.Err()
}

// runHottest is the most that key order allows: one goroutine that sleeps for each message of the hottest key.
func runHottest(ctx context.Context, m *meter) error {
	counts, keyOf := make([]int, m.keys()), m.keyOf()
	for i := range m.Messages {
		counts[keyOf(i)]++
	}
	m.start = time.Now()
	for range slices.Max(counts) {
		time.Sleep(m.Sleep)
	}
	m.end = time.Now()
	return ctx.Err()
}
