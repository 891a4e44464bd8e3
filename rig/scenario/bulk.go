package scenario

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

// A rowService takes batches, and refuses the bad rows in them with a 207.
type rowService struct {
	t   *testing.T
	bad map[history.Message]bool

	mu       sync.Mutex
	batches  int
	attempts []history.Attempt
}

func (s *rowService) serve(w http.ResponseWriter, r *http.Request) {
	var events []struct{ Data history.Message }
	if err := json.NewDecoder(r.Body).Decode(&events); err != nil {
		s.t.Error(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.batches++
	var failed []string
	for i, event := range events {
		s.attempts = append(s.attempts, history.Attempt{Message: event.Data, OK: !s.bad[event.Data]})
		if s.bad[event.Data] {
			failed = append(failed, fmt.Sprintf(`{"index":%d,"status":422}`, i))
		}
	}
	w.WriteHeader(http.StatusMultiStatus)
	_, _ = fmt.Fprintf(w, `{"failed":[%s]}`, strings.Join(failed, ","))
}

// await waits until the service has been sent n rows, and returns how many it has had, in how many batches.
func (s *rowService) await(n int) (rows, batches int) {
	testkit.Wait(s.t, fmt.Sprint(n, " rows"), func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		rows, batches = len(s.attempts), s.batches
		return rows >= n
	})
	return rows, batches
}

func (g Target) runBulk(t *testing.T, topic string, s *rowService) *harness.Process {
	return g.Run(t, topic, "--http", listen(t, "127.0.0.1:0", s.serve), "--batch", "500", "--batch-wait", "200ms")
}

// trickle publishes 300 messages a second, with keys drawn from 1,000.
func (g Target) trickle(t *testing.T) {
	const rate = 300
	total := rate * harness.Scaled(30, 3)
	topic, _ := g.fill(t, 1, 1)
	producer := g.Open(t)
	service := &rowService{t: t}
	member := g.runBulk(t, topic, service)
	service.await(1)

	r := rand.New(rand.NewPCG(1, 1))
	ticker := time.NewTicker(time.Second / rate)
	defer ticker.Stop()
	for sent, began := 0, time.Now(); sent < total; {
		<-ticker.C
		var msgs []broker.Message
		for due := min(total, int(rate*time.Since(began).Seconds())); sent < due; sent++ {
			msgs = append(msgs, testkit.Event(fmt.Sprint(r.IntN(1000)), sent))
		}
		if len(msgs) > 0 {
			testkit.Must(t, producer.Publish(t.Context(), topic, msgs))
		}
	}
	_, batches := service.await(1 + total)
	member.Stop(t)

	// A busy machine only makes batches larger. In a short run the last few, which are small, weigh more.
	average := float64(total) / float64(batches-1)
	t.Logf("%d rows came in batches of %.1f", total, average)
	testkit.Equal(t, "the batches are large", average > float64(harness.Scaled(50, 30)), true)
}

// badRows has 25 of 5,000 rows refused.
func (g Target) badRows(t *testing.T) {
	const keys, perKey, bad = 1000, 5, 25
	topic, published := g.fill(t, keys, perKey)
	msgs, _ := testkit.Events(keys, perKey)
	service := &rowService{t: t, bad: map[history.Message]bool{}}
	h := history.History{Published: published}
	for i := range bad {
		row := testkit.Parse(msgs[199*i].Value)
		service.bad[row] = true
		h.DeadLetters = append(h.DeadLetters, row)
	}
	member := g.runBulk(t, topic, service)
	service.await(len(msgs))
	testkit.Wait(t, "the dead letters", func() bool { return member.Metric(t, "weir_dead_letters_total") == bad })
	member.Stop(t)

	rows, batches := service.await(len(msgs))
	t.Logf("%d rows were sent, in %d batches", rows, batches)
	testkit.Equal(t, "rows sent", rows, len(msgs))
	h.Attempts = service.attempts
	testkit.Must(t, h.NoLoss(), h.KeyOrder(), h.NoRepeats())
}
