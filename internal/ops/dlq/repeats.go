package dlq

import (
	"encoding/binary"
	"hash/maphash"
	"slices"
)

// A messageSet tells whether a dead letter repeats another of the same message, as a crash can cause.
// It keeps sorted hashes, which take about 9 bytes each, far less than in a map. Its zero value is empty.
type messageSet struct {
	hashes map[uint64][]uint64 // by their remainder after dividing by buckets
}

const buckets = 4096

var hashSeed = maphash.MakeSeed()

// add puts a letter's message into the set, and reports whether it was there already.
func (s *messageSet) add(l *Letter) (isRepeat bool) {
	if !l.fromWeir { // Nothing says which message it is of.
		return false
	}
	hash := l.messageHash()
	bucket := s.hashes[hash%buckets]
	at, found := slices.BinarySearch(bucket, hash)
	if found {
		return true
	}
	if s.hashes == nil {
		s.hashes = map[uint64][]uint64{}
	}
	if len(bucket) == cap(bucket) { // Insert would double it.
		bucket = append(make([]uint64, 0, len(bucket)+len(bucket)/8+1), bucket...)
	}
	s.hashes[hash%buckets] = slices.Insert(bucket, at, hash)
	return false
}

// has reports whether a letter's message is in the set.
func (s *messageSet) has(l *Letter) bool {
	if len(s.hashes) == 0 || !l.fromWeir {
		return false
	}
	hash := l.messageHash()
	_, found := slices.BinarySearch(s.hashes[hash%buckets], hash)
	return found
}

// messageHash is the same for the letters of one message: they have its place, id, time and content.
// Messages with neither an offset nor an id may look alike, so of those only copies of one letter have the same.
func (l *Letter) messageHash() uint64 {
	id := l.MessageID
	if id == "" && l.Offset < 0 {
		id = l.ensureID()
	}
	var h maphash.Hash
	h.SetSeed(hashSeed)
	place := binary.AppendVarint(binary.AppendVarint(nil, int64(l.Partition)), l.Offset)
	for _, part := range []string{string(place), l.Topic, id, l.timeHeader, contentDigest(l.stored.Key, l.stored)} {
		_, _ = h.WriteString(part) // a Hash takes all
		_ = h.WriteByte(0)
	}
	return h.Sum64()
}
