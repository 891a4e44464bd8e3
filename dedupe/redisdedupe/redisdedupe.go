// Package redisdedupe keeps the marks of package dedupe in Redis.
package redisdedupe

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/dedupe"
	"github.com/weir/weir/internal/refusal"
)

// A value is its format's version, the owner and the content.
const valueFormat = "1 %d %d"

var (
	begin = redis.NewScript(`
local seen = redis.call('GET', KEYS[1])
if seen and seen ~= ARGV[1] then return seen end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
return ARGV[1]`)

	abort = redis.NewScript(`
if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end
return 1`)
)

// New does no I/O. Give the client ContextTimeoutEnabled, so that a silent server
// cannot hold an attempt past its timeout.
func New(client redis.Cmdable) dedupe.Store { return store{client} }

type store struct{ client redis.Cmdable }

func keyOf(m dedupe.Mark) string   { return fmt.Sprintf("weir:dedupe:%s:%x", m.Group, m.ID) }
func valueOf(m dedupe.Mark) string { return fmt.Sprintf(valueFormat, m.Owner, m.Content) }

func explain(err error) error {
	if err == nil {
		return nil
	}
	refused := redis.IsAuthError(err) || redis.IsPermissionError(err) || redis.HasErrorPrefix(err, "DB index") || redis.HasErrorPrefix(err, "AUTH ")
	return fmt.Errorf("redis: %w", refusal.Mark(err, refused))
}

func (s store) Check(ctx context.Context) error { return explain(s.client.Ping(ctx).Err()) }

func (s store) Begin(ctx context.Context, m dedupe.Mark, hold time.Duration) (r dedupe.Record, err error) {
	value, err := begin.Run(ctx, s.client, []string{keyOf(m)}, valueOf(m), hold.Milliseconds()).Text()
	if err != nil {
		return r, explain(err)
	}
	if _, err := fmt.Sscanf(value, valueFormat, &r.Owner, &r.Content); err != nil {
		return r, fmt.Errorf("redis: the key %q holds no mark that this weir can read; upgrade weir", keyOf(m))
	}
	return r, nil
}

func (s store) Finish(ctx context.Context, m dedupe.Mark, keep time.Duration) error {
	m.Owner = 0
	return explain(s.client.Set(ctx, keyOf(m), valueOf(m), keep).Err())
}

func (s store) Abort(ctx context.Context, m dedupe.Mark) error {
	return explain(abort.Run(ctx, s.client, []string{keyOf(m)}, valueOf(m)).Err())
}
