package keys

import (
	"cmp"
	"context"
	"slices"

	"github.com/weir/weir/internal/base/errtext"
	"github.com/weir/weir/internal/base/mask"
	"github.com/weir/weir/internal/parking"
)

const (
	// maxErrorGroups bounds a Listing. Further errors are counted as otherErrors, under their state.
	maxErrorGroups = 1000
	otherErrors    = "(other errors)"
)

// A Listing sums up the keys that match a Filter.
type Listing struct {
	Count    int64        `json:"count"`
	Parked   int64        `json:"parked"` // of Count
	Messages int64        `json:"messages"`
	Errors   []ErrorGroup `json:"errors"` // the commonest first

	// Keys are those that have waited longest. Those that only wait for a worker come after all others.
	Keys []Key `json:"keys"`

	Coverage
}

// An ErrorGroup counts the keys that have the same state, and the same error but for keys and numbers.
type ErrorGroup struct {
	State    State  `json:"state"`
	Pattern  string `json:"error"`
	Keys     int64  `json:"keys"`
	Messages int64  `json:"messages"`
}

// List sums up the keys that match f, and lists up to limit of them. A parking log that cannot be read is named in the Coverage.
func (c *Client) List(ctx context.Context, f Filter, limit int) (Listing, error) {
	builder := newListBuilder(limit)
	coverage, err := c.scan(ctx, f, func(k Key, _ *parking.Index) { builder.add(k) })
	return c.listing(ctx, f, builder, coverage), err
}

// listing returns the result of a scan, in which each key has the topic of its first message.
func (c *Client) listing(ctx context.Context, f Filter, builder *listBuilder, coverage Coverage) Listing {
	l := builder.listing(coverage)
	if len(c.merged) > 0 || coverage.isOrderUnknown {
		c.addMessageTopics(ctx, f, l.Keys)
	}
	return l
}

// A listBuilder builds a Listing, one key at a time.
type listBuilder struct {
	limit  int
	sums   Listing
	groups map[groupKey]*ErrorGroup
	first  []Key
}

type groupKey struct {
	state   State
	pattern string
}

func newListBuilder(limit int) *listBuilder {
	return &listBuilder{limit: limit, groups: map[groupKey]*ErrorGroup{}}
}

func (b *listBuilder) add(k Key) {
	b.sums.Count++
	b.sums.Messages += k.Messages
	if k.Parked {
		b.sums.Parked++
	}
	group := b.groupOf(&k)
	group.Keys++
	group.Messages += k.Messages

	// It collects twice as many as are wanted before it trims them, so that it seldom sorts.
	b.first = append(b.first, k)
	if len(b.first)/2 > b.limit {
		b.trim()
	}
}

// groupOf returns a key's ErrorGroup, which it creates if need be.
func (b *listBuilder) groupOf(k *Key) *ErrorGroup {
	key := groupKey{k.State, errtext.Pattern(k.Error, k.name)}
	if b.groups[key] == nil && len(b.groups) >= maxErrorGroups {
		key.pattern = otherErrors
	}
	if b.groups[key] == nil {
		b.groups[key] = &ErrorGroup{State: key.state, Pattern: mask.Secrets(key.pattern)}
	}
	return b.groups[key]
}

func (b *listBuilder) trim() {
	slices.SortFunc(b.first, func(x, y Key) int { return compareKeys(&x, &y) })
	b.first = b.first[:min(len(b.first), b.limit)]
}

// compareKeys gives the order of Listing.Keys.
func compareKeys(x, y *Key) int {
	switch {
	case x.State == Flowing && y.State != Flowing:
		return 1
	case x.State != Flowing && y.State == Flowing:
		return -1
	}
	return cmp.Or(x.Since.Compare(y.Since), cmp.Compare(x.name, y.name), cmp.Compare(x.Topic, y.Topic), cmp.Compare(x.Partition, y.Partition))
}

// listing returns the result. Its slices are never nil, so that JSON shows them as [].
func (b *listBuilder) listing(coverage Coverage) Listing {
	b.trim()
	l := b.sums
	l.Coverage = coverage
	l.Keys = append([]Key{}, b.first...)
	for i := range l.Keys {
		l.Keys[i].present()
	}
	l.Errors = []ErrorGroup{}
	for _, group := range b.groups {
		l.Errors = append(l.Errors, *group)
	}
	slices.SortFunc(l.Errors, func(x, y ErrorGroup) int {
		return cmp.Or(cmp.Compare(y.Keys, x.Keys), cmp.Compare(x.Pattern, y.Pattern), cmp.Compare(x.State, y.State))
	})
	return l
}
