package status

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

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
	m := Open(Target{Broker: memory.New("orders"), Group: "billing"})
	defer m.Close()
	store := springLetters{groups: []string{"billing", "shipping", "billing-retry-0"}}
	count := m.countLetters(t.Context(), store, broker.Topic{Name: "orders", DeadLetter: "orders-dlt"})
	if count.n != 2 || count.err != nil {
		t.Errorf("counted %d, want 2; the error is %v", count.n, count.err)
	}
}

// countedReadings counts how often its dead letters are read.
type countedReadings struct {
	springLetters
	readings int
}

func (c *countedReadings) ReadDeadLetters(ctx context.Context, destination string, each func(*broker.Message) error) error {
	c.readings++
	return c.springLetters.ReadDeadLetters(ctx, destination, each)
}

func TestACustomDestinationIsSeldomRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := Open(Target{Broker: memory.New("orders"), Group: "billing"})
		defer m.Close()
		store := &countedReadings{springLetters: springLetters{groups: []string{"billing", "shipping"}}}
		expect := func(when, want string) {
			t.Helper()
			count := m.countLetters(t.Context(), store, broker.Topic{Name: "orders", DeadLetter: "orders-dlt"})
			if got := fmt.Sprintf("%d, may share %v, read %d", count.n, count.mayShare, store.readings); got != want || count.err != nil {
				t.Errorf("%s: %s, want %s; the error is %v", when, got, want, count.err)
			}
		}
		expect("at first", "1, may share false, read 1")
		store.groups = append(store.groups, "billing", "shipping")
		expect("soon after a change", "3, may share true, read 1")
		time.Sleep(resortAfter)
		expect("a minute after it", "2, may share false, read 2")
		time.Sleep(time.Hour)
		expect("with no change", "2, may share false, read 2")
	})
}
