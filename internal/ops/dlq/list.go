package dlq

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/weir/weir/internal/base/mask"
	"github.com/weir/weir/internal/base/plain"
)

// maxKinds bounds a Listing. The errors beyond it are one kind for each reason.
const (
	maxKinds    = 1000
	otherErrors = "(other errors)"
	maxKeyText  = 256
)

// A Listing sums up the dead letters that a Filter picks.
type Listing struct {
	Count  int64    `json:"count"`
	Kinds  []Kind   `json:"errors"`  // the commonest first
	Latest []Letter `json:"letters"` // the newest first
	Reach
}

// A Kind is the letters that failed alike.
type Kind struct {
	Reason  string    `json:"reason"`
	Pattern string    `json:"error"`
	Count   int64     `json:"count"`
	First   time.Time `json:"first"`
	Last    time.Time `json:"last"`
}

// ListOptions say how much a Listing has.
type ListOptions struct {
	Latest int

	// Patience is how long to read. Zero reads all.
	Patience time.Duration

	// Masked keeps what errors repeat of a body out.
	Masked bool
}

type tally struct {
	ListOptions
	kinds  map[[2]string]*Kind
	latest []Letter
	cutoff time.Time // a letter before it is not among the latest
	count  int64
}

func newTally(opts ListOptions) *tally {
	return &tally{ListOptions: opts, kinds: map[[2]string]*Kind{}}
}

func (t *tally) add(l *Letter) error {
	if t.count++; t.Masked {
		l.Error = mask.Message(l.Error, new(l.original()))
	}
	id := [2]string{plain.Cut(l.Reason, maxPattern), patternOf(l.Error, l.Key)}
	if t.kinds[id] == nil && len(t.kinds) >= maxKinds {
		if id[1] = otherErrors; len(t.kinds) >= 2*maxKinds {
			id[0] = "unknown"
		}
	}
	k := t.kinds[id]
	if k == nil {
		k = &Kind{Reason: id[0], Pattern: id[1], First: l.FailedAt, Last: l.FailedAt}
		t.kinds[id] = k
	}
	if k.Count++; l.FailedAt.Before(k.First) {
		k.First = l.FailedAt
	} else if l.FailedAt.After(k.Last) {
		k.Last = l.FailedAt
	}

	if t.Latest > 0 && !l.FailedAt.Before(t.cutoff) {
		l.identify()
		kept := *l
		kept.Key, kept.stored = plain.Cut(l.Key, maxKeyText), nil
		if t.latest = append(t.latest, kept); len(t.latest) >= 2*t.Latest {
			t.trim()
			t.cutoff = t.latest[t.Latest-1].FailedAt
		}
	}
	return nil
}

func (t *tally) trim() {
	slices.SortFunc(t.latest, func(a, b Letter) int { return b.FailedAt.Compare(a.FailedAt) })
	t.latest = t.latest[:min(len(t.latest), t.Latest)]
}

func (t *tally) listing(r Reach) Listing {
	t.trim()
	l := Listing{Count: t.count, Kinds: []Kind{}, Latest: append([]Letter{}, t.latest...), Reach: r}
	for k := range maps.Values(t.kinds) {
		l.Kinds = append(l.Kinds, *k)
	}
	slices.SortFunc(l.Kinds, func(a, b Kind) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Pattern, b.Pattern), cmp.Compare(a.Reason, b.Reason))
	})
	return l
}

// List takes memory that does not grow with the number of letters.
func (b *Box) List(ctx context.Context, f Filter, opts ListOptions) (Listing, error) {
	t := newTally(opts)
	reach, err := b.read(ctx, f, opts.Patience, t.add)
	return t.listing(reach), err
}
