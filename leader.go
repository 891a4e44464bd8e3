package weir

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/sched"
	"github.com/weir/weir/lease"
)

const (
	// minLeaderPatience is how long a leader may be unable to consume before it lets
	// another try. It is above what a broker takes to drop the last leader.
	minLeaderPatience = 15 * time.Second

	// stepBack is how long it then leaves the lease to the others.
	stepBack = time.Second
)

var errStranded = errors.New("the leader cannot consume")

// consumeAsLeader consumes during each term that this member wins. A member that
// stands by holds nothing at the broker. A term is renewed through a drain, and
// resigned only after the last commit.
func (e *engine) consumeAsLeader(ctx context.Context, sub broker.Subscription) error {
	for {
		// A ghost, or a member that is drained, leaves the lease to the others.
		for !e.wantsAll() {
			if !pause.For(ctx, watchInterval) {
				return nil
			}
		}
		err := e.cfg.Lease.Lead(ctx, func(_ context.Context, term *lease.Term) error { return e.consumeTerm(ctx, term, sub) })
		if !errors.Is(err, errStranded) {
			return err
		}
		pause.For(ctx, stepBack)
	}
}

func (e *engine) consumeTerm(ctx context.Context, term *lease.Term, sub broker.Subscription) error {
	e.setTerm(term)
	defer e.setTerm(nil)
	consuming, stop := context.WithCancelCause(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() { stop(e.watchTerm(consuming, term)) })
	err := e.cfg.Broker.Consume(consuming, sub, sink{e})
	stop(nil)
	watcher.Wait()
	if err == nil && errors.Is(context.Cause(consuming), errStranded) {
		return errStranded
	}
	return err
}

// watchTerm returns when consuming must end.
func (e *engine) watchTerm(ctx context.Context, term *lease.Term) error {
	// This outlasts the call, since a term may also end during the drain.
	deposed := make(chan struct{})
	context.AfterFunc(term.Context(), func() {
		e.depose(term)
		close(deposed)
	})
	patience := max(minLeaderPatience, term.TTL())
	for able := time.Now(); time.Since(able) < patience; {
		select {
		case <-time.After(watchInterval):
		case <-deposed:
			return nil
		case <-ctx.Done():
			return nil
		}
		if !e.wantsAll() {
			return errStranded
		}
		if e.canConsume() {
			able = time.Now()
		}
	}
	e.log.Warn("resigning, since this member has been unable to consume; another may be able to", "for", patience)
	return errStranded
}

func (e *engine) canConsume() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.ContainsFunc(e.cfg.Topics, func(topic string) bool { return e.totals.topics[topic].waiting == nil })
}

func (e *engine) setTerm(term *lease.Term) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.term = term
	for _, t := range e.totals.topics {
		t.waiting = errConnecting
	}
}

// depose ends a term's claims with a drain of no length. The broker has not taken
// them away, so finished work is still saved, and no crash is counted.
func (e *engine) depose(term *lease.Term) {
	e.mu.Lock()
	defer e.mu.Unlock()
	var events []sched.Event
	for _, c := range e.claims {
		if c.term == term {
			events = append(events, sched.Event{Kind: sched.Revoke, Claim: c.id, Until: e.now()})
		}
	}
	e.stepLocked(events...)
}

// deposed goes by the clock, which after a freeze is ahead of every timer.
func (c *claim) deposed() bool { return c.term != nil && !c.term.Held() }

// cutShort cancels the handlers of a claim whose drain is over.
func (c *claim) cutShort() {
	cause := errDrainTimeout
	if c.deposed() {
		cause = fmt.Errorf("this member no longer leads: %w", context.Cause(c.term.Context()))
	}
	c.log.Warn(cause.Error() + "; handlers that still run are cancelled, and their messages will be delivered again")
	c.cancel(cause)
}
