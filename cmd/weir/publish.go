package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/rabbitmq"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/config"
	"github.com/weir/weir/internal/ops/publish"
)

type publishFlags struct {
	broker     config.Broker
	key        weir.Field
	create     bool
	partitions int

	exchange, routingKey string
	tags                 []string
}

func publishCommand() *cobra.Command {
	var p publishFlags
	cmd := &cobra.Command{
		Use:   "publish [flags] < FILE",
		Short: "Publish each line of standard input as a message",
		Long: `Publish each line of standard input as a message, in order, and wait for the
broker to confirm them. Blank lines are skipped. A line is at most 16 MiB.

At a line that cannot be published it stops, and says how far it got.`,
		Example: `  weir publish --broker kafka://localhost:9092 --topic orders --create --key json:order_id < orders.jsonl`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return errors.New("publish takes no arguments; it reads standard input, as in: weir publish ... < FILE")
			}
			return p.run(cmd)
		},
	}
	flags := cmd.Flags()
	p.broker.AddFlags(flags)
	p.broker.AddTopicFlag(flags, "`name` of the topic or queue; also --queue")
	config.Define(flags, &p.key, parseBodyField, "key", "field", "", "take each message's key from json:PATH; on RabbitMQ it goes in the header weir-key")
	flags.BoolVar(&p.create, "create", false, "create the topic or queue if it is missing")
	config.Define(flags, &p.partitions, config.ParseCount, "partitions", "N", "", "how many partitions --create gives a new topic (default the broker's)")
	config.Define(flags, &p.exchange, config.ParseText, "exchange", "name", "", "RabbitMQ: publish to this exchange, in place of a queue")
	config.Define(flags, &p.routingKey, config.ParseText, "routing-key", "key", "", "with --exchange: the routing key (default each message's --key)")
	flags.StringArrayVar(&p.tags, "tag", nil, "`NAME=VALUE` of a header to add to each message; repeatable")
	return cmd
}

func parseBodyField(text string) (weir.Field, error) {
	if !strings.HasPrefix(strings.ToLower(text), "json") {
		return nil, fmt.Errorf("%q is not json:PATH; a line has only a body to take a key from", text)
	}
	return weir.ParseField(text)
}

func (p *publishFlags) run(cmd *cobra.Command) error {
	b, err := p.broker.Open()
	if err != nil {
		return err
	}
	defer func() { _ = b.Close() }()
	headers, err := parseTags(p.tags)
	if err != nil {
		return err
	}
	destination, err := p.destination(b)
	if err != nil {
		return err
	}
	if p.partitions > 0 && (!p.create || !b.Traits().Log) {
		return errors.New("--partitions needs --create, and a broker that has partitions")
	}

	if p.create {
		if err := publish.Create(cmd.Context(), b, broker.Destination{Name: destination, Partitions: p.partitions}); err != nil {
			return failed(err)
		}
	}
	done, err := publish.Lines(cmd.Context(), cmd.InOrStdin(), p.key, p.sender(b, destination, headers))
	if err != nil {
		return failed(p.explain(err, done))
	}
	printLine(cmd.ErrOrStderr(), fmt.Sprintf("published %s to %s", plain.Count(done.Messages, "message"), destination))
	return nil
}

func parseTags(tags []string) (headers []broker.Header, err error) {
	for _, text := range tags {
		tag, err := config.ParseHeaderMatch(strings.TrimSpace(text))
		name, value, ok := strings.Cut(tag, "=")
		if err != nil || !ok {
			return nil, errors.New("--tag takes NAME=VALUE")
		}
		headers = append(headers, broker.Header{Name: name, Value: []byte(value)})
	}
	return headers, nil
}

// destination returns the name of the exchange, topic or queue to publish to.
func (p *publishFlags) destination(b broker.Broker) (name string, err error) {
	_, isRabbitMQ := b.(*rabbitmq.Broker)
	switch {
	case p.exchange != "" && (!isRabbitMQ || p.create):
		return "", errors.New("--exchange is for RabbitMQ, and --create does not make one")
	case p.exchange != "":
		name = p.exchange
	case p.routingKey != "":
		return "", errors.New("--routing-key needs --exchange")
	case len(p.broker.Topics) != 1:
		return "", errors.New("give one --topic or --queue")
	default:
		name = p.broker.Topics[0]
	}
	if err := b.Traits().CheckName(name); err != nil {
		return "", fmt.Errorf("--topic: %w", err)
	}
	return name, nil
}

// sender returns the function that adds the headers to messages, and sends them to a checked destination.
func (p *publishFlags) sender(b broker.Broker, destination string, headers []broker.Header) publish.SendFunc {
	return func(ctx context.Context, msgs []broker.Message) error {
		for i := range msgs {
			msgs[i].Headers = headers
		}
		if p.exchange == "" {
			return b.Publish(ctx, destination, msgs)
		}
		routingKey := func(m *broker.Message) string { return cmp.Or(p.routingKey, string(m.Key)) }
		return b.(*rabbitmq.Broker).PublishTo(ctx, destination, routingKey, msgs)
	}
}

// explain adds to an error what to do next, and how much was published before it.
func (p *publishFlags) explain(err error, done publish.Progress) error {
	if errors.Is(err, broker.ErrNoDestination) {
		if p.exchange != "" {
			err = fmt.Errorf("exchange %q routes a message to no queue; check its bindings, and the routing key", p.exchange)
		} else {
			err = fmt.Errorf("%w; check the name, or add --create", err)
		}
	}
	if done.Messages > 0 {
		err = fmt.Errorf("%w\nthe broker has confirmed %s, up to line %d", err, plain.Count(done.Messages, "message"), done.LastLine)
	}
	return err
}
