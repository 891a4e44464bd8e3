package parking

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/weir/weir/broker"
)

var errNotFound = errors.New("it is not in the log, which may have been deleted, trimmed or damaged")

// A Want asks for a key's messages from From up to, but not including, Through. It replaces
// the key's last Want, so one that asks for none cancels that.
type Want struct {
	Run           uint64
	From, Through int64

	// Body, unless it is nil, replaces that of message Head.
	Head int64
	Body []byte
}

// A Gap says that a wanted message cannot be read. It ends the Want.
type Gap struct {
	Run uint64

	// From is the message's number, and Through that of the next one that may be there.
	From, Through int64
	Cause         error
}

// A scanner finds wanted messages. Keys that are at the same position share one scan, so releasing
// all keys reads the log about once, and releasing one key reads it from that key's first message to its last.
type scanner struct {
	log   broker.ParkingLog
	index *index
	codec Codec
	cache *Cache

	wants map[uint64]*wanted
	scans []*scan // by position

	// seen has, for the keys that are being read, where their unfinished messages were found.
	seen map[uint64][]sighting

	// Steps alternate. One serves the first scan, which so catches up with the others and joins them. The
	// next serves the scan at or after sweep, which goes round, so that none is starved.
	sweeping bool
	sweep    int64
}

// A wanted is a Want that is not yet met. Its From rises with each message that is found.
type wanted struct {
	Want
	scan *scan

	// These are for a Gap, in case the scan reaches the log's end.
	nextSeen int64
	cause    error
}

// A scan is the keys whose next messages are all at or after one position.
type scan struct {
	position int64
	wants    map[uint64]*wanted
}

// A sighting is the first message of a key that was taken from the change at a position.
type sighting struct{ number, position int64 }

func newScanner(log broker.ParkingLog, x *index, codec Codec, cache *Cache) *scanner {
	return &scanner{log: log, index: x, codec: codec, cache: cache, wants: map[uint64]*wanted{}, seen: map[uint64][]sighting{}}
}

// want puts a Want into force.
func (s *scanner) want(w Want) {
	old := s.wants[w.Run]
	if old != nil && old.From == w.From && w.From < w.Through {
		old.Want = w
		return
	}
	if old != nil {
		s.drop(old)
	}
	at, isParked := s.index.keys[w.Run]
	if w.From >= w.Through || !isParked {
		return
	}
	position := s.positionOf(w.Run, w.From)
	i, found := s.scanAt(position)
	if !found {
		s.scans = slices.Insert(s.scans, i, &scan{position, map[uint64]*wanted{}})
	}
	fresh := &wanted{Want: w, scan: s.scans[i], nextSeen: at.key.End, cause: errNotFound}
	fresh.scan.wants[w.Run] = fresh
	s.wants[w.Run] = fresh
}

// scanAt returns the index of the first scan at or after a position.
func (s *scanner) scanAt(position int64) (i int, found bool) {
	return slices.BinarySearchFunc(s.scans, position, func(sc *scan, position int64) int { return cmp.Compare(sc.position, position) })
}

// drop ends a Want. A scan that is left empty goes when its turn comes.
func (s *scanner) drop(w *wanted) {
	delete(w.scan.wants, w.Run)
	delete(s.wants, w.Run)
}

// positionOf returns the latest known position at or before a parked key's message.
func (s *scanner) positionOf(run uint64, number int64) int64 {
	position := s.index.keys[run].cursor
	for _, at := range s.seen[run] {
		if at.number <= number {
			position = max(position, at.position)
		}
	}
	return position
}

// cursorOf returns the cursor to store with a new state of a key.
func (s *scanner) cursorOf(k *Key) int64 {
	if _, isParked := s.index.keys[k.Run]; !isParked {
		return inThisRecord
	}
	return s.positionOf(k.Run, k.Progress.Position)
}

// saved forgets the sightings that a key's stored state makes needless.
func (s *scanner) saved(k *Key) {
	left := slices.DeleteFunc(s.seen[k.Run], func(at sighting) bool { return at.number <= k.Progress.Position })
	if len(left) == 0 || k.State != Flowing {
		delete(s.seen, k.Run)
	} else {
		s.seen[k.Run] = left
	}
	if w := s.wants[k.Run]; w != nil && k.Unfinished() == 0 {
		s.drop(w)
	}
}

// sight records where a key's message is.
func (s *scanner) sight(run uint64, at sighting) {
	parked := s.index.keys[run]
	seen := s.seen[run]
	switch {
	case at.number <= parked.key.Progress.Position:
		s.index.keys[run] = slot{parked.key, max(parked.cursor, at.position)}
	case len(seen) == 0 || seen[len(seen)-1].position < at.position:
		s.seen[run] = append(seen, at)
	}
}

