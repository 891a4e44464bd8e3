package dlq

import (
	"cmp"
	"context"
	"errors"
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

	// maxVersions bounds it too. The letters of further versions are in no VersionCount.
	maxVersions = 1000

	maxListedKeyLength = 256
)

// A Listing sums up the dead letters that match a Filter. Several letters of one message count as one.
type Listing struct {
	Count       int64 `json:"count"`
	Repeats     int64 `json:"repeats"`      // the further letters of those messages
	FailedAgain int64 `json:"failed_again"` // those of Count that have been replayed before

	// LastFailure is when the newest of the letters failed, the repeats included.
	LastFailure time.Time `json:"last_failure,omitzero"`

	Errors   []ErrorGroup   `json:"errors"`   // the commonest first
	Versions []VersionCount `json:"versions"` // likewise
	Latest   []Letter       `json:"letters"`  // the newest first

	// Next is the ListOptions.After that lists the letters after Latest. It is empty if there are none.
	Next string `json:"next"`

	// Missing names the destinations if none of them exists, as before a member has run.
	Missing MissingError `json:"missing,omitempty"`

	Coverage
}

// Letters returns the number of letters, the repeats included.
func (l *Listing) Letters() int64 { return l.Count + l.Repeats }

// A VersionCount counts the letters that members with one --app-version have stored. Version is empty for those with none.
type VersionCount struct {
	Version string `json:"version"`
	Count   int64  `json:"count"`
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

	// After is the Next of a Listing, to list the letters that follow it.
	After string

	// TimeLimit is how long to read. Zero reads all.
	TimeLimit time.Duration

	// Masked hides the words of a message's body that its error repeats.
	Masked bool
}

// List sums up the letters that match f. It takes about 9 bytes of memory for each.
func (c *Client) List(ctx context.Context, f Filter, opts ListOptions) (Listing, error) {
	latest, err := newPage(opts.Latest, opts.After)
	if err != nil {
		return Listing{}, err
	}
	builder := newListBuilder(latest)
	coverage, err := c.browse(ctx, f, opts.TimeLimit, func(l *Letter) error {
		if opts.Masked {
			l.Error = c.maskedError(ctx, l)
		}
		builder.add(l)
		return nil
	})
	if missing, is := errors.AsType[MissingError](err); is {
		return Empty(missing), nil
	}
	return builder.listing(coverage), err
}

// Empty returns the Listing of a group that has no destination. missing may be nil, if not even its name is known.
func Empty(missing MissingError) Listing {
	l := newListBuilder(page{}).listing(Coverage{Complete: true})
	l.Missing = missing
	return l
}

// maskedError returns a letter's error without the words of the message that its handler got.
func (c *Client) maskedError(ctx context.Context, l *Letter) string {
	m := l.original()
	if _, text, _ := c.decode(ctx, &broker.Message{Topic: m.Topic, Headers: m.Headers, Value: m.Value}); text != nil {
		m.Value = text
	}
	return mask.Message(errtext.Lead(l.Error), &m)
}

// A listBuilder builds a Listing, one letter at a time.
type listBuilder struct {
	sums     Listing
	seen     messageSet
	groups   map[groupKey]*ErrorGroup
	versions map[string]int64
	latest   page

	// maxCompared, unless it is zero, is the Count from which on it looks for no more repeats.
	maxCompared int64
}

type groupKey struct{ reason, pattern string }

func newListBuilder(latest page) *listBuilder {
	return &listBuilder{latest: latest, groups: map[groupKey]*ErrorGroup{}, versions: map[string]int64{}}
}

func (b *listBuilder) add(l *Letter) {
	if l.FailedAt.After(b.sums.LastFailure) {
		b.sums.LastFailure = l.FailedAt
	}
	group := b.groupOf(l)
	if l.FailedAt.Before(group.First) {
		group.First = l.FailedAt
	} else if l.FailedAt.After(group.Last) {
		group.Last = l.FailedAt
	}
	compares := b.maxCompared == 0 || b.sums.Count < b.maxCompared
	if compares && b.seen.add(l) {
		b.sums.Repeats++
		return
	}

	b.sums.Count++
	group.Count++
	if l.Replays > 0 {
		b.sums.FailedAgain++
	}
	if b.versions[l.Version] > 0 || len(b.versions) < maxVersions {
		b.versions[l.Version]++
	}
	b.latest.add(l)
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

// listing returns the result. Its slices are never nil, so that JSON shows them as [].
func (b *listBuilder) listing(coverage Coverage) Listing {
	l := b.sums
	l.Coverage = coverage
	l.Latest, l.Next = b.latest.finish()

	l.Errors = []ErrorGroup{}
	for _, group := range b.groups {
		if group.Count > 0 { // It may have only repeats.
			l.Errors = append(l.Errors, *group)
		}
	}
	slices.SortFunc(l.Errors, func(x, y ErrorGroup) int {
		return cmp.Or(cmp.Compare(y.Count, x.Count), cmp.Compare(x.Pattern, y.Pattern), cmp.Compare(x.Reason, y.Reason))
	})

	l.Versions = []VersionCount{}
	for version, count := range b.versions {
		l.Versions = append(l.Versions, VersionCount{version, count})
	}
	slices.SortFunc(l.Versions, func(x, y VersionCount) int {
		return cmp.Or(cmp.Compare(y.Count, x.Count), cmp.Compare(x.Version, y.Version))
	})
	return l
}
