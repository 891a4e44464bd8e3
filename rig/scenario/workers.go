package scenario

import (
	"context"
	"net/http"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

// postingWorker is a worker that posts each body to the URL in its argument, so that a Service records it. It dies at any status but 200.
const postingWorker = `
import json, os, sys, threading, urllib.request

opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

def handle(event):
    try:
        opener.open(sys.argv[1], json.dumps(event["data"]).encode()).close()
    except Exception:
        os._exit(7)
    os.write(3, b'{"seq":%d,"outcome":"done"}\n' % event["weirseq"])

for line in sys.stdin.buffer:
    threading.Thread(target=handle, args=[json.loads(line)]).start()
`

// Workers runs the checks of "weir run --workers" in which the broker has a part.
func (g Target) Workers(t *testing.T) {
	parallel(t, map[string]func(*testing.T){
		"only the message that kills a worker is a dead letter": func(t *testing.T) {
			g.oneBadMessage(t, "crash", "crash", func(context.Context) int { return http.StatusInternalServerError })
		},
		"only the message that hangs is charged": func(t *testing.T) {
			g.oneBadMessage(t, "timeout", "exhausted", func(ctx context.Context) int {
				<-ctx.Done()
				return http.StatusOK
			}, "--timeout", "5s")
		},
		"reloads, recycling and a deploy repeat nothing": g.workersRepeatNothing,
	})
}

// runWorkers starts a member with two workers that post to url. One attempt is all that a message has, so any charge to it shows.
func (g Target) runWorkers(t *testing.T, topic, url string, flags ...string) *harness.Process {
	return g.Run(t, topic, append(flags, "--dead-letter", harness.DeadLetters(topic), "--attempts", "1",
		"--workers", "2", "--worker-concurrency", "4", "--", "python3", "-c", postingWorker, url)...)
}

// oneBadMessage has the service call bad for one message. Its worker must be replaced for cause, and the message end as a dead letter for reason.
func (g Target) oneBadMessage(t *testing.T, cause, reason string, bad func(context.Context) int, flags ...string) {
	const keys, perKey = 20, 10
	topic, published := g.fill(t, keys, perKey)
	culprit := history.Message{Key: "k3", Seq: 2}
	service := harness.Serve(t, func(ctx context.Context, m history.Message) int {
		if m == culprit {
			return bad(ctx)
		}
		pause.For(ctx, 10*time.Millisecond) // so that the culprit has neighbours
		return http.StatusOK
	})
	service.StopsAtHangUp = true // A worker's successor can call within microseconds of its death.
	member := g.runWorkers(t, topic, service.URL, flags...)
	testkit.Wait(t, "all other messages", func() bool { return service.Done() == keys*perKey-1 })
	member.Await(t, `msg="a worker .* cause=`+cause)
	testkit.Equal(t, "the dead letters", member.Metric(t, "weir_dead_letters_total"), 1)
	member.Stop(t)

	letter := g.deadLetters(t, harness.DeadLetters(topic), 1)[0]
	testkit.Equal(t, "the dead letter", testkit.Parse(letter.Value), culprit)
	testkit.Equal(t, "its reason", testkit.Header(letter, "weir-reason"), reason)
	h := history.History{Published: published, Attempts: service.Attempts(), DeadLetters: []history.Message{culprit}}
	testkit.Must(t, h.NoLoss(), h.KeyOrder(), h.NoOverlap())
}

func (g Target) workersRepeatNothing(t *testing.T) {
	const keys, perKey = 40, 50
	topic, published := g.fill(t, keys, perKey)
	// The service is slow until the last step, so that each step finds work in flight.
	var hurries atomic.Bool
	service := harness.Serve(t, func(ctx context.Context, _ history.Message) int {
		if !hurries.Load() {
			pause.For(ctx, 200*time.Millisecond)
		}
		return http.StatusOK
	})
	first := g.runWorkers(t, topic, service.URL+"first")
	testkit.Wait(t, "work", func() bool { return service.Done() > 0 })
	first.Signal(syscall.SIGHUP)
	first.Await(t, `the workers are replaced" replaced=2`)

	second := g.runWorkers(t, topic, service.URL+"second", "--worker-max-messages", "300")
	second.AwaitAdmin(t, "/readyz", http.StatusOK, "ok")
	first.Stop(t)
	hurries.Store(true)
	testkit.Wait(t, "all messages", func() bool { return service.Done() == keys*perKey })
	testkit.Wait(t, "a worker to be recycled", func() bool { return second.Metric(t, "weir_worker_restarts_total") > 0 })
	second.Stop(t)
	h := history.History{Published: published, Attempts: service.Attempts()}
	testkit.Must(t, h.NoLoss(), h.KeyOrder(), h.NoOverlap(), h.NoRepeats())
}
