package main

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/weir/weir/internal/verify/testkit"
)

// With --attempts 1, a refusal that was charged would make a dead letter.
func TestEachKindOfHandlerReportsAFencesRefusalAtNoCost(t *testing.T) {
	// refuseOnce returns the URL of a service whose first reply is this one.
	refuseOnce := func(status int, header, body string) string {
		var refused atomic.Bool
		service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if !refused.Swap(true) {
				w.Header().Set("Weir-Fenced", header)
				w.WriteHeader(status)
				_, _ = w.Write([]byte(body))
			}
		}))
		t.Cleanup(service.Close)
		return service.URL
	}
	const worker = `outcome=Fenced; while read -r line; do seq=${line#*'"weirseq":'}; echo "{\"seq\":${seq%%,*},\"outcome\":\"$outcome\"}" >&3; outcome=done; done`
	for name, handler := range map[string][]string{
		"HTTP":              {"--http", refuseOnce(503, "true", "")},
		"a forgotten 200":   {"--http", refuseOnce(200, "True", "")},
		"a whole 207":       {"--batch", "2", "--http", refuseOnce(207, "1", `{"failed":[]}`)},
		"an entry of a 207": {"--batch", "2", "--on-status", "409=fenced", "--http", refuseOnce(207, "false", `{"failed":[{"index":0,"status":409}]}`)},
		"a command":         {"--", "sh", "-c", `[ -e "$0/seen" ] || { touch "$0/seen"; exit 79; }`, t.TempDir()},
		"a worker":          {"--workers", "1", "--", "sh", "-c", worker},
	} {
		t.Run(name, func(t *testing.T) {
			url := newLeaseURL(t)
			args := runArgs(withTopic(t, "1"), "--lease", url, "--name", "books", "--attempts", "1", "--admin", "127.0.0.1:0")
			p := startProcess(t, nil, append(args, handler...)...)
			awaitMetric(t, p, `weir_attempts_total{group="g",outcome="done",topic="t"} 1`)
			awaitMetric(t, p, `weir_attempts_total{group="g",outcome="postponed",topic="t"} 1`)
			awaitMetric(t, p, `weir_fence_refusals_total{fence="books"} 1`)
			p.await(t, "the token is stale")
			testkit.Equal(t, "a failure is logged", p.out.Has("handler failed"), false)
		})
	}
}
