package status

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/base/brokerurl"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/member"
)

const (
	// decideInterval is the time between the further looks of LookUntilDecided.
	decideInterval = 500 * time.Millisecond

	// decidePatience ends those looks where new standstills keep taking the place of old ones.
	decidePatience = stalledAfter + 4*time.Second
)

// Look returns the group's Status. Rates that the broker has to show need two looks.
//
// A source that fails or hangs is named in the Status. Look fails only when it has nothing
// to show, or when the group's name, a topic's name or the caller's permissions are wrong.
func (m *Monitor) Look(ctx context.Context) (Status, error) {
	peers, err := m.Peers(ctx)
	f := &facts{peers: peers, log: m.Broker.Traits().Log, masked: m.Masked, mode: fleet.Run, history: &m.history}
	f.patterns = m.patterns()
	f.isNarrowed = m.IsNarrowed()
	f.merged = m.Merged()
	note := m.WidenedNote()
	heard := err == nil
	if !heard && !errors.Is(err, broker.ErrNoDestination) {
		f.addGap("what the members say of themselves: " + describeError(err))
	}
	if err := m.addBrokerView(ctx, f); err != nil {
		return Status{}, m.explainByOrphans(ctx, err)
	}

	// Live members say whether they are paused. Without any, only the stored commands do.
	var modeErr error
	var readers sync.WaitGroup
	if heard && !slices.ContainsFunc(peers, isLive) {
		readers.Go(func() {
			f.mode, modeErr = m.modes.read(ctx, func(ctx context.Context) (fleet.Mode, error) { return member.ModeOf(ctx, m.control) })
		})
	}
	var stored []storedLogs
	var storedErr error
	readers.Go(func() { stored, storedErr = m.readParkingLogs(ctx, f) })
	var orphans []ops.Orphan
	var orphansErr error
	readers.Go(func() { orphans, orphansErr = m.readOrphans(ctx, f) })
	m.addDeadLetters(ctx, f, heard && len(peers) == 0)
	readers.Wait()
	f.addStoredLogs(stored, storedErr)
	f.addOrphans(orphans, orphansErr)
	if modeErr != nil && !errors.Is(modeErr, broker.ErrNoDestination) {
		f.addGap("whether the group is paused: " + describeError(modeErr))
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	s := f.judge(f.record())
	s.Group = m.Group
	s.note = note
	s.Broker = m.Broker.Traits().Name
	return s, ctx.Err()
}

// describeError returns an error's text, without any password.
func describeError(err error) string { return brokerurl.Redact(err.Error()) }

// addBrokerView adds the broker's view of the group, and the topics, to f. Its error ends the look.
func (m *Monitor) addBrokerView(ctx context.Context, f *facts) error {
	described, err := m.descriptions.read(ctx, m.describeGroup)
	f.at = time.Now()
	if err != nil {
		isMistake := errors.Is(err, ErrNoGroup) || errors.Is(err, broker.ErrNoMatch) || errors.Is(err, broker.ErrDenied) || errors.Is(err, errors.ErrUnsupported)
		if isMistake || len(f.peers) == 0 {
			return err
		}
		f.describeFailed = true
		f.topics = m.viewsOf(f.merged.Widen(m.knownTopics()))
		f.addGap("the broker's view of the group: " + describeError(err))
		return nil
	}

	guessing, cancel := context.WithTimeout(ctx, briefPatience)
	defer cancel()
	m.guessSharedLetters(guessing)
	f.described = described
	f.topics = m.viewsOf(m.topicsOf(&described))
	f.unknown = append(f.unknown, described.Unknown...)
	for _, sentence := range described.Unreadable {
		f.addGap("a part of the backlog: " + brokerurl.Redact(sentence))
	}
	// A missing topic is the caller's mistake if the caller named it, or if there is nothing else to
	// show. But where a member waits for it, a finding says more than an error would.
	namedByCaller := len(m.Topics) > 0
	nothingToShow := len(described.Parts)+len(described.Unreadable) == 0
	if len(f.patterns) > 0 && nothingToShow && len(f.peers) == 0 && !namedByCaller {
		return f.patterns[0].NoMatch()
	}
	for _, topic := range described.Missing {
		if len(f.membersOn(topic)) == 0 && (slices.Contains(m.Topics, topic) || nothingToShow) {
			return fmt.Errorf("%q: %w; check the name", topic, broker.ErrNoDestination)
		}
	}
	return nil
}

// LookTwice is Look for a caller that needs the broker's rates at once.
func (m *Monitor) LookTwice(ctx context.Context) (Status, error) {
	first, err := m.Look(ctx)
	if err != nil {
		return Status{}, err
	}
	return m.lookAgain(ctx, Listen, first)
}

// LookUntilDecided is LookTwice for a caller that looks no more. Where messages wait and nothing
// is seen to move, it goes on looking until something does, or the standstill counts as stuck.
func (m *Monitor) LookUntilDecided(ctx context.Context) (Status, error) {
	s, err := m.LookTwice(ctx)
	for end := time.Now().Add(decidePatience); err == nil && s.undecided && time.Now().Before(end); {
		s, err = m.lookAgain(ctx, decideInterval, s)
	}
	return s, err
}

// lookAgain waits, and then looks. It returns last if ctx's deadline cuts the look short.
func (m *Monitor) lookAgain(ctx context.Context, after time.Duration, last Status) (Status, error) {
	pause.For(ctx, after)
	s, err := m.Look(ctx)
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		last.undecided = false
		return last, nil
	}
	return s, err
}
