package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/rabbitmq"
	"github.com/weir/weir/internal/base/plain"
)

// publishTimeout limits the wait for one batch's confirms.
const publishTimeout = time.Minute

type publishFlags struct {
	target
	key        weir.Field
	create     bool
	partitions int

	exchange, routingKey string
	headers              []string
}

func publishCommand() *cobra.Command {
	var p publishFlags
	cmd := &cobra.Command{
		Use:   "publish [flags] < FILE",
		Short: "Publish each line of standard input as a message",
		Long: `Publish each line of standard input as a message, in order, and wait for the
broker to confirm them. Blank lines are skipped. A line is at most 16 MiB.

At a line that cannot be published it stops, and says how far it got.`,
		Example:               `  weir publish --broker kafka://localhost:9092 --topic orders --create --key json:order_id < orders.jsonl`,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return errors.New("publish takes no arguments; it reads standard input, as in: weir publish ... < FILE")
			}
			return p.run(cmd)
		},
	}
	flags := cmd.Flags()
	p.addFlags(flags)
	define(flags, &p.key, parseBodyField, "key", "field", "", "json:PATH of each message's key; on RabbitMQ it goes in the header weir-key")
	flags.BoolVar(&p.create, "create", false, "create the topic or queue if it is missing")
	define(flags, &p.partitions, parseCount, "partitions", "N", "", "of a topic that --create makes (default: the broker's)")
	define(flags, &p.exchange, parseText, "exchange", "name", "", "RabbitMQ: publish to this exchange, in place of a queue")
	define(flags, &p.routingKey, parseText, "routing-key", "key", "", "with --exchange (default each message's --key)")
	flags.StringArrayVar(&p.headers, "tag", nil, "`NAME=VALUE` of a header to add to each message; repeatable")
	return cmd
}

func parseBodyField(text string) (weir.Field, error) {
	if !strings.HasPrefix(strings.ToLower(text), "json") {
		return nil, fmt.Errorf("%q is not json:PATH; a line has only a body to take a key from", text)
	}
	return weir.ParseField(text)
}

func (p *publishFlags) run(cmd *cobra.Command) error {
	b, err := p.open()
	if err != nil {
		return err
	}
	defer func() { _ = b.Close() }()
	topic, send, err := p.sender(b)
	if err != nil {
		return err
	}
	if p.partitions > 0 && (!p.create || !b.Traits().Log) {
		return errors.New("--partitions needs --create, and a broker that has partitions")
	}

	ctx, cancel := context.WithCancel(cmd.Context())
	defer cancel()
	if p.create {
		err := withTimeout(ctx, func(ctx context.Context) error {
			return b.Ensure(ctx, broker.Destination{Name: topic, Partitions: p.partitions})
		})
		if err != nil {
			return failed(err)
		}
	}

	count, lastLine, err := publishLines(ctx, send, readLines(ctx, cmd.InOrStdin(), p.key))
	if errors.Is(err, broker.ErrNoDestination) && p.exchange != "" {
		err = fmt.Errorf("exchange %q routes a message to no queue; check its bindings, and the routing key", p.exchange)
	} else if errors.Is(err, broker.ErrNoDestination) {
		err = fmt.Errorf("%w; check the name, or add --create", err)
	}
	if err != nil && count > 0 {
		err = fmt.Errorf("%w\nthe broker has confirmed %s, up to line %d", err, plain.Count(count, "message"), lastLine)
	}
	if err == nil {
		say(cmd.ErrOrStderr(), fmt.Sprintf("published %s to %s", plain.Count(count, "message"), topic))
	}
	return failed(err)
}

type sender func(context.Context, []broker.Message) error

// sender returns where the messages go, and what sends them there.
func (p *publishFlags) sender(b broker.Broker) (name string, send sender, err error) {
	var headers []broker.Header
	for _, text := range p.headers {
		tag, err := parseTag(strings.TrimSpace(text))
		name, value, ok := strings.Cut(tag, "=")
		if err != nil || !ok {
			return "", nil, errors.New("--tag takes NAME=VALUE")
		}
		headers = append(headers, broker.Header{Name: name, Value: []byte(value)})
	}
	amqp, isAMQP := b.(*rabbitmq.Broker)
	switch name = p.exchange; {
	case name == "" && p.routingKey != "":
		return "", nil, errors.New("--routing-key needs --exchange")
	case name == "" && len(p.topics) != 1:
		return "", nil, errors.New("give one --topic or --queue")
	case name == "":
		name = p.topics[0]
	case !isAMQP || p.create:
		return "", nil, errors.New("--exchange is for RabbitMQ, and --create does not make one")
	}
	if err := b.Traits().CheckName(name); err != nil {
		return "", nil, fmt.Errorf("--topic: %w", err)
	}
	return name, func(ctx context.Context, msgs []broker.Message) error {
		for i := range msgs {
			msgs[i].Headers = headers
		}
		if p.exchange == "" {
			return b.Publish(ctx, name, msgs)
		}
		return amqp.PublishTo(ctx, name, func(m *broker.Message) string { return cmp.Or(p.routingKey, string(m.Key)) }, msgs)
	}, nil
}

func withTimeout(ctx context.Context, fn func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, publishTimeout)
	defer cancel()
	err := fn(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("the broker did not answer within %v: %w", publishTimeout, err)
	}
	return err
}

func publishLines(ctx context.Context, send sender, batches <-chan batch) (count, lastLine int, err error) {
	for {
		select {
		case <-ctx.Done():
			return count, lastLine, errors.New("interrupted")
		case next, more := <-batches:
			if !more {
				return count, lastLine, nil
			}
			if len(next.msgs) > 0 {
				if err := withTimeout(ctx, func(ctx context.Context) error { return send(ctx, next.msgs) }); err != nil {
					if !errors.Is(err, broker.ErrNoDestination) {
						err = fmt.Errorf("%w\nlines %d to %d are not confirmed", err, lastLine+1, next.lastLine)
					}
					return count, lastLine, err
				}
				count, lastLine = count+len(next.msgs), next.lastLine
			}
			if next.err != nil {
				return count, lastLine, next.err
			}
		}
	}
}
