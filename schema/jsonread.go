package schema

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"github.com/weir/weir/internal/base/field"
)

// checkJSON returns text without a byte order mark, or an error if it is not JSON.
func checkJSON(text []byte) ([]byte, error) {
	text = bytes.TrimPrefix(text, []byte("\uFEFF"))
	switch {
	case len(text) > maxJSONBytes:
		return nil, tooLarge(maxJSONBytes)
	case !utf8.Valid(text):
		return nil, errNotUTF8
	case field.ValidJSON(text):
		return text, nil
	}
	var place int64
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(text, new(struct{}))); ok {
		place = syntax.Offset
	}
	return nil, fmt.Errorf("it is not valid JSON, at byte %d", place)
}

// A pathError says where in a body something is wrong. No error of this package quotes a value, which may be private.
type pathError struct {
	path  string
	cause error
}

func (e *pathError) Error() string { return fmt.Sprintf("at %.200s: %v", e.path, e.cause) }
func (e *pathError) Unwrap() error { return e.cause }

// anyKey stands in a path for a map's key, which is a value too.
const anyKey = "*"

// at puts the name of a field, or an element's index, at the front of err's path.
func at(step string, err error) error {
	if inner, ok := errors.AsType[*pathError](err); ok {
		return &pathError{step + "." + inner.path, inner.cause}
	}
	return &pathError{step, err}
}

func expected(what string) error { return errors.New("expected " + what) }

// A member is a name and its value in an object.
type member struct {
	name  string
	value gjson.Result
}

// readObject returns an object's members in their order.
func readObject(v gjson.Result) (members []member, err error) {
	if !v.IsObject() {
		return nil, expected("an object")
	}
	for name, value := range v.ForEach {
		members = append(members, member{name.Str, value})
	}
	return members, nil
}

// readFields returns an object's members by their names, none of which may occur twice.
func readFields(v gjson.Result) (map[string]gjson.Result, error) {
	members, err := readObject(v)
	fields := make(map[string]gjson.Result, len(members))
	for _, m := range members {
		if fields[m.name].Exists() {
			return nil, fmt.Errorf("the field %.100q is given twice", m.name)
		}
		fields[m.name] = m.value
	}
	return fields, err
}

func unknownField(name string) error { return fmt.Errorf("the schema has no field %.100q", name) }

func readArray(v gjson.Result) (elements []gjson.Result, err error) {
	if !v.IsArray() {
		return nil, expected("an array")
	}
	for _, element := range v.ForEach {
		elements = append(elements, element)
	}
	return elements, nil
}

func readBool(v gjson.Result) (bool, error) {
	if !v.IsBool() {
		return false, expected("true or false")
	}
	return v.Bool(), nil
}

func readInt(v gjson.Result, bits int) (int64, error) {
	n, err := strconv.ParseInt(v.Raw, 10, bits)
	if err != nil {
		return 0, expected(fmt.Sprintf("an integer of %d bits", bits))
	}
	return n, nil
}

func readUint(v gjson.Result, bits int) (uint64, error) {
	n, err := strconv.ParseUint(v.Raw, 10, bits)
	if err != nil {
		return 0, expected(fmt.Sprintf("an unsigned integer of %d bits", bits))
	}
	return n, nil
}

// quietNaN has the bits that Java and Python give NaN. Go's own differ.
const quietNaN = 0x7ff8 << 48

func readFloat(v gjson.Result, bits int) (float64, error) {
	switch v.Str {
	case "NaN":
		return math.Float64frombits(quietNaN), nil
	case "Infinity":
		return math.Inf(1), nil
	case "-Infinity":
		return math.Inf(-1), nil
	}
	f, err := strconv.ParseFloat(v.Raw, bits)
	if err != nil {
		return 0, expected(fmt.Sprintf("a number that a float of %d bits can hold", bits))
	}
	return f, nil
}

func readText(v gjson.Result) (string, error) {
	if v.Type != gjson.String {
		return "", expected("a string")
	}
	return v.Str, nil
}

func readBase64(v gjson.Result) ([]byte, error) {
	b, err := base64.StdEncoding.DecodeString(v.Str)
	if err != nil || v.Type != gjson.String {
		return nil, expected("a string in base64")
	}
	return b, nil
}
