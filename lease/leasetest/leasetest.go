// Package leasetest is the suite that every lease.Store passes, on its real server.
package leasetest

import (
	"context"
	"errors"
	"iter"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/verify/proxy"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/lease"
)

// A Harness is a back end under test.
type Harness struct {
	// Open returns a new Store on the server, which connects with dial.
	Open func(dial broker.Dialer) (lease.Store, error)

	// TTL is a short one that the server takes.
	TTL time.Duration

	// Embedded says that the Store makes no connections.
	Embedded bool
}

// Run runs the suite, as parallel subtests.
func Run(t *testing.T, h Harness) {
	tests := map[string]func(*testing.T){
		"tokens rise at each handover":        h.tokensRise,
		"one of many gets it":                 h.oneWins,
		"names are apart":                     h.namesAreApart,
		"renewals keep it, across reconnects": h.renewalsKeepIt,
		"a silent holder loses it, not early": h.silentHolder,
		"an observer sees each leader":        h.observe,
	}
	if !h.Embedded {
		tests["a store that is away is waited for"] = h.away
		tests["a term ends before the next begins"] = h.cutOff
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

func (h Harness) openWith(t *testing.T, dial broker.Dialer) lease.Store {
	s, err := h.Open(dial)
	testkit.Must(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func (h Harness) open(t *testing.T) lease.Store { return h.openWith(t, new(net.Dialer).DialContext) }

func (h Harness) openLinked(t *testing.T) (lease.Store, *proxy.Proxy) {
	link, via, err := proxy.StartRelay()
	testkit.Must(t, err)
	t.Cleanup(link.Close)
	return h.openWith(t, proxy.Dial(via)), link
}

func (h Harness) candidate(t *testing.T, s lease.Store, name, holder string) *lease.Lease {
	l, err := lease.New(lease.Config{Store: s, Name: name, Holder: holder, TTL: h.TTL, Logger: slog.New(slog.NewTextHandler(testkit.NewLog(t), nil))})
	testkit.Must(t, err)
	return l
}

func campaign(t *testing.T, l *lease.Lease) *lease.Term {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	term, err := l.Campaign(ctx)
	testkit.Must(t, err)
	t.Cleanup(term.Resign)
	return term
}

// try asks once, and returns nil unless it gets the lease.
func (h Harness) try(t *testing.T, s lease.Store, name string) lease.Grant {
	grant, err := s.Acquire(t.Context(), name, "rival", h.TTL)
	if err != nil {
		t.Error(err)
	}
	return grant
}

func (h Harness) tokensRise(t *testing.T) {
	name, stores := testkit.Name(), []lease.Store{h.open(t), h.open(t)}
	var last lease.Token
	for i := range 6 {
		s, other := stores[i/2%2], stores[1-i/2%2]
		holder := "it's \"é\" \\ ?"
		term := campaign(t, h.candidate(t, s, name, holder))
		testkit.Equal(t, "the token rose", term.Token() > last, true)
		testkit.Equal(t, "a rival is kept out", h.try(t, other, name), nil)
		leader, err := other.Leader(t.Context(), name)
		testkit.Must(t, err)
		testkit.Equal(t, "the leader", leader, lease.Leader{Holder: holder, Token: term.Token()})

		last = term.Token()
		term.Resign()
		leader, err = other.Leader(t.Context(), name)
		testkit.Must(t, err)
		testkit.Equal(t, "the leader after a resignation", leader, lease.Leader{})
	}
}

func (h Harness) oneWins(t *testing.T) {
	name, stores := testkit.Name(), make([]lease.Store, 6)
	for i := range stores {
		stores[i] = h.open(t)
		_, err := stores[i].Leader(t.Context(), name) // so that all are connected
		testkit.Must(t, err)
	}
	for range 3 {
		var racers sync.WaitGroup
		grants := make(chan lease.Grant, len(stores))
		for _, s := range stores {
			racers.Go(func() {
				if grant := h.try(t, s, name); grant != nil {
					grants <- grant
				}
			})
		}
		racers.Wait()
		if len(grants) != 1 {
			t.Fatalf("%d candidates got the lease", len(grants))
		}
		testkit.Must(t, (<-grants).Release(t.Context()))
	}
}

func (h Harness) namesAreApart(t *testing.T) {
	name, s := testkit.Name(), h.open(t)
	for _, name := range []string{name, strings.ToUpper(name), name + ".a:b_c", name + strings.Repeat("x", 200-len(name))} {
		grant := h.try(t, s, name)
		if grant == nil {
			t.Fatalf("%s was taken", name)
		}
		defer func() { testkit.Must(t, grant.Release(t.Context())) }()
	}
}

func (h Harness) renewalsKeepIt(t *testing.T) {
	name, rival := testkit.Name(), h.open(t)
	s, link := h.openLinked(t)
	term := campaign(t, h.candidate(t, s, name, "a"))
	first := term.Deadline()
	link.Drop()
	testkit.Wait(t, "the term to outlast any TTL", func() bool {
		if h.try(t, rival, name) != nil || !term.Held() {
			t.Fatalf("the lease was lost: %v", context.Cause(term.Context()))
		}
		time.Sleep(100 * time.Millisecond)
		return term.Deadline().Sub(first) > 2*h.TTL+h.TTL/5
	})
}

func (h Harness) silentHolder(t *testing.T) {
	name, rival := testkit.Name(), h.open(t)
	s, link := h.openLinked(t)
	old := h.try(t, s, name)
	if old == nil {
		t.Fatal("a new lease was taken")
	}
	sent := time.Now()
	testkit.Must(t, old.Renew(t.Context()))
	link.Silence()
	term := campaign(t, h.candidate(t, rival, name, "b"))
	testkit.Equal(t, "the store waited for the TTL", time.Since(sent) >= h.TTL, true)
	testkit.Equal(t, "the token rose", term.Token() > old.Token(), true)

	link.Drop()
	link.Restore()
	testkit.Wait(t, "the old holder to hear of it", func() bool {
		err := old.Renew(t.Context())
		if err == nil {
			t.Fatal("the old holder renewed")
		}
		return errors.Is(err, lease.ErrLost)
	})
	testkit.Must(t, old.Release(t.Context()))
	leader, err := rival.Leader(t.Context(), name)
	testkit.Must(t, err)
	testkit.Equal(t, "the leader after the old holder's release", leader.Holder, "b")
}

func (h Harness) cutOff(t *testing.T) {
	name := testkit.Name()
	s, link := h.openLinked(t)
	a := h.candidate(t, s, name, "a")
	old := campaign(t, a)
	link.Silence()
	defer link.Restore()
	campaign(t, h.candidate(t, h.open(t), name, "b"))
	testkit.Equal(t, "why the old term ended", context.Cause(old.Context()), lease.ErrExpired)
	testkit.Equal(t, "failed renewals were counted", a.Stats().FailedRenewals > 0, true)
}

func (h Harness) away(t *testing.T) {
	var back atomic.Bool
	l := h.candidate(t, h.openWith(t, func(ctx context.Context, network, address string) (net.Conn, error) {
		if !back.Load() {
			return nil, errors.New("no route")
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}), testkit.Name(), "a")
	var watcher sync.WaitGroup
	t.Cleanup(watcher.Wait)
	watcher.Go(func() {
		for t.Context().Err() == nil && !strings.Contains(l.Ready().Error(), "no route") {
			time.Sleep(10 * time.Millisecond)
		}
		back.Store(true)
	})
	campaign(t, l)
	testkit.Must(t, l.Ready())
}

func (h Harness) observe(t *testing.T) {
	name := testkit.Name()
	next, stop := iter.Pull2(h.candidate(t, h.open(t), name, "observer").Observe(t.Context()))
	defer stop()
	expect := func(want lease.Leader) {
		t.Helper()
		got, err, _ := next()
		testkit.Must(t, err)
		testkit.Equal(t, "the leader", got, want)
	}
	expect(lease.Leader{})
	for _, holder := range []string{"a", "b"} {
		term := campaign(t, h.candidate(t, h.open(t), name, holder))
		expect(lease.Leader{Holder: holder, Token: term.Token()})
		term.Resign()
		expect(lease.Leader{})
	}
}
