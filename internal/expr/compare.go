package expr

import (
	"errors"

	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"cel.dev/cel-go/interpreter"
)

var errStringAndNumber = errors.New("a string cannot be compared with a number")

// strictComparisons is a decorator that makes ==, != and "in" err on a string and a number. CEL takes the two as unequal,
// so that the filter body.total == 30 would drop a message whose decimal is "30.00".
func strictComparisons(step interpreter.InterpretableV2) (interpreter.InterpretableV2, error) {
	if call, isCall := step.(interpreter.InterpretableCall); isCall {
		switch call.Function() {
		case operators.Equals, operators.NotEquals, operators.In:
			return &comparison{call, call.Function(), call.Args()[0], call.Args()[1]}, nil
		}
	}
	return step, nil
}

// A comparison takes the place of CEL's ==, != or "in".
type comparison struct {
	interpreter.InterpretableCall
	operator    string
	left, right interpreter.InterpretableV2
}

// Eval implements interpreter.Interpretable.
func (c *comparison) Eval(vars interpreter.Activation) ref.Val {
	return interpreter.EvalActivation(vars, c.Exec)
}

// Exec implements interpreter.InterpretableV2.
func (c *comparison) Exec(frame *interpreter.ExecutionFrame) ref.Val {
	left := c.left.Exec(frame)
	if types.IsError(left) {
		return left
	}
	right := c.right.Exec(frame)
	if types.IsError(right) {
		return right
	}
	result := c.compare(left, right)
	frame.CostTracker().EvalBinary(frame, c.ID(), c.InterpretableCall, left, right, result)
	return result
}

func (c *comparison) compare(left, right ref.Val) ref.Val {
	if c.operator != operators.In {
		if kindOf(left)|kindOf(right) == stringKind|numberKind {
			return types.WrapErr(errStringAndNumber)
		}
		return types.Bool((types.Equal(left, right) == types.True) == (c.operator == operators.Equals))
	}
	container, isContainer := right.(traits.Container)
	if !isContainer {
		return types.MaybeNoSuchOverloadErr(right)
	}
	if hasOnlyOtherKind(right, left) {
		return types.WrapErr(errStringAndNumber)
	}
	return container.Contains(left)
}

// Args implements interpreter.InterpretableCall. CEL's optimizer replaces "in" on a constant list with a lookup of the
// first argument in a set, so that argument has to make the check itself.
func (c *comparison) Args() []interpreter.InterpretableV2 {
	if list, isConstant := c.right.(interpreter.InterpretableConst); isConstant && c.operator == operators.In {
		return []interpreter.InterpretableV2{&soughtItem{c.left, list.Value()}, c.right}
	}
	return c.InterpretableCall.Args()
}

// A soughtItem is the left side of "in" on a constant list.
type soughtItem struct {
	interpreter.InterpretableV2
	list ref.Val
}

// Exec implements interpreter.InterpretableV2.
func (s *soughtItem) Exec(frame *interpreter.ExecutionFrame) ref.Val {
	item := s.InterpretableV2.Exec(frame)
	if hasOnlyOtherKind(s.list, item) {
		return types.WrapErr(errStringAndNumber)
	}
	return item
}

// A kindSet says whether there are strings or numbers among some values.
type kindSet uint8

const (
	stringKind kindSet = 1 << iota
	numberKind
)

func kindOf(value ref.Val) kindSet {
	switch value.(type) {
	case types.String:
		return stringKind
	case types.Int, types.Uint, types.Double, longInteger:
		return numberKind
	}
	return 0
}

// hasOnlyOtherKind reports whether a string is sought in a list that has numbers and no string, or the reverse.
func hasOnlyOtherKind(container, item ref.Val) bool {
	list, isList := container.(traits.Lister)
	sought := kindOf(item)
	if !isList || sought == 0 {
		return false
	}
	var seen kindSet
	size, _ := list.Size().(types.Int)
	for i := range size {
		seen |= kindOf(list.Get(i))
		if seen&sought != 0 {
			return false
		}
	}
	return seen != 0
}
