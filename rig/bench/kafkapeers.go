package main

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	wkafka "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	kafkago "github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/verify/testkit"
)

// runFranz is a plain poll loop, with the client's defaults.
func runFranz(ctx context.Context, m *meter) error {
	return pollWithFranz(ctx, m, func(r *kgo.Record) { m.handle(r.Value) })
}

func pollWithFranz(ctx context.Context, m *meter, each func(*kgo.Record)) error {
	client, err := kgo.NewClient(seeds(m.URL), kgo.ConsumerGroup(testkit.Name()), kgo.ConsumeTopics(m.Topic))
	if err != nil {
		return err
	}
	defer client.Close()
	for ctx.Err() == nil {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil && !errors.Is(err, context.Canceled) {
			return err
		}
		fetches.EachRecord(each)
	}
	return nil
}

func tuneSarama(cfg *sarama.Config) *sarama.Config {
	cfg.Version = sarama.V3_6_0_0
	cfg.Consumer.Offsets.Initial = sarama.OffsetOldest
	cfg.ChannelBufferSize = 4096
	return cfg
}

// saramaHandler runs on a goroutine for each partition, and marks each message for the next commit.
type saramaHandler struct{ *meter }

func (saramaHandler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (saramaHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (h saramaHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for msg := range claim.Messages() {
		h.handle(msg.Value)
		if h.handled.Load() >= int64(h.goal()) {
			break
		}
		session.MarkMessage(msg, "")
	}
	return nil
}

func runSarama(ctx context.Context, m *meter) error {
	group, err := sarama.NewConsumerGroup(hostsOf(m.URL), testkit.Name(), tuneSarama(sarama.NewConfig()))
	if err != nil {
		return err
	}
	return errors.Join(group.Consume(ctx, []string{m.Topic}, saramaHandler{m}), group.Close())
}

// runKafkaGo commits on a timer, and only what it has handled.
func runKafkaGo(ctx context.Context, m *meter) error {
	r := kafkago.NewReader(kafkago.ReaderConfig{
		Brokers: hostsOf(m.URL), GroupID: testkit.Name(), Topic: m.Topic, MaxBytes: 10e6, MaxWait: time.Second / 2, QueueCapacity: 4096, CommitInterval: time.Second,
	})
	for ctx.Err() == nil {
		msg, err := r.FetchMessage(ctx)
		if err == nil {
			m.handle(msg.Value)
			err = r.CommitMessages(ctx, msg)
		}
		if err != nil && ctx.Err() == nil {
			return err
		}
	}
	return r.Close()
}

func runWatermill(ctx context.Context, m *meter) error {
	subscriber, err := wkafka.NewSubscriber(wkafka.SubscriberConfig{
		Brokers: hostsOf(m.URL), ConsumerGroup: testkit.Name(), Unmarshaler: wkafka.DefaultMarshaler{},
		OverwriteSaramaConfig: tuneSarama(wkafka.DefaultSaramaSubscriberConfig()),
	}, watermill.NopLogger{})
	if err != nil {
		return err
	}
	return subscribe(ctx, m, subscriber, 1, partitions)
}

// subscribe reads Watermill's channels itself, which spares it the router's cost. It gives a subscription's next message once the last is acknowledged.
func subscribe(ctx context.Context, m *meter, subscriber message.Subscriber, subscriptions, readers int) error {
	var all []<-chan *message.Message
	for range subscriptions {
		messages, err := subscriber.Subscribe(ctx, m.Topic)
		if err != nil {
			return err
		}
		all = append(all, messages)
	}
	var reading sync.WaitGroup
	for i := range subscriptions * readers {
		reading.Go(func() {
			for msg := range all[i%subscriptions] {
				m.handle(msg.Payload)
				msg.Ack()
			}
		})
	}
	<-ctx.Done()
	err := subscriber.Close()
	reading.Wait()
	return err
}
