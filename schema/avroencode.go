package schema

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// An avroEncoder turns JSON into Avro.
//
// JSON does not name a union's branch, and a value may fit several. So the encoder walks the JSON of the original body
// beside the new one, as the argument "was", and first tries the branch that the original has in that place.
// A library would choose by the value alone, and so could turn a refund into a payment that has the same fields.
type avroEncoder struct {
	out   []byte
	depth int

	original map[int]*avroType // the original's branches, by their places in its JSON

	// choices remembers what came of each union. Without it, nested unions would be tried exponentially often.
	choices map[unionValue]choice
}

// A unionValue is a union, and the place in the JSON of a value for it.
type unionValue struct {
	union *avroType
	place int
}

type choice struct {
	branch int
	err    error
}

func (t *avroType) encode(text, original []byte) ([]byte, error) {
	e := avroEncoder{original: map[int]*avroType{}, choices: map[unionValue]choice{}}
	was, _ := t.decodeNoting(original, e.original) // An original that does not fit gives no hints.
	err := e.value(t, gjson.ParseBytes(text), gjson.ParseBytes(was))
	return e.out, err
}

func (e *avroEncoder) long(n int64) { e.out = binary.AppendVarint(e.out, n) }

func appendAvroBytes(out, b []byte) []byte {
	return append(binary.AppendVarint(out, int64(len(b))), b...)
}

// value appends v. After an error, what it has appended means nothing.
func (e *avroEncoder) value(t *avroType, v, was gjson.Result) error {
	switch t.kind {
	case avroUnion:
		return e.union(t, v, was)
	case avroRecord:
		return e.nested(e.record, t, v, was)
	case avroArray:
		return e.nested(e.array, t, v, was)
	case avroMap:
		return e.nested(e.entries, t, v, was)
	}
	return e.scalar(t, v)
}

func (e *avroEncoder) nested(encode func(t *avroType, v, was gjson.Result) error, t *avroType, v, was gjson.Result) error {
	if e.depth == maxDepth {
		return errTooDeep
	}
	e.depth++
	defer func() { e.depth-- }()
	return encode(t, v, was)
}

func (e *avroEncoder) scalar(t *avroType, v gjson.Result) error {
	switch t.kind {
	case avroNull:
		if v.Type != gjson.Null {
			return expected("null")
		}
		return nil
	case avroBoolean:
		b, err := readBool(v)
		e.out, _ = binary.Append(e.out, binary.LittleEndian, b) // It fails only for a type of no fixed size.
		return err
	case avroInt, avroLong:
		n, err := readInt(v, t.kind.bits())
		e.long(n)
		return err
	case avroTime:
		ticks, err := readTime(v, t.time)
		e.long(ticks)
		return err
	case avroFloat:
		f, err := readFloat(v, 32)
		e.out = binary.LittleEndian.AppendUint32(e.out, math.Float32bits(float32(f)))
		return err
	case avroDouble:
		f, err := readFloat(v, 64)
		e.out = binary.LittleEndian.AppendUint64(e.out, math.Float64bits(f))
		return err
	case avroString:
		s, err := readText(v)
		e.out = appendAvroBytes(e.out, []byte(s))
		return err
	case avroEnum:
		i := slices.Index(t.symbols, v.Str)
		if i < 0 {
			return expected(fmt.Sprintf("one of %.200s", strings.Join(t.symbols, ", ")))
		}
		e.long(int64(i))
		return nil
	}
	b, err := t.bytesOf(v)
	switch {
	case err != nil:
		return err
	case !t.isFixed:
		e.out = appendAvroBytes(e.out, b)
	case len(b) != t.size:
		return expected(fmt.Sprintf("a value of %d bytes", t.size))
	default:
		e.out = append(e.out, b...)
	}
	return nil
}

func (e *avroEncoder) union(t *avroType, v, was gjson.Result) error {
	place := unionValue{t, v.Index}
	c, known := e.choices[place]
	if !known {
		c = e.choose(t, v, was)
		e.choices[place] = c
		return c.err
	}
	if c.err != nil {
		return c.err
	}
	return e.branch(t, c.branch, v, was)
}

func (e *avroEncoder) branch(t *avroType, i int, v, was gjson.Result) error {
	e.long(int64(i))
	return e.value(t.branches[i], v, was)
}

