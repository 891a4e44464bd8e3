package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/broker/internal/session"
	"github.com/weir/weir/internal/base/pause"
)

// A quorum queue answers with zero messages and zero consumers when it is empty and unused, and also when its leader is
// absent or slow. So there are several ways to count, and each deals with two zeros differently:
//
//	inspect, count      return them; the caller asks counts.reliable
//	countOrUnanswered   refuses them if they took as long as a false answer does
//	countUntilAnswered  repeats that until the queue answers in time
//	inspectAsConsumer   asks again, since the caller's own consumer must show
//	countReady          checks them with a get, which may take a message

// leaderTimeout is how long a quorum queue waits for its leader's counts.
const leaderTimeout = 250 * time.Millisecond

// counts are a queue's, as a passive declare gives them.
type counts struct {
	ready     int // messages that no consumer has
	consumers int
}

// reliable reports whether the counts are anything but two zeros.
func (c counts) reliable() bool { return c != counts{} }

// inspect returns a queue's counts, without creating it.
func (c *connection) inspect(ch *amqp.Channel, queue string) (found counts, err error) {
	err = c.call(func() error {
		state, err := ch.QueueDeclarePassive(queue, false, false, false, false, nil)
		found = counts{state.Messages, state.Consumers}
		return err
	})
	return found, err
}

// count is inspect on a channel of its own.
func (c *connection) count(queue string) (found counts, err error) {
	err = c.onLongChannel(func(ch *amqp.Channel) error {
		found, err = c.inspect(ch, queue)
		return err
	})
	return found, err
}

// countOrUnanswered is count that returns errUnanswered for two zeros which took as long as a false answer does.
func (c *connection) countOrUnanswered(queue string) (found counts, err error) {
	err = c.onLongChannel(func(ch *amqp.Channel) error {
		asked := time.Now()
		found, err = c.inspect(ch, queue)
		if err == nil && !found.reliable() && time.Since(asked) >= leaderTimeout {
			return unanswered(queue)
		}
		return err
	})
	return found, err
}

// inspectAsConsumer waits for counts that are reliable. The caller must be one of the queue's consumers.
func (c *connection) inspectAsConsumer(ctx context.Context, ch *amqp.Channel, queue string) (counts, error) {
	defer c.deadline()()
	for {
		found, err := c.inspect(ch, queue)
		if err != nil || found.reliable() {
			return found, err
		}
		if !pause.For(ctx, session.MinWait) {
			return found, ctx.Err()
		}
	}
}

// countReady checks two zeros with a get, which goes through the queue's log. If they were false, that
// takes a message, which counts as returned once more, and is back in the queue a moment later.
func (c *connection) countReady(queue string) (ready int, err error) {
	err = c.onChannel(func(ch *amqp.Channel) error {
		found, err := c.inspect(ch, queue)
		ready = found.ready
		if err != nil || found.reliable() {
			return err
		}
		d, got, err := ch.Get(queue, false)
		if got {
			ready = 1 + int(d.MessageCount)
		}
		return err
	})
	return ready, err
}

// isQuorum reports whether a queue is a quorum queue. AMQP cannot ask for a queue's type, so this asks for a consumer
// that only a stream can have. The refusal names the type.
func (c *connection) isQuorum(queue string) (bool, error) {
	err := c.onChannel(func(ch *amqp.Channel) error {
		if err := ch.Qos(1, 0, false); err != nil {
			return err
		}
		_, err := ch.Consume(queue, "", false, false, false, false, amqp.Table{offsetHeader: "next"})
		return err
	})
	if refusal, ok := errors.AsType[*amqp.Error](err); ok && refusal.Code == amqp.PreconditionFailed {
		return strings.HasSuffix(refusal.Reason, "rabbit_quorum_queue"), nil
	}
	return false, err
}

// exists is connection.exists on the publisher's connection.
func (b *Broker) exists(ctx context.Context, queue string) (bool, error) {
	return askAbout(ctx, b, queue, (*connection).exists)
}

// count is connection.count on the publisher's connection.
func (b *Broker) count(ctx context.Context, queue string) (counts, error) {
	return askAbout(ctx, b, queue, (*connection).count)
}

// askAbout puts a question about a queue to the publisher's connection, and returns early if ctx ends.
func askAbout[T bool | counts](ctx context.Context, b *Broker, queue string, question func(*connection, string) (T, error)) (none T, err error) {
	answers := make(chan T, 1)
	err = b.withPublisher(ctx, func(conn *publishConnection) error {
		answer, err := question(conn.connection, queue)
		answers <- answer
		return err
	})
	if err != nil {
		return none, fmt.Errorf("queue %q: %w", queue, classify(err))
	}
	return <-answers, nil
}

// countUntilAnswered asks again while the queue's leader is too slow. It is for callers that may take no message.
func (b *Broker) countUntilAnswered(ctx context.Context, queue string) (counts, error) {
	for {
		found, err := askAbout(ctx, b, queue, (*connection).countOrUnanswered)
		if errors.Is(err, context.DeadlineExceeded) {
			return found, unanswered(queue)
		}
		if !errors.Is(err, errUnanswered) {
			return found, err
		}
	}
}

var errUnanswered = errors.New("does not answer, as when its node is down or it has no leader")

func unanswered(queue string) error { return fmt.Errorf("queue %q %w", queue, errUnanswered) }
