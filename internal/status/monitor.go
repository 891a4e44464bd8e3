package status

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/pause"
)

const (
	// oldBeatsPatience is how long the search for members that have gone may take.
	oldBeatsPatience = time.Second

	// rewatchAfter is how soon heartbeats that could not be read are tried again.
	rewatchAfter = 5 * time.Second

	// Listen is long enough to hear each member once on a LAN, and to see a backlog move.
	Listen = 1200 * time.Millisecond
)

// A Target names a group.
type Target struct {
	Broker broker.Broker
	Group  string

	// Without these, they are what the members or the broker say.
	Topics     []string
	DeadLetter string
}

// A Monitor follows a group. Its methods may be called concurrently.
type Monitor struct {
	Target

	// Masked keeps what handlers repeat of a body out of the errors that it shows.
	Masked bool

	life    context.Context
	end     context.CancelFunc
	closing sync.Once
	control broker.Control // nil without a control plane

	mu       sync.Mutex
	watcher  *fleet.Watcher
	watchErr error
	tried    time.Time
	named    map[string]string // each topic that a member has had, and where its dead letters go
	history  history
}

// Open does no I/O.
func Open(t Target) *Monitor {
	m := &Monitor{Target: t, named: map[string]string{}}
	m.life, m.end = context.WithCancel(context.Background())
	if controller, ok := t.Broker.(broker.Controller); ok {
		m.control = controller.Control(t.Group, "")
	}
	return m
}

// Close leaves the Broker open, and may be called again.
func (m *Monitor) Close() {
	m.end()
	m.closing.Do(func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.watcher != nil {
			m.watcher.Close()
		}
		if m.control != nil {
			m.control.Close()
		}
	})
}

// Peers returns the live members, or if there are none, those of the last 10 minutes. It returns
// broker.ErrNoDestination if none has ever run with a control plane.
func (m *Monitor) Peers(ctx context.Context) ([]fleet.Peer, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.control == nil {
		return nil, broker.ErrNoDestination
	}
	if m.watcher == nil && time.Since(m.tried) > rewatchAfter {
		m.watcher, m.watchErr = m.watch(ctx, fleet.Recent)
		if m.tried = time.Now(); m.watcher != nil && m.watcher.Empty() {
			brief, cancel := context.WithTimeout(ctx, oldBeatsPatience)
			defer cancel()
			if older, err := m.watch(brief, broker.HeartbeatHistory); err == nil {
				m.watcher.Close()
				m.watcher = older
			}
		}
	}
	if m.watcher == nil {
		return nil, m.watchErr
	}
	peers, err := m.watcher.Peers(ctx)
	if err != nil && ctx.Err() == nil {
		m.watcher.Close()
		m.watcher, m.watchErr = nil, err
	}
	for _, p := range peers {
		for _, t := range cmp.Or(p.Insight, &fleet.Insight{}).Topics {
			m.named[t.Topic] = t.DeadLetter
		}
		for topic := range p.Paces {
			m.named[topic] += ""
		}
	}
	return peers, err
}

// watch gives up when ctx ends, but once it has started lasts as long as the Monitor.
func (m *Monitor) watch(ctx context.Context, back time.Duration) (*fleet.Watcher, error) {
	life, end := context.WithCancel(m.life)
	defer context.AfterFunc(ctx, end)()
	w, err := fleet.Watch(life, m.control, m.Group, back)
	if err != nil {
		end()
	}
	return w, err
}

// ErrNoGroup is wrapped by the error for a group of which nothing is known.
var ErrNoGroup = errors.New("it has no position and no member")

// Discover returns the group's topics, and where their dead letters go.
func (m *Monitor) Discover(ctx context.Context) ([]broker.Topic, error) {
	_, _ = m.Peers(ctx) // without them, the broker and the defaults have to do
	names := m.knownTopics()
	if len(m.Topics) == 0 {
		survey, err := m.survey(ctx)
		if err != nil {
			return nil, err
		}
		names = topicsOf(&survey)
	}
	return m.withDeadLetters(names), nil
}

func (m *Monitor) knownTopics() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.Topics) > 0 {
		return m.Topics
	}
	return slices.Sorted(maps.Keys(m.named))
}

func (m *Monitor) withDeadLetters(names []string) (topics []broker.Topic) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, name := range names {
		topics = append(topics, broker.Topic{Name: name, DeadLetter: m.Broker.Traits().DeadLettersOf(name, m.Group, cmp.Or(m.DeadLetter, m.named[name]))})
	}
	return topics
}

