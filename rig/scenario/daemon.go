package scenario

import (
	"net"
	"net/http"
	"os"
	"os/exec"
	"sync/atomic"
	"testing"

	"github.com/cloudevents/sdk-go/v2/event"
	cehttp "github.com/cloudevents/sdk-go/v2/protocol/http"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

// Daemon runs the checks of "weir run" that need no fault.
func (g Target) Daemon(t *testing.T) {
	parallel(t, map[string]func(*testing.T){
		"an absent handler is waited for":    g.absentHandler,
		"the CloudEvents SDK reads requests": g.cloudEvents,
		"a missing key makes a dead letter":  g.missingKey,
		"the examples run":                   g.examples,
		"a frozen member starts nothing":     g.Freeze,
		"a trickle fills batches":            g.trickle,
		"a 207 repeats no good row":          g.badRows,
	})
}

func parallel(t *testing.T, checks map[string]func(*testing.T)) {
	for name, check := range checks {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			check(t)
		})
	}
}

func (g Target) deadLetters(t *testing.T, dest string, n int) []*weir.Message {
	t.Helper()
	var inbox testkit.Inbox
	m := testkit.Start(t, weir.Config{Broker: g.Open(t), Topics: []string{dest}, Group: testkit.Name(), Handler: inbox.Handle})
	defer m.Stop()
	return inbox.Await(t, n)
}

func listen(t *testing.T, address string, handler http.HandlerFunc) string {
	listener, err := net.Listen("tcp", address)
	testkit.Must(t, err)
	server := &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { testkit.Must(t, server.Close()) })
	return "http://" + listener.Addr().String()
}

var portsTaken atomic.Int32

// unusedAddress is below the ephemeral ports and the rig's, so it stays free.
func unusedAddress(t *testing.T) string {
	for {
		port := 19000 + os.Getpid()%500 + int(portsTaken.Add(1))
		address := (&net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port}).String()
		if listener, err := net.Listen("tcp", address); err == nil {
			testkit.Must(t, listener.Close())
			return address
		}
	}
}

func (g Target) absentHandler(t *testing.T) {
	topic, _ := g.fill(t, 3, 2)
	address := unusedAddress(t)
	m := g.Run(t, topic, "--http", "http://user:hunter2@"+address, "--attempts", "1", "--backoff", "10ms", "--header", "X-Token: hunter3")
	m.Await(t, "postponed.*the handler is away")
	m.AwaitAdmin(t, "/readyz", http.StatusServiceUnavailable, "the handler is away")
	m.AwaitAdmin(t, "/healthz", http.StatusOK, "ok")

	listen(t, address, func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "hunter2" || r.Header.Get("X-Token") != "hunter3" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	m.AwaitAdmin(t, "/metrics", http.StatusOK, `outcome="done",topic="`+topic+`"} 6`)
	m.AwaitAdmin(t, "/readyz", http.StatusOK, "ok")
	testkit.Wait(t, "an empty poll", func() bool { return m.Metric(t, "weir_empty_polls_total") > 0 })
	m.Stop(t)
	if m.Log.Has("hunter") || m.Log.Has("dead letter stored") {
		t.Error("the log has a secret or a dead letter")
	}
}

func (g Target) cloudEvents(t *testing.T) {
	for _, flags := range [][]string{nil, {"--batch", "5"}} {
		topic, published := g.fill(t, 10, 5)
		recorder := history.NewRecorder()
		url := listen(t, "127.0.0.1:0", func(_ http.ResponseWriter, r *http.Request) {
			events, err := readEvents(r)
			if err != nil || len(events) > 5 {
				t.Errorf("%d events: %v", len(events), err)
			}
			for _, e := range events {
				if err := e.Validate(); err != nil || e.DataContentType() != "application/json" {
					t.Errorf("%v: %v", e, err)
				}
				recorder.Begin(testkit.Parse(e.Data()), "")(true)
			}
		})
		m := g.Run(t, topic, append(flags, "--http", url)...)
		testkit.Wait(t, "every message", func() bool { return recorder.Done() == 50 })
		m.Stop(t)
		h := history.History{Published: published, Attempts: recorder.Attempts()}
		testkit.Must(t, h.KeyOrder(), h.NoRepeats())
	}
}

func readEvents(r *http.Request) ([]event.Event, error) {
	if cehttp.IsHTTPBatch(r.Header) {
		return cehttp.NewEventsFromHTTPRequest(r)
	}
	e, err := cehttp.NewEventFromHTTPRequest(r)
	if err != nil {
		return nil, err
	}
	return []event.Event{*e}, nil
}

func (g Target) missingKey(t *testing.T) {
	topic := g.Create(t)
	harness.Publish(t, []string{`{"other":1}`, "not json", `{"key":"a"}`}, "--topic", topic)
	service := harness.Serve(t, ok)
	g.Run(t, topic, "--key", "json:key", "--http", service.URL, "--dead-letter", harness.DeadLetters(topic))

	reasons := map[string]string{}
	for _, letter := range g.deadLetters(t, harness.DeadLetters(topic), 2) {
		reasons[string(letter.Value)] = testkit.Header(letter, "weir-reason") + ": " + testkit.Header(letter, "weir-error")
	}
	testkit.Equal(t, "without the field", reasons[`{"other":1}`], `invalid: no key: the body has no JSON field "key"`)
	testkit.Contains(t, reasons["not json"], "invalid: no key: the body is not JSON")
	testkit.Wait(t, "the good message", func() bool { return service.Done() == 1 })
}

// examples runs each on the sample orders, as its README says to.
func (g Target) examples(t *testing.T) {
	orders, err := os.ReadFile(harness.Root("examples", "orders.jsonl"))
	testkit.Must(t, err)

	service := func(program, script string) func(string) *harness.Process {
		return func(topic string) *harness.Process {
			p := harness.Start(t, exec.Command(program, harness.Root("examples", script), "0"))
			g.Run(t, topic, "--key", "json:order_id", "--dead-letter", harness.DeadLetters(topic), "--http", p.Await(t, `listening on (\S+)`))
			return p
		}
	}
	for name, start := range map[string]func(topic string) *harness.Process{
		"python": service("python3", "python/server.py"),
		"node":   service("node", "node/server.mjs"),
		"command": func(topic string) *harness.Process {
			return g.Run(t, topic, "--key", "json:order_id", "--dead-letter", harness.DeadLetters(topic), "--", harness.Root("examples", "python", "handle.py"))
		},
		"go": func(topic string) *harness.Process {
			program := harness.Build(t, ".", "./examples/go")
			return harness.Start(t, exec.Command(program, "-broker", harness.URL(), "-topic", topic, "-dead-letter", harness.DeadLetters(topic)))
		},
	} {
		topic := g.Create(t)
		harness.Publish(t, []string{string(orders)}, "--topic", topic, "--key", "json:order_id")
		p := start(topic)
		p.Await(t, `(?s)A-1 created.*A-1 paid.*A-1 shipped`)
		p.Await(t, `(?s)B-2 created.*B-2 cancelled`)
		letter := g.deadLetters(t, harness.DeadLetters(topic), 1)[0]
		testkit.Equal(t, name+"'s reason", testkit.Header(letter, "weir-reason"), "permanent")
		testkit.Contains(t, testkit.Header(letter, "weir-error"), "negative amount")
	}
}
