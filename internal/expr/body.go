package expr

import (
	"bytes"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"github.com/tidwall/gjson"

	"github.com/weir/weir/internal/base/field"
)

// The limits on a body that an expression reads.
const (
	MaxBodyNesting = 100

	// MaxBodyValues counts only the values in those fields of the top level that the expression names.
	MaxBodyValues = 100_000
)

// readBody returns the parts of a JSON body that use names, as a CEL value. An empty body is null.
// One that cannot be read is a CEL error, which the expression fails with unless its result is clear without the body.
func readBody(value []byte, use *bodyUse) ref.Val {
	if len(value) == 0 {
		return types.NullValue
	}
	body, err := field.JSONOf(value)
	if err != nil {
		return types.WrapErr(err)
	}
	// This comes first, because the validator recurses.
	if isTooDeep(body) {
		return types.NewErr("the body is not JSON, or is nested more than %d deep", MaxBodyNesting)
	}
	if !gjson.ValidBytes(body) {
		return types.NewErr("the body is not JSON")
	}
	var c converter
	converted := c.convert(gjson.ParseBytes(body), use)
	if c.values > MaxBodyValues {
		return types.NewErr("the fields that the expression reads have more than %d values", MaxBodyValues)
	}
	return converted
}

// isTooDeep reports whether the brackets outside a body's strings are nested beyond MaxBodyNesting.
func isTooDeep(body []byte) bool {
	if bytes.Count(body, []byte("{"))+bytes.Count(body, []byte("[")) <= MaxBodyNesting {
		return false
	}
	depth := 0
	inString := false
	for i := 0; i < len(body) && depth <= MaxBodyNesting; i++ {
		switch c := body[i]; {
		case c == '\\':
			i++
		case c == '"':
			inString = !inString
		case inString:
		case c == '{' || c == '[':
			depth++
		case c == '}' || c == ']':
			depth--
		}
	}
	return depth > MaxBodyNesting
}

// A converter turns valid JSON into CEL values, and stops once it has made too many.
type converter struct{ values int }

var wholeValue = &bodyUse{whole: true}

// convert returns a JSON value. Of an object it keeps only the fields that use names.
func (c *converter) convert(value gjson.Result, use *bodyUse) ref.Val {
	c.values++
	switch {
	case value.Type == gjson.String:
		return types.String(value.Str)
	case value.Type == gjson.Number:
		return numberOf(value)
	case value.IsBool():
		return types.Bool(value.Bool())
	case value.IsObject():
		return c.convertObject(value, use)
	case value.IsArray():
		return c.convertArray(value)
	}
	return types.NullValue
}

// convertObject lets the last of two fields with one name count, as most parsers do.
func (c *converter) convertObject(object gjson.Result, use *bodyUse) ref.Val {
	fields := map[string]ref.Val{}
	object.ForEach(func(name, value gjson.Result) bool {
		if use.hasField(name.Str) {
			fields[name.Str] = c.convert(value, wholeValue)
		}
		return c.values <= MaxBodyValues
	})
	return types.NewMap(types.DefaultTypeAdapter, fields)
}

func (c *converter) convertArray(array gjson.Result) ref.Val {
	var items []ref.Val
	array.ForEach(func(_, item gjson.Result) bool {
		items = append(items, c.convert(item, wholeValue))
		return c.values <= MaxBodyValues
	})
	return types.NewRefValList(types.DefaultTypeAdapter, items)
}
