package dedupe

import (
	"context"
	"log/slog"
	"time"

	"github.com/weir/weir/internal/ids"
	"github.com/weir/weir/sqldb"
)

// NewSQL returns a Store in the table weir_dedupe, which it makes if it must. It
// does no I/O. Trouble with pruning goes to log.
func NewSQL(db sqldb.Database, log *slog.Logger) Store {
	return &sqlStore{db: db, now: db.Dialect().Now(), prepare: sqldb.Preparer(db, sqldb.Dedupe), pruner: ids.NewPruner(db, sqldb.Dedupe, log)}
}

type sqlStore struct {
	db      sqldb.Database
	now     string
	prepare func(context.Context) error
	pruner  *ids.Pruner
}

func (s *sqlStore) Check(ctx context.Context) error {
	err := s.prepare(ctx)
	if err == nil {
		_, err = s.db.Exec(ctx, "SELECT 1")
	}
	return err
}

// insert and update report whether they wrote the row.
func (s *sqlStore) insert(ctx context.Context, m Mark, life time.Duration) (bool, error) {
	n, err := s.db.Exec(ctx, s.db.Dialect().InsertNew("weir_dedupe (grp, id, content, owner, expires_ms) VALUES (?, ?, ?, ?, "+s.now+" + ?)"),
		m.Group, m.ID[:], m.Content, m.Owner, life.Milliseconds())
	return n > 0, err
}

func (s *sqlStore) update(ctx context.Context, m Mark, life time.Duration, condition string, args ...any) (bool, error) {
	n, err := s.db.Exec(ctx, "UPDATE weir_dedupe SET content = ?, owner = ?, expires_ms = "+s.now+" + ? WHERE grp = ? AND id = ?"+condition,
		append([]any{m.Content, m.Owner, life.Milliseconds(), m.Group, m.ID[:]}, args...)...)
	return n > 0, err
}

func (s *sqlStore) Begin(ctx context.Context, m Mark, hold time.Duration) (Record, error) {
	if err := s.prepare(ctx); err != nil {
		return Record{}, err
	}
	s.pruner.Step(ctx)
	// It goes round again only if the row is deleted between two statements.
	for {
		won, err := s.insert(ctx, m, hold)
		if err == nil && !won {
			won, err = s.update(ctx, m, hold, " AND (owner = ? OR expires_ms < "+s.now+")", m.Owner)
		}
		if err != nil || won {
			return Record{Content: m.Content, Owner: m.Owner}, err
		}
		var r Record
		found := false
		err = s.db.Query(ctx, "SELECT content, owner FROM weir_dedupe WHERE grp = ? AND id = ?",
			[]any{m.Group, m.ID[:]}, []any{&r.Content, &r.Owner}, func() { found = true })
		if err != nil || found {
			return r, err
		}
	}
}

func (s *sqlStore) Finish(ctx context.Context, m Mark, keep time.Duration) error {
	m.Owner = 0
	found, err := s.update(ctx, m, keep, "")
	if err == nil && !found {
		_, err = s.insert(ctx, m, keep)
	}
	return err
}

func (s *sqlStore) Abort(ctx context.Context, m Mark) error {
	_, err := s.db.Exec(ctx, "DELETE FROM weir_dedupe WHERE grp = ? AND id = ? AND owner = ?", m.Group, m.ID[:], m.Owner)
	return err
}
