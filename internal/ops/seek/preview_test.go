package seek

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/verify/testkit"
)

// A fakeSeeker only describes its group.
type fakeSeeker struct {
	ops.Seeker
	group ops.GroupDescription
}

func (f *fakeSeeker) DescribeGroup(context.Context, string, []string) (ops.GroupDescription, error) {
	return f.group, nil
}

func newFakeSeeker() *fakeSeeker {
	return &fakeSeeker{group: ops.GroupDescription{
		Parts: []ops.PartitionLag{
			{Topic: "b", Partition: 0, Position: 5, Through: 5, End: 9},
			{Topic: "b", Partition: 1, Position: 2, Through: 2, End: 9},
			{Topic: "a b", Partition: 0, Position: -1, Through: -1, Start: 3, End: 9},
		},
		Consumers: []ops.Consumer{{Idle: true}, {}},
	}}
}

var toEarliest = Request{Group: "g", Goal: Goal{Start: broker.Start{From: broker.FromEarliest}}}

func TestPreviewSumsUpAndSaysHowToUndo(t *testing.T) {
	p, err := NewPreview(t.Context(), newFakeSeeker(), toEarliest)
	testkit.Must(t, err)
	testkit.Equal(t, "repeated, skipped, members, working", fmt.Sprint(p.Repeated, p.Skipped, p.Members, p.Working), "7 0 2 1")
	testkit.Equal(t, "undo", strings.Join(p.UndoCommands("--group g"), "\n"),
		"weir seek --group g --topic 'a b' --to 0=3 --yes\nweir seek --group g --topic b --to 0=5,1=2 --yes")
}

func TestAPreviewGoesStaleWhenTheGroupMoves(t *testing.T) {
	b := newFakeSeeker()
	p, err := NewPreview(t.Context(), b, toEarliest)
	testkit.Must(t, err)
	b.group.Parts[1].End++
	testkit.Must(t, p.CheckCurrent(t.Context(), b, toEarliest))
	b.group.Parts[1].Position++
	testkit.Equal(t, "stale", errors.Is(p.CheckCurrent(t.Context(), b, toEarliest), ErrStale), true)
}
