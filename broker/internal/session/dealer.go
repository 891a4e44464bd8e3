package session

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/weir/weir/broker"
)

// lookInterval is how often a member looks for free shards.
const lookInterval = 400 * time.Millisecond

// ErrTaken is the error of a Hold that another member has beaten to it.
var ErrTaken = errors.New("another member has it")

// A Dealer shares out a log's partitions, where the broker has no group that does.
type Dealer struct {
	Sub   *broker.Subscription
	Sink  broker.Sink
	Topic string

	// Look says of each shard whether it is worth trying to take.
	Look func(ctx context.Context, hand *Hand) (free []bool, err error)

	// Hold is that of a Hand.
	Hold func(ctx context.Context, shard int) error

	mu      sync.Mutex
	trouble error // of the last Hold that failed
	failed  time.Time
}

// Run returns when ctx ends or an error is Final, and all shards have been let go.
func (d *Dealer) Run(ctx context.Context) error {
	dealing, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	hand := &Hand{Hold: func(ctx context.Context, shard int) error {
		err := d.Hold(ctx, shard)
		if IsFinal(err) {
			stop(err)
		} else if err != nil && ctx.Err() == nil && !errors.Is(err, ErrTaken) {
			d.mu.Lock()
			defer d.mu.Unlock()
			d.trouble, d.failed = err, time.Now()
		}
		return err
	}}
	defer hand.Fold()

	err := Keep(dealing, func(err error) { d.Sink.Waiting(d.Topic, err) }, func(ctx context.Context) error {
		free, err := d.Look(ctx, hand)
		if err != nil {
			free = make([]bool, len(hand.shards)) // it can still let go
		} else {
			d.Sink.Shards(d.Topic, len(free))
		}
		share, changed := d.Sub.Share(d.Topic)
		if hand.Play(ctx, share, free); err != nil {
			return err
		}
		d.Sink.Waiting(d.Topic, d.recentTrouble())
		select {
		case <-time.After(lookInterval):
		case <-changed:
		case <-ctx.Done():
		}
		return nil
	})
	if cause := context.Cause(dealing); IsFinal(cause) {
		return cause
	}
	return err
}

// recentTrouble lasts until the shard has been tried again.
func (d *Dealer) recentTrouble() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if time.Since(d.failed) > orphanAfter+3*lookInterval {
		return nil
	}
	return d.trouble
}
