package ids

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/weir/weir/internal/base/logqueue"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/sqldb"
)

const (
	pruneRows     = 1000
	pruneInterval = 10 * time.Second
	pruneTimeout  = 5 * time.Second
	pruneRetry    = 5 * time.Minute
)

// A Pruner deletes the rows that have expired. It runs between other work, so it
// needs no goroutine, and keeps pace with whatever adds rows.
type Pruner struct {
	db    sqldb.Database
	table sqldb.Table
	log   *slog.Logger

	mu  sync.Mutex
	due time.Time
}

// NewPruner returns a Pruner that is due at once.
func NewPruner(db sqldb.Database, table sqldb.Table, log *slog.Logger) *Pruner {
	return &Pruner{db: db, table: table, log: logqueue.New(log.Handler()).Logger()}
}

// Step deletes a few rows if it is time to, and no other call is at it.
func (p *Pruner) Step(ctx context.Context) {
	if !p.mu.TryLock() {
		return
	}
	defer p.mu.Unlock()
	if time.Now().Before(p.due) {
		return
	}
	limited, cancel := context.WithTimeout(ctx, pruneTimeout)
	defer cancel()
	switch n, err := p.db.Exec(limited, p.statement()); {
	case ctx.Err() != nil:
	case err != nil:
		p.due = time.Now().Add(pruneRetry)
		p.log.Warn("cannot prune old ids, so the table grows; weir tries again in 5 minutes", "table", p.table, "error", err)
	case n < pruneRows:
		p.due = time.Now().Add(pruneInterval)
	}
}

// Run prunes until ctx ends. It is for a table whose rows another process adds.
func (p *Pruner) Run(ctx context.Context) {
	for ctx.Err() == nil {
		p.Step(ctx)
		p.mu.Lock()
		wait := time.Until(p.due)
		p.mu.Unlock()
		pause.For(ctx, wait)
	}
}

// statement returns the SQL that deletes the oldest pruneRows of the expired rows.
func (p *Pruner) statement() string {
	d := p.db.Dialect()
	expired := fmt.Sprintf("FROM %s WHERE expires_ms < %s", p.table, d.Now())
	oldest := fmt.Sprint(expired, " ORDER BY expires_ms LIMIT ", pruneRows)
	if d == sqldb.DialectMySQL {
		return "DELETE " + oldest
	}
	if d == sqldb.DialectPostgres && p.table == sqldb.Dedupe {
		oldest += " FOR UPDATE SKIP LOCKED" // dedupe changes expired rows too, and locks them in another order
	}
	return "DELETE " + expired + " AND (grp, id) IN (SELECT grp, id " + oldest + ")"
}
