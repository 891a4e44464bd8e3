package expr

import (
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
)

// bytesPerStep is how much text CEL lets one step read.
const bytesPerStep = 10

// bodyCosts prices the calls that CEL takes for cheap although they read a whole value. CEL knows no types in a body, so it
// counts "in" as one step on any list there, and a loop around that could run for minutes within MaxCost.
type bodyCosts struct{}

// CallCost implements cost.ActualCostEstimator. It returns nil where CEL's own price is right.
func (bodyCosts) CallCost(function, overloadID string, args []ref.Val, _ ref.Val) *uint64 {
	var steps uint64
	switch {
	case function == operators.In:
		if _, isList := args[1].(traits.Lister); isList {
			steps = stepsToRead(args[1])
		}
	case function == operators.Equals, function == operators.NotEquals:
		if isContainer(args[0]) && isContainer(args[1]) {
			steps = stepsToRead(args[0]) + stepsToRead(args[1])
		}
	case function == overloads.Size, overloadID == "": // A call has no overload if that depends on the body.
		for _, arg := range args {
			if text, isText := arg.(types.String); isText {
				steps += uint64(len(text)) / bytesPerStep
			}
		}
	}
	if steps == 0 {
		return nil
	}
	return new(steps)
}

func isContainer(value ref.Val) bool {
	_, ok := value.(traits.Iterable)
	return ok
}

// stepsToRead counts a value and all that is in it.
func stepsToRead(value ref.Val) uint64 {
	steps := uint64(1)
	switch value := value.(type) {
	case types.String:
		steps += uint64(len(value)) / bytesPerStep
	case traits.Mapper:
		for names := value.Iterator(); names.HasNext() == types.True; {
			steps += stepsToRead(value.Get(names.Next()))
		}
	case traits.Lister:
		for items := value.Iterator(); items.HasNext() == types.True; {
			steps += stepsToRead(items.Next())
		}
	}
	return steps
}
