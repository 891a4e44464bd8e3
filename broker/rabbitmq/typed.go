package rabbitmq

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// typedFormat is the first byte of a typed header in a parked message. The rest is the value as
// AMQP 0-9-1 writes it in a table, with RabbitMQ's letters for the types.
const typedFormat = 1

var errDamagedField = errors.New("a typed header is damaged")

// typedCodec implements broker.TypedCodec. The client's own code for this is not exported.
type typedCodec struct{}

// EncodeTyped implements broker.TypedCodec.
func (typedCodec) EncodeTyped(value fmt.Stringer) ([]byte, error) {
	f, ok := value.(field)
	if !ok {
		return nil, fmt.Errorf("rabbitmq: a header of type %T is not one of this driver's", value)
	}
	data, err := f.appendTo([]byte{typedFormat})
	return data, prefix.Add(err)
}

// DecodeTyped implements broker.TypedCodec.
func (typedCodec) DecodeTyped(data []byte) (fmt.Stringer, error) {
	if len(data) == 0 || data[0] != typedFormat {
		return nil, errors.New("rabbitmq: a typed header is damaged, or was stored by a newer version of weir")
	}
	f, rest, err := readField(data[1:], 0)
	if err != nil || len(rest) > 0 {
		return nil, prefix.Add(errDamagedField)
	}
	return f, nil
}

// appendTo appends the field's type and value.
func (f field) appendTo(b []byte) ([]byte, error) {
	var letter byte
	switch v := f.Value.(type) {
	case nil:
		return append(b, 'V'), nil
	case string:
		return appendSized(append(b, 'S'), []byte(v)), nil
	case []byte:
		return appendSized(append(b, 'x'), v), nil
	case []any:
		body, err := encodeArray(v)
		return appendSized(append(b, 'A'), body), err
	case amqp.Table:
		body, err := encodeTable(v)
		return appendSized(append(b, 'F'), body), err
	case time.Time:
		return binary.Append(append(b, 'T'), binary.BigEndian, v.Unix())
	case bool:
		letter = 't'
	case int8:
		letter = 'b'
	case uint8:
		letter = 'B'
	case int16:
		letter = 's'
	case uint16:
		letter = 'u'
	case int32:
		letter = 'I'
	case uint32:
		letter = 'i'
	case int64:
		letter = 'l'
	case float32:
		letter = 'f'
	case float64:
		letter = 'd'
	case amqp.Decimal:
		letter = 'D'
	default:
		return nil, fmt.Errorf("AMQP has no header of type %T", v)
	}
	return binary.Append(append(b, letter), binary.BigEndian, f.Value)
}

// appendSized is the reverse of sized.
func appendSized(b, body []byte) []byte {
	return append(binary.BigEndian.AppendUint32(b, uint32(len(body))), body...)
}

func encodeArray(values []any) (body []byte, err error) {
	for _, value := range values {
		if body, err = (field{value}).appendTo(body); err != nil {
			return nil, err
		}
	}
	return body, nil
}

// encodeTable sorts the names, so that equal tables have equal bytes.
func encodeTable(table amqp.Table) (body []byte, err error) {
	for _, name := range slices.Sorted(maps.Keys(table)) {
		body = append(body, byte(len(name)))
		body = append(body, name...)
		if body, err = (field{table[name]}).appendTo(body); err != nil {
			return nil, err
		}
	}
	return body, nil
}

// readField returns the field at the start of b, and the bytes after it.
func readField(b []byte, depth int) (f field, rest []byte, err error) {
	if len(b) == 0 || depth > maxDepth {
		return field{}, nil, errDamagedField
	}
	letter, b := b[0], b[1:]
	if read := fixedReaders[letter]; read != nil {
		return read(b)
	}
	body, ok := sized(b)
	if !ok {
		return field{}, nil, errDamagedField
	}
	switch letter {
	case 'S':
		f.Value = string(body)
	case 'x':
		f.Value = bytes.Clone(body)
	case 'A':
		f.Value, err = decodeArray(body, depth+1)
	case 'F':
		f.Value, err = decodeTable(body, depth+1)
	default:
		err = errDamagedField
	}
	return f, b[4+len(body):], err
}

// fixedReaders read the types that have a fixed size.
var fixedReaders = map[byte]func([]byte) (field, []byte, error){
	't': readFixed[bool], 'b': readFixed[int8], 'B': readFixed[uint8], 's': readFixed[int16], 'u': readFixed[uint16],
	'I': readFixed[int32], 'i': readFixed[uint32], 'l': readFixed[int64], 'f': readFixed[float32], 'd': readFixed[float64],
	'D': readFixed[amqp.Decimal], 'T': readTime, 'V': readVoid,
}

func readFixed[T bool | int8 | uint8 | int16 | uint16 | int32 | uint32 | int64 | float32 | float64 | amqp.Decimal](b []byte) (field, []byte, error) {
	var value T
	n, err := binary.Decode(b, binary.BigEndian, &value)
	return field{value}, b[n:], err
}

func readTime(b []byte) (field, []byte, error) {
	var seconds int64
	n, err := binary.Decode(b, binary.BigEndian, &seconds)
	return field{time.Unix(seconds, 0)}, b[n:], err
}

func readVoid(b []byte) (field, []byte, error) { return field{}, b, nil }

func decodeArray(body []byte, depth int) (values []any, err error) {
	values = []any{}
	for len(body) > 0 {
		var f field
		if f, body, err = readField(body, depth); err != nil {
			return nil, err
		}
		values = append(values, f.Value)
	}
	return values, nil
}

func decodeTable(body []byte, depth int) (table amqp.Table, err error) {
	table = amqp.Table{}
	for len(body) > 0 {
		end := 1 + int(body[0])
		if end > len(body) {
			return nil, errDamagedField
		}
		name := string(body[1:end])
		var f field
		if f, body, err = readField(body[end:], depth); err != nil {
			return nil, err
		}
		table[name] = f.Value
	}
	return table, nil
}
