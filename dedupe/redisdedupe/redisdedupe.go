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

const (
	begin = `local seen = redis.call('GET', KEYS[1])
if seen and seen ~= ARGV[1] then return seen end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
return ARGV[1]`

	abort = `if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end
return 1`
)

// New does no I/O. Give the client ContextTimeoutEnabled, so that a silent server
// cannot hold an attempt past its timeout.
func New(client redis.Cmdable) dedupe.Store { return store{client} }

type store struct{ client redis.Cmdable }

// each sends a command for each id, in one round trip.
func (s store) each(ctx context.Context, m dedupe.Marks, queue func(pipe redis.Pipeliner, key, value string)) error {
	_, err := s.client.Pipelined(ctx, func(pipe redis.Pipeliner) error {
		for _, id := range m.IDs {
			queue(pipe, fmt.Sprintf("weir:dedupe:%s:%x", m.Group, id.Hash), fmt.Sprintf(valueFormat, m.Owner, id.Content))
		}
		return nil
	})
	return explain(err)
}

func explain(err error) error {
	if err == nil {
		return nil
	}
	refused := redis.IsAuthError(err) || redis.IsPermissionError(err) || redis.HasErrorPrefix(err, "DB index") || redis.HasErrorPrefix(err, "AUTH ")
	return fmt.Errorf("redis: %w", refusal.Mark(err, refused))
}

func (s store) Check(ctx context.Context) error { return explain(s.client.Ping(ctx).Err()) }

func (s store) Begin(ctx context.Context, m dedupe.Marks, hold time.Duration) ([]dedupe.Record, error) {
	var replies []*redis.Cmd
	err := s.each(ctx, m, func(pipe redis.Pipeliner, key, value string) {
		replies = append(replies, pipe.Eval(ctx, begin, []string{key}, value, hold.Milliseconds()))
	})
	if err != nil {
		return nil, err
	}
	records := make([]dedupe.Record, len(replies))
	for i, reply := range replies {
		value, _ := reply.Text()
		if _, err := fmt.Sscanf(value, valueFormat, &records[i].Owner, &records[i].Content); err != nil {
			return nil, fmt.Errorf("redis: the mark %.60q is not one that this weir can read; upgrade weir", value)
		}
	}
	return records, nil
}

func (s store) Finish(ctx context.Context, m dedupe.Marks, keep time.Duration) error {
	m.Owner = 0
	return s.each(ctx, m, func(pipe redis.Pipeliner, key, value string) { pipe.Set(ctx, key, value, keep) })
}

func (s store) Abort(ctx context.Context, m dedupe.Marks) error {
	return s.each(ctx, m, func(pipe redis.Pipeliner, key, value string) { pipe.Eval(ctx, abort, []string{key}, value) })
}
