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
	"github.com/weir/weir/internal/ids"
	"github.com/weir/weir/internal/refusal"
)

// DefaultRetention is the default of Config.Retention.
const DefaultRetention = ids.DefaultRetention

// ErrRefused is wrapped by the errors of Check that waiting cannot cure.
var ErrRefused = refusal.Err

// A Mark is one attempt at a message.
type Mark struct {
	Group   string
	ID      [32]byte
	Content int64 // to store beside the id
	Owner   int64 // names the attempt; never zero
}

// A Record is what a Store has under a group and id.
type Record struct {
	Content int64
	Owner   int64 // zero once the message is done
}

// A Store keeps the marks. Its methods may be called concurrently.
type Store interface {
	// Check returns nil if the store answers.
	Check(ctx context.Context) error

	// Begin stores m for hold, unless the id has a live record of another owner or
	// is done. Atomically with that, it returns the record that then stands.
	Begin(ctx context.Context, m Mark, hold time.Duration) (Record, error)

	// Finish records the id as done for keep, whoever owns it.
	Finish(ctx context.Context, m Mark, keep time.Duration) error

	// Abort deletes the record if m owns it.
	Abort(ctx context.Context, m Mark) error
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
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	return &Filter{cfg: cfg}, nil
}

// Duplicates counts the messages that were skipped, because they had been handled.
func (f *Filter) Duplicates() int64 { return f.duplicates.Load() }

// Wrap returns a handler that calls next for each message that is not done yet.
// While the store is away it postpones.
func (f *Filter) Wrap(next weir.Handler) weir.Handler {
	return func(ctx context.Context, m *weir.Message) error {
		id, err := ids.Of(m, f.cfg.ID)
		if err != nil {
			return err
		}
		held, err := f.begin(ctx, id)
		if held == nil {
			return err
		}
		done := false
		defer func() { held.end(ctx, done) }()
		err = next(ctx, m)
		done = err == nil
		return err
	}
}
