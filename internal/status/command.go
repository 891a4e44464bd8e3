package status

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/pause"
)

// answerWait is how long members get to carry out a command.
const answerWait = 12 * time.Second

// Send stores a command for the group, and returns its Seq.
func (m *Monitor) Send(ctx context.Context, c fleet.Command) (int64, error) {
	if m.control == nil {
		return 0, broker.ErrNoDestination
	}
	return fleet.Send(ctx, m.control, c)
}

// Await returns the peers once done holds for them, or members have had their time.
func (m *Monitor) Await(ctx context.Context, done func([]fleet.Peer) bool) (peers []fleet.Peer, ok bool, err error) {
	for end := time.Now().Add(answerWait); ; pause.For(ctx, 50*time.Millisecond) {
		if peers, err = m.Peers(ctx); err != nil {
			return nil, false, err
		}
		if ok = done(peers); ok || time.Now().After(end) {
			return peers, ok, nil
		}
	}
}

// Skip returns once a stuck message no longer holds its key.
func (m *Monitor) Skip(ctx context.Context, member string, serial int64) error {
	seq, err := m.Send(ctx, fleet.Command{Member: member, Skip: serial})
	if err != nil {
		return err
	}
	var still *fleet.Stuck
	_, ok, err := m.Await(ctx, func(peers []fleet.Peer) bool {
		i := slices.IndexFunc(peers, func(p fleet.Peer) bool { return p.ID == member && p.Command >= seq && p.Insight != nil })
		if still = nil; i < 0 {
			return false
		}
		for _, s := range peers[i].Insight.Stuck {
			if s.Serial == serial {
				still = &s
			}
		}
		return still == nil
	})
	switch {
	case ok || err != nil:
		return err
	case still == nil:
		return fmt.Errorf("member %s has not answered; weir status shows whether the message is still stuck, and where", member)
	case still.State == fleet.Unstored:
		return fmt.Errorf("the broker refuses its dead letter: %s", still.Error.Text)
	}
	return errors.New("its handler was cancelled and has not returned; it becomes a dead letter when that does, and if that never does, restart the member")
}
