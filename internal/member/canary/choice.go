package canary

import (
	"crypto/sha256"
	"encoding/binary"
	"strings"

	"github.com/weir/weir/broker"
)

// A Choice says which messages go to the canary. The zero value takes none.
type Choice struct {
	Percent float64
	Header  string // NAME, or NAME=VALUE
}

// Takes reports whether m goes to the canary. It goes by a hash of the key, so it gives the same
// answer on every member, and a key that it takes it also takes at any higher percentage.
func (c Choice) Takes(m *broker.Message) bool {
	if name, want, exact := strings.Cut(c.Header, "="); name != "" {
		if value, ok := m.Header(name); ok && (!exact || string(value) == want) {
			return true
		}
	}
	if c.Percent == 0 {
		return false
	}
	name := m.Key
	if len(name) == 0 {
		name = []byte(m.ID)
	}
	if len(name) == 0 {
		name = m.Value
	}
	sum := sha256.Sum256(name)
	return float64(binary.BigEndian.Uint32(sum[:])) < c.Percent/100*(1<<32)
}
