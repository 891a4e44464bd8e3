package member

import (
	"context"
	"errors"
	"slices"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/member/feed"
)

// commandState is the result of applying a group's commands, in order, to one member.
// A zero stands for the member's own setting.
type commandState struct {
	seq          int64 // of the last command that was read
	mode         fleet.Mode
	weight, rate float64
	concurrency  int
	canary       fleet.Canary
	canarySeq    int64 // of the command that set canary

	// oneShots are the commands that ask for an action, such as a skip, and have yet to be carried out.
	oneShots []fleet.Command
}

// apply applies a note of the command feed for the member with this id and app version.
// It returns why the note is ignored, or "".
func (s *commandState) apply(n broker.Note, id, version string) fleet.Fault {
	var c fleet.Command
	switch err := feed.DecodeCommand(n, s.seq, &c); {
	case errors.Is(err, feed.ErrHuge):
		return fleet.Huge
	case errors.Is(err, feed.ErrStale):
		return fleet.Stale
	case err != nil:
		return fleet.Malformed
	}
	s.seq = c.Seq
	if c.Member != "" && c.Member != id {
		return ""
	}

	if c.Skip != 0 || partIn(c.Repair, id) != nil || slices.Contains(c.DebugBundles, id) {
		s.oneShots = append(s.oneShots, c)
	}
	if c.Mode != "" {
		s.mode = c.Mode
	}
	setIfGiven(&s.weight, c.Weight)
	setIfGiven(&s.rate, c.Rate)
	setIfGiven(&s.concurrency, c.Concurrency)
	if c.Canary != nil {
		s.canary = *c.Canary
		s.canarySeq = c.Seq
		if len(c.Versions) > 0 && !slices.Contains(c.Versions, version) {
			s.canary = fleet.Canary{}
		}
	}
	return ""
}

func setIfGiven[T int | float64](setting, value *T) {
	if value != nil {
		*setting = *value
	}
}

// ModeOf returns the mode in which a new member of the group would start.
func ModeOf(ctx context.Context, control broker.Control) (fleet.Mode, error) {
	s := commandState{mode: fleet.Run}
	err := feed.ReadStored(ctx, control, broker.Commands, func(n broker.Note) { s.apply(n, "", "") })
	return s.mode, err
}

// commandLoop follows the command feed. At each reconnect it reads the feed from its start, and adopts
// the result only at its end, so that a pause which was lifted long ago never takes effect.
func (m *Member) commandLoop(ctx context.Context) {
	counted := 0 // the notes that any reading has seen, so that a bad one is counted once
	m.follow(ctx, readingCommands, 0, func() feed.Reader {
		var commands commandState
		read := 0
		caughtUp := false
		return feed.Reader{
			OnNote: func(n broker.Note) {
				fault := commands.apply(n, m.id, m.cfg.Version)
				read++
				if fault != "" && read > counted {
					m.mu.Lock()
					m.ignore(fault, "command")
					m.mu.Unlock()
				}
				counted = max(counted, read)
				if caughtUp {
					m.adopt(&commands)
				}
			},
			OnCurrent: func() {
				caughtUp = true
				m.adopt(&commands)
			},
		}
	})
}

// adopt puts commands in force. It carries out the one-shot commands first, because the next heartbeat
// tells their sender that they are done.
func (m *Member) adopt(commands *commandState) {
	for _, c := range commands.oneShots {
		// Only this goroutine changes m.commands, so it reads that without the lock.
		if c.Seq <= m.commands.seq {
			continue // it was done before a reconnect
		}
		if slices.Contains(c.DebugBundles, m.id) {
			m.bundleWanted.Store(true)
		}
		if c.Skip != 0 && m.cfg.Skip != nil {
			m.cfg.Skip(c.Skip)
		}
		m.repair(&c)
	}
	commands.oneShots = nil

	m.mu.Lock()
	defer m.mu.Unlock()
	m.commands = *commands
	m.commandsRead = true
	pause.Nudge(m.reconcileNow)
}
