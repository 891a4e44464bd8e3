// Package storetest has the suites of the inbox, dedupe and the fences. They run on
// SQLite in this module, and on each real server in the rig.
package storetest

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/memory"
	"github.com/weir/weir/inbox"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/sqldb"
)

// SQL is a database under test.
type SQL[Tx any] struct {
	DB sqldb.DB[Tx]

	// Exec runs a statement as a handler would.
	Exec func(ctx context.Context, tx Tx, query string) error
}

// Std is SQL for database/sql.
func Std(db sqldb.DB[*sql.Tx]) SQL[*sql.Tx] {
	return SQL[*sql.Tx]{db, func(ctx context.Context, tx *sql.Tx, query string) error {
		_, err := tx.ExecContext(ctx, query)
		return err
	}}
}

func runAll(t *testing.T, tests map[string]func(*testing.T)) {
	for name, test := range tests {
		t.Run(name, test)
	}
}

// Inbox runs the inbox's suite.
func (s SQL[Tx]) Inbox(t *testing.T) {
	tests := map[string]func(*testing.T){
		"effects happen once, whatever fails":  s.onceUnderFaults,
		"different messages never share an id": func(t *testing.T) { idsAreApart(t, s.counting) },
		"a slow message holds up only itself":  s.slowMessage,
		"a hidden rollback loses nothing":      s.hiddenRollback,
		"old ids are pruned":                   s.pruning,
		"a database that is away postpones":    s.away,
		"batches":                              s.batchTests,
	}
	if s.DB.Dialect() != sqldb.DialectSQLite {
		tests["a frozen member's locks run out"] = s.frozenMember
	}
	runAll(t, tests)
}

// counters is a table of numbers, which start at zero.
type counters struct {
	db   sqldb.Database
	name string
}

func newCounters(t *testing.T, db sqldb.Database, n int) counters {
	c := counters{db, strings.ReplaceAll(testkit.Name(), "-", "_")}
	rows := make([]string, n)
	for i := range rows {
		rows[i] = fmt.Sprintf("(%d, 0)", i)
	}
	exec(t, db, "CREATE TABLE "+c.name+" (id INTEGER PRIMARY KEY, n INTEGER NOT NULL)")
	exec(t, db, "INSERT INTO "+c.name+" VALUES "+strings.Join(rows, ", "))
	return c
}

func exec(t *testing.T, db sqldb.Database, query string, args ...any) {
	t.Helper()
	_, err := db.Exec(t.Context(), query, args...)
	testkit.Must(t, err)
}

func (c counters) add(id, n int) string {
	return fmt.Sprintf("UPDATE %s SET n = n + %d WHERE id = %d", c.name, n, id)
}

func (c counters) read(t *testing.T) string {
	var all []int
	var n int
	testkit.Must(t, c.db.Query(t.Context(), "SELECT n FROM "+c.name+" ORDER BY id", nil, []any{&n}, func() { all = append(all, n) }))
	return fmt.Sprint(all)
}

func (s SQL[Tx]) inbox(t *testing.T, cfg inbox.Config, handler inbox.Handler[Tx]) *inbox.Inbox[Tx] {
	cfg.Group = cmp.Or(cfg.Group, testkit.Name())
	box, err := inbox.New(s.DB, cfg, handler)
	testkit.Must(t, err)
	testkit.Must(t, box.Check(t.Context()))
	return box
}

func (s SQL[Tx]) counting(t *testing.T, group string, id weir.Field, calls *int) weir.Handler {
	return s.inbox(t, inbox.Config{Group: group, ID: id}, func(context.Context, Tx, *weir.Message) error {
		*calls++
		return nil
	}).Handle
}

func message(id int) *weir.Message {
	return &weir.Message{Topic: "t", ID: fmt.Sprint(id), Offset: int64(id)}
}

