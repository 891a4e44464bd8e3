package consul

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/weir/weir/lease"
)

// A session belongs to the agent that made it. When that agent stops cleanly, Consul ends the session at
// once and frees its lock, while the holder still counts on the TTL. Consul's own remedy, the lock delay,
// is at most a minute, and would also be added to every takeover after a crash.
//
// So the holder writes a second key at each renewal: the beat. It belongs to no session. Its value is the
// holder's session and a counter, since Consul ignores a write that changes nothing. Its flags are the
// holder's TTL in milliseconds. A candidate takes the lock only when the beat is gone, or has stood still
// for that TTL by the candidate's own monotonic clock.

// beatOf returns the key of a lease's beat, below the prefix. No lease has a slash in its name.
func beatOf(name string) string { return name + "/beat" }

// An observation is a version of a beat, and when this Store first read it.
type observation struct {
	index uint64
	since time.Time
}

// hasRunOut reports whether the holder that wrote a beat has stopped leading. A beat that is missing has no TTL.
func (s *Store) hasRunOut(name string, beat *api.KVPair) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if beat.ModifyIndex == 0 {
		delete(s.seen, name)
		return true
	}
	if s.seen[name].index != beat.ModifyIndex {
		s.seen[name] = observation{beat.ModifyIndex, time.Now()}
	}
	ttl := time.Duration(min(beat.Flags, uint64(lease.MaxTTL.Milliseconds()))) * time.Millisecond
	return time.Since(s.seen[name].since) >= ttl
}

// writeBeat replaces the version of the beat that has this index, or with zero makes the first.
// It reports false if the beat has changed meanwhile.
func (g *grant) writeBeat(ctx context.Context, index uint64) (written bool, err error) {
	g.beats++
	beat := &api.KVPair{
		Key: path.Join(g.store.prefix, beatOf(g.name)), ModifyIndex: index,
		Value: fmt.Appendf(nil, "%s %d", g.session, g.beats), Flags: uint64((g.ttl + time.Millisecond - 1).Milliseconds()),
	}
	err = g.store.use(ctx, func(a agent, opts *api.WriteOptions) (err error) {
		written, _, err = a.KV().CAS(beat, opts)
		return err
	})
	return written, err
}

// wrote reports whether a beat is this grant's.
func (g *grant) wrote(beat *api.KVPair) bool {
	return strings.HasPrefix(string(beat.Value), g.session+" ")
}

// errBeatChanged can be caused by an earlier renewal that arrives late, so the next renewal has to decide.
var errBeatChanged = errors.New("consul: the lease's beat changed during a renewal")

// renewBeat writes the next version of the beat, or returns lease.ErrLost if that is another holder's.
func (g *grant) renewBeat(ctx context.Context) error {
	beat, err := g.store.get(ctx, beatOf(g.name))
	if err != nil {
		return err
	}
	if !g.wrote(&beat) {
		return lease.ErrLost
	}
	written, err := g.writeBeat(ctx, beat.ModifyIndex)
	if err == nil && !written {
		return errBeatChanged
	}
	return err
}

// deleteBeat deletes this grant's beat, so that the next candidate can lead at once. It leaves another holder's beat alone.
func (g *grant) deleteBeat(ctx context.Context) error {
	beat, err := g.store.get(ctx, beatOf(g.name))
	if err != nil || !g.wrote(&beat) {
		return err
	}
	return g.store.use(ctx, func(a agent, opts *api.WriteOptions) error {
		_, _, err := a.KV().DeleteCAS(&beat, opts)
		return err
	})
}

// Remove implements lease.Remover. It deletes the beat that a holder leaves behind when it dies.
func (s *Store) Remove(ctx context.Context, name string) error {
	return s.use(ctx, func(a agent, opts *api.WriteOptions) error {
		_, err := a.KV().Delete(path.Join(s.prefix, beatOf(name)), opts)
		return err
	})
}
