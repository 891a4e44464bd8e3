package main

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/weir/weir/internal/verify/testkit"
)

// startHealth serves a health check that passes, and hangs once hung is set.
func startHealth(t *testing.T) (url string, passes *atomic.Int64, hung *atomic.Bool) {
	passes, hung = new(atomic.Int64), new(atomic.Bool)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if hung.Load() {
			<-r.Context().Done()
			return
		}
		passes.Add(1)
	}))
	t.Cleanup(server.Close)
	return server.URL, passes, hung
}

func TestAProgramThatHangsEndsAndThenGivesUpTheLease(t *testing.T) {
	url := newLeaseURL(t)
	health, passes, hung := startHealth(t)
	old := startLeader(t, url, stubborn, "--health", health, "--unhealthy-after", "3s", "--drain-timeout", "1s", "--admin", "127.0.0.1:0")
	child := old.await(t, `child (\d+)\n`)
	next := startLeader(t, url, "ps -o stat= -p "+child+" | grep -v Z || echo alone")
	next.await(t, "standing by")
	testkit.Wait(t, "checks to pass", func() bool { return passes.Load() > 1 })

	hung.Store(true)
	testkit.Equal(t, "exit code", next.code(), 0)
	next.await(t, "alone")
	old.await(t, `(?s)the program is unhealthy.*is killed.*token \d child`)
	awaitMetric(t, old, `weir_lead_unhealthy_total{lease="job"} 1`)
	testkit.Equal(t, "the lease ran out", old.out.Has("not renewed"), false)
}

func TestLeadCountsAFencesRefusalAndCampaignsAgain(t *testing.T) {
	l := startLeader(t, newLeaseURL(t), `[ $WEIR_TOKEN = 1 ] && exit 79; echo "token $WEIR_TOKEN"; exec sleep 600`, "--admin", "127.0.0.1:0")
	l.await(t, `(?s)a fence has refused.*token 2\n`)
	awaitMetric(t, l, `weir_fence_refusals_total{fence="job"} 1`)
	testkit.Must(t, l.Process.Signal(syscall.SIGTERM))
	testkit.Equal(t, "exit code", l.code(), 0)
}

func TestLeadRefusesAWrongHealthCheck(t *testing.T) {
	url := newLeaseURL(t)
	for flags, want := range map[string]string{
		"--health localhost:1":                               "--health: the URL must look like",
		"--unhealthy-after 10s":                              "need --health",
		"--start-timeout 10s":                                "need --health",
		"--health http://127.0.0.1:1 --unhealthy-after 10ms": "at least 1s",
	} {
		l := startLeader(t, url, "echo started", strings.Fields(flags)...)
		testkit.Equal(t, flags, l.code(), exitUsage)
		testkit.Contains(t, l.out.String(), want)
	}
}