// rewind starts all Wants again from their keys' cursors, after those have been moved.
func (s *scanner) rewind() {
	wants := s.wants
	s.wants = map[uint64]*wanted{}
	s.seen = map[uint64][]sighting{}
	s.scans = nil
	s.cache.forget(s)
	for _, w := range wants {
		s.want(w.Want)
	}
}

// pick returns the index of the scan whose turn it is, or false if nothing is wanted.
func (s *scanner) pick() (i int, ok bool) {
	s.scans = slices.DeleteFunc(s.scans, func(sc *scan) bool { return len(sc.wants) == 0 })
	s.sweeping = !s.sweeping
	if s.sweeping {
		i, _ = s.scanAt(s.sweep)
	}
	if i == len(s.scans) {
		i = 0
	}
	return i, len(s.scans) > 0
}

// step takes one scan through one stretch of the log, or until it has found as much as there is room for.
func (s *scanner) step(ctx context.Context, maxMessages, maxBytes int) (found []Copy, gaps []Gap, err error) {
	i, ok := s.pick()
	if !ok {
		return nil, nil, nil
	}
	from := s.scans[i].position
	read := s.cache.find(s, from)
	if read == nil {
		if read, err = readChanges(ctx, s.log, s.index, from); err != nil {
			return nil, nil, err
		}
		if read.next == from {
			return nil, s.giveUp(i), nil
		}
		s.cache.add(s, read)
	}

	h := harvest{messages: maxMessages, bytes: maxBytes}
	next := read.next
	for _, c := range read.changes {
		if c.position < from {
			continue
		}
		s.move(i, c.position)
		if whole := s.collect(s.scans[i], c, &h); !whole {
			next = c.position
			break
		}
	}
	s.move(i, next)
	if s.sweeping {
		s.sweep = next
	}
	if len(s.wants) == 0 {
		s.scans = nil
	}
	return h.found, nil, nil
}

// move takes scan i on to a position, and joins to it the scans that it passes.
func (s *scanner) move(i int, position int64) {
	joined := s.scans[i]
	end := i + 1
	for ; end < len(s.scans) && s.scans[end].position <= position; end++ {
		smaller := s.scans[end]
		if len(smaller.wants) > len(joined.wants) {
			smaller, joined = joined, smaller
		}
		for run, w := range smaller.wants {
			w.scan = joined
			joined.wants[run] = w
		}
	}
	joined.position = position
	s.scans = slices.Replace(s.scans, i, end, joined)
}

// A harvest is what a step has found, and the room that it has left.
type harvest struct {
	found           []Copy
	messages, bytes int

	slab  []broker.Message // has the latest messages, which are allocated many at a time
	topic string           // of the last one
}

const slabMessages = 64

// keep returns a message's place in the harvest's memory.
func (h *harvest) keep(m broker.Message) *broker.Message {
	if len(h.slab) == cap(h.slab) {
		h.slab = make([]broker.Message, 0, min(slabMessages, len(h.found)+1))
	}
	h.slab = append(h.slab, m)
	h.topic = m.Topic
	return &h.slab[len(h.slab)-1]
}

// collect takes from a change the messages that a scan wants. It returns false if it runs out of room.
func (s *scanner) collect(sc *scan, c changeAt, h *harvest) (whole bool) {
	for p := range unpack(c.messages) {
		w := sc.wants[p.run]
		switch {
		case w == nil || p.number < w.From:
			continue
		case p.number > w.From:
			w.nextSeen = min(w.nextSeen, p.number)
			continue
		case h.messages <= 0 || h.bytes <= 0:
			return false
		}
		decoded, err := s.codec.decode(p, h.topic)
		if err != nil {
			w.cause = err // a compaction may have left a good copy further on
			continue
		}
		m := h.keep(decoded)
		var original *broker.Message
		if w.Body != nil && p.number == w.Head {
			original = new(m.Clone())
			Edit(m, w.Body)
		}
		s.sight(p.run, sighting{p.number, c.position})
		h.found = append(h.found, Copy{p.run, p.number, p.lap, m, original})
		h.messages--
		h.bytes -= m.Size()
		w.From++
		if w.From == w.Through {
			s.drop(w)
		}
	}
	return true
}

// giveUp ends the Wants of scan i, which has reached the log's end.
func (s *scanner) giveUp(i int) (gaps []Gap) {
	for _, run := range slices.Sorted(maps.Keys(s.scans[i].wants)) {
		w := s.wants[run]
		gaps = append(gaps, Gap{Run: run, From: w.From, Through: max(w.nextSeen, w.From+1), Cause: w.cause})
		s.drop(w)
	}
	s.scans = slices.Delete(s.scans, i, i+1)
	return gaps
}
