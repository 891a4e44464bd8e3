// Package oncall runs the commands of the person on call, as processes, on a real broker.
package oncall

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/internal/ops/status"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/scenario"
)

// Run runs the tests that are the same on every broker.
func Run(t *testing.T, target scenario.Target) {
	tests := map[string]func(*Shop){
		"dead letters": deadLetters, "hostile text": hostileText, "report": report, "dashboard": tourOfTheDashboard,
		"keys": waitingKeys, "keys in the dashboard": keysInTheDashboard, "losing the broker in the dashboard": losingTheBroker,
	}
	if harness.Traits().Name == "kafka" { // the page does these alike on every broker
		maps.Copy(tests, pageTests)
	}
	if runsAll() { // where readings take a lock, it lasts 20 s
		tests["a replay beside a reader"] = (*Shop).ReplayBesideAReader
	}
	for name, stage := range incidents {
		tests["status/"+name] = stage
	}
	runEach(t, target, tests)
}

// runsAll reports whether the tests that CI leaves out on some brokers are asked for.
func runsAll() bool { return harness.Scaled(1, 0) == 1 || os.Getenv("RIG_ALL") != "" }

// runEach runs each test on a Shop of its own.
func runEach(t *testing.T, target scenario.Target, tests map[string]func(*Shop)) {
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			if harness.Scaled(0, 1) == 1 { // at full size they are timed
				t.Parallel()
			}
			test(Open(t, target))
		})
	}
}

// WithAllScenarios runs the commands on a shop. With RIG_FULL or RIG_ALL it adds all else that is the same on every broker.
func WithAllScenarios(t *testing.T, target scenario.Target) {
	if !runsAll() {
		t.Parallel()
		runEach(t, target, map[string]func(*Shop){"dead letters": deadLetters, "losing the broker in the dashboard": losingTheBroker})
		return
	}
	t.Run("on call", func(t *testing.T) { Run(t, target) })
	t.Run("steering", target.Steering)
	t.Run("daemon", target.Daemon)
	t.Run("survive", target.Survive)
	t.Run("freeze", target.Freeze)
	t.Run("chaos", target.Chaos)
	t.Run("fleet", scenario.FleetDrill)
}

// An Order is a message that tells the service what to do with it.
type Order struct {
	Key    string `json:"key"`
	Seq    int    `json:"seq"`
	Status int    `json:"status,omitempty"` // until it is replayed
	Always bool   `json:"always,omitempty"` // the Status holds after a replay too
	TakeMS int    `json:"take_ms,omitempty"`
	Note   string `json:"note,omitempty"` // which an error repeats
}

// Orders returns n orders like one, over so many keys.
func Orders(n, keys int, like Order) (orders []Order) {
	for i := range n {
		like.Key = fmt.Sprint("k", i%keys)
		like.Seq = i / keys
		orders = append(orders, like)
	}
	return orders
}

// A Shop is a topic, and a service that handles its Orders.
type Shop struct {
	T     *testing.T
	Topic string

	// Record has the attempts that succeeded, under the member's name.
	Record *history.Recorder

	target scenario.Target
	url    string
	broken sync.Map // members whose every call fails

	refusals atomic.Int64 // of orders that have a Status
}

// Open creates the topic.
func Open(t *testing.T, target scenario.Target) *Shop {
	s := &Shop{T: t, Topic: target.Create(t), Record: history.NewRecorder(), target: target}
	server := httptest.NewServer(http.HandlerFunc(s.serve))
	t.Cleanup(server.Close)
	s.url = server.URL + "/"
	return s
}

func (s *Shop) serve(w http.ResponseWriter, r *http.Request) {
	var o Order
	_ = json.NewDecoder(r.Body).Decode(&o) // any other body is an order that succeeds
	member := r.URL.Path[1:]
	if _, broken := s.broken.Load(member); broken {
		http.Error(w, "the pool is exhausted", http.StatusInternalServerError)
		return
	}
	if o.Status != 0 && (o.Always || r.Header.Get("Weir-Header-Weir-Replays") == "") {
		s.refusals.Add(1)
		http.Error(w, strings.TrimSpace("refused "+o.Note+" "+r.Header.Get("X-Api-Key")), o.Status)
		return
	}
	end := s.Record.Begin(history.Message{Key: o.Key, Seq: o.Seq}, member)
	time.Sleep(time.Duration(o.TakeMS) * time.Millisecond)
	end(true)
}

