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
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/member"
)

const (
	// oldBeatsPatience is how long the search for members that have gone may take.
	oldBeatsPatience = time.Second

	// rewatchAfter is how soon heartbeats that could not be read are tried again.
	rewatchAfter = 5 * time.Second

	// absentPatience is how long the broker gets to say which of the silent members it has lost.
	absentPatience = 2 * time.Second

	// describeTimeout is how long the broker's view may take. It is longer than a driver waits for one
	// node, so that the driver can answer with the rest.
	describeTimeout = 10 * time.Second

	// closePatience is how long Close waits for a driver that does not let go.
	closePatience = 2 * time.Second

	// Listen is long enough to hear each member once on a LAN, and to see a backlog move.
	Listen = 1200 * time.Millisecond
)

// A Target names a group.
type Target struct {
	Broker broker.Broker
	Group  string

	// Without these, they are what the members or the broker say.
	Topics       []string
	TopicPattern string // see CheckPattern; Topics, if any, go before it
	DeadLetter   string

	// Decoder, if set, lets the tools show the group's messages as JSON, and encode a corrected body.
	Decoder broker.Decoder
}

// A Monitor follows a group. Its methods may be called concurrently.
type Monitor struct {
	Target

	// Masked keeps what handlers repeat of a body out of the errors that it shows.
	Masked bool

	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	closing sync.Once
	control broker.Control // nil without a control plane

	heartbeats   source[[]member.Peer]
	descriptions source[ops.GroupDescription]
	modes        source[fleet.Mode]
	letters      source[letterCounts]
	parkingLogs  source[[]storedLogs]
	orphans      source[[]ops.Orphan]

	// Only the one read of the heartbeats that is under way uses these.
	watchErr   error
	watchTried time.Time

	mu      sync.Mutex // is never held during I/O
	watcher *member.Watcher
	named   map[string]string // each topic that a member has had, and where its dead letters go
	history history
	merged  Merged
	sorted  map[string]sortedLetters // by destination

	given    *broker.Pattern // TopicPattern; it does not change
	reported patterns
	guessed  *string // see guessSharedLetters
}

// Open returns a Monitor of a group. It does no I/O.
func Open(t Target) *Monitor {
	m := &Monitor{Target: t, named: map[string]string{}, sorted: map[string]sortedLetters{}}
	m.given, _ = t.pattern() // the caller has checked it
	m.ctx, m.cancel = context.WithCancel(context.Background())
	// Reading the heartbeats of a large group takes time, so it goes on while a look does without them.
	m.heartbeats.init(m.ctx, 5*time.Second, 30*time.Second)
	// A driver may answer with a part of its view once its deadline has passed.
	m.descriptions.init(m.ctx, describeTimeout+time.Second, describeTimeout)
	m.modes.init(m.ctx, 3*time.Second, 10*time.Second)
	m.letters.init(m.ctx, 5*time.Second, 30*time.Second)
	m.parkingLogs.init(m.ctx, 5*time.Second, 30*time.Second)
	m.orphans.init(m.ctx, 5*time.Second, 30*time.Second)
	if controller, ok := t.Broker.(broker.Controller); ok {
		m.control = controller.Control(t.Group, "")
	}
	return m
}

// Close stops following the group. It leaves the Broker open, and may be called again.
func (m *Monitor) Close() {
	m.cancel()
	m.closing.Do(func() {
		closed := make(chan struct{})
		go func() {
			defer close(closed)
			m.setWatcher(nil)
			if m.control != nil {
				m.control.Close()
			}
		}()
		select {
		case <-closed:
		case <-time.After(closePatience):
		}
	})
}

// setWatcher replaces the watcher, and closes the old one.
func (m *Monitor) setWatcher(w *member.Watcher) {
	m.mu.Lock()
	old := m.watcher
	m.watcher = w
	m.mu.Unlock()
	if old != nil {
		old.Close()
	}
}

// currentWatcher returns nil while the heartbeats are not followed.
func (m *Monitor) currentWatcher() *member.Watcher {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.watcher
}

// Peers returns the live members, or if there are none, those of the last 10 minutes. It returns
// broker.ErrNoDestination if none has ever run with a control plane.
func (m *Monitor) Peers(ctx context.Context) ([]member.Peer, error) {
	if m.control == nil {
		return nil, broker.ErrNoDestination
	}
	peers, err := m.heartbeats.read(ctx, m.readPeers)
	return slices.Clone(peers), err // callers may share one read
}

