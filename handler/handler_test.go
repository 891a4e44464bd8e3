package handler_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/handler"
	"github.com/weir/weir/internal/verify/testkit"
)

func serve(t *testing.T, fn http.HandlerFunc) (*handler.HTTP, *httptest.Server) {
	server := httptest.NewServer(fn)
	t.Cleanup(server.Close)
	h, err := handler.NewHTTP(handler.HTTPConfig{URL: server.URL, Header: http.Header{"authorization": {"Bearer x"}}})
	testkit.Must(t, err)
	return h, server
}

func TestStatusIsTheOutcome(t *testing.T) {
	const week = 7 * 24 * time.Hour
	h, server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		status, _ := strconv.Atoi(r.Header.Get("Weir-Key"))
		w.Header().Set("Location", "/elsewhere")
		w.Header().Set("Retry-After", r.Header.Get("Weir-Topic"))
		w.WriteHeader(status)
		_, _ = io.WriteString(w, "because "+strings.Repeat("x", 1<<20))
	})
	for status, want := range map[int]weir.Outcome{
		200: weir.OutcomeDone, 204: weir.OutcomeDone, 307: weir.OutcomeFailed, 400: weir.OutcomeFailed, 500: weir.OutcomeFailed,
		422: weir.OutcomePermanent, 425: weir.OutcomeTooEarly, 429: weir.OutcomePostponed, 503: weir.OutcomePostponed,
	} {
		err := h.Handle(t.Context(), &weir.Message{Key: []byte(strconv.Itoa(status))})
		testkit.Equal(t, fmt.Sprint("status ", status), weir.OutcomeOf(err), want)
		if err != nil && (len(err.Error()) > 1100 || !strings.HasPrefix(err.Error(), fmt.Sprintf("HTTP %d: because", status))) {
			t.Errorf("status %d: %d bytes: %.50v", status, len(err.Error()), err)
		}
	}
	for after, want := range map[string]time.Duration{
		"7": 7 * time.Second, "7200": 2 * time.Hour, "604800": week, "604801": week, "1e99": week, strings.Repeat("9", 400): week,
		"Fri, 01 Jan 2100 00:00:00 GMT": week, "Fri, 31 Dec 9999 23:59:59 GMT": week, "Sun, 06 Nov 1994 08:49:37 GMT": 0,
		"soon": 0, "": 0, "-5": 0, "-1e999": 0, "Inf": 0, "NaN": 0,
	} {
		for _, status := range []string{"429", "503"} {
			err := h.Handle(t.Context(), &weir.Message{Key: []byte(status), Topic: after})
			if !errors.Is(err, weir.Postpone(want)) {
				t.Errorf("%s with Retry-After %.30s: not postponed for %v", status, after, want)
			}
			testkit.Equal(t, status+" is throttled", errors.Is(err, weir.Throttled(want)), status == "429")
		}
	}

	testkit.Must(t, h.Check(t.Context()))
	server.Close()
	h.Close()
	testkit.Equal(t, "connection refused", weir.OutcomeOf(h.Handle(t.Context(), &weir.Message{})), weir.OutcomePostponed)
	testkit.Contains(t, fmt.Sprint(h.Check(t.Context())), "away")
}

func TestRequestHasTheFacts(t *testing.T) {
	var got http.Header
	h, _ := serve(t, func(_ http.ResponseWriter, r *http.Request) { got = r.Header })
	ctx, cancel := context.WithDeadline(t.Context(), time.Date(2100, 1, 2, 3, 4, 5, 0, time.UTC))
	defer cancel()
	testkit.Must(t, h.Handle(ctx, &weir.Message{
		Topic: "orders", Partition: 2, Offset: 9, ID: "id 1", Key: []byte("k"), Attempt: 3,
		Headers: []weir.Header{
			{Name: "traceparent", Value: []byte("00-ab-cd-01")}, {Name: "Content-Type", Value: []byte("text/csv")},
			{Name: "Authorization", Value: []byte("forged")}, {Name: "x: y\r\nz", Value: []byte("1")},
		},
		Properties: []weir.Header{{Name: "routing-key", Value: []byte("order.paid")}},
	}))
	for name, want := range map[string]string{
		"ce-id": "id%201", "ce-source": "/topics/orders", "Weir-Topic": "orders", "Weir-Partition": "2", "Weir-Offset": "9",
		"Weir-Key": "k", "Weir-Attempt": "3", "Weir-Deadline": "2100-01-02T03:04:05.000Z", "Weir-Routing-Key": "order.paid",
		"Weir-Tombstone": "true", "traceparent": "00-ab-cd-01", "Content-Type": "text/csv",
		"Authorization": "Bearer x", "Weir-Header-Authorization": "forged", "Weir-Header-x%3A%20y%0D%0Az": "1",
	} {
		testkit.Equal(t, name, got.Get(name), want)
	}
}

