package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir"
	"github.com/weir/weir/broker/kafka"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

// A pipeline is three co-partitioned topics. Step n of an order is on topic n.
type pipeline struct {
	*topic
	topics     []string
	partitions int32
	published  map[string]int
	recorder   *history.Recorder
}

func newPipeline(t *testing.T, partitions int32) *pipeline {
	p := &pipeline{topic: newTopic(t, partitions), partitions: partitions, published: map[string]int{}, recorder: history.NewRecorder()}
	p.topics = []string{p.name, p.name + "-paid", p.name + "-shipped"}
	for _, name := range p.topics[1:] {
		p.create(name, partitions)
	}
	return p
}

// step returns the record of one step of an order.
func (p *pipeline) step(order, step int) *kgo.Record {
	key := fmt.Sprint("o", order)
	p.published[key] = max(p.published[key], step+1)
	r := p.records(int32(order)%p.partitions, key, step, step+1)[0]
	r.Topic = p.topics[step]
	return r
}

// start starts a member that records each attempt of handler.
func (p *pipeline) start(order weir.Order, handler weir.Handler, opts ...kafka.Option) *testkit.Member {
	cfg := p.config(testkit.Record(p.recorder, handler))
	cfg.Broker = openURL(p.t, harness.URL(), opts...)
	cfg.Topics = p.topics
	cfg.Order = order
	return testkit.Start(p.t, cfg)
}

// await returns the history once n messages are done.
func (p *pipeline) await(n int) *history.History {
	p.t.Helper()
	testkit.Wait(p.t, fmt.Sprint(n, " messages"), func() bool { return p.recorder.Done() >= n })
	return &history.History{Published: p.published, Attempts: p.recorder.Attempts()}
}

// command runs weir on the pipeline's group, and waits until its output matches a pattern.
func (p *pipeline) command(pattern string, args ...string) {
	p.t.Helper()
	harness.Weir(p.t, append(args, "--group", p.name, "--topic", strings.Join(p.topics, ","))...).Await(p.t, pattern)
}

// runOrders has 300 orders as a backlog and at least 300 live, while a second member joins and the first leaves.
func runOrders(t *testing.T, order weir.Order, opts ...kafka.Option) *history.History {
	p := newPipeline(t, 6)
	var backlog []*kgo.Record
	for o := range 300 {
		backlog = append(backlog, p.step(o, 0), p.step(o, 1), p.step(o, 2))
	}
	p.produce(backlog...) // most steps of an order have the same timestamp
	handler := func(_ context.Context, m *weir.Message) error {
		if m.Topic == p.topics[0] {
			time.Sleep(20 * time.Millisecond)
		}
		if m.Offset%29 == 0 && m.Attempt == 1 {
			return errors.New("try again")
		}
		return nil
	}

	orders := 300
	liveUntil := func(what string, done func() bool) {
		least := orders + 100
		testkit.Wait(t, what, func() bool {
			for step := range 3 {
				p.produce(p.step(orders, step), p.step(orders+1, step))
			}
			orders += 2
			return orders >= least && done()
		})
	}
	has := func(m *testkit.Member, claims int) func() bool {
		return func() bool { return len(m.Stats().Claims) == claims && m.Count(weir.OutcomeDone) > 0 }
	}
	first := p.start(order, handler, opts...)
	liveUntil("the first member to work", has(first, 18))
	second := p.start(order, handler, opts...)
	liveUntil("the second member to have half", has(second, 9))
	go first.Stop()
	liveUntil("the second member to have all", has(second, 18))
	t.Logf("%d orders", orders)
	return p.await(3 * orders)
}

func TestOrdersOverThreeTopicsAreAppliedInOrder(t *testing.T) {
	t.Parallel()
	for _, assignor := range []kafka.Assignor{kafka.AssignorCooperativeSticky, kafka.AssignorRange} {
		t.Run(string(assignor), func(t *testing.T) {
			t.Parallel()
			h := runOrders(t, weir.OrderKeyAcrossTopics, kafka.WithSettings(kafka.Settings{Assignor: assignor}))
			testkit.Must(t, h.NoLoss(), h.KeyOrder(), h.NoOverlap(), h.NoRepeats())
		})
	}
	t.Run("and not with plain key order", func(t *testing.T) {
		t.Parallel()
		h := runOrders(t, weir.OrderKey)
		testkit.Must(t, h.NoLoss())
		t.Logf("%.100v", h.KeyOrder())
		testkit.Equal(t, "the checker finds a violation", h.KeyOrder() != nil, true)
	})
}

