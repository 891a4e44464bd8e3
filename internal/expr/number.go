package expr

import (
	"errors"
	"reflect"
	"strconv"
	"strings"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"github.com/tidwall/gjson"
)

// numberOf returns an integer exactly, since a double would make two long ids equal.
func numberOf(number gjson.Result) ref.Val {
	if strings.ContainsAny(number.Raw, ".eE") {
		return types.Double(number.Num)
	}
	if n, err := strconv.ParseInt(number.Raw, 10, 64); err == nil {
		return types.Int(n)
	}
	if n, err := strconv.ParseUint(number.Raw, 10, 64); err == nil {
		return types.Uint(n)
	}
	return longInteger(number.Raw)
}

// A longInteger is the digits of an integer of more than 64 bits. It equals only itself, and all else that is done with it errs.
// A CEL error cannot stand for it, since CEL takes one inside a list or map as equal to anything.
type longInteger string

var errLongInteger = errors.New("an integer of more than 64 bits cannot be converted")

// Equal implements ref.Val.
func (n longInteger) Equal(other ref.Val) ref.Val {
	digits, isLong := other.(longInteger)
	return types.Bool(isLong && digits == n)
}

// Type implements ref.Val.
func (longInteger) Type() ref.Type { return types.NewOpaqueType("integer of more than 64 bits") }

// Value implements ref.Val.
func (n longInteger) Value() any { return string(n) }

// ConvertToType implements ref.Val.
func (longInteger) ConvertToType(ref.Type) ref.Val { return types.WrapErr(errLongInteger) }

// ConvertToNative implements ref.Val.
func (longInteger) ConvertToNative(reflect.Type) (any, error) { return nil, errLongInteger }
