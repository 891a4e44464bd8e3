package schema

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"strconv"
)

var (
	errTruncated = errors.New("it ends too early")
	errOverflow  = errors.New("an integer is out of range")
)

// An avroReader takes Avro's binary encoding from the front of its bytes.
type avroReader struct{ in []byte }

func (r *avroReader) long() (int64, error) {
	n, size := binary.Varint(r.in)
	switch {
	case size == 0:
		return 0, errTruncated
	case size < 0:
		return 0, errOverflow
	}
	r.in = r.in[size:]
	return n, nil
}

// number reads an int or a long.
func (r *avroReader) number(kind avroKind) (int64, error) {
	n, err := r.long()
	if kind == avroInt && n != int64(int32(n)) {
		return 0, errOverflow
	}
	return n, err
}

// index reads the place of one of count branches or symbols.
func (r *avroReader) index(count int, what string) (int, error) {
	n, err := r.long()
	if err == nil && (n < 0 || n >= int64(count)) {
		err = fmt.Errorf("the %s is not one of the schema's %d", what, count)
	}
	return int(n), err
}

func (r *avroReader) take(size int64) ([]byte, error) {
	if size < 0 {
		return nil, errors.New("a length is negative")
	}
	if size > int64(len(r.in)) {
		return nil, errTruncated
	}
	b := r.in[:size]
	r.in = r.in[size:]
	return b, nil
}

// sized reads a length, and that many bytes.
func (r *avroReader) sized() ([]byte, error) {
	size, err := r.long()
	if err != nil {
		return nil, err
	}
	return r.take(size)
}

// blockCount reads how many items the next block of an array or a map has. Zero ends it.
func (r *avroReader) blockCount() (int64, error) {
	count, err := r.long()
	if count >= 0 {
		return count, err
	}
	if count == math.MinInt64 {
		return 0, errOverflow
	}
	_, err = r.long() // A negative count is followed by the block's size.
	return -count, err
}

// An avroDecoder turns Avro straight into JSON. It builds no values between them, so the limit on the JSON bounds
// its memory and its time too.
//
// A library cannot keep that limit, since it first builds a Go value of the whole body. twmb/avro takes 167 MB for
// 500 kB of small records, and 187 MB for 9 kB of arrays of nulls. The tests compare this decoder's results with its.
type avroDecoder struct {
	avroReader
	*writer

	// branches, unless it is nil, gets the branch of each union, by the place of its value in the JSON.
	branches map[int]*avroType
}

func (t *avroType) decode(body []byte) ([]byte, error) { return t.decodeNoting(body, nil) }

func (t *avroType) decodeNoting(body []byte, branches map[int]*avroType) ([]byte, error) {
	return writeJSON(body, func(w *writer) error {
		d := avroDecoder{avroReader{body}, w, branches}
		if err := d.value(t); err != nil {
			return err
		}
		if len(d.in) > 0 {
			return fmt.Errorf("the last %d of its %d bytes are left over", len(d.in), len(body))
		}
		return nil
	})
}

func (d *avroDecoder) value(t *avroType) error {
	switch t.kind {
	case avroNull:
		d.raw("null")
		return nil
	case avroBoolean:
		return d.boolean()
	case avroInt, avroLong:
		n, err := d.number(t.kind)
		d.integer(n)
		return err
	case avroTime:
		ticks, err := d.number(t.time.kind)
		d.time(t.time, ticks)
		return err
	case avroFloat, avroDouble:
		return d.floatingPoint(t.kind)
	case avroString:
		return d.string()
	case avroEnum:
		i, err := d.index(len(t.symbols), "enum's symbol")
		if err == nil {
			d.out = appendQuoted(d.out, t.symbols[i])
		}
		return err
	case avroUnion:
		return d.union(t)
	case avroRecord:
		return d.record(t)
	case avroArray:
		return d.blocks('[', ']', t.items, d.element)
	case avroMap:
		return d.blocks('{', '}', t.items, d.entry)
	}
	return d.bytes(t)
}

