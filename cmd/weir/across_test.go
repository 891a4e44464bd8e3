package main

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/weir/weir/internal/verify/embedded"
	"github.com/weir/weir/internal/verify/testkit"
)

func TestCommandsNameAMergedMessagesOwnTopic(t *testing.T) {
	server, err := embedded.Start()
	testkit.Must(t, err)
	defer server.Close()
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Weir-Topic") == "paid" {
			http.Error(w, "no amount", http.StatusUnprocessableEntity)
		}
	}))
	defer service.Close()
	file := " -c " + writeFile(t, "broker: "+server.URL+"\ngroup: g\nkey: json:id\norder: key-across-topics\non-exhausted: hold\nheartbeat-interval: 100ms\nhttp: "+service.URL)
	weir := func(stdin, args string, want ...string) string {
		t.Helper()
		code, text := call(t.Context(), stdin, args+file)
		testkit.Equal(t, args, code, 0)
		testkit.Contains(t, text, want...)
		return text
	}
	for _, topic := range []string{"created", "paid", "shipped"} {
		weir(`{"id":"b2"}`, "publish --create --topic "+topic)
	}
	out, stop := background(t, nil, strings.Fields("run --topic created,paid,shipped"+file)...)
	defer stop()
	testkit.Wait(t, "the failure", func() bool { return out.Has("handler failed") })
	testkit.Wait(t, "the parked key", func() bool { return strings.Contains(weir("", "keys list --topic paid"), "parked at the broker") })

	const note = "so --topic stands for all of them"
	weir("", "keys list --topic shipped", note, "b2   paid ")
	weir("", "keys show b2 --topic paid", note, "paid, partition", "offset 0 of topic paid")
	weir("", "skip --key b2 --topic paid", note, " of paid has been stuck")
}