// choose appends v as the original's branch if it fits that, and else as the first that it fits.
func (e *avroEncoder) choose(t *avroType, v, was gjson.Result) choice {
	var order []int
	for i, branch := range t.branches {
		if was.Exists() && e.original[was.Index] == branch {
			order = slices.Insert(order, 0, i)
		} else {
			order = append(order, i)
		}
	}
	start := len(e.out)
	var cause error // from the likeliest branch
	for _, i := range order {
		err := e.branch(t, i, v, was)
		if err == nil {
			return choice{branch: i}
		}
		e.out = e.out[:start]
		if t.branches[i].kind != avroNull {
			cause = cmp.Or(cause, err)
		}
	}
	return choice{err: cmp.Or(cause, errors.New("it fits no branch of the union"))}
}

func (e *avroEncoder) record(t *avroType, v, was gjson.Result) error {
	fields, err := readFields(v)
	if err != nil {
		return err
	}
	old, _ := readFields(was)
	for _, f := range t.fields {
		value, ok := fields[f.name]
		if !ok {
			return fmt.Errorf("the field %.100q is missing", f.name)
		}
		if err := e.value(f.typ, value, old[f.name]); err != nil {
			return at(f.name, err)
		}
		delete(fields, f.name)
	}
	if len(fields) > 0 {
		return unknownField(slices.Min(slices.Collect(maps.Keys(fields))))
	}
	return nil
}

func (e *avroEncoder) array(t *avroType, v, was gjson.Result) error {
	elements, err := readArray(v)
	if err != nil {
		return err
	}
	old, _ := readArray(was)
	old = append(old, make([]gjson.Result, max(0, len(elements)-len(old)))...)
	return e.block(len(elements), func(i int) error {
		if err := e.value(t.items, elements[i], old[i]); err != nil {
			return at(strconv.Itoa(i), err)
		}
		return nil
	})
}

func (e *avroEncoder) entries(t *avroType, v, was gjson.Result) error {
	members, err := readObject(v)
	if err != nil {
		return err
	}
	old, _ := readFields(was)
	return e.block(len(members), func(i int) error {
		m := members[i]
		e.out = appendAvroBytes(e.out, []byte(m.name))
		if err := e.value(t.items, m.value, old[m.name]); err != nil {
			return at(anyKey, err)
		}
		return nil
	})
}

// block appends the items of an array or a map as one block.
func (e *avroEncoder) block(count int, item func(i int) error) error {
	if count > 0 {
		e.long(int64(count))
	}
	for i := range count {
		if err := item(i); err != nil {
			return err
		}
	}
	e.long(0)
	return nil
}

// bytesOf reads a value of a type that is stored as bytes or as a fixed.
func (t *avroType) bytesOf(v gjson.Result) ([]byte, error) {
	switch t.kind {
	case avroDecimal:
		d, err := readDecimal(v)
		if err != nil {
			return nil, err
		}
		d, exact := d.withScale(t.scale)
		if !exact || d.precision() > t.precision {
			return nil, expected(fmt.Sprintf("a decimal of at most %d digits, with %d after the point", t.precision, t.scale))
		}
		return d.bytes(t.size), nil
	case avroBigDecimal:
		d, err := readDecimal(v)
		if err != nil {
			return nil, err
		}
		return binary.AppendVarint(appendAvroBytes(nil, d.bytes(0)), int64(d.scale)), nil
	case avroUUID:
		b, err := hex.DecodeString(strings.ReplaceAll(v.Str, "-", ""))
		if err != nil || len(b) != uuidSize {
			return nil, expected("a UUID")
		}
		return b, nil
	case avroDuration:
		return readDuration(v)
	}
	return readBase64(v)
}

func readDuration(v gjson.Result) (b []byte, err error) {
	fields, err := readFields(v)
	if err != nil || len(fields) != len(durationParts) {
		return nil, expected("an object of months, days and milliseconds")
	}
	for _, name := range durationParts {
		n, err := readUint(fields[name], 32)
		if err != nil {
			return nil, at(name, err)
		}
		b = binary.LittleEndian.AppendUint32(b, uint32(n))
	}
	return b, nil
}
