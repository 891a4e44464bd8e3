package schema

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/tidwall/gjson"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
)

func (p protoMessage) encode(text, _ []byte) ([]byte, error) {
	m := dynamicpb.NewMessage(p.MessageDescriptor)
	if err := readMessage(m, gjson.ParseBytes(text), 1); err != nil {
		return nil, err
	}
	body, err := proto.MarshalOptions{Deterministic: true}.Marshal(m)
	if err != nil {
		return nil, err
	}
	return body, checkProtoSize(p.MessageDescriptor, body)
}

// readMessage fills m, which is empty, from the JSON that protoDecoder writes.
func readMessage(m protoreflect.Message, v gjson.Result, depth int) error {
	if depth > maxDepth {
		return errTooDeep
	}
	fields := m.Descriptor().Fields()
	switch shape := shapeOf(m.Descriptor()); {
	case shape == shapeWrapper:
		return readField(m, fields.ByNumber(valueField), v, depth)
	case shape == shapeDecimal:
		d, err := readDecimal(v)
		if err != nil {
			return err
		}
		m.Set(fields.ByNumber(valueField), protoreflect.ValueOfBytes(d.bytes(0)))
		m.Set(fields.ByNumber(precisionField), protoreflect.ValueOfUint32(uint32(d.precision())))
		m.Set(fields.ByNumber(scaleField), protoreflect.ValueOfInt32(int32(d.scale)))
		return nil
	case shape == shapeStruct, shape == shapeText && !v.IsObject():
		// Its error would quote the value.
		if (protojson.UnmarshalOptions{RecursionLimit: maxDepth}).Unmarshal([]byte(v.Raw), m.Interface()) != nil {
			return expected("the JSON of a " + string(m.Descriptor().FullName()))
		}
		return nil
	}
	return readMembers(m, v, depth)
}

func readMembers(m protoreflect.Message, v gjson.Result, depth int) error {
	members, err := readFields(v)
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		field := m.Descriptor().Fields().ByName(protoreflect.Name(name))
		if field == nil {
			return unknownField(name)
		}
		if members[name].Type == gjson.Null && !holdsNull(field) {
			continue
		}
		if oneof := field.ContainingOneof(); oneof != nil && m.WhichOneof(oneof) != nil {
			return fmt.Errorf("only one of the fields %q and %q may be set", m.WhichOneof(oneof).Name(), name)
		}
		if err := readField(m, field, members[name], depth); err != nil {
			return at(name, err)
		}
	}
	return nil
}

// holdsNull reports whether null is a value of the field. For any other it means that the field is not set.
func holdsNull(field protoreflect.FieldDescriptor) bool {
	return field.Message() != nil && field.Message().FullName() == "google.protobuf.Value" && !field.IsList()
}

func readField(m protoreflect.Message, field protoreflect.FieldDescriptor, v gjson.Result, depth int) error {
	switch {
	case field.IsMap():
		return readEntries(m.Mutable(field).Map(), field, v, depth)
	case field.IsList():
		return readList(m.Mutable(field).List(), field, v, depth)
	}
	value, err := readSingle(field, v, depth)
	if err == nil {
		m.Set(field, value)
	}
	return err
}

func readList(list protoreflect.List, field protoreflect.FieldDescriptor, v gjson.Result, depth int) error {
	elements, err := readArray(v)
	for i, element := range elements {
		value, err := readSingle(field, element, depth+1)
		if err != nil {
			return at(strconv.Itoa(i), err)
		}
		list.Append(value)
	}
	return err
}

func readEntries(entries protoreflect.Map, field protoreflect.FieldDescriptor, v gjson.Result, depth int) error {
	members, err := readObject(v)
	for _, m := range members {
		name := gjson.Result{Type: gjson.String, Str: m.name}
		if field.MapKey().Kind() != protoreflect.StringKind {
			name = gjson.Parse(m.name)
		}
		key, err := readSingle(field.MapKey(), name, depth)
		if err != nil {
			return fmt.Errorf("in a key: %w", err)
		}
		value, err := readSingle(field.MapValue(), m.value, depth+1)
		if err != nil {
			return at(anyKey, err)
		}
		entries.Set(key.MapKey(), value)
	}
	return err
}

// readSingle reads one value of a field.
func readSingle(field protoreflect.FieldDescriptor, v gjson.Result, depth int) (protoreflect.Value, error) {
	switch field.Kind() {
	case protoreflect.MessageKind, protoreflect.GroupKind:
		m := dynamicpb.NewMessage(field.Message())
		return protoreflect.ValueOfMessage(m), readMessage(m, v, depth+1)
	case protoreflect.StringKind:
		s, err := readText(v)
		return protoreflect.ValueOfString(s), err
	case protoreflect.BytesKind:
		b, err := readBase64(v)
		return protoreflect.ValueOfBytes(b), err
	case protoreflect.BoolKind:
		b, err := readBool(v)
		return protoreflect.ValueOfBool(b), err
	case protoreflect.FloatKind:
		f, err := readFloat(v, 32)
		return protoreflect.ValueOfFloat32(float32(f)), err
	case protoreflect.DoubleKind:
		f, err := readFloat(v, 64)
		return protoreflect.ValueOfFloat64(f), err
	case protoreflect.Uint32Kind, protoreflect.Fixed32Kind:
		n, err := readUint(v, 32)
		return protoreflect.ValueOfUint32(uint32(n)), err
	case protoreflect.Uint64Kind, protoreflect.Fixed64Kind:
		n, err := readUint(v, 64)
		return protoreflect.ValueOfUint64(n), err
	case protoreflect.Int32Kind, protoreflect.Sint32Kind, protoreflect.Sfixed32Kind:
		n, err := readInt(v, 32)
		return protoreflect.ValueOfInt32(int32(n)), err
	case protoreflect.EnumKind:
		return readEnum(field.Enum(), v)
	}
	n, err := readInt(v, 64)
	return protoreflect.ValueOfInt64(n), err
}

func readEnum(enum protoreflect.EnumDescriptor, v gjson.Result) (protoreflect.Value, error) {
	if symbol := enum.Values().ByName(protoreflect.Name(v.Str)); symbol != nil {
		return protoreflect.ValueOfEnum(symbol.Number()), nil
	}
	n, err := readInt(v, 32)
	if err != nil {
		return protoreflect.Value{}, expected("a name or a number of the enum " + string(enum.FullName()))
	}
	return protoreflect.ValueOfEnum(protoreflect.EnumNumber(n)), nil
}
