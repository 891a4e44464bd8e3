package deadletters

import (
	"context"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
)

// lockPatience is how long one reader of dead letters waits for another.
const lockPatience = 15 * time.Second

// AwaitLock calls try until that gets the lock on a destination, or fails. try waits a moment itself
// before it reports that another reader has the lock.
func AwaitLock(try func() (locked bool, err error)) error {
	for began := time.Now(); time.Since(began) <= lockPatience; {
		if locked, err := try(); locked || err != nil {
			return err
		}
	}
	return ops.ErrBusy
}

// ReadByTaking implements ReadDeadLetters on a broker that shows messages only to a consumer. It takes
// them all, and hands them back unsettled.
func ReadByTaking(ctx context.Context, store ops.DeadLetterStore, destination string, each func(*broker.Message) error) error {
	lock, err := store.TakeDeadLetters(ctx, destination, each)
	if err != nil {
		return err
	}
	return lock.Close()
}
