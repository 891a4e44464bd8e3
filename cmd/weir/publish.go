package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
)

// publishTimeout limits the wait for one batch's confirms.
const publishTimeout = time.Minute

type publishFlags struct {
	target
	key        weir.Field
	create     bool
	partitions int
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
	if len(p.topics) != 1 {
		return errors.New("give one --topic or --queue")
	}
	topic := p.topics[0]
	if err := b.Traits().CheckName(topic); err != nil {
		return fmt.Errorf("--topic: %w", err)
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

	count, lastLine, err := publishLines(ctx, b, topic, readLines(ctx, cmd.InOrStdin(), p.key))
	if errors.Is(err, broker.ErrNoDestination) {
		err = fmt.Errorf("%w; check the name, or add --create", err)
	}
	if err != nil && count > 0 {
		err = fmt.Errorf("%w\nthe broker has confirmed %s, up to line %d", err, plural(count, "message"), lastLine)
	}
	if err == nil {
		say(cmd.ErrOrStderr(), fmt.Sprintf("published %s to %s", plural(count, "message"), topic))
	}
	return failed(err)
}

func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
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

func publishLines(ctx context.Context, b broker.Broker, topic string, batches <-chan batch) (count, lastLine int, err error) {
	for {
		select {
		case <-ctx.Done():
			return count, lastLine, errors.New("interrupted")
		case next, more := <-batches:
			if !more {
				return count, lastLine, nil
			}
			if len(next.msgs) > 0 {
				if err := withTimeout(ctx, func(ctx context.Context) error { return b.Publish(ctx, topic, next.msgs) }); err != nil {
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