func topicsOf(s *broker.Survey) (names []string) {
	for _, p := range s.Parts {
		names = append(names, p.Topic)
	}
	return append(slices.Compact(names), s.Missing...)
}

func (m *Monitor) survey(ctx context.Context) (broker.Survey, error) {
	surveyor, ok := m.Broker.(broker.Surveyor)
	if !ok {
		return broker.Survey{}, fmt.Errorf("%s cannot tell how far a group has come", m.Broker.Traits().Name)
	}
	s, err := surveyor.Survey(ctx, m.Group, m.knownTopics())
	if err == nil && len(s.Parts)+len(s.Missing)+len(s.Consumers) == 0 {
		err = fmt.Errorf("group %q: %w", m.Group, ErrNoGroup)
	}
	return s, err
}

// Look returns the group's Status. Rates that the broker has to show need two looks.
func (m *Monitor) Look(ctx context.Context) (Status, error) {
	peers, err := m.Peers(ctx)
	f := &facts{peers: peers, log: m.Broker.Traits().Log, masked: m.Masked, mode: fleet.Run, letters: map[string]*int64{}}
	if err != nil && !errors.Is(err, broker.ErrNoDestination) {
		f.unknown = append(f.unknown, "what the members say of themselves: "+err.Error())
	}
	heard := err == nil
	if f.survey, err = m.survey(ctx); err != nil {
		return Status{}, err
	}
	f.at, f.topics, f.unknown = time.Now(), m.withDeadLetters(topicsOf(&f.survey)), append(f.unknown, f.survey.Unknown...)
	for _, topic := range f.survey.Missing {
		// A member that waits for it is the better answer.
		awaited := slices.ContainsFunc(peers, func(p fleet.Peer) bool { _, has := p.Paces[topic]; return has && isLive(p) })
		if !awaited && (len(m.Topics) > 0 || len(f.survey.Parts) == 0) {
			return Status{}, fmt.Errorf("%q: %w; check the name", topic, broker.ErrNoDestination)
		}
	}
	if heard && !slices.ContainsFunc(peers, isLive) {
		f.mode, _ = fleet.ModeOf(ctx, m.control) // it is only a hint
	}
	m.countLetters(ctx, f, heard && len(peers) == 0)

	m.mu.Lock()
	defer m.mu.Unlock()
	f.history = m.history.add(f.at, f.survey.Parts)
	s := f.judge()
	s.Group, s.Broker = m.Group, m.Broker.Traits().Name
	return s, ctx.Err()
}

// LookTwice is Look for a caller that looks no more.
func (m *Monitor) LookTwice(ctx context.Context) (Status, error) {
	if _, err := m.Look(ctx); err != nil {
		return Status{}, err
	}
	pause.For(ctx, Listen)
	return m.Look(ctx)
}

// maxSorted is how many dead letters are read to tell a group's from the others'.
const maxSorted = 10_000

// countLetters takes a destination that does not exist to be empty, unless members have come and gone that would have made it.
func (m *Monitor) countLetters(ctx context.Context, f *facts, hadMembers bool) {
	archivist, ok := m.Broker.(broker.Archivist)
	for _, t := range f.topics {
		if _, counted := f.letters[t.DeadLetter]; counted || !ok {
			continue
		}
		n, err := archivist.CountDeadLetters(ctx, t.DeadLetter)
		shared := n > 0 && t.DeadLetter != m.Broker.Traits().DeadLetterName(t.Name, m.Group)
		if shared && (!f.log || n > maxSorted) {
			f.mayShare = true
		} else if shared {
			n = 0
			err = archivist.ReadDeadLetters(ctx, t.DeadLetter, func(letter *broker.Message) error {
				if group, named := letter.Header(broker.HeaderGroup); !named || string(group) == m.Group {
					n++
				}
				return nil
			})
		}
		if errors.Is(err, broker.ErrNoDestination) {
			if err = nil; hadMembers {
				err = fmt.Errorf("there is no %q; give the members' --dead-letter", t.DeadLetter)
			}
		}
		if f.letters[t.DeadLetter] = &n; err != nil {
			f.letters[t.DeadLetter], f.unknown = nil, append(f.unknown, "the number of dead letters: "+err.Error())
		}
	}
}
