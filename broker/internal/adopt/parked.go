package adopt

import (
	"context"
	"errors"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/parking"
)

// HasParked reports whether a log may have parked keys. One that does not exist, or that this member may not read, has none.
// One whose index is damaged may have some, so it is adopted, and its claim reports the damage.
func HasParked(ctx context.Context, log broker.ParkingLog) (bool, error) {
	parked, err := hasKeys(ctx, log)
	switch {
	case errors.Is(err, broker.ErrNoDestination), errors.Is(err, broker.ErrDenied):
		return false, nil
	case errors.Is(err, parking.ErrUnreadable):
		return true, nil
	}
	return parked, err
}

// hasKeys believes the last record if that counts any keys. It may be an old owner's, so only the index shows that there are none.
func hasKeys(ctx context.Context, log broker.ParkingLog) (bool, error) {
	count, err := parking.Totals(ctx, log)
	if err != nil || count.Keys > 0 {
		return err == nil, err
	}
	index, err := parking.ReadIndex(ctx, log)
	if err != nil {
		return false, err
	}
	return len(index.Keys) > 0, nil
}
