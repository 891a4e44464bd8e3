package outbox

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/sqldb"
)

// A Monitor looks every lookInterval. While a large backlog makes that slow, it spends one part in lookShare of its time on it.
const (
	lookInterval = 5 * time.Second
	lookShare    = 20
)

// A Monitor keeps the State of an outbox at hand, for metrics. Each Relay has one, and one can also run where no relay does.
type Monitor struct {
	db  sqldb.Database
	log *slog.Logger

	mu    sync.Mutex
	state State
	err   error
}

var errConnecting = errors.New("connecting")

// NewMonitor returns a Monitor, and does no I/O. log defaults to slog.Default().
func NewMonitor(db sqldb.Database, log *slog.Logger) *Monitor {
	return &Monitor{db: limited{db}, log: cmp.Or(log, slog.Default()), err: databaseError(errConnecting)}
}

// Run looks at the outbox every 5 s, until ctx ends.
func (m *Monitor) Run(ctx context.Context) {
	hasWarned := false
	for wait := time.Duration(0); pause.For(ctx, wait); {
		began := time.Now()
		state, err := Inspect(ctx, m.db)
		if ctx.Err() != nil {
			return
		}
		m.mu.Lock()
		m.state = state
		m.err = databaseError(err)
		m.mu.Unlock()

		wait = max(lookInterval, lookShare*time.Since(began))
		if err != nil {
			wait = outagePause
			if !hasWarned {
				m.log.Warn("cannot read the outbox's state, and keeps trying", "cause", err)
			}
		}
		hasWarned = err != nil
	}
}

// State returns what the last look has found, or why it failed.
func (m *Monitor) State() (State, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.state, m.err
}
