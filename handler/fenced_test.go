package handler_test

import (
	"testing"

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
