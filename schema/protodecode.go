package schema

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
)

// A protoDecoder writes a message that the library has parsed as JSON. The library's protojson cannot stand in for it:
// that quotes long integers, knows no decimals, has no limit on its output, and varies its spacing on purpose, which
// would give one key several spellings.
type protoDecoder struct{ *writer }

func (p protoMessage) decode(body []byte) ([]byte, error) {
	if err := checkProtoSize(p.MessageDescriptor, body); err != nil {
		return nil, err
	}
	m := dynamicpb.NewMessage(p.MessageDescriptor)
	if err := unmarshal(body, m); err != nil {
		return nil, fmt.Errorf("it is no %s: %w", p.FullName(), err)
	}
	return writeJSON(body, func(w *writer) error { return protoDecoder{w}.message(m) })
}

// unmarshal parses body into m, which is empty.
func unmarshal(body []byte, m proto.Message) (err error) {
	// The library panics on a map's entry that has a second key of another type.
	defer func() {
		if recover() != nil {
			err = errors.New("its encoding is damaged")
		}
	}()
	return proto.UnmarshalOptions{RecursionLimit: maxDepth, Merge: true}.Unmarshal(body, m)
}

func (d protoDecoder) message(m protoreflect.Message) error {
	if err := checkWireTypes(m); err != nil {
		return err
	}
	fields := m.Descriptor().Fields()
	switch shapeOf(m.Descriptor()) {
	case shapeWrapper:
		field := fields.ByNumber(valueField)
		return d.single(field, m.Get(field))
	case shapeDecimal:
		return d.decimal(m.Get(fields.ByNumber(valueField)).Bytes(), int(m.Get(fields.ByNumber(scaleField)).Int()))
	case shapeStruct:
		return d.standard(m)
	case shapeText:
		if d.standard(m) == nil {
			return nil
		}
	}
	return d.object(m)
}

// checkWireTypes refuses a message in which one of the schema's fields has another type. The parser sets that aside
// as an unknown field, so the JSON would show a default in its place.
func checkWireTypes(m protoreflect.Message) error {
	for unknown := m.GetUnknown(); len(unknown) > 0; {
		number, _, size := protowire.ConsumeField(unknown)
		if size < 0 {
			return protowire.ParseError(size)
		}
		if field := m.Descriptor().Fields().ByNumber(number); field != nil {
			return at(string(field.Name()), expected("the type "+field.Kind().String()))
		}
		unknown = unknown[size:]
	}
	return nil
}

// standard writes Protobuf's own JSON of a well-known type. If it fails, it writes nothing.
func (d protoDecoder) standard(m protoreflect.Message) error {
	text, err := protojson.Marshal(m.Interface())
	if err != nil {
		return err
	}
	out := bytes.NewBuffer(d.out)
	err = json.Compact(out, text)
	d.out = out.Bytes()
	return err
}

// object writes the fields in the schema's order. One that can be absent, and is, is left out.
func (d protoDecoder) object(m protoreflect.Message) error {
	if err := d.open('{'); err != nil {
		return err
	}
	fields := m.Descriptor().Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		if field.HasPresence() && !m.Has(field) {
			continue
		}
		if err := d.label(string(field.Name())); err != nil {
			return err
		}
		if err := d.field(field, m.Get(field)); err != nil {
			return at(string(field.Name()), err)
		}
	}
	d.close('}')
	return nil
}

func (d protoDecoder) label(name string) error {
	if err := d.next(); err != nil {
		return err
	}
	err := d.string(name)
	d.raw(":")
	return err
}

func (d protoDecoder) string(s string) error {
	if !utf8.ValidString(s) {
		return errNotUTF8
	}
	d.out = appendQuoted(d.out, s)
	return nil
}

func (d protoDecoder) field(field protoreflect.FieldDescriptor, v protoreflect.Value) error {
	switch {
	case field.IsMap():
		return d.entries(field.MapValue(), v.Map())
	case field.IsList():
		return d.list(field, v.List())
	}
	return d.single(field, v)
}

func (d protoDecoder) list(field protoreflect.FieldDescriptor, list protoreflect.List) error {
	if err := d.open('['); err != nil {
		return err
	}
	for i := range list.Len() {
		if err := d.next(); err != nil {
			return err
		}
		if err := d.single(field, list.Get(i)); err != nil {
			return at(strconv.Itoa(i), err)
		}
	}
	d.close(']')
	return nil
}

// entries writes a map in the order of its keys' text.
func (d protoDecoder) entries(field protoreflect.FieldDescriptor, m protoreflect.Map) error {
	type entry struct {
		key   string
		value protoreflect.Value
	}
	entries := make([]entry, 0, m.Len())
	for key, value := range m.Range {
		entries = append(entries, entry{key.String(), value})
	}
	slices.SortFunc(entries, func(a, b entry) int { return cmp.Compare(a.key, b.key) })
	if err := d.open('{'); err != nil {
		return err
	}
	for _, e := range entries {
		if err := d.label(e.key); err != nil {
			return err
		}
		if err := d.single(field, e.value); err != nil {
			return at(anyKey, err)
		}
	}
	d.close('}')
	return nil
}

// single writes one value of a field.
func (d protoDecoder) single(field protoreflect.FieldDescriptor, v protoreflect.Value) error {
	switch field.Kind() {
	case protoreflect.MessageKind, protoreflect.GroupKind:
		return d.message(v.Message())
	case protoreflect.StringKind:
		return d.string(v.String())
	case protoreflect.BytesKind:
		d.base64(v.Bytes())
	case protoreflect.BoolKind:
		d.out = strconv.AppendBool(d.out, v.Bool())
	case protoreflect.FloatKind:
		d.float(v.Float(), 32)
	case protoreflect.DoubleKind:
		d.float(v.Float(), 64)
	case protoreflect.Uint32Kind, protoreflect.Fixed32Kind, protoreflect.Uint64Kind, protoreflect.Fixed64Kind:
		d.out = strconv.AppendUint(d.out, v.Uint(), 10)
	case protoreflect.EnumKind:
		if symbol := field.Enum().Values().ByNumber(v.Enum()); symbol != nil {
			return d.string(string(symbol.Name()))
		}
		d.integer(int64(v.Enum()))
	default:
		d.integer(v.Int())
	}
	return nil
}
