package parking

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/broker"
)

var tight = Limits{SnapshotAfter: 20_000, CompactAfter: 50_000}

// Each new owner finds what the last one had, although old records come again and old owners go on writing.
func TestAnyHistoryIsReadBack(t *testing.T) {
	for seed := range uint64(150) {
		r := rand.New(rand.NewPCG(seed, 0))
		log := &testLog{}
		o := takeOver(t, log, tight)
		var old []broker.ParkingRecord
		nextRun := uint64(1)
		for range 120 {
			runs := slices.Sorted(maps.Keys(o.keys))
			switch action := r.IntN(10); {
			case len(runs) == 0 || action == 0:
				o.park(nextRun, 1+r.IntN(5), r.IntN(300))
				nextRun++
			case action <= 3:
				o.park(runs[r.IntN(len(runs))], 1+r.IntN(5), []int{10, 2000, 200_000}[r.IntN(41)/20])
			case action <= 6:
				k := o.keys[runs[r.IntN(len(runs))]]
				o.expect(k.Run, k.Progress.Position, k.End)
				o.finish(k.Run, 1+r.IntN(int(k.Unfinished())))
			case action == 7:
				old = append(old, log.records[r.IntN(len(log.records))])
				_, _ = log.Append(t.Context(), old[r.IntN(len(old))].Data)
			default:
				last := o
				o = takeOver(t, log, tight)
				if !maps.EqualFunc(o.keys, last.keys, func(a, b *Key) bool { return a.End == b.End && a.Unfinished() == b.Unfinished() }) {
					t.Fatalf("seed %d: a new owner finds %d keys that differ from the last one's %d", seed, len(o.keys), len(last.keys))
				}
				if last.writable {
					last.Limits = Limits{SnapshotAfter: 1 << 30, CompactAfter: 1 << 30}
					last.compaction = nil
					last.park(runs[0], 1, 10)
				}
			}
		}
		for run, k := range o.keys {
			o.expect(run, k.Progress.Position, k.End)
		}
	}
}

func TestALateCopyOfAnOldOpeningHidesNothing(t *testing.T) {
	log := &testLog{}
	var openings [][]byte
	var o *owner
	for range 2 {
		o = takeOver(t, log, tight)
		o.must(&Call{Open: true})
		openings = append(openings, log.records[0].Data)
	}
	o.park(1, 3, 10)
	for _, data := range openings {
		_, _ = log.Append(t.Context(), data)
	}
	takeOver(t, log, tight).expect(1, 0, 3)
}

func TestAMessageAndItsKeyComeBackWhole(t *testing.T) {
	sent := &broker.Message{
		Topic: "t", Partition: 3, Offset: 77, ID: "id", Key: []byte("\x00\xff"), Time: time.Unix(1_700_000_000, 123),
		Headers:    []broker.Header{{Name: "empty", Value: []byte{}}, {Name: "nil"}},
		Properties: []broker.Header{{Name: broker.ContentType, Value: []byte("text/json")}},
	}
	key := &Key{
		Run: 1, Lane: 9, Name: "\x00\xff", Tenant: TextOf("blue"), End: 1, Lap: 2, Since: 5, Due: 6, Error: TextOf("boom"),
		Attempt: 4, ServiceDeaths: 1, Proven: true, State: Held, Expected: true, GiveUp: 1,
	}
	log := &testLog{}
	takeOver(t, log, tight).must(&Call{Keys: []*Key{key}, Copies: []Copy{{Run: 1, Lap: 2, Message: sent}}})

	o := takeOver(t, log, tight)
	if !reflect.DeepEqual(o.keys[1], key) {
		t.Errorf("the key is %+v, want %+v", o.keys[1], key)
	}
	got := o.must(&Call{Wants: []Want{{Run: 1, Through: 1}}, MaxMessages: 1, MaxBytes: 1}).Messages
	if want := []Copy{{Run: 1, Lap: 2, Message: sent}}; !reflect.DeepEqual(got, want) {
		t.Errorf("the messages are %+v, want one like %+v", got, sent)
	}
}

