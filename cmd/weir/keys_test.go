package main

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/weir/weir/internal/ops/dlq"
	"github.com/weir/weir/internal/ops/keys"
	"github.com/weir/weir/internal/verify/embedded"
	"github.com/weir/weir/internal/verify/testkit"
)

func TestRepairsKeepAKeysOrder(t *testing.T) {
	server, err := embedded.Start()
	testkit.Must(t, err)
	defer server.Close()
	var handled testkit.Buffer
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var event struct{ Event string }
		body, _ := io.ReadAll(r.Body)
		if json.Unmarshal(body, &event) != nil || event.Event == "" {
			http.Error(w, "no event", http.StatusUnprocessableEntity)
			return
		}
		_, _ = io.WriteString(&handled, event.Event+" ")
	}))
	defer service.Close()
	// Its tenant is a field, and no filter of keys.
	file := " -c " + writeFile(t, "broker: "+server.URL+"\ntopic: t\ngroup: g\nkey: json:id\ntenant: json:id\non-exhausted: hold\nheartbeat-interval: 100ms\nhttp: "+service.URL)
	weir := func(stdin, args string, wantCode int, want ...string) string {
		t.Helper()
		code, text := call(t.Context(), stdin, args+file)
		testkit.Equal(t, args, code, wantCode)
		testkit.Contains(t, text, want...)
		return text
	}
	awaitListed := func(part string) {
		testkit.Wait(t, part, func() bool { return strings.Contains(weir("", "keys list", 0), part) })
	}
	weir(`{"id":"a","event":"created"}`+"\n"+`{"id":"a","paid":1}`+"\n"+`{"id":"a","packed":1}`+"\n"+`{"id":"a","event":"shipped"}`, "publish --create", 0)
	out, stop := background(t, nil, strings.Fields("run"+file)...)
	defer stop()
	testkit.Wait(t, "the first message", func() bool { return handled.Has("created") })
	awaitListed("1 waiting key with 3 messages, parked at the broker")
	weir("", "keys list", 0, "TENANT")
	weir("", "keys list --tenant b", 0, "1 other key waits, and it does not match")
	weir("", "keys retry --error nothing --yes", 0, "1 other key waits, and it does not match")
	weir("", "keys show a", 0, "HTTP 422", `{"id":"a","paid":1}`, `"shipped"`)
	weir("", "keys show a --json", 0, `"state":"held"`, `"tenant":"a"`)

	const paid = `{"id":"a","event":"paid"}`
	weir(paid, "keys retry a --body -", 0, `{"id":"a","paid":1}`, "Corrected body\n  "+paid, "Its body is replaced", "Add --yes")
	weir(`{"id":"b","event":"stray"}`, "keys retry a --body - --yes", 1, "has the key b", "--key json:id")
	weir(`{"id":"a","event":`, "keys retry a --body - --yes", 1, "nothing was changed", "is not valid JSON")
	weir("\ufeff"+paid, "keys retry a --body - --yes", 1, "byte order mark")
	weir(paid, "keys retry a --body - --yes", 0, "has retried it")
	awaitListed("1 waiting key with 2 messages")

	// The second correction takes the long way, through a dead letter.
	awaitListed("held")
	weir("", "pause", 0)
	weir("", "keys dead-letter a --yes", 0, "given up 1 message")
	var letters dlq.Listing
	testkit.Wait(t, "the dead letter", func() bool {
		testkit.Must(t, json.Unmarshal([]byte(weir("", "dlq list --json", 0)), &letters))
		return letters.Count == 1
	})
	replay := "dlq replay --yes --body - " + letters.Latest[0].ID
	weir(`{"id":"b","event":"stray"}`, replay, 1, "nothing was replayed", "has the key b")
	weir(`{"id":"a","event":`, replay, 1, "nothing was replayed", "is not valid JSON")
	weir(`{"event":"stray"}`, replay, 1, "has no key")
	weir(`{"id":"a","event":"packed"}`, replay, 0, `{"id":"a","packed":1}`, `{"id":"a","event":"packed"}`, "Its body is replaced", "may already have run", "replayed 1")
	weir("", "resume", 0)
	testkit.Wait(t, "all four", func() bool { return handled.Count(" ") == 4 })
	testkit.Equal(t, "handled", handled.String(), "created paid packed shipped ")
	testkit.Equal(t, "the log has a body", out.Has(`"event"`), false)
}

func TestAListingSaysWhatItsNumbersAre(t *testing.T) {
	var out strings.Builder
	l := keys.Listing{Count: 10, Messages: 30, Keys: []keys.Key{{Key: "k"}}}
	l.Partial = []string{"More keys may wait."}
	printKeys(&out, &l)
	testkit.Contains(t, out.String(), "At least 10 waiting keys with 30 messages", "ATTEMPTS USED", "and 9 more keys, which weir keys list --limit 10 shows")
	testkit.Equal(t, "it has a column for tenants", strings.Contains(out.String(), "TENANT"), false)
}
