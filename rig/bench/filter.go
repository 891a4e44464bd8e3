package main

import (
	"context"
	"encoding/json"
	"log"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"github.com/tidwall/gjson"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/expr"
)

// The ways to evaluate filterText.
const (
	filterCEL  = "cel-go"
	filterWeir = "weir"
)

// filterText keeps all the messages of every other key, and so half of all.
const filterText = `body.status == "paid" && int(body.customer) % 2 == 0`

func filterTrials() []trial {
	orders := data{Messages: million, JSON: true}
	return []trial{
		{Name: "franz-go, encoding/json and cel-go", Contender: useFranzFiltered, Filter: filterCEL, data: orders},
		{Name: "weir", Contender: useWeir, Filter: filterWeir, data: orders},
		{Name: "franz-go with weir's expressions", Contender: useFranzFiltered, Filter: filterWeir, data: orders},
	}
}

// A filter has the type of weir.Config.Filter.
type filter = func(*broker.Message) (bool, error)

// filter returns the trial's filter, or nil if it has none.
func (t *trial) filter() (filter, error) {
	switch t.Filter {
	case filterCEL:
		return celAlone()
	case filterWeir:
		e, err := expr.Compile(filterText)
		return e.Match, err
	}
	return nil, nil
}

// celAlone is the filter as a program would write it with cel-go and encoding/json, under weir's limit on cost.
func celAlone() (filter, error) {
	env, err := cel.NewEnv(cel.Variable("body", cel.DynType))
	if err != nil {
		return nil, err
	}
	checked, issues := env.Compile(filterText)
	if issues.Err() != nil {
		return nil, issues.Err()
	}
	program, err := env.Program(checked, cel.EvalOptions(cel.OptOptimize), cel.CostLimit(expr.MaxCost))
	return func(m *broker.Message) (bool, error) {
		var body map[string]any
		if err := json.Unmarshal(m.Value, &body); err != nil {
			return false, err
		}
		result, _, err := program.Eval(map[string]any{"body": body})
		return result == types.True, err
	}, err
}

// stampOfOrder reads only an order's stamp, so that the handler's cost does not hide that of a filter or a decoder.
func stampOfOrder(value []byte) stamp {
	field := func(name string) uint32 { return uint32(gjson.GetBytes(value, name).Uint()) }
	return stamp{field("customer"), field("seq"), field("id")}
}

// runFranzFiltered is a plain poll loop that handles only what the trial's filter keeps.
func runFranzFiltered(ctx context.Context, m *meter) error {
	keeps, err := m.filter()
	if err != nil {
		return err
	}
	var msg broker.Message
	return pollWithFranz(ctx, m, func(r *kgo.Record) {
		msg.Value = r.Value
		keep, err := keeps(&msg)
		if err != nil {
			log.Fatalf("the filter has failed: %v", err)
		}
		if keep {
			m.handle(r.Value)
		}
	})
}
