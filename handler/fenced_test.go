package handler_test

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/handler"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/lease"
)

func TestExitCode79IsARefusalOnlyWithATokenAndNoRuleOfItsOwn(t *testing.T) {
	candidate, err := lease.New(lease.Config{Name: "n", Store: testkit.NewLeases().Client(nil)})
	testkit.Must(t, err)
	term, err := candidate.Campaign(t.Context())
	testkit.Must(t, err)
	defer term.Resign()

	args := []string{"sh", "-c", "exit 79"}
	plain, err := handler.NewCommand(handler.CommandConfig{Args: args})
	testkit.Must(t, err)
	ruled, err := handler.NewCommand(handler.CommandConfig{Args: args, Outcomes: []handler.Rule{{From: 79, To: 79, Outcome: weir.OutcomePermanent}}})
	testkit.Must(t, err)
	testkit.Equal(t, "with a token", weir.OutcomeOf(plain.Handle(term.Context(), &weir.Message{})), weir.OutcomePostponed)
	testkit.Equal(t, "with none", weir.OutcomeOf(plain.Handle(t.Context(), &weir.Message{})), weir.OutcomeFailed)
	testkit.Equal(t, "with a rule", weir.OutcomeOf(ruled.Handle(term.Context(), &weir.Message{})), weir.OutcomePermanent)
}

// A leader that wakes from a freeze finds its term over and the service's reply waiting, both at once.
func TestARefusalIsHeardJustAfterTheTermHasEnded(t *testing.T) {
	var storeIsAway atomic.Bool
	candidate, err := lease.New(lease.Config{Name: "n", TTL: time.Second, Store: testkit.NewLeases().Client(func(_ context.Context, call func()) error {
		if storeIsAway.Load() {
			return errors.New("away")
		}
		call()
		return nil
	})})
	testkit.Must(t, err)
	cancelled, noteCancel := context.WithCancel(t.Context())
	defer noteCancel()
	h, _ := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		storeIsAway.Store(true)
		<-cancelled.Done()
		time.Sleep(50 * time.Millisecond) // so that the reply loses the race
		w.Header().Set("Weir-Fenced", "true")
	})
	h.SetRefusalWait(time.Minute)

	results := make(chan error, 10)
	_, cfg := withMessages(t, weir.Message{})
	cfg.Lease, cfg.Timeout = candidate, time.Hour
	cfg.Handler = func(ctx context.Context, m *weir.Message) error {
		context.AfterFunc(ctx, noteCancel)
		return h.Handle(ctx, m)
	}
	cfg.OnAttempt = func(a weir.Attempt) { results <- a.Err }
	testkit.Start(t, cfg)
	testkit.Equal(t, "the attempt reports a refusal", errors.Is(<-results, lease.ErrStale), true)
}
