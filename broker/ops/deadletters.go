package ops

import (
	"context"
	"errors"

	"github.com/weir/weir/broker"
)

// ErrUncounted is wrapped by the error of a count that the broker does not give.
var ErrUncounted = errors.New("the broker gives no count")

// ErrBusy is wrapped by the error of a reading that has waited in vain for another to end. It has read no letter.
var ErrBusy = errors.New("somebody else is reading or replaying these dead letters; try again when that is done")

// A DeadLetterStore is a Broker whose dead letters can be read and sent back. Its methods
// skip those that have been replayed or purged, and return ErrNoDestination for a
// destination that does not exist. Where only one reading at a time is possible, another
// waits for some seconds and then returns ErrBusy.
type DeadLetterStore interface {
	// CountDeadLetters returns how many dead letters a destination has.
	CountDeadLetters(ctx context.Context, destination string) (int64, error)

	// ReadDeadLetters calls each for the dead letters that are there when it starts, in any order, until
	// that returns an error. The message is valid during the call. However often they are
	// read, none is lost.
	ReadDeadLetters(ctx context.Context, destination string, each func(*broker.Message) error) error

	// TakeDeadLetters is ReadDeadLetters for a caller that goes on to replay or purge. No
	// two DeadLetterLocks on a destination can do that at once.
	TakeDeadLetters(ctx context.Context, destination string, each func(*broker.Message) error) (DeadLetterLock, error)
}

// A DeadLetterLock lets its holder replay or purge the dead letters that were read under it. It identifies
// them by their Receipts. Its calls must not overlap.
type DeadLetterLock interface {
	// Replay sends up to MaxReplay messages of one topic to one group, and to no other. They arrive in
	// order, as they are given here: with their Partition, Offset, ID and Time, and with BrokerKey as
	// the broker's key. It returns how many are sent, and are dead letters no more.
	Replay(ctx context.Context, group, topic string, msgs []broker.Message) (int, error)

	// Purge drops up to MaxReplay dead letters.
	Purge(ctx context.Context, receipts []int64) error

	// Close releases the lock, and leaves the other dead letters where they were.
	Close() error
}

// MaxReplay is the most dead letters in one call on a DeadLetterLock.
const MaxReplay = 1000
