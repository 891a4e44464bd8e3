// Package redisdedupe keeps the marks of package dedupe in Redis.
package redisdedupe

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/dedupe"
	"github.com/weir/weir/internal/stores/refusal/rediserr"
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

// New returns a Store in Redis, and does no I/O. It takes the client of one server, of a cluster, or of a Sentinel's primary.
// Give the client ContextTimeoutEnabled, so that a silent server cannot hold an attempt past its timeout.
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
	if redis.IsReadOnlyError(err) {
		// The client closes a connection to a replica, so that the next one may reach the new primary. But of
		// a pipeline it looks only at the first reply, and that of Check is always the refusal.
		_ = s.Check(ctx)
	}
	return rediserr.Explain(s.client, err)
}

// probes is how many keys Check asks for. They lie all over a cluster's slots, so a node that has only some shows that.
const probes = 32

// Check deletes keys that do not exist. A replica, a Sentinel and a node of a cluster all answer a PING, but not that.
func (s store) Check(ctx context.Context) error {
	_, err := s.client.Pipelined(ctx, func(pipe redis.Pipeliner) error {
		for i := range probes {
			pipe.Del(ctx, fmt.Sprint("weir:dedupe:check:", i))
		}
		return nil
	})
	if redis.IsPermissionError(err) {
		err = s.client.Ping(ctx).Err() // the user may have access to the keys of its own group alone
	}
	return rediserr.Explain(s.client, err)
}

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
