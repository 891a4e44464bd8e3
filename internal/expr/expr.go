// Package expr compiles and evaluates the expressions of filters and routes. They are in CEL, over a message's
// body, key, topic and headers. docs/guides/filters.md describes what they see.
package expr

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"unicode/utf8"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/ext"
	"cel.dev/cel-go/interpreter"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/plain"
)

// The limits on an expression.
const (
	MaxLength  = 10_000 // in characters
	MaxNesting = 100

	// MaxCost bounds one evaluation, in CEL's own measure: about one for each operation.
	MaxCost = 1_000_000

	maxRegexSize = 10_000 // in instructions
)

// The limits on the text of an error.
const (
	maxProblemText = 400 // of what CEL says about an expression that does not compile
	maxQuotedText  = 100 // of each part of an expression that an error of evaluation quotes
)

// environment is built at first use, so that a process with no expression does not pay for it.
var environment = sync.OnceValues(func() (*cel.Env, error) {
	return cel.NewEnv(
		cel.Variable(bodyName, cel.DynType),
		cel.Variable(keyName, cel.StringType),
		cel.Variable(topicName, cel.StringType),
		cel.Variable(headersName, cel.MapType(cel.StringType, cel.StringType)),
		cel.OptionalTypes(),
		ext.Strings(),
		cel.EnableMacroCallTracking(), // so that an error can quote a macro
		cel.CrossTypeNumericComparisons(true),
		cel.ParserRecursionLimit(MaxNesting),
		cel.RegexProgramSizeLimit(maxRegexSize),
		cel.ASTValidators(cel.ValidateRegexLiterals(), cel.ValidateTimestampLiterals(), cel.ValidateDurationLiterals()),
	)
})

// An Expr is a compiled expression that is true or false of a message. Its calls may overlap.
type Expr struct {
	checked *cel.Ast
	program cel.Program
	reads   bodyUse
}

// Compile checks an expression. Its error gives the line and column of the first mistake.
func Compile(text string) (*Expr, error) {
	if strings.TrimSpace(text) == "" {
		return nil, errors.New(`is empty; write an expression such as body.status == "paid"`)
	}
	if n := utf8.RuneCountInString(text); n > MaxLength {
		return nil, fmt.Errorf("has %d characters, and an expression may have %d", n, MaxLength)
	}
	env, err := environment()
	if err != nil {
		return nil, err
	}
	checked, issues := env.Compile(text)
	if issues.Err() != nil {
		first := issues.Errors()[0]
		return nil, errorAt(text, first.Location, reword(first.Message)+operatorHint(text, first))
	}
	tree := checked.NativeRep()
	if result := checked.OutputType(); !result.IsExactType(cel.BoolType) && !result.IsExactType(cel.DynType) {
		at := tree.SourceInfo().GetStartLocation(tree.Expr().ID())
		return nil, errorAt(text, at, notBoolean(result.String()))
	}
	program, err := plan(checked, cel.EvalOptions(cel.OptOptimize))
	if err != nil {
		return nil, err
	}
	return &Expr{checked: checked, program: program, reads: bodyUseOf(tree)}, nil
}

// plan returns a program with weir's comparisons and its limit on cost, and one more option.
func plan(checked *cel.Ast, option cel.ProgramOption) (cel.Program, error) {
	env, err := environment()
	if err != nil {
		return nil, err
	}
	return env.Program(checked, cel.CustomDecoratorV2(strictComparisons), cel.CostTracking(bodyCosts{}), cel.CostLimit(MaxCost), option)
}

func notBoolean(typeName string) string {
	return "the result is of the type " + typeName + ", and must be true or false; compare it with something"
}

// reword puts those of CEL's messages that speak of its own workings into a user's terms.
func reword(message string) string {
	if strings.HasPrefix(message, "undeclared reference") {
		return strings.TrimSuffix(message, " (in container '')") + "; an expression has body, key, topic, headers and CEL's functions, and text goes in quotes"
	}
	if strings.Contains(message, "recursion") {
		return fmt.Sprintf("the expression is nested more than %d deep", MaxNesting)
	}
	return message
}

// operatorHint returns CEL's spelling of an operator from SQL or Python, if a mistake is at one.
func operatorHint(text string, mistake *cel.Error) string {
	offset, found := common.NewTextSource(text).LocationOffset(mistake.Location)
	runes := []rune(text)
	if !found || offset < 0 || int(offset) > len(runes) {
		return ""
	}
	// CEL takes "not" for a name, and so finds the mistake just after it.
	const mark = "\x00"
	marked := string(runes[:offset]) + mark + string(runes[offset:])
	for _, hint := range []struct{ pattern, text string }{
		{mark + `=([^<>=]|$)`, "to compare, write =="},
		{mark + `and\b`, `for "and", write &&`},
		{mark + `or\b`, `for "or", write ||`},
		{mark + `not\b|(^|[^.\w])not\s*` + mark, `for "not", write !, as in !(a in b)`},
	} {
		if regexp.MustCompile("(?i)" + hint.pattern).MatchString(marked) {
			return "; " + hint.text
		}
	}
	return ""
}

// quotedContext is how many characters are quoted on each side of a mistake.
const quotedContext = 60

// errorAt returns an error that quotes a line of text, and points at a column of it.
func errorAt(text string, at common.Location, problem string) error {
	problem = plain.Cut(problem, maxProblemText)
	lines := strings.Split(text, "\n")
	if at.Line() < 1 || at.Line() > len(lines) {
		return errors.New(problem)
	}
	line := []rune(strings.ReplaceAll(strings.TrimSuffix(lines[at.Line()-1], "\r"), "\t", " "))
	column := min(max(at.Column(), 0), len(line))
	from := max(0, column-quotedContext)
	quoted := string(line[from:min(len(line), column+quotedContext)])
	return fmt.Errorf("line %d, column %d of the expression: %s\n  | %s\n  | %s^", at.Line(), column+1, problem, quoted, strings.Repeat(" ", column-from))
}

// UsesBody reports whether the expression names the body.
func (e *Expr) UsesBody() bool { return e.reads.named }

// Match reports whether the expression is true of m. It does not change m.
func (e *Expr) Match(m *broker.Message) (bool, error) {
	return e.eval(&variables{message: m, reads: &e.reads})
}

func (e *Expr) eval(v *variables) (bool, error) {
	result, _, err := e.program.Eval(v)
	if verdict, isBoolean := result.(types.Bool); isBoolean {
		return bool(verdict), nil
	}
	if err == nil {
		return false, errors.New(notBoolean(result.Type().TypeName()))
	}
	if _, tooCostly := errors.AsType[interpreter.EvalCancelledError](err); tooCostly {
		return false, fmt.Errorf("the expression takes more than %d steps on this message", MaxCost)
	}
	return false, e.explain(err, v)
}

// A List is expressions that are tried in turn. They share one reading of the body.
type List struct {
	exprs []*Expr
	reads bodyUse
}

// NewList returns a List of exprs. A nil one is true of every message.
func NewList(exprs []*Expr) *List {
	l := &List{exprs: exprs}
	for _, e := range exprs {
		if e != nil {
			l.reads.add(e.reads)
		}
	}
	return l
}

// First returns the index of the first expression that is true of m, or -1 if all are false.
// It stops at one that errs, and returns its index with the error.
func (l *List) First(m *broker.Message) (int, error) {
	v := &variables{message: m, reads: &l.reads}
	for i, e := range l.exprs {
		if e == nil {
			return i, nil
		}
		if matches, err := e.eval(v); matches || err != nil {
			return i, err
		}
	}
	return -1, nil
}
