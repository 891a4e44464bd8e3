// Package sqllease keeps leases in a table of PostgreSQL, MySQL or SQLite.
//
// A lease is a row with a counter, which its holder raises at each renewal. A
// candidate takes over once it has seen the counter stand still for the holder's
// TTL, by its own monotonic clock. So the database's clock, which may jump or
// belong to another machine after a failover, decides nothing. The price is that
// a candidate which starts after a crash waits one TTL.
//
// Each change is one statement, so a frozen process holds no lock on a server.
package sqllease

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/weir/weir/lease"
	"github.com/weir/weir/sqldb"
)

// A Store is the table weir_leases, which it makes if it must. It implements lease.Store.
type Store struct {
	db      sqldb.Database
	prepare func(context.Context) error

	mu   sync.Mutex
	seen map[string]observation
}

// A row is a lease as the table has it. beat is the counter that its holder raises.
type row struct {
	holder           string
	token, beat, ttl int64 // ttl is in milliseconds, and zero while nobody holds it
}

// An observation is a version of a row, and when this Store first read it.
type observation struct {
	row
	since time.Time
}

// New returns a Store in db, and does no I/O. Renewals must not wait behind other work, so give it a pool
// of its own, or one that is never used up.
func New(db sqldb.Database) *Store {
	return &Store{db: db, prepare: sqldb.Preparer(db, sqldb.Leases), seen: map[string]observation{}}
}

// CheckTTL implements lease.Store.
func (*Store) CheckTTL(time.Duration) error { return nil }

// readRow reads a lease's row, which is zero if it has never been held. The lease is free once this Store
// has seen the row stay the same for its TTL.
func (s *Store) readRow(ctx context.Context, name string) (r row, free bool, err error) {
	if err := s.prepare(ctx); err != nil {
		return r, false, err
	}
	err = s.db.Query(ctx, "SELECT holder, token, beat, ttl_ms FROM weir_leases WHERE name = ?",
		[]any{name}, []any{&r.holder, &r.token, &r.beat, &r.ttl}, nil)
	if err != nil {
		return r, false, fmt.Errorf("%s: %w", s.db.Dialect(), err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.seen[name].row != r {
		s.seen[name] = observation{r, time.Now()}
	}
	return r, time.Since(s.seen[name].since).Milliseconds() >= r.ttl, nil
}

// Leader implements lease.Store. It names a dead holder until this Store has
// watched it for a TTL.
func (s *Store) Leader(ctx context.Context, name string) (lease.Leader, error) {
	r, free, err := s.readRow(ctx, name)
	if err != nil || free {
		return lease.Leader{}, err
	}
	return lease.Leader{Holder: r.holder, Token: lease.Token(r.token)}, nil
}

// Acquire implements lease.Store.
func (s *Store) Acquire(ctx context.Context, name, holder string, ttl time.Duration) (lease.Grant, error) {
	r, free, err := s.readRow(ctx, name)
	if err != nil || !free {
		return nil, err
	}
	var won bool
	ms := (ttl + time.Millisecond - 1).Milliseconds()
	if r.token == 0 {
		won, err = s.change(ctx, s.db.Dialect().InsertNew("weir_leases (name, holder, token, beat, ttl_ms) VALUES (?, ?, 1, 0, ?)"), name, holder, ms)
	} else {
		won, err = s.change(ctx, "UPDATE weir_leases SET holder = ?, token = token + 1, ttl_ms = ? WHERE name = ? AND token = ? AND beat = ?",
			holder, ms, name, r.token, r.beat)
	}
	if !won {
		return nil, err
	}
	return &grant{s, name, holder, r.token + 1}, nil
}

// change runs a statement, and reports whether it changed a row.
func (s *Store) change(ctx context.Context, query string, args ...any) (changed bool, err error) {
	n, err := s.db.Exec(ctx, query, args...)
	if err != nil {
		return false, fmt.Errorf("%s: %w", s.db.Dialect(), err)
	}
	return n > 0, nil
}

// Remove implements lease.Remover.
func (s *Store) Remove(ctx context.Context, name string) error {
	_, err := s.change(ctx, "DELETE FROM weir_leases WHERE name = ?", name)
	return err
}

// Close implements lease.Store. The pool stays open.
func (*Store) Close() error { return nil }

// A grant is one holder's lease. It finds its row by the holder as well as the token, since tokens start
// again if the row is deleted.
type grant struct {
	store        *Store
	name, holder string
	token        int64
}

const ownRow = " WHERE name = ? AND holder = ? AND token = ? AND ttl_ms > 0"

func (g *grant) Token() lease.Token { return lease.Token(g.token) }

func (g *grant) Renew(ctx context.Context) error {
	held, err := g.store.change(ctx, "UPDATE weir_leases SET beat = beat + 1"+ownRow, g.name, g.holder, g.token)
	if err == nil && !held {
		return lease.ErrLost
	}
	return err
}

func (g *grant) Release(ctx context.Context) error {
	_, err := g.store.change(ctx, "UPDATE weir_leases SET ttl_ms = 0"+ownRow, g.name, g.holder, g.token)
	return err
}
