package handler_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/memory"
	"github.com/weir/weir/handler"
	"github.com/weir/weir/internal/verify/testkit"
)

// A slowService answers nothing until it is released.
type slowService struct {
	*handler.HTTP
	release             chan struct{}
	calls, late, hungUp atomic.Int32
}

func newSlowService(t *testing.T) *slowService {
	s := &slowService{release: make(chan struct{})}
	s.HTTP, _ = serve(t, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		s.calls.Add(1)
		deadline, _ := time.Parse(time.RFC3339, r.Header.Get("Weir-Deadline"))
		timer := time.AfterFunc(time.Until(deadline)+shortTimeout, func() { s.late.Add(1) })
		defer timer.Stop()
		select {
		case <-s.release:
		case <-r.Context().Done():
			s.hungUp.Add(1)
		}
	})
	s.SetMinLateWait(time.Hour)
	return s
}

const shortTimeout = 50 * time.Millisecond

func (s *slowService) awaitLate(t *testing.T, n int32) {
	testkit.Wait(t, "requests to outlast their timeout", func() bool { return s.late.Load()+s.hungUp.Load() >= n })
	testkit.Equal(t, "requests given up", s.hungUp.Load(), 0)
}

func withMessages(t *testing.T, msgs ...broker.Message) (*memory.Broker, weir.Config) {
	b := memory.New()
	testkit.Must(t, b.Ensure(t.Context(), broker.Destination{Name: "t", Partitions: 1}), b.Publish(t.Context(), "t", msgs))
	return b, weir.Config{Broker: b, Topics: []string{"t"}, Group: "g", Timeout: shortTimeout, DrainTimeout: shortTimeout, Backoff: time.Millisecond}
}

func TestALateSuccessCounts(t *testing.T) {
	for _, batchSize := range []int{0, 2} {
		s := newSlowService(t)
		_, cfg := withMessages(t, testkit.Event("a", 0), testkit.Event("a", 1))
		if batchSize > 0 {
			cfg.BatchHandler, cfg.BatchSize = s.HandleBatch, batchSize
		} else {
			cfg.Handler = s.Handle
		}
		m := testkit.Start(t, cfg)
		s.awaitLate(t, 1)
		testkit.Equal(t, "requests while the first runs", s.calls.Load(), 1)
		close(s.release)
		testkit.Wait(t, "both messages", func() bool { return m.Count(weir.OutcomeDone) == 2 })
		testkit.Equal(t, "requests", s.calls.Load(), 2)
		testkit.Equal(t, "failures", m.Count(weir.OutcomeFailed), 0)
	}
}

func TestALateRequestEndsWithTheClaimOrTheDrain(t *testing.T) {
	s := newSlowService(t)
	b, cfg := withMessages(t, testkit.Event("a", 0))
	cfg.Handler = s.Handle
	m := testkit.Start(t, cfg)
	s.awaitLate(t, 1)
	b.LoseClaims()
	testkit.Wait(t, "the end of the request, and a late one under the next claim", func() bool { return s.hungUp.Load() >= 1 && s.late.Load() >= 2 })
	m.Stop()
	testkit.Wait(t, "the end of all requests", func() bool { return s.hungUp.Load() == s.calls.Load() })
}

func TestAServiceThatNeverAnswersFailsInTheEnd(t *testing.T) {
	s := newSlowService(t)
	s.SetMinLateWait(0)
	_, cfg := withMessages(t, testkit.Event("a", 0))
	attempts := make(chan weir.Attempt, 100)
	cfg.Handler, cfg.Backoff, cfg.OnAttempt = s.Handle, time.Minute, func(a weir.Attempt) { attempts <- a }
	testkit.Start(t, cfg)
	a := <-attempts
	testkit.Equal(t, "outcome", a.Outcome, weir.OutcomeFailed)
	testkit.Contains(t, a.Err.Error(), "timed out after")
	testkit.Wait(t, "the end of the request", func() bool { return s.hungUp.Load() == s.calls.Load() })
}

func TestWithoutAConsumerTheDeadlineHolds(t *testing.T) {
	err := newSlowService(t).Handle(within(t, shortTimeout), &weir.Message{})
	testkit.Equal(t, "timed out", errors.Is(err, context.DeadlineExceeded), true)
}

func TestABodyThatNeverEndsGetsNoLateWait(t *testing.T) {
	t.Parallel()
	h := newHTTP(t, handler.HTTPConfig{URL: "http://" + listen(t, func(conn net.Conn) {
		if readRequest(conn) {
			_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\nmore to come")
			_, _ = io.Copy(io.Discard, conn)
		}
	})})
	h.SetMinLateWait(time.Hour)
	_, cfg := withMessages(t, testkit.Event("a", 0))
	cfg.Handler = h.Handle
	m := testkit.Start(t, cfg)
	testkit.Wait(t, "the message", func() bool { return m.Count(weir.OutcomeDone) == 1 })
}

func TestAServiceThatHangsTakesBoundedConnections(t *testing.T) {
	t.Parallel()
	s := newSlowService(t)
	msgs, _ := testkit.Events(1000, 1)
	_, cfg := withMessages(t, msgs...)
	cfg.Handler, cfg.Concurrency = s.Handle, 64
	m := testkit.Start(t, cfg)
	s.awaitLate(t, 128)
	testkit.Equal(t, "open requests", s.calls.Load(), 128)
	testkit.Must(t, m.Healthy())
}
