package main

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/drivers"
	"github.com/weir/weir/internal/testkit"
)

const (
	valueSize = 256
	keys      = 10_000
)

// The contenders.
const (
	useWeir     = "weir"
	useFranz    = "franz-go"
	useAMQP     = "amqp091"
	useAMQP10   = "go-amqp"
	usePulsar   = "pulsar-client-go"
	useRocketMQ = "rocketmq-client-go"
	useSleepers = "sleepers"
	usePlainSQL = "sql"
	useInbox    = "inbox"
)

// A trial is one contender on one workload.
type trial struct {
	Name        string
	Contender   string
	URL, Topic  string
	Messages    int
	Concurrency int
	Connections int
	Sleep       time.Duration
	Buffer      bool // keep the buffer full
	Scheduled   bool // do without sprints
	Ceiling     bool // the others cannot be faster
}

type result struct {
	Rate, Allocs, PeakMB float64
	CPU                  float64 // nanoseconds for each message
}

// fill creates a topic of n messages.
func fill(url, topic string, n int) error {
	b, err := drivers.Open(url)
	if err != nil {
		return err
	}
	defer func() { _ = b.Close() }()
	ctx := context.Background()
	if err := b.Ensure(ctx, broker.Destination{Name: topic, Partitions: 3}); err != nil {
		return err
	}
	publish := func(msgs []broker.Message) error { return b.Publish(ctx, topic, msgs) }
	if b.Traits().Name == "kafka" {
		// Decompression would slow every contender alike, and so flatter weir.
		client, err := kgo.NewClient(seeds(url), kgo.DefaultProduceTopic(topic), kgo.ProducerBatchCompression(kgo.NoCompression()))
		if err != nil {
			return err
		}
		defer client.Close()
		publish = func(msgs []broker.Message) error {
			records := make([]*kgo.Record, len(msgs))
			for i, m := range msgs {
				records[i] = kgo.KeySliceRecord(m.Key, m.Value)
			}
			return client.ProduceSync(ctx, records...).FirstErr()
		}
	}
	return generate(n, publish)
}

// generate makes n messages. Each value starts with the number of its key and its
// place among that key's; the rest does not compress.
func generate(n int, publish func([]broker.Message) error) error {
	noise := rand.NewChaCha8([32]byte{})
	var msgs []broker.Message
	for i := range n {
		value := make([]byte, valueSize)
		_, _ = noise.Read(value)
		binary.BigEndian.PutUint32(value, uint32(i%keys))
		binary.BigEndian.PutUint32(value[4:], uint32(i/keys))
		msgs = append(msgs, broker.Message{Key: fmt.Appendf(nil, "key-%d", i%keys), Value: value})
		if len(msgs) == keys || i == n-1 {
			if err := publish(msgs); err != nil {
				return err
			}
			msgs = nil
		}
	}
	return nil
}

// A meter is every contender's handler. It checks key order and completeness,
// and times the span from the first message to the last.
type meter struct {
	trial
	stop func()

	begin      sync.Once
	start, end time.Time
	next       [keys]uint32
	finished   atomic.Int32 // keys
	disorder   atomic.Bool
}

func (m *meter) handle(value []byte) {
	m.begin.Do(func() { m.start = time.Now() })
	if m.Sleep > 0 {
		time.Sleep(m.Sleep)
	}
	key, seq := binary.BigEndian.Uint32(value), binary.BigEndian.Uint32(value[4:])
	if m.next[key] != seq {
		m.disorder.Store(true)
	}
	if m.next[key]++; int(m.next[key]) == m.Messages/keys && m.finished.Add(1) == keys {
		m.end = time.Now()
		m.stop()
	}
}

func runChild(spec string) error {
	ctx, stop := context.WithTimeout(context.Background(), 5*time.Minute)
	defer stop()
	m := &meter{stop: stop}
	if err := json.Unmarshal([]byte(spec), &m.trial); err != nil {
		return err
	}
	if *profile != "" && m.Contender == useWeir {
		file, err := os.Create(*profile)
		if err == nil {
			err = pprof.StartCPUProfile(file)
		}
		if err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}

	contenders := map[string]func(context.Context, *meter) error{
		useWeir: runWeir, useFranz: runFranz, useAMQP: runAMQP, useSleepers: runSleepers, usePlainSQL: runPlainSQL, useInbox: runInbox,
		useAMQP10: runAMQP10, usePulsar: runPulsar, useRocketMQ: runRocketMQ,
	}
	if err := contenders[m.Contender](ctx, m); err != nil {
		return err
	}
	if m.disorder.Load() || m.end.IsZero() {
		return errors.New("messages were lost, repeated or out of order")
	}

	var usage syscall.Rusage
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	peak, err := peakMB()
	if err := errors.Join(err, syscall.Getrusage(syscall.RUSAGE_SELF, &usage)); err != nil {
		return err
	}
	n := float64(m.Messages)
	return json.NewEncoder(os.Stdout).Encode(result{
		Rate: n / m.end.Sub(m.start).Seconds(), Allocs: float64(memory.Mallocs) / n, PeakMB: peak,
		CPU: float64(usage.Utime.Nano()+usage.Stime.Nano()) / n,
	})
}

// peakMB asks Linux. The figure from getrusage includes the parent's memory.
func peakMB() (float64, error) {
	status, err := os.ReadFile("/proc/self/status")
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
		Logger: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})),
		Handler: func(_ context.Context, msg *weir.Message) error {
			m.handle(msg.Value)
			return nil
		},
	}
	if b.Traits().Name == "rabbitmq" {
		cfg.Key = weir.HeaderField("weir-key")
	}
	if m.Scheduled || m.Buffer {
		cfg.OnAttempt = func(weir.Attempt) {}
	}
	if m.Buffer {
		// With a few dozen lanes and a worker for each, weir reads ahead as far as it may.
		cfg.Key = func(msg *weir.Message) ([]byte, error) { return msg.Key[len(msg.Key)-1:], nil }
	}
	c, err := weir.New(cfg)
	if err != nil {
		return err
	}
	return errors.Join(c.Run(ctx), b.Close())
}

// runSleepers is the most that the machine's timers allow: goroutines that only sleep.
func runSleepers(ctx context.Context, m *meter) error {
	var taken atomic.Int64
	var wg sync.WaitGroup
	m.start = time.Now()
	for range m.Concurrency {
		wg.Go(func() {
			for taken.Add(1) <= int64(m.Messages) {
				time.Sleep(m.Sleep)
			}
		})
	}
	wg.Wait()
	m.end = time.Now()
	return ctx.Err()
}
