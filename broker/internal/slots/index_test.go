package slots_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/slots"
	"github.com/weir/weir/internal/verify/testkit"
)

// A sliceLog has the records from position first on.
type sliceLog struct {
	broker.ParkingLog
	first   int64
	records []broker.ParkingRecord
}

func (*sliceLog) Name() string { return "shared" }

func (l *sliceLog) Read(_ context.Context, from int64) ([]broker.ParkingRecord, error) {
	return l.records[max(from, l.first):], nil
}

func (l *sliceLog) Append(_ context.Context, data []byte) (int64, error) {
	position := int64(len(l.records))
	l.records = append(l.records, broker.ParkingRecord{Position: position, Data: data})
	return position, nil
}

func assign(t *testing.T, x *slots.Index, topic string) int32 {
	slot, err := x.Assign(t.Context(), slots.Source{Topic: topic})
	testkit.Must(t, err)
	return slot
}

func TestFirstRecordDecides(t *testing.T) {
	log := new(sliceLog)
	for _, text := range []string{`{"weir_slots":1,"topic":"a","partition":0}`, "noise", `{"weir_slots":1,"topic":"a","partition":0}`} {
		_, _ = log.Append(t.Context(), []byte(text))
	}
	one, other := slots.NewIndex(log), slots.NewIndex(log)
	testkit.Equal(t, "the slots", fmt.Sprint(assign(t, one, "a"), assign(t, one, "b"), assign(t, other, "b"), assign(t, other, "c")), "1 4 4 5")

	_, _ = log.Append(t.Context(), []byte(`{"weir_slots":2}`))
	_, err := one.Read(t.Context())
	testkit.Contains(t, fmt.Sprint(err), "needs a newer weir")
}

func TestRenewalOutlastsExpiry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const sources = 1500
		log := new(sliceLog)
		x := slots.NewIndex(log)
		for i := range sources {
			assign(t, x, fmt.Sprint("tenant-", i))
		}
		testkit.Must(t, x.Renew(t.Context(), time.Hour))
		testkit.Equal(t, "the records of a young index", len(log.records), sources)

		time.Sleep(2 * time.Hour)
		testkit.Must(t, x.Renew(t.Context(), time.Hour), slots.NewIndex(log).Renew(t.Context(), time.Hour))
		testkit.Equal(t, "the records after one renewal", len(log.records), sources+2)
		log.first = sources
		later := slots.NewIndex(log)
		testkit.Equal(t, "the slots", fmt.Sprint(assign(t, later, "tenant-0"), assign(t, later, "tenant-1499"), assign(t, later, "new")), "1 1500 1503")
	})
}
