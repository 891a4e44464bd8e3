package sched

import (
	"encoding/binary"
	"hash/crc32"
	"math"
)

// docs/reference/formats.md describes a marker's bytes.
const (
	markerVersion = 1
	markerHead    = 9 // version, flags, owner, crashes, budget, the count of running messages

	flagClosed    = 1
	flagAlone     = 2
	flagSucceeded = 4
	flagUnproven  = 8
	flagParked    = 16
	flagCopying   = 32
	flagConvicted = 0x80
)

// A marker is what the broker keeps for a claim, so that the next owner can tell a crash from a clean end.
type marker struct {
	owner     uint32 // the number of the claim that wrote it
	closed    bool   // its owner let go in good order
	alone     bool   // the running messages were all that ran in the process
	succeeded bool   // some message has succeeded since the first of these crashes
	unproven  bool   // see evidence
	parked    bool   // the claim has parked keys
	copying   bool   // some messages may be in the parking log, and are not settled
	crashes   int    // in a row, before this owner
	budget    int
	running   []uint32 // the fingerprints of the messages that were running, during a quarantine
	suspects  []suspect
}

// A suspect is a message that was running at a crash.
type suspect struct {
	fingerprint uint32
	strikes     int // crashes while it ran alone
	convicted   bool
}

func flag(set bool, bit byte) byte {
	if set {
		return bit
	}
	return 0
}

func (m *marker) encode() []byte {
	flags := flag(m.closed, flagClosed) | flag(m.alone, flagAlone) | flag(m.succeeded, flagSucceeded) | flag(m.unproven, flagUnproven) |
		flag(m.parked, flagParked) | flag(m.copying, flagCopying)
	b := []byte{markerVersion, flags}
	b = binary.BigEndian.AppendUint32(b, m.owner)
	b = append(b, byte(min(m.crashes, math.MaxUint8)), byte(m.budget), byte(len(m.running)))
	for _, fingerprint := range m.running {
		b = binary.BigEndian.AppendUint32(b, fingerprint)
	}
	for _, s := range m.suspects {
		b = append(binary.BigEndian.AppendUint32(b, s.fingerprint), byte(s.strikes)|flag(s.convicted, flagConvicted))
	}
	return binary.BigEndian.AppendUint32(b, crc32.ChecksumIEEE(b))
}

// decodeMarker reads a marker. It returns false for one that is missing, damaged or of another
// version, which then counts as no marker.
func decodeMarker(b []byte) (marker, bool) {
	body := len(b) - crc32.Size
	if body < markerHead || b[0] != markerVersion || crc32.ChecksumIEEE(b[:body]) != binary.BigEndian.Uint32(b[body:]) {
		return marker{}, false
	}
	m := marker{
		closed: b[1]&flagClosed != 0, alone: b[1]&flagAlone != 0, owner: binary.BigEndian.Uint32(b[2:]),
		succeeded: b[1]&flagSucceeded != 0, unproven: b[1]&flagUnproven != 0, parked: b[1]&flagParked != 0,
		copying: b[1]&flagCopying != 0, crashes: int(b[6]), budget: int(b[7]),
	}
	running := int(b[8])
	rest := b[markerHead:body]
	suspectBytes := len(rest) - 4*running
	if running > maxFingerprints || suspectBytes < 0 || suspectBytes%5 != 0 || suspectBytes/5 > maxFingerprints || m.budget > FullBudget {
		return marker{}, false
	}
	for range running {
		m.running = append(m.running, binary.BigEndian.Uint32(rest))
		rest = rest[4:]
	}
	for ; len(rest) > 0; rest = rest[5:] {
		m.suspects = append(m.suspects, suspect{binary.BigEndian.Uint32(rest), int(rest[4] &^ flagConvicted), rest[4]&flagConvicted != 0})
	}
	return m, true
}
