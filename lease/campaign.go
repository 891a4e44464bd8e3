package lease

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weir/weir/internal/base/pause"
)

// warnInterval is how often the log repeats that a store is away.
const warnInterval = 30 * time.Second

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

// acquire asks the store for the lease once. It returns no Term if another candidate has it, or the store
// does not answer. It returns an error only if that ends the campaign.
func (l *Lease) acquire(ctx context.Context) (*Term, error) {
	asking, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	sent := time.Now()
	grant, err := l.cfg.Store.Acquire(asking, l.cfg.Name, l.cfg.Holder, l.cfg.TTL)
	if ctx.Err() == nil {
		reached := l.recordAnswer(err)
		if !reached && errors.Is(err, ErrRefused) {
			return nil, err
		}
	}
	if err != nil || grant == nil {
		return nil, nil
	}
	return l.newTerm(ctx, grant, sent), nil
}

// recordAnswer records and logs the result of a call to the store. It reports whether any call has ever succeeded.
func (l *Lease) recordAnswer(err error) (reached bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.storeErr = err
	switch {
	case err == nil:
		l.reached = true
		if !l.warnedAt.IsZero() {
			l.warnedAt = time.Time{}
			l.log.Info("the lease's store answers again")
		}
	case !l.reached && errors.Is(err, ErrRefused):
		// Campaign returns this error.
	case l.warnedAt.IsZero() || time.Since(l.warnedAt) >= warnInterval:
		l.warnedAt = time.Now()
		l.log.Warn("waiting for the lease's store", "cause", err)
	}
	return l.reached
}

// raiseFences raises each fence to the term's token. It gives up after two TTLs, since another candidate
// may be able to reach them. It returns an error only if that ends the campaign.
func (l *Lease) raiseFences(ctx context.Context, term *Term) (raised bool, err error) {
	ctx, cancel := context.WithTimeout(WithTerm(ctx, term), 2*term.TTL())
	defer cancel()
	defer context.AfterFunc(term.Context(), cancel)()
	warned := false
	for fences := l.cfg.Fences; len(fences) > 0; {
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

// run calls work under the term, and then resigns. It reports whether the term was lost meanwhile.
func (t *Term) run(ctx context.Context, work func(context.Context, *Term) error) (lost bool, err error) {
	defer t.Resign()
	working, cancel := context.WithCancel(t.ctx)
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	err = work(working, t)
	return !t.Held() && !t.hasResigned(), err
}
