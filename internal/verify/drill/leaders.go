package drill

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/weir/weir/internal/base/brokerurl"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/lease"
	"github.com/weir/weir/sqldb"
	"github.com/weir/weir/store"
)

// LeaseConfig describes the leader faults.
type LeaseConfig struct {
	URL string
	TTL time.Duration

	// Candidate is the program that calls the function Candidate with the arguments after these.
	Candidate []string

	// Journal defaults to a scratch SQLite file, behind a fence unless Unfenced.
	Journal  Journal
	Unfenced bool
}

var leaderFaults = []struct {
	name, description string
	inject            func(*election, context.Context, *process) (heal func(), err error)
	writesLate        bool // the old leader is expected to try one more write after the takeover
}{
	{"leader-kill", "the leader is killed", (*election).kill, false},
	{"leader-freeze", "the leader is frozen just before a write, and woken after the takeover", (*election).freeze, true},
	{"leader-cut", "the leader's link to the lease's store goes silent", (*election).cut, false},
	{"leader-resign", "the leader is stopped, and resigns", (*election).resign, false},
}

// LeaderFaults names the faults that need a lease, in the order in which they run.
func LeaderFaults() (names []string) {
	for _, f := range leaderFaults {
		names = append(names, f.name)
	}
	return names
}

// An election is three candidates for one lease. It tests the promise one-leader.
type election struct {
	*drill
	ttl        time.Duration
	server     *journalServer
	candidates map[string]*process
}

// runLeaders runs the leader faults, and decides the promise one-leader.
func (d *drill) runLeaders(ctx context.Context) error {
	d.report.Lease = brokerurl.Scheme(d.Lease.URL)
	d.report.expect("one-leader")
	e := &election{
		drill: d, ttl: cmp.Or(d.Lease.TTL, lease.DefaultTTL), candidates: map[string]*process{},
		server: &journalServer{journal: d.Lease.Journal, now: d.service.Now, standby: map[string]time.Duration{}},
	}
	if e.server.journal == nil {
		dir, err := os.MkdirTemp("", d.topic)
		if err != nil {
			return err
		}
		defer func() { _ = os.RemoveAll(dir) }()
		db, err := store.OpenSQL("sqlite://" + filepath.Join(dir, "journal.db"))
		if err != nil {
			return err
		}
		defer func() { _ = db.Pool.Close() }()
		if e.server.journal, err = NewSQLJournal(ctx, db, d.topic, !d.Lease.Unfenced); err != nil {
			return err
		}
	}
	s, err := store.OpenLease(d.Lease.URL)
	if err != nil {
		return err
	}
	defer func() { _ = s.Close() }()
	// One question to the store shows a wrong URL or login before any candidate starts.
	asking, cancel := context.WithTimeout(ctx, brokerurl.DialTimeout)
	defer cancel()
	if _, err := s.Leader(asking, d.topic); err != nil {
		return err
	}
	defer e.remove(ctx, s)
	if err := e.run(ctx); err != nil {
		return err
	}
	return e.judge(ctx)
}

func (e *election) remove(ctx context.Context, s lease.Store) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	if remover, ok := s.(lease.Remover); ok {
		if err := remover.Remove(ctx, e.topic); err != nil {
			e.Log(fmt.Sprintf("could not remove the lease %s: %v", e.topic, err))
		}
	}
}

// run starts the candidates, and runs the faults on them.
func (e *election) run(ctx context.Context) error {
	httpServer, url, err := serve(e.server.handler())
	if err != nil {
		return err
	}
	defer func() { _ = httpServer.Shutdown(ctx) }() // it waits for the last write
	running, stop := context.WithCancelCause(ctx)
	var supervisors sync.WaitGroup
	defer supervisors.Wait()
	defer stop(nil)
	for i := range memberCount {
		name := string(rune('a' + i))
		m, err := newProcess(name, "WEIR_LEASE="+e.Lease.URL, slices.Concat(e.Lease.Candidate, []string{e.topic, e.ttl.String(), url + name}))
		if err != nil {
			return err
		}
		e.candidates[name] = m
		supervisors.Go(func() { stop(m.supervise(running)) })
	}
	if err := e.awaitCandidates(running); err != nil {
		return err
	}
	if err := e.runFaults(running); err != nil {
		e.report.Stopped = err.Error()
	}
	return context.Cause(running)
}

