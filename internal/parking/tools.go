package parking

import (
	"context"
	"errors"
	"fmt"

	"github.com/weir/weir/broker"
)

// An Index is the parked keys of a log, as they were when it was read.
type Index struct {
	// Keys are in the order of their first unfinished messages. They are read only.
	Keys []*Key

	log   broker.ParkingLog
	index *index
}

// ReadIndex reads the parked keys, without writing. A log that does not exist has none.
func ReadIndex(ctx context.Context, log broker.ParkingLog) (*Index, error) {
	c, err := follow(ctx, log, true)
	if err != nil {
		return nil, err
	}
	return &Index{Keys: c.index.sortedKeys(), log: log, index: c.index}, nil
}

// ErrGap is wrapped by the error for a parked message that is damaged, missing or of a newer format.
var ErrGap = errors.New("a parked message cannot be read")

// Messages returns up to limit of a key's first unfinished messages, and stops once they have about
// maxBytes. If one cannot be read, it returns those before it and an error.
func (x *Index) Messages(ctx context.Context, k *Key, codec Codec, limit, maxBytes int) (found []*broker.Message, err error) {
	s := newScanner(x.log, x.index, codec, new(Cache))
	for n := k.NextUnfinished(0); n < k.End && len(found) < limit && maxBytes > 0; {
		s.want(Want{Run: k.Run, From: n, Through: min(k.End, n+int64(limit-len(found))), Head: k.Head, Body: k.Body})
		copies, gaps, err := s.step(ctx, limit, maxBytes)
		if err != nil {
			return found, err
		}
		if len(gaps) > 0 {
			return found, fmt.Errorf("%w: %w", ErrGap, gaps[0].Cause)
		}
		for _, c := range copies {
			if c.Number == n {
				found = append(found, new(c.Message.Clone()))
				maxBytes -= c.Message.Size()
				n = k.NextUnfinished(n + 1)
			}
		}
	}
	return found, nil
}

// EachMessage calls each for every unfinished message that can be read, in about one pass over the log. A key's
// messages come in order, with their stored bodies. The message is valid only during the call.
func (x *Index) EachMessage(ctx context.Context, codec Codec, each func(*Key, *broker.Message)) error {
	const stepMessages, stepBytes = 1 << 16, 32 << 20
	s := newScanner(x.log, x.index, codec, new(Cache))
	wantFrom := func(k *Key, n int64) { s.want(Want{Run: k.Run, From: k.NextUnfinished(n), Through: k.End}) }
	for _, k := range x.Keys {
		wantFrom(k, 0)
	}
	for len(s.wants) > 0 {
		copies, gaps, err := s.step(ctx, stepMessages, stepBytes)
		if err != nil {
			return err
		}
		for _, c := range copies {
			if k := x.index.keys[c.Run].key; k.NextUnfinished(c.Number) == c.Number {
				each(k, c.Message)
			}
		}
		for _, gap := range gaps {
			wantFrom(x.index.keys[gap.Run].key, gap.Through)
		}
	}
	return nil
}

// Totals counts what is parked by the log's last record alone. That is quick, but just after a takeover
// it may be an old owner's, so it is for people and not for decisions.
func Totals(ctx context.Context, log broker.ParkingLog) (Count, error) {
	last, err := log.Last(ctx)
	if errors.Is(err, broker.ErrNoDestination) || err == nil && last == nil {
		return Count{}, nil
	}
	if err != nil {
		return Count{}, err
	}
	if p, err := parsePart(*last); err == nil {
		return p.totals, nil
	}
	c, err := follow(ctx, log, true)
	if err != nil {
		return Count{}, err
	}
	return c.index.totals(), nil
}

// Discard forgets all that is parked in a log, even one that cannot be read. No member may have its claim.
func Discard(ctx context.Context, log broker.ParkingLog) error {
	s := NewStore(Config{Log: log, Cache: new(Cache), Confirmed: func(ctx context.Context) error { return ctx.Err() }})
	s.lastPosition = -1
	// The change that follows the snapshot points to it, so no reader looks at what came before.
	r := &record{header: header{kind: opening, stamp: stamp{newEpoch(0), 1}}, body: s.index.snapshotBody(0)}
	if err := s.append(ctx, r); err != nil {
		return err
	}
	return s.adopt(ctx, r)
}