func TestADamagedMessageHoldsOnlyItsKey(t *testing.T) {
	log := &testLog{}
	first := takeOver(t, log, tight)
	first.must(first.addTo(first.addTo(&Call{}, 1, 3, 10), 2, 3, 10))
	data := log.records[len(log.records)-1].Data
	data[bytes.Index(data, []byte(idOf(1, 1)))]++

	o := takeOver(t, log, tight)
	ids, gaps := o.read(1)
	if want := (Gap{Run: 1, From: 1, Through: 2, Cause: errDamagedMessage}); len(ids) != 1 || !slices.Equal(gaps, []Gap{want}) {
		t.Errorf("read %v and the gaps %v, want one message and then %v", ids, gaps, want)
	}
	o.expect(2, 0, 3)
}

func TestAMessageOfANewerFormatIsNamed(t *testing.T) {
	var payload, w writer
	payload.numbers(messageFormat + 1)
	w.packed(packed{run: 1, payload: payload.data})
	log := &testLog{}
	first := takeOver(t, log, tight)
	first.must(&Call{Open: true})
	if err := first.appendChange(t.Context(), []*Key{{Run: 1, End: 1}}, w.data); err != nil {
		t.Fatal(err)
	}
	if _, gaps := takeOver(t, log, tight).read(1); len(gaps) != 1 || !strings.Contains(gaps[0].Cause.Error(), "needs a newer weir") {
		t.Errorf("the gaps are %v", gaps)
	}
}

// Whichever byte is damaged, no message is passed over in silence. Only the first bytes of the last record
// are beyond that, since they say whether it is weir's.
func TestDamageIsNeverSilent(t *testing.T) {
	log := &testLog{}
	first := takeOver(t, log, Limits{})
	for range 2 {
		first.park(1, 2, 3)
		first.park(2, 1, 3)
	}
	for i, raw := range log.records {
		for at := range raw.Data {
			raw.Data[at] ^= 0x10
			readable, err := countReadable(t, log)
			raw.Data[at] ^= 0x10
			isMagicOfLast := i == len(log.records)-1 && at < len(magic)
			if err == nil && readable != 6 && !isMagicOfLast {
				t.Fatalf("with byte %d of record %d damaged, %d messages of 6 are read, and there is no error", at, i, readable)
			}
		}
	}
}

func countReadable(t *testing.T, log *testLog) (n int, err error) {
	x, err := ReadIndex(t.Context(), log)
	if err != nil {
		return 0, err
	}
	for _, k := range x.Keys {
		found, err := x.Messages(t.Context(), k, Codec{}, 100, 1<<20)
		if err != nil {
			return 0, err
		}
		n += len(found)
	}
	return n, nil
}

func TestAnIndexOfANewerFormatIsRefusedUntilItIsDiscarded(t *testing.T) {
	log := &testLog{}
	takeOver(t, log, tight).park(1, 1, 10)
	newer := writer{[]byte(magic)}
	newer.numbers(recordFormat + 1)
	_, _ = log.Append(t.Context(), newer.data)
	if _, err := ReadIndex(t.Context(), log); !errors.Is(err, ErrUnreadable) || !strings.Contains(err.Error(), "needs a newer weir") {
		t.Fatalf("the error is %v", err)
	}
	if err := Discard(t.Context(), log); err != nil {
		t.Fatal(err)
	}
	if n := len(takeOver(t, log, tight).keys); n != 0 {
		t.Errorf("%d keys are left", n)
	}
}

func TestADeletedLogIsReportedAndItsKeysAreKept(t *testing.T) {
	for _, madeAgain := range []bool{false, true} {
		log := &testLog{}
		o := takeOver(t, log, tight)
		o.park(1, 2, 10)
		*log = testLog{exists: madeAgain}
		call := o.addTo(&Call{}, 1, 1, 10)
		if r := o.Do(t.Context(), call); r.Err == nil {
			t.Fatal("a write to a deleted log succeeded")
		}
		if !o.must(call).Replaced {
			t.Error("the loss is not reported")
		}
		ids, gaps := takeOver(t, log, tight).read(1)
		if want := (Gap{Run: 1, From: 0, Through: 2, Cause: errNotFound}); len(ids) > 0 || !slices.Equal(gaps, []Gap{want}) {
			t.Errorf("read %v and the gaps %v, want only %v", ids, gaps, want)
		}
	}
}

