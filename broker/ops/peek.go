package ops

import (
	"context"

	"github.com/weir/weir/broker"
)

// A Peeker is a Broker whose messages can be read without consuming them.
type Peeker interface {
	// Peek calls each with the last n messages of each partition, or on a queue with the first n that wait. They
	// are in the broker's order, and the caller's to keep. Peek moves no position and creates nothing, and returns
	// ErrNoDestination for a topic that does not exist. n is from 1 to MaxPeek.
	Peek(ctx context.Context, topic string, n int, each func(partition []broker.Message)) error
}

// MaxPeek is the most messages that Peek reads of one partition.
const MaxPeek = 1000
