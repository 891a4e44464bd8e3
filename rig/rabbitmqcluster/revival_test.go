package rabbitmqcluster_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/scenario"
)

// steadyNode has the leaders and the producers, and is never lost, so no publish fails.
const steadyNode = 3

// A flow is one member of an ordered queue, and a producer that stays a fixed backlog ahead of it.
type flow struct {
	name     string
	backlog  int
	prefetch int
	single   bool // the queue has a single active consumer

	queue    string
	recorder *history.Recorder
	member   *testkit.Member
	rounds   atomic.Int64
	stop     func()
}

const flowKeys = 16

func (f *flow) start(t *testing.T) {
	f.recorder = history.NewRecorder()
	b := harness.Open(t, urlOf(steadyNode))
	ctx, cancel := context.WithCancel(context.Background())
	var producing sync.WaitGroup
	producing.Go(func() {
		for pause.For(ctx, time.Millisecond) {
			if err := f.refill(b); err != nil {
				t.Errorf("%s: %v", f.name, err)
				return
			}
		}
	})
	f.stop = func() {
		cancel()
		producing.Wait()
	}
	t.Cleanup(f.stop)

	testkit.Wait(t, "the backlog", func() bool { return f.sent() >= f.backlog })
	f.member = testkit.Start(t, weir.Config{
		Broker: harness.Open(t, urlOf(1, 2)), Topics: []string{f.queue}, Key: testkit.EventKey, Prefetch: f.prefetch, Concurrency: 8,
		Handler: testkit.Record(f.recorder, func(ctx context.Context, _ *weir.Message) error {
			pause.For(ctx, 4*time.Millisecond)
			return nil
		}),
	})
}

func (f *flow) sent() int { return int(f.rounds.Load()) * flowKeys }

// refill publishes what the backlog lacks, in rounds of one message for each key.
func (f *flow) refill(b broker.Broker) error {
	var msgs []broker.Message
	seq := int(f.rounds.Load())
	for ; seq*flowKeys < f.recorder.Done()+f.backlog; seq++ {
		for k := range flowKeys {
			msgs = append(msgs, testkit.Event(fmt.Sprint("k", k), seq))
		}
	}
	if len(msgs) == 0 {
		return nil
	}
	defer f.rounds.Store(int64(seq))
	return b.Publish(context.Background(), f.queue, msgs)
}

func (f *flow) judge(t *testing.T) {
	f.stop()
	testkit.Wait(t, f.name+" to finish", func() bool { return f.recorder.Done() >= f.sent() })
	f.member.Stop()
	_, published := testkit.Events(flowKeys, int(f.rounds.Load()))
	h := history.History{Published: published, Attempts: f.recorder.Attempts()}
	for _, err := range []error{h.NoLoss(), h.KeyOrder(), h.NoOverlap()} {
		if err != nil {
			t.Errorf("%s: %v", f.name, err)
		}
	}
	t.Logf("%s: %d messages took %d attempts", f.name, f.recorder.Done(), len(h.Attempts))
}

// When a node returns, the queue sends a prefetch to the consumer that was lost with it, and takes that back some
// milliseconds later. A member that takes messages all the time gets newer ones in between.
func TestOrderHoldsWhenALostConsumerIsRevived(t *testing.T) {
	flows := []*flow{
		{name: "a deep backlog", backlog: 12_000, prefetch: 100},
		{name: "a producer that fills a prefetch in a moment", backlog: 400, prefetch: 4},
		{name: "a single active consumer", backlog: 400, prefetch: 16, single: true},
	}
	for _, f := range flows {
		f.queue = declare(t, steadyNode, amqp.Table{"x-queue-type": "quorum", "x-single-active-consumer": f.single})
		f.start(t)
	}
	awaitWork := func(when string) {
		for _, f := range flows {
			goal := f.recorder.Done() + 500
			testkit.Wait(t, f.name+" to go on "+when, func() bool { return f.recorder.Done() >= goal })
		}
	}
	awaitLog := func(text string, times int) {
		for _, f := range flows {
			testkit.Wait(t, f.name+" to log "+text, func() bool { return f.single || f.member.Log.Count(text) >= times })
		}
	}

	awaitWork("at the start")
	for round := 1; round <= harness.Scaled(10, 1); round++ {
		lead(t, steadyNode)
		node := consumingNodes(t, flows[0].queue)[0]
		scenario.Node(t, "kill", node)
		awaitLog("messages pass through the shelf", round)
		awaitWork("without the node")
		if round == 1 {
			testkit.Contains(t, harness.Run(t, "", harness.Binary(), "status", "--queue", flows[0].queue), "active")
		}
		scenario.Node(t, "start", node)
		awaitLog("has dropped the consumer", round)
		awaitWork("after the node's return")
	}
	for _, f := range flows {
		f.judge(t)
	}
}