func TestCrashRepeatsAKeysStepsInOrder(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, 2)
	orders := harness.Scaled(20_000, 2000)
	var backlog []*kgo.Record
	for o := range orders {
		backlog = append(backlog, p.step(o, 0), p.step(o, 1), p.step(o, 2))
	}
	p.produce(backlog...)
	service := harness.Serve(t, func(context.Context, history.Message) int {
		time.Sleep(10 * time.Millisecond)
		return http.StatusOK
	})
	run := func() *harness.Process {
		return harness.Weir(t, "run", "--group", p.name, "--topic", strings.Join(p.topics, ","), "--order", "key-across-topics", "--concurrency", "32", "--http", service.URL)
	}
	first := run()
	testkit.Wait(t, "some progress to be saved", func() bool { return p.committed(0) > 0 && service.Done() > orders })
	first.Kill()
	run()
	testkit.Wait(t, "all steps", func() bool { return service.Done() == 3*orders })
	h := history.History{Published: p.published, Attempts: service.Attempts()}
	t.Logf("%d repeats", len(h.Attempts)-3*orders)
	testkit.Must(t, h.NoLoss(), h.KeyOrder())
}

func TestMergeWaitsForAnOpenTransactionAndStatusSaysSo(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, 1)
	producer := newClient(t, kgo.TransactionalID(p.name), kgo.TransactionTimeout(5*time.Minute))
	testkit.Must(t, producer.BeginTransaction(), producer.ProduceSync(t.Context(), p.step(1, 0)).FirstErr())
	p.produce(p.step(1, 1))
	m := p.start(weir.OrderKeyAcrossTopics, testkit.Succeed)
	testkit.Wait(t, "the warning", func() bool { return m.Log.Has("a partition waits for a topic") })
	p.command(`it waits for topic "`+p.name+`", whose partition 0 may have older messages`, "status")
	testkit.Equal(t, "done", p.recorder.Done(), 0)

	// The log now ends in a marker, and then in aborted records and their marker.
	testkit.Must(t, producer.EndTransaction(t.Context(), kgo.TryCommit))
	p.await(2)
	aborted := p.records(0, "aborted", 0, 3)
	testkit.Must(t, producer.BeginTransaction(), producer.ProduceSync(t.Context(), aborted...).FirstErr(), producer.EndTransaction(t.Context(), kgo.TryAbort))
	p.produce(p.step(1, 2))
	h := p.await(3)
	testkit.Must(t, h.NoLoss(), h.KeyOrder())
	testkit.Equal(t, "attempts", len(h.Attempts), 3)
}

func TestMergeDoesNotWaitForRecordsThatAreGone(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, 1)
	shipped := p.topics[2]
	var start, at kadm.Offsets
	at.AddOffset(shipped, 0, 0, -1)
	start.AddOffset(shipped, 0, 1, -1)
	p.produce(&kgo.Record{Topic: shipped, Key: []byte("gone")})
	deleted, err := p.admin.DeleteRecords(t.Context(), start)
	testkit.Must(t, err, deleted.Error(), p.admin.CommitAllOffsets(t.Context(), p.name, at))

	p.produce(p.step(1, 0), p.step(1, 1))
	p.start(weir.OrderKeyAcrossTopics, testkit.Succeed)
	p.await(2)
}

func TestMergeGoesOnWhenOneLogIsShorterThanItsPosition(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, 1)
	for o := range 10 {
		p.produce(p.step(o, 0), p.step(o, 1), p.step(o, 2))
	}
	var at kadm.Offsets
	at.AddOffset(p.topics[1], 0, 1000, -1)
	testkit.Must(t, p.admin.CommitAllOffsets(t.Context(), p.name, at))
	m := p.start(weir.OrderKeyAcrossTopics, testkit.Succeed)
	h := p.await(30)
	testkit.Must(t, h.NoLoss(), h.KeyOrder())
	testkit.Contains(t, m.Log.String(), "log is shorter than it was")
}

