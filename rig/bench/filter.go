package main

import (
	"context"
	"log"

	"github.com/tidwall/gjson"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/expr"
)

// filterText keeps all the messages of every other key, and so half of all.
const filterText = `body.status == "paid" && int(body.customer) % 2 == 0`

func filterTrials(orders data) []trial {
	return []trial{
		{Name: "franz-go with the same expression", Contender: useFranzFiltered, Filter: true, data: orders},
		{Name: "weir", Contender: useWeir, Filter: true, data: orders, Ranked: true},
	}
}

// A filter has the type of weir.Config.Filter.
type filter = func(*broker.Message) (bool, error)

// filter returns the trial's filter, or nil if it has none.
func (t *trial) filter() (filter, error) {
	if !t.Filter {
		return nil, nil
	}
	e, err := expr.Compile(filterText)
	return e.Match, err
}

// stampOfOrder reads only an order's stamp, so that the handler's cost does not hide that of a filter or a decoder.
func stampOfOrder(value []byte) stamp {
	field := func(name string) uint32 { return uint32(gjson.GetBytes(value, name).Uint()) }
	return stamp{field("customer"), field("seq"), field("id")}
}

// recordFilter returns a function that reports whether the trial's filter, if it has one, keeps a record.
func (t *trial) recordFilter() (func(*kgo.Record) bool, error) {
	keeps, err := t.filter()
	var msg broker.Message
	return func(r *kgo.Record) bool {
		if keeps == nil {
			return true
		}
		msg.Value = r.Value
		keep, err := keeps(&msg)
		if err != nil {
			log.Fatalf("the filter has failed: %v", err)
		}
		return keep
	}, err
}

// runFranzFiltered is a plain poll loop that handles only what the trial's filter keeps.
func runFranzFiltered(ctx context.Context, m *meter) error {
	keeps, err := m.recordFilter()
	if err != nil {
		return err
	}
	return pollWithFranz(ctx, m, func(r *kgo.Record) {
		if keeps(r) {
			m.handle(r.Value)
		}
	})
}