func TestARefusedWriteCanBeRepeated(t *testing.T) {
	log := &testLog{}
	o := takeOver(t, log, tight)
	o.park(1, 2, 10)
	log.appendErr = errors.New("the disk is full")
	call := o.addTo(&Call{}, 1, 1, 10)
	if r := o.Do(t.Context(), call); !errors.Is(r.Err, log.appendErr) {
		t.Fatalf("the error is %v", r.Err)
	}
	log.appendErr = nil
	if o.must(call).Replaced {
		t.Error("the log is taken for deleted")
	}
	takeOver(t, log, tight).expect(1, 0, 3)
}

func TestOneWaitingKeyDoesNotKeepWhatCameAfterIt(t *testing.T) {
	log := &testLog{}
	o := takeOver(t, log, tight)
	o.park(1, 3, 100)
	for run := range uint64(500) {
		o.park(2+run, 10, 100)
		o.finish(2+run, 10)
	}
	if size := log.size(); size > 2*int(tight.CompactAfter) {
		t.Errorf("the log has %d bytes for 3 messages", size)
	}
	takeOver(t, log, tight).expect(1, 0, 3)
}

func TestMessagesOutlastTheBrokersRetention(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const days = 7
		log := &testLog{retention: days * 24 * time.Hour}
		o := takeOver(t, log, Limits{})
		o.park(1, 3, 100)
		var endOfDay []int64
		for day := range 5 * days {
			o.must(&Call{Check: true})
			endOfDay = append(endOfDay, log.next)
			time.Sleep(24 * time.Hour)
			if day+1 >= days {
				log.records = log.from(endOfDay[day+1-days])
			}
		}
		takeOver(t, log, Limits{}).expect(1, 0, 3)
	})
}

func TestATakeoverCostsByKeysAndNotByMessages(t *testing.T) {
	const keys = 200
	cost := func(perKey int) int {
		log := &testLog{}
		o := takeOver(t, log, tight)
		for range perKey {
			call := &Call{}
			for run := range uint64(keys) {
				o.addTo(call, 1+run, 1, 200)
			}
			for _, c := range call.Copies {
				c.Message.ID = "" // the latest fingerprints are a cost too, but one that has its own bound
			}
			o.must(call)
		}
		log.bytesRead = 0
		if n := len(takeOver(t, log, tight).keys); n != keys {
			t.Fatalf("found %d keys", n)
		}
		return log.bytesRead
	}
	if few, many := cost(10), cost(100); many > 2*few {
		t.Errorf("a new owner reads %d bytes, and %d with ten times the messages", few, many)
	}
}

func TestTotalsNeedOnlyTheLastRecord(t *testing.T) {
	log := &testLog{}
	o := takeOver(t, log, tight)
	o.park(1, 5, 10)
	o.park(2, 2, 10)
	o.finish(1, 1)
	log.bytesRead = 0
	totals, err := Totals(t.Context(), log)
	if got := fmt.Sprint(totals, err, log.bytesRead); got != "{2 6} <nil> 0" {
		t.Errorf("the totals, the error and the bytes read are %s", got)
	}
}

func FuzzLog(f *testing.F) {
	f.Add([]byte(magic + "\x02\x02"))
	f.Add([]byte{0, 2, 4, 0, 0, 0, 0, 0, 0, 0, 1})
	f.Fuzz(func(t *testing.T, data []byte) {
		// The checksums are made right, or nothing would get past them.
		log := &testLog{exists: true}
		_, _ = log.Append(t.Context(), data)
		var messages writer
		messages.packed(packed{run: 1, payload: data})
		var index writer
		index.beginSection()
		index.data = append(index.data, data...)
		r := &record{header: header{kind: change, stamp: stamp{1, 1}}, body: index.endSection(messages.data)}
		for part := range r.parts {
			_, _ = log.Append(t.Context(), part)
		}
		if _, err := ReadIndex(t.Context(), log); err != nil && !errors.Is(err, ErrUnreadable) {
			t.Errorf("the error %v does not say that the log is unreadable", err)
		}
		for p := range unpack(messages.data) {
			_, _ = Codec{}.decode(p, "")
		}
	})
}
