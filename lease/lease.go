// Package lease elects one leader among processes, through a store that they
// share: etcd, ZooKeeper, Consul, PostgreSQL, MySQL or SQLite.
//
// The store decides who leads, and lets a lease pass on one TTL after it last
// heard from the holder. The holder stops sooner, by its own monotonic clock:
// its [Term] ends four fifths of a TTL after it sent the last renewal that
// succeeded. No wall clock is read.
//
// That cannot stop a process that is frozen between checking its Term and
// writing. So each Term has a [Token], higher than all before it, and the store
// that is written to must refuse older ones. Package fence does that.
package lease

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"os"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/weir/weir/internal/base/logqueue"
	"github.com/weir/weir/internal/base/pause"
)

// The default of Config.TTL, and its limits whatever the store.
const (
	DefaultTTL = 10 * time.Second
	MinTTL     = time.Second
	MaxTTL     = 24 * time.Hour
)

const (
	// pollInterval is how often candidates and observers ask. Unlike a watch, a
	// question that gets no answer shows that the store is away.
	pollInterval = 250 * time.Millisecond

	// askTimeout bounds a question that is repeated anyway.
	askTimeout = 5 * time.Second

	maxHolder = 255
)

// validName allows what every store takes as it is, in a path or a key.
var validName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.:-]{0,199}$`)

// CheckName says why name cannot be that of a lease or a fence, or returns nil.
func CheckName(name string) error {
	if !validName.MatchString(name) {
		return fmt.Errorf("name is %.210q; use up to 200 letters, digits and _ . : - (no spaces), starting with a letter or digit", name)
	}
	return nil
}

// A Token numbers the terms of a lease. It is above zero, and rises at every takeover.
type Token int64

// A Leader is who holds a lease. The zero Leader is nobody.
type Leader struct {
	Holder string
	Token  Token
}

// Config describes a Lease. It needs a Store and a Name.
type Config struct {
	// Store is the back end, from a function such as etcd.Open. The caller closes it.
	Store Store

	// Name is the same for all candidates: up to 200 letters, digits and _ . : -
	Name string

	// TTL is how long the store waits for a silent leader. Default 10s.
	TTL time.Duration

	// Holder is what observers see of this candidate. Default HOST:PID.
	Holder string

	// Fences are raised to each new token before its Term is handed out.
	Fences []Fence

	// Logger defaults to slog.Default().
	Logger *slog.Logger
}

// A Lease is one candidate's view of a lease.
type Lease struct {
	cfg Config
	log *slog.Logger

	mu       sync.Mutex
	term     *Term // the latest
	counts   Stats
	reached  bool      // the store has answered at least once
	storeErr error     // why the store did not answer the last time
	warnedAt time.Time // when the log last said so, or zero
}

var errConnecting = errors.New("connecting")

// New checks cfg and returns a Lease. It does no I/O.
func New(cfg Config) (*Lease, error) {
	host, _ := os.Hostname()
	cfg.Holder = cmp.Or(cfg.Holder, fmt.Sprint(host, ":", os.Getpid()))
	cfg.TTL = cmp.Or(cfg.TTL, DefaultTTL)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())

	var errs []error
	if err := CheckName(cfg.Name); err != nil {
		errs = append(errs, fmt.Errorf("the lease's %w", err))
	}
	if len(cfg.Holder) > maxHolder || strings.ToValidUTF8(cfg.Holder, "") != cfg.Holder || strings.Contains(cfg.Holder, "\x00") {
		errs = append(errs, fmt.Errorf("the lease's holder must be text of at most %d bytes", maxHolder))
	}
	if cfg.Store == nil {
		errs = append(errs, errors.New("the lease's store is missing; open one, such as etcd.Open"))
	} else if err := cfg.Store.CheckTTL(cfg.TTL); err != nil {
		errs = append(errs, fmt.Errorf("the lease's TTL is %v, but %w", cfg.TTL, err))
	} else if cfg.TTL < MinTTL || cfg.TTL > MaxTTL {
		errs = append(errs, fmt.Errorf("the lease's TTL is %v; use 1s to 24h", cfg.TTL))
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return &Lease{cfg: cfg, log: logqueue.New(cfg.Logger.Handler()).Logger().With("lease", cfg.Name), storeErr: errConnecting}, nil
}

// Leader asks the store who leads. The answer is for display: it may be out of
// date by the time that it arrives.
func (l *Lease) Leader(ctx context.Context) (Leader, error) {
	return l.cfg.Store.Leader(ctx, l.cfg.Name)
}

// Observe yields the leader, and then each change that it sees, until ctx ends.
// When the store stops answering it yields one error, and keeps asking.
func (l *Lease) Observe(ctx context.Context) iter.Seq2[Leader, error] {
	return func(yield func(Leader, error) bool) {
		var last Leader
		var lastFailed bool
		for first := true; first || pause.For(ctx, pollInterval); first = false {
			asking, cancel := context.WithTimeout(ctx, askTimeout)
			leader, err := l.Leader(asking)
			cancel()
			if ctx.Err() != nil {
				return
			}
			changed := first || leader != last || lastFailed != (err != nil)
			if changed && !yield(leader, err) {
				return
			}
			last = leader
			lastFailed = err != nil
		}
	}
}

// Stats are a Lease's figures at one moment. Counts run from its start.
type Stats struct {
	Name           string
	Leading        bool
	Token          Token // of this candidate's latest term, or zero
	Terms          int64
	FailedRenewals int64
}

// Stats returns the Lease's figures. It may be called at any time, from any goroutine.
func (l *Lease) Stats() Stats {
	l.mu.Lock()
	defer l.mu.Unlock()
	stats := l.counts
	stats.Name = l.cfg.Name
	if l.term != nil {
		stats.Leading = l.term.Held()
		stats.Token = l.term.Token()
	}
	return stats
}

// Ready returns nil while the store answers this candidate, whether it leads or
// stands by.
func (l *Lease) Ready() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.storeErr != nil {
		return fmt.Errorf("waiting for the lease's store: %w", l.storeErr)
	}
	return nil
}
