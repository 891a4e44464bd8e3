package storetest

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/fence"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/lease"
	"github.com/weir/weir/sqldb"
)

// A Fenced is one process's view of a counter behind a fence.
type Fenced struct {
	lease.Fence
	Add      func(ctx context.Context, token lease.Token) error
	Refusals func() int64
}

// Fence runs the suite of any fence. create returns how to open and read a new counter.
func Fence(t *testing.T, create func(t *testing.T) (open func() Fenced, read func() string)) {
	t.Run("an older token is refused", func(t *testing.T) {
		open, read := create(t)
		old, newer := open(), open()
		// As text, 9 sorts after 10; as floats, the last two are equal.
		for i, token := range []lease.Token{9, 99, math.MaxInt64 - 1} {
			testkit.Must(t, old.Add(t.Context(), token), newer.Add(t.Context(), token+1), newer.Add(t.Context(), token+1))
			testkit.Equal(t, "a write is stale", errors.Is(old.Add(t.Context(), token), lease.ErrStale), true)
			testkit.Equal(t, "a raise is stale", errors.Is(old.Raise(t.Context(), token), lease.ErrStale), true)
			testkit.Equal(t, "writes", read(), fmt.Sprint([]int{3 * (i + 1)}))
		}
		testkit.Equal(t, "refusals", old.Refusals(), 6)
		testkit.Contains(t, fmt.Sprint(newer.Add(t.Context(), 0)), "no token")
	})

	t.Run("no write lands after a takeover", func(t *testing.T) {
		open, read := create(t)
		for token := range lease.Token(5) {
			old := open()
			var writers sync.WaitGroup
			var written atomic.Int64
			for range 4 {
				writers.Go(func() {
					for err := error(nil); !errors.Is(err, lease.ErrStale) && t.Context().Err() == nil; time.Sleep(time.Millisecond) {
						if err = old.Add(t.Context(), token+1); err == nil {
							written.Add(1)
						}
					}
				})
			}
			testkit.Wait(t, "a stream of writes", func() bool { return written.Load() > 20 })
			testkit.Wait(t, "the takeover", func() bool { return open().Raise(t.Context(), token+2) == nil })
			before := read()
			writers.Wait()
			testkit.Equal(t, "writes", read(), before)
		}
	})
}

// Fence runs the suite of a SQL fence.
func (s SQL[Tx]) Fence(t *testing.T) {
	open := func(t *testing.T, name string) *fence.SQL[Tx] {
		f, err := fence.NewSQL(s.DB, name)
		testkit.Must(t, err)
		return f
	}
	Fence(t, func(t *testing.T) (func() Fenced, func() string) {
		table := newCounters(t, s.DB, 1)
		return func() Fenced {
			f := open(t, table.name)
			return Fenced{f, func(ctx context.Context, token lease.Token) error {
				return f.Do(ctx, token, func(tx Tx) error { return s.Exec(ctx, tx, table.add(0, 1)) })
			}, f.Refusals}
		}, func() string { return table.read(t) }
	})
	if s.DB.Dialect() == sqldb.DialectSQLite {
		return
	}
	t.Run("a writer that is frozen in its transaction cannot stop a takeover", func(t *testing.T) {
		table := newCounters(t, s.DB, 1)
		old := open(t, table.name)
		old.MaxIdle = time.Second
		err := old.Do(t.Context(), 1, func(tx Tx) error {
			testkit.Must(t, s.Exec(t.Context(), tx, table.add(0, 1)), open(t, table.name).Raise(t.Context(), 2))
			return nil
		})
		testkit.Equal(t, "its commit failed", err != nil, true)
		testkit.Equal(t, "writes", table.read(t), "[0]")
	})
}
