package scenario

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/verify/drill"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

// Survive runs the checks of clean-stop, poison and outage.
func (g Target) Survive(t *testing.T) {
	parallel(t, map[string]func(*testing.T){
		"a stop repeats nothing behind a stuck key": g.stuckKeyAndStop,
		"a rolling restart repeats nothing":         g.rollingRestart,
		"one message kills the process":             func(t *testing.T) { g.killsProcess(t, "key", "exit") },
		"two messages kill the process":             func(t *testing.T) { g.killsProcess(t, "key", "exit", "fatal") },
		"one unordered message kills the process":   func(t *testing.T) { g.killsProcess(t, "none", "fatal") },
		"one message kills the service":             func(t *testing.T) { g.killsService(t, 1, "exit") },
		"two kill the service of three members":     func(t *testing.T) { g.killsService(t, 3, "exit", "exit") },
		"one kill slows nothing":                    g.oneKill,
		"an outage is waited out":                   g.outage,
		"a partial outage does not drain the topic": g.partialOutage,
	})
}

// Drill runs "weir drill" on the server.
func Drill(t *testing.T, args ...string) {
	p := harness.Weir(t, append([]string{"drill", "--json", "--timeline", filepath.Join(t.TempDir(), "drill.html")}, args...)...)
	testkit.WaitUpTo(t, 10*time.Minute, "the drill", p.Exited)
	testkit.Equal(t, "exit code", p.Wait(t), 0)
	var report drill.Report
	testkit.Must(t, json.Unmarshal([]byte(p.Await(t, `(?m)^(\{.*)$`)), &report))
	testkit.Equal(t, "all held", report.AllHeld() && len(report.Promises) > 0, true)
	t.Log(report.Faults, report.Promises)
}

func ok(context.Context, history.Message) int { return http.StatusOK }

func (g Target) stuckKeyAndStop(t *testing.T) {
	topic := g.Create(t)
	msgs, published := testkit.Events(1000, harness.Scaled(50, 10))
	harness.Publish(t, linesOf(slices.Insert(msgs, 0, testkit.Event("stuck", 0))), "--topic", topic, "--key", "json:key")
	var stuck atomic.Bool
	stuck.Store(true)
	service := harness.Serve(t, func(_ context.Context, m history.Message) int {
		if m.Key == "stuck" && stuck.Load() {
			return http.StatusServiceUnavailable
		}
		return http.StatusOK
	})
	first := g.Run(t, topic, "--http", service.URL)
	testkit.Wait(t, "all but the stuck key", func() bool { return service.Done() == len(msgs) })
	first.Stop(t)

	second := g.Run(t, topic, "--http", service.URL)
	second.Await(t, "is postponed")
	testkit.Wait(t, "a backlog of one", func() bool { return second.Metric(t, "weir_backlog_messages") == 1 })
	stuck.Store(false)
	// A later event of each key shows that the second member has passed them all.
	last, _ := testkit.Events(1000, published["k0"]+1)
	harness.Publish(t, linesOf(last[len(msgs):]), "--topic", topic, "--key", "json:key")
	testkit.Wait(t, "the end", func() bool { return service.Done() == len(last)+1 })
	h := history.History{Attempts: service.Attempts()}
	testkit.Must(t, h.NoRepeats(), h.KeyOrder())
}

func (g Target) rollingRestart(t *testing.T) {
	topic, published := g.fill(t, 200, harness.Scaled(200, 60))
	total := 200 * published["k0"]
	var mark, calls atomic.Int64
	service := harness.Serve(t, func(ctx context.Context, _ history.Message) int {
		if pause.For(ctx, 2*time.Millisecond); calls.Add(1) > mark.Load() {
			pause.For(ctx, 500*time.Millisecond)
		}
		return http.StatusOK
	})
	var members []*harness.Process
	for i := range 6 {
		if i >= 3 {
			testkit.Wait(t, "progress", func() bool { mark.Store(calls.Load() + 500); return service.Done() >= total*(i-2)/5 })
			members[i-3].Stop(t)
		}
		members = append(members, g.Run(t, topic, "--http", service.URL))
		members[i].AwaitAdmin(t, "/readyz", http.StatusOK, "ok")
	}
	mark.Store(1 << 62)
	testkit.Wait(t, "the end", func() bool { return service.Done() == total })
	h := history.History{Published: published, Attempts: service.Attempts()}
	testkit.Must(t, h.NoLoss(), h.NoRepeats(), h.KeyOrder(), h.NoOverlap())
}

