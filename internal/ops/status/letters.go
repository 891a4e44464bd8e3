package status

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
)

// maxSorted is how many dead letters are read to tell a group's from the others'.
const maxSorted = 10_000

// letterCounts are the numbers of dead letters, by destination.
type letterCounts map[string]letterCount

type letterCount struct {
	n        int64
	mayShare bool // n may include other groups' letters
	err      error
}

// addLetters takes a destination that does not exist to be empty, unless members have come and gone that would have made it.
func (m *Monitor) addLetters(ctx context.Context, f *facts, hadMembers bool) {
	const what = "the number of dead letters: "
	f.letters = map[string]*int64{}
	for _, t := range f.topics {
		f.letters[t.DeadLetter] = nil
	}
	archivist, ok := m.Broker.(ops.DeadLetterStore)
	if !ok {
		return
	}
	topics := f.topics
	counts, err := m.letters.read(ctx, func(ctx context.Context) (letterCounts, error) {
		counts := letterCounts{}
		for _, t := range topics {
			if _, counted := counts[t.DeadLetter]; !counted {
				counts[t.DeadLetter] = m.countLetters(ctx, archivist, t)
			}
		}
		return counts, ctx.Err()
	})
	if err != nil {
		f.lack(what + describeError(err))
		counts = nil
	}

	for _, destination := range slices.Sorted(maps.Keys(f.letters)) {
		count, counted := counts[destination]
		missing := errors.Is(count.err, broker.ErrNoDestination)
		switch {
		case !counted:
		case missing && hadMembers:
			f.unknown = append(f.unknown, fmt.Sprintf("%sthere is no %q; give the members' --dead-letter", what, destination))
		case missing || count.err == nil:
			f.letters[destination] = &count.n
			f.mayShare = f.mayShare || count.mayShare
		case errors.Is(count.err, ops.ErrUncounted) || errors.Is(count.err, broker.ErrDenied):
			f.unknown = append(f.unknown, what+describeError(count.err)) // that is how it is set up, and no sign of a fault
		default:
			f.lack(what + describeError(count.err))
		}
	}
}

// countLetters leaves out the letters of other groups, where it can tell them apart.
func (m *Monitor) countLetters(ctx context.Context, archivist ops.DeadLetterStore, t broker.Topic) (count letterCount) {
	traits := m.Broker.Traits()
	count.n, count.err = archivist.CountDeadLetters(ctx, t.DeadLetter)
	if count.n == 0 || t.DeadLetter == traits.DeadLetterName(t.Name, m.Group) {
		return count
	}
	if !traits.Log || count.n > maxSorted {
		count.mayShare = true
		return count
	}
	count.n = 0
	count.err = archivist.ReadDeadLetters(ctx, t.DeadLetter, func(letter *broker.Message) error {
		if group, named := letter.Header(broker.HeaderGroup); !named || string(group) == m.Group {
			count.n++
		}
		return nil
	})
	return count
}
