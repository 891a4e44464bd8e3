package main

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/weir/weir/internal/verify/embedded"
	"github.com/weir/weir/internal/verify/testkit"
)

func TestDeadLettersOfOneTenant(t *testing.T) {
	server, err := embedded.Start()
	testkit.Must(t, err)
	defer server.Close()
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnprocessableEntity) }))
	defer service.Close()
	url := " --broker " + server.URL
	for topic, lines := range map[string]string{"t-one": "{}", "t-two": "{}\n{}"} {
		code, out := call(t.Context(), lines, "publish --create --topic "+topic+url)
		testkit.Equal(t, out, code, 0)
	}
	group := url + " --group g"
	out, stop := background(t, nil, strings.Fields("run --topic-pattern t-.* --http "+service.URL+group)...)
	defer stop()
	testkit.Wait(t, "the dead letters", func() bool {
		_, text := call(t.Context(), "", "dlq list"+group)
		return out.Has("dead letter stored") && strings.HasPrefix(text, "3 dead letters")
	})

	_, text := call(t.Context(), "", "dlq list"+group)
	testkit.Contains(t, text, "TOPIC", "t-one", "t-two")
	_, text = call(t.Context(), "", "status --topic t-one"+group)
	testkit.Contains(t, text, "1 dead letter of the chosen topics")
	_, text = call(t.Context(), "", "status --topic-pattern t-t.*"+group)
	testkit.Contains(t, text, "2 dead letters of the chosen topics")
}
