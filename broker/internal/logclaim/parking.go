package logclaim

import (
	"errors"
	"fmt"

	"github.com/weir/weir/broker"
)

// ErrReplaced is the error for a parking log that no longer has what it had. To its user that log is gone.
var ErrReplaced = fmt.Errorf("%w any more: it has been deleted and made again, or has lost its end", broker.ErrNoDestination)

// A ParkingEnd remembers how far a parking log has been seen to reach. That shows a topic that was deleted and
// made again, also on a broker whose topics have no ids.
type ParkingEnd struct{ offset int64 }

// Observe records where the log ends now. It returns ErrReplaced if the log was longer before.
func (e *ParkingEnd) Observe(end int64) error {
	if end < e.offset {
		return ErrReplaced
	}
	e.offset = end
	return nil
}

// Appended is Observe for a record that has just been stored at a position.
func (e *ParkingEnd) Appended(position int64) error {
	if err := e.Observe(position); err != nil {
		return err
	}
	return e.Observe(position + 1)
}

// ForgetIfGone starts afresh if the log's user is about to hear from err that the log is gone, and reports
// whether it did. So one deletion fails one call.
func (e *ParkingEnd) ForgetIfGone(err error) bool {
	gone := errors.Is(err, broker.ErrNoDestination)
	if gone {
		e.offset = 0
	}
	return gone
}