func (d *avroDecoder) boolean() error {
	b, err := d.take(1)
	if err != nil {
		return err
	}
	if b[0] > 1 {
		return errors.New("a boolean is neither 0 nor 1")
	}
	d.out = strconv.AppendBool(d.out, b[0] == 1)
	return nil
}

func (d *avroDecoder) floatingPoint(kind avroKind) error {
	if kind == avroFloat {
		b, err := d.take(4)
		if err == nil {
			d.float(float64(math.Float32frombits(binary.LittleEndian.Uint32(b))), 32)
		}
		return err
	}
	b, err := d.take(8)
	if err == nil {
		d.float(math.Float64frombits(binary.LittleEndian.Uint64(b)), 64)
	}
	return err
}

func (d *avroDecoder) string() error {
	s, err := d.sized()
	if err != nil {
		return err
	}
	return d.text(s)
}

func (d *avroDecoder) union(t *avroType) error {
	i, err := d.index(len(t.branches), "union's branch")
	if err != nil {
		return err
	}
	if d.branches != nil {
		d.branches[len(d.out)] = t.branches[i]
	}
	return d.value(t.branches[i])
}

func (d *avroDecoder) record(t *avroType) error {
	if err := d.open('{'); err != nil {
		return err
	}
	for _, f := range t.fields {
		if err := d.next(); err != nil {
			return err
		}
		d.raw(f.label)
		if err := d.value(f.typ); err != nil {
			return at(f.name, err)
		}
	}
	d.close('}')
	return nil
}

// blocks writes an array or a map, and calls item for each of its items.
func (d *avroDecoder) blocks(opening, closing byte, items *avroType, item func(*avroType, int) error) error {
	if err := d.open(opening); err != nil {
		return err
	}
	for i := 0; ; {
		count, err := d.blockCount()
		switch {
		case err != nil:
			return err
		case count == 0:
			d.close(closing)
			return nil
		case count > int64(d.limit):
			return tooLarge(d.limit)
		}
		for end := i + int(count); i < end; i++ {
			if err := d.next(); err != nil {
				return err
			}
			if err := item(items, i); err != nil {
				return err
			}
		}
	}
}

func (d *avroDecoder) element(t *avroType, index int) error {
	if err := d.value(t); err != nil {
		return at(strconv.Itoa(index), err)
	}
	return nil
}

func (d *avroDecoder) entry(t *avroType, _ int) error {
	if err := d.string(); err != nil {
		return err
	}
	d.raw(":")
	if err := d.value(t); err != nil {
		return at(anyKey, err)
	}
	return nil
}

// bytes writes bytes, a fixed, or a logical type that is stored as one of them.
func (d *avroDecoder) bytes(t *avroType) (err error) {
	var b []byte
	if t.isFixed {
		b, err = d.take(int64(t.size))
	} else {
		b, err = d.sized()
	}
	if err != nil {
		return err
	}
	switch t.kind {
	case avroDecimal:
		return d.decimal(b, t.scale)
	case avroBigDecimal:
		return d.bigDecimal(avroReader{b})
	case avroUUID:
		d.out = append(appendUUID(append(d.out, '"'), b), '"')
	case avroDuration:
		part := func(i int) uint32 { return binary.LittleEndian.Uint32(b[4*i:]) }
		d.out = fmt.Appendf(d.out, `{"months":%d,"days":%d,"milliseconds":%d}`, part(0), part(1), part(2))
	default:
		d.base64(b)
	}
	return nil
}

// bigDecimal writes a decimal that has its scale after its digits.
func (d *avroDecoder) bigDecimal(r avroReader) error {
	unscaled, err := r.sized()
	if err != nil {
		return err
	}
	scale, err := r.number(avroInt)
	if err != nil {
		return err
	}
	return d.decimal(unscaled, int(scale))
}
