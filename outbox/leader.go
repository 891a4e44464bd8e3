package outbox

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/lease"
)

const (
	// stopTimeout is how long a relay that is told to stop goes on with the events that are there. It then has
	// as long again to finish its round and delete the confirmed rows.
	stopTimeout = 2 * time.Second

	// outagePause is how long a loop waits after the database or the broker has failed it.
	outagePause = 500 * time.Millisecond
)

// A leader is a Relay during one term of its lease.
type leader struct {
	*Relay
	term *lease.Term

	// stopping ends with the term, or when the relay is told to stop. No round starts after working has ended.
	stopping, working context.Context

	refused refusedTopics

	// holding keeps a lane from being read or released while rows are marked with it. It also guards laneStarts.
	holding sync.Mutex

	// laneStarts has a number at or before the first row of some held lanes that are catching up.
	// A read from there does not pass the lane's deleted rows, which a long transaction keeps in the index.
	laneStarts map[int64]int64
}

// lead runs the relay's loops until stopping ends.
func (r *Relay) lead(stopping context.Context, term *lease.Term) error {
	working, endWork := outlast(term.Context(), stopping, stopTimeout)
	defer endWork()
	calls, endCalls := outlast(term.Context(), stopping, 2*stopTimeout)
	defer endCalls()
	l := &leader{Relay: r, term: term, stopping: stopping, working: working, laneStarts: map[int64]int64{}}

	var loops sync.WaitGroup
	loops.Go(func() { l.keep(flowLoop, func() error { return l.newFlow().run(calls) }) })
	loops.Go(func() { l.keep(retryLoop, func() error { return l.newRetrier().run(calls) }) })
	loops.Go(func() { l.announce(calls) })
	loops.Wait()
	r.clearResults(flowLoop, retryLoop)
	return nil
}

// outlast returns a context that ends with parent, or a while after other has ended.
func outlast(parent, other context.Context, while time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(parent)
	detach := context.AfterFunc(other, func() {
		pause.For(ctx, while)
		cancel()
	})
	return ctx, func() {
		detach()
		cancel()
	}
}

// keep runs a loop, and starts it afresh after each failure, since the database may be another by then.
func (l *leader) keep(name loop, run func() error) {
	for {
		err := run()
		if l.stopping.Err() != nil || !l.term.Held() {
			return
		}
		l.recordResult(name, err)
		l.wait(outagePause)
	}
}

// mayGoOn reports whether a round may start. It reads the clock, so it is false at once after a long freeze.
func (l *leader) mayGoOn() bool { return l.term.Held() && l.working.Err() == nil }

func (l *leader) wait(d time.Duration) { pause.For(l.stopping, d) }

func (l *leader) newSender(trustFor time.Duration) *sender {
	return &sender{broker: l.cfg.Broker, traits: l.cfg.Broker.Traits(), refused: &l.refused, trustFor: trustFor, mayGoOn: l.mayGoOn}
}

// announce tells Inspect through the database that this relay is alive, and what it waits for.
func (l *leader) announce(ctx context.Context) {
	t := l.table
	statement := t.upsert("weir_outbox_relay (id, holder, error, seen_ms)", "(1, ?, ?, "+t.dialect.Now()+")", "id", "holder", "error", "seen_ms")
	for l.stopping.Err() == nil {
		cause := ""
		if err := l.failure(); err != nil {
			cause = shown(err.Error(), maxShownError)
		}
		_, _ = t.db.Exec(ctx, statement, l.holder, cause) // the other loops report a database that is away
		l.wait(announceInterval)
	}
	_, _ = t.db.Exec(ctx, "UPDATE weir_outbox_relay SET holder = '' WHERE holder = ?", l.holder) // or else it grows stale
}

// databaseError says that an error is the database's. It returns nil for nil.
func databaseError(err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("no answer within %v: %w", statementTimeout, err)
	}
	return fmt.Errorf("waiting for the database: %w", err)
}
