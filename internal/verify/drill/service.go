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

// The handler treats the first event of these keys in a special way. A soak adds its round's number to the first two.
const (
	stuckKey  = "stuck"  // is postponed while behavior.stuck, and fails while behavior.broken
	poisonKey = "poison" // always fails
	crashKey  = "deadly" // kills the member that sends it
)

func isStuck(key string) bool { return strings.HasPrefix(key, stuckKey) }

// A service is the HTTP handler of all members, each of which calls it at /NAME. It records every attempt,
// which ends with its reply, or when its connection closes.
type service struct {
	*history.Recorder
	url    string
	server *http.Server
	kill   func(member string)

	mu       sync.Mutex
	furthest map[string]int // one past the highest event of a key that has succeeded
	behavior behavior
	faults   map[string]handlerFault // by member
	done     map[history.Message]bool
	diverted int // attempts at messages from RabbitMQ's surge queue, or another beside the main one

	// A message that is sent in the latest quiet period of a soak is timed until its first success.
	quietFrom, quietTo time.Duration
	latencies          map[history.Message]time.Duration
	slowest            time.Duration // of the latest quiet period
}

// Paths below a member's.
const (
	healthPath = "/health"
	canaryPath = "/canary"
)

// A handlerFault is what is wrong with one member's handler.
type handlerFault uint8

const (
	noFault handlerFault = iota
	fails
	hangs
	postpones
	unhealthy  // only its health check fails
	overloaded // it succeeds, but reports a full load
)

// behavior is fault the handler treats all members. Its zero value is a quick success.
type behavior struct {
	stuck   bool   // it postpones the stuck keys
	broken  bool   // it fails them
	down    bool   // it fails everything
	slowFor string // the name of the member whose attempts take slowTime, or everyone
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
	server = &http.Server{Handler: handler, ReadHeaderTimeout: waitLimit}
	go func() { _ = server.Serve(listener) }() // until it is closed
	return server, "http://" + listener.Addr().String() + "/", nil
}

func (s *service) close() { _ = s.server.Close() }

// reset forgets what is known of the present topic, before a scenario starts on a new one.
func (s *service) reset() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.furthest = map[string]int{}
	s.faults = map[string]handlerFault{}
	s.done = map[history.Message]bool{}
	s.diverted = 0
}

func (s *service) setFault(member string, fault handlerFault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults[member] = fault
}

// Done counts the messages of the present topic that have succeeded.
func (s *service) Done() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.done)
}

func (s *service) divertedAttempts() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.diverted
}

func (s *service) setBehavior(b behavior) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.behavior = b
}

func (s *service) beginQuiet() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.quietFrom = s.Now()
	s.quietTo = math.MaxInt64
	s.slowest = 0
}

func (s *service) endQuiet() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.quietTo = s.Now()
}

func (s *service) slowestInQuiet() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.slowest
}

func (s *service) quietLatencies() map[history.Message]time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.latencies)
}

// reached returns one past the number of a key's furthest event that has succeeded.
func (s *service) reached(key string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.furthest[key]
}

func (s *service) isBlocked(key string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return isStuck(key) && (s.behavior.stuck || s.behavior.broken)
}

func (s *service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	member, isHealthCheck := strings.CutSuffix(r.URL.Path[1:], healthPath)
	s.mu.Lock()
	current := s.behavior
	fault := s.faults[member]
	if !isHealthCheck && r.Header.Get("Weir-Partition") != "0" {
		s.diverted++
	}
	s.mu.Unlock()
	if isHealthCheck {
		if fault == unhealthy {
			w.WriteHeader(http.StatusInternalServerError)
		}
		return
	}
	e, ok := readEvent(r)
	if !ok {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	endAttempt := s.Begin(e.Message, member)

	status := http.StatusOK
	delay := 5*time.Millisecond + rand.N(20*time.Millisecond)
	isFirst := e.Seq == 0
	switch {
	case current.down, fault == fails, isFirst && strings.HasPrefix(e.Key, poisonKey), isFirst && isStuck(e.Key) && current.broken:
		status = http.StatusInternalServerError
	case isFirst && e.Key == crashKey:
		s.kill(member)
		status = http.StatusInternalServerError
	case fault == postpones, isFirst && isStuck(e.Key) && current.stuck:
		status = http.StatusServiceUnavailable
	case fault == hangs:
		delay = waitLimit
	case fault == overloaded:
		w.Header().Set("Weir-Load", "1")
	case current.slowFor == member, current.slowFor == everyone:
		delay = slowTime
	}
	stillConnected := pause.For(r.Context(), delay)
	succeeded := stillConnected && status == http.StatusOK
	endAttempt(succeeded)
	if succeeded {
		s.recordSuccess(e)
	}
	w.WriteHeader(status)
}

// readEvent returns a request's event. It reports false for a request that is broken or that its member has given up,
// as is one that was on its way when the member was frozen. Such a request is no attempt.
func readEvent(r *http.Request) (e event, ok bool) {
	body, err := io.ReadAll(r.Body)
	if err != nil || json.Unmarshal(body, &e) != nil {
		return e, false
	}
	deadline, _ := time.Parse(time.RFC3339, r.Header.Get("Weir-Deadline")) // A missing deadline counts as past.
	return e, !time.Now().After(deadline) && r.Context().Err() == nil
}

func (s *service) recordSuccess(e event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.done[e.Message] && s.quietFrom <= e.Sent && e.Sent < s.quietTo {
		took := s.Now() - e.Sent
		s.latencies[e.Message] = took
		s.slowest = max(s.slowest, took)
	}
	s.furthest[e.Key] = max(s.furthest[e.Key], e.Seq+1)
	s.done[e.Message] = true
}