// fillWithPoison publishes 5,000 events, of which some also name a way to die.
func (g Target) fillWithPoison(t *testing.T, deaths []string) (topic string, h history.History) {
	topic = g.Create(t)
	msgs, published := testkit.Events(250, 20)
	lines := linesOf(msgs)
	for i, death := range deaths {
		at := 2000 + 301*i
		lines[at] = strings.Replace(lines[at], "}", `,"death":"`+death+`"}`, 1)
		h.DeadLetters = append(h.DeadLetters, testkit.Parse(msgs[at].Value))
	}
	harness.Publish(t, lines, "--topic", topic, "--key", "json:key")
	h.Published = published
	return topic, h
}

// onlyPoisonIsDead takes it that every other message has succeeded.
func (g Target) onlyPoisonIsDead(t *testing.T, topic string, h history.History, restarts int) {
	t.Helper()
	for _, letter := range g.deadLetters(t, harness.DeadLetters(topic), len(h.DeadLetters)) {
		testkit.Equal(t, "reason", testkit.Header(letter, "weir-reason"), "crash")
		testkit.Equal(t, "it is the poison", slices.Contains(h.DeadLetters, testkit.Parse(letter.Value)), true)
	}
	testkit.Must(t, h.NoLoss())
	if t.Logf("%d restarts", restarts); restarts > 6*len(h.DeadLetters) {
		t.Error("too many restarts")
	}
}

func (g Target) killsProcess(t *testing.T, order string, deaths ...string) {
	topic, h := g.fillWithPoison(t, deaths)
	service := harness.Serve(t, ok)
	crasher := harness.Build(t, "rig", "./crasher")
	restarts := -1
	var p *harness.Process
	testkit.WaitUpTo(t, 5*time.Minute, "every good message", func() bool {
		if p == nil || p.Exited() {
			restarts++
			p = harness.Start(t, exec.Command(crasher, topic, service.URL, order))
		}
		return service.Done() == 5000-len(deaths) && strings.Contains(p.Log.String(), "dead letter stored") || restarts > 20
	})
	h.Attempts = service.Attempts()
	g.onlyPoisonIsDead(t, topic, h, restarts)
	if order == "key" {
		testkit.Must(t, h.KeyOrder())
	}
}

func (g Target) killsService(t *testing.T, members int, deaths ...string) {
	topic, h := g.fillWithPoison(t, deaths)
	recorder, address := history.NewRecorder(), unusedAddress(t)
	var restarts atomic.Int32
	var supervisor sync.WaitGroup
	t.Cleanup(supervisor.Wait)
	supervisor.Go(func() {
		for ; t.Context().Err() == nil; pause.For(t.Context(), 200*time.Millisecond) {
			listener, err := net.Listen("tcp", address)
			if err != nil {
				t.Error(err)
				return
			}
			server := &http.Server{}
			server.Handler = http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				body, _ := io.ReadAll(r.Body)
				end := recorder.Begin(testkit.Parse(body), "")
				if pause.For(r.Context(), 5*time.Millisecond); strings.Contains(string(body), "death") {
					_ = server.Close() // as a process's end would: the listener and every connection
				}
				end(!strings.Contains(string(body), "death"))
			})
			forget := context.AfterFunc(t.Context(), func() { _ = server.Close() })
			_ = server.Serve(listener)
			if forget() {
				restarts.Add(1)
			}
		}
	})
	for range members {
		g.Run(t, topic, "--http", "http://"+address, "--dead-letter", harness.DeadLetters(topic))
	}
	testkit.Wait(t, "every good message", func() bool { return recorder.Done() == 5000-len(deaths) })
	h.Attempts = recorder.Attempts()
	g.onlyPoisonIsDead(t, topic, h, int(restarts.Load()))
	testkit.Must(t, h.KeyOrder())
}

