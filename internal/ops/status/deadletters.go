package status

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/ops/dlq"
)

const (
	// maxSorted is the most dead letters that are read to tell a group's from those of other groups.
	maxSorted = 10_000

	// resortAfter is the least time between two such readings.
	resortAfter = time.Minute
)

// letterCounts are the numbers of dead letters, by destination.
type letterCounts map[string]letterCount

type letterCount struct {
	n        int64
	mayShare bool // n may include the letters of other groups, or of topics that were not chosen
	err      error
}

// addDeadLetters adds the number of dead letters in each destination to f.
//
// A destination that does not exist counts as empty, unless nameIsGuessed: members have run, but none
// has lately said where its dead letters go, so they may have used another name.
func (m *Monitor) addDeadLetters(ctx context.Context, f *facts, nameIsGuessed bool) {
	const what = "the number of dead letters: "
	f.deadLetters = map[string]*int64{}
	topics := f.letterDestinations(m.Broker.Traits(), m.Group)
	for _, t := range topics {
		f.deadLetters[t.DeadLetter] = nil
	}
	store, ok := m.Broker.(ops.DeadLetterStore)
	if !ok {
		return
	}
	counts, err := m.letters.read(ctx, func(ctx context.Context) (letterCounts, error) {
		counts := letterCounts{}
		for _, t := range topics {
			if _, counted := counts[t.DeadLetter]; !counted {
				counts[t.DeadLetter] = m.countLetters(ctx, store, t)
			}
		}
		return counts, ctx.Err()
	})
	if err != nil {
		f.addGap(what + describeError(err))
		counts = nil
	}

	for _, destination := range slices.Sorted(maps.Keys(f.deadLetters)) {
		count, counted := counts[destination]
		missing := errors.Is(count.err, broker.ErrNoDestination)
		switch {
		case !counted:
		case missing && nameIsGuessed:
			f.unknown = append(f.unknown, fmt.Sprintf("%sthere is no %q; give this command the --dead-letter that the members use", what, destination))
		case missing || count.err == nil:
			f.deadLetters[destination] = &count.n
			f.sharesDeadLetters = f.sharesDeadLetters || count.mayShare
		case errors.Is(count.err, ops.ErrUncounted) || errors.Is(count.err, broker.ErrDenied):
			f.unknown = append(f.unknown, what+describeError(count.err)) // that is how it is set up, and no sign of a fault
		default:
			f.addGap(what + describeError(count.err))
		}
	}
}

// countLetters counts a topic's dead letters. It leaves out those of other groups, and those of a pattern's
// topics that the caller has not chosen, where it can tell them apart.
func (m *Monitor) countLetters(ctx context.Context, store ops.DeadLetterStore, t broker.Topic) (count letterCount) {
	traits := m.Broker.Traits()
	count.n, count.err = store.CountDeadLetters(ctx, t.DeadLetter)
	isShared := t.DeadLetter == traits.SharedDeadLetterName(m.Group)
	hasOtherTopics := m.IsNarrowed() && (isShared || isPattern(t.Name))
	if count.n == 0 || t.DeadLetter == traits.DeadLetterName(t.Name, m.Group) || isShared && !hasOtherTopics {
		return count
	}
	if !traits.Log || count.n > maxSorted {
		count.mayShare = true
		return count
	}
	sorted, err := m.sortLetters(ctx, store, t.DeadLetter, count.n, func(letter *broker.Message) bool {
		topic, hasTopic := letter.Header(broker.HeaderTopic)
		isOfOtherTopic := hasOtherTopics && hasTopic && !m.isChosen(string(topic))
		return dlq.IsOfGroup(letter, m.Group) && !isOfOtherTopic
	})
	if sorted.total == count.n {
		return letterCount{n: sorted.own, err: err}
	}
	// Until the next reading, the letters that have come or gone are taken to be the group's.
	others := sorted.total - sorted.own
	return letterCount{n: max(0, count.n-others), mayShare: others > 0, err: err}
}

// sortedLetters is what a reading of a destination has found.
type sortedLetters struct {
	at    time.Time
	total int64 // as the broker counted them
	own   int64
}

// sortLetters reads a destination to count the group's own letters, unless an earlier reading will do.
// A reading is costly, and on Pulsar keeps a replay waiting. So there is a new one only if the broker's
// count has changed, and resortAfter has passed.
func (m *Monitor) sortLetters(ctx context.Context, store ops.DeadLetterStore, destination string, total int64, isOwn func(*broker.Message) bool) (sortedLetters, error) {
	m.mu.Lock()
	last, isKnown := m.sorted[destination]
	m.mu.Unlock()
	if isKnown && (last.total == total || time.Since(last.at) < resortAfter) {
		return last, nil
	}

	sorted := sortedLetters{at: time.Now(), total: total}
	err := store.ReadDeadLetters(ctx, destination, func(letter *broker.Message) error {
		if isOwn(letter) {
			sorted.own++
		}
		return nil
	})
	if err != nil {
		return sortedLetters{}, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sorted[destination] = sorted
	return sorted, nil
}
