package schema

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"math"
	"strconv"
	"sync"
	"unicode/utf8"
)

var errNotUTF8 = errors.New("the text is not UTF-8")

// A writer builds the JSON of one body, within the limits. Avro and Protobuf share it, so they spell values alike.
type writer struct {
	out   []byte
	limit int
	depth int
}

// maxPooledBytes keeps the buffer of a rare, large message from being held on to.
const maxPooledBytes = 1 << 20

var writers = sync.Pool{New: func() any { return new(writer) }}

// writeJSON returns the JSON that write makes of body, in a slice of its own size.
func writeJSON(body []byte, write func(*writer) error) ([]byte, error) {
	w := writers.Get().(*writer)
	*w = writer{out: w.out[:0], limit: jsonLimit(body)}
	err := write(w)
	if err == nil {
		err = w.checkSize()
	}
	var text []byte
	if err == nil {
		text = bytes.Clone(w.out)
	}
	if cap(w.out) <= maxPooledBytes {
		writers.Put(w)
	}
	return text, err
}

func (w *writer) checkSize() error {
	if len(w.out) > w.limit {
		return tooLarge(w.limit)
	}
	return nil
}

// open begins an object or an array.
func (w *writer) open(bracket byte) error {
	w.out = append(w.out, bracket)
	w.depth++
	if w.depth > maxDepth {
		return errTooDeep
	}
	return nil
}

// next comes before each member or element.
func (w *writer) next() error {
	if last := w.out[len(w.out)-1]; last != '{' && last != '[' {
		w.out = append(w.out, ',')
	}
	return w.checkSize()
}

func (w *writer) close(bracket byte) {
	w.out = append(w.out, bracket)
	w.depth--
}

func (w *writer) raw(text string) { w.out = append(w.out, text...) }

func (w *writer) integer(n int64) { w.out = strconv.AppendInt(w.out, n, 10) }

// float writes the shortest text that gives f back at its size in bits. It always has a point or an exponent.
func (w *writer) float(f float64, bits int) {
	size := math.Abs(f)
	switch {
	case math.IsNaN(f):
		w.raw(`"NaN"`)
	case math.IsInf(f, 1):
		w.raw(`"Infinity"`)
	case math.IsInf(f, -1):
		w.raw(`"-Infinity"`)
	case size != 0 && (size < 1e-6 || size >= 1e21):
		w.out = strconv.AppendFloat(w.out, f, 'e', -1, bits)
	default:
		w.out = strconv.AppendFloat(w.out, f, 'f', -1, bits)
		if f == math.Trunc(f) {
			w.raw(".0")
		}
	}
}

func (w *writer) base64(b []byte) {
	w.out = append(w.out, '"')
	w.out = base64.StdEncoding.AppendEncode(w.out, b)
	w.out = append(w.out, '"')
}

// text writes a string. One that is not UTF-8 is refused, since JSON could not give it back.
func (w *writer) text(s []byte) error {
	if !utf8.Valid(s) {
		return errNotUTF8
	}
	w.out = appendQuoted(w.out, s)
	return nil
}

// appendQuoted appends s, which is UTF-8, as a JSON string.
func appendQuoted[T string | []byte](out []byte, s T) []byte {
	out = append(out, '"')
	start := 0
	for i := range len(s) {
		c := s[i]
		if c >= ' ' && c != '"' && c != '\\' {
			continue
		}
		out = append(out, s[start:i]...)
		start = i + 1
		switch c {
		case '"', '\\':
			out = append(out, '\\', c)
		case '\n':
			out = append(out, `\n`...)
		case '\r':
			out = append(out, `\r`...)
		case '\t':
			out = append(out, `\t`...)
		default:
			out = hex.AppendEncode(append(out, `\u00`...), []byte{c})
		}
	}
	out = append(out, s[start:]...)
	return append(out, '"')
}

const uuidSize = 16

func appendUUID(out, b []byte) []byte {
	for _, n := range [...]int{4, 2, 2, 2} {
		out = append(hex.AppendEncode(out, b[:n]), '-')
		b = b[n:]
	}
	return hex.AppendEncode(out, b)
}
