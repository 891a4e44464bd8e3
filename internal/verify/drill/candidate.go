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

// Candidate is the program of a candidate, with the arguments that the drill gives it.
// Like any careful leader it checks its term, prepares a write, and makes it.
func Candidate(ctx context.Context, args []string) error {
	if len(args) != 3 {
		return errors.New("this command is for weir drill alone")
	}
	name, witness, url := args[0], args[2], os.Getenv("WEIR_LEASE")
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
	if isFile(url) {
		link := &http.Client{Transport: &http.Transport{DialContext: dial}}
		s = linkedStore{s, func(ctx context.Context) error { return post(ctx, link, witness+"/link/0") }}
	}
	l, err := lease.New(lease.Config{Store: s, Name: name, TTL: ttl})
	if err != nil {
		return err
	}

	ctx, stop := context.WithCancel(ctx)
	var reporter sync.WaitGroup
	defer reporter.Wait()
	defer stop()
	tell := func(what string, token lease.Token) error {
		return post(context.WithoutCancel(ctx), http.DefaultClient, fmt.Sprint(witness, "/", what, "/", token))
	}
	reporter.Go(func() {
		for pause.For(ctx, 4*writeInterval) {
			if l.Ready() == nil && !l.Stats().Leading {
				_ = tell("standby", 0) // the drill may be over
			}
		}
	})
	return l.Lead(ctx, func(ctx context.Context, term *lease.Term) error {
		for ; ctx.Err() == nil && term.Held(); pause.For(ctx, writeInterval) {
			if err := errors.Join(tell("prepare", term.Token()), tell("write", term.Token())); err != nil {
				return err
			}
		}
		return nil
	})
}

func isFile(url string) bool { return brokerurl.Scheme(url) == "sqlite" }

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

// A linkedStore gives a file a link that the drill can cut: each call first crosses it.
type linkedStore struct {
	lease.Store
	cross func(context.Context) error
}

func (s linkedStore) Acquire(ctx context.Context, name, holder string, ttl time.Duration) (lease.Grant, error) {
	if err := s.cross(ctx); err != nil {
		return nil, err
	}
	grant, err := s.Store.Acquire(ctx, name, holder, ttl)
	if grant == nil {
		return nil, err
	}
	return linkedGrant{grant, s.cross}, nil
}

type linkedGrant struct {
	lease.Grant
	cross func(context.Context) error
}

func (g linkedGrant) Renew(ctx context.Context) error   { return g.after(ctx, g.Grant.Renew) }
func (g linkedGrant) Release(ctx context.Context) error { return g.after(ctx, g.Grant.Release) }

func (g linkedGrant) after(ctx context.Context, call func(context.Context) error) error {
	if err := g.cross(ctx); err != nil {
		return err
	}
	return call(ctx)
}
