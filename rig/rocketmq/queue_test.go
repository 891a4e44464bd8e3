package rocketmq_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/drivers"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/bare"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/scenario"
)

func server(t *testing.T) (primitive.NamesrvAddr, primitive.Credentials) {
	names, login, err := bare.RocketMQ(harness.URL())
	testkit.Must(t, err)
	return names, login
}

func sendFromGo(tp *scenario.Topic, msgs ...*primitive.Message) {
	names, login := server(tp.T)
	p, err := rocketmq.NewProducer(producer.WithNameServer(names), producer.WithCredentials(login), producer.WithInstanceName(testkit.Name()),
		producer.WithQueueSelector(producer.NewHashQueueSelector()), producer.WithSendMsgTimeout(time.Minute))
	testkit.Must(tp.T, err, p.Start())
	for _, m := range msgs {
		_, err := p.SendSync(tp.T.Context(), m)
		testkit.Must(tp.T, err)
	}
	testkit.Must(tp.T, p.Shutdown())
}

func position(tp *scenario.Topic) int64 {
	s, err := tp.Broker.(ops.GroupDescriber).DescribeGroup(tp.T.Context(), tp.Name, []string{tp.Name})
	testkit.Must(tp.T, err)
	return s.Parts[0].Position
}

func TestKeysAndLargeBodiesFromJavaAndGo(t *testing.T) {
	t.Parallel()
	tp := scenario.NewTopic(t, 5)
	large := strings.Repeat("compressed ", 1000)
	sendFromGo(tp, primitive.NewMessage(tp.Name, []byte(large)).WithShardingKey("go").WithTag("paid").WithKeys([]string{"order-7"}))
	harness.Run(t, "jäva\t"+large+"\n", "env", "JAVA_TOOL_OPTIONS=-Dfile.encoding=UTF-8", harness.Own(t, "RIG_CONTROL"), "produce", tp.Name)
	first, again := tp.FailAndReplay(2)
	for _, key := range []string{"go", "jäva"} {
		testkit.Equal(t, "body", string(again[key].Value), large)
		testkit.Equal(t, "id, place and properties", fmt.Sprint(again[key].ID, again[key].Partition, again[key].Properties), fmt.Sprint(first[key].ID, first[key].Partition, first[key].Properties))
	}
	tag, _ := again["go"].Property("tags")
	testkit.Equal(t, "tag", string(tag), "paid")

	var inbox testkit.Inbox
	tp.Publish(testkit.Event("jäva", 0))
	testkit.Start(t, tp.Config(inbox.Handle))
	testkit.Equal(t, "weir publishes a key where Java does", inbox.Await(t, 1)[0].Partition, first["jäva"].Partition)
}

func TestTagsFilter(t *testing.T) {
	t.Parallel()
	tp := scenario.NewTopic(t, 1).Via(harness.URL() + "?tags=Aa||shipped")
	// "BB" has the hash of "Aa".
	for seq, tag := range []string{"Aa", "BB", "other", "", "shipped", "other"} {
		m := testkit.Event("a", seq)
		m.Properties = []broker.Header{{Name: "tags", Value: []byte(tag)}}
		tp.Publish(m)
	}
	var inbox testkit.Inbox
	testkit.Start(t, tp.Config(inbox.Handle))
	testkit.Wait(t, "the offset to pass them all", func() bool { return position(tp) == 6 })
	testkit.Equal(t, "handled", testkit.Names(inbox.Messages()), "a#0 a#4")
}

func TestTheOffsetWaitsForARefusedDeadLetter(t *testing.T) {
	t.Parallel()
	tp := scenario.NewTopic(t, 1)
	cfg := tp.Config(func(_ context.Context, m *weir.Message) error {
		if string(m.Key) == "bad" {
			return weir.Permanent(errors.New("no"))
		}
		return nil
	})
	cfg.DeadLetter = tp.Name + "-dlq"
	permit := func(perm string) {
		harness.Control(t, "admin", "updateTopic", "-b", "127.0.0.1:10911", "-t", cfg.DeadLetter, "-r", "1", "-w", "1", "-p", perm)
	}
	permit("4")
	tp.Publish(testkit.Event("good", 0), testkit.Event("bad", 0), testkit.Event("good", 1))
	m := testkit.Start(t, cfg)
	testkit.Wait(t, "a refusal", func() bool { return m.Log.Has("cannot store a dead letter") && m.Count(weir.OutcomeDone) == 2 })
	m.Stop()
	testkit.Equal(t, "position", position(tp), 1)

	permit("6")
	m = testkit.Start(t, cfg)
	testkit.Wait(t, "the offset to pass", func() bool { return position(tp) == 3 })
	testkit.Equal(t, "dead letters and repeats", fmt.Sprint(m.DeadLetters(), m.Count(weir.OutcomeDone)), "1 0")
}

