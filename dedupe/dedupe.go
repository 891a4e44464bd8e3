// Package dedupe skips messages that have been handled, where the handler's
// effects cannot share a transaction with the record of them.
//
// A message is marked as running before its handler, and as done after it. The
// first mark runs out unless it is renewed, so a crash loses nothing. But a crash
// between the effect and the second mark repeats the effect. Only package inbox
// closes that gap.
package dedupe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/base/logqueue"
	"github.com/weir/weir/internal/stores/ids"
	"github.com/weir/weir/internal/stores/refusal"
)

// DefaultRetention is the default of Config.Retention.
const DefaultRetention = ids.DefaultRetention

// ErrRefused is wrapped by the errors of Check that waiting cannot cure.
var ErrRefused = refusal.Err

// An ID names a message by its Hash. Its Content is stored beside that.
type ID = ids.ID

// Marks are one attempt at some messages, whose IDs differ. For a BulkStore they may be several attempts.
type Marks struct {
	Group string
	Owner int64 // names the attempt; never zero
	IDs   []ID
}

// A Record is what a Store has under a group and id.
type Record struct {
	Content int64
	Owner   int64 // zero once the message is done
}

// A Store keeps the marks. Its methods may be called concurrently, and are atomic
// for each id.
type Store interface {
	// Check returns nil if the store answers, and would take writes.
	Check(ctx context.Context) error

	// Begin stores each mark for hold, unless its id is done or has a live record of
	// another owner. It returns the record that then stands for each.
	Begin(ctx context.Context, m Marks, hold time.Duration) ([]Record, error)

	// Finish records the ids as done for keep, whoever owns them.
	Finish(ctx context.Context, m Marks, keep time.Duration) error

	// Abort deletes the records that m owns.
	Abort(ctx context.Context, m Marks) error
}

// A BulkStore is a Store that takes many ids in one round trip, so a Filter has concurrent attempts share its calls.
// Attempts then share an Owner too, and each method must touch only the IDs that it is given.
type BulkStore interface {
	Store

	// MaxIDs is the most ids in a shared call.
	MaxIDs() int
}

// Config describes a Filter. It needs a Store and a Group.
type Config struct {
	// Store is NewSQL's or redisdedupe.New's.
	Store Store

	// Group is whom the ids are kept for; as a rule, the Consumer's group.
	Group string

	// ID takes a business key, so that a message which is published twice is also
	// skipped. Default the message's own id. Each topic has its own ids.
	ID weir.Field

	// Retention is how long an id is kept, by the store's clock. Default 14 days.
	Retention time.Duration

	// Logger defaults to slog.Default().
	Logger *slog.Logger
}

// A Filter keeps repeats from a handler.
type Filter struct {
	cfg        Config
	begins     *sharer
	finishes   *sharer
	duplicates atomic.Int64
}

// New checks cfg and returns a Filter. It does no I/O.
func New(cfg Config) (*Filter, error) {
	err := ids.Resolve(cfg.Group, &cfg.Retention)
	if cfg.Store == nil {
		err = errors.Join(err, errors.New("the store is missing"))
	}
	if err != nil {
		return nil, fmt.Errorf("dedupe: %w", err)
	}
	cfg.Logger = logqueue.New(cmp.Or(cfg.Logger, slog.Default()).Handler()).Logger()
	begins := newSharer(cfg.Store, func(ctx context.Context, owner int64, all []ID) ([]Record, error) {
		return cfg.Store.Begin(ctx, Marks{Group: cfg.Group, Owner: owner, IDs: all}, markTTL)
	})
	finishes := newSharer(cfg.Store, func(ctx context.Context, owner int64, all []ID) ([]Record, error) {
		return nil, cfg.Store.Finish(ctx, Marks{Group: cfg.Group, Owner: owner, IDs: all}, cfg.Retention)
	})
	return &Filter{cfg: cfg, begins: begins, finishes: finishes}, nil
}

// Duplicates counts the messages that were skipped, because they had been handled.
func (f *Filter) Duplicates() int64 { return f.duplicates.Load() }

// Wrap returns a handler that calls next for each message that is not done yet.
// While the store is away it postpones.
func (f *Filter) Wrap(next weir.Handler) weir.Handler { return ids.WrapOne(f.WrapBatch, next) }
