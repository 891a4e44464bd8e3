package weir_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/weirtest"
)

func TestJSON(t *testing.T) {
	type order struct{ Cents int }
	h := weir.JSON(func(_ context.Context, _ *weir.Message, o *order) error { return fmt.Errorf("got %d", o.Cents) })
	for body, want := range map[string]string{
		`{"cents":5,"more":1}`:       "failed: got 5",
		"\uFEFF{\"cents\":5}\r\n":    "failed: got 5",
		`{"cents":"hunter2"}`:        "permanent: the body is not the JSON of a *weir_test.order",
		`{"cents":5} {"a":"hunter2"`: "permanent: the body is not",
		strings.Repeat("[", 1e6):     "permanent: the body is not",
		" null\n":                    "permanent: the body is empty or null",
		"":                           "permanent: the body is empty or null",
	} {
		err := h(t.Context(), &weir.Message{Value: []byte(body)})
		testkit.Contains(t, fmt.Sprint(weir.OutcomeOf(err), ": ", err), want)
		testkit.Equal(t, "the error has the body", strings.Contains(err.Error(), "hunter2"), false)
	}
}

func TestRoutes(t *testing.T) {
	named := func(name string) weir.Handler {
		return func(context.Context, *weir.Message) error { return fmt.Errorf("ran %s", name) }
	}
	strict, lenient := weir.Routes{"paid": named("paid"), "": named("empty")}, weir.Routes{"paid": named("paid"), weir.Otherwise: named("rest")}
	for _, c := range []struct {
		h    weir.Handler
		m    weir.Message
		want string
	}{
		{weir.ByTopic(strict), weir.Message{Topic: "paid"}, "failed: ran paid"},
		{weir.ByTopic(strict), weir.Message{Topic: "lost"}, `permanent: no route for the topic "lost"`},
		{weir.ByHeader("type", strict), weirtest.Message("", "", "Type", "paid"), "failed: ran paid"},
		{weir.ByHeader("type", strict), weirtest.Message("", "", "type", ""), "failed: ran empty"},
		{weir.ByHeader("type", strict), weir.Message{}, `permanent: no route: the message has no header "type"`},
		{weir.ByHeader("type", lenient), weir.Message{}, "failed: ran rest"},
		{weir.ByField(weir.JSONField("type"), lenient), weirtest.Message("", `{"type":"paid"}`), "failed: ran paid"},
		{weir.ByField(weir.JSONField("type"), lenient), weirtest.Message("", `{"type":"lost"}`), "failed: ran rest"},
	} {
		err := c.h(t.Context(), &c.m)
		testkit.Equal(t, "the result", fmt.Sprint(weir.OutcomeOf(err), ": ", err), c.want)
	}
}
