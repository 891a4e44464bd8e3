package dlq

import (
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/internal/base/errtext"
)

// A Filter selects the dead letters that match all of its fields. Its zero value selects every letter.
type Filter struct {
	IDs          []string  // ids, or their first digits
	Key          *string   // nil matches any key, and "" only a letter with none
	Reason       string    // in any letter case
	Error        string    // a part of the error or of its pattern, in any letter case
	Pattern      string    // the whole Pattern of an ErrorGroup
	Since, Until time.Time // when it failed, both inclusive

	// except, if set, leaves out some of the letters that match the rest.
	except func(*Letter) bool
}

func (f *Filter) matches(l *Letter) bool {
	switch {
	case f.Key != nil && l.Key != *f.Key,
		f.Reason != "" && !strings.EqualFold(l.Reason, f.Reason),
		l.FailedAt.Before(f.Since),
		!f.Until.IsZero() && l.FailedAt.After(f.Until),
		f.Error != "" && !errtext.Matches(l.Error, l.Key, f.Error),
		f.Pattern != "" && errtext.Pattern(l.Error, l.Key) != f.Pattern,
		len(f.IDs) > 0 && !f.matchesID(l):
		return false
	}
	return f.except == nil || !f.except(l)
}

func (f *Filter) matchesID(l *Letter) bool {
	return slices.ContainsFunc(f.IDs, func(id string) bool { return strings.HasPrefix(l.ensureID(), strings.ToLower(id)) })
}
