package lease

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// reminder is how often the log repeats that a store is away.
const reminder = 30 * time.Second

// Campaign waits until this candidate leads, and returns its Term. The Term has
// ctx's values and outlives it; the caller must end it with Resign.
//
// Campaign waits for a store that is away. It fails when ctx ends, when the store
// refuses before it has ever answered, and when a fence is ahead of the lease.
func (l *Lease) Campaign(ctx context.Context) (*Term, error) {
	for announced := false; ctx.Err() == nil; sleep(ctx, pollInterval) {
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

		err = l.raiseFences(ctx, term)
		if err == nil && term.Held() && ctx.Err() == nil {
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

// raiseFences gives up without an error when the term or ctx ends.
func (l *Lease) raiseFences(ctx context.Context, term *Term) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(term.Context(), cancel)()
	for _, fence := range l.cfg.Fences {
		for first := true; ; first = false {
			err := fence.Raise(ctx, term.Token())
			switch {
			case err == nil:
			case ctx.Err() != nil, !term.Held():
				return nil
			case errors.Is(err, ErrStale):
				return fmt.Errorf("this candidate leads, and yet %w. Tokens go back when the lease's store is restored from a backup or "+
					"replaced; stop every candidate, and then delete the fence's record", err)
			default:
				if first {
					l.log.Warn("waiting to raise a fence before leading", "cause", err)
				}
				sleep(ctx, pollInterval)
				continue
			}
			break
		}
	}
	return nil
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
