package main

import (
	"cmp"
	"context"
	"errors"

	"github.com/ThreeDotsLabs/watermill"
	wamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/internal/verify/testkit"
)

func rabbitWorkloads(url string) ([]workload, func(), error) {
	conn, err := amqp.Dial(url)
	if err != nil {
		return nil, nil, err
	}
	ch, err := conn.Channel()
	if err != nil {
		return nil, nil, err
	}
	queue := testkit.Name()
	remove := func() error {
		var errs []error
		for _, suffix := range []string{"", ".dlq", ".weir.shelf", ".weir.lock.v2"} {
			_, err := ch.QueueDelete(queue+suffix, false, false, false)
			errs = append(errs, err)
		}
		return errors.Join(errs...)
	}
	on := func(kind string) func(*trial) error {
		return func(t *trial) error {
			t.URL = url
			t.Topic = queue
			t.Messages = cmp.Or(t.Messages, 300_000)
			if t.Sleep > 0 {
				t.Messages /= 3
			}
			if err := remove(); err != nil {
				return err
			}
			if _, err := ch.QueueDeclare(queue, true, false, false, false, amqp.Table{"x-queue-type": kind}); err != nil {
				return err
			}
			if t.Idle {
				return nil
			}
			return t.fill(url, queue)
		}
	}

	bare, weir := trial{Name: "bare amqp091 loop, acknowledging each", Contender: useAMQP}, trial{Name: "weir", Contender: useWeir}
	inRuns := trial{Name: "bare amqp091, acknowledging runs", Contender: useAMQP, InRuns: true}
	ranked := trial{Name: "weir", Contender: useWeir, Ranked: true}
	large := func(t trial) trial {
		t.data = data{Messages: 50_000, Size: 10 * valueSize}
		return t
	}
	idle := func(t trial) trial { t.Idle, t.Messages = true, 600; return t }
	var workloads []workload
	for _, kind := range []string{"classic", "quorum"} {
		workloads = append(workloads, workload{"RabbitMQ " + kind + ", empty handler", []trial{
			inRuns, ranked,
		}, on(kind)}, workload{"RabbitMQ " + kind + ", 10 ms handler", []trial{
			{Name: "Watermill, 256 subscriptions", Contender: useWatermillAMQP, Concurrency: workers / 4, Sleep: sleep, Unordered: true},
			{Name: "Watermill, 512 subscriptions", Contender: useWatermillAMQP, Concurrency: workers / 2, Sleep: sleep, Unordered: true},
			{Name: "weir", Contender: useWeir, Concurrency: workers, Sleep: sleep},
		}, on(kind)}, workload{"RabbitMQ " + kind + ", idle queue", []trial{idle(bare), idle(weir)}, on(kind)})
	}
	workloads = append(workloads, workload{quorumEmpty + ", with 2,560 B", []trial{large(inRuns), large(ranked)}, on("quorum")})
	ofLetters, removeLetters := deadLetterWorkloads(url)
	return append(workloads, ofLetters...), func() {
		removeLetters()
		_ = errors.Join(remove(), conn.Close())
	}, nil
}

const prefetch = 1000

func runAMQP(ctx context.Context, m *meter) error {
	conn, err := amqp.Dial(m.URL)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	if err := ch.Qos(prefetch, 0, false); err != nil {
		return err
	}
	deliveries, err := ch.ConsumeWithContext(ctx, m.Topic, "", false, false, false, false, nil)
	if err != nil {
		return err
	}
	for d := range deliveries {
		m.handle(d.Body)
		if m.InRuns && d.DeliveryTag%(prefetch/4) != 0 {
			continue
		}
		if err := d.Ack(m.InRuns); err != nil {
			return err
		}
	}
	return nil
}

// givenQueue leaves the queue as it is.
type givenQueue struct{ *wamqp.DefaultTopologyBuilder }

func (givenQueue) BuildTopology(*amqp.Channel, wamqp.BuildTopologyParams, wamqp.Config, watermill.LoggerAdapter) error {
	return nil
}

// runWatermillAMQP has a subscription for each handler at once, which is Watermill's way to run several.
func runWatermillAMQP(ctx context.Context, m *meter) error {
	cfg := wamqp.NewDurableQueueConfig(m.URL)
	cfg.TopologyBuilder = givenQueue{}
	cfg.Consume.Qos.PrefetchCount = max(prefetch/m.Concurrency, 16)
	subscriber, err := wamqp.NewSubscriber(cfg, watermill.NopLogger{})
	if err != nil {
		return err
	}
	return subscribe(ctx, m, subscriber, m.Concurrency, 1)
}
