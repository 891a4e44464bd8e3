package drill

import (
	"encoding/json"
	"io"
	"maps"
	"math"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/verify/history"
)

// The handler treats the first event of these keys in a special way. A number may follow the first two.
const (
	stuckKey  = "stuck"
	poisonKey = "poison"
	deadlyKey = "deadly"
)

func isStuck(key string) bool { return strings.HasPrefix(key, stuckKey) }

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
	ailments map[string]ailment // by member
	done     map[history.Message]bool
	side     int // attempts at messages from a side queue

	// What is sent in the latest calm is timed until its first success.
	calmFrom, calmTo time.Duration
	latencies        map[history.Message]time.Duration
}

// Paths below a member's.
const (
	healthPath = "/health"
	canaryPath = "/canary"
)

// An ailment is what is wrong with one member's handler.
type ailment uint8

const (
	well ailment = iota
	fails
	hangs
	postpones
	unhealthy // says its health check, and nothing else
	overloaded
)

type mood struct {
	stuck, down bool
	slowFor     string // a member, or everyone
}

const everyone = "*"

func startService(kill func(member string)) (*service, error) {
	s := &service{Recorder: history.NewRecorder(), kill: kill, latencies: map[history.Message]time.Duration{}}
	s.reset()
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

// reset is for a new topic.
func (s *service) reset() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.furthest, s.ailments, s.done, s.side = map[string]int{}, map[string]ailment{}, map[history.Message]bool{}, 0
}

func (s *service) afflict(member string, how ailment) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ailments[member] = how
}

// Done counts the messages of the present topic that have succeeded.
func (s *service) Done() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.done)
}

func (s *service) sideCount() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.side
}

func (s *service) set(m mood) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mood = m
}

func (s *service) beginCalm() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calmFrom, s.calmTo = s.Now(), math.MaxInt64
}

func (s *service) endCalm() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calmTo = s.Now()
}

func (s *service) latenciesInCalm() map[history.Message]time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.latencies)
}

func (s *service) reached(key string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.furthest[key]
}

func (s *service) isHeld(key string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return isStuck(key) && s.mood.stuck
}

func (s *service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	member, isCheck := strings.CutSuffix(r.URL.Path[1:], healthPath)
	s.mu.Lock()
	mood, ailment := s.mood, s.ailments[member]
	if !isCheck && r.Header.Get("Weir-Partition") != "0" {
		s.side++
	}
	s.mu.Unlock()
	if isCheck {
		if ailment == unhealthy {
			w.WriteHeader(http.StatusInternalServerError)
		}
		return
	}

	var e event
	body, err := io.ReadAll(r.Body)
	deadline, _ := time.Parse(time.RFC3339, r.Header.Get("Weir-Deadline"))
	// A request that was frozen on its way is past its deadline.
	if err != nil || json.Unmarshal(body, &e) != nil || time.Now().After(deadline) || r.Context().Err() != nil {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	end := s.Begin(e.Message, member)

	status, took := http.StatusOK, 5*time.Millisecond+rand.N(20*time.Millisecond)
	switch first := e.Seq == 0; {
	case mood.down, ailment == fails, first && strings.HasPrefix(e.Key, poisonKey):
		status = http.StatusInternalServerError
	case first && e.Key == deadlyKey:
		s.kill(member)
		status = http.StatusInternalServerError
	case ailment == postpones, first && isStuck(e.Key) && mood.stuck:
		status = http.StatusServiceUnavailable
	case ailment == hangs:
		took = patience
	case ailment == overloaded:
		w.Header().Set("Weir-Load", "1")
	case member == mood.slowFor, mood.slowFor == everyone:
		took = slowTime
	}
	ok := pause.For(r.Context(), took) && status == http.StatusOK
	if end(ok); ok {
		s.mu.Lock()
		if !s.done[e.Message] && s.calmFrom <= e.Sent && e.Sent < s.calmTo {
			s.latencies[e.Message] = s.Now() - e.Sent
		}
		s.furthest[e.Key], s.done[e.Message] = max(s.furthest[e.Key], e.Seq+1), true
		s.mu.Unlock()
	}
	w.WriteHeader(status)
}
