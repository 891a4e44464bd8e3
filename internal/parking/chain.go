package parking

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/weir/weir/broker"
)

// A chain reads a log forwards, and decides which of its records count.
type chain struct {
	log   broker.ParkingLog
	index *index // takes the records that count; nil to only follow them

	next   int64 // the position to read
	parts  assembler
	start  stamp   // the snapshot that it waits for, or zero once that is read
	head   stamp   // the last record that counts
	base   pointer // the last snapshot that counts
	newest pointer // of all that the records point to
	epochs map[uint64]bool

	// own is the reader's own opening, which it waits for and has no need to decode. It is zero once that is read.
	own stamp

	// doubt is the error of a record that could not be read. It was none of the chain's if the chain goes on after it.
	doubt error

	damage error // of a record that counts

	foreign int // records that are not weir's
}

// follow reads a log from its last snapshot to its end. With withIndex it also builds the index.
func follow(ctx context.Context, log broker.ParkingLog, withIndex bool) (*chain, error) {
	last, err := log.Last(ctx)
	if errors.Is(err, broker.ErrNoDestination) || err == nil && last == nil {
		return newChain(log, pointer{}, withIndex), nil
	}
	if err != nil {
		return nil, err
	}
	readFrom := func(start pointer) (*chain, error) {
		c := newChain(log, start, withIndex)
		return c, c.readUntil(ctx, func() bool { return c.next > last.Position })
	}

	// The last record's pointer usually leads to the newest snapshot. But that record may have come late, and point
	// to an older one, of which perhaps only a late copy is left. Reading then meets the newest pointer on its way, and starts again.
	p, _ := parsePart(*last)
	c, err := readFrom(p.base)
	if err == nil && c.newest.isAfter(p.base.stamp) {
		c, err = readFrom(c.newest)
	}
	// If no snapshot is left, the changes that are left say what they can.
	if err == nil && c.start != (stamp{}) && c.doubt == nil {
		c, err = readFrom(pointer{})
	}
	if err != nil {
		return nil, err
	}
	return c, c.problem()
}

// problem returns why the index cannot be trusted, or nil.
func (c *chain) problem() error { return cmp.Or(c.damage, c.doubt) }

func newChain(log broker.ParkingLog, start pointer, withIndex bool) *chain {
	c := &chain{log: log, next: start.position, start: start.stamp, parts: assembler{}, epochs: map[uint64]bool{}}
	if withIndex {
		c.index = newIndex()
	}
	return c
}

// readSome reads where there is known to be a record.
func readSome(ctx context.Context, log broker.ParkingLog, from int64) ([]broker.ParkingRecord, error) {
	records, err := log.Read(ctx, from)
	if err == nil && len(records) == 0 {
		return nil, fmt.Errorf("the broker returns no record from position %d on, although it has confirmed one", from)
	}
	return records, err
}

// readUntil reads on until done says so, which it must by the log's end.
func (c *chain) readUntil(ctx context.Context, done func() bool) error {
	for !done() {
		records, err := readSome(ctx, c.log, c.next)
		if err != nil {
			return err
		}
		for _, raw := range records {
			c.next = raw.Position + 1
			c.add(raw)
		}
	}
	return nil
}

// add takes the next of the broker's records.
func (c *chain) add(raw broker.ParkingRecord) {
	p, err := parsePart(raw)
	switch {
	case errors.Is(err, errForeign):
		c.foreign++
		return
	case err != nil:
		c.doubt = err
		return
	}
	if p.base.isAfter(c.newest.stamp) {
		c.newest = p.base
	}
	if c.index == nil || p.stamp == c.own {
		p.data = nil
	}
	r := c.parts.add(p, raw.Position)
	if r == nil {
		return
	}
	isOwn := r.stamp == c.own
	if isOwn {
		c.own = stamp{}
	}
	if !c.counts(r) {
		return
	}

	c.start = stamp{}
	c.head = r.stamp
	c.epochs[r.epoch] = true
	c.doubt = nil
	if r.kind != change {
		c.base = pointer{r.stamp, r.position}
	}
	// Only a later snapshot makes up for a record whose part of the index is damaged.
	if c.index != nil && !isOwn && (c.damage == nil || r.kind != change) {
		c.damage = c.index.apply(r)
	}
}

// counts reports whether a record is the next of the chain. It sets doubt if one is missing before it.
func (c *chain) counts(r *record) bool {
	switch {
	case c.start != stamp{}:
		return r.stamp == c.start
	case r.kind == opening:
		return r.previous == c.head
	case c.head == stamp{}:
		return true // what came before it has been deleted
	case r.epoch != c.head.epoch || r.seq <= c.head.seq:
		return false
	case r.seq > c.head.seq+1:
		c.doubt = cmp.Or(c.doubt, fmt.Errorf("%w: a record before position %d is missing or damaged", ErrUnreadable, r.position))
		return false
	}
	return true
}
