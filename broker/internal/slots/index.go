// Package slots lets many source partitions share one of weir's topics, as those of a topic pattern do.
//
// A parking log and a feed of replays each need a partition to themselves, since they are trimmed and committed by
// position. So a shared topic gives a partition, a slot, to each source partition that comes to need one, and grows by
// that. Its partition 0 is the index, which says whose each slot is. docs/reference/formats.md describes it.
package slots

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/logclaim"
)

const format = 1

// A Source is a partition of a source topic.
type Source struct {
	Topic     string `json:"topic,omitempty"`
	Partition int32  `json:"partition"`
}

// A Table has the slot of each source that has one. Slots count from 1.
type Table map[Source]int32

// Highest returns the highest slot, or zero.
func (t Table) Highest() (slot int) {
	for _, n := range t {
		slot = max(slot, int(n))
	}
	return slot
}

// A record is one of the index's. It asks for a slot for Source, and the first that does gets the slot with the number
// after its own position. So writers need no lock, and a slot is never given twice.
type record struct {
	Format int `json:"weir_slots"`
	Source
	At int64 `json:"at"` // in Unix milliseconds

	// A renewal has these in the place of Source. It repeats what the index has said, in one or more records.
	Renews []entry `json:"renews,omitempty"`
	More   bool    `json:"more,omitempty"`
}

type entry struct {
	Source
	Slot int32 `json:"slot"`
}

// renewedAtOnce is how many entries fit in one record, with names of 255 bytes.
const renewedAtOnce = 1000

// An Index reads and extends the index of a shared topic. It is safe for concurrent use.
type Index struct {
	lookup   *logclaim.Lookup[Table]
	renewing sync.Mutex

	mu    sync.Mutex // is held during each call on log
	log   broker.ParkingLog
	next  int64
	table Table // is replaced, and never changed

	// since is the time of the oldest record that table rests on, in Unix milliseconds, or zero.
	since atomic.Int64
}

// NewIndex returns the Index that is stored in log. It does no I/O.
func NewIndex(log broker.ParkingLog) *Index {
	x := &Index{log: log}
	x.lookup = logclaim.NewLookup(x.catchUp)
	return x
}

// Read returns all slots that were assigned before the call. The caller must not change the Table. The error wraps
// broker.ErrNoDestination if the topic does not exist.
func (x *Index) Read(ctx context.Context) (Table, error) { return x.lookup.Get(ctx) }

// Assign returns a source's slot, and first gives it one if it has none. The topic must exist.
func (x *Index) Assign(ctx context.Context, source Source) (int32, error) {
	table, err := x.Read(ctx)
	if err != nil || table[source] > 0 {
		return table[source], err
	}
	if err := x.append(ctx, record{Source: source}); err != nil {
		return 0, err
	}
	table, err = x.Read(ctx)
	if err == nil && table[source] == 0 {
		err = fmt.Errorf("the index in topic %q lacks a record that was just confirmed", x.log.Name())
	}
	return table[source], err
}

// Renew writes the index anew if it rests on a record that is older than maxAge. It is for a broker that expires all
// records, and does no I/O while the index is young.
func (x *Index) Renew(ctx context.Context, maxAge time.Duration) error {
	isDue := func() bool { return time.Since(time.UnixMilli(x.since.Load())) > maxAge }
	if !isDue() || !x.renewing.TryLock() {
		return nil
	}
	defer x.renewing.Unlock()
	table, err := x.Read(ctx)
	if err != nil || !isDue() { // another member has done it
		return err
	}
	var entries []entry
	for source, slot := range table {
		entries = append(entries, entry{source, slot})
	}
	left := len(entries)
	for some := range slices.Chunk(entries, renewedAtOnce) {
		left -= len(some)
		if err := x.append(ctx, record{Renews: some, More: left > 0}); err != nil {
			return err
		}
	}
	_, err = x.Read(ctx)
	return err
}

func (x *Index) append(ctx context.Context, r record) error {
	r.Format = format
	r.At = time.Now().UnixMilli()
	data, _ := json.Marshal(r) // it has only text and numbers
	x.mu.Lock()
	defer x.mu.Unlock()
	_, err := x.log.Append(ctx, data)
	if errors.Is(err, broker.ErrNoDestination) {
		x.forget()
	}
	return err
}

func (x *Index) forget() {
	x.next = 0
	x.table = nil
	x.since.Store(0)
}

// catchUp reads what is new. It starts again if the topic has been deleted, since it may have been made anew.
func (x *Index) catchUp(ctx context.Context) (Table, error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	err := x.readOn(ctx)
	if errors.Is(err, broker.ErrNoDestination) {
		x.forget()
	}
	if errors.Is(err, logclaim.ErrReplaced) {
		err = x.readOn(ctx)
	}
	if err != nil {
		return nil, err
	}
	return x.table, nil
}

func (x *Index) readOn(ctx context.Context) error {
	for {
		records, err := x.log.Read(ctx, x.next)
		if err != nil || len(records) == 0 {
			return err
		}
		table := Table{}
		maps.Copy(table, x.table)
		for _, raw := range records {
			if err := x.apply(table, raw); err != nil {
				return fmt.Errorf("the index in topic %q: %w", x.log.Name(), err)
			}
		}
		x.table = table
		x.next = records[len(records)-1].Position + 1
	}
}

// apply adds a record of the index to t. It passes over one that is not weir's.
func (x *Index) apply(t Table, raw broker.ParkingRecord) error {
	var r record
	_ = json.Unmarshal(raw.Data, &r) // another program's record has no format
	if r.Format > format {
		return fmt.Errorf("it has format %d, which needs a newer weir", r.Format)
	}
	if r.Format != format {
		return nil
	}
	if r.Topic != "" && t[r.Source] == 0 {
		t[r.Source] = int32(raw.Position) + 1
	}
	for _, e := range r.Renews {
		t[e.Source] = e.Slot
	}
	if x.since.Load() == 0 || len(r.Renews) > 0 && !r.More {
		x.since.Store(r.At)
	}
	return nil
}
