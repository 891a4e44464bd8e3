package brokertest

import (
	"bytes"
	"errors"
	"fmt"
	"testing"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/verify/testkit"
)

// readFrom returns all the records of a log from a position on.
func readFrom(t *testing.T, log broker.ParkingLog, from int64) (all []broker.ParkingRecord) {
	t.Helper()
	for {
		records, err := log.Read(t.Context(), from)
		testkit.Must(t, err)
		if len(records) == 0 {
			return all
		}
		all = append(all, records...)
		from = records[len(records)-1].Position + 1
	}
}

// expectSuffix fails unless records end with want, and have at most extra more before that.
func expectSuffix(t *testing.T, records []broker.ParkingRecord, want [][]byte, extra int) {
	t.Helper()
	surplus := len(records) - len(want)
	if surplus < 0 || surplus > extra {
		t.Fatalf("read %d records, want %d and at most %d more", len(records), len(want), extra)
	}
	for i, r := range records[surplus:] {
		if !bytes.Equal(r.Data, want[i]) {
			t.Fatalf("record %d has %d bytes, and is not the one of %d that was appended", i, len(r.Data), len(want[i]))
		}
	}
}

func parkingLogOutlivesClaim(t *testing.T, f *fixture) {
	f.fill(t, 1, testkit.Event("a", 0))
	ctx := t.Context()
	var written [][]byte
	var positions []int64
	for round := range 2 {
		c, release := claimIdly(t, f.broker, f.topic, true)
		log := c.info.Parking
		if log == nil {
			t.Fatal("the claim has no parking log")
		}
		if round == 0 {
			if _, err := log.Last(ctx); !errors.Is(err, broker.ErrNoDestination) {
				t.Fatalf("a log that was never prepared gives %v", err)
			}
			testkit.Must(t, log.Prepare(ctx))
			last, err := log.Last(ctx)
			testkit.Must(t, err)
			testkit.Equal(t, "the last record of an empty log", last, nil)
		}
		testkit.Must(t, log.Prepare(ctx))
		expectSuffix(t, readFrom(t, log, 0), written, 0)
		for _, size := range []int{0, broker.MaxParkingRecord - 8, 100, broker.MaxParkingRecord - 8, broker.MaxParkingRecord - 8, 0} {
			data := append(fmt.Appendf(nil, "%8d", len(written)), noise(size)...)
			position, err := log.Append(ctx, data)
			testkit.Must(t, err)
			written = append(written, data)
			positions = append(positions, position)
			last, err := log.Last(ctx)
			testkit.Must(t, err)
			if last == nil || last.Position < position || !bytes.Equal(last.Data, data) {
				t.Fatalf("the last record is not number %d, which has just been appended at %d", len(written), position)
			}
		}
		// Backwards, since a driver may be ready only for a read that follows the last.
		for i := len(written) - 1; i >= 0; i-- {
			expectSuffix(t, readFrom(t, log, positions[i]), written[i:], i)
		}
		release()
	}

	logs, err := f.broker.(ops.ParkingStore).ParkingLogs(ctx, f.topic, f.topic)
	testkit.Must(t, err)
	testkit.Equal(t, "logs that a tool finds", len(logs), 1)
	expectSuffix(t, readFrom(t, logs[0], 0), written, 0)

	c, release := claimIdly(t, f.broker, f.topic, true)
	defer release()
	const kept = 7
	if err := c.info.Parking.Trim(ctx, positions[kept]); !errors.Is(err, errors.ErrUnsupported) {
		testkit.Must(t, err)
	}
	expectSuffix(t, readFrom(t, c.info.Parking, 0), written[kept:], kept)
}
