package parking

import (
	"cmp"
	"maps"
	"math"
	"slices"
)

const (
	// inThisRecord is the stored cursor of a key whose first message is in the same record, whose position is not yet known.
	inThisRecord = -1

	// maxRecent is how many fingerprints the index keeps. They have to cover what is copied
	// between two commits at the source.
	maxRecent = 1 << 16

	// recordOverhead is added to the size of each record, so that many small ones count as a cost too.
	recordOverhead = 4 << 10
)

// A Count is a number of parked keys, and of their unfinished messages.
type Count struct{ Keys, Messages int64 }

// An index is the state of a log after some record.
type index struct {
	head     stamp // that record
	keys     map[uint64]slot
	messages int64 // the unfinished ones

	// writers has the last record that counts of each earlier epoch in which messages may still be needed.
	writers map[uint64]int64

	// recent has the fingerprints of the latest copies, the oldest first.
	recent []uint64

	// These say when the log should be compacted. They count from the last time that it was compacted or empty.
	since                 int64 // in Unix milliseconds
	size                  int64
	copies, bytesOfCopies int64
}

// A slot is a Key and its cursor.
type slot struct {
	key    *Key
	cursor int64
}

func newIndex() *index { return &index{keys: map[uint64]slot{}, writers: map[uint64]int64{}} }

// counts reports whether the record with this stamp is part of the log's history.
func (x *index) counts(s stamp) bool {
	if s.epoch == x.head.epoch {
		return s.seq <= x.head.seq
	}
	return s.seq <= x.writers[s.epoch]
}

func (x *index) totals() Count { return Count{int64(len(x.keys)), x.messages} }

// totalsWith returns what totals would after a change with these keys.
func (x *index) totalsWith(keys []*Key) Count {
	totals := x.totals()
	for _, k := range keys {
		if old, known := x.keys[k.Run]; known {
			totals.Keys--
			totals.Messages -= old.key.Unfinished()
		}
		if n := k.Unfinished(); n > 0 {
			totals.Keys++
			totals.Messages += n
		}
	}
	return totals
}

// put replaces a key, or removes it if all its messages are finished.
func (x *index) put(k *Key, cursor int64) {
	if old, known := x.keys[k.Run]; known {
		x.messages -= old.key.Unfinished()
	}
	n := k.Unfinished()
	if n == 0 {
		delete(x.keys, k.Run)
		return
	}
	x.messages += n
	x.keys[k.Run] = slot{k, cursor}
}

// addChange records a change that counts, all but its keys.
func (x *index) addChange(r *record, messages []byte) {
	x.head = r.stamp
	x.size += int64(len(r.body)) + recordOverhead
	x.bytesOfCopies += int64(len(messages))
	for p := range unpack(messages) {
		x.copies++
		if p.fingerprint != 0 {
			x.recent = append(x.recent, p.fingerprint)
		}
	}
	x.recent = x.recent[max(0, len(x.recent)-maxRecent):]
}

// sortedKeys returns the keys in the order of their cursors, in which they are cheapest to read.
func (x *index) sortedKeys() []*Key {
	slots := slices.SortedFunc(maps.Values(x.keys), func(a, b slot) int {
		return cmp.Or(cmp.Compare(a.cursor, b.cursor), cmp.Compare(a.key.Since, b.key.Since), cmp.Compare(a.key.Run, b.key.Run))
	})
	keys := make([]*Key, len(slots))
	for i, s := range slots {
		keys[i] = s.key
	}
	return keys
}

// oldestCursor returns the position before which no message is needed.
func (x *index) oldestCursor() int64 {
	oldest := int64(math.MaxInt64)
	for _, s := range x.keys {
		oldest = min(oldest, s.cursor)
	}
	return oldest
}

// restart resets what counts from the last time that the log had nothing to spare.
func (x *index) restart(now int64) {
	x.since = now
	x.size = 0
	x.copies = 0
	x.bytesOfCopies = 0
}

// snapshotBody returns the body of a snapshot. sizeHint is about how large it will be.
func (x *index) snapshotBody(sizeHint int) []byte {
	w := writer{make([]byte, 0, sizeHint+sizeHint/8)}
	w.beginSection()
	w.numbers(x.since, int64(len(x.keys)))
	for _, s := range x.keys {
		w.key(s.key, s.cursor)
	}
	w.numbers(x.size, x.copies, x.bytesOfCopies, int64(len(x.writers)))
	for epoch, seq := range x.writers {
		w.stamp(stamp{epoch, seq})
	}
	w.numbers(int64(len(x.recent)))
	for _, fingerprint := range x.recent {
		w.id(fingerprint)
	}
	return w.endSection(nil)
}

// apply brings the index up to a record that counts.
func (x *index) apply(r *record) error {
	section, sum, messages := r.sections()
	if !sum.isIntact() {
		return errDamagedAt(r.position)
	}
	if r.kind != change {
		*x = *newIndex()
	}
	in := &reader{data: section}
	x.since = in.number()
	for range in.count() {
		k, cursor := in.key()
		if cursor == inThisRecord {
			cursor = r.position
		}
		x.put(k, cursor)
	}
	if r.kind == change {
		x.addChange(r, messages)
	} else {
		x.readSnapshot(r, in)
	}
	if in.failed {
		return errDamagedAt(r.position)
	}
	return nil
}

// readSnapshot reads what follows the keys of a snapshot.
func (x *index) readSnapshot(r *record, in *reader) {
	x.head = r.stamp
	x.size = in.number() + int64(len(r.body))
	x.copies = in.number()
	x.bytesOfCopies = in.number()
	for range in.count() {
		last := in.stamp()
		x.writers[last.epoch] = last.seq
	}
	for range in.count() {
		x.recent = append(x.recent, in.id())
	}
}
