package pulsar

import (
	"encoding/base64"
	"encoding/binary"
	"maps"
	"math/big"
	"slices"

	"github.com/apache/pulsar-client-go/pulsar"
)

// A window is the entries that have been read and not acknowledged, in the order of their arrival.
//
// An entry is a producer's batch, and is acknowledged only whole, which every broker takes. But then a
// later entry must not pass one that is partly done: a key's finished message would come again without
// the one after it. So it waits until that batch is done too, or what is done of it has been saved.
type window struct {
	entries []*entry
	open    *entry // more of it may come

	// inherited is what an earlier claim saved of entries that have not come yet. None of that claim's was below from.
	inherited map[int64]*big.Int
	from      int64
}

// An entry is what the broker stores and acknowledges as one: a message, or a producer's batch.
type entry struct {
	id      pulsar.MessageID
	offset  int64
	key     string // of its first message
	batch   bool
	pending int
	done    big.Int // a bit for each message
	unsaved bool
}

// arrive records a message. It returns the message's entry and its index there, and whether it needs handling.
func (w *window) arrive(id pulsar.MessageID) (e *entry, index int, wanted bool) {
	offset := offsetOf(id)
	index = int(max(0, id.BatchIdx()))
	e = w.open
	if e == nil || e.offset != offset {
		if offset < w.from { // the subscription has been moved back
			w.inherited = nil
		}
		e = &entry{id: id, offset: offset, batch: id.BatchSize() > 1}
		if done := w.inherited[offset]; done != nil {
			e.done.Set(done)
			delete(w.inherited, offset)
		}
		if e.batch {
			e.id = pulsar.NewMessageID(id.LedgerID(), id.EntryID(), -1, id.PartitionIdx())
		}
		w.entries = append(w.entries, e)
	}
	w.open = e
	if index+1 >= int(id.BatchSize()) {
		w.open = nil
	}
	wanted = e.done.Bit(index) == 0
	if wanted {
		e.pending++
	}
	return e, index, wanted
}

func (e *entry) finish(index int) {
	e.done.SetBit(&e.done, index, 1)
	e.pending--
	e.unsaved = true
}

// complete reports whether all of an entry has arrived and is finished.
func (w *window) complete(e *entry) bool { return e.pending == 0 && e != w.open }

// takeAckable removes and returns the entries to acknowledge, and counts the complete ones that have to wait.
func (w *window) takeAckable() (ids []pulsar.MessageID, withheld int) {
	blocked := false
	w.entries = slices.DeleteFunc(w.entries, func(e *entry) bool {
		switch {
		case !w.complete(e):
			blocked = blocked || e.unsaved
		case blocked:
			withheld++
		default:
			ids = append(ids, e.id)
			return true
		}
		return false
	})
	return ids, withheld
}

// hasProgress reports whether anything is done that the broker would deliver again.
func (w *window) hasProgress() bool {
	w.forgetPassed()
	return len(w.inherited) > 0 || slices.ContainsFunc(w.entries, func(e *entry) bool { return e.done.Sign() != 0 })
}

// forgetPassed drops what was acknowledged after it was saved, and so never comes.
func (w *window) forgetPassed() {
	if n := len(w.entries); n > 0 {
		w.from = min(w.from, w.entries[0].offset)
		last := w.entries[n-1].offset
		maps.DeleteFunc(w.inherited, func(offset int64, _ *big.Int) bool { return offset < last })
	}
}

// docs/reference/formats.md describes the saved progress.
const (
	progressFormat = 1
	maxProgress    = 48 << 10
)

// save encodes what is finished of each entry, as far as that fits. It treats that as stored, so nothing may
// be acknowledged until the caller has stored it.
func (w *window) save() string {
	if !w.hasProgress() {
		return ""
	}
	from := w.from
	if len(w.entries) > 0 {
		from = w.entries[0].offset
	}
	b := binary.AppendVarint([]byte{progressFormat}, from)
	last := from
	add := func(offset int64, done *big.Int) bool {
		bits := done.Bytes()
		b = binary.AppendVarint(b, offset-last)
		b = binary.AppendUvarint(b, uint64(len(bits)))
		b = append(b, bits...)
		last = offset
		return len(b) < maxProgress
	}
	fits := true
	for _, e := range w.entries {
		if e.done.Sign() != 0 {
			e.unsaved = !fits
			if fits {
				fits = add(e.offset, &e.done)
			}
		}
	}
	for _, offset := range slices.Sorted(maps.Keys(w.inherited)) {
		fits = fits && add(offset, w.inherited[offset])
	}
	return base64.RawStdEncoding.EncodeToString(b)
}

// load reads the progress that an earlier claim has saved. It ignores any that is damaged, or of another
// format.
func (w *window) load(text string) {
	b, err := base64.RawStdEncoding.DecodeString(text)
	if err != nil || len(b) == 0 || b[0] != progressFormat {
		return
	}
	from, n := binary.Varint(b[1:])
	inherited := map[int64]*big.Int{}
	offset := from
	b = b[1+max(0, n):]
	for n > 0 && len(b) > 0 {
		var step int64
		step, n = binary.Varint(b)
		if n <= 0 {
			return
		}
		size, m := binary.Uvarint(b[n:])
		if m <= 0 || size > uint64(len(b)-n-m) {
			return
		}
		offset += step
		b = b[n+m:]
		inherited[offset] = new(big.Int).SetBytes(b[:size])
		b = b[size:]
	}
	w.inherited = inherited
	w.from = from
}