func TestAnyBytesReachTheService(t *testing.T) {
	var key, header, body string
	h, _ := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		key, _ = url.PathUnescape(r.Header.Get("Weir-Key"))
		header, _ = url.PathUnescape(r.Header.Get("Weir-Header-H"))
		raw, _ := io.ReadAll(r.Body)
		body = string(raw)
	})
	r := rand.New(rand.NewPCG(1, 1))
	for range 300 {
		b := make([]byte, r.IntN(8))
		for i := range b {
			b[i] = []byte{byte(r.Uint32()), ' ', '%', '\n', '\t', '4'}[r.IntN(6)]
		}
		headers := []weir.Header{{Name: "h", Value: b}, {Name: "n" + string(b)}, {Name: "content-type", Value: b}, {Name: "traceparent", Value: b}}
		m := &weir.Message{Topic: string(b), ID: string(b), Key: b, Value: b, Headers: headers, Time: time.Unix(r.Int64N(1<<50), 0)}
		testkit.Must(t, h.HandleBatch(t.Context(), []*weir.Message{m}), h.Handle(t.Context(), m))
		if want := string(b); key != want || header != want || body != want {
			t.Fatalf("%q arrived as key %q, header %q, body %q", b, key, header, body)
		}
	}
}

func TestBatchBody(t *testing.T) {
	var events []map[string]json.RawMessage
	h, _ := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		testkit.Equal(t, "content type", r.Header.Get("Content-Type"), "application/cloudevents-batch+json")
		testkit.Equal(t, "decoding", json.NewDecoder(r.Body).Decode(&events), nil)
	})
	testkit.Must(t, h.HandleBatch(t.Context(), []*weir.Message{
		{Value: []byte(`{"a": "<b>"}`), Headers: []weir.Header{{Name: "a", Value: []byte("1&2")}}},
		{Value: []byte(`},{"forged":1`)},
	}))
	testkit.Equal(t, "JSON data", string(events[0]["data"]), `{"a":"<b>"}`)
	testkit.Equal(t, "headers", string(events[0]["weirheaders"]), `"a=1%262"`)
	testkit.Equal(t, "other data", string(events[1]["data_base64"]), `"fSx7ImZvcmdlZCI6MQ=="`)
	testkit.Equal(t, "messages without ids share one", string(events[0]["id"]) == string(events[1]["id"]), false)
}

func shell(t *testing.T, script string, args ...string) (*handler.Command, *testkit.Buffer) {
	out := &testkit.Buffer{}
	h, err := handler.NewCommand(handler.CommandConfig{Args: append([]string{"sh", "-c", script}, args...), Stdout: out})
	testkit.Must(t, err)
	return h, out
}

func TestExitCodeIsTheOutcome(t *testing.T) {
	h, _ := shell(t, `echo because >&2; exit "$WEIR_MESSAGE_KEY"`)
	for code, want := range map[string]weir.Outcome{"0": weir.OutcomeDone, "1": weir.OutcomeFailed, "65": weir.OutcomePermanent, "69": weir.OutcomeTooEarly, "75": weir.OutcomePostponed} {
		err := h.Handle(t.Context(), &weir.Message{Key: []byte(code), Value: make([]byte, 1<<20)})
		testkit.Equal(t, "exit "+code, weir.OutcomeOf(err), want)
		if err != nil {
			testkit.Contains(t, err.Error(), "exit status "+code+": because")
		}
	}
	h, _ = shell(t, "true", strings.Repeat("x", 4<<20))
	testkit.Contains(t, fmt.Sprint(h.Handle(t.Context(), &weir.Message{})), "cannot start the handler")
}

