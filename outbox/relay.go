package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/logqueue"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/base/spell"
	"github.com/weir/weir/lease"
	"github.com/weir/weir/lease/sqllease"
	"github.com/weir/weir/sqldb"
)

// DefaultTTL is the default of Config.TTL. With it another relay is publishing within 10 s of a crash.
const DefaultTTL = 8 * time.Second

const (
	leaseName = "weir_outbox"

	// statementTimeout is how long the database may take to answer, before it counts as away.
	statementTimeout = time.Minute

	// warnInterval is how often the log repeats a warning.
	warnInterval = 30 * time.Second
)

// Config describes a Relay. It needs a DB and a Broker, which the caller closes.
type Config struct {
	// DB has the outbox and the lease. The relay uses up to 6 connections, and must not have to wait for one.
	DB sqldb.Database

	// Broker gets the events.
	Broker broker.Broker

	// TTL is how long the other relays wait for a silent one. Default 8s.
	TTL time.Duration

	// Logger defaults to slog.Default().
	Logger *slog.Logger
}

// A Relay publishes an outbox. Of all that run on one database, one works and the others stand by.
type Relay struct {
	cfg     Config
	log     *slog.Logger
	table   table
	lease   *lease.Lease
	holder  string
	monitor *Monitor

	published, refusals atomic.Int64

	mu        sync.Mutex
	failures  [loops]error // what each loop waits for
	warnedAt  time.Time    // when the log last named a failure, or zero if there is none
	refusedAt time.Time    // when the log last named a refusal
}

// A loop is one of a Relay's, each of which may fail by itself.
type loop int

const (
	flowLoop loop = iota
	retryLoop
	prepareLoop
	loops
)

// NewRelay checks cfg and returns a Relay. It does no I/O.
func NewRelay(cfg Config) (*Relay, error) {
	if cfg.DB == nil || cfg.Broker == nil {
		return nil, errors.New("outbox: the relay needs a database and a broker")
	}
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	host, _ := os.Hostname()
	r := &Relay{
		cfg: cfg, log: logqueue.New(cfg.Logger.Handler()).Logger(), table: newTable(limited{cfg.DB}),
		holder: fmt.Sprint(shown(host, maxShownName), ":", os.Getpid()),
	}
	var err error
	r.lease, err = lease.New(lease.Config{Store: sqllease.New(cfg.DB), Name: leaseName, TTL: cmp.Or(cfg.TTL, DefaultTTL), Holder: r.holder, Logger: cfg.Logger})
	if err != nil {
		return nil, fmt.Errorf("outbox: %w", err)
	}
	r.monitor = NewMonitor(cfg.DB, r.log)
	return r, nil
}

// Run makes the tables if it must, and publishes whenever this relay has the lease. Once ctx ends, it publishes
// the events that are there for up to 2 s, gives up the lease and returns nil.
//
// It waits for a database or broker that is away. It fails only if the database refuses it at the start.
func (r *Relay) Run(ctx context.Context) error {
	if err := r.prepare(ctx); err != nil || ctx.Err() != nil {
		return err
	}
	r.recordResult(prepareLoop, nil)
	watching, cancel := context.WithCancel(ctx)
	var monitor sync.WaitGroup
	monitor.Go(func() { r.monitor.Run(watching) })
	defer monitor.Wait()
	defer cancel()
	if err := r.lease.Lead(ctx, r.lead); err != nil {
		return fmt.Errorf("outbox: %w", err)
	}
	return nil
}

// prepare waits until the tables are there, or ctx ends.
func (r *Relay) prepare(ctx context.Context) error {
	for {
		err := Prepare(ctx, r.table.db)
		switch {
		case err == nil || ctx.Err() != nil:
			return nil
		case errors.Is(err, sqldb.ErrRefused):
			return fmt.Errorf("outbox: %w", err)
		}
		r.recordResult(prepareLoop, databaseError(err))
		pause.For(ctx, outagePause)
	}
}

// Ready returns nil while the database answers, and the broker does whenever this relay publishes. A held key does not count.
func (r *Relay) Ready() error {
	_, err := r.monitor.State()
	return cmp.Or(r.failure(), err, r.lease.Ready())
}

// failure returns what any of the loops waits for.
func (r *Relay) failure() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return cmp.Or(r.failures[:]...)
}

// recordResult notes what a loop waits for, or with nil that it works. It logs the start and the end of an outage.
func (r *Relay) recordResult(name loop, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failures[name] = err
	switch {
	case err != nil && (r.warnedAt.IsZero() || time.Since(r.warnedAt) >= warnInterval):
		r.warnedAt = time.Now()
		r.log.Warn("the relay cannot go on, and keeps trying; no event is lost", "cause", err)
	case !r.warnedAt.IsZero() && cmp.Or(r.failures[:]...) == nil:
		r.warnedAt = time.Time{}
		r.log.Info("the relay works again")
	}
}

// clearResults forgets the failures of loops that have ended.
func (r *Relay) clearResults(names ...loop) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, name := range names {
		r.failures[name] = nil
	}
}

// recordRefusals counts refused events. It logs the first of them, unless it has just logged another.
func (r *Relay) recordRefusals(holds []hold) {
	if len(holds) == 0 {
		return
	}
	r.refusals.Add(int64(len(holds)))
	h := holds[0]
	r.mu.Lock()
	defer r.mu.Unlock()
	if since := time.Since(r.refusedAt); since < warnInterval && (h.attempts > 1 || since < firstBackoff) {
		return
	}
	r.refusedAt = time.Now()
	r.log.Warn("an event is refused, and its key is held; weir status --outbox lists such keys", "seq", h.refused.seq,
		"topic", shown(h.refused.topic, maxShownName), "key", spell.Short(string(h.refused.key), maxShownName), "attempts", h.attempts,
		"more_keys", len(holds)-1, "cause", h.refused.refusal)
}

// countConfirmed adds the confirmed rows to the published events, and returns how many they are.
func (r *Relay) countConfirmed(rows []*row) (n int64) {
	for _, one := range rows {
		if one.confirmed {
			n++
		}
	}
	r.published.Add(n)
	return n
}

// Stats are a Relay's figures at one moment. Counts run from its start.
type Stats struct {
	Leading   bool
	Published int64 // events that the broker has confirmed
	Refusals  int64
}

// Stats returns the Relay's figures. It may be called at any time, from any goroutine.
func (r *Relay) Stats() Stats {
	return Stats{Leading: r.lease.Stats().Leading, Published: r.published.Load(), Refusals: r.refusals.Load()}
}

// Monitor returns what keeps the state of the relay's outbox. It runs with the relay, whether that leads or stands by.
func (r *Relay) Monitor() *Monitor { return r.monitor }

// limited gives each statement of a Database a deadline.
type limited struct{ sqldb.Database }

func (l limited) Exec(ctx context.Context, query string, args ...any) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	return l.Database.Exec(ctx, query, args...)
}

func (l limited) Query(ctx context.Context, query string, args, dest []any, each func()) error {
	ctx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	return l.Database.Query(ctx, query, args, dest, each)
}
