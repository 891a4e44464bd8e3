package lease

import (
	"context"
	"errors"
	"time"

	"github.com/weir/weir/internal/stores/refusal"
)

var (
	// ErrRefused is wrapped by the errors of a Store that waiting cannot cure,
	// such as a wrong password or a TTL beyond the server's limits.
	ErrRefused = refusal.Err

	// ErrLost says that the store no longer counts this candidate as the lease's holder.
	ErrLost = errors.New("the store has ended the lease")

	// ErrStale is wrapped by the error of a fence that has seen a newer token.
	ErrStale = errors.New("the token is stale")
)

// ExitFenced is the exit code with which a program says that a fence has refused its token. It is the first after those of sysexits.h.
const ExitFenced = 79

// DefaultPrefix is where back ends that have a tree of keys keep their leases.
const DefaultPrefix = "weir/leases"

// A Store is a back end, which decides who holds a lease. It only translates:
// waiting, renewing and the local deadline are done above it. Its methods may be
// called concurrently, and return soon after their context ends. Package
// leasetest holds the suite that every Store passes.
type Store interface {
	// CheckTTL says why the store cannot honour ttl, or returns nil. It does no I/O.
	CheckTTL(ttl time.Duration) error

	// Acquire takes the lease if it is free, and otherwise returns a nil Grant.
	// Nobody else gets it until ttl after the call, or after the last call of
	// Renew that succeeded.
	Acquire(ctx context.Context, name, holder string, ttl time.Duration) (Grant, error)

	// Leader returns who holds the lease, or the zero Leader.
	Leader(ctx context.Context, name string) (Leader, error)

	Close() error
}

// A Grant is a Store's side of a Term. Calls never overlap.
type Grant interface {
	// Token is above that of every earlier Grant of the lease.
	Token() Token

	// Renew extends the grant by its TTL, or returns ErrLost.
	Renew(ctx context.Context) error

	// Release frees the lease unless it has passed on. It is always called, once.
	// If it fails, the grant runs out by itself.
	Release(ctx context.Context) error
}

// A Remover is a Store that keeps something for each name, and can clear a
// scratch lease away. Its tokens then start again.
type Remover interface {
	Remove(ctx context.Context, name string) error
}

// A Fence guards a store against the writes of older leaders; see package fence.
type Fence interface {
	// Raise returns nil once no write with a lower token can succeed. Its error
	// wraps ErrStale if the fence has seen a higher one.
	Raise(ctx context.Context, token Token) error
}
