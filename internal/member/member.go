package member

import (
	"context"
	"log/slog"
	"maps"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/fleet"
)

// Config describes a Member. It has no defaults.
type Config struct {
	Broker broker.Broker // without a control plane, the member is on its own
	Group  string
	Topics []string
	Shared bool // the members all take from one queue

	Env, Service, Version string
	Canary                bool // it is of a canary fleet
	Weight                float64

	Interval   time.Duration // between heartbeats
	GhostAfter time.Duration

	Health func(context.Context) error // may be nil
	Load   func() float64              // below zero, latency stands in for it

	// Work and Steer are called from one goroutine: the first several times in each
	// Interval, and the second when the Plan changes.
	Work  func() Work
	Steer func(Plan)

	// Report is called for each heartbeat, and Skip for a Command's. Either may be nil.
	Report func(withDossier bool) Report
	Skip   func(serial int64)

	// Denied, if set, hears each time that the broker refuses a feed. It must not call the Member.
	Denied func(feed broker.Feed, cause error)

	Logger *slog.Logger
}

// Work is what a member's Consumer is doing.
type Work struct {
	Topics      []TopicWork // in the order of Config.Topics
	Concurrency int
	Stopping    bool
	Standby     bool // for a lease
	Stuck       bool // handlers that ignore their timeout stop all progress

	// CanaryFailed is the Epoch of a canary that has done clearly worse.
	CanaryFailed string
	HasCanary    bool // a second handler
}

// TopicWork is the part of Work that is about one topic.
type TopicWork struct {
	Ready             bool
	Claims, Shards    int
	Waiting, Buffered int64 // at the broker, and here
	Running           int
	Spare             bool // more workers would find work

	// Since the start.
	Successes, Failures int64
	Jobs                int64 // that succeeded
	Busy                time.Duration

	Faults   int  // different messages that have failed since the last success
	Withheld bool // the Guard holds a dead letter
}

// A Plan is what a member's Consumer should do. Zeros stand for its own settings.
type Plan struct {
	Paused      bool
	Rate        float64
	Concurrency int
	Topics      []TopicPlan

	Canary     fleet.Canary
	Epoch      string // names one try of a canary
	RolledBack bool
	Stable     fleet.TopicSummary // for a canary fleet to compare itself with, on its first topic
}

// A TopicPlan is the part of a Plan that is about one topic.
type TopicPlan struct {
	Share broker.Share
	Part  float64 // of the concurrency
	Ghost bool
	Guard Guard
}

// A Member is one Consumer's part in its fleet.
type Member struct {
	cfg      Config
	id, host string
	started  time.Time
	log      *slog.Logger
	control  broker.Control // nil without a control plane
	admitted chan struct{}
	rethink  chan struct{}
	beatNow  chan struct{}

	wantsDossier atomic.Bool

	mu       sync.Mutex
	links    map[string]*link
	orders   orders
	informed bool // the stored commands have been read
	view     view
	sickness error
	checked  bool // health, at least once
	ignored  map[fleet.Fault]int64
	beat     heartbeat
	sent     map[int64]time.Time // the last few heartbeats, by Seq
	keptOut  string              // why it has not joined yet

	mind mind
}

// New does no I/O.
func New(cfg Config) *Member {
	host, _ := os.Hostname() // a member works without one
	m := &Member{
		cfg: cfg, host: host, started: time.Now(), log: cfg.Logger, checked: cfg.Health == nil,
		admitted: make(chan struct{}), rethink: make(chan struct{}, 1), beatNow: make(chan struct{}, 1),
		links: map[string]*link{}, ignored: map[fleet.Fault]int64{}, sent: map[int64]time.Time{},
		view: view{seqs: map[string]int64{}},
		mind: mind{topics: make([]topicMind, len(cfg.Topics))},
	}
	m.id = newID(cfg.Env, cfg.Service)
	m.beat = heartbeat{InstanceID: m.id, Version: cfg.Version, Host: host, Status: fleet.Starting, detail: detail{Weight: cfg.Weight}}
	for _, fault := range fleet.Faults {
		m.ignored[fault] = 0
	}
	return m
}

// ID is ENV-SERVICE-HASH, where HASH is 12 random hexadecimal digits.
func (m *Member) ID() string { return m.id }

// Admitted is closed when the member may join its group.
func (m *Member) Admitted() <-chan struct{} { return m.admitted }

// Run returns after ctx has ended and the member has said goodbye.
func (m *Member) Run(ctx context.Context) {
	loops := []func(context.Context){m.thinkLoop}
	if m.cfg.Health != nil {
		loops = append(loops, m.healthLoop)
	}
	switch controller := m.cfg.Broker.(type) {
	case broker.TopicController:
		m.control = controller.ControlOf(m.cfg.Group, m.id, m.cfg.Topics)
	case broker.Controller:
		m.control = controller.Control(m.cfg.Group, m.id)
	}
	if m.control != nil {
		defer m.control.Close()
		loops = append(loops, m.beatLoop, m.commandLoop, m.summaryLoop, m.observeLoop)
	}
	m.think(time.Now())
	var wg sync.WaitGroup
	for _, loop := range loops {
		wg.Go(func() { loop(ctx) })
	}
	wg.Wait()
}

// State may be called at any time, from any goroutine.
func (m *Member) State() fleet.State {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := fleet.State{
		ID: m.id, Status: m.beat.Status, Topics: map[string]fleet.Status{}, Weight: m.beat.detail.Weight, Load: m.beat.Load,
		Ignored: maps.Clone(m.ignored), Connected: m.informed && m.allLinksUp(), KeptOut: m.whyKeptOut(), HealthError: m.sickness, Summary: m.summary(time.Now()),
	}
	for topic, r := range m.beat.detail.Topics {
		s.Topics[topic] = r.Status
	}
	return s
}

// ignore needs the lock.
func (m *Member) ignore(fault fleet.Fault, what string) {
	if m.ignored[fault]++; m.ignored[fault] == 1 {
		m.log.Warn("ignoring a control message; more like it are only counted", "kind", what, "fault", fault)
	}
}
