package handler_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/memory"
	"github.com/weir/weir/handler"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
)

// A rowService answers batches with 207. It refuses the bad rows, and passes over the later rows of their keys.
type rowService struct {
	t   *testing.T
	bad map[history.Message]bool

	mu               sync.Mutex
	sent, passedOver map[history.Message]int
	history          history.History
}

func (s *rowService) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var events []struct{ Data history.Message }
	if err := json.NewDecoder(r.Body).Decode(&events); err != nil {
		s.t.Error(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var failed []string
	failedKeys := map[string]bool{}
	for i, event := range events {
		row := event.Data
		s.sent[row]++
		if failedKeys[row.Key] {
			s.passedOver[row]++
		} else {
			s.history.Attempts = append(s.history.Attempts, history.Attempt{Message: row, OK: !s.bad[row]})
			failedKeys[row.Key] = s.bad[row]
		}
		if failedKeys[row.Key] {
			failed = append(failed, fmt.Sprintf(`{"index":%d,"status":422}`, i))
		}
	}
	w.WriteHeader(http.StatusMultiStatus)
	_, _ = fmt.Fprintf(w, `{"failed":[%s]}`, strings.Join(failed, ","))
}

func TestAGoodRowIsSentAgainOnlyFromBehindABadOneOfItsKey(t *testing.T) {
	for _, perKey := range []int{1, 10} {
		t.Run(fmt.Sprint(perKey, " of a key"), func(t *testing.T) {
			t.Parallel()
			msgs, published := testkit.Events(250, 20)
			s := &rowService{t: t, bad: map[history.Message]bool{}, sent: map[history.Message]int{}, passedOver: map[history.Message]int{}}
			for i := range 25 {
				s.bad[testkit.Parse(msgs[199*i].Value)] = true
			}
			server := httptest.NewServer(s)
			defer server.Close()
			h, err := handler.NewHTTP(handler.HTTPConfig{URL: server.URL})
			b := memory.New()
			testkit.Must(t, err, b.Ensure(t.Context(), broker.Destination{Name: "t", Partitions: 6}), b.Publish(t.Context(), "t", msgs))

			m := testkit.Start(t, weir.Config{
				Broker: b, Topics: []string{"t"}, Group: "g",
				BatchHandler: h.HandleBatch, BatchSize: 500, BatchWait: 200 * time.Millisecond, BatchPerKey: perKey,
			})
			testkit.Wait(t, "every row", func() bool { return m.Count(weir.OutcomeDone) >= 4975 && m.DeadLetters() >= 25 })
			m.Stop()

			s.mu.Lock()
			defer s.mu.Unlock()
			s.history.Published = published
			for _, letter := range b.Messages("t.g.dlq") {
				s.history.DeadLetters = append(s.history.DeadLetters, testkit.Parse(letter.Value))
			}
			testkit.Must(t, s.history.NoLoss(), s.history.KeyOrder(), s.history.NoRepeats())
			testkit.Equal(t, "dead letters", len(s.history.DeadLetters), 25)
			testkit.Equal(t, "attempts that failed", m.Count(weir.OutcomePermanent), 25)
			for row, n := range s.sent {
				testkit.Equal(t, fmt.Sprint("how often ", row, " was sent"), n, 1+s.passedOver[row])
			}
			t.Logf("%d rows were sent again", len(s.passedOver))
			testkit.Equal(t, "some were sent again", len(s.passedOver) > 0, perKey > 1)
		})
	}
}
