package parking

import (
	"encoding/binary"
	"hash/crc32"
)

// A writer appends the values of which records are made.
type writer struct{ data []byte }

func (w *writer) id(v uint64) { w.data = binary.BigEndian.AppendUint64(w.data, v) }

func (w *writer) numbers(values ...int64) {
	for _, v := range values {
		w.data = binary.AppendVarint(w.data, v)
	}
}

func (w *writer) text(s string) {
	w.numbers(int64(len(s)))
	w.data = append(w.data, s...)
}

// bytes keeps nil apart from empty, since on Kafka the first is a tombstone.
func (w *writer) bytes(b []byte) {
	if b == nil {
		w.numbers(-1)
		return
	}
	w.numbers(int64(len(b)))
	w.data = append(w.data, b...)
}

// checksum appends that of all from start on.
func (w *writer) checksum(start int) {
	w.data = binary.BigEndian.AppendUint32(w.data, crc32.ChecksumIEEE(w.data[start:]))
}

// A reader takes what a writer has appended. Past the end or after a bad value it returns zeros, and sets failed.
type reader struct {
	data   []byte
	failed bool
}

func (r *reader) take(n int64) []byte {
	if r.failed || n < 0 || n > int64(len(r.data)) {
		r.failed = true
		return nil
	}
	taken := r.data[:n:n]
	r.data = r.data[n:]
	return taken
}

func (r *reader) id() uint64 {
	if b := r.take(8); b != nil {
		return binary.BigEndian.Uint64(b)
	}
	return 0
}

func (r *reader) number() int64 {
	v, n := binary.Varint(r.data)
	if n <= 0 || r.failed {
		r.failed = true
		return 0
	}
	r.data = r.data[n:]
	return v
}

// count reads the length of a list. Each item takes a byte at least, so it refuses more than are left.
func (r *reader) count() int {
	n := r.number()
	if n < 0 || n > int64(len(r.data)) {
		r.failed = true
		return 0
	}
	return int(n)
}

func (r *reader) text() string { return string(r.take(r.number())) }

// bytes shares the reader's memory.
func (r *reader) bytes() []byte {
	n := r.number()
	if n == -1 {
		return nil
	}
	return r.take(n)
}

// checksummed reads a checksum, and returns it with what it covers: all since r.data was start.
func (r *reader) checksummed(start []byte) checked {
	covered := start[:len(start)-len(r.data)]
	return checked{covered, r.take(crc32.Size)}
}

// checked is some bytes and their stored checksum.
type checked struct{ covered, sum []byte }

func (c checked) isIntact() bool {
	return c.sum != nil && crc32.ChecksumIEEE(c.covered) == binary.BigEndian.Uint32(c.sum)
}
