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

// A Journal is the resource that leaders write to. It records the fencing token of each write that it accepts.
type Journal interface {
	// Write stores token, or fails with lease.ErrStale.
	Write(ctx context.Context, token lease.Token) error

	// Tokens returns those that were stored, in that order.
	Tokens(ctx context.Context) ([]lease.Token, error)
}

// A SQLJournal is a Journal in a table, with or without a fence.
type SQLJournal struct {
	db    sqldb.DB[*sql.Tx]
	fence *fence.SQL[*sql.Tx]
	table string
}

// NewSQLJournal creates the table. name goes into SQL unquoted, so it must never be a user's text.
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

// A journalServer is the HTTP server to which candidates report, at /NAME/ACTION/TOKEN, and through which they write.
type journalServer struct {
	journal Journal
	now     func() time.Duration

	mu       sync.Mutex
	latest   leadership
	standby  map[string]time.Duration // when each candidate last said that it stands by
	prepared []lease.Token            // of each write that a leader began
	writes   []history.Attempt
	hookFor  string
	hook     func() // runs once, while that candidate prepares its next write
	failure  error  // of the journal itself
}

// leadership is who leads, as far as the writes show.
type leadership struct {
	leader string
	token  lease.Token
	since  time.Duration // the time of its first write
	late   int           // writes that came after a newer token's
}

func (s *journalServer) leadership() leadership {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.latest
}

func (s *journalServer) stoodBySince(name string, since time.Duration) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.standby[name] > since
}

// beforeNextWrite has hook called between a candidate's next check of its term and the write that follows.
func (s *journalServer) beforeNextWrite(name string, hook func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hookFor = name
	s.hook = hook
}

func (s *journalServer) handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /{name}/{action}/{token}", func(_ http.ResponseWriter, r *http.Request) {
		token, _ := strconv.ParseInt(r.PathValue("token"), 10, 64)
		name := r.PathValue("name")
		switch r.PathValue("action") {
		case "standby":
			s.mu.Lock()
			defer s.mu.Unlock()
			s.standby[name] = s.now()
		case "prepare":
			s.prepare(name, lease.Token(token))
		case "write":
			s.write(context.WithoutCancel(r.Context()), name, lease.Token(token))
		}
	})
	return mux
}

func (s *journalServer) prepare(name string, token lease.Token) {
	s.mu.Lock()
	s.prepared = append(s.prepared, token)
	hook := func() {}
	if name == s.hookFor {
		hook = s.hook
		s.hookFor = ""
	}
	s.mu.Unlock()
	hook()
}

func (s *journalServer) write(ctx context.Context, name string, token lease.Token) {
	err := s.journal.Write(ctx, token)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writes = append(s.writes, history.Attempt{Member: name, Start: s.now(), End: s.now(), OK: err == nil})
	switch {
	case err != nil && !errors.Is(err, lease.ErrStale):
		s.failure = err
	case token < s.latest.token:
		s.latest.late++
	case token > s.latest.token:
		s.latest.leader = name
		s.latest.token = token
		s.latest.since = s.now()
	}
}
