package parking

import (
	"context"
	"slices"
	"sync"

	"github.com/weir/weir/broker"
)

// A stretch has the changes that count, from one position of a log up to another.
type stretch struct {
	from, next int64
	changes    []changeAt
	last       stamp // of the last change
}

// A changeAt is the messages of a change, with the position of its first part and the one after its last.
type changeAt struct {
	position, end int64
	messages      []byte
}

// readChanges reads a stretch of about a megabyte, or of one change if that is larger. It is empty only at the log's end.
func readChanges(ctx context.Context, log broker.ParkingLog, x *index, from int64) (*stretch, error) {
	read := &stretch{from: from, next: from}
	parts := assembler{}
	for next := from; ; {
		records, err := log.Read(ctx, next)
		if err != nil {
			return nil, err
		}
		for _, raw := range records {
			next = raw.Position + 1
			p, err := parsePart(raw)
			if err != nil || p.kind != change || !x.counts(p.stamp) {
				continue
			}
			if r := parts.add(p, raw.Position); r != nil {
				_, _, messages := r.sections()
				read.changes = append(read.changes, changeAt{r.position, r.end, messages})
				read.next = r.end
				read.last = r.stamp
			}
		}
		if len(parts) == 0 || len(records) == 0 {
			read.next = next
			return read, nil
		}
		if len(read.changes) > 0 {
			return read, nil // the next read starts with the change that is not whole
		}
	}
}

// cacheSize is how many stretches a Cache keeps.
const cacheSize = 6

// A Cache keeps the stretches that a member has read last, for all of its claims. One has the messages of
// thousands of keys, which are asked for a few at a time. Its zero value is ready, and it is safe for concurrent use.
type Cache struct {
	mu      sync.Mutex
	entries []cached // the last used is last
}

type cached struct {
	owner *scanner
	*stretch
}

// find returns the stretch that has a position, or nil.
func (c *Cache) find(owner *scanner, position int64) *stretch {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, e := range c.entries {
		if e.owner == owner && e.from <= position && position < e.next {
			c.entries = append(slices.Delete(c.entries, i, i+1), e)
			return e.stretch
		}
	}
	return nil
}

func (c *Cache) add(owner *scanner, read *stretch) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.entries) == cacheSize {
		c.entries = slices.Delete(c.entries, 0, 1)
	}
	c.entries = append(c.entries, cached{owner, read})
}

func (c *Cache) forget(owner *scanner) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries = slices.DeleteFunc(c.entries, func(e cached) bool { return e.owner == owner })
}

// Close frees the memory that the Store has in its Cache. It may overlap with other calls.
func (s *Store) Close() { s.Cache.forget(s.scanner) }
