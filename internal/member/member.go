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
	Broker broker.Broker // if it has no control plane, the member acts as if it were alone
	Group  string
	Topics []string
	Shared bool // the members all take from one queue, and do not divide partitions among them

	Env, Service, Version string
	Canary                bool // the member belongs to a canary fleet
	Weight                float64
	GroupRate             float64 // the most messages that the group starts in a second, or zero

	Interval   time.Duration // between heartbeats
	GhostAfter time.Duration // how long it may fail while a peer succeeds, before it hands its work back

	Health func(context.Context) error // may be nil
	Load   func() float64              // from 0 to 1; below zero, the load is derived from the handler's latency

	// Work asks the engine what it is doing, several times in each Interval. Steer gives the engine
	// each new Plan. Both are called from one goroutine.
	Work  func() Work
	Steer func(Plan)

	// Report asks the engine for the Report that goes with a heartbeat. It may be nil.
	Report func(withDebugBundle bool) Report

	// Skip has the engine make a dead letter of the message with this Stuck.Serial. It may be nil.
	Skip func(serial int64)

	// Repair has the engine carry out this member's part of a repair. It may be nil.
	Repair func(r *fleet.Repair, part *fleet.RepairMember) (keys int, messages int64, refusal error)

	// Denied, if set, is called each time that the broker refuses a feed. It must not call the Member.
	Denied func(feed broker.Feed, cause error)

	Logger *slog.Logger
}

// Work is what a member's engine is doing.
type Work struct {
	Topics      []TopicWork // in the order of Config.Topics
	Concurrency int
	Stopping    bool
	Standby     bool // it waits for a lease
	Stuck       bool // handlers that ignore their timeout stop all progress

	Share ShareUse // of the group's rate

	// Survivors are the claims that the member has lost and outlived, as in fleet.Summary.
	Survivors map[uint32]uint32

	HasCanary    bool   // it has a second handler as a canary
	CanaryFailed string // the Plan.Epoch of a canary that has done clearly worse
}

// claims returns the number of claims on all topics.
func (w *Work) claims() (n int) {
	for _, t := range w.Topics {
		n += t.Claims
	}
	return n
}

// backlog returns the number of unfinished messages on all topics, but for those of parked keys that wait.
func (w *Work) backlog() (n int64) {
	for _, t := range w.Topics {
		n += t.Waiting + t.Buffered + t.Parked - t.ParkedWaiting
	}
	return n
}

// TopicWork is the part of Work that is about one topic.
type TopicWork struct {
	Ready             bool // the driver can consume the topic
	Claims            int
	Shards            int   // into which the driver divides the topic, or zero
	Waiting, Buffered int64 // at the broker, and in memory
	Running           int
	Spare             bool // more workers would find work

	// Parked messages are in neither Waiting nor Buffered. ParkedWaiting is the part of them that no worker could run now.
	Parked, ParkedWaiting int64

	// These count from the start.
	Successes, Failures int64
	Jobs                int64         // calls of the handler that succeeded
	Busy                time.Duration // the time spent in the handler

	// OfOtherTopics is the part of Successes that was of other topics, whose messages run as this one's under key order across topics.
	OfOtherTopics int64

	FailedMessages int  // different messages that have failed since the last success
	Withheld       bool // the Guard holds back a dead letter
	CannotScreen   bool // messages have waited for a while to be decoded or filtered
}

// A Plan is what a member's engine should do. A zero stands for the engine's own setting.
type Plan struct {
	Paused      bool
	Rate        float64
	Concurrency int
	Topics      []TopicPlan // in the order of Config.Topics

	// RateShare is the member's share of the group's rate, or nil if that has no limit.
	RateShare *RateShare

	// NoParking says that a live member is of a version that knows nothing of parked keys.
	NoParking bool

	// Survivors are those of the whole group.
	Survivors map[uint32]uint32

	Canary     fleet.Canary
	Epoch      string             // names one try of a canary; a new canary command or app version starts another
	RolledBack bool               // that try has failed, here or on another member
	Stable     fleet.TopicSummary // the stable members on the first topic, for a canary fleet to compare itself with
}

// A TopicPlan is the part of a Plan that is about one topic.
type TopicPlan struct {
	Share broker.Share
	Part  float64 // the part of the concurrency to use, up to 1
	Ghost bool    // the member hands the topic back
	Guard Guard
}

