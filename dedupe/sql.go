package dedupe

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/weir/weir/internal/stores/ids"
	"github.com/weir/weir/sqldb"
)

// NewSQL returns a Store in the table weir_dedupe, which it makes if it must. It
// does no I/O. Errors in pruning go to log.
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
	if err := s.prepare(ctx); err != nil {
		return err
	}
	return sqldb.CheckWritable(ctx, s.db, sqldb.Dedupe)
}

func (s *sqlStore) MaxIDs() int { return ids.MaxRows }

// inChunks calls fn for each part of m that fits in one statement.
func inChunks(m Marks, fn func(Marks) error) error {
	for m.IDs = range slices.Chunk(m.IDs, ids.MaxRows) {
		if err := fn(m); err != nil {
			return err
		}
	}
	return nil
}

func (s *sqlStore) insert(ctx context.Context, m Marks, ttl time.Duration) (int, error) {
	return ids.Insert(ctx, s.db, s.db.Dialect(), sqldb.Dedupe, m.Group, m.Owner, m.IDs, ttl)
}

// change runs an UPDATE or DELETE on those rows of m that meet a condition.
func (s *sqlStore) change(ctx context.Context, m Marks, action, condition string, args ...any) (int, error) {
	among, keys := ids.Among(m.Group, m.IDs)
	where := condition + " AND " + among
	args = append(args, keys...)
	if s.db.Dialect() == sqldb.DialectPostgres {
		// PostgreSQL locks rows in the order that its plan finds them, so two such statements could deadlock.
		where = "id = ANY (ARRAY (SELECT id FROM weir_dedupe WHERE " + where + " ORDER BY id FOR UPDATE)) AND grp = ?"
		args = append(args, m.Group)
	}
	n, err := s.db.Exec(ctx, action+" WHERE "+where, args...)
	return int(n), err
}

func (s *sqlStore) Begin(ctx context.Context, m Marks, hold time.Duration) (records []Record, err error) {
	if err := s.prepare(ctx); err != nil {
		return nil, err
	}
	err = inChunks(m, func(m Marks) error {
		s.pruner.Step(ctx)
		some, err := s.begin(ctx, m, hold)
		records = append(records, some...)
		return err
	})
	return records, err
}

// begin is Begin for one chunk. It tries again after it has deleted rows that had expired.
func (s *sqlStore) begin(ctx context.Context, m Marks, hold time.Duration) ([]Record, error) {
	records := make([]Record, len(m.IDs))
	for i, id := range m.IDs {
		records[i] = Record{Content: id.Content, Owner: m.Owner}
	}
	for {
		inserted, err := s.insert(ctx, m, hold)
		if err != nil || inserted == len(m.IDs) {
			return records, err
		}
		live, own, err := s.read(ctx, m)
		if err == nil && len(live) < len(m.IDs) {
			if _, err = s.change(ctx, m, "DELETE FROM weir_dedupe", "expires_ms < "+s.now); err == nil {
				continue
			}
		}
		if err == nil && own > inserted {
			_, err = s.change(ctx, m, "UPDATE weir_dedupe SET expires_ms = "+s.now+" + ?", "owner = ?", hold.Milliseconds(), m.Owner)
		}
		for i, id := range m.IDs {
			records[i] = live[string(id.Hash[:])]
		}
		return records, err
	}
}

// read returns the records of m's ids that have not expired, by hash, and how many of them m owns.
func (s *sqlStore) read(ctx context.Context, m Marks) (live map[string]Record, own int, err error) {
	var hash []byte
	var r Record
	live = map[string]Record{}
	condition, keys := ids.Among(m.Group, m.IDs)
	err = s.db.Query(ctx, "SELECT id, content, owner FROM weir_dedupe WHERE expires_ms >= "+s.now+" AND "+condition, keys, []any{&hash, &r.Content, &r.Owner}, func() {
		live[string(hash)] = r
		if r.Owner == m.Owner {
			own++
		}
	})
	return live, own, err
}

func (s *sqlStore) Finish(ctx context.Context, m Marks, keep time.Duration) error {
	m.Owner = 0
	return inChunks(m, func(m Marks) error {
		found, err := s.change(ctx, m, "UPDATE weir_dedupe SET owner = 0, expires_ms = "+s.now+" + ?", "TRUE", keep.Milliseconds())
		if err == nil && found < len(m.IDs) {
			_, err = s.insert(ctx, m, keep)
		}
		return err
	})
}

func (s *sqlStore) Abort(ctx context.Context, m Marks) error {
	return inChunks(m, func(m Marks) error {
		_, err := s.change(ctx, m, "DELETE FROM weir_dedupe", "owner = ?", m.Owner)
		return err
	})
}
