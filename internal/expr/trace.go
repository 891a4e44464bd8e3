package expr

import (
	"errors"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/interpreter"
)

// trace evaluates an expression that has erred once more, and returns where it fails, or nil if it cannot tell.
//
// CEL's own means are not enough. Its tracked state has only the last turn of a loop, and several functions share
// one error, which keeps the node id of whichever expression met it first.
func (e *Expr) trace(v *variables) *failure {
	tree := e.checked.NativeRep()
	t := &tracer{source: tree.SourceInfo(), nodes: map[int64]ast.Expr{}, values: map[int64]ref.Val{}}
	ast.PostOrderVisit(tree.Expr(), ast.NewExprVisitor(func(node ast.Expr) { t.nodes[node.ID()] = node }))
	program, err := plan(e.checked, cel.CustomDecoratorV2(t.decorate))
	if err == nil {
		_, _, err = program.Eval(v)
	}
	found, _ := errors.AsType[*failure](err)
	return found
}

// A tracer watches one evaluation, and turns each error into a failure at the step where it arises.
type tracer struct {
	source *ast.SourceInfo
	nodes  map[int64]ast.Expr
	values map[int64]ref.Val // the latest of each node
}

// decorate wraps a step so that it keeps the interface by which CEL's planner knows it.
func (t *tracer) decorate(step interpreter.InterpretableV2) (interpreter.InterpretableV2, error) {
	traced := tracedStep{step, t}
	switch step := step.(type) {
	case interpreter.InterpretableConst:
		t.values[step.ID()] = step.Value()
		return step, nil
	case tracedAttribute:
		return step, nil
	case interpreter.InterpretableAttribute:
		return tracedAttribute{traced, attribute{step}}, nil
	case interpreter.InterpretableCall:
		return tracedCall{traced, call{step}}, nil
	}
	return traced, nil
}

// blame returns cause as a failure of a node, unless it is the failure of another one already.
func (t *tracer) blame(id int64, cause error) error {
	if _, isBlamed := errors.AsType[*failure](cause); isBlamed {
		return cause
	}
	f := &failure{source: t.source, node: t.nodes[id], cause: cause}
	for _, operand := range operandsOf(f.node) {
		f.values = append(f.values, t.values[operand.ID()])
	}
	return f
}

type tracedStep struct {
	step   interpreter.InterpretableV2
	tracer *tracer
}

// ID implements interpreter.Interpretable.
func (s tracedStep) ID() int64 { return s.step.ID() }

// Eval implements interpreter.Interpretable.
func (s tracedStep) Eval(vars interpreter.Activation) ref.Val {
	return interpreter.EvalActivation(vars, s.Exec)
}

// Exec implements interpreter.InterpretableV2.
func (s tracedStep) Exec(frame *interpreter.ExecutionFrame) ref.Val {
	value := s.step.Exec(frame)
	if err, failed := value.(*types.Err); failed {
		value = types.WrapErr(s.tracer.blame(s.ID(), err))
	}
	s.tracer.values[s.ID()] = value
	return value
}

// These embed CEL's step one level deeper than tracedStep, so that the methods of tracedStep win.
type (
	call      struct{ interpreter.InterpretableCall }
	attribute struct {
		interpreter.InterpretableAttribute
	}
)

type tracedCall struct {
	tracedStep
	call
}

// A tracedAttribute is a whole path such as body.after.name, which CEL evaluates in one step.
type tracedAttribute struct {
	tracedStep
	attribute
}

// AddQualifier implements interpreter.InterpretableAttribute.
func (a tracedAttribute) AddQualifier(q interpreter.Qualifier) (interpreter.Attribute, error) {
	return a.attribute.AddQualifier(tracedQualifier{q, a.tracer})
}

// A tracedQualifier is one field or index of a path.
type tracedQualifier struct {
	interpreter.Qualifier
	tracer *tracer
}

// Qualify implements interpreter.Qualifier.
func (q tracedQualifier) Qualify(vars interpreter.Activation, object any) (any, error) {
	value, err := q.Qualifier.Qualify(vars, object)
	if err == nil {
		return value, nil
	}
	if operands := operandsOf(q.tracer.nodes[q.ID()]); len(operands) > 0 {
		q.tracer.values[operands[0].ID()] = types.DefaultTypeAdapter.NativeToValue(object)
	}
	return nil, q.tracer.blame(q.ID(), err)
}
