package handler_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/handler"
	"github.com/weir/weir/internal/verify/testkit"
)

func rulesOf(t *testing.T, texts ...string) (rules []handler.Rule) {
	for _, text := range texts {
		rule, err := handler.ParseRule(text)
		testkit.Must(t, err)
		rules = append(rules, rule)
	}
	return rules
}

func TestTheNarrowerRuleHolds(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		status, _ := strconv.Atoi(r.Header.Get("Weir-Key"))
		w.WriteHeader(status)
	}))
	defer server.Close()
	h, err := handler.NewHTTP(handler.HTTPConfig{URL: server.URL, Outcomes: rulesOf(t, "409=done", "4XX = Permanent", "401-403: postponed", "404=too early", "202=postponed", "422=failed")})
	testkit.Must(t, err)
	for status, want := range map[int]weir.Outcome{
		200: "done", 202: "postponed", 400: "permanent", 403: "postponed", 404: "too-early", 409: "done", 422: "failed", 429: "postponed", 500: "failed",
	} {
		testkit.Equal(t, fmt.Sprint("status ", status), weir.OutcomeOf(h.Handle(t.Context(), &weir.Message{Key: []byte(strconv.Itoa(status))})), want)
	}

	c, err := handler.NewCommand(handler.CommandConfig{Args: []string{"sh"}, Outcomes: rulesOf(t, "1-255=permanent", "3=done")})
	testkit.Must(t, err)
	for script, want := range map[string]weir.Outcome{"exit 0": "done", "exit 1": "permanent", "exit 3": "done", "exit 75": "postponed", "kill -9 $$": "failed"} {
		testkit.Equal(t, script, weir.OutcomeOf(c.Handle(t.Context(), &weir.Message{Value: []byte(script)})), want)
	}
}
