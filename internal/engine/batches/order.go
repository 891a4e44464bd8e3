package batches

import (
	"context"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/field"
)

// An Order says which messages of a batch are repeated when an earlier one is not done.
type Order uint8

// The orders.
const (
	Independent Order = iota // none
	ByKey                    // those of its key
	Run                      // all, since the batch is in the order of its partitions
)

// OrderKey is the context key of a batch's Order.
type OrderKey struct{}

// OrderOf returns the Order of the batch that ctx belongs to.
func OrderOf(ctx context.Context) Order {
	order, _ := ctx.Value(OrderKey{}).(Order)
	return order
}

// Sequences returns a number for each message of a batch. Those with the same number must be handled in their order,
// so a handler may pass over the ones after a failure. Each number is the index of the first message that has it.
func Sequences(ctx context.Context, batch []*broker.Message) []int {
	sequences := make([]int, len(batch))
	order := OrderOf(ctx)
	if order == Run {
		return sequences
	}
	firstOf := map[string]int{}
	for i, m := range batch {
		sequences[i] = i
		if order != ByKey || len(m.Key) == 0 {
			continue
		}
		key := string(field.Canonical(m.Key))
		if first, seen := firstOf[key]; seen {
			sequences[i] = first
		} else {
			firstOf[key] = i
		}
	}
	return sequences
}

// keepsSequences reports whether a rearranged batch still has each sequence in its order. origins is as from originsOf.
func keepsSequences(sequences, origins []int) bool {
	latest := make([]int, len(sequences))
	for _, origin := range origins {
		if origin < 0 {
			continue
		}
		if origin < latest[sequences[origin]] {
			return false
		}
		latest[sequences[origin]] = origin
	}
	return true
}
