package slots

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/weir/weir/broker"
)

// A Topic is a shared topic of parking logs.
type Topic interface {
	Name() string

	// Slots is Index.Read.
	Slots(ctx context.Context) (Table, error)

	// Provide creates the topic and a source's slot, unless they exist, and returns the slot.
	Provide(ctx context.Context, source Source) (int32, error)

	// LogIn returns the log in a slot. It does no I/O.
	LogIn(slot int32) broker.ParkingLog
}

// A Log is a source's parking log, wherever that is: in the source's own topic if that has been written, or else in its
// slot. So a group can change between named topics and a pattern while keys are parked.
type Log struct {
	Source Source
	Shared Topic
	Own    broker.ParkingLog // nil if its topic is known not to exist

	// TakesSlot says that a source with no log yet gets a slot. Otherwise Own is created.
	TakesSlot bool

	found  broker.ParkingLog // nil until it is known
	slot   int32             // of found, or zero if that is Own
	inSlot atomic.Bool       // is for Name, which may overlap with other calls
}

// Name implements broker.ParkingLog.
func (l *Log) Name() string {
	if l.Own == nil || l.inSlot.Load() {
		return l.Shared.Name()
	}
	return l.Own.Name()
}

// find sets found. It returns broker.ErrNoDestination for a source that is yet to get its slot.
func (l *Log) find(ctx context.Context) error {
	if l.found != nil {
		return nil
	}
	if l.Own == nil {
		return l.findSlot(ctx)
	}
	_, err := l.Last(ctx)
	if l.found != nil {
		return nil
	}
	return err
}

// findSlot is find for a source whose own log has no record.
func (l *Log) findSlot(ctx context.Context) error {
	table, err := l.Shared.Slots(ctx)
	// A group that has always named its topics has no permission on the shared one.
	isAbsent := errors.Is(err, broker.ErrNoDestination) || !l.TakesSlot && errors.Is(err, broker.ErrDenied)
	switch {
	case err != nil && !isAbsent:
		return err
	case table[l.Source] > 0:
		l.use(table[l.Source])
	case l.TakesSlot || l.Own == nil:
		return fmt.Errorf("the parking log in topic %q: %w", l.Shared.Name(), broker.ErrNoDestination)
	default:
		l.found = l.Own
	}
	return nil
}

func (l *Log) use(slot int32) {
	if l.found == nil || l.slot != slot {
		l.found = l.Shared.LogIn(slot)
		l.slot = slot
		l.inSlot.Store(true)
	}
}

// call runs fn on the log. It forgets a slot whose topic is gone, since a new topic gives that slot to another source.
func call[T any](ctx context.Context, l *Log, fn func(broker.ParkingLog) (T, error)) (result T, err error) {
	if err := l.find(ctx); err != nil {
		return result, err
	}
	result, err = fn(l.found)
	if l.slot > 0 && errors.Is(err, broker.ErrNoDestination) {
		l.found = nil
		l.slot = 0
	}
	return result, err
}

// Last implements broker.ParkingLog.
func (l *Log) Last(ctx context.Context) (*broker.ParkingRecord, error) {
	// The answer that decides where the log is serves as the result too, since a takeover waits for it.
	if l.found == nil && l.Own != nil {
		last, ownErr := l.Own.Last(ctx)
		if last != nil {
			l.found = l.Own
		} else if ownErr != nil && !errors.Is(ownErr, broker.ErrNoDestination) {
			return nil, ownErr
		} else if err := l.findSlot(ctx); err != nil {
			return nil, err
		}
		if l.slot == 0 {
			return last, ownErr
		}
	}
	return call(ctx, l, func(log broker.ParkingLog) (*broker.ParkingRecord, error) { return log.Last(ctx) })
}

// Read implements broker.ParkingLog.
func (l *Log) Read(ctx context.Context, from int64) ([]broker.ParkingRecord, error) {
	return call(ctx, l, func(log broker.ParkingLog) ([]broker.ParkingRecord, error) { return log.Read(ctx, from) })
}

// Append implements broker.ParkingLog.
func (l *Log) Append(ctx context.Context, data []byte) (int64, error) {
	return call(ctx, l, func(log broker.ParkingLog) (int64, error) { return log.Append(ctx, data) })
}

// Trim implements broker.ParkingLog.
func (l *Log) Trim(ctx context.Context, before int64) error {
	_, err := call(ctx, l, func(log broker.ParkingLog) (struct{}, error) { return struct{}{}, log.Trim(ctx, before) })
	return err
}

// Retention implements broker.ParkingLog.
func (l *Log) Retention(ctx context.Context) time.Duration {
	retention, _ := call(ctx, l, func(log broker.ParkingLog) (time.Duration, error) { return log.Retention(ctx), nil }) // it is asked of a log that has been found
	return retention
}

// Prepare implements broker.ParkingLog.
func (l *Log) Prepare(ctx context.Context) error {
	if err := l.find(ctx); err != nil && !errors.Is(err, broker.ErrNoDestination) {
		return err
	}
	if l.found != nil && l.slot == 0 {
		return l.Own.Prepare(ctx)
	}
	slot, err := l.Shared.Provide(ctx, l.Source)
	if err == nil {
		l.use(slot)
	}
	return err
}
