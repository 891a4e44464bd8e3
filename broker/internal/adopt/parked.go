package adopt

import (
	"context"
	"errors"

	"github.com/weir/weir/broker"
)

// HasParked reports whether a log may have parked keys. One that does not exist, or that this member may not read, has none.
func HasParked(ctx context.Context, log broker.ParkingLog) (bool, error) {
	last, err := log.Last(ctx)
	if errors.Is(err, broker.ErrNoDestination) || errors.Is(err, broker.ErrDenied) {
		return false, nil
	}
	return last != nil, err
}