func TestReplaysAndParkedKeysKeepOrderAcrossTopics(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, 1)
	var mended atomic.Bool
	handler := func(_ context.Context, m *weir.Message) error {
		switch {
		case mended.Load():
		case string(m.Key) == "o1":
			return weir.Permanent(errors.New("no such customer"))
		case string(m.Key) == "o2" && m.Topic == p.topics[1]:
			return weir.Postpone(time.Hour)
		}
		return nil
	}
	for o := range 20 {
		p.produce(p.step(o, 0), p.step(o, 1), p.step(o, 2))
	}
	m := p.start(weir.OrderKeyAcrossTopics, handler)
	p.await(55)
	testkit.Wait(t, "three dead letters and two parked messages", func() bool {
		return m.Log.Count("dead letter stored") == 3 && m.Sum().ParkedMessages == 2
	})
	m.Stop()

	mended.Store(true)
	before := p.recorder.Now()
	for _, step := range []int{2, 0, 1} {
		harness.Weir(t, "dlq", "replay", "--yes", "--group", p.name, "--topic", p.topics[step]).Await(t, "replayed 1")
	}
	p.start(weir.OrderKeyAcrossTopics, handler)
	p.await(58)
	p.command("of topic .?"+p.topics[1], "keys", "show", "o2")
	p.command("(?i)retr", "keys", "retry", "o2", "--yes")
	p.await(60)
	order := map[string]string{}
	for _, a := range p.recorder.Since(before) {
		order[a.Key] += fmt.Sprint(a.Seq)
	}
	testkit.Equal(t, "after the restart", fmt.Sprint(order), "map[o1:012 o2:12]")
}

func TestTopicsThatGrowOneByOneAreWaitedFor(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, 2)
	grow := func(topics ...string) {
		grown, err := p.admin.UpdatePartitions(t.Context(), 3, topics...)
		testkit.Must(t, err, grown.Error())
	}
	members := []*testkit.Member{p.start(weir.OrderKeyAcrossTopics, testkit.Succeed), p.start(weir.OrderKeyAcrossTopics, testkit.Succeed)}
	for _, m := range members {
		m.WaitReady(t)
	}

	grow(p.topics[1])
	counts := fmt.Sprintf(`%q has 2, %q has 3, %q has 2`, p.topics[0], p.topics[1], p.topics[2])
	for _, m := range members {
		testkit.Wait(t, "the member to wait", func() bool { return strings.Contains(fmt.Sprint(m.Ready()), counts) })
	}
	for o := range 10 {
		p.produce(p.step(o, 0), p.step(o, 1), p.step(o, 2))
	}
	cfg := p.config(nil)
	cfg.Topics = p.topics
	cfg.Order = weir.OrderKeyAcrossTopics
	testkit.Contains(t, testkit.RunError(t, cfg).Error(), counts)
	testkit.Equal(t, "done", p.recorder.Done(), 0)

	grow(p.topics[0], p.topics[2])
	h := p.await(30)
	testkit.Must(t, h.NoLoss(), h.KeyOrder(), h.NoRepeats())
}

func TestPipelineExample(t *testing.T) {
	t.Parallel()
	harness.Own(t, "RIG_CONTROL") // the example has fixed names, so it runs only on the rig's own server
	t.Cleanup(func() {
		for _, prefix := range []string{"created", "paid", "shipped", "fulfilment"} {
			remove(t, prefix)
		}
	})
	registryURL := startRegistry(t)
	example := harness.Root("examples", "pipeline")
	if python(t, example+"/produce.py", hosts(), registryURL).Wait(t) != 0 {
		t.Fatal("the producer has failed")
	}
	service := python(t, example+"/service.py", "0")
	member := harness.Weir(t, "run", "--config", example+"/weir.yaml", "--broker", harness.URL(), "--schema-registry", registryURL,
		"--http", service.Await(t, `listening on (http://\S+)`))
	testkit.Wait(t, "the orders", func() bool { return service.Log.Count("shipped by") == 300 || service.Log.Has("out of turn") })
	member.Stop(t)
	testkit.Contains(t, service.Log.String(), "order-0 of c-7: paid 19.90, shipped by post\n")
	testkit.Equal(t, "steps out of turn", service.Log.Count("out of turn"), 0)
}
