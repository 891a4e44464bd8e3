package broker

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// A MergeSource is the Source of a claim under Subscription.Merge.
type MergeSource interface {
	// End asks the broker where the partition ends, and returns the offset after all that was written before the
	// call, including transactions that are still open. It keeps trying, and returns an error only when ctx ends.
	End(ctx context.Context) (int64, error)
}

// A MergeClaim is what Sink.Open returns under Subscription.Merge.
type MergeClaim interface {
	// Reached says that all messages before the offset next have been delivered, and that no transaction before
	// the offset stable is open. The driver calls it when the claim opens, and whenever either has moved, also over
	// offsets that have no message. Its calls must not overlap with those of Deliver.
	Reached(next, stable int64)
}

// CheckCoPartitioned returns an error that names the topics and their partition counts, unless those are all the same.
func CheckCoPartitioned(topics []Topic, partitionsOf func(topic string) int) error {
	differs := func(t Topic) bool { return partitionsOf(t.Name) != partitionsOf(topics[0].Name) }
	if !slices.ContainsFunc(topics, differs) {
		return nil
	}
	counts := make([]string, len(topics))
	for i, t := range topics {
		counts[i] = fmt.Sprintf("%q has %d", t.Name, partitionsOf(t.Name))
	}
	return fmt.Errorf("the order key-across-topics needs the same number of partitions in each topic, but %s; "+
		"give them all the same, or use the order key", strings.Join(counts, ", "))
}
