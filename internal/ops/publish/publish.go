// Package publish is "weir publish": it turns lines of text into messages, and sends them in order.
package publish

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
)

// callTimeout limits one call to the broker.
const callTimeout = time.Minute

// A SendFunc publishes messages in order, and returns once the broker has confirmed them.
type SendFunc func(context.Context, []broker.Message) error

// Progress says how much of the input the broker has confirmed.
type Progress struct {
	Messages int
	LastLine int // the number of the last message's line, from 1
}

// Lines sends each line of input that is not blank as a message. key, if it is not nil, gives each its key.
// It stops at the first line that cannot be published, and returns how far it got.
func Lines(ctx context.Context, input io.Reader, key weir.Field, send SendFunc) (done Progress, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	batches := readBatches(ctx, input, key)
	for {
		select {
		case <-ctx.Done():
			return done, errors.New("interrupted")
		case b, more := <-batches:
			if !more {
				return done, nil
			}
			if err := sendBatch(ctx, send, b, &done); err != nil {
				return done, err
			}
		}
	}
}

// sendBatch sends a batch's messages and adds them to done. It then returns the error that ended the batch, if one did.
func sendBatch(ctx context.Context, send SendFunc, b batch, done *Progress) error {
	if len(b.msgs) == 0 {
		return b.err
	}
	err := withTimeout(ctx, func(ctx context.Context) error { return send(ctx, b.msgs) })
	if errors.Is(err, broker.ErrNoDestination) {
		return err
	}
	if err != nil {
		return fmt.Errorf("%w\nlines %d to %d are not confirmed", err, done.LastLine+1, b.lastLine)
	}
	done.Messages += len(b.msgs)
	done.LastLine = b.lastLine
	return b.err
}

// Create creates a topic or queue unless it exists.
func Create(ctx context.Context, b broker.Broker, destination broker.Destination) error {
	return withTimeout(ctx, func(ctx context.Context) error { return b.Ensure(ctx, destination) })
}

func withTimeout(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err := call(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("the broker did not answer within %v: %w", callTimeout, err)
	}
	return err
}
