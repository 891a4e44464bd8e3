package drill

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/weir/weir/internal/base/brokerurl"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/lease"
	"github.com/weir/weir/store"
)

const writeInterval = 25 * time.Millisecond

// Candidate is the program of a candidate. Its arguments are the lease's name, its TTL and the URL of the journal.
// Like any careful leader it checks its term, prepares a write, and makes it.
func Candidate(ctx context.Context, args []string) error {
	if len(args) != 3 {
		return errors.New("this command is for weir drill alone")
	}
	name := args[0]
	journalURL := args[2]
	url := os.Getenv("WEIR_LEASE")
	ttl, err := time.ParseDuration(args[1])
	if err != nil {
		return err
	}
	dial := RelayDialer()
	s, err := store.OpenLease(url, store.WithDialer(dial))
	if err != nil {
		return err
	}
	defer func() { _ = s.Close() }()
	if isSQLite(url) {
		link := &http.Client{Transport: &http.Transport{DialContext: dial}}
		s = linkedStore{s, func(ctx context.Context) error { return post(ctx, link, journalURL+"/link/0") }}
	}
	l, err := lease.New(lease.Config{Store: s, Name: name, TTL: ttl})
	if err != nil {
		return err
	}

	ctx, stop := context.WithCancel(ctx)
	var reporter sync.WaitGroup
	defer reporter.Wait()
	defer stop()
	report := func(action string, token lease.Token) error {
		return post(context.WithoutCancel(ctx), http.DefaultClient, fmt.Sprint(journalURL, "/", action, "/", token))
	}
	reporter.Go(func() {
		for pause.For(ctx, 4*writeInterval) {
			if l.Ready() == nil && !l.Stats().Leading {
				_ = report("standby", 0) // the drill may be over
			}
		}
	})
	return l.Lead(ctx, func(ctx context.Context, term *lease.Term) error {
		for ; ctx.Err() == nil && term.Held(); pause.For(ctx, writeInterval) {
			if err := errors.Join(report("prepare", term.Token()), report("write", term.Token())); err != nil {
				return err
			}
		}
		return nil
	})
}

func isSQLite(url string) bool { return brokerurl.Scheme(url) == "sqlite" }

func post(ctx context.Context, client *http.Client, url string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, nil)
	if err != nil {
		return err
	}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

// A linkedStore gives an SQLite store, which is a local file, a network link that the drill can cut.
// Each call first makes a request over that link.
type linkedStore struct {
	lease.Store
	useLink func(context.Context) error
}

func (s linkedStore) Acquire(ctx context.Context, name, holder string, ttl time.Duration) (lease.Grant, error) {
	if err := s.useLink(ctx); err != nil {
		return nil, err
	}
	grant, err := s.Store.Acquire(ctx, name, holder, ttl)
	if grant == nil {
		return nil, err
	}
	return linkedGrant{grant, s.useLink}, nil
}

type linkedGrant struct {
	lease.Grant
	useLink func(context.Context) error
}

func (g linkedGrant) Renew(ctx context.Context) error   { return g.after(ctx, g.Grant.Renew) }
func (g linkedGrant) Release(ctx context.Context) error { return g.after(ctx, g.Grant.Release) }

func (g linkedGrant) after(ctx context.Context, call func(context.Context) error) error {
	if err := g.useLink(ctx); err != nil {
		return err
	}
	return call(ctx)
}