// Publish publishes orders.
func (s *Shop) Publish(orders ...Order) {
	s.T.Helper()
	var lines []string
	for _, o := range orders {
		line, err := json.Marshal(o)
		testkit.Must(s.T, err)
		lines = append(lines, string(line))
	}
	harness.Publish(s.T, lines, "--topic", s.Topic, "--key", "json:key")
}

// Member starts one, and waits until it is ready and in touch with its group.
func (s *Shop) Member(name string, args ...string) *harness.Process {
	s.T.Helper()
	p := s.target.Run(s.T, s.Topic, append([]string{"--http", s.url + name, "--service", name}, args...)...)
	p.Await(s.T, "msg=ready")
	return p
}

// Weir runs a command on the group, expects an exit code, and returns its standard output and error.
func (s *Shop) Weir(code int, args ...string) (stdout, stderr string) {
	s.T.Helper()
	stdout, stderr, got := s.try(args...)
	if got != code {
		s.T.Fatalf("weir %s exited with %d:\n%s%s", strings.Join(args, " "), got, stdout, stderr)
	}
	return stdout, stderr
}

func (s *Shop) try(args ...string) (stdout, stderr string, code int) {
	var out, errs bytes.Buffer
	cmd := exec.Command(harness.Binary(), append(slices.Clone(args), "--topic", s.Topic, "--group", s.Topic)...)
	cmd.Stdout, cmd.Stderr = &out, &errs
	_ = cmd.Run() // the state has the result
	return out.String(), errs.String(), cmd.ProcessState.ExitCode()
}

// Expect runs a command, and looks for texts in what it prints.
func (s *Shop) Expect(code int, args string, texts ...string) string {
	s.T.Helper()
	stdout, stderr := s.Weir(code, strings.Fields(args)...)
	testkit.Contains(s.T, stdout+stderr, texts...)
	return stdout
}

// JSON runs a command with --json.
func JSON[T any](s *Shop, args ...string) (v T) {
	s.T.Helper()
	stdout, _ := s.Weir(0, append(args, "--json")...)
	testkit.Must(s.T, json.Unmarshal([]byte(stdout), &v))
	return v
}

// AwaitStatus runs "weir status" until cond holds. In a full run, each call must take under 3 s.
func (s *Shop) AwaitStatus(what string, cond func(*status.Status) bool, args ...string) (now status.Status) {
	s.T.Helper()
	var took time.Duration
	defer func() {
		s.T.Logf("after %v, status says %s: %+q", took.Round(time.Millisecond), now.Verdict, now.Summary)
	}()
	testkit.Wait(s.T, what, func() bool {
		began := time.Now()
		now = JSON[status.Status](s, append([]string{"status"}, args...)...)
		took = time.Since(began)
		if took > 3*time.Second && harness.Scaled(1, 0) == 1 {
			s.T.Errorf("status took %v", took)
		}
		return cond(&now)
	})
	return now
}

// AwaitDeadLetters waits until there are so many, and no message is unfinished.
func (s *Shop) AwaitDeadLetters(n int64) {
	s.T.Helper()
	s.AwaitStatus(strconv.FormatInt(n, 10)+" dead letters", func(now *status.Status) bool { return countsDeadLetters(now, n) && now.Lag == 0 })
}

// countsDeadLetters reports whether a Status counts so many. It has no count if the broker was slow to give one.
func countsDeadLetters(now *status.Status, n int64) bool {
	return now.DeadLetters != nil && *now.DeadLetters == n
}

func readAll(t *testing.T, r io.Reader) string {
	text, err := io.ReadAll(r)
	testkit.Must(t, err)
	return string(text)
}
