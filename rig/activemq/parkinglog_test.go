package activemq_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/scenario"
)

// unmanaged returns a new queue on a broker that answers no management requests.
func unmanaged(t *testing.T) *scenario.Topic {
	url := map[string]string{"Classic": "activemq://", "Artemis": "activemq://meek:rig-secret@"}[column(t)] + harness.Own(t, "RIG_STOCK")
	return &scenario.Topic{T: t, Name: testkit.Name(), Broker: harness.Open(t, url)}
}

// withAndWithoutManagement runs a test on a queue of each kind of broker, and gives it that broker's address.
func withAndWithoutManagement(t *testing.T, test func(*testing.T, *scenario.Topic, string)) {
	t.Run("managed", func(t *testing.T) {
		t.Parallel()
		test(t, scenario.NewTopic(t, 1), host())
	})
	t.Run("unmanaged", func(t *testing.T) {
		t.Parallel()
		test(t, unmanaged(t), harness.Own(t, "RIG_STOCK"))
	})
}

// numbered returns a record that begins with its number.
func numbered(n, size int) []byte {
	return append(binary.BigEndian.AppendUint64(nil, uint64(n)), bytes.Repeat([]byte{'x'}, size-8)...)
}

func numberOf(r *broker.ParkingRecord) int { return int(binary.BigEndian.Uint64(r.Data)) }

// expectRecords fails unless a log has the records with the numbers from first up to end.
func expectRecords(t *testing.T, log broker.ParkingLog, first, end int) {
	t.Helper()
	began := time.Now()
	last, err := log.Last(t.Context())
	testkit.Must(t, err)
	testkit.Equal(t, "the last record", numberOf(last), end-1)
	found := time.Now()
	for from := int64(0); ; {
		records, err := log.Read(t.Context(), from)
		testkit.Must(t, err)
		if len(records) == 0 {
			break
		}
		for _, r := range records {
			testkit.Equal(t, "the next record", numberOf(&r), first)
			first++
			from = r.Position + 1
		}
	}
	testkit.Equal(t, "the end", first, end)
	t.Logf("found the last record in %v, and read all in %v", found.Sub(began), time.Since(found))
}

func toolsLog(tp *scenario.Topic) broker.ParkingLog {
	logs, err := tp.Broker.(ops.ParkingStore).ParkingLogs(context.Background(), tp.Name, tp.Name)
	testkit.Must(tp.T, err)
	testkit.Equal(tp.T, "logs", len(logs), 1)
	return logs[0]
}

// Classic shows a browser 400 messages, and after a restart reads 200 at a time into memory.
func TestALongLogIsReadWholeAfterARestart(t *testing.T) {
	records := harness.Scaled(5000, 700)
	queues := []*scenario.Topic{scenario.NewTopic(t, 1), unmanaged(t)}
	positions := map[*scenario.Topic]int64{}
	for _, tp := range queues {
		log, release := tp.ParkingLog()
		testkit.Must(t, log.Prepare(t.Context()))
		for n := range records {
			position, err := log.Append(t.Context(), numbered(n, 4<<10))
			testkit.Must(t, err)
			if n == records-100 {
				positions[tp] = position
			}
		}
		expectRecords(t, toolsLog(tp), 0, records)
		release()
	}
	harness.Control(t, "restart")
	for _, tp := range queues {
		log, release := tp.ParkingLog()
		expectRecords(t, log, 0, records)
		testkit.Must(t, log.Trim(t.Context(), positions[tp]))
		expectRecords(t, log, records-100, records)
		expectRecords(t, toolsLog(tp), records-100, records)
		release()
	}
}

// Classic refuses a record before it could no longer show it. Artemis pages the log to disk, and has no limit.
func TestALogHoldsNoMoreThanCanBeRead(t *testing.T) {
	if harness.Scaled(1, 0) == 0 {
		t.Skip("stores hundreds of megabytes, so it needs RIG_FULL=1")
	}
	tp := scenario.NewTopic(t, 1)
	log, release := tp.ParkingLog()
	testkit.Must(t, log.Prepare(t.Context()))
	var positions []int64
	var refusal error
	began := time.Now()
	for refusal == nil && len(positions) < 8000 {
		var position int64
		if position, refusal = log.Append(t.Context(), numbered(len(positions), 90<<10)); refusal == nil {
			positions = append(positions, position)
		}
	}
	t.Logf("appended %d records in %v", len(positions), time.Since(began))
	if column(t) == "Classic" {
		testkit.Contains(t, fmt.Sprint(refusal), "it is full", "262144 KiB")
	} else {
		testkit.Must(t, refusal)
	}
	release()
	harness.Control(t, "restart")

	log, release = tp.ParkingLog()
	defer release()
	expectRecords(t, log, 0, len(positions))
	expectRecords(t, toolsLog(tp), 0, len(positions))
	kept := len(positions) - 10
	testkit.Must(t, log.Trim(t.Context(), positions[kept]))
	_, err := log.Append(t.Context(), numbered(len(positions), broker.MaxParkingRecord))
	testkit.Must(t, err)
	expectRecords(t, log, kept, len(positions)+1)
}

func TestLookingAtALogCreatesNoQueue(t *testing.T) {
	t.Parallel()
	tp := scenario.NewTopic(t, 1)
	log, release := tp.ParkingLog()
	defer release()
	_, lastErr := log.Last(t.Context())
	_, readErr := log.Read(t.Context(), 0)
	_, appendErr := log.Append(t.Context(), numbered(0, 8))
	trimErr := log.Trim(t.Context(), 1)
	_, countErr := tp.Broker.(ops.DeadLetterStore).CountDeadLetters(t.Context(), log.Name())
	for _, err := range []error{lastErr, readErr, appendErr, trimErr, countErr} {
		testkit.Equal(t, fmt.Sprint(err, " says that it is missing"), errors.Is(err, broker.ErrNoDestination), true)
	}
}

func TestAnAppendToAnEmptiedLogFailsOnce(t *testing.T) {
	t.Parallel()
	tp := scenario.NewTopic(t, 1)
	log, release := tp.ParkingLog()
	defer release()
	testkit.Must(t, log.Prepare(t.Context()))
	_, err := log.Append(t.Context(), numbered(0, 8))
	testkit.Must(t, err)

	r, err := session(t).NewReceiver(t.Context(), log.Name(), nil)
	testkit.Must(t, err)
	m, err := r.Receive(t.Context(), nil)
	testkit.Must(t, err)
	testkit.Must(t, r.AcceptMessage(t.Context(), m), r.Close(t.Context()))
	testkit.Wait(t, "the empty queue", func() bool { return count(tp, log.Name()) == 0 })

	_, err = log.Append(t.Context(), numbered(1, 8))
	testkit.Contains(t, fmt.Sprint(err), "it has been emptied")
	_, err = log.Append(t.Context(), numbered(2, 8))
	testkit.Must(t, err)
	expectRecords(t, log, 2, 3)
}