func TestARetryKeepsItsTurn(t *testing.T) {
	t.Parallel()
	tp := scenario.NewTopic(t, 1)
	tp.Publish(testkit.Event("a", 1), testkit.Event("b", 2))
	var inbox testkit.Inbox
	cfg := tp.Config(func(ctx context.Context, m *weir.Message) error {
		_ = inbox.Handle(ctx, m)
		if string(m.Key) == "a" && m.Attempt <= 2 {
			return errors.New("not yet")
		}
		return nil
	})
	cfg.Order = weir.OrderPartition
	cfg.Backoff = time.Millisecond
	testkit.Start(t, cfg)
	testkit.Equal(t, "attempts", testkit.Names(inbox.Await(t, 4)), "a#1 a#1 a#1 b#2")
}

func TestManyRetriesFillNoBuffer(t *testing.T) {
	t.Parallel()
	tp := scenario.NewTopic(t, 1)
	tp.Publish(testkit.Event("again", 0))
	var tries atomic.Int32
	var repaired atomic.Bool
	cfg := tp.Config(func(_ context.Context, m *weir.Message) error {
		if string(m.Key) == "again" && !repaired.Load() {
			tries.Add(1)
			return weir.Postpone(time.Millisecond)
		}
		return nil
	})
	cfg.MaxBufferedMessages = 100
	cfg.Backoff = time.Microsecond
	m := testkit.Start(t, cfg)
	sent := int64(1)
	testkit.Wait(t, "2,000 retries, among other messages", func() bool {
		tp.Publish(testkit.Event("other", int(sent)))
		sent++
		return tries.Load() > 2000
	})
	testkit.Wait(t, "the others", func() bool { return m.Count(weir.OutcomeDone) == int(sent)-1 && m.Sum().Buffered == 1 })
	repaired.Store(true)
	testkit.Wait(t, "the offset to pass", func() bool { return position(tp) == sent })
}

func TestOnlyNamedHostsAreContacted(t *testing.T) {
	t.Parallel()
	names, _ := server(t)
	var contacted sync.Map
	b, err := drivers.OpenWith(harness.URL(), drivers.Options{Dialer: func(ctx context.Context, network, address string) (net.Conn, error) {
		contacted.Store(address, true)
		return new(net.Dialer).DialContext(ctx, network, address)
	}})
	testkit.Must(t, err)
	tp := scenario.NewTopic(t, 1)
	tp.Broker = b
	tp.Publish(testkit.Event("a", 0))
	tp.FailAndReplay(1)
	testkit.Must(t, b.Close())
	for address := range contacted.Range {
		if address != names[0] && address != "127.0.0.1:10911" {
			t.Errorf("it contacted %s", address)
		}
	}
}

func TestAnotherProgramInTheGroupIsWaitedFor(t *testing.T) {
	t.Parallel()
	tp := scenario.NewTopic(t, 1)
	names, login := server(t)
	other, err := rocketmq.NewPushConsumer(consumer.WithNameServer(names), consumer.WithCredentials(login), consumer.WithGroupName(tp.Name), consumer.WithInstance(tp.Name))
	testkit.Must(t, err)
	testkit.Must(t, other.Subscribe(tp.Name, consumer.MessageSelector{}, func(context.Context, ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		return consumer.ConsumeSuccess, nil
	}), other.Start())
	testkit.Wait(t, "the other program", func() bool {
		s, err := tp.Broker.(ops.GroupDescriber).DescribeGroup(t.Context(), tp.Name, []string{tp.Name})
		return err == nil && len(s.Consumers) == 1
	})
	m := testkit.Start(t, tp.Config(testkit.Succeed))
	testkit.Wait(t, "weir to stand by", func() bool { return m.Log.Has("another program consumes") && m.Ready() == nil })
	testkit.Equal(t, "claims", len(m.Stats().Claims), 0)
	testkit.Must(t, other.Shutdown())
	testkit.Wait(t, "a claim", func() bool { return len(m.Stats().Claims) == 1 })
}
