package seek

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/ops/status"
)

// askTimeout limits the calls that read or move positions. Reading parked messages takes as long as it must.
const askTimeout = 30 * time.Second

// A Request says which group to move, and where to.
type Request struct {
	Group      string
	Topics     []string // none means all of the group's
	Partitions []int32  // none means all
	Goal       Goal
}

// A Preview is what a Request would do if it were carried out now.
type Preview struct {
	Moves []Move

	// These are the sums over Moves.
	Repeated, Skipped, Forgotten int64
	Parked                       Parked

	// Warnings are sentences about parked keys that cannot be counted.
	Warnings []string

	// Members counts the group's consumers, and Working those that are not drained. Their commits would undo the seek.
	Members, Working int

	doomed []doomedLog
}

// NewPreview asks the broker where the group is, and plans the moves. It changes nothing.
func NewPreview(ctx context.Context, b ops.Seeker, req Request) (*Preview, error) {
	asking, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	group, err := b.DescribeGroup(asking, req.Group, req.Topics)
	switch {
	case err != nil:
		return nil, err
	case len(group.Unreadable) > 0:
		return nil, fmt.Errorf("no position was moved, because %s", group.Unreadable[0])
	case len(req.Topics) > 0 && len(group.Missing) > 0:
		return nil, fmt.Errorf("topic %q does not exist", group.Missing[0])
	case len(group.Parts) == 0:
		return nil, fmt.Errorf("group %q: %w", req.Group, status.ErrNoGroup)
	}
	moves, err := Plan(asking, b, group.Parts, req.Goal, req.Partitions)
	if err != nil {
		return nil, err
	}

	p := &Preview{Moves: moves, Members: len(group.Consumers)}
	if err := p.addParked(ctx, b, req.Group, group.Parts); err != nil {
		return nil, err
	}
	for _, m := range moves {
		p.Parked.add(m.Parked)
		p.Repeated += m.Repeated
		p.Skipped += m.Skipped
		p.Forgotten += m.Forgotten
	}
	for _, c := range group.Consumers {
		if !c.Idle {
			p.Working++
		}
	}
	return p, nil
}

// ErrStale is the error of CheckCurrent for a group whose positions have changed.
var ErrStale = errors.New("nothing was changed: the group has moved since the preview; run this again")

// CheckCurrent fails if the group is no longer where the Preview found it, as after a long wait for the user's answer.
// The numbers that the user agreed to, and the commands that undo the seek, would be wrong.
func (p *Preview) CheckCurrent(ctx context.Context, b ops.Seeker, req Request) error {
	now, err := NewPreview(ctx, b, req)
	if err != nil {
		return err
	}
	isSame := func(x, y Move) bool {
		return x.From == y.From && x.Undo == y.Undo && x.Parked.Messages == y.Parked.Messages
	}
	if !slices.EqualFunc(now.Moves, p.Moves, isSame) || len(now.doomed) != len(p.doomed) {
		return ErrStale
	}
	return nil
}

// UndoCommands returns, for each topic, the shell command that moves the group back. groupFlags are the flags that name the group.
func (p *Preview) UndoCommands(groupFlags string) (commands []string) {
	offsets := map[string][]string{} // PARTITION=OFFSET, by topic
	for _, m := range p.Moves {
		offsets[m.Topic] = append(offsets[m.Topic], fmt.Sprint(m.Partition, "=", m.Undo))
	}
	for _, topic := range slices.Sorted(maps.Keys(offsets)) {
		commands = append(commands, fmt.Sprintf("weir seek %s --topic %s --to %s --yes", groupFlags, plain.Word(topic), strings.Join(offsets[topic], ",")))
	}
	return commands
}
