package expr

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/parser"

	"github.com/weir/weir/internal/base/plain"
)

// A failure is an error of evaluation, and the part of the expression where it arose.
type failure struct {
	source *ast.SourceInfo
	node   ast.Expr
	values []ref.Val // of operandsOf(node), with nil for one that is not known
	cause  error
}

// operandsOf returns the parts of a node whose values can make it fail.
func operandsOf(node ast.Expr) []ast.Expr {
	switch node.Kind() {
	case ast.SelectKind:
		return []ast.Expr{node.AsSelect().Operand()}
	case ast.ComprehensionKind:
		return []ast.Expr{node.AsComprehension().IterRange()}
	case ast.CallKind:
		call := node.AsCall()
		if call.IsMemberFunction() {
			return append([]ast.Expr{call.Target()}, call.Args()...)
		}
		return call.Args()
	}
	return nil
}

// Error has only the expression's text and the names of types. It leaves out CEL's own text, which may quote the message.
func (f *failure) Error() string {
	operands := operandsOf(f.node)
	function := f.node.AsCall().FunctionName() // empty unless it is a call
	switch {
	case f.node.Kind() == ast.SelectKind && f.values[0] != nil:
		return f.missing(f.node.AsSelect().FieldName())
	case function == operators.Index && f.values[0] != nil:
		if name, isText := operands[1].AsLiteral().(types.String); isText {
			return f.missing(string(name))
		}
		return fmt.Sprintf("%s: %s, and has no such key or index", f.text(f.node), f.describe(0))
	case f.node.Kind() == ast.ComprehensionKind && !isContainer(f.values[0]):
		return f.describe(0) + ", and must be a list or a map"
	case function == operators.LogicalAnd, function == operators.LogicalOr, function == operators.Conditional:
		for i, value := range f.values {
			if value != nil && value.Type() != types.BoolType && !types.IsError(value) {
				return f.describe(i) + ", and must be true or false"
			}
		}
	}
	parts := []string{f.text(f.node) + ": " + f.problem()}
	for i, value := range f.values {
		if value != nil {
			parts = append(parts, f.describe(i))
		}
	}
	return strings.Join(parts, "; ")
}

// missing says why a field cannot be read.
func (f *failure) missing(field string) string {
	if f.values[0].Type() == types.MapType {
		return fmt.Sprintf("no such key: %s, in %s", plain.Cut(field, maxQuotedText), f.text(operandsOf(f.node)[0]))
	}
	return fmt.Sprintf("%s, so %s cannot be read", f.describe(0), f.text(f.node))
}

// valueFreeErrors are the errors of a call that are known to quote no value.
var valueFreeErrors = []string{
	errStringAndNumber.Error(), "division by zero", "modulus by zero",
	"integer overflow", "unsigned integer overflow", "duration overflow", "timestamp overflow",
}

func (f *failure) problem() string {
	switch text := f.cause.Error(); {
	case strings.HasPrefix(text, "no such overload"):
		return "the operation does not take these types"
	case slices.Contains(valueFreeErrors, text):
		return text
	}
	return "the operation does not take these values"
}

// describe names an operand and its type.
func (f *failure) describe(i int) string {
	name := f.text(operandsOf(f.node)[i])
	switch value := f.values[i]; {
	case value == types.NullValue && name == bodyName:
		return "the body is empty or null"
	case value == types.NullValue:
		return name + " is null"
	default:
		return name + " is of the type " + strings.TrimPrefix(value.Type().TypeName(), "google.protobuf.")
	}
}

// text returns a part of the expression on one line.
func (f *failure) text(node ast.Expr) string {
	text, err := parser.Unparse(node, f.source, parser.WrapOnOperators())
	if err != nil {
		return "a part of the expression"
	}
	return plain.Cut(text, maxQuotedText)
}

// explain puts an error of evaluation into a user's terms.
func (e *Expr) explain(err error, v *variables) error {
	if unreadable, isError := v.body.(*types.Err); isError && errors.Is(err, unreadable) {
		return errors.New(unreadable.Error())
	}
	if found := e.trace(v); found != nil {
		return errors.New(found.Error()) // A failure holds on to the message's values.
	}
	return errors.New("the expression cannot be evaluated on this message")
}
