package storetest

import (
	"strings"
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/verify/testkit"
)

// idsAreApart is for both the inbox and dedupe. build returns a handler that counts
// the messages which are let through.
func idsAreApart(t *testing.T, build func(t *testing.T, group string, id weir.Field, calls *int) weir.Handler) {
	calls, name, long := 0, testkit.Name(), strings.Repeat("x", 100_000)
	groups := []string{name, strings.ToUpper(name), name + " ", name + "'; DROP TABLE weir_inbox; -- é?"}
	ids := []string{"a", "A", "a ", "á", "a\x00", "\xff", "\xfe", "1", "01", "'?", long + "1", long + "2", "ta"}
	topics := []string{"t", "T", "tt"}
	for range 2 {
		for _, group := range groups {
			handle := build(t, group, nil, &calls)
			for _, topic := range topics {
				for _, id := range ids {
					testkit.Must(t, handle(t.Context(), &weir.Message{Topic: topic, ID: id}))
				}
			}
		}
		testkit.Equal(t, "calls", calls, len(groups)*len(topics)*len(ids))
	}

	calls = 0
	own, business := build(t, name, nil, &calls), build(t, name, weir.JSONField("id"), &calls)
	fromProducer := func(body string) *weir.Message {
		return &weir.Message{Topic: "q", ID: "7", Value: []byte(body), Properties: []weir.Header{{Name: "message-id", Value: []byte("7")}}}
	}
	refused := func(err error, want string) {
		t.Helper()
		if weir.OutcomeOf(err) != weir.OutcomePermanent || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a permanent error with %q", err, want)
		}
	}
	refused(own(t.Context(), &weir.Message{Topic: "q"}), "no id")
	refused(business(t.Context(), fromProducer(`{"id": " "}`)), "no id")
	refused(business(t.Context(), fromProducer(`{}`)), `no JSON field "id"`)
	testkit.Must(t, own(t.Context(), fromProducer("one")), own(t.Context(), fromProducer("one")))
	refused(own(t.Context(), fromProducer("another")), "id used twice")
	testkit.Must(t, business(t.Context(), fromProducer(`{"id": 8, "try": 1}`)), business(t.Context(), fromProducer(`{"id": 8, "try": 2}`)))
	testkit.Equal(t, "calls", calls, 2)
}
