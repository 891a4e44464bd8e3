// Package redisdedupe keeps the marks of package dedupe in Redis.
package redisdedupe

import (
	"context"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/dedupe"
	"github.com/weir/weir/internal/stores/refusal/rediserr"
)

// maxIDs keeps a shared pipeline from holding up the server's other clients.
const maxIDs = 1000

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

func (store) MaxIDs() int { return maxIDs }

func keyOf(group string, id dedupe.ID) string {
	var digits [2 * len(id.Hash)]byte
	hex.Encode(digits[:], id.Hash[:])
	return "weir:dedupe:" + group + ":" + string(digits[:])
}

// valueOf returns a key's value: the version of its format, the owner and the content.
func valueOf(r dedupe.Record) string {
	return "1 " + strconv.FormatInt(r.Owner, 10) + " " + strconv.FormatInt(r.Content, 10)
}

func recordOf(value string) (dedupe.Record, error) {
	numbers, known := strings.CutPrefix(value, "1 ")
	ownerText, contentText, _ := strings.Cut(numbers, " ")
	owner, ownerErr := strconv.ParseInt(ownerText, 10, 64)
	content, contentErr := strconv.ParseInt(contentText, 10, 64)
	if !known || ownerErr != nil || contentErr != nil {
		return dedupe.Record{}, fmt.Errorf("redis: the mark %.60q is not one that this weir can read; upgrade weir", value)
	}
	return dedupe.Record{Owner: owner, Content: content}, nil
}

// each sends a command for each id, in one round trip.
func (s store) each(ctx context.Context, m dedupe.Marks, queue func(pipe redis.Pipeliner, key, value string)) error {
	withoutContent := valueOf(dedupe.Record{Owner: m.Owner})
	_, err := s.client.Pipelined(ctx, func(pipe redis.Pipeliner) error {
		for _, id := range m.IDs {
			value := withoutContent
			if id.Content != 0 {
				value = valueOf(dedupe.Record{Owner: m.Owner, Content: id.Content})
			}
			queue(pipe, keyOf(m.Group, id), value)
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

// Begin marks new ids with a plain SET, which costs the server far less than a script. Only the others need the script.
func (s store) Begin(ctx context.Context, m dedupe.Marks, hold time.Duration) ([]dedupe.Record, error) {
	replies := make([]*redis.BoolCmd, 0, len(m.IDs))
	err := s.each(ctx, m, func(pipe redis.Pipeliner, key, value string) {
		replies = append(replies, pipe.SetNX(ctx, key, value, hold))
	})
	if err != nil {
		return nil, err
	}
	records := make([]dedupe.Record, len(m.IDs))
	known := dedupe.Marks{Group: m.Group, Owner: m.Owner}
	var results []*dedupe.Record
	for i, id := range m.IDs {
		records[i] = dedupe.Record{Owner: m.Owner, Content: id.Content}
		if !replies[i].Val() {
			known.IDs = append(known.IDs, id)
			results = append(results, &records[i])
		}
	}
	if len(known.IDs) == 0 {
		return records, nil
	}
	if err := s.beginKnown(ctx, known, hold, results); err != nil {
		return nil, err
	}
	return records, nil
}

// beginKnown is Begin for ids that had a record a moment ago. It sets the result of each.
func (s store) beginKnown(ctx context.Context, m dedupe.Marks, hold time.Duration, results []*dedupe.Record) error {
	replies := make([]*redis.Cmd, 0, len(m.IDs))
	err := s.each(ctx, m, func(pipe redis.Pipeliner, key, value string) {
		replies = append(replies, pipe.Eval(ctx, begin, []string{key}, value, hold.Milliseconds()))
	})
	if err != nil {
		return err
	}
	for i, reply := range replies {
		value, _ := reply.Text()
		if *results[i], err = recordOf(value); err != nil {
			return err
		}
	}
	return nil
}

func (s store) Finish(ctx context.Context, m dedupe.Marks, keep time.Duration) error {
	m.Owner = 0
	return s.each(ctx, m, func(pipe redis.Pipeliner, key, value string) { pipe.Set(ctx, key, value, keep) })
}

func (s store) Abort(ctx context.Context, m dedupe.Marks) error {
	return s.each(ctx, m, func(pipe redis.Pipeliner, key, value string) { pipe.Eval(ctx, abort, []string{key}, value) })
}