// Two members each get every message, twice. Handlers write two of a few rows in any
// order, and then may fail in each way that they can.
func (s SQL[Tx]) onceUnderFaults(t *testing.T) {
	const rows, total = 200, 1000
	table, random := newCounters(t, s.DB, rows), rand.New(rand.NewPCG(1, 2))
	want := make([]int, rows)
	type transfer struct{ From, To, Fate int }
	var msgs []broker.Message
	poison := 0
	for i := range total {
		tr := transfer{random.IntN(rows), random.IntN(rows), random.IntN(100)}
		if tr.Fate == 0 {
			poison++
		} else {
			want[tr.From]--
			want[tr.To]++
		}
		msgs = append(msgs, broker.Message{Key: fmt.Append(nil, i), Value: fmt.Appendf(nil, "%d %d %d", tr.From, tr.To, tr.Fate)})
	}

	handler := func(ctx context.Context, tx Tx, m *weir.Message) error {
		var tr transfer
		if _, err := fmt.Sscan(string(m.Value), &tr.From, &tr.To, &tr.Fate); err != nil {
			t.Errorf("the handler got a changed message: %q", m.Value)
		}
		clear(m.Value)
		first, second := table.add(tr.From, -1), table.add(tr.To, 1)
		if tr.From > tr.To {
			first, second = second, first
		}
		if err := errors.Join(s.Exec(ctx, tx, first), s.Exec(ctx, tx, second)); err != nil {
			return err
		}
		switch {
		case tr.Fate == 0:
			return weir.Permanent(errors.New("poison"))
		case m.Attempt > 1:
		case tr.Fate == 1:
			return s.Exec(ctx, tx, "SELECT nothing FROM nowhere")
		case tr.Fate == 2:
			panic("at the first attempt")
		case tr.Fate == 3:
			runtime.Goexit()
		}
		return nil
	}
	group := testkit.Name()
	var members []*testkit.Member
	var boxes []*inbox.Inbox[Tx]
	for range 2 {
		b := memory.New("t")
		testkit.Must(t, b.Publish(t.Context(), "t", msgs), b.Publish(t.Context(), "t", msgs))
		box := s.inbox(t, inbox.Config{Group: group, ID: func(m *weir.Message) ([]byte, error) { return m.Key, nil }}, handler)
		boxes = append(boxes, box)
		members = append(members, testkit.Start(t, weir.Config{Broker: b, Group: group, Topics: []string{"t"}, Backoff: time.Millisecond, Handler: box.Handle}))
	}
	for _, m := range members {
		testkit.Wait(t, "every message", func() bool { return m.Count(weir.OutcomeDone)+m.DeadLetters() == 2*total })
		testkit.Equal(t, "dead letters", m.DeadLetters(), 2*poison)
	}
	testkit.Equal(t, "balances", table.read(t), fmt.Sprint(want))
	testkit.Equal(t, "duplicates", boxes[0].Duplicates()+boxes[1].Duplicates(), int64(3*(total-poison)))
}

// together has n messages share one transaction, in order, and returns their results.
// They wait while a first message keeps the inbox's one connection.
func (s SQL[Tx]) together(ctx context.Context, t *testing.T, n int, handler inbox.Handler[Tx]) []chan error {
	entered, proceed, joined := make(chan struct{}), make(chan struct{}), make(chan struct{})
	box := s.inbox(t, inbox.Config{Connections: 1}, func(ctx context.Context, tx Tx, m *weir.Message) error {
		if m.Offset == int64(n) {
			close(entered)
			<-proceed
			return nil
		}
		return handler(ctx, tx, m)
	})
	var callers sync.WaitGroup
	t.Cleanup(callers.Wait)
	callers.Go(func() { _ = box.Handle(ctx, message(n)) })
	<-entered
	results := make([]chan error, n)
	for i := range results {
		results[i] = make(chan error, 1)
		callers.Go(func() { results[i] <- box.Handle(&waitedOn{Context: ctx, joined: joined}, message(i)) })
		<-joined
	}
	close(proceed)
	return results
}

// waitedOn tells when Handle first waits for it, which is after it has joined the queue.
type waitedOn struct {
	context.Context
	once   sync.Once
	joined chan struct{}
}

func (c *waitedOn) Done() <-chan struct{} {
	c.once.Do(func() { c.joined <- struct{}{} })
	return c.Context.Done()
}