// readPeers asks the watcher for the peers, and notes their topics. It starts a watcher if there is none.
func (m *Monitor) readPeers(ctx context.Context) ([]member.Peer, error) {
	if m.currentWatcher() == nil && time.Since(m.watchTried) > rewatchAfter {
		m.watchErr = m.startWatching(ctx)
		m.watchTried = time.Now()
	}
	w := m.currentWatcher()
	if w == nil {
		return nil, cmp.Or(m.watchErr, m.ctx.Err())
	}
	// When this deadline passes, silent members only stay suspects.
	brief, cancel := context.WithTimeout(ctx, absentPatience)
	defer cancel()
	peers, err := w.Peers(brief)
	if err != nil && brief.Err() == nil {
		m.watchErr = err
		m.setWatcher(nil)
		return nil, err
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	for _, p := range peers {
		for _, t := range cmp.Or(p.Report, &member.Report{}).Topics {
			m.named[t.Topic] = t.DeadLetter
		}
		for topic := range p.Paces {
			if _, known := m.named[topic]; !known {
				m.named[topic] = ""
			}
		}
	}
	m.notePatterns(peers)
	m.merged = mergedBy(peers)
	return peers, nil
}

// startWatching starts a watcher. It reads further back if no member has been heard lately.
func (m *Monitor) startWatching(ctx context.Context) error {
	w, err := m.watch(ctx, member.Recent)
	if err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	m.setWatcher(w)
	if w.Empty() {
		brief, cancel := context.WithTimeout(ctx, oldBeatsPatience)
		defer cancel()
		if older, err := m.watch(brief, broker.HeartbeatHistory); err == nil {
			m.setWatcher(older)
		}
	}
	return nil
}

// watch returns a watcher that lasts as long as the Monitor. ctx limits only the time that it takes to start.
func (m *Monitor) watch(ctx context.Context, back time.Duration) (*member.Watcher, error) {
	watching, cancel := context.WithCancel(m.ctx)
	defer context.AfterFunc(ctx, cancel)()
	w, err := member.Watch(watching, m.control, m.Group, back)
	if err != nil {
		cancel()
	}
	return w, err
}

// ErrNoGroup is wrapped by the error for a group of which nothing is known.
var ErrNoGroup = errors.New("it has no position and no member")

// Discover returns the group's topics, and where their dead letters go.
func (m *Monitor) Discover(ctx context.Context) ([]broker.Topic, error) {
	_, _ = m.Peers(ctx) // without them, the broker and the defaults have to do
	m.guessSharedLetters(ctx)
	names := m.knownTopics()
	if len(m.Topics) == 0 {
		described, err := m.describeGroup(ctx)
		if err != nil {
			return nil, err
		}
		names = m.topicsOf(&described)
	}
	return m.withDeadLetters(names), nil
}

// knownTopics returns the topics that the caller has named, or else those that members have.
func (m *Monitor) knownTopics() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.Topics) > 0 {
		return m.Topics
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(m.named)), isPattern)
}

// withDeadLetters pairs each topic with the destination of its dead letters: the caller's, the members' or the default.
func (m *Monitor) withDeadLetters(names []string) (topics []broker.Topic) {
	patterns := m.patterns()
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, name := range names {
		given := cmp.Or(m.DeadLetter, m.named[name], m.guessedLetters())
		if p := patterns.of(name); p != nil {
			given = p.DeadLetter
		}
		topics = append(topics, broker.Topic{Name: name, DeadLetter: m.Broker.Traits().DeadLettersOf(name, m.Group, given)})
	}
	return topics
}

// topicsOf returns the topics in the broker's view. If a part of that was unreadable, a whole topic may be
// missing from it, so the known topics are added.
func (m *Monitor) topicsOf(s *ops.GroupDescription) (names []string) {
	for _, p := range s.Parts {
		names = append(names, p.Topic)
	}
	names = append(slices.Compact(names), s.Missing...)
	if len(s.Unreadable) == 0 {
		return names
	}
	for _, name := range m.Merged().Widen(m.knownTopics()) {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// describeGroup reads the broker's view of the group.
func (m *Monitor) describeGroup(ctx context.Context) (ops.GroupDescription, error) {
	describer, ok := m.Broker.(ops.GroupDescriber)
	if !ok {
		return ops.GroupDescription{}, fmt.Errorf("%s cannot tell how far a group has come: %w", m.Broker.Traits().Name, errors.ErrUnsupported)
	}
	if len(m.Topics) == 0 && len(m.patterns()) > 0 {
		return m.describePattern(ctx, describer)
	}
	s, err := describer.DescribeGroup(ctx, m.Group, m.Merged().Widen(m.knownTopics()))
	if err == nil && len(s.Parts)+len(s.Missing)+len(s.Consumers)+len(s.Unreadable) == 0 {
		err = fmt.Errorf("group %q: %w", m.Group, ErrNoGroup)
	}
	return s, err
}
