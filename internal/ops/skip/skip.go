// Package skip finds the one stuck message that "weir skip" is to turn into a dead letter.
package skip

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/base/spell"
	"github.com/weir/weir/internal/ops/status"
)

const (
	// matchWait is how long Find waits for a match. It covers the time for which a message must fail before its member reports it as stuck.
	matchWait    = 7 * time.Second
	pollInterval = time.Second / 2
)

// Any is the Partition or Offset of a Selector that matches all.
const Any = -1

// A Selector selects the stuck messages that match all of its fields.
type Selector struct {
	Key       *string // as package spell writes it; nil matches all
	ID        string  // likewise; "" matches all
	Partition int32
	Offset    int64

	// Topics, if any, has the message's own topic. Under key order across topics a status shows the messages of
	// all of them, where an offset alone names several. A Key or an ID is found on any.
	Topics []string
}

func (s Selector) matches(m status.Message) bool {
	return (s.Key == nil || isSame(*s.Key, m.Key)) &&
		(len(s.Topics) == 0 || s.Key != nil || s.ID != "" || slices.Contains(s.Topics, m.OwnTopic())) &&
		(s.ID == "" || isSame(s.ID, m.ID)) &&
		(s.Partition <= Any || s.Partition == m.Partition) &&
		(s.Offset <= Any || s.Offset == m.Offset)
}

// isSame reports whether a key or an id that was typed is the one that a member reports. Either may be shortened.
func isSame(typed, reported string) bool {
	name, err := spell.Parse(typed)
	return err == nil && name.MatchesSpelled(reported)
}

// Find returns the one stuck message that matches, and a line that describes it. look returns the group's present status.
// While the group has a backlog and nothing matches, it looks again for a few seconds.
func Find(ctx context.Context, look func(context.Context) (status.Status, error), s Selector) (m status.Message, description string, err error) {
	deadline := time.Now().Add(matchWait)
	for {
		group, err := look(ctx)
		if err != nil {
			return m, "", err
		}
		if !slices.ContainsFunc(group.Members, func(m status.Member) bool { return m.Concurrency > 0 }) {
			return m, "", errors.New("no member of weir's is running, and only the one that has a message can skip it; check --group, start one, or on a log pass the message with weir seek")
		}
		group.Stuck = slices.Concat(group.Stuck, group.LongJobs) // the operator may know that one of those hangs
		matches := slices.DeleteFunc(slices.Clone(group.Stuck), func(m status.Message) bool { return !s.matches(m) })
		if len(matches) > 0 || group.Lag == 0 || time.Now().After(deadline) {
			return onlyMatch(&group, matches)
		}
		if !pause.For(ctx, pollInterval) {
			return m, "", ctx.Err()
		}
	}
}

// Consequence says in whole sentences what skipping a message does.
func Consequence(m *status.Message) string {
	text := fmt.Sprintf("will become a dead letter, and %s of its key will go on without it.", plain.Count(m.Behind, "later message"))
	if attempt := m.RunningAttempt(); attempt != "" {
		return fmt.Sprintf("An attempt is running, and will be cancelled, though it may yet succeed: %s. The message %s", attempt, text)
	}
	return "It " + text
}

// parkedHint ends the error for a message that is not found.
const parkedHint = "a parked key's message may be only at the broker; weir keys list shows those keys, and weir keys dead-letter skips such a message"

// onlyMatch fails unless there is exactly one match, and then lists the messages that the user can choose from.
func onlyMatch(group *status.Status, matches []status.Message) (m status.Message, description string, err error) {
	switch {
	case len(group.Stuck) == 0:
		return m, "", errors.New("no message is stuck\n" + parkedHint)
	case len(matches) == 0:
		return m, "", errors.New("no stuck message matches; these are stuck, or have run for long:\n" + describe(group, group.Stuck) + "\n" + parkedHint)
	case len(matches) > 1:
		return m, "", errors.New("several messages are stuck; pick one with --key, --partition, --offset or --id:\n" + describe(group, matches))
	case matches[0].Serial == 0:
		return m, "", errors.New(parkedHint)
	}
	return matches[0], describe(group, matches), nil
}

// describe returns a line for each message. It begins with the offset, or on a queue with the id.
func describe(group *status.Status, messages []status.Message) string {
	var lines []string
	for _, m := range messages {
		place := fmt.Sprint("offset ", m.Offset)
		if m.Offset < 0 {
			place = "id " + plain.Name(m.ID)
		}
		lines = append(lines, plain.Text(place+": "+group.Describe(&m)))
	}
	return strings.Join(lines, "\n")
}
