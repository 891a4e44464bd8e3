package bare

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	amqp10 "github.com/Azure/go-amqp"
	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kgo"
)

// window is how many messages may await their confirmation, where the client leaves that to its user.
const window = 1000

// Copy moves the n messages of one topic or queue to another with the broker's own client. It acknowledges a
// message once its copy is confirmed. It returns the time from the first message read to the last one confirmed.
func Copy(ctx context.Context, url, from, to string, n int) (time.Duration, error) {
	scheme, _, _ := strings.Cut(url, "://")
	run := map[string]func(context.Context, *copier){
		"kafka": copyKafka, "amqp": copyRabbitMQ, "rocketmq": copyRocketMQ, "pulsar": copyPulsar, "activemq": copyActiveMQ,
	}[scheme]
	if run == nil {
		return 0, fmt.Errorf("there is no bare client for %s://", scheme)
	}
	c := &copier{url: url, from: from, to: to, left: n}
	ctx, c.end = context.WithCancelCause(ctx)
	defer c.end(nil)
	run(ctx, c)
	if cause := context.Cause(ctx); !errors.Is(cause, errCopied) {
		return 0, fmt.Errorf("copying %s to %s: %w", from, to, cause)
	}
	return c.took, nil
}

var errCopied = errors.New("all messages are copied")

// A copier times a copy. It ends the copy's context after the last message, or at the first error.
type copier struct {
	url, from, to string
	end           context.CancelCauseFunc

	mu    sync.Mutex
	left  int
	began time.Time
	took  time.Duration
}

// failed ends the copy if there is an error, and reports whether there is.
func (c *copier) failed(err error) bool {
	if err != nil {
		c.end(err)
	}
	return err != nil
}

// received starts the clock at the first message.
func (c *copier) received() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.began.IsZero() {
		c.began = time.Now()
	}
}

// confirmed counts n copies, unless they failed.
func (c *copier) confirmed(n int, err error) {
	if c.failed(err) {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.left -= n
	if c.left <= 0 && c.took == 0 {
		c.took = time.Since(c.began)
		c.end(errCopied)
	}
}

// pipeline calls send until the copy ends. Each call returns a function that awaits its confirmation, and those run in order.
func (c *copier) pipeline(ctx context.Context, send func() (await func() error, err error)) {
	pending := make(chan func() error, window)
	var confirming sync.WaitGroup
	confirming.Go(func() {
		for await := range pending {
			c.confirmed(1, await())
		}
	})
	for ctx.Err() == nil {
		if await, err := send(); !c.failed(err) {
			pending <- await
		}
	}
	close(pending)
	confirming.Wait()
}

// copyKafka reads with no group, so it has nothing to commit.
func copyKafka(ctx context.Context, c *copier) {
	hosts := strings.Trim(strings.TrimPrefix(c.url, "kafka://"), "/")
	client, err := kgo.NewClient(kgo.SeedBrokers(strings.Split(hosts, ",")...), kgo.ConsumeTopics(c.from))
	if c.failed(err) {
		return
	}
	defer client.Close()
	for ctx.Err() == nil {
		fetches := client.PollFetches(ctx)
		if c.failed(fetches.Err()) {
			return
		}
		for r := range fetches.RecordsAll() {
			c.received()
			copied := &kgo.Record{Topic: c.to, Key: r.Key, Value: r.Value, Headers: r.Headers}
			client.Produce(ctx, copied, func(_ *kgo.Record, err error) { c.confirmed(1, err) })
		}
	}
}

func copyRabbitMQ(ctx context.Context, c *copier) {
	conn, err := amqp.Dial(c.url)
	if c.failed(err) {
		return
	}
	defer func() { _ = conn.Close() }()
	in, inErr := conn.Channel()
	out, outErr := conn.Channel()
	if c.failed(errors.Join(inErr, outErr)) || c.failed(errors.Join(in.Qos(window, 0, false), out.Confirm(false))) {
		return
	}
	deliveries, err := in.ConsumeWithContext(ctx, c.from, "", false, false, false, false, nil)
	if c.failed(err) {
		return
	}
	c.pipeline(ctx, func() (func() error, error) {
		d, ok := <-deliveries
		if !ok {
			return nil, amqp.ErrClosed
		}
		c.received()
		copied := amqp.Publishing{DeliveryMode: amqp.Persistent, MessageId: d.MessageId, Headers: d.Headers, Body: d.Body}
		confirmation, err := out.PublishWithDeferredConfirm("", c.to, false, false, copied)
		return func() error {
			if !confirmation.Wait() {
				return errors.New("the broker refused a copy")
			}
			return d.Ack(false)
		}, err
	})
}

// copyRocketMQ has the push consumer that keeps each queue's order, and sends each of its batches as one.
func copyRocketMQ(ctx context.Context, c *copier) {
	names, login, err := RocketMQ(c.url)
	if c.failed(err) {
		return
	}
	out, err := rocketmq.NewProducer(producer.WithNameServer(names), producer.WithCredentials(login), producer.WithInstanceName(c.to),
		producer.WithSendMsgTimeout(time.Minute))
	if c.failed(err) || c.failed(out.Start()) {
		return
	}
	defer func() { _ = out.Shutdown() }()
	in, err := rocketmq.NewPushConsumer(consumer.WithNameServer(names), consumer.WithCredentials(login), consumer.WithInstance(c.from), consumer.WithGroupName(c.from),
		consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset), consumer.WithConsumerOrder(true), consumer.WithConsumeMessageBatchMaxSize(32))
	if c.failed(err) {
		return
	}
	err = in.Subscribe(c.from, consumer.MessageSelector{}, func(_ context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		c.received()
		var copies []*primitive.Message
		for _, m := range msgs {
			copies = append(copies, primitive.NewMessage(c.to, m.Body).WithShardingKey(m.GetShardingKey()))
		}
		_, err := out.SendSync(ctx, copies...)
		c.confirmed(len(copies), err)
		return consumer.ConsumeSuccess, nil
	})
	if c.failed(err) || c.failed(in.Start()) {
		return
	}
	<-ctx.Done()
	_ = in.Shutdown()
}

