package testkit

import (
	"context"
	"sync"
	"time"

	"github.com/weir/weir/lease"
)

// Leases is a model of a server with one lease, for tests on a fake clock.
type Leases struct {
	mu    sync.Mutex
	token lease.Token
	until time.Time
}

// NewLeases returns a server whose lease is free.
func NewLeases() *Leases { return &Leases{} }

// A Link carries one request, which call performs at the server.
type Link func(ctx context.Context, call func()) error

// Client returns a lease.Store. A nil link never fails.
func (s *Leases) Client(link Link) lease.Store { return &leaseClient{s, link} }

type leaseClient struct {
	*Leases
	link Link
}

func (c *leaseClient) do(ctx context.Context, fn func()) error {
	call := func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		fn()
	}
	if c.link != nil {
		return c.link(ctx, call)
	}
	call()
	return nil
}

func (s *Leases) holder() lease.Token {
	if time.Now().Before(s.until) {
		return s.token
	}
	return 0
}

func (*leaseClient) CheckTTL(time.Duration) error { return nil }
func (*leaseClient) Close() error                 { return nil }

func (c *leaseClient) Leader(ctx context.Context, _ string) (leader lease.Leader, err error) {
	err = c.do(ctx, func() { leader.Token = c.holder() })
	return leader, err
}

func (c *leaseClient) Acquire(ctx context.Context, _, _ string, ttl time.Duration) (grant lease.Grant, err error) {
	err = c.do(ctx, func() {
		if c.holder() == 0 {
			c.token, c.until = c.token+1, time.Now().Add(ttl)
			grant = leaseGrant{c, c.token, ttl}
		}
	})
	return grant, err
}

type leaseGrant struct {
	client *leaseClient
	token  lease.Token
	ttl    time.Duration
}

func (g leaseGrant) Token() lease.Token                { return g.token }
func (g leaseGrant) Renew(ctx context.Context) error   { return g.extend(ctx, g.ttl) }
func (g leaseGrant) Release(ctx context.Context) error { return g.extend(ctx, 0) }

func (g leaseGrant) extend(ctx context.Context, d time.Duration) error {
	verdict := lease.ErrLost
	if err := g.client.do(ctx, func() {
		if g.client.holder() == g.token {
			g.client.until, verdict = time.Now().Add(d), nil
		}
	}); err != nil {
		return err
	}
	return verdict
}