// A Member is one Consumer's membership of its group.
type Member struct {
	cfg      Config
	id, host string
	started  time.Time
	log      *slog.Logger
	control  broker.Control // nil without a control plane
	admitted chan struct{}

	reconcileNow chan struct{} // wakes reconcileLoop
	beatNow      chan struct{} // wakes heartbeatLoop
	bundleWanted atomic.Bool   // the next Report is to have a DebugBundle

	mu sync.Mutex

	// These are the inputs of reconcile, which the other loops keep up to date.
	links         map[link]*linkState
	commands      commandState
	commandsRead  bool // the stored commands have been read to their end
	view          view
	healthErr     error
	healthChecked bool // at least once

	// These are its results. Only its goroutine changes state, so that may read it without the lock.
	state state
	beat  heartbeat // the next to be sent

	rate *rateSharer // nil without a group rate

	sentAt  map[int64]time.Time // of the last few heartbeats, by Seq
	missed  missedBeats
	repairs []RepairResult        // the last few
	ignored map[fleet.Fault]int64 // counts the notes that were ignored
}

// New returns a Member that has not started. It does no I/O.
func New(cfg Config) *Member {
	host, _ := os.Hostname() // a member works without one
	id := newID(cfg.Env, cfg.Service)
	m := &Member{
		cfg:           cfg,
		id:            id,
		host:          host,
		started:       time.Now(),
		log:           cfg.Logger,
		admitted:      make(chan struct{}),
		reconcileNow:  make(chan struct{}, 1),
		beatNow:       make(chan struct{}, 1),
		links:         map[link]*linkState{},
		view:          view{seqs: map[string]int64{}},
		healthChecked: cfg.Health == nil,
		state:         state{topics: make([]topicState, len(cfg.Topics))},
		beat:          heartbeat{InstanceID: id, Version: cfg.Version, Host: host, Status: fleet.Starting, detail: detail{Weight: cfg.Weight}},
		sentAt:        map[int64]time.Time{},
		ignored:       map[fleet.Fault]int64{fleet.Malformed: 0, fleet.Huge: 0, fleet.Stale: 0},
	}
	if cfg.GroupRate > 0 {
		m.rate = newRateSharer(id, cfg.Group, cfg.GroupRate)
	}
	return m
}

// ID returns ENV-SERVICE-HASH, where HASH is 12 random hexadecimal digits.
func (m *Member) ID() string { return m.id }

// Admitted returns a channel that is closed when the member may join its group.
func (m *Member) Admitted() <-chan struct{} { return m.admitted }

// Run runs the member's loops. It returns after ctx has ended and the member has said goodbye.
func (m *Member) Run(ctx context.Context) {
	loops := []func(context.Context){m.reconcileLoop}
	if m.cfg.Health != nil {
		loops = append(loops, m.healthLoop)
	}
	m.control = m.openControl()
	if m.control != nil {
		defer m.control.Close()
		loops = append(loops, m.heartbeatLoop, m.commandLoop, m.summaryLoop, m.observeLoop)
		if m.rate != nil {
			loops = append(loops, m.reservationLoop)
		}
	}
	m.reconcile(time.Now())
	var wg sync.WaitGroup
	for _, loop := range loops {
		wg.Go(func() { loop(ctx) })
	}
	wg.Wait()
}

// openControl returns a new link to the group's feeds, or nil if the broker has none.
func (m *Member) openControl() broker.Control {
	switch controller := m.cfg.Broker.(type) {
	case broker.TopicController:
		return controller.ControlOf(m.cfg.Group, m.id, m.cfg.Topics)
	case broker.Controller:
		return controller.Control(m.cfg.Group, m.id)
	default:
		return nil
	}
}

// beatInterval returns the longest time between two heartbeats. Those that renew a share cannot wait as long as others.
func (m *Member) beatInterval() time.Duration {
	if m.rate != nil {
		return min(m.cfg.Interval, renewInterval)
	}
	return m.cfg.Interval
}

// State returns what the member knows now. It may be called at any time, from any goroutine.
func (m *Member) State() fleet.State {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := fleet.State{
		ID:          m.id,
		Status:      m.beat.Status,
		Topics:      map[string]fleet.Status{},
		Weight:      m.beat.detail.Weight,
		Load:        m.beat.Load,
		Ignored:     maps.Clone(m.ignored),
		Connected:   m.commandsRead && m.noLinkIsDown(),
		KeptOut:     m.whyKeptOut(),
		HealthError: m.healthErr,
		Summary:     m.recentSummary(time.Now()),
		GroupRate:   m.rate.export(),
	}
	s.MissedHeartbeats = m.missed.count(time.Now(), m.cfg.Interval)
	for topic, d := range m.beat.detail.Topics {
		s.Topics[topic] = d.Status
	}
	return s
}

// ignore counts a note that cannot be used, and logs the first with each fault. It needs m.mu.
func (m *Member) ignore(fault fleet.Fault, kind string) {
	m.ignored[fault]++
	if m.ignored[fault] == 1 {
		m.log.Warn("ignoring a control message that cannot be used; more like it are only counted, in weir_control_ignored_total",
			"kind", kind, "fault", fault)
	}
}
