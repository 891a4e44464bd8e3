package dlq

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
)

// A busyStore lets only every third reading through.
type busyStore struct {
	fakeStore
	readings int
}

func (s *busyStore) ReadDeadLetters(ctx context.Context, name string, each func(*broker.Message) error) error {
	s.readings++
	if s.readings%3 != 0 {
		return fmt.Errorf("topic %q: %w", name, ops.ErrBusy)
	}
	return s.fakeStore.ReadDeadLetters(ctx, name, each)
}

func (s *busyStore) TakeDeadLetters(ctx context.Context, name string, each func(*broker.Message) error) (ops.DeadLetterLock, error) {
	return s, s.ReadDeadLetters(ctx, name, each)
}

func TestOnlyAReplayWaitsForItsTurn(t *testing.T) {
	s := &busyStore{fakeStore: fakeStore{letters: []string{"ann@1"}}}
	client := s.client()
	client.store = s
	notices := 0
	client.Waiting = func(string) { notices++ }
	r, err := client.Replay(t.Context(), Filter{}, func(Listing) {})
	if got := fmt.Sprint(s.log, r.Count, notices, err); got != "[replay ann@1] 1 4 <nil>" {
		t.Error(got)
	}
	if _, err := client.List(t.Context(), Filter{}, ListOptions{}); !errors.Is(err, ops.ErrBusy) {
		t.Errorf("a listing got %v", err)
	}

	ctx, giveUp := context.WithCancel(t.Context())
	client.Waiting = func(string) { giveUp() }
	if r, err := client.Purge(ctx, Filter{}, func(Listing) {}); !errors.Is(err, context.Canceled) || r.Done != 0 {
		t.Errorf("a purge that was given up dropped %d, and got %v", r.Done, err)
	}
}
