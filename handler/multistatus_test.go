package handler_test

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/handler"
	"github.com/weir/weir/internal/verify/testkit"
)

// answerBatch returns what the handler makes of a 207 with this body, for a batch of six.
func answerBatch(t *testing.T, body string, rules ...string) error {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "7200")
		w.WriteHeader(http.StatusMultiStatus)
		_, _ = io.WriteString(w, body)
	}))
	defer server.Close()
	h, err := handler.NewHTTP(handler.HTTPConfig{URL: server.URL, Outcomes: rulesOf(t, rules...), Header: http.Header{"Authorization": {"Bearer hunter2"}}})
	testkit.Must(t, err)
	return h.HandleBatch(t.Context(), []*weir.Message{{}, {}, {}, {}, {}, {}})
}

func TestEachStatusOfA207MeansWhatItWouldAlone(t *testing.T) {
	err := answerBatch(t, `{"took": [1, {}], "failed": [
		{"index": 5, "status": 422, "error": "no key hunter2 `+strings.Repeat("x", 5000)+`"},
		{"index": 0, "status": 500, "error": {"code": 17}, "id": "a"},
		{"index": 1, "status": 429}, {"index": 2, "status": 425}, {"index": 3, "status": 409}]}`+"\n", "409=done", "2xx=done")
	singles, ok := errors.AsType[weir.BatchError](err)
	if !ok {
		t.Fatalf("the result is %v, not a BatchError", err)
	}
	for i, want := range []weir.Outcome{"failed", "postponed", "too-early", "done", "done", "permanent"} {
		testkit.Equal(t, fmt.Sprint("message ", i), weir.OutcomeOf(singles[i]), want)
	}
	testkit.Equal(t, "the delay is Retry-After", errors.Is(singles[1], weir.Postpone(2*time.Hour)), true)
	testkit.Equal(t, "a 429 is throttled", errors.Is(singles[1], weir.Throttled(2*time.Hour)), true)
	testkit.Equal(t, "an error that is not a string", singles[0].Error(), `HTTP 500: {"code": 17}`)
	testkit.Contains(t, singles[5].Error(), "HTTP 422: no key *** xxx")
	testkit.Equal(t, "a long error is cut", len(singles[5].Error()) < 1100, true)

	testkit.Must(t, answerBatch(t, `{"failed":[]}`), answerBatch(t, "<multistatus/>", "207=done"))
}

func TestA207ThatCannotBeReadSettlesNothing(t *testing.T) {
	for _, body := range []string{
		``, `null`, `{}`, `[]`, `<multistatus/>`, `{"failed":null}`, `{"failed":{}}`, `{"failed":[3]}`, `{"failed":[null]}`,
		`{"failures":[{"index":1,"status":500}]}`,
		`{"failed":[{"index":1,"status":500}`,
		`{"failed":[{"index":1,"status":500}]`,
		`{"failed":[{"status":500}]}`,
		`{"failed":[{"index":1}]}`,
		`{"failed":[{"index":null,"status":500}]}`,
		`{"failed":[{"index":"1","status":500}]}`,
		`{"failed":[{"index":1.5,"status":500}]}`,
		`{"failed":[{"index":-1,"status":500}]}`,
		`{"failed":[{"index":6,"status":500}]}`,
		`{"failed":[{"index":1,"status":0}]}`,
		`{"failed":[{"index":1,"status":600}]}`,
		`{"failed":[{"index":1,"status":500},{"index":1,"status":200}]}`,
		`{"failed":[{"index":1,"status":500}],"failed":[]}`,
		`{"failed":[]} {"failed":[{"index":1,"status":500}]}`,
		`{"failed":[]}` + strings.Repeat(" ", 2<<20) + `{"failed":[{"index":1,"status":500}]}`,
	} {
		err := answerBatch(t, body)
		if _, itemized := errors.AsType[weir.BatchError](err); itemized || weir.OutcomeOf(err) != weir.OutcomeFailed {
			t.Errorf("%.70s: the result is %v, and the whole batch should fail", body, err)
		}
	}
}

func TestFailuresInAnotherSuccessThan207AreNotLostInSilence(t *testing.T) {
	const listed = `{"failed":[{"index":1,"status":422}]}`
	for _, c := range []struct {
		body     string
		rules    []string
		failed   int
		warnings bool
	}{
		{body: listed, failed: 1},
		{body: listed, rules: []string{"200=done"}},
		{body: `{"failed":["bolt"]}`, warnings: true},
		{body: `{"failed":[{"index":2,"status":422}]}`, warnings: true},
		{body: `{"failed":[]}`},
		{body: `{"failed":0}`},
		{body: "OK"},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, c.body) }))
		t.Cleanup(server.Close)
		var log testkit.Buffer
		h, err := handler.NewHTTP(handler.HTTPConfig{URL: server.URL, Outcomes: rulesOf(t, c.rules...), Logger: slog.New(slog.NewTextHandler(&log, nil))})
		testkit.Must(t, err, h.Handle(t.Context(), &weir.Message{}))
		err = h.HandleBatch(t.Context(), []*weir.Message{{}, {}})
		singles, _ := errors.AsType[weir.BatchError](err)
		testkit.Equal(t, c.body+": all are done", err == nil, c.failed == 0)
		testkit.Equal(t, c.body+": failed", len(singles), c.failed)
		testkit.Equal(t, c.body+": it warns", log.Has("answer 207"), c.warnings)
	}
}