func (s SQL[Tx]) slowMessage(t *testing.T) {
	table, release := newCounters(t, s.DB, 4), make(chan struct{})
	results := s.together(t.Context(), t, 4, func(ctx context.Context, tx Tx, m *weir.Message) error {
		if m.Offset == 3 {
			select {
			case <-release:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return s.Exec(ctx, tx, table.add(int(m.Offset), 1))
	})
	testkit.Must(t, <-results[0], <-results[1], <-results[2])
	close(release)
	testkit.Must(t, <-results[3])
	testkit.Equal(t, "effects", table.read(t), "[1 1 1 1]")
}

// The server may end a transaction under a handler that then hides the error.
func (s SQL[Tx]) hiddenRollback(t *testing.T) {
	table := newCounters(t, s.DB, 3)
	fatal := map[sqldb.Dialect]string{
		sqldb.DialectPostgres: "SELECT nothing FROM nowhere",
		sqldb.DialectMySQL:    "ROLLBACK", // as the victim of a deadlock
		sqldb.DialectSQLite:   "ROLLBACK",
	}[s.DB.Dialect()]
	results := s.together(t.Context(), t, 3, func(ctx context.Context, tx Tx, m *weir.Message) error {
		err := s.Exec(ctx, tx, table.add(int(m.Offset), 1))
		if m.Offset == 1 {
			_ = s.Exec(ctx, tx, fatal)
		}
		return err
	})
	testkit.Must(t, <-results[0], <-results[2])
	testkit.Equal(t, "the outcome of the one that hid it", weir.OutcomeOf(<-results[1]), weir.OutcomeFailed)
	testkit.Equal(t, "effects", table.read(t), "[1 0 1]")
}

func (s SQL[Tx]) pruning(t *testing.T) {
	group, calls := testkit.Name(), 0
	handle := s.counting(t, group, nil, &calls)
	testkit.Must(t, handle(t.Context(), message(1)))
	exec(t, s.DB, "UPDATE weir_inbox SET expires_ms = expires_ms - ? WHERE grp = ?", (inbox.DefaultRetention + time.Minute).Milliseconds(), group)
	testkit.Must(t, handle(t.Context(), message(2)))
	exec(t, s.DB, "UPDATE weir_inbox SET expires_ms = expires_ms - ? WHERE grp = ?", (inbox.DefaultRetention - time.Hour).Milliseconds(), group)

	handle = s.counting(t, group, nil, &calls)
	testkit.Must(t, handle(t.Context(), message(2)))
	testkit.Equal(t, "calls after a repeat within the retention", calls, 2)
	testkit.Must(t, handle(t.Context(), message(1)))
	testkit.Equal(t, "calls after a repeat beyond it", calls, 3)
}

// A flaky database fails everything while it is away.
type flaky[Tx any] struct {
	sqldb.DB[Tx]
	away *atomic.Bool
}

var errAway = errors.New("connection refused")

func (f flaky[Tx]) Exec(ctx context.Context, query string, args ...any) (int64, error) {
	if f.away.Load() {
		return 0, errAway
	}
	return f.DB.Exec(ctx, query, args...)
}

func (f flaky[Tx]) Transact(ctx context.Context, limits sqldb.Limits, fn func(Tx, sqldb.Querier) error) error {
	if f.away.Load() {
		return errAway
	}
	return f.DB.Transact(ctx, limits, fn)
}

func (s SQL[Tx]) away(t *testing.T) {
	var away atomic.Bool
	calls := 0
	s.DB = flaky[Tx]{s.DB, &away}
	box := s.inbox(t, inbox.Config{}, func(context.Context, Tx, *weir.Message) error {
		if calls++; calls == 1 {
			away.Store(true)
			return errAway
		}
		return nil
	})
	for _, when := range []string{"in mid-handler", "before it"} {
		testkit.Equal(t, "the outcome when it goes "+when, weir.OutcomeOf(box.Handle(t.Context(), message(1))), weir.OutcomePostponed)
	}
	away.Store(false)
	testkit.Must(t, box.Handle(t.Context(), message(1)))
	testkit.Equal(t, "calls", calls, 2)
}

func (s SQL[Tx]) frozenMember(t *testing.T) {
	table, cfg := newCounters(t, s.DB, 1), inbox.Config{Group: testkit.Name(), MaxIdle: time.Second}
	var other *inbox.Inbox[Tx]
	add := func(ctx context.Context, tx Tx, _ *weir.Message) error { return s.Exec(ctx, tx, table.add(0, 1)) }
	frozen := s.inbox(t, cfg, func(ctx context.Context, tx Tx, m *weir.Message) error {
		return errors.Join(add(ctx, tx, m), other.Handle(ctx, m))
	})
	other = s.inbox(t, inbox.Config{Group: cfg.Group}, add)
	testkit.Equal(t, "the frozen member committed", frozen.Handle(t.Context(), message(1)) == nil, false)
	testkit.Equal(t, "effects", table.read(t), "[1]")
}
