package fleet

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/member/feed"
)

// maxUnseenPosts is how often Send posts a command that it then does not find among the stored ones.
const maxUnseenPosts = 10

// Send stores a command for a group, and returns its Seq. It does not wait for members to obey.
// It returns broker.ErrNoDestination if no member of the group has ever run.
//
// control comes from the group's broker, as in b.Control("billing", "").
func Send(ctx context.Context, control broker.Control, c Command) (int64, error) {
	if err := c.Check(); err != nil {
		return 0, err
	}
	c.Format = feed.Format
	if c.Repair != nil && len(c.DebugBundles) == 0 {
		// Versions that know no repairs would take the command for an empty one, warn of it at each start, and
		// disagree with the others on the last Seq. With a request to a member that does not exist, they just pass over it.
		c.DebugBundles = []string{""}
	}
	// Another sender may take the same number first, and members then ignore this command as stale.
	// So Send reads the feed back after each post, and tries again with a higher number if it must.
	var posted []byte
	for unseen := 0; ; {
		found, err := readBack(ctx, control, posted)
		if err != nil || found.accepted {
			return c.Seq, err
		}
		if posted != nil && !found.stored {
			unseen++
		}
		if unseen == maxUnseenPosts {
			return 0, fmt.Errorf("the broker took the command %d times, and it cannot be read back; "+
				"run weir doctor to check the group's names and permissions", unseen)
		}

		c.Seq = max(found.lastSeq+1, time.Now().UnixMilli())
		posted, _ = json.Marshal(c) // Check has seen that its numbers are finite
		if len(posted) > broker.MaxNote {
			return 0, fmt.Errorf("the command has %d bytes, and members ignore one of more than %d; name fewer members or versions in it",
				len(posted), broker.MaxNote)
		}
		if err := control.Post(ctx, broker.Commands, broker.Note{Body: posted}); err != nil {
			return 0, err
		}
	}
}

// A readResult is what the stored commands show of one that was posted.
type readResult struct {
	lastSeq  int64 // of the last command that members obey
	stored   bool  // the posted command is among them
	accepted bool  // and members obey it
}

// readBack reads the stored commands as a member does, and looks for the posted one, which may be nil.
func readBack(ctx context.Context, control broker.Control, posted []byte) (readResult, error) {
	var found readResult
	err := feed.ReadStored(ctx, control, broker.Commands, func(n broker.Note) {
		var c Command
		obeyed := feed.DecodeCommand(n, found.lastSeq, &c) == nil
		if obeyed {
			found.lastSeq = c.Seq
		}
		if posted != nil && bytes.Equal(n.Body, posted) {
			found.stored = true
			found.accepted = found.accepted || obeyed
		}
	})
	return found, err
}
