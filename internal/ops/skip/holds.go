package skip

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/ops/status"
)

// A Hold is a topic whose messages a member holds, because it can decode or filter none of them.
type Hold struct {
	Member, Topic string
	Error         string
	serial        int64
}

// FindHolds returns the holds of the live members, or an error if there is none.
func FindHolds(ctx context.Context, monitor *status.Monitor) ([]Hold, error) {
	peers, err := monitor.Peers(ctx)
	if err != nil {
		return nil, fmt.Errorf("cannot read the members' reports: %w", err)
	}
	var holds []Hold
	for _, p := range peers {
		if p.Verdict != member.Alive || p.Report == nil {
			continue
		}
		for _, t := range p.Report.Topics {
			if s := t.Screening; s.Serial != 0 {
				holds = append(holds, Hold{Member: p.ID, Topic: t.Topic, Error: s.Error.Text, serial: s.Serial})
			}
		}
	}
	if len(holds) == 0 {
		return nil, errors.New("no member holds messages that it cannot decode or filter; those that wait for a registry that is away cannot be skipped")
	}
	return holds, nil
}

// End has the member give up the held messages, and returns nil once it has read the command.
func (h Hold) End(ctx context.Context, monitor *status.Monitor) error {
	seq, err := monitor.Send(ctx, fleet.Command{Member: h.Member, Skip: h.serial})
	if err != nil {
		return err
	}
	hasRead := func(peers []member.Peer) bool {
		return slices.ContainsFunc(peers, func(p member.Peer) bool { return p.ID == h.Member && p.Command >= seq })
	}
	peers, err := monitor.Await(ctx, hasRead)
	if err == nil && !hasRead(peers) {
		return fmt.Errorf("member %s has not answered; run weir status to see whether the messages are still held, and where", h.Member)
	}
	return err
}
