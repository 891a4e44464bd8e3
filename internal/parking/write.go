package parking

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/broker"
)

var (
	errUnread   = errors.New("it has parked keys that this member was not allowed to read when it took its claim; restart the member")
	errReplaced = errors.New("it has been deleted and made again")
)

// reopen opens the log after the claim's work has begun. Whatever an old owner has appended since
// the index was read was never relied on, so the Store's own index takes its place.
func (s *Store) reopen(ctx context.Context, r *Result) error {
	if err := s.Log.Prepare(ctx); err != nil {
		return err
	}
	c, err := follow(ctx, s.Log, s.unread)
	if err != nil {
		return err
	}
	if s.unread && len(c.index.keys) > 0 {
		return errUnread
	}
	s.unread = false
	c.index = nil
	isSameLog := c.epochs[s.index.head.epoch] || slices.ContainsFunc(s.tried, func(epoch uint64) bool { return c.epochs[epoch] })
	if s.replaced || len(s.index.keys) > 0 && !isSameLog {
		for run, old := range s.index.keys {
			s.index.keys[run] = slot{old.key, 0}
		}
		s.scanner.rewind()
		s.replaced = true
	}
	if err := s.open(ctx, c); err != nil {
		return err
	}
	r.Replaced = s.replaced && len(s.index.keys) > 0
	s.replaced = false
	return nil
}

// open appends an opening after the end of c, until one counts.
func (s *Store) open(ctx context.Context, c *chain) error {
	x := s.index
	for {
		if len(x.keys) > 0 {
			x.writers[x.head.epoch] = x.head.seq
		}
		r := &record{
			header: header{kind: opening, stamp: stamp{newEpoch(c.head.epoch), 1}, previous: c.head, base: c.base, totals: x.totals()},
			body:   x.snapshotBody(s.snapshotSize),
		}
		s.tried = append(s.tried, r.epoch)
		s.lastPosition = -1
		if err := s.append(ctx, r); err != nil {
			return err
		}
		c.own = r.stamp
		if err := c.readUntil(ctx, func() bool { return c.own == stamp{} }); err != nil {
			return err
		}
		if err := c.problem(); err != nil {
			return err
		}
		if c.head != r.stamp {
			continue
		}
		r.position = c.base.position
		s.tried = nil
		s.writable = true
		s.retention = s.Log.Retention(ctx)
		return s.adopt(ctx, r)
	}
}

// newEpoch returns an epoch above last. The clock keeps it above those of a log that has been deleted, and
// the random part keeps two writers apart.
func newEpoch(last uint64) uint64 {
	const randomBits = 20
	return max(last>>randomBits+1, uint64(time.Now().UnixMilli()))<<randomBits | rand.Uint64N(1<<randomBits)
}

// append stores a record, and sets its position. After an error the log is closed.
func (s *Store) append(ctx context.Context, r *record) (err error) {
	defer func() {
		if err != nil {
			s.close()
		}
	}()
	first := true
	for data := range r.parts {
		position, err := s.appendPart(ctx, data)
		if err != nil {
			return err
		}
		if position <= s.lastPosition {
			s.replaced = true
			return errReplaced
		}
		s.lastPosition = position
		if first {
			r.position = position
			first = false
		}
	}
	return s.Confirmed(ctx)
}

// appendTries is how often one part is sent. A part that is stored twice does no harm, while a failure costs a new opening.
const appendTries = 3

// appendPart stores one of the broker's records.
func (s *Store) appendPart(ctx context.Context, data []byte) (position int64, err error) {
	for range appendTries {
		if err := s.Confirmed(ctx); err != nil {
			return 0, err
		}
		position, err = s.Log.Append(ctx, data)
		if err == nil || errors.Is(err, broker.ErrDenied) || errors.Is(err, broker.ErrNoDestination) {
			break
		}
	}
	return position, err
}

// nextHeader returns the header of the open log's next record.
func (s *Store) nextHeader(k kind, totals Count) header {
	head := s.index.head
	return header{kind: k, stamp: stamp{head.epoch, head.seq + 1}, base: s.base, totals: totals}
}

