package scenario

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/proxy"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

// Standby has three members share a lease, in total order. The leader is stopped,
// the next is killed, the next is frozen, and the next is cut off from the broker.
func (g Target) Standby(t *testing.T) {
	topic := g.Create(t)
	var mu sync.Mutex
	var tokens []int64
	record, newest := history.NewRecorder(), int64(0)
	// Like a store behind a fence, it refuses older tokens.
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		token, _ := strconv.ParseInt(r.Header.Get("Weir-Token"), 10, 64)
		pause.For(r.Context(), 20*time.Millisecond)
		mu.Lock()
		defer mu.Unlock()
		if newest = max(newest, token); token < newest || token == 0 {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		tokens = append(tokens, token)
		record.Begin(testkit.Parse(body), r.URL.Path[1:])(true)
	}))
	t.Cleanup(server.Close)

	members, links := map[string]*harness.Process{}, map[string]*proxy.Proxy{}
	start := func(name string) {
		link, via, err := proxy.StartRelay()
		testkit.Must(t, err)
		t.Cleanup(link.Close)
		links[name] = link
		members[name] = harness.RunThroughRelay(t, via, slices.Concat([]string{"--topic", topic, "--group", topic, "--admin", "127.0.0.1:0"}, g.Flags,
			[]string{"--http", server.URL + "/" + name, "--order", "partition", "--lease", harness.Store(t), "--ttl", "5s"})...)
		members[name].AwaitAdmin(t, "/readyz", http.StatusOK, "ok")
	}
	published := 0
	// advance publishes, and returns the leader while most of that is still to do.
	advance := func() string {
		var lines []string
		for range 50 {
			lines, published = append(lines, string(testkit.Event("k", published).Value)), published+1
		}
		harness.Publish(t, lines, "--topic", topic, "--key", "json:key")
		testkit.Wait(t, "progress", func() bool { return record.Done() > published-45 })
		attempts := record.Attempts()
		return attempts[len(attempts)-1].Member
	}
	for _, name := range []string{"a", "b", "c"} {
		start(name)
	}

	leader := advance()
	for name, m := range members {
		testkit.Equal(t, "the role of "+name, m.Metric(t, "weir_lease_leader") == 1, name == leader)
		testkit.Equal(t, name+" has claims", m.Metric(t, "weir_claims") > 0, name == leader)
	}
	members[leader].Stop(t)
	start(leader)
	leader = advance()
	testkit.Must(t, (&history.History{Attempts: record.Attempts()}).NoRepeats())

	members[leader].Kill()
	start(leader)
	frozen := members[advance()]
	frozen.Signal(syscall.SIGSTOP)
	leader = advance()
	frozen.Signal(syscall.SIGCONT)
	frozen.Await(t, "no longer leading")
	frozen.Await(t, `(?s)no longer leading.*standing by`)

	links[leader].Silence()
	advance()
	testkit.Wait(t, "the end", func() bool { return record.Done() == published })
	h := history.History{Published: map[string]int{"k": published}, Attempts: record.Attempts()}
	testkit.Must(t, h.NoLoss(), h.KeyOrder())
	mu.Lock()
	defer mu.Unlock()
	testkit.Equal(t, "there were five leaders or more", len(slices.Compact(tokens)) >= 5, true)
}

// Dedupe runs "weir run --dedupe" on events that are each published twice. One of
// them kills the member in mid-handler, once.
func (g Target) Dedupe(t *testing.T, url string) {
	topic := g.Create(t)
	var lines []string
	for i := range 200 {
		lines = append(lines, fmt.Sprintf(`{"key": "k%d", "seq": 0, "copy": %d}`, i%100, i/100))
	}
	harness.Publish(t, lines[:100], "--topic", topic, "--key", "json:key")

	deadly, entered := history.Message{Key: "k50"}, make(chan struct{})
	var once sync.Once
	service := harness.Serve(t, func(ctx context.Context, m history.Message) int {
		if m == deadly {
			once.Do(func() { close(entered); <-ctx.Done() })
		}
		return http.StatusOK
	})
	args := []string{"--http", service.URL, "--dedupe", url, "--id", "json:key"}
	first := g.Run(t, topic, args...)
	<-entered
	testkit.Wait(t, "the others", func() bool { return first.Metric(t, "weir_buffered_messages") == 1 && service.Done() == 99 })
	first.Kill()

	second := g.Run(t, topic, args...)
	harness.Publish(t, lines[100:], "--topic", topic, "--key", "json:key")
	testkit.Wait(t, "the copies", func() bool {
		return service.Done() == 100 && second.Metric(t, "weir_duplicates_skipped_total") >= 100 && second.Metric(t, "weir_backlog_messages") == 0
	})
	second.Stop(t)
	testkit.Equal(t, "calls", len(service.Attempts()), 101)
}
