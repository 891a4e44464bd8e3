package parking

import (
	"context"
	"time"
)

// A compaction copies the unfinished messages to the end of the log, one read at a time between the claim's other
// work. One key that waits for long would otherwise keep all that was parked after it, or outlast the broker's retention.
//
// A copy has the number of its original, so a scan takes whichever it meets first. The
// cursors move to the copies only at the end, when each key has been copied whole.
type compaction struct {
	began    int64 // in Unix milliseconds
	position int64
	keys     map[uint64]copied
}

// copied says how far a key has been copied, and where its first copy is.
type copied struct{ next, cursor int64 }

// needsCompaction reports whether most of the log is not needed, or its oldest message nears the broker's retention.
func (s *Store) needsCompaction() bool {
	x := s.index
	if len(x.keys) == 0 {
		return false
	}
	if s.retention > 0 && time.Since(time.UnixMilli(x.since)) > s.retention/3 {
		return true
	}
	needed := x.messages*(x.bytesOfCopies/max(1, x.copies)) + int64(s.snapshotSize)
	isWasteful := x.size > s.Limits.CompactAfter+4*needed || s.isFull() && x.size > 2*needed
	return isWasteful && !s.noTrim && x.copies > 0
}

// readsPerCall lets a compaction gain on the log's end, which moves by each Call's change and by the compaction's own copies.
const readsPerCall = 4

// compact takes a compaction some way further, and starts one if there is none.
func (s *Store) compact(ctx context.Context) error {
	if s.compaction == nil {
		s.compaction = &compaction{began: time.Now().UnixMilli(), position: s.index.oldestCursor(), keys: map[uint64]copied{}}
	}
	c := s.compaction
	for range readsPerCall {
		read, err := readChanges(ctx, s.Log, s.index, c.position)
		if err != nil {
			return err
		}
		atEnd := read.last == s.index.head || read.next == c.position
		c.position = read.next
		if messages := s.neededOf(read); len(messages) > 0 {
			if err := s.appendChange(ctx, nil, messages); err != nil {
				return err
			}
		}
		if atEnd {
			return s.finishCompaction(ctx)
		}
	}
	return nil
}

// neededOf returns the messages of a stretch that are the next to copy of their keys, and counts them as copied.
func (s *Store) neededOf(read *stretch) []byte {
	c := s.compaction
	var messages writer
	for _, r := range read.changes {
		for p := range unpack(r.messages) {
			at, isParked := s.index.keys[p.run]
			if !isParked || !p.isIntact() {
				continue
			}
			done, begun := c.keys[p.run]
			if p.number != max(done.next, at.key.Progress.Position) {
				continue
			}
			if !begun {
				done.cursor = s.lastPosition + 1
			}
			done.next = p.number + 1
			c.keys[p.run] = done
			p.fingerprint = 0
			messages.packed(p)
		}
	}
	return messages.data
}

// finishCompaction moves the cursors. A key with a message that was not found keeps its old one.
func (s *Store) finishCompaction(ctx context.Context) error {
	x, c := s.index, s.compaction
	s.compaction = nil
	complete := true
	for run, at := range x.keys {
		if done := c.keys[run]; done.next == at.key.End {
			x.keys[run] = slot{at.key, done.cursor}
		} else {
			complete = false
		}
	}
	if complete {
		clear(x.writers)
	}
	// The copies count from here on, as if they had just been parked.
	meanSize := x.bytesOfCopies / max(1, x.copies)
	x.restart(c.began)
	x.copies = x.messages
	x.bytesOfCopies = x.messages * meanSize
	x.size = x.bytesOfCopies
	s.scanner.rewind()
	return s.appendSnapshot(ctx)
}
