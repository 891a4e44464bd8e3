package rabbitmq

import (
	"context"
	"errors"
	"strconv"

	"github.com/weir/weir/broker"
)

// replayRoutes decide where the replays of one reading go: to a retry queue where that will be read, and otherwise to the
// queue itself. Each decision holds for the whole reading, since replays that went both ways would change their order.
type replayRoutes struct {
	broker *Broker

	// retryQueues has, for each queue or shard, its retry queue, or "" if that is not to be used.
	retryQueues map[string]string

	// unplaced has the sharded topics of which a letter did not say its shard. Only the broker can find that.
	unplaced map[string]bool
}

func newReplayRoutes(b *Broker) replayRoutes {
	return replayRoutes{broker: b, retryQueues: map[string]string{}, unplaced: map[string]bool{}}
}

// next returns where the first of a topic's messages goes, and how many in a row go there.
func (r replayRoutes) next(ctx context.Context, topic string, msgs []broker.Message) (to string, n int, err error) {
	for ; n < len(msgs); n++ {
		destination, err := r.destinationOf(ctx, topic, &msgs[n])
		if err != nil {
			return "", 0, err
		}
		if n > 0 && destination != to {
			break
		}
		to = destination
	}
	return to, n, nil
}

func (r replayRoutes) destinationOf(ctx context.Context, topic string, m *broker.Message) (string, error) {
	queue := topic
	text, _ := m.Header(shardHeader)
	shard, err := strconv.Atoi(string(text))
	switch {
	case err != nil:
		r.unplaced[topic] = true
	case !r.unplaced[topic]:
		queue = r.broker.names.shard(topic, shard)
	}
	retry, known := r.retryQueues[queue]
	if !known {
		if retry, err = r.findRetryQueue(ctx, queue); err != nil {
			return "", err
		}
		r.retryQueues[queue] = retry
	}
	if retry == "" {
		return topic, nil
	}
	return retry, nil
}

// findRetryQueue returns "" if a queue has no retry queue that this user may see, or if its consumers do not read that. They
// are then other programs, older members, or members without the permission.
func (r replayRoutes) findRetryQueue(ctx context.Context, queue string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	name := r.broker.names.helper(queue, broker.RoleRetry)
	// A member reads the retry queue for all the time that it reads the queue, so the queue is counted first.
	var source, retry counts
	exists, err := r.broker.isVisible(ctx, name)
	if exists {
		source, err = r.broker.countUntilAnswered(ctx, queue)
	}
	if exists && err == nil {
		retry, err = r.broker.countUntilAnswered(ctx, name)
	}
	if errors.Is(err, broker.ErrNoDestination) || errors.Is(err, broker.ErrDenied) {
		return "", nil
	}
	if err != nil || !exists || source.consumers > 0 && retry.consumers == 0 {
		return "", err
	}
	return name, nil
}
