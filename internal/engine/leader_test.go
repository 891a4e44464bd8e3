package engine_test

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/lease"
)

func newLease(t *testing.T, s lease.Store) *lease.Lease {
	l, err := lease.New(lease.Config{Store: s, Name: "n", Logger: slog.New(slog.DiscardHandler)})
	testkit.Must(t, err)
	return l
}

func TestStandbyTakesOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		msgs, published := testkit.Events(1, 100)
		_, cfg := setup(t, msgs...)
		server, record := testkit.NewLeases(), history.NewRecorder()
		var mu sync.Mutex
		var tokens []lease.Token
		cfg.Order, cfg.Attempts = weir.OrderPartition, 1
		cfg.Handler = testkit.Record(record, func(ctx context.Context, _ *weir.Message) error {
			mu.Lock()
			tokens = append(tokens, lease.TokenOf(ctx))
			mu.Unlock()
			select {
			case <-time.After(13 * time.Second): // longer than the TTL
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		})
		var cut atomic.Bool
		cfg.Lease = newLease(t, server.Client(func(_ context.Context, call func()) error {
			if cut.Load() {
				return errors.New("no route")
			}
			call()
			return nil
		}))
		a := testkit.Start(t, cfg)
		a.WaitReady(t)
		cfg.Lease = newLease(t, server.Client(nil))
		b := testkit.Start(t, cfg)
		time.Sleep(time.Minute)
		testkit.Must(t, b.Ready())
		testkit.Equal(t, "the standby's claims", len(b.Stats().Claims), 0)

		cut.Store(true)
		time.Sleep(time.Minute)
		testkit.Contains(t, a.Ready().Error(), "no route")
		testkit.Contains(t, a.Log.String(), "no longer leads")

		// A drain keeps the lease until the handler is done.
		cut.Store(false)
		b.Stop()
		testkit.WaitUpTo(t, time.Hour, "the end", func() bool { return record.Done() == 100 })
		h := history.History{Published: published, Attempts: record.Attempts()}
		testkit.Must(t, h.NoLoss(), h.KeyOrder(), h.NoOverlap(), h.NoRepeats(), history.OneLeader(tokens))
		testkit.Equal(t, "attempts, of which one was cut short", len(h.Attempts), 101)
		testkit.Equal(t, "tokens", [2]lease.Token{tokens[0], tokens[100]}, [2]lease.Token{1, 3})
	})
}

func TestLeaderThatCannotConsumeResigns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, cfg := setup(t, testkit.Event("k", 0))
		server := testkit.NewLeases()
		var inbox testkit.Inbox
		cfg.Handler, cfg.Lease = inbox.Handle, newLease(t, server.Client(nil))
		stranded := cfg
		stranded.Topics = []string{"missing"}
		testkit.Start(t, stranded)
		testkit.Wait(t, "the first term", func() bool { return stranded.Lease.Stats().Leading })

		cfg.Lease = newLease(t, server.Client(nil))
		testkit.Start(t, cfg)
		inbox.Await(t, 1)
		testkit.Equal(t, "token", cfg.Lease.Stats().Token, 2)
	})
}
