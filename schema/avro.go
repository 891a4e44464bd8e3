package schema

import (
	"errors"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"
)

// An avroKind is an Avro type, or a logical type that has its own JSON.
type avroKind int

const (
	avroNull avroKind = iota
	avroBoolean
	avroInt
	avroLong
	avroFloat
	avroDouble
	avroString
	avroBytes // and fixed
	avroEnum
	avroRecord
	avroArray
	avroMap
	avroUnion

	avroTime
	avroDecimal
	avroBigDecimal
	avroUUID
	avroDuration
)

// bits is the size of an int or a long.
func (k avroKind) bits() int {
	if k == avroInt {
		return 32
	}
	return 64
}

var avroPrimitives = map[string]avroKind{
	"null": avroNull, "boolean": avroBoolean, "int": avroInt, "long": avroLong,
	"float": avroFloat, "double": avroDouble, "string": avroString, "bytes": avroBytes,
}

// An avroType is a compiled Avro schema, or a part of one. Types may form cycles.
type avroType struct {
	kind avroKind

	fields   []avroField // of a record
	symbols  []string    // of an enum
	items    *avroType   // of an array or a map
	branches []*avroType // of a union

	isFixed bool // its bytes have no length before them
	size    int  // of a fixed

	precision, scale int // of a decimal
	time             timeUnit
}

type avroField struct {
	name  string
	label string // the name in JSON, with its colon
	typ   *avroType
}

// A duration is three unsigned integers of four bytes each.
const durationSize = 12

var durationParts = [...]string{"months", "days", "milliseconds"}

func (t *avroType) codec(b []byte) (codec, []byte, error) {
	if !t.isFixed && (t.kind == avroBytes || t.kind == avroDecimal || t.kind == avroBigDecimal) {
		return bareBytes{t}, b, nil
	}
	return t, b, nil
}

// compileAvro returns the type of the last source.
//
// It reads only what decides the encoding. Registries hold schemas that twmb/avro's parser refuses, although their
// messages are sound: one with a default of the wrong type, or two references that both define a type.
func compileAvro(sources []source) (format, error) {
	named := avroNames{}
	var t *avroType
	for _, s := range sources {
		text, err := checkJSON([]byte(s.text))
		if err != nil {
			return nil, err
		}
		t, err = named.parse(gjson.ParseBytes(text), "", 0)
		if err != nil {
			return nil, err
		}
	}
	return t, nil
}

// avroNames has the records, enums and fixed types that are defined so far, by their full names.
type avroNames map[string]*avroType

func (named avroNames) parse(v gjson.Result, namespace string, depth int) (*avroType, error) {
	switch {
	case depth > maxDepth:
		return nil, errTooDeep
	case v.Type == gjson.String:
		return named.lookUp(v.Str, namespace)
	case v.IsArray():
		return named.parseUnion(v, namespace, depth)
	case !v.IsObject():
		return nil, expected("a type")
	}
	attributes := v.Map()
	var err error
	t := new(avroType)
	switch name := attributes["type"].Str; name {
	case "array":
		t.kind = avroArray
		t.items, err = named.parse(attributes["items"], namespace, depth+1)
	case "map":
		t.kind = avroMap
		t.items, err = named.parse(attributes["values"], namespace, depth+1)
	case "record", "error":
		t.kind = avroRecord
		namespace = named.define(t, attributes, namespace)
		t.fields, err = named.parseFields(attributes["fields"], namespace, depth)
	case "enum":
		t.kind = avroEnum
		named.define(t, attributes, namespace)
		for _, symbol := range attributes["symbols"].Array() {
			t.symbols = append(t.symbols, symbol.Str)
		}
	case "fixed":
		t.kind = avroBytes
		t.isFixed = true
		t.size = int(attributes["size"].Int())
		named.define(t, attributes, namespace)
		if t.size < 0 || t.size > maxJSONBytes || !attributes["size"].Exists() {
			err = errors.New("a fixed type has no valid size")
		}
	default:
		kind, isPrimitive := avroPrimitives[name]
		if !isPrimitive {
			return named.parse(attributes["type"], namespace, depth+1)
		}
		t.kind = kind
	}
	t.applyLogicalType(attributes)
	return t, err
}

func (named avroNames) lookUp(name, namespace string) (*avroType, error) {
	if kind, ok := avroPrimitives[name]; ok {
		return &avroType{kind: kind}, nil
	}
	for _, candidate := range []string{fullName(name, namespace), name} {
		if t := named[candidate]; t != nil {
			return t, nil
		}
	}
	return nil, fmt.Errorf("the type %.200q is not defined, here or in a reference", name)
}

// define records a named type, and returns the namespace of the types within it.
func (named avroNames) define(t *avroType, attributes map[string]gjson.Result, namespace string) string {
	if own := attributes["namespace"]; own.Type == gjson.String {
		namespace = own.Str
	}
	name := fullName(attributes["name"].Str, namespace)
	named[name] = t
	return name[:max(0, strings.LastIndexByte(name, '.'))]
}

func fullName(name, namespace string) string {
	if namespace == "" || strings.Contains(name, ".") {
		return strings.TrimPrefix(name, ".")
	}
	return namespace + "." + name
}

func (named avroNames) parseUnion(v gjson.Result, namespace string, depth int) (*avroType, error) {
	t := &avroType{kind: avroUnion}
	for _, element := range v.Array() {
		branch, err := named.parse(element, namespace, depth+1)
		if err != nil {
			return nil, err
		}
		if branch.kind == avroUnion {
			return nil, errors.New("a union has a union as a branch")
		}
		t.branches = append(t.branches, branch)
	}
	return t, nil
}

func (named avroNames) parseFields(v gjson.Result, namespace string, depth int) (fields []avroField, err error) {
	if !v.IsArray() {
		return nil, errors.New("a record has no list of fields")
	}
	for _, field := range v.Array() {
		name := field.Get("name").Str
		typ, err := named.parse(field.Get("type"), namespace, depth+1)
		if err != nil {
			return nil, at(name, err)
		}
		fields = append(fields, avroField{name: name, label: string(appendQuoted(nil, name)) + ":", typ: typ})
	}
	return fields, nil
}

// applyLogicalType changes t's kind to its logical type. As the specification asks, it ignores one that is unknown or invalid.
func (t *avroType) applyLogicalType(attributes map[string]gjson.Result) {
	logical := attributes["logicalType"].Str
	if unit, ok := timeUnits[logical]; ok && unit.kind == t.kind {
		t.kind = avroTime
		t.time = unit
	}
	if t.kind != avroBytes {
		return
	}
	t.precision = int(attributes["precision"].Int())
	t.scale = int(attributes["scale"].Int())
	switch {
	case logical == "decimal" && t.precision > 0 && t.scale >= 0 && t.scale <= t.precision:
		t.kind = avroDecimal
	case logical == "big-decimal" && !t.isFixed:
		t.kind = avroBigDecimal
	case logical == "uuid" && t.size == uuidSize:
		t.kind = avroUUID
	case logical == "duration" && t.size == durationSize:
		t.kind = avroDuration
	}
}

// bareBytes is the codec of a schema that is only "bytes". Confluent's serializers leave out the length there.
type bareBytes struct{ *avroType }

func (b bareBytes) decode(body []byte) ([]byte, error) {
	return b.avroType.decode(appendAvroBytes(nil, body))
}

func (b bareBytes) encode(text, _ []byte) ([]byte, error) { return b.bytesOf(gjson.ParseBytes(text)) }
