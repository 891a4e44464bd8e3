// Package progress tracks which messages of a log are finished, and saves that
// in the few kilobytes that a broker keeps beside a committed offset.
package progress

import (
	"cmp"
	"math/bits"
	"slices"
)

// A Snapshot says which offsets are finished: all below Position, and those
// below Through that are not in Unfinished.
type Snapshot struct {
	Position   int64
	Through    int64   // at least Position
	Unfinished []int64 // ascending, from Position up to but not including Through
}

// Finished counts the finished offsets from Position on.
func (s Snapshot) Finished() int64 { return s.Through - s.Position - int64(len(s.Unfinished)) }

// CutAt forgets what is known of offset and those above it.
func (s Snapshot) CutAt(offset int64) Snapshot {
	n, _ := slices.BinarySearch(s.Unfinished, offset)
	return Snapshot{s.Position, max(s.Position, min(s.Through, offset)), s.Unfinished[:n]}
}

// A Ledger follows one claim on a partition. Offsets have gaps, so it goes by
// what was read, never by arithmetic. Its size follows the number of unfinished
// messages, not the distance between them.
type Ledger struct {
	// read holds the offsets that were handed out, ascending. A finished one is
	// stored as its complement until it is swept out.
	read       []int64
	start      int // nothing before it in read is unfinished
	unfinished int

	// ahead is what the last owner knew of the offsets that are not yet read.
	// Its Position is the next one to read.
	ahead Snapshot

	through int64 // one past the highest finished offset
	stride  int64 // a recent distance between offsets
}

// NewLedger continues from a snapshot.
func NewLedger(from Snapshot) *Ledger {
	from.Through = max(from.Through, from.Position)
	return &Ledger{ahead: from, through: from.Through, stride: 1}
}

// Next is the offset after the last one that was read.
func (l *Ledger) Next() int64 { return l.ahead.Position }

// Wanted is the next offset that is not known to be finished.
func (l *Ledger) Wanted() int64 {
	if len(l.ahead.Unfinished) > 0 {
		return l.ahead.Unfinished[0]
	}
	return l.ahead.Through
}

// Unfinished counts the messages that were handed out and are not finished.
func (l *Ledger) Unfinished() int { return l.unfinished }

// Unread estimates how many messages below end are still to be handed out.
func (l *Ledger) Unread(end int64) int64 { return max(0, end-l.Next()-l.ahead.Finished()) }

// Read records the message at offset, which is not below Next, and reports
// whether it needs handling.
func (l *Ledger) Read(offset int64) bool {
	gap := offset - l.Next() + 1
	l.SkipTo(offset)
	wanted := l.Wanted() == offset
	l.SkipTo(offset + 1)
	if wanted {
		l.stride += (min(gap, 1<<30) - l.stride + 3) >> 3
		l.read = append(l.read, offset)
		l.unfinished++
	}
	return wanted
}

// SkipTo records that the log has no message to handle from Next up to offset.
func (l *Ledger) SkipTo(offset int64) {
	a := &l.ahead
	a.Position = max(a.Position, offset)
	a.Through = max(a.Through, offset)
	for len(a.Unfinished) > 0 && a.Unfinished[0] < offset {
		a.Unfinished = a.Unfinished[1:]
	}
}

// offsetOf returns the offset in a slot of Ledger.read, whether it is finished or not.
func offsetOf(slot int64) int64 { return slot ^ slot>>63 }

// Finish records that the message at offset is done.
func (l *Ledger) Finish(offset int64) {
	live := l.read[l.start:]
	if len(live) == 0 {
		return
	}
	// Where there are no gaps, the distance from the end gives the place.
	i := int64(len(live)-1) - (offsetOf(live[len(live)-1]) - offset)
	if i < 0 || i >= int64(len(live)) || live[i] != offset {
		n, _ := slices.BinarySearchFunc(live, offset, func(slot, want int64) int { return cmp.Compare(offsetOf(slot), want) })
		i = int64(n)
		if n == len(live) || live[i] != offset {
			return
		}
	}
	live[i] = ^offset
	l.unfinished--
	l.through = max(l.through, offset+1)

	for l.start < len(l.read) && l.read[l.start] < 0 {
		l.start++
	}
	if len(l.read) > 4*l.unfinished+1024 {
		l.sweep()
	}
}

// sweep removes the finished offsets from read.
func (l *Ledger) sweep() {
	l.read = slices.DeleteFunc(l.read, func(slot int64) bool { return slot < 0 })
	l.start = 0
}

// Position is the offset to commit: nothing below it is unfinished.
func (l *Ledger) Position() int64 {
	if l.unfinished > 0 {
		return l.read[l.start]
	}
	return l.Next()
}

// Snapshot returns all that the ledger knows.
func (l *Ledger) Snapshot() Snapshot {
	s := Snapshot{Position: l.Position()}
	s.Through = max(s.Position, l.through)
	for _, slot := range l.read[l.start:] {
		if slot >= s.Through {
			break
		}
		if slot >= 0 {
			s.Unfinished = append(s.Unfinished, slot)
		}
	}
	s.Unfinished = append(s.Unfinished, l.ahead.Unfinished...)
	return s
}

// HasRoom reports whether n more messages may be read, so that every snapshot
// still encodes in size bytes, whichever messages finish. It takes time in
// proportion to Unfinished when the answer is not plain.
func (l *Ledger) HasRoom(n, size int) bool {
	if l.unfinished == 0 || len(l.ahead.Unfinished) > 0 {
		return true // messages that the last owner left unfinished are in the snapshot already
	}
	spare := l.spare(n, size)
	if l.ahead.Through-l.Position() <= spare {
		return true
	}
	l.sweep()
	return planFor(l.Position(), append(l.read, l.ahead.Through)).bits <= spare
}

// spare estimates how many bits are left for the list in size bytes, after n more messages.
func (l *Ledger) spare(n, size int) int64 {
	return listBits(size) - int64(n)*min(l.stride, int64(bits.Len64(uint64(l.stride)))+2)
}
