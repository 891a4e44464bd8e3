package engine

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/sched"
	"github.com/weir/weir/lease"
)

const (
	// minLeaderPatience is how long a leader may be unable to consume before it resigns, so that
	// another can try. It is above what a broker takes to drop the last leader.
	minLeaderPatience = 15 * time.Second

	// pauseAfterResigning is how long it then leaves the lease to the others.
	pauseAfterResigning = time.Second
)

var errCannotConsume = errors.New("the leader cannot consume")

// A leader makes the engine consume only while it holds a lease.
type leader struct {
	engine *Engine
	lease  *lease.Lease // nil if the engine consumes without one
	term   *lease.Term  // nil unless it leads; it needs the engine's lock
}

// standsBy reports whether the engine waits to get the lease. It needs the lock.
func (l *leader) standsBy() bool { return l.lease != nil && l.term == nil }

// consume consumes during each term that this member wins. A member that stands by holds nothing
// at the broker. A term is renewed through a drain, and resigned only after the last commit.
func (l *leader) consume(ctx context.Context, sub broker.Subscription) error {
	for {
		// A ghost, or a member that is drained, leaves the lease to the others.
		for !l.engine.membership.wantsAllTopics() {
			if !pause.For(ctx, watchInterval) {
				return nil
			}
		}
		err := l.lease.Lead(ctx, func(_ context.Context, term *lease.Term) error { return l.consumeTerm(ctx, term, sub) })
		if !errors.Is(err, errCannotConsume) {
			return err
		}
		pause.For(ctx, pauseAfterResigning)
	}
}

// consumeTerm consumes until ctx or the term ends. It returns errCannotConsume if the member should resign.
func (l *leader) consumeTerm(ctx context.Context, term *lease.Term, sub broker.Subscription) error {
	l.setTerm(term)
	defer l.setTerm(nil)
	consuming, stop := context.WithCancelCause(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() { stop(l.watchTerm(consuming, term)) })
	err := l.engine.cfg.Broker.Consume(consuming, sub, sink{l.engine})
	stop(nil)
	watcher.Wait()
	if err == nil && errors.Is(context.Cause(consuming), errCannotConsume) {
		return errCannotConsume
	}
	return err
}

// watchTerm returns when consuming must end: nil if ctx or the term has ended, or else errCannotConsume.
func (l *leader) watchTerm(ctx context.Context, term *lease.Term) error {
	// This outlasts the call, since a term may also end during the drain.
	termEnded := make(chan struct{})
	context.AfterFunc(term.Context(), func() {
		l.revokeClaims(term)
		close(termEnded)
	})
	patience := max(minLeaderPatience, term.TTL())
	lastAble := time.Now()
	for time.Since(lastAble) < patience {
		select {
		case <-time.After(watchInterval):
		case <-termEnded:
			return nil
		case <-ctx.Done():
			return nil
		}
		if !l.engine.membership.wantsAllTopics() {
			return errCannotConsume
		}
		if l.canConsume() {
			lastAble = time.Now()
		}
	}
	l.engine.log.Main.Warn("resigning, since this member has been unable to consume; another may be able to", "for", patience)
	return errCannotConsume
}

// canConsume reports whether the driver is ready on any topic.
func (l *leader) canConsume() bool {
	l.engine.mu.Lock()
	defer l.engine.mu.Unlock()
	for _, t := range l.engine.totals.topics {
		if t.waiting == nil {
			return true
		}
	}
	return false
}

// setTerm records that a term has begun, or with nil that it is over. Either way the driver has yet to connect.
func (l *leader) setTerm(term *lease.Term) {
	l.engine.mu.Lock()
	defer l.engine.mu.Unlock()
	l.term = term
	for _, t := range l.engine.totals.topics {
		t.waiting = member.ErrConnecting
	}
}

// revokeClaims ends a term's claims with a drain of no length. They are not lost, since the broker
// has not taken them away. So finished work is still saved, and no crash is counted.
func (l *leader) revokeClaims(term *lease.Term) {
	e := l.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	var events []sched.Event
	for _, c := range e.claims.byID {
		if c.term == term {
			events = append(events, sched.Event{Kind: sched.Revoke, Claim: c.id, Until: e.clock.now()})
		}
	}
	e.stepLocked(events...)
}
