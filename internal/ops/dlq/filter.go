package dlq

import (
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/internal/base/errtext"
	"github.com/weir/weir/internal/base/spell"
)

// A Filter selects the dead letters that match all of its fields. Its zero value selects every letter.
type Filter struct {
	IDs          []string  // ids, or their first digits; each also selects the later letters of its message
	Key          *string   // as package spell writes it; nil matches any key, and "" only a letter with none
	KeyPart      string    // as spell.Contains takes it
	Reason       string    // in any letter case
	Error        string    // a part of the error or of its pattern, in any letter case
	Pattern      string    // the whole Pattern of an ErrorGroup
	Version      string    // the failing member's --app-version, or spell.None
	Replayed     bool      // it was replayed, and has failed again
	ReplayID     string    // likewise, after the replay that had this in its Result
	Since, Until time.Time // when it failed, both inclusive

	// except, if set, leaves out some of the letters that match the rest.
	except func(*Letter) bool
}

// A matcher applies a Filter during one scan.
type matcher struct {
	Filter
	key    spell.Name
	picked messageSet // by IDs
}

func newMatcher(f Filter) (m *matcher, err error) {
	m = &matcher{Filter: f}
	if f.Key != nil {
		m.key, err = spell.Parse(*f.Key)
	}
	return m, err
}

func (m *matcher) needsKey() bool { return m.Key != nil || m.KeyPart != "" }

func (m *matcher) matches(l *Letter) bool {
	switch {
	case m.Key != nil && !m.key.Matches(l.Key),
		m.KeyPart != "" && !spell.Contains(l.Key, m.KeyPart),
		m.Reason != "" && !strings.EqualFold(l.Reason, m.Reason),
		m.Version != "" && m.Version != l.Version && (m.Version != spell.None || l.Version != ""),
		m.Replayed && l.Replays == 0,
		m.ReplayID != "" && m.ReplayID != l.replayID,
		l.FailedAt.Before(m.Since),
		!m.Until.IsZero() && l.FailedAt.After(m.Until),
		m.Error != "" && !errtext.Matches(l.Error, l.Key, m.Error),
		m.Pattern != "" && errtext.Pattern(l.Error, l.Key) != m.Pattern,
		len(m.IDs) > 0 && !m.matchesID(l):
		return false
	}
	return m.except == nil || !m.except(l)
}

// matchesID also takes the repeats of a letter, since a Listing does not show their ids.
func (m *matcher) matchesID(l *Letter) bool {
	if !slices.ContainsFunc(m.IDs, func(id string) bool { return strings.HasPrefix(l.ensureID(), strings.ToLower(id)) }) {
		return m.picked.has(l)
	}
	m.picked.add(l)
	return true
}