// await is the package's await with more time, for a store that takes twice the TTL to end a lease, as Consul may.
func (e *election) await(ctx context.Context, what string, cond func() bool) error {
	return awaitUpTo(ctx, waitLimit+2*e.ttl, what, cond)
}

func (e *election) awaitCandidates(ctx context.Context) error {
	since := e.service.Now()
	return e.await(ctx, "one candidate to lead and the others to stand by", func() bool {
		leader := e.server.leadership().leader
		for name := range e.candidates {
			if name != leader && !e.server.stoodBySince(name, since) {
				return false
			}
		}
		return leader != ""
	})
}

// runFaults injects each selected fault into the leader of the moment, and waits until another leads.
func (e *election) runFaults(ctx context.Context) error {
	for _, f := range leaderFaults {
		if !e.isSelected(f.name) {
			continue
		}
		e.announce(f.name, f.description)
		before := e.server.leadership()
		record := Fault{Name: f.name, From: e.service.Now()}
		heal, err := f.inject(e, ctx, e.candidates[before.leader])
		if err == nil {
			err = e.await(ctx, "a new leader", func() bool { return e.server.leadership().token > before.token })
		}
		heal()
		if err != nil {
			return err
		}
		record.Recovery = e.server.leadership().since - record.From
		if f.writesLate {
			err = e.await(ctx, "the old leader's write", func() bool { return e.server.leadership().late > before.late })
		}
		record.MetWork = err == nil
		if err == nil {
			err = e.awaitCandidates(ctx)
		}
		record.To = e.service.Now()
		e.report.Faults = append(e.report.Faults, record)
		if err != nil {
			return err
		}
	}
	return nil
}

// kill and resign keep the old leader down until they are healed, so that it is another candidate that takes over.
func (*election) kill(_ context.Context, m *process) (func(), error) {
	m.takeDown(syscall.SIGKILL)
	return m.bringUp, nil
}

func (*election) resign(_ context.Context, m *process) (func(), error) {
	m.takeDown(syscall.SIGTERM)
	return m.bringUp, nil
}

func (*election) cut(_ context.Context, m *process) (func(), error) {
	m.link.Silence()
	return m.reconnect, nil
}

// freeze stops the leader between the check of its term and its write, where only a fence can help.
func (e *election) freeze(ctx context.Context, m *process) (func(), error) {
	frozen := make(chan error, 1)
	e.server.beforeNextWrite(m.name, func() {
		frozen <- e.withFileLock(ctx, func() {
			m.freeze()
			pause.For(ctx, 4*writeInterval) // the signal takes a moment
		})
	})
	if err := e.await(ctx, "the leader's next write", func() bool { return len(frozen) > 0 }); err != nil {
		return m.thaw, err
	}
	return m.thaw, <-frozen
}

// withFileLock calls fn while it holds SQLite's one write lock, if the store is SQLite.
// A candidate that was frozen with that lock would keep every other waiting until it woke.
func (e *election) withFileLock(ctx context.Context, fn func()) error {
	if !isSQLite(e.Lease.URL) {
		fn()
		return nil
	}
	db, err := store.OpenSQL(e.Lease.URL)
	if err != nil {
		return err
	}
	defer func() { _ = db.Pool.Close() }()
	return db.Transact(ctx, sqldb.Limits{}, func(*sql.Tx, sqldb.Querier) error { fn(); return nil })
}

// judge checks that the tokens never went back: neither those of the accepted writes, nor those of the writes that leaders began.
func (e *election) judge(ctx context.Context) error {
	w := e.server
	accepted, err := w.journal.Tokens(ctx)
	if err := errors.Join(err, w.failure); err != nil {
		return fmt.Errorf("the drill's own journal: %w", err)
	}
	var violations []error
	if err := history.OneLeader(accepted); err != nil {
		violations = append(violations, fmt.Errorf("split brain: of the accepted writes, %w", err))
	}
	if err := history.OneLeader(w.prepared); err != nil {
		violations = append(violations, fmt.Errorf("two candidates led at once: of the writes that they began, %w", err))
	}
	r := &e.report
	r.attempts = w.writes
	r.decide("one-leader", r.Stopped == "" && len(r.Faults) == len(leaderFaults), errors.Join(violations...),
		fmt.Sprintf("%d writes of %d leaders were accepted in order, and the fence refused %d", len(accepted), len(slices.Compact(slices.Clone(accepted))), w.latest.late))
	return nil
}
