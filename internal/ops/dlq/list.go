package dlq

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/errtext"
	"github.com/weir/weir/internal/base/mask"
	"github.com/weir/weir/internal/base/plain"
)

const (
	// maxErrorGroups bounds a Listing. Further errors are counted as otherErrors, under their reason.
	maxErrorGroups = 1000
	otherErrors    = "(other errors)"

	maxListedKeyLength = 256
)

// A Listing sums up the dead letters that match a Filter.
type Listing struct {
	Count  int64        `json:"count"`
	Errors []ErrorGroup `json:"errors"`  // the commonest first
	Latest []Letter     `json:"letters"` // the newest first
	Coverage
}

// LastFailure returns when the newest of the letters failed, or zero if there is none.
func (l *Listing) LastFailure() (last time.Time) {
	for _, group := range l.Errors {
		if group.Last.After(last) {
			last = group.Last
		}
	}
	return last
}

// An ErrorGroup counts the letters that have the same reason, and the same error but for keys and numbers.
type ErrorGroup struct {
	Reason  string    `json:"reason"`
	Pattern string    `json:"error"`
	Count   int64     `json:"count"`
	First   time.Time `json:"first"`
	Last    time.Time `json:"last"`
}

// ListOptions say how much a Listing has.
type ListOptions struct {
	// Latest is how many of the newest letters to list one by one.
	Latest int

	// TimeLimit is how long to read. Zero reads all.
	TimeLimit time.Duration

	// Masked hides the words of a message's body that its error repeats.
	Masked bool
}

// List sums up the letters that match f. Its memory does not grow with their number.
func (c *Client) List(ctx context.Context, f Filter, opts ListOptions) (Listing, error) {
	builder := newListBuilder(opts)
	coverage, err := c.browse(ctx, f, opts.TimeLimit, func(l *Letter) error {
		if opts.Masked {
			l.Error = c.maskedError(ctx, l)
		}
		builder.add(l)
		return nil
	})
	return builder.listing(coverage), err
}

// maskedError returns a letter's error without the words of the message that its handler got.
func (c *Client) maskedError(ctx context.Context, l *Letter) string {
	m := l.original()
	if _, text, _ := c.decode(ctx, &broker.Message{Topic: m.Topic, Headers: m.Headers, Value: m.Value}); text != nil {
		m.Value = text
	}
	return mask.Message(l.Error, &m)
}

// A listBuilder builds a Listing, one letter at a time.
type listBuilder struct {
	opts   ListOptions
	count  int64
	groups map[groupKey]*ErrorGroup
	latest []Letter
	cutoff time.Time // a letter that failed before it cannot be among the latest
}

type groupKey struct{ reason, pattern string }

func newListBuilder(opts ListOptions) *listBuilder {
	return &listBuilder{opts: opts, groups: map[groupKey]*ErrorGroup{}}
}

func (b *listBuilder) add(l *Letter) {
	b.count++
	group := b.groupOf(l)
	group.Count++
	if l.FailedAt.Before(group.First) {
		group.First = l.FailedAt
	} else if l.FailedAt.After(group.Last) {
		group.Last = l.FailedAt
	}

	if b.opts.Latest > 0 && !l.FailedAt.Before(b.cutoff) {
		b.addToLatest(l)
	}
}

// groupOf returns a letter's ErrorGroup, which it creates if need be.
func (b *listBuilder) groupOf(l *Letter) *ErrorGroup {
	key := groupKey{reason: plain.Cut(l.Reason, errtext.MaxPattern), pattern: errtext.Pattern(l.Error, l.Key)}
	if b.groups[key] == nil && len(b.groups) >= maxErrorGroups {
		key.pattern = otherErrors
		if len(b.groups) >= 2*maxErrorGroups { // Another program's letters can have any number of reasons.
			key.reason = "unknown"
		}
	}
	if b.groups[key] == nil {
		b.groups[key] = &ErrorGroup{Reason: key.reason, Pattern: key.pattern, First: l.FailedAt, Last: l.FailedAt}
	}
	return b.groups[key]
}

// addToLatest keeps a copy of a letter. It collects twice as many as are wanted before it trims them, so that it seldom sorts.
func (b *listBuilder) addToLatest(l *Letter) {
	l.ensureID()
	kept := *l
	kept.Key = plain.Cut(l.Key, maxListedKeyLength)
	kept.stored = nil
	b.latest = append(b.latest, kept)
	if len(b.latest) >= 2*b.opts.Latest {
		b.trimLatest()
		b.cutoff = b.latest[len(b.latest)-1].FailedAt
	}
}

func (b *listBuilder) trimLatest() {
	slices.SortFunc(b.latest, func(x, y Letter) int { return y.FailedAt.Compare(x.FailedAt) })
	b.latest = b.latest[:min(len(b.latest), b.opts.Latest)]
}

// listing returns the result. Its slices are never nil, so that JSON shows them as [].
func (b *listBuilder) listing(coverage Coverage) Listing {
	b.trimLatest()
	l := Listing{Count: b.count, Errors: []ErrorGroup{}, Latest: append([]Letter{}, b.latest...), Coverage: coverage}
	for _, group := range b.groups {
		l.Errors = append(l.Errors, *group)
	}
	slices.SortFunc(l.Errors, func(x, y ErrorGroup) int {
		return cmp.Or(cmp.Compare(y.Count, x.Count), cmp.Compare(x.Pattern, y.Pattern), cmp.Compare(x.Reason, y.Reason))
	})
	return l
}
