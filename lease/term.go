package lease

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/base/pause"
)

// With ErrLost, these are the causes with which a Term's context ends.
var (
	ErrExpired  = errors.New("the lease was not renewed in time")
	ErrResigned = errors.New("the leader resigned")
)

// A term's times are parts of the TTL. It is renewed after each fifth, and ends a fifth before the store's
// lease does, so two renewals in a row may go unanswered. One that fails is tried again after a twentieth.
const (
	renewalsPerTTL = 5
	marginsPerTTL  = 5
	retriesPerTTL  = 20
)

// releaseTimeout is short, since a lease that is not released runs out.
const releaseTimeout = 2 * time.Second

// A Term is one unbroken period as the leader. It is renewed in the background.
type Term struct {
	lease *Lease
	grant Grant
	token Token

	began    time.Time
	deadline atomic.Int64 // a time.Duration since began
	expiry   *time.Timer
	ctx      context.Context
	end      context.CancelCauseFunc
	renewer  sync.WaitGroup
	release  sync.Once
}

type termKey struct{}

// TermOf returns the Term under which ctx's work runs, or nil.
func TermOf(ctx context.Context) *Term {
	term, _ := ctx.Value(termKey{}).(*Term)
	return term
}

// TokenOf returns the token of TermOf(ctx), or zero, which every fence refuses.
func TokenOf(ctx context.Context) Token {
	if term := TermOf(ctx); term != nil {
		return term.token
	}
	return 0
}

// WithTerm returns a context for which TermOf is term. It does not end with the term.
func WithTerm(ctx context.Context, term *Term) context.Context {
	return context.WithValue(ctx, termKey{}, term)
}

// newTerm starts the term of a grant, whose request was sent at this time.
func (l *Lease) newTerm(ctx context.Context, grant Grant, sent time.Time) *Term {
	t := &Term{lease: l, grant: grant, token: grant.Token(), began: sent}
	t.ctx, t.end = context.WithCancelCause(WithTerm(context.WithoutCancel(ctx), t))
	t.deadline.Store(int64(t.span()))
	t.expiry = time.AfterFunc(time.Until(t.Deadline()), func() { t.Held() }) // Held ends a term that has run out
	t.renewer.Go(t.renew)
	return t
}

// span is how long one answer keeps the term. It counts from when the request
// was sent, so a slow reply cannot make the lease look longer than it is.
func (t *Term) span() time.Duration { return t.TTL() - t.TTL()/marginsPerTTL }

// Token is what writes must show to a fence.
func (t *Term) Token() Token { return t.token }

// TTL is that of the Config.
func (t *Term) TTL() time.Duration { return t.lease.cfg.TTL }

// Context ends with the term, and its cause is ErrExpired, ErrLost or ErrResigned.
// After a freeze it may be late in ending, which Held is not.
func (t *Term) Context() context.Context { return t.ctx }

// Deadline is when the term ends unless it is renewed. The store lets the lease
// pass on no sooner than a fifth of the TTL after that.
func (t *Term) Deadline() time.Time { return t.began.Add(time.Duration(t.deadline.Load())) }

// Held reports by the clock whether the term still runs. Once false, it stays so.
func (t *Term) Held() bool {
	if time.Since(t.began) >= time.Duration(t.deadline.Load()) {
		t.end(ErrExpired)
	}
	return t.ctx.Err() == nil
}

// Resign ends the term, and frees the lease for the next candidate. Stop the
// work first. It takes at most 2 s, and may be called again.
func (t *Term) Resign() {
	t.end(ErrResigned)
	t.release.Do(func() {
		t.renewer.Wait()
		t.expiry.Stop()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(t.ctx), releaseTimeout)
		defer cancel()
		err := t.grant.Release(ctx)
		if !t.hasResigned() {
			return // it had ended before, and renew has logged why
		}
		if err != nil {
			t.lease.log.Warn("cannot release the lease; it will run out by itself", "cause", err)
		}
		t.lease.log.Info("resigned", "token", t.token)
	})
}

// hasResigned reports whether it was Resign that ended the term.
func (t *Term) hasResigned() bool { return errors.Is(context.Cause(t.ctx), ErrResigned) }

// renew keeps the lease, and moves the deadline with each renewal, until the term ends.
func (t *Term) renew() {
	l := t.lease
	interval := t.TTL() / renewalsPerTTL
	for due := t.began.Add(interval); pause.For(t.ctx, time.Until(due)) && t.Held(); {
		sent := time.Now()
		ctx, cancel := context.WithTimeout(t.ctx, interval)
		err := t.grant.Renew(ctx)
		cancel()
		if err != nil && !t.hasResigned() {
			l.mu.Lock()
			l.counts.FailedRenewals++
			l.mu.Unlock()
		}
		switch {
		case errors.Is(err, ErrLost):
			t.end(err)
		case !t.Held():
			// The answer has come too late, and a term that has ended stays so.
		case err != nil:
			l.recordAnswer(err)
			due = sent.Add(t.TTL() / retriesPerTTL)
		default:
			l.recordAnswer(nil)
			t.deadline.Store(int64(sent.Sub(t.began) + t.span()))
			t.expiry.Reset(time.Until(t.Deadline()))
			due = sent.Add(interval)
		}
	}
	if !t.hasResigned() {
		l.log.Warn("no longer leading", "token", t.token, "cause", context.Cause(t.ctx))
	}
}