func (g Target) oneKill(t *testing.T) {
	topic, published := g.fill(t, 500, 2)
	flow := make(chan struct{})
	service := harness.Serve(t, func(ctx context.Context, _ history.Message) int {
		select {
		case <-flow:
		case <-ctx.Done():
		}
		return http.StatusOK
	})
	// A careful claim would stop short of this, and a ramp would wait for successes.
	args := []string{"--http", service.URL, "--concurrency", "300", "--attempts", "1", "--timeout", "5m"}
	first := g.Run(t, topic, args...)
	testkit.Wait(t, "a full first wave", func() bool { return len(service.Attempts()) == 300 })
	first.Kill()
	second := g.Run(t, topic, args...)
	testkit.Wait(t, "a full second wave", func() bool { return len(service.Attempts()) == 600 })
	close(flow)
	testkit.Wait(t, "the end", func() bool { return service.Done() == 1000 })
	testkit.Equal(t, "dead letters", second.Metric(t, "weir_dead_letters_total"), 0)
	testkit.Equal(t, "a quarantine", second.Log.Has("quarantine"), false)
	h := history.History{Published: published, Attempts: service.Attempts()}
	testkit.Must(t, h.NoLoss(), h.KeyOrder())
}

func (g Target) outage(t *testing.T) {
	topic, published := g.fill(t, 500, 20)
	backoff := time.Duration(harness.Scaled(10, 2)) * time.Millisecond
	var down atomic.Bool
	down.Store(true)
	service := harness.Serve(t, func(ctx context.Context, _ history.Message) int {
		if pause.For(ctx, 20*time.Millisecond); down.Load() {
			return http.StatusInternalServerError
		}
		return http.StatusOK
	})
	m := g.Run(t, topic, "--http", service.URL, "--backoff", backoff.String())
	m.Await(t, "outage: nothing succeeds")
	pause.For(t.Context(), 20*127*backoff) // the outage's length: 20 times all the retries
	calls, back := len(service.Attempts()), service.Now()
	down.Store(false)
	testkit.Wait(t, "full speed", func() bool { return service.Done() > 0 && m.Metric(t, "weir_concurrency_limit") == 64 })
	recovery := service.Now() - back

	testkit.Wait(t, "the end", func() bool { return service.Done()+m.Metric(t, "weir_dead_letters_total") == 10_000 })
	letters := m.Metric(t, "weir_dead_letters_total")
	t.Logf("%d calls and %d dead letters in the outage; full speed %.1f s after it", calls, letters, recovery.Seconds())
	if letters > 1 || calls > 500 {
		t.Error("too many")
	}
	if h := (history.History{Published: published, Attempts: service.Attempts()}); letters == 0 {
		testkit.Must(t, h.NoLoss(), h.KeyOrder())
	}
}

// partialOutage has half of the messages fail for good, until the member has
// spent all that the other half can earn and holds the rest.
func (g Target) partialOutage(t *testing.T) {
	topic, b := g.Create(t), g.Open(t)
	total := harness.Scaled(1_000_000, 40_000)
	for from := 0; from < total; from += 20_000 {
		msgs, _ := testkit.Events(20_000, 1)
		for i := range msgs {
			msgs[i] = testkit.Event(fmt.Sprint("k", from+i), i%2)
		}
		testkit.Must(t, b.Publish(t.Context(), topic, msgs))
	}
	m := testkit.Start(t, weir.Config{
		Broker: b, Topics: []string{topic}, Group: topic, DeadLetter: harness.DeadLetters(topic), Key: testkit.EventKey,
		Backoff: time.Millisecond, Attempts: 3, MaxBufferedMessages: total / 10,
		Handler: func(_ context.Context, m *weir.Message) error {
			return []error{nil, errors.New("this shard is down")}[testkit.Parse(m.Value).Seq]
		},
	})
	done, since := -1, time.Now()
	testkit.WaitUpTo(t, 10*time.Minute, "the member to hold", func() bool {
		if now := m.Count(weir.OutcomeDone) + m.DeadLetters(); now != done {
			done, since = now, time.Now()
		}
		return m.Log.Has("it is held with its key") && time.Since(since) > 5*time.Second
	})
	t.Logf("of %d messages, %d succeeded and %d became dead letters", total, m.Count(weir.OutcomeDone), m.DeadLetters())
	// The budget starts at ten, and ten successes earn one more.
	if m.DeadLetters() > 10+m.Count(weir.OutcomeDone)/10 {
		t.Error("too many dead letters")
	}
}
