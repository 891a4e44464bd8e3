package status

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/member"
)

// Send stores a command for the group, and returns its Seq.
func (m *Monitor) Send(ctx context.Context, c fleet.Command) (int64, error) {
	if m.control == nil {
		return 0, broker.ErrNoDestination
	}
	return fleet.Send(ctx, m.control, c)
}

// Await returns the peers once done holds for them, or after member.AnswerWait.
func (m *Monitor) Await(ctx context.Context, done func([]member.Peer) bool) ([]member.Peer, error) {
	_, err := m.Peers(ctx)
	w := m.currentWatcher()
	if w == nil {
		return nil, cmp.Or(err, errors.New("the members' heartbeats cannot be read"))
	}
	return w.Await(ctx, member.AnswerWait, done)
}

// goneAfter is how long a message may be missing from its member's report, neither stuck nor skipped,
// before Skip takes it to be gone.
const goneAfter = 3 * time.Second

var (
	errSkipGone    = errors.New("nothing was skipped: the message has succeeded meanwhile, or moved to another member; see weir status")
	errSkipPending = errors.New("it is not a dead letter yet, and becomes one when its cancelled handler returns and the broker has stored it; " +
		"if the handler never returns, restart the member")
)

// Skip has a member make a dead letter of a stuck message, and returns nil once it has.
func (m *Monitor) Skip(ctx context.Context, memberID string, serial int64) error {
	seq, err := m.Send(ctx, fleet.Command{Member: memberID, Skip: serial})
	if err != nil {
		return err
	}
	// result is what to return if the wait ends now.
	result := fmt.Errorf("member %s has not answered; run weir status to see whether the message is still stuck, and where", memberID)
	lastSeen := time.Now() // when the message was last not known to be missing
	_, err = m.Await(ctx, func(peers []member.Peer) bool {
		i := slices.IndexFunc(peers, func(p member.Peer) bool { return p.ID == memberID && p.Command >= seq && p.Report != nil })
		if i < 0 {
			lastSeen = time.Now()
			return false
		}
		report := peers[i].Report
		switch at := slices.IndexFunc(report.Stuck, func(s member.Stuck) bool { return s.Serial == serial }); {
		case slices.Contains(report.Skipped, serial):
			result = nil
			return true
		case at < 0:
			result = errSkipGone
			return time.Since(lastSeen) > goneAfter
		case report.Stuck[at].State == member.Unstored:
			result = fmt.Errorf("the broker refuses its dead letter: %s", report.Stuck[at].Error.Text)
		default:
			result = errSkipPending
		}
		lastSeen = time.Now()
		return false
	})
	return cmp.Or(err, result)
}
