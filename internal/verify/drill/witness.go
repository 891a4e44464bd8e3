package drill

import (
	"context"
	"database/sql"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/weir/weir/fence"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/lease"
	"github.com/weir/weir/sqldb"
)

// A Journal is what leaders write to.
type Journal interface {
	// Write stores token, or fails with lease.ErrStale.
	Write(ctx context.Context, token lease.Token) error

	// Tokens returns those that were stored, in that order.
	Tokens(ctx context.Context) ([]lease.Token, error)
}

// A SQLJournal is a table, behind a fence unless that is nil.
type SQLJournal struct {
	db    sqldb.DB[*sql.Tx]
	fence *fence.SQL[*sql.Tx]
	table string
}

// NewSQLJournal makes a table. name is the caller's own, and never a user's text.
func NewSQLJournal(ctx context.Context, db sqldb.DB[*sql.Tx], name string, fenced bool) (j *SQLJournal, err error) {
	j = &SQLJournal{db: db, table: strings.ReplaceAll(name, "-", "_")}
	if fenced {
		j.fence, err = fence.NewSQL(db, name)
	}
	counter := "SERIAL"
	if db.Dialect() == sqldb.DialectSQLite {
		counter = "INTEGER"
	}
	if err == nil {
		_, err = db.Exec(ctx, "CREATE TABLE "+j.table+" (n "+counter+" PRIMARY KEY, token BIGINT)")
	}
	return j, err
}

// Write implements Journal.
func (j *SQLJournal) Write(ctx context.Context, token lease.Token) error {
	insert := "INSERT INTO " + j.table + " (token) VALUES (?)"
	if j.fence == nil {
		_, err := j.db.Exec(ctx, insert, int64(token))
		return err
	}
	return j.fence.Do(ctx, token, func(tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, j.db.Dialect().Bind(insert), int64(token))
		return err
	})
}

// Tokens implements Journal.
func (j *SQLJournal) Tokens(ctx context.Context) (tokens []lease.Token, err error) {
	var token int64
	err = j.db.Query(ctx, "SELECT token FROM "+j.table+" ORDER BY n", nil, []any{&token}, func() { tokens = append(tokens, lease.Token(token)) })
	return tokens, err
}

// A witness is the service through which candidates write, at /NAME/WHAT/TOKEN.
type witness struct {
	journal Journal
	now     func() time.Duration

	mu       sync.Mutex
	seen     sightings
	standby  map[string]time.Duration // when each last said so
	prepared []lease.Token
	writes   []history.Attempt
	trapped  string
	trap     func() // runs while the trapped candidate prepares its next write
	failure  error
}

type sightings struct {
	leader string
	token  lease.Token
	since  time.Duration // its first write
	late   int           // writes that came after a newer token's
}

func (w *witness) look() sightings {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.seen
}

func (w *witness) standsBy(name string, since time.Duration) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.standby[name] > since
}

func (w *witness) setTrap(name string, trap func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.trapped, w.trap = name, trap
}

func (w *witness) handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /{name}/{what}/{token}", func(_ http.ResponseWriter, r *http.Request) {
		token, _ := strconv.ParseInt(r.PathValue("token"), 10, 64)
		switch name := r.PathValue("name"); r.PathValue("what") {
		case "standby":
			w.mu.Lock()
			defer w.mu.Unlock()
			w.standby[name] = w.now()
		case "prepare":
			w.prepare(name, lease.Token(token))
		case "write":
			w.write(context.WithoutCancel(r.Context()), name, lease.Token(token))
		}
	})
	return mux
}

func (w *witness) prepare(name string, token lease.Token) {
	w.mu.Lock()
	w.prepared = append(w.prepared, token)
	trap := func() {}
	if name == w.trapped {
		trap, w.trapped = w.trap, ""
	}
	w.mu.Unlock()
	trap()
}

func (w *witness) write(ctx context.Context, name string, token lease.Token) {
	err := w.journal.Write(ctx, token)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.writes = append(w.writes, history.Attempt{Member: name, Start: w.now(), End: w.now(), OK: err == nil})
	switch {
	case err != nil && !errors.Is(err, lease.ErrStale):
		w.failure = err
	case token < w.seen.token:
		w.seen.late++
	case token > w.seen.token:
		w.seen.leader, w.seen.token, w.seen.since = name, token, w.now()
	}
}
