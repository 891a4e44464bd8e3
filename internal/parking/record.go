package parking

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/weir/weir/broker"
)

const (
	magic        = "weir-parked"
	recordFormat = 1

	// maxPart leaves room for a header in each of the broker's records.
	maxPart = broker.MaxParkingRecord - 256
)

var (
	// ErrUnreadable is wrapped by the error for a log whose index is damaged or of a newer format.
	ErrUnreadable = errors.New("the index of parked keys cannot be read")

	errForeign = errors.New("it is not a record of weir's")
)

// A kind says what a record has. The values are stored.
type kind int64

const (
	change   kind = iota + 1
	snapshot      // of the same writer as the record before
	opening       // a snapshot that starts an epoch
)

// A stamp names a record.
type stamp struct {
	epoch uint64
	seq   int64
}

func (s stamp) isAfter(other stamp) bool {
	return s.epoch > other.epoch || s.epoch == other.epoch && s.seq > other.seq
}

// A pointer names a snapshot, and a position at or before it.
type pointer struct {
	stamp
	position int64
}

// A header is what all parts of a record have.
type header struct {
	kind kind
	stamp
	base     pointer // a snapshot that counts, if there has been one
	previous stamp   // of an opening
	totals   Count   // of the index, with this record
}

// A record is stored as one or more parts, each of which is one of the broker's records.
type record struct {
	header
	body []byte

	// These are set when it is read: the position of its first part, and the one after its last.
	position, end int64
}

// A part is a piece of a record's body.
type part struct {
	header
	index, count int64
	data         []byte
}

func (w *writer) stamp(s stamp) {
	w.id(s.epoch)
	w.numbers(s.seq)
}

func (r *reader) stamp() stamp { return stamp{r.id(), r.number()} }

// parts returns the bytes of each part.
func (r *record) parts(yield func([]byte) bool) {
	count := max(1, (len(r.body)+maxPart-1)/maxPart)
	for i := range count {
		w := writer{[]byte(magic)}
		w.numbers(recordFormat, int64(r.kind), int64(i), int64(count), r.totals.Keys, r.totals.Messages, r.base.position)
		w.stamp(r.base.stamp)
		w.stamp(r.previous)
		w.stamp(r.stamp)
		w.checksum(0)
		if !yield(append(w.data, r.body[i*maxPart:min(len(r.body), (i+1)*maxPart)]...)) {
			return
		}
	}
}

// parsePart reads one of the broker's records.
func parsePart(raw broker.ParkingRecord) (p part, err error) {
	rest, ours := bytes.CutPrefix(raw.Data, []byte(magic))
	if !ours {
		return p, errForeign
	}
	r := reader{data: rest}
	if format := r.number(); format > recordFormat {
		return p, fmt.Errorf("%w: the record at %d has format %d, which needs a newer weir", ErrUnreadable, raw.Position, format)
	}
	p.kind = kind(r.number())
	p.index = r.number()
	p.count = r.number()
	p.totals = Count{r.number(), r.number()}
	p.base.position = r.number()
	p.base.stamp = r.stamp()
	p.previous = r.stamp()
	p.stamp = r.stamp()
	if !r.checksummed(raw.Data).isIntact() {
		return part{}, errDamagedAt(raw.Position)
	}
	p.data = r.data
	return p, nil
}

// IsRecord reports whether data is an intact record of a parking log.
func IsRecord(data []byte) bool {
	_, err := parsePart(broker.ParkingRecord{Data: data})
	return err == nil
}

func errDamagedAt(position int64) error {
	return fmt.Errorf("%w: the record at %d is damaged", ErrUnreadable, position)
}

// An assembler puts records together. It has one unfinished record for each epoch, since the parts of two writers may be mixed.
type assembler map[uint64]*unfinishedRecord

type unfinishedRecord struct {
	stamp
	position int64
	pieces   [][]byte
}

// add takes the part at a position, and returns its record if that is now whole. It passes over a part that is repeated.
func (a assembler) add(p part, position int64) *record {
	u := a[p.epoch]
	if p.index == 0 && (u == nil || u.seq < p.seq) {
		u = &unfinishedRecord{stamp: p.stamp, position: position}
		a[p.epoch] = u
	}
	if p.count == 1 && u != nil && u.seq == p.seq {
		delete(a, p.epoch)
		return &record{header: p.header, body: p.data, position: position, end: position + 1}
	}
	if u == nil || u.seq != p.seq || int64(len(u.pieces)) != p.index {
		return nil
	}
	u.pieces = append(u.pieces, p.data)
	if p.index+1 < p.count {
		return nil
	}
	delete(a, p.epoch)
	return &record{header: p.header, body: slices.Concat(u.pieces...), position: u.position, end: position + 1}
}

// beginSection starts a record's body with its part of the index. That can be large, so it is written in place,
// after room for its length.
func (w *writer) beginSection() {
	w.data = append(w.data[:0], make([]byte, binary.MaxVarintLen64)...)
}

// endSection puts the length before the index, and the checksum and a change's messages after it. It returns the body.
func (w *writer) endSection(messages []byte) []byte {
	length := binary.AppendVarint(nil, int64(len(w.data)-binary.MaxVarintLen64))
	start := binary.MaxVarintLen64 - len(length)
	copy(w.data[start:], length)
	w.checksum(start)
	w.data = append(w.data, messages...)
	return w.data[start:]
}

// sections returns a record's part of the index, and its messages. Damage to one leaves the other readable.
func (r *record) sections() (index []byte, sum checked, messages []byte) {
	body := reader{data: r.body}
	index = body.bytes()
	sum = body.checksummed(r.body)
	return index, sum, body.data
}
