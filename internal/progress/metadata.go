package progress

import (
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"math"
	"sort"
	"strings"
)

// prefix marks metadata as weir's, and gives its version. docs/reference/formats.md
// describes the format.
const prefix = "weir1:"

// Metadata is what is stored beside a committed offset.
type Metadata struct {
	Snapshot

	// TopicID tells this log from an earlier one of the same name.
	TopicID uint64

	// Epoch is the highest leader epoch of the records that Snapshot speaks of,
	// or -1. With it the broker can tell whether the log was truncated since.
	Epoch int32

	// Marker is the claim's marker for crash quarantine, or nil.
	Marker []byte
}

// headerSize bounds the bytes of everything but the list.
const headerSize = 64

// SizeBeside returns how much of size is left for the rest, beside a marker.
func SizeBeside(marker []byte, size int) int {
	return size - base64.RawStdEncoding.EncodedLen(len(marker)+2)
}

// listBits returns how many bits the list may have, in metadata of size bytes.
func listBits(size int) int64 {
	return int64(base64.RawStdEncoding.DecodedLen(size-len(prefix))-headerSize) * 8
}

// Encode returns m as at most size bytes of ASCII. If it does not fit, the
// highest offsets are left out, which costs repeats and never a loss.
func (m Metadata) Encode(size int) string {
	room := listBits(SizeBeside(m.Marker, size))
	if room < 0 {
		return ""
	}
	p := planFor(m.Position, m.Unfinished)
	if p.bits > room {
		n := sort.Search(len(m.Unfinished), func(i int) bool { return planFor(m.Position, m.Unfinished[:i+1]).bits > room })
		m.Snapshot = m.CutAt(m.Unfinished[n])
		p = planFor(m.Position, m.Unfinished)
	}

	sparse, dense := m.Unfinished[:p.sparse], m.Unfinished[p.sparse:]
	denseFrom := m.Through
	if len(dense) > 0 {
		denseFrom = dense[0]
	}
	var list bitString
	list.putGaps(m.Position, sparse, p.shift)
	list.putGaps(denseFrom, dense, 0)

	b := binary.BigEndian.AppendUint64(nil, m.TopicID)
	for _, n := range []int64{
		m.Position, m.Through - m.Position, int64(m.Epoch) + 1,
		int64(p.sparse), int64(p.shift), m.Through - denseFrom, int64(len(m.Marker)),
	} {
		b = binary.AppendUvarint(b, uint64(n))
	}
	b = append(append(b, m.Marker...), list.bytes...)
	b = binary.BigEndian.AppendUint32(b, crc32.ChecksumIEEE(b))
	return prefix + base64.RawStdEncoding.EncodeToString(b)
}

// Decode reads the metadata of a commit at position, in the topic with this id.
// It returns false for any that is foreign, damaged, of another version, or of
// another position or topic id.
func Decode(text string, position int64, topicID uint64) (Metadata, bool) {
	encoded, ours := strings.CutPrefix(text, prefix)
	b, err := base64.RawStdEncoding.DecodeString(encoded)
	if !ours || err != nil || len(b) < 8+crc32.Size {
		return Metadata{}, false
	}
	b, sum := b[:len(b)-crc32.Size], b[len(b)-crc32.Size:]
	if crc32.ChecksumIEEE(b) != binary.BigEndian.Uint32(sum) || binary.BigEndian.Uint64(b) != topicID {
		return Metadata{}, false
	}
	return decodeFields(b[8:], position, topicID)
}

// decodeFields decodes what lies between the topic id and the checksum.
func decodeFields(b []byte, position int64, topicID uint64) (Metadata, bool) {
	var at, span, epoch, sparse, shift, denseSpan, marker int64
	for _, field := range []*int64{&at, &span, &epoch, &sparse, &shift, &denseSpan, &marker} {
		n, size := binary.Uvarint(b)
		if size <= 0 || n > math.MaxInt64/2 {
			return Metadata{}, false
		}
		*field = int64(n)
		b = b[size:]
	}
	if at != position || epoch > math.MaxInt32 || shift > maxShift || denseSpan > span || marker > int64(len(b)) {
		return Metadata{}, false
	}

	m := Metadata{Snapshot: Snapshot{Position: at, Through: at + span}, TopicID: topicID, Epoch: int32(epoch - 1)}
	if marker > 0 {
		m.Marker = b[:marker:marker]
	}
	list := bitString{bytes: b[marker:]}
	denseFrom := m.Through - denseSpan
	offsets, ok := list.takeGaps(nil, sparse, at, denseFrom, int(shift))
	if !ok || int64(len(offsets)) != sparse {
		return Metadata{}, false
	}
	m.Unfinished, ok = list.takeGaps(offsets, math.MaxInt64, denseFrom, m.Through, 0)
	if !ok {
		return Metadata{}, false
	}
	return m, true
}
