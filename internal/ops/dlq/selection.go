package dlq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
)

// batchTimeout limits one call that replays or purges letters.
const batchTimeout = time.Minute

// maxCompared is among how many messages a Result counts repeats apart, since a replay needs its memory for sorting.
// It has no effect on what is sent or dropped.
const maxCompared = 100_000

// A Result is what a replay or a purge did, with the Listing of what it selected.
type Result struct {
	Listing

	// Done counts the letters that are no longer dead letters.
	Done int64 `json:"done"`

	// Duplicates counts those of Done that a replay dropped, because it sent another letter of the same message.
	Duplicates int64 `json:"twins"`

	// ReplayID names a replay. A Filter with it selects those of its messages that have failed again.
	ReplayID string `json:"replay_id,omitempty"`
}

// A selection is the dead letters that a replay or a purge works on. Until it is unlocked, no other can take them.
type selection struct {
	client *Client
	locks  []ops.DeadLetterLock // one for each destination
	result Result
}

// selectLetters locks the destinations, and calls each for the letters that match f, with the index of their lock.
// The caller must unlock the selection even if there is an error.
func (c *Client) selectLetters(ctx context.Context, f Filter, each func(l *Letter, lockIndex int) error) (*selection, error) {
	s := &selection{client: c}
	builder := newListBuilder(page{})
	builder.maxCompared = maxCompared
	lockAndRead := func(ctx context.Context, destination string, each func(*broker.Message) error) error {
		lock, err := c.store.TakeDeadLetters(ctx, destination, each)
		if err == nil {
			s.locks = append(s.locks, lock)
		}
		return err
	}

	err := c.checkNamesBeforeLocking(ctx)
	if err == nil {
		_, err = c.scan(ctx, c.patiently(lockAndRead), f, 0, func(l *Letter) error {
			builder.add(l)
			return each(l, len(s.locks)) // The lock is appended once its destination has been read.
		})
	}
	s.result.Listing = builder.listing(Coverage{Complete: true})
	return s, err
}

// patiently returns a readFunc that waits for its turn until ctx ends. On most brokers a mere reading takes the
// letters, and a replay or purge must not be refused because somebody is looking.
func (c *Client) patiently(read readFunc) readFunc {
	return func(ctx context.Context, destination string, each func(*broker.Message) error) error {
		for {
			err := read(ctx, destination, each)
			if !errors.Is(err, ops.ErrBusy) {
				return err
			}
			if c.Waiting != nil {
				c.Waiting(fmt.Sprintf("Waiting for another command or dashboard that is reading or replaying %q", destination))
			}
			if err := ctx.Err(); err != nil {
				return err
			}
		}
	}
}

// checkNamesBeforeLocking reads the group's first letter, which fails if a name is wrong.
// On a log, locking creates a topic, and that must not happen under a wrong name.
func (c *Client) checkNamesBeforeLocking(ctx context.Context) error {
	if !c.isLog {
		return nil
	}
	_, err := c.scan(ctx, c.patiently(c.store.ReadDeadLetters), Filter{}, time.Nanosecond, func(*Letter) error { return errStopScan })
	return err
}

func (s *selection) unlock() (err error) {
	for _, lock := range s.locks {
		err = errors.Join(err, lock.Close())
	}
	return err
}

// drop purges letters in batches, and counts them as done.
func (s *selection) drop(ctx context.Context, lock ops.DeadLetterLock, receipts []int64, stage string) error {
	for chunk := range slices.Chunk(receipts, ops.MaxReplay) {
		if err := runBatch(ctx, func(ctx context.Context) error { return lock.Purge(ctx, chunk) }); err != nil {
			return err
		}
		s.result.Done += int64(len(chunk))
		s.client.reportProgress(stage, s.result.Done, s.result.Letters())
	}
	return nil
}

// runBatch calls send unless ctx has ended. Once send has begun, the end of ctx does not interrupt it,
// so that Ctrl-C leaves no batch half done.
func runBatch(ctx context.Context, send func(context.Context) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), batchTimeout)
	defer cancel()
	err := send(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("the broker did not confirm a batch within %v", batchTimeout)
	}
	return err
}
