package parking

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/broker"
)

// A testLog is a broker.ParkingLog whose records a test can get at.
type testLog struct {
	exists    bool
	records   []broker.ParkingRecord
	next      int64
	retention time.Duration
	appendErr error
	bytesRead int
}

func (*testLog) Name() string                              { return "parked" }
func (l *testLog) Retention(context.Context) time.Duration { return l.retention }

func (l *testLog) Prepare(context.Context) error {
	l.exists = true
	return nil
}

func (l *testLog) Last(context.Context) (*broker.ParkingRecord, error) {
	if !l.exists {
		return nil, broker.ErrNoDestination
	}
	if len(l.records) == 0 {
		return nil, nil
	}
	return &l.records[len(l.records)-1], nil
}

func (l *testLog) from(position int64) []broker.ParkingRecord {
	i, _ := slices.BinarySearchFunc(l.records, position, func(r broker.ParkingRecord, position int64) int { return int(r.Position - position) })
	return l.records[i:]
}

func (l *testLog) Read(_ context.Context, from int64) ([]broker.ParkingRecord, error) {
	if !l.exists {
		return nil, broker.ErrNoDestination
	}
	rest := l.from(from)
	rest = rest[:min(len(rest), 2)]
	for _, r := range rest {
		l.bytesRead += len(r.Data)
	}
	return rest, nil
}

func (l *testLog) Append(_ context.Context, data []byte) (int64, error) {
	if !l.exists {
		return 0, broker.ErrNoDestination
	}
	if l.appendErr != nil {
		return 0, l.appendErr
	}
	l.records = append(l.records, broker.ParkingRecord{Position: l.next, Data: slices.Clone(data)})
	l.next++
	return l.next - 1, nil
}

func (l *testLog) Trim(_ context.Context, before int64) error {
	l.records = l.from(before)
	return nil
}

func (l *testLog) size() (n int) {
	for _, r := range l.records {
		n += len(r.Data)
	}
	return n
}

// An owner uses a Store as the scheduler would.
type owner struct {
	*Store
	t    *testing.T
	keys map[uint64]*Key
}

// takeOver loads a log.
func takeOver(t *testing.T, log *testLog, limits Limits) *owner {
	t.Helper()
	o := &owner{t: t, keys: map[uint64]*Key{}}
	o.Store = NewStore(Config{Log: log, Cache: new(Cache), Limits: limits, Confirmed: func(context.Context) error { return nil }})
	for _, k := range o.must(&Call{Load: true}).Keys {
		o.keys[k.Run] = k
	}
	return o
}

func (o *owner) must(call *Call) Result {
	o.t.Helper()
	r := o.Do(o.t.Context(), call)
	if r.Err != nil {
		o.t.Fatal(r.Err)
	}
	return r
}

// edit returns a copy of a key, which may be new.
func (o *owner) edit(run uint64) *Key {
	k := &Key{Run: run, Name: fmt.Sprint("k", run)}
	if old := o.keys[run]; old != nil {
		k = old.Clone()
	}
	o.keys[run] = k
	return k
}

func idOf(run uint64, number int64) string { return fmt.Sprintf("<k%d#%d>", run, number) }

// addTo adds n messages of a key to a call, each with a body of that size.
func (o *owner) addTo(call *Call, run uint64, n, size int) *Call {
	k := o.edit(run)
	for range n {
		call.Copies = append(call.Copies, Copy{Run: run, Number: k.End, Message: &broker.Message{ID: idOf(run, k.End), Value: make([]byte, size)}})
		k.End++
	}
	call.Keys = append(call.Keys, k)
	return call
}

func (o *owner) park(run uint64, n, size int) {
	o.t.Helper()
	o.must(o.addTo(&Call{}, run, n, size))
}

// finish finishes a key's first n unfinished messages.
func (o *owner) finish(run uint64, n int) {
	o.t.Helper()
	k := o.edit(run)
	for range n {
		k.Finish(k.NextUnfinished(0))
	}
	o.must(&Call{Keys: []*Key{k}})
	if k.Unfinished() == 0 {
		delete(o.keys, run)
	}
}

// read returns the ids of a key's unfinished messages, as far as they can be read.
func (o *owner) read(run uint64) (ids []string, gaps []Gap) {
	o.t.Helper()
	k := o.keys[run]
	call := &Call{Wants: []Want{{Run: run, From: k.Progress.Position, Through: k.End}}, MaxMessages: 7, MaxBytes: 1 << 20}
	for {
		r := o.must(call)
		call.Wants = nil
		for _, c := range r.Messages {
			ids = append(ids, c.Message.ID)
		}
		gaps = append(gaps, r.Gaps...)
		if !r.Reading {
			return ids, gaps
		}
	}
}

// expect fails unless a key's unfinished messages are those from one number up to another.
func (o *owner) expect(run uint64, from, through int64) {
	o.t.Helper()
	if o.keys[run] == nil {
		o.t.Fatalf("key %d is not parked", run)
	}
	var want []string
	for n := from; n < through; n++ {
		want = append(want, idOf(run, n))
	}
	if got, gaps := o.read(run); !slices.Equal(got, want) || len(gaps) > 0 {
		o.t.Fatalf("key %d has %v and the gaps %v, want %v", run, got, gaps, want)
	}
}
