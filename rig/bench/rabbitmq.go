package main

import (
	"context"
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/internal/testkit"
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
		for _, suffix := range []string{"", ".dlq", ".weir.shelf", ".weir.marker"} {
			_, err := ch.QueueDelete(queue+suffix, false, false, false)
			errs = append(errs, err)
		}
		return errors.Join(errs...)
	}
	on := func(kind string) func(*trial) error {
		return func(t *trial) error {
			t.URL, t.Topic, t.Messages = url, queue, 100_000
			if err := remove(); err != nil {
				return err
			}
			if _, err := ch.QueueDeclare(queue, true, false, false, false, amqp.Table{"x-queue-type": kind}); err != nil {
				return err
			}
			return fill(url, queue, t.Messages)
		}
	}

	trials := []trial{
		{Name: "bare amqp091 loop, prefetch 1,000", Contender: useAMQP},
		{Name: "weir", Contender: useWeir},
		{Name: "weir, 10 ms handler, Concurrency 1,024", Contender: useWeir, Concurrency: 1024, Sleep: 10 * time.Millisecond},
	}
	workloads := []workload{{"RabbitMQ classic, empty handler", trials, on("classic")}, {"RabbitMQ quorum, empty handler", trials, on("quorum")}}
	return workloads, func() { _ = errors.Join(remove(), conn.Close()) }, nil
}

// runAMQP acknowledges each message by itself.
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
	if err := ch.Qos(1000, 0, false); err != nil {
		return err
	}
	deliveries, err := ch.ConsumeWithContext(ctx, m.Topic, "", false, false, false, false, nil)
	if err != nil {
		return err
	}
	for d := range deliveries {
		m.handle(d.Body)
		if err := d.Ack(false); err != nil {
			return err
		}
	}
	return nil
}
