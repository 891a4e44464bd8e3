package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/Azure/go-amqp"
	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/dustin/go-humanize"

	"github.com/weir/weir/broker/drivers"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/bare"
)

// nativeWorkloads are those of RocketMQ, Pulsar and ActiveMQ.
func nativeWorkloads(url string) ([]workload, func(), error) {
	b, err := drivers.Open(url)
	if err != nil {
		return nil, nil, err
	}
	prefix, topics := testkit.Name(), map[data]string{}
	prepare := func(t *trial) error {
		t.URL = url
		t.Topic = topics[t.data]
		if t.Contender == useSleepers || t.Topic != "" && b.Traits().Log { // a log can be read again
			return nil
		}
		t.Topic = cmp.Or(t.Topic, fmt.Sprint(prefix, "-", len(topics)))
		topics[t.data] = t.Topic
		return t.fill(url, t.Topic)
	}
	client := map[string]string{"rocketmq": useRocketMQ, "pulsar": usePulsar, "activemq": useAMQP10}[b.Traits().Name]
	empty := func(d data) workload {
		return workload{fmt.Sprintf("%s, empty handler, with %s B", brokerName(url), humanize.Comma(int64(d.Size))), []trial{
			{Name: "bare " + client, Contender: client, data: d}, {Name: "weir", Contender: useWeir, data: d, Ranked: true},
		}, prepare}
	}
	const workers = 256
	small := data{Messages: 100_000, Size: valueSize}
	slow := workload{brokerName(url) + ", 10 ms handler", []trial{
		{Name: "256 goroutines that only sleep", Contender: useSleepers, data: small, Concurrency: workers, Sleep: sleep, Ceiling: true},
		{Name: "bare " + client + ", empty handler", Contender: client, data: small, Ceiling: true},
		{Name: "weir, Concurrency 256", Contender: useWeir, data: small, Concurrency: workers, Sleep: sleep},
	}, prepare}
	return []workload{empty(small), empty(data{Messages: 20_000, Size: 10 * valueSize}), slow}, func() {
		for _, topic := range topics {
			_ = b.(ops.Remover).Remove(context.Background(), topic, topic) // Classic cannot
		}
		_ = b.Close()
	}, nil
}

// runAMQP10 accepts each message by itself, which is all that the client offers.
func runAMQP10(ctx context.Context, m *meter) error {
	conn, err := amqp.Dial(ctx, strings.Replace(m.URL, "activemq", "amqp", 1), &amqp.ConnOptions{SASLType: amqp.SASLTypeAnonymous()})
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	session, err := conn.NewSession(ctx, nil)
	if err != nil {
		return err
	}
	r, err := session.NewReceiver(ctx, m.Topic, &amqp.ReceiverOptions{Credit: 1000, SourceCapabilities: []string{"queue"}})
	for err == nil && ctx.Err() == nil {
		var msg *amqp.Message
		if msg, err = r.Receive(ctx, nil); err == nil {
			m.handle(msg.GetData())
			err = r.AcceptMessage(context.Background(), msg)
		}
	}
	if err != nil {
		return err
	}
	return r.Close(context.Background())
}

// runPulsar has the client's defaults, under which acknowledgements are grouped and not confirmed.
func runPulsar(ctx context.Context, m *meter) error {
	client, err := bare.Pulsar(m.URL)
	if err != nil {
		return err
	}
	defer client.Close()
	c, err := client.Subscribe(pulsar.ConsumerOptions{Topic: m.Topic, SubscriptionName: testkit.Name(), SubscriptionInitialPosition: pulsar.SubscriptionPositionEarliest})
	for err == nil && ctx.Err() == nil {
		var msg pulsar.Message
		if msg, err = c.Receive(ctx); err == nil {
			m.handle(msg.Payload())
			err = c.Ack(msg)
		}
	}
	return err
}

// runRocketMQ is the push consumer that keeps each queue's order.
func runRocketMQ(ctx context.Context, m *meter) error {
	names, login, err := bare.RocketMQ(m.URL)
	if err != nil {
		return err
	}
	c, err := rocketmq.NewPushConsumer(consumer.WithNameServer(names), consumer.WithCredentials(login), consumer.WithGroupName(testkit.Name()),
		consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset), consumer.WithConsumerOrder(true), consumer.WithConsumeMessageBatchMaxSize(32))
	if err != nil {
		return err
	}
	err = c.Subscribe(m.Topic, consumer.MessageSelector{}, func(_ context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		for _, msg := range msgs {
			m.handle(msg.Body)
		}
		return consumer.ConsumeSuccess, nil
	})
	if err = errors.Join(err, c.Start()); err != nil {
		return err
	}
	<-ctx.Done()
	return c.Shutdown()
}
