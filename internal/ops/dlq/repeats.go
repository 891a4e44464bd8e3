package dlq

import (
	"crypto/sha256"
	"encoding/binary"
	"hash/maphash"
	"slices"
	"strings"

	"github.com/weir/weir/broker"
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

func (l *Letter) messageHash() uint64 { return maphash.String(hashSeed, l.fingerprint()) }

// fingerprint is the same for two letters only if they are of one message. A listing and a replay both go by it.
//
// On a log those have the same place, id, time and content. An id alone proves nothing: a producer may give two
// messages one id, and a log may use an offset twice. A queue gives a message no place, and a producer may send two
// that are alike in all the rest. So there only the copies of one letter have the same fingerprint.
func (l *Letter) fingerprint() string {
	place := binary.AppendVarint(binary.AppendVarint(nil, int64(l.Partition)), l.Offset)
	if !l.isOnLog || l.MessageID == "" {
		place = binary.AppendVarint(binary.AppendVarint(place, l.stored.Offset), l.FailedAt.UnixNano())
	}
	parts := [][]byte{place, []byte(l.Topic), []byte(l.timeHeader), l.stored.Key, l.stored.Value}
	byName := func(a, b broker.Header) int { return strings.Compare(a.Name, b.Name) }
	for _, h := range slices.SortedStableFunc(slices.Values(l.stored.Headers), byName) {
		if !slices.Contains(deadLetterHeaders, h.Name) {
			parts = append(parts, []byte(h.Name), h.Value)
		}
	}
	sum := sha256.New()
	for _, part := range parts {
		sum.Write(binary.AppendUvarint(nil, uint64(len(part))))
		sum.Write(part)
	}
	return l.MessageID + string(sum.Sum(nil))
}