func TestCommandGetsTextAsText(t *testing.T) {
	t.Setenv("WEIR_MESSAGE_HEADER_STALE", "from another weir")
	h, out := shell(t, `cat; printf '|%s' "$WEIR_MESSAGE_KEY" "$WEIR_MESSAGE_HEADER_A_B_" "$WEIR_MESSAGE_HEADER_STALE" "$0"`, "$(id)")
	testkit.Must(t, h.Handle(t.Context(), &weir.Message{
		Key: []byte("`id`; é\x00"), Value: []byte("body"), Headers: []weir.Header{{Name: "a-b=", Value: []byte("50%")}},
	}))
	testkit.Equal(t, "output", out.String(), "body|`id`; é%00|50%25||$(id)")
}

func TestCancelKillsTheProcessGroup(t *testing.T) {
	// The grandchild holds a pipe open for as long as it lives.
	pipe := filepath.Join(t.TempDir(), "pipe")
	h, out := shell(t, `mkfifo "$0"; echo made; sleep 1000 >"$0" & wait`, pipe)
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error)
	go func() { result <- h.Handle(ctx, &weir.Message{}) }()
	testkit.Wait(t, "the pipe", func() bool { return out.Has("made") })
	file, err := os.Open(pipe)
	testkit.Must(t, err)
	cancel()
	_, err = io.ReadAll(file)
	testkit.Must(t, err, file.Close())
	testkit.Equal(t, "cancelled", errors.Is(<-result, context.Canceled), true)
}

func TestDeadServiceIsToldFromABrokenRequest(t *testing.T) {
	var server *httptest.Server
	h, server := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Weir-Key") == "deadly" {
			_ = server.Listener.Close()
		}
		panic(http.ErrAbortHandler)
	})
	for _, step := range []struct {
		key  string
		want weir.Outcome
	}{{"broken", weir.OutcomeFailed}, {"deadly", weir.OutcomeCrashed}, {"later", weir.OutcomePostponed}} {
		testkit.Equal(t, step.key, weir.OutcomeOf(h.Handle(t.Context(), &weir.Message{Key: []byte(step.key)})), step.want)
	}
}

func TestHandlersThatCannotWorkAreNotReady(t *testing.T) {
	script := filepath.Join(t.TempDir(), "crlf.sh")
	testkit.Must(t, os.WriteFile(script, []byte("#!/bin/sh\r\n"), 0o700))
	command, err := handler.NewCommand(handler.CommandConfig{Args: []string{script}})
	testkit.Must(t, err)
	testkit.Equal(t, "outcome", weir.OutcomeOf(command.Handle(t.Context(), &weir.Message{})), weir.OutcomePostponed)
	testkit.Contains(t, fmt.Sprint(command.Check(t.Context())), "not CRLF")

	_, server := serve(t, nil)
	secure, err := handler.NewHTTP(handler.HTTPConfig{URL: strings.Replace(server.URL, "http", "https", 1)})
	testkit.Must(t, err)
	testkit.Contains(t, fmt.Sprint(secure.Check(t.Context())), "TLS handshake")
}

func TestLoadAndHealth(t *testing.T) {
	var status atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.Header().Set("Weir-Load", string(body))
		w.WriteHeader(int(status.Load()))
	}))
	defer server.Close()
	status.Store(http.StatusOK)
	h, err := handler.NewHTTP(handler.HTTPConfig{URL: server.URL})
	testkit.Must(t, err)
	for _, c := range []struct {
		said string
		want float64
	}{{"busy", -1}, {"NaN", -1}, {"0.25", 0.25}, {"-3", 0.25}, {"85 %", 0.85}, {"7", 1}} {
		testkit.Must(t, h.Handle(t.Context(), &weir.Message{Value: []byte(c.said)}))
		testkit.Equal(t, c.said, h.Load(), c.want)
	}

	byHTTP, err := handler.NewHealth(server.URL)
	testkit.Must(t, err)
	byTCP, err := handler.NewHealth("TCP://" + server.Listener.Addr().String())
	testkit.Must(t, err, byHTTP(t.Context()))
	status.Store(http.StatusFound)
	testkit.Contains(t, byHTTP(t.Context()).Error(), "HTTP 302")
	testkit.Must(t, byTCP(t.Context()))
}