// scratch has writers whose memory is used again. The garbage of a quick copy would otherwise swell the heap.
var scratch = sync.Pool{New: func() any { return new(writer) }}

// pack returns the messages of a change, in the memory of a writer.
func (s *Store) pack(copies []Copy, into *writer) []byte {
	var one writer
	into.data = into.data[:0]
	for _, c := range copies {
		one.data = one.data[:0]
		s.Codec.encode(&one, c.Message)
		into.packed(packed{run: c.Run, number: c.Number, lap: c.Lap, fingerprint: Fingerprint(c.Message, c.Lap), payload: one.data})
	}
	return into.data
}

// appendChange stores keys and messages, and brings the index up to date.
func (s *Store) appendChange(ctx context.Context, keys []*Key, messages []byte) error {
	x := s.index
	if len(x.keys) == 0 {
		x.since = time.Now().UnixMilli()
	}
	cursors := make([]int64, len(keys))
	section := scratch.Get().(*writer)
	defer scratch.Put(section)
	section.beginSection()
	section.numbers(x.since, int64(len(keys)))
	for i, k := range keys {
		cursors[i] = s.scanner.cursorOf(k)
		section.key(k, cursors[i])
	}
	r := &record{header: s.nextHeader(change, x.totalsWith(keys)), body: section.endSection(messages)}
	if err := s.append(ctx, r); err != nil {
		return err
	}

	for i, k := range keys {
		if cursors[i] == inThisRecord {
			cursors[i] = r.position
		}
		x.put(k, cursors[i])
		s.scanner.saved(k)
	}
	x.addChange(r, messages)
	s.unsnapped += len(r.body) + recordOverhead
	return nil
}

// appendSnapshot stores the index.
func (s *Store) appendSnapshot(ctx context.Context) error {
	r := &record{header: s.nextHeader(snapshot, s.index.totals()), body: s.index.snapshotBody(s.snapshotSize)}
	if err := s.append(ctx, r); err != nil {
		return err
	}
	return s.adopt(ctx, r)
}

// adopt makes a stored snapshot the base. It appends an empty change that points to it, and then trims what no reader needs.
func (s *Store) adopt(ctx context.Context, r *record) error {
	s.index.head = r.stamp
	s.index.size += int64(len(r.body))
	s.base = pointer{r.stamp, r.position}
	s.snapshotSize = len(r.body)
	s.unsnapped = 0
	if err := s.appendChange(ctx, nil, nil); err != nil {
		return err
	}
	// A log that cannot be trimmed only takes more space.
	err := s.Log.Trim(ctx, min(s.base.position, s.index.oldestCursor()))
	s.noTrim = errors.Is(err, errors.ErrUnsupported) || errors.Is(err, broker.ErrDenied)
	return nil
}

// tidy keeps the log short, and quick to load. changed says that keys have just been stored.
func (s *Store) tidy(ctx context.Context, changed bool) error {
	x := s.index
	switch {
	case len(x.keys) == 0 && changed:
		return s.tidyEmpty(ctx)
	case s.unsnapped > max(s.Limits.SnapshotAfter, 4*s.snapshotSize):
		return s.appendSnapshot(ctx)
	case s.compaction != nil || s.needsCompaction():
		return s.compact(ctx)
	}
	return nil
}

// tidyEmpty frees the space of a log whose last key has gone.
func (s *Store) tidyEmpty(ctx context.Context) error {
	x := s.index
	s.compaction = nil
	s.scanner.rewind()
	clear(x.writers)
	x.recent = nil
	if !s.noTrim {
		x.restart(0)
	}
	if err := s.appendSnapshot(ctx); err != nil {
		return err
	}
	log, droppable := s.Log.(broker.DroppableLog)
	if !droppable || s.noDrop || x.size < s.Limits.DropAfter {
		return nil
	}
	s.close()
	s.noDrop = log.Drop(ctx) != nil
	if !s.noDrop {
		x.restart(0)
	}
	return nil
}
