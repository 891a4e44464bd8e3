package harness

import (
	"context"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
)

// A Service is an HTTP handler that records what it is sent. A member names
// itself in the path. An attempt ends with its reply, or when its connection closes.
type Service struct {
	*history.Recorder
	URL string

	// Header is sent with each reply. Set it before the first request.
	Header http.Header

	// StopsAtHangUp says that work returns as soon as its context ends. An attempt whose connection has closed is then
	// recorded as over before the next begins, however late its goroutine runs. Set it before the first request.
	StopsAtHangUp bool

	calls openCalls
}

type connKey struct{}

// Serve starts a Service that answers with the status that work returns. ctx
// ends when the connection closes.
func Serve(t *testing.T, work func(ctx context.Context, m history.Message) int) *Service {
	s := &Service{Recorder: history.NewRecorder(), Header: http.Header{}}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil || r.Context().Err() != nil {
			return
		}
		if s.StopsAtHangUp {
			s.calls.awaitHungUp()
			conn := r.Context().Value(connKey{}).(net.Conn)
			defer s.calls.add(conn)()
			if hasHungUp(conn) {
				return
			}
		}
		m := testkit.Parse(body)
		end := s.Begin(m, r.URL.Path[1:])
		status := work(r.Context(), m)
		end(status == http.StatusOK && r.Context().Err() == nil)
		maps.Copy(w.Header(), s.Header)
		w.WriteHeader(status)
	}))
	server.Config.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		return context.WithValue(ctx, connKey{}, conn)
	}
	server.Start()
	t.Cleanup(server.Close)
	s.URL = server.URL + "/"
	return s
}

// LastMember names the member that made the latest attempt.
func (s *Service) LastMember() string {
	attempts := s.Attempts()
	return attempts[len(attempts)-1].Member
}
