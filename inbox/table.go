package inbox

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/stores/ids"
	"github.com/weir/weir/sqldb"
)

const pingTimeout = time.Second

// A table is one group's part of weir_inbox. Each kind of inbox has one.
type table struct {
	cfg      Config
	database sqldb.Database
	prepare  func(context.Context) error
	pruner   *ids.Pruner

	duplicates atomic.Int64
}

// contents has the content that is stored with each of some ids.
type contents map[[sha256.Size]byte]int64

// newTable checks cfg and fills in its defaults.
func newTable(db sqldb.Database, cfg Config) (*table, error) {
	if err := cfg.resolve(db.Dialect()); err != nil {
		return nil, fmt.Errorf("inbox: %w", err)
	}
	return &table{cfg: cfg, database: db, prepare: sqldb.Preparer(db, sqldb.Inbox), pruner: ids.NewPruner(db, sqldb.Inbox, cfg.Logger)}, nil
}

// Check returns nil if the database takes writes and has the table, which it makes at
// the first call if it must. The error wraps sqldb.ErrRefused if waiting cannot help.
func (t *table) Check(ctx context.Context) error {
	if err := t.prepare(ctx); err != nil {
		return err
	}
	return sqldb.CheckWritable(ctx, t.database, sqldb.Inbox)
}

// Duplicates counts the messages that were skipped, because they had been applied.
func (t *table) Duplicates() int64 { return t.duplicates.Load() }

// tend comes before each transaction. It makes the table if it must, and prunes a few rows if that is due.
func (t *table) tend(ctx context.Context) error {
	if err := t.prepare(ctx); err != nil {
		return err
	}
	t.pruner.Step(ctx)
	return nil
}

// record inserts the ids before any handler runs, so that the same message in
// another transaction waits for this one's end. It returns those that were there.
func (t *table) record(ctx context.Context, q sqldb.Querier, all []ids.ID) (earlier contents, err error) {
	owner := ids.NewOwner()
	n, err := ids.Insert(ctx, q, t.database.Dialect(), sqldb.Inbox, t.cfg.Group, owner, all, t.cfg.Retention)
	if err != nil || n == len(all) {
		return nil, err
	}
	earlier, err = t.lookUp(ctx, q, all, owner)
	if err == nil && n+len(earlier) != len(all) {
		err = errors.New("an id was pruned while it was looked up")
	}
	return earlier, err
}

// lookUp returns those of the ids that are in the table, apart from the rows of one owner.
func (t *table) lookUp(ctx context.Context, q sqldb.Querier, all []ids.ID, exceptOwner int64) (contents, error) {
	var hash []byte
	var content int64
	found := contents{}
	for some := range slices.Chunk(all, ids.MaxRows) {
		condition, args := ids.Among(t.cfg.Group, some)
		err := q.Query(ctx, "SELECT id, content FROM weir_inbox WHERE "+condition+" AND owner <> ?", append(args, exceptOwner),
			[]any{&hash, &content}, func() { found[[sha256.Size]byte(hash)] = content })
		if err != nil {
			return nil, err
		}
	}
	return found, nil
}

// outcomeOf returns what the failure of a transaction that began at start means for its messages.
// It postpones them if no handler was called, or if the database is away.
func (t *table) outcomeOf(ctx context.Context, err error, handled bool, start time.Time) error {
	if handled && time.Since(start) > t.cfg.MaxIdle && t.database.Dialect() != sqldb.DialectSQLite {
		err = fmt.Errorf("%w (the server ends a transaction that is idle for %v; see inbox.Config.MaxIdle)", err, t.cfg.MaxIdle)
	}
	if !handled || weir.OutcomeOf(err) == weir.OutcomeFailed && t.isAway(ctx) {
		return postpone(err)
	}
	return err
}

// isAway reports whether the database fails a check, in which case a failure is not the message's fault.
func (t *table) isAway(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), pingTimeout)
	defer cancel()
	return t.Check(ctx) != nil
}

// postpone wraps a failure that is not the message's fault, so that it costs no attempt.
func postpone(cause error) error {
	return fmt.Errorf("%w, inbox: %w", weir.Postpone(0), cause)
}