func copyPulsar(ctx context.Context, c *copier) {
	client, err := Pulsar(c.url)
	if c.failed(err) {
		return
	}
	defer client.Close()
	out, err := client.CreateProducer(pulsar.ProducerOptions{Topic: c.to})
	if c.failed(err) {
		return
	}
	in, err := client.Subscribe(pulsar.ConsumerOptions{Topic: c.from, SubscriptionName: c.from, SubscriptionInitialPosition: pulsar.SubscriptionPositionEarliest})
	if c.failed(err) {
		return
	}
	c.pipeline(ctx, func() (func() error, error) {
		m, err := in.Receive(ctx)
		if err != nil {
			return nil, err
		}
		c.received()
		sent := make(chan error, 1)
		copied := &pulsar.ProducerMessage{Key: m.Key(), Properties: m.Properties(), Payload: m.Payload()}
		out.SendAsync(ctx, copied, func(_ pulsar.MessageID, _ *pulsar.ProducerMessage, err error) { sent <- err })
		return func() error {
			if err := <-sent; err != nil {
				return err
			}
			return in.Ack(m)
		}, nil
	})
}

func copyActiveMQ(ctx context.Context, c *copier) {
	conn, err := amqp10.Dial(ctx, strings.Replace(c.url, "activemq", "amqp", 1), &amqp10.ConnOptions{SASLType: amqp10.SASLTypeAnonymous()})
	if c.failed(err) {
		return
	}
	defer func() { _ = conn.Close() }()
	session, err := conn.NewSession(ctx, nil)
	if c.failed(err) {
		return
	}
	out, outErr := session.NewSender(ctx, c.to, &amqp10.SenderOptions{TargetCapabilities: []string{"queue"}})
	in, inErr := session.NewReceiver(ctx, c.from, &amqp10.ReceiverOptions{Credit: window, SourceCapabilities: []string{"queue"}})
	if c.failed(errors.Join(outErr, inErr)) {
		return
	}
	c.pipeline(ctx, func() (func() error, error) {
		m, err := in.Receive(ctx, nil)
		if err != nil {
			return nil, err
		}
		c.received()
		copied := &amqp10.Message{Header: &amqp10.MessageHeader{Durable: true}, ApplicationProperties: m.ApplicationProperties, Data: m.Data}
		receipt, err := out.SendWithReceipt(ctx, copied, nil)
		return func() error {
			state, err := receipt.Wait(ctx)
			if err != nil {
				return err
			}
			if _, ok := state.(*amqp10.StateAccepted); !ok {
				return fmt.Errorf("the broker answered a copy with %T", state)
			}
			return in.AcceptMessage(ctx, m)
		}, err
	})
}
