package drill

import (
	"encoding/json"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/weir/weir/internal/history"
	"github.com/weir/weir/internal/pause"
)

// Keys whose first event the handler treats in a special way.
const (
	stuckKey  = "stuck"
	poisonKey = "poison"
	deadlyKey = "deadly"
)

// A service is the members' HTTP handler. An attempt ends with its reply, or
// when its connection closes.
type service struct {
	*history.Recorder
	url    string
	server *http.Server
	kill   func(member string)

	mu       sync.Mutex
	furthest map[string]int // one past the highest event of a key that has succeeded
	mood     mood
}

type mood struct {
	stuck, down bool
	slowFor     string // a member
}

func startService(kill func(member string)) (*service, error) {
	s := &service{Recorder: history.NewRecorder(), kill: kill, furthest: map[string]int{}}
	var err error
	s.server, s.url, err = serve(s)
	return s, err
}

func serve(handler http.Handler) (server *http.Server, url string, err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, "", err
	}
	server = &http.Server{Handler: handler, ReadHeaderTimeout: patience}
	go func() { _ = server.Serve(listener) }() // until it is closed
	return server, "http://" + listener.Addr().String() + "/", nil
}

func (s *service) close() { _ = s.server.Close() }

func (s *service) set(m mood) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mood = m
}

func (s *service) reached(key string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.furthest[key]
}

func (s *service) isHeld(key string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return key == stuckKey && s.mood.stuck
}

func (s *service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var e event
	body, err := io.ReadAll(r.Body)
	deadline, _ := time.Parse(time.RFC3339, r.Header.Get("Weir-Deadline"))
	// A request that was frozen on its way is past its deadline.
	if err != nil || json.Unmarshal(body, &e) != nil || time.Now().After(deadline) || r.Context().Err() != nil {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	member := r.URL.Path[1:]
	end := s.Begin(e.Message, member)
	s.mu.Lock()
	mood := s.mood
	s.mu.Unlock()

	status, took := http.StatusOK, 5*time.Millisecond+rand.N(20*time.Millisecond)
	switch first := e.Seq == 0; {
	case mood.down, first && e.Key == poisonKey:
		status = http.StatusInternalServerError
	case first && e.Key == deadlyKey:
		s.kill(member)
		status = http.StatusInternalServerError
	case first && e.Key == stuckKey && mood.stuck:
		status = http.StatusServiceUnavailable
	case member == mood.slowFor:
		took = slowTime
	}
	ok := pause.For(r.Context(), took) && status == http.StatusOK
	if end(ok); ok {
		s.mu.Lock()
		s.furthest[e.Key] = max(s.furthest[e.Key], e.Seq+1)
		s.mu.Unlock()
	}
	w.WriteHeader(status)
}

// since returns the attempts that began at or after t.
func (s *service) since(t time.Duration) []history.Attempt {
	attempts := s.Attempts()
	i := len(attempts)
	for i > 0 && attempts[i-1].Start >= t {
		i--
	}
	return attempts[i:]
}
