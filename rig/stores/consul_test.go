package stores_test

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"testing"

	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/lease"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/store"
)

func newCandidate(t *testing.T, s lease.Store, name string) *lease.Lease {
	l, err := lease.New(lease.Config{Store: s, Name: name, TTL: ttl(), Logger: slog.New(slog.NewTextHandler(testkit.NewLog(t), nil))})
	testkit.Must(t, err)
	return l
}

func openLease(t *testing.T, url string, opts ...store.Option) lease.Store {
	s, err := store.OpenLease(url, opts...)
	testkit.Must(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// control runs a verb of the server's script, and returns what it prints.
func control(t *testing.T, verb string) string {
	return strings.TrimSpace(harness.Run(t, "", harness.Own(t, "RIG_CONTROL"), verb))
}

// An agent that stops cleanly ends its sessions at once, while their holders still count on their TTL.
func testAgentLeaves(t *testing.T) {
	name := testkit.Name()
	old, err := newCandidate(t, openLease(t, "consul://:rig-secret@"+control(t, "start_client")), name).Campaign(t.Context())
	testkit.Must(t, err)
	defer old.Resign()

	var next *lease.Term
	var overlapped bool
	var rival sync.WaitGroup
	candidate := newCandidate(t, openLease(t, storeURL), name)
	rival.Go(func() {
		ctx, cancel := context.WithTimeout(t.Context(), 12*ttl())
		defer cancel()
		next, err = candidate.Campaign(ctx)
		overlapped = old.Held()
	})
	control(t, "stop_client")
	rival.Wait()
	testkit.Must(t, err)
	defer next.Resign()
	testkit.Equal(t, "the old leader still led when the next began", overlapped, false)
	testkit.Equal(t, "the token rose", next.Token() > old.Token(), true)
}
