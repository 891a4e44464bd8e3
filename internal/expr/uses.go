package expr

import (
	"slices"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
)

// A bodyUse says which parts of a body some expressions can reach. The rest is checked, and not converted.
type bodyUse struct {
	named  bool // the body is mentioned at all
	whole  bool
	fields []string // of the top level
}

func (u *bodyUse) add(other bodyUse) {
	u.named = u.named || other.named
	u.whole = u.whole || other.whole
	for _, name := range other.fields {
		if !slices.Contains(u.fields, name) {
			u.fields = append(u.fields, name)
		}
	}
}

func (u *bodyUse) hasField(name string) bool { return u.whole || slices.Contains(u.fields, name) }

// bodyUseOf looks at each mention of the body in an expression.
func bodyUseOf(tree *ast.AST) (use bodyUse) {
	isBody := func(e ast.NavigableExpr) bool {
		// A leading dot names the variable even where a macro has one of the same name.
		return e.Kind() == ast.IdentKind && (e.AsIdent() == bodyName || e.AsIdent() == "."+bodyName)
	}
	for _, mention := range ast.MatchDescendants(ast.NavigateAST(tree), isBody) {
		use.named = true
		use.add(useAt(mention))
	}
	return use
}

// useAt returns what one mention of the body can reach: a field that it names, or else all of it.
func useAt(mention ast.NavigableExpr) bodyUse {
	parent, ok := mention.Parent()
	if ok && parent.Kind() == ast.SelectKind {
		return bodyUse{fields: []string{parent.AsSelect().FieldName()}}
	}
	if !ok || parent.Kind() != ast.CallKind || len(parent.AsCall().Args()) != 2 {
		return bodyUse{whole: true}
	}
	call := parent.AsCall()
	operand := call.Args()[1].AsLiteral() // nil unless it is a literal
	switch call.FunctionName() {
	case operators.Index, operators.OptIndex, operators.OptSelect:
		if name, isText := operand.(types.String); isText {
			return bodyUse{fields: []string{string(name)}}
		}
	case operators.Equals, operators.NotEquals:
		if operand == types.NullValue {
			return bodyUse{}
		}
	}
	return bodyUse{whole: true}
}
