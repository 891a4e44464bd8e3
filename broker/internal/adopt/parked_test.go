package adopt

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/parking"
)

// A sliceLog is a broker.ParkingLog whose positions are the indexes of its records.
type sliceLog struct {
	records []broker.ParkingRecord
	err     error // of Last
}

func (*sliceLog) Name() string                            { return "parked" }
func (*sliceLog) Prepare(context.Context) error           { return nil }
func (*sliceLog) Trim(context.Context, int64) error       { return errors.ErrUnsupported }
func (*sliceLog) Retention(context.Context) time.Duration { return 0 }

func (l *sliceLog) Last(context.Context) (*broker.ParkingRecord, error) {
	if l.err != nil || len(l.records) == 0 {
		return nil, l.err
	}
	return &l.records[len(l.records)-1], nil
}

func (l *sliceLog) Read(_ context.Context, from int64) ([]broker.ParkingRecord, error) {
	return l.records[min(int(from), len(l.records)):], nil
}

func (l *sliceLog) Append(_ context.Context, data []byte) (int64, error) {
	position := int64(len(l.records))
	l.records = append(l.records, broker.ParkingRecord{Position: position, Data: slices.Clone(data)})
	return position, nil
}

// ownerOf loads a log as a new owner does, and returns a function that makes that owner's calls.
func ownerOf(t *testing.T, log *sliceLog) (do func(parking.Call)) {
	store := parking.NewStore(parking.Config{Log: log, Cache: new(parking.Cache), Confirmed: context.Context.Err})
	do = func(call parking.Call) {
		t.Helper()
		if err := store.Do(t.Context(), &call).Err; err != nil {
			t.Fatal(err)
		}
	}
	do(parking.Call{Load: true})
	return do
}

func TestOnlyALogWithKeysHasParked(t *testing.T) {
	log := &sliceLog{}
	expect := func(what string, want bool) {
		t.Helper()
		if got, err := HasParked(t.Context(), log); got != want || err != nil {
			t.Errorf("%s: got %v and %v, want %v", what, got, err, want)
		}
	}
	expect("no record", false)

	first := ownerOf(t, log)
	first(parking.Call{Open: true})
	expect("an open log", false)
	ofEmptyLog := log.records[len(log.records)-1].Data

	second := ownerOf(t, log)
	key := &parking.Key{Run: 1, End: 1}
	second(parking.Call{Keys: []*parking.Key{key}, Copies: []parking.Copy{{Run: 1, Message: &broker.Message{}}}})
	expect("a parked key", true)

	_, _ = log.Append(t.Context(), ofEmptyLog)
	expect("a late record of the first owner", true)

	key = key.Clone()
	key.Finish(0)
	second(parking.Call{Keys: []*parking.Key{key}})
	expect("a finished key", false)

	damaged := log.records[len(log.records)-1].Data
	damaged[len(damaged)-1]++
	expect("a damaged record", true)

	for _, log.err = range []error{broker.ErrNoDestination, broker.ErrDenied} {
		expect(log.err.Error(), false)
	}
}
