package sched

import (
	"encoding/binary"
	"hash/crc32"
	"math"
)

// docs/reference/formats.md describes a marker's bytes.
const (
	markerVersion = 1
	markerHead    = 9 // version, flags, holder, crashes, budget, the wave's length

	flagClosed    = 1
	flagAlone     = 2
	flagSucceeded = 4
	flagUnproven  = 8
	flagConvicted = 0x80
)

type marker struct {
	holder    uint32
	closed    bool // its holder let go in good order
	alone     bool // the wave was all that ran in the process
	succeeded bool // some message has, since the first of these crashes
	unproven  bool // see evidence
	crashes   int  // in a row, before this holder
	budget    int
	wave      []uint32
	suspects  []suspect
}

type suspect struct {
	name      uint32
	strikes   int // deaths alone
	convicted bool
}

func flag(set bool, bit byte) byte {
	if set {
		return bit
	}
	return 0
}

func (m *marker) encode() []byte {
	flags := flag(m.closed, flagClosed) | flag(m.alone, flagAlone) | flag(m.succeeded, flagSucceeded) | flag(m.unproven, flagUnproven)
	b := []byte{markerVersion, flags}
	b = binary.BigEndian.AppendUint32(b, m.holder)
	b = append(b, byte(min(m.crashes, math.MaxUint8)), byte(m.budget), byte(len(m.wave)))
	for _, name := range m.wave {
		b = binary.BigEndian.AppendUint32(b, name)
	}
	for _, s := range m.suspects {
		b = append(binary.BigEndian.AppendUint32(b, s.name), byte(s.strikes)|flag(s.convicted, flagConvicted))
	}
	return binary.BigEndian.AppendUint32(b, crc32.ChecksumIEEE(b))
}

// decodeMarker returns false for one that is missing, damaged or of another
// version, which then counts as no marker.
func decodeMarker(b []byte) (marker, bool) {
	body := len(b) - crc32.Size
	if body < markerHead || b[0] != markerVersion || crc32.ChecksumIEEE(b[:body]) != binary.BigEndian.Uint32(b[body:]) {
		return marker{}, false
	}
	m := marker{
		closed: b[1]&flagClosed != 0, alone: b[1]&flagAlone != 0, holder: binary.BigEndian.Uint32(b[2:]),
		succeeded: b[1]&flagSucceeded != 0, unproven: b[1]&flagUnproven != 0,
		crashes: int(b[6]), budget: int(b[7]),
	}
	names, rest := int(b[8]), b[markerHead:body]
	if left := len(rest) - 4*names; names > maxNames || left < 0 || left%5 != 0 || left/5 > maxNames || m.budget > fullBudget {
		return marker{}, false
	}
	for ; names > 0; names, rest = names-1, rest[4:] {
		m.wave = append(m.wave, binary.BigEndian.Uint32(rest))
	}
	for ; len(rest) > 0; rest = rest[5:] {
		m.suspects = append(m.suspects, suspect{binary.BigEndian.Uint32(rest), int(rest[4] &^ flagConvicted), rest[4]&flagConvicted != 0})
	}
	return m, true
}
