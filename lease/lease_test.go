package lease_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/lease"
)

const ttl = lease.DefaultTTL

func candidate(t *testing.T, s lease.Store, fences ...lease.Fence) *lease.Lease {
	l, err := lease.New(lease.Config{Store: s, Name: "n", Fences: fences, Logger: slog.New(slog.DiscardHandler)})
	testkit.Must(t, err)
	return l
}

func campaign(t *testing.T, l *lease.Lease) *lease.Term {
	term, err := l.Campaign(t.Context())
	testkit.Must(t, err)
	t.Cleanup(term.Resign)
	return term
}

func wait(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func TestDeadline(t *testing.T) {
	for name, c := range map[string]struct {
		silence, slowReply, lasts time.Duration
	}{
		"two renewals may go unanswered":       {silence: 5 * time.Second},
		"three may not":                        {silence: 7 * time.Second, lasts: 8 * time.Second},
		"a slow reply counts from the request": {silence: time.Hour, slowReply: 3 * time.Second, lasts: 8 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start := time.Now()
				l := candidate(t, testkit.NewLeases().Client(func(ctx context.Context, call func()) error {
					if at := time.Since(start); at > 0 && at < c.silence {
						return wait(ctx, time.Hour)
					}
					call()
					return wait(ctx, c.slowReply)
				}))
				term := campaign(t, l)
				var lasted time.Duration // zero if it still does
				if wait(term.Context(), time.Minute) != nil {
					lasted = time.Since(start)
					testkit.Equal(t, "cause", context.Cause(term.Context()), lease.ErrExpired)
				}
				testkit.Equal(t, "the term lasted", lasted, c.lasts)
				testkit.Equal(t, "leading", l.Stats().Leading, c.lasts == 0)
				testkit.Equal(t, "failed renewals were counted", l.Stats().FailedRenewals >= 2, true)
			})
		})
	}
}

// Requests and replies are delayed and lost at random.
func TestTermsNeverOverlap(t *testing.T) {
	for seed := range uint64(40) {
		synctest.Test(t, func(t *testing.T) {
			server := testkit.NewLeases()
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
			defer cancel()
			var mu sync.Mutex
			var last *lease.Term
			var candidates sync.WaitGroup
			for i := range uint64(3) {
				random := rand.New(rand.NewPCG(seed, i))
				delay := func() time.Duration { return time.Duration(random.ExpFloat64() * float64(ttl) / 12) }
				l := candidate(t, server.Client(func(ctx context.Context, call func()) error {
					if err := wait(ctx, delay()); err != nil {
						return err
					}
					call()
					return wait(ctx, delay())
				}))
				candidates.Go(func() {
					_ = l.Lead(ctx, func(ctx context.Context, term *lease.Term) error {
						mu.Lock()
						if last != nil && (last.Held() || last.Token() >= term.Token()) {
							t.Errorf("seed %d: term %d began during or after term %d", seed, term.Token(), last.Token())
						}
						last = term
						mu.Unlock()
						<-ctx.Done()
						return nil
					})
				})
			}
			candidates.Wait()
			testkit.Equal(t, fmt.Sprint("seed ", seed, " had takeovers"), last.Token() > 1, true)
		})
	}
}

type fenceFunc func(lease.Token) error

func (f fenceFunc) Raise(_ context.Context, token lease.Token) error { return f(token) }

func TestFencesAreRaisedFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, start := testkit.NewLeases(), time.Now()
		term := campaign(t, candidate(t, server.Client(nil), fenceFunc(func(lease.Token) error {
			if time.Since(start) < time.Minute {
				return errors.New("away")
			}
			return nil
		})))
		testkit.Equal(t, "it waited for the fence", time.Since(start) >= time.Minute, true)
		testkit.Equal(t, "it let go of the lease meanwhile", term.Token() > 1, true)
		term.Resign()

		_, err := candidate(t, server.Client(nil), fenceFunc(func(lease.Token) error { return lease.ErrStale })).Campaign(t.Context())
		testkit.Contains(t, fmt.Sprint(err), "restored from a backup")
		leader, _ := server.Client(nil).Leader(t.Context(), "n")
		testkit.Equal(t, "the leader", leader, lease.Leader{})
	})
}

func TestRefusalEndsOnlyAFirstCampaign(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		refusals := 1
		l := candidate(t, testkit.NewLeases().Client(func(_ context.Context, call func()) error {
			if refusals > 0 {
				refusals--
				return lease.ErrRefused
			}
			call()
			return nil
		}))
		_, err := l.Campaign(t.Context())
		testkit.Equal(t, "refused", errors.Is(err, lease.ErrRefused), true)
		campaign(t, l).Resign()
		refusals = 100
		testkit.Equal(t, "token", campaign(t, l).Token(), 2)
	})
}
