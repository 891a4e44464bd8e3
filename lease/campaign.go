package lease

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weir/weir/internal/base/pause"
)

// reminder is how often the log repeats that a store is away.
const reminder = 30 * time.Second

// Campaign waits until this candidate leads, and returns its Term. The Term has
// ctx's values and outlives it; the caller must end it with Resign.
//
// Campaign waits for a store that is away. It fails when ctx ends, when the store
// refuses before it has ever answered, and when a fence is ahead of the lease.
func (l *Lease) Campaign(ctx context.Context) (*Term, error) {
	for announced := false; ctx.Err() == nil; pause.For(ctx, pollInterval) {
		term, err := l.acquire(ctx)
		if err != nil {
			return nil, fmt.Errorf("lease %q: %w", l.cfg.Name, err)
		}
		if term == nil {
			if !announced && l.Ready() == nil {
				announced = true
				l.log.Info("standing by; another candidate has the lease")
			}
			continue
		}

		raised, err := l.raiseFences(ctx, term)
		if raised && term.Held() && ctx.Err() == nil {
			l.mu.Lock()
			l.term = term
			l.counts.Terms++
			l.mu.Unlock()
			l.log.Info("leading", "token", term.Token())
			return term, nil
		}
		term.Resign()
		if err != nil {
			return nil, fmt.Errorf("lease %q: %w", l.cfg.Name, err)
		}
		pause.For(ctx, pollInterval) // so that the others ask first
	}
	return nil, context.Cause(ctx)
}

// acquire asks once. Its error ends the campaign.
func (l *Lease) acquire(ctx context.Context) (*Term, error) {
	asking, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	sent := time.Now()
	grant, err := l.cfg.Store.Acquire(asking, l.cfg.Name, l.cfg.Holder, l.cfg.TTL)
	if ctx.Err() == nil {
		if reached := l.note(err); !reached && errors.Is(err, ErrRefused) {
			return nil, err
		}
	}
	if err != nil || grant == nil {
		return nil, nil
	}
	return l.hold(ctx, grant, sent), nil
}

// note records the store's latest answer, and reports whether there has ever been one.
func (l *Lease) note(err error) (reached bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case err == nil && !l.complained.IsZero():
		l.complained = time.Time{}
		l.log.Info("the lease's store answers again")
	case err == nil, !l.reached && errors.Is(err, ErrRefused):
	case l.complained.IsZero(), time.Since(l.complained) >= reminder:
		l.complained = time.Now()
		l.log.Warn("waiting for the lease's store", "cause", err)
	}
	l.away, l.reached = err, l.reached || err == nil
	return l.reached
}

// raiseFences gives up after a while, since another candidate may be able to reach
// them. Its error ends the campaign.
func (l *Lease) raiseFences(ctx context.Context, term *Term) (raised bool, err error) {
	ctx, cancel := context.WithTimeout(WithTerm(ctx, term), 2*term.TTL())
	defer cancel()
	defer context.AfterFunc(term.Context(), cancel)()
	for fences, warned := l.cfg.Fences, false; len(fences) > 0; {
		switch err := fences[0].Raise(ctx, term.Token()); {
		case err == nil:
			fences = fences[1:]
		case errors.Is(err, ErrStale) && term.Held():
			return false, fmt.Errorf("this candidate leads, and yet %w. Tokens go back when the lease's store is restored from a backup or "+
				"replaced; stop every candidate, and then delete the fence's record", err)
		case errors.Is(err, ErrRefused) && l.Stats().Terms == 0:
			return false, fmt.Errorf("raising a fence: %w", err)
		default:
			if !warned {
				warned = true
				l.log.Warn("waiting to raise a fence before leading", "cause", err)
			}
			if !pause.For(ctx, pollInterval) {
				return false, nil
			}
		}
	}
	return true, nil
}

// Lead calls work for each term that this candidate wins, with a context that
// ends with the term or with ctx. When the term was lost it campaigns again.
// Otherwise it resigns, and returns what work did; that is nil if ctx ends first.
func (l *Lease) Lead(ctx context.Context, work func(ctx context.Context, term *Term) error) error {
	for {
		term, err := l.Campaign(ctx)
		if err != nil && ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		if lost, err := term.run(ctx, work); !lost {
			return err
		}
	}
}

func (t *Term) run(ctx context.Context, work func(context.Context, *Term) error) (lost bool, err error) {
	defer t.Resign()
	working, cancel := context.WithCancel(t.ctx)
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	err = work(working, t)
	return !t.Held() && !errors.Is(context.Cause(t.ctx), ErrResigned), err
}
