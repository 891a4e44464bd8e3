package status

import (
	"context"
	"testing"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/memory"
	"github.com/weir/weir/broker/ops"
)

// springLetters is a destination that has one dead letter of Spring Kafka's for each of these groups.
type springLetters struct {
	ops.DeadLetterStore
	groups []string
}

func (s springLetters) CountDeadLetters(context.Context, string) (int64, error) {
	return int64(len(s.groups)), nil
}

func (s springLetters) ReadDeadLetters(_ context.Context, _ string, each func(*broker.Message) error) error {
	for _, group := range s.groups {
		header := broker.Header{Name: "kafka_dlt-original-consumer-group", Value: []byte(group)}
		if err := each(&broker.Message{Headers: []broker.Header{header}}); err != nil {
			return err
		}
	}
	return nil
}

func TestSpringsLettersOfOtherGroupsAreNotCounted(t *testing.T) {
	m := &Monitor{Target: Target{Broker: memory.New("orders"), Group: "billing"}}
	store := springLetters{groups: []string{"billing", "shipping", "billing-retry-0"}}
	count := m.countLetters(t.Context(), store, broker.Topic{Name: "orders", DeadLetter: "orders-dlt"})
	if count.n != 2 || count.err != nil {
		t.Errorf("counted %d, want 2; the error is %v", count.n, count.err)
	}
}
