package member

import (
	"slices"

	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/base/mask"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/base/plain"
)

// keptRepairs is how many of its last repairs a member reports.
const keptRepairs = 10

// maxRefusal is the most characters of a RepairResult's Refusal.
const maxRefusal = 300

// A RepairResult says what a member has done for a fleet.Repair.
type RepairResult struct {
	Seq      int64 `json:"seq"` // of the command
	Keys     int   `json:"keys"`
	Messages int64 `json:"messages"`

	// Refusal says why it has not taken a corrected body.
	Refusal string `json:"refusal,omitempty"`
}

// partIn returns the part of a repair that is for the member with this id, or nil. r may be nil.
func partIn(r *fleet.Repair, id string) *fleet.RepairMember {
	if r == nil {
		return nil
	}
	i := slices.IndexFunc(r.Members, func(m fleet.RepairMember) bool { return m.ID == id })
	if i < 0 {
		return nil
	}
	return &r.Members[i]
}

// repair has the engine carry out a command's repair, if it has one for this member, and reports the result at once.
func (m *Member) repair(c *fleet.Command) {
	part := partIn(c.Repair, m.id)
	if part == nil || m.cfg.Repair == nil {
		return
	}
	keys, messages, refusal := m.cfg.Repair(c.Repair, part)
	result := RepairResult{Seq: c.Seq, Keys: keys, Messages: messages}
	if refusal != nil {
		result.Refusal = mask.Secrets(plain.Cut(refusal.Error(), maxRefusal))
	}
	if keys > 0 {
		m.log.Info("repairing keys that wait, by command", "action", c.Repair.Action, "keys", keys, "messages", messages, "edited", c.Repair.Body != nil)
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	old := max(0, len(m.repairs)+1-keptRepairs)
	m.repairs = append(m.repairs[old:], result)
	pause.Nudge(m.beatNow)
}

// lastRepairs returns Report.Repairs.
func (m *Member) lastRepairs() []RepairResult {
	m.mu.Lock()
	defer m.mu.Unlock()
	return append([]RepairResult{}, m.repairs...)
}
