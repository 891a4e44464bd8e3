// Package dlq lists, exports, replays and purges a group's dead letters, on any ops.DeadLetterStore.
package dlq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
)

// A Client works on the dead letters of one group.
type Client struct {
	store  ops.DeadLetterStore
	isLog  bool // the broker is a log, such as Kafka, and not a queue
	names  broker.Names
	group  string
	topics []broker.Topic

	// Viewer's Decoder, if it is set, shows keys and bodies as JSON, and encodes a corrected body.
	Viewer

	// Progress, if set, is told how many letters a stage, such as "reading", has dealt with.
	Progress func(stage string, done, total int64)

	// Waiting, if set, is given a sentence for the user each time that a replay or purge goes on waiting for its turn.
	Waiting func(notice string)
}

// Open returns a Client for the dead letters of a group's topics. It does no I/O. A topic with no Name
// stands for any that is gone, whose letters can be read and purged, but not replayed.
func Open(b broker.Broker, group string, topics []broker.Topic) (*Client, error) {
	traits := b.Traits()
	store, ok := b.(ops.DeadLetterStore)
	if !ok {
		return nil, fmt.Errorf("weir cannot read dead letters on %s", traits.Name)
	}
	return &Client{store: store, isLog: traits.Log, names: traits.Names, group: group, topics: topics}, nil
}

// Destinations returns the topics or queues that hold the dead letters, each once.
func (c *Client) Destinations() (names []string) {
	for _, t := range c.topics {
		if !slices.Contains(names, t.DeadLetter) {
			names = append(names, t.DeadLetter)
		}
	}
	return names
}

// Coverage says how much of the destinations was read. It counts the letters of other groups too.
type Coverage struct {
	Read     int64 `json:"read"`
	Total    int64 `json:"total"`
	Complete bool  `json:"complete"`
}

// errStopScan is returned by a callback to end a scan early, with no error.
var errStopScan = errors.New("the scan was stopped")

// progressEvery is the number of letters after which a scan reports its progress and checks its time limit.
const progressEvery = 1024

// A readFunc passes each message in a destination to each.
type readFunc func(ctx context.Context, destination string, each func(*broker.Message) error) error

// scan reads every destination with read, and calls each for the group's letters that match the filter.
// The Letter is valid only during that call. After each progressEvery letters it stops if timeLimit has passed, unless that is zero.
func (c *Client) scan(ctx context.Context, read readFunc, f Filter, timeLimit time.Duration, each func(*Letter) error) (Coverage, error) {
	began := time.Now()
	filter, err := newMatcher(f)
	if err != nil {
		return Coverage{}, err
	}
	destinations, total, err := c.count(ctx)
	coverage := Coverage{Total: total}
	if err != nil {
		return coverage, err
	}
	for _, destination := range destinations {
		var letter Letter // reused, to save an allocation for each message
		err := read(ctx, destination, func(m *broker.Message) error {
			if coverage.Read > 0 && coverage.Read%progressEvery == 0 {
				c.reportProgress("reading", coverage.Read, coverage.Total)
				if timeLimit > 0 && time.Since(began) > timeLimit {
					return errStopScan
				}
			}
			coverage.Read++
			letter = parseLetter(m)
			if !c.owns(&letter, destination) {
				return nil
			}
			c.inferTopic(&letter, destination)
			if err := c.checkRenames(&letter); err != nil {
				return err
			}
			if err := c.decodeKey(ctx, &letter); err != nil && filter.needsKey() {
				return fmt.Errorf("the dead letters' keys cannot be compared: %w", err)
			}
			if !filter.matches(&letter) {
				return nil
			}
			return each(&letter)
		})
		if errors.Is(err, errStopScan) {
			return coverage, nil
		}
		if err != nil {
			return coverage, err
		}
	}
	return Coverage{Read: coverage.Read, Total: coverage.Read, Complete: true}, nil
}

// browse is a scan that takes no lock and leaves the letters where they are.
func (c *Client) browse(ctx context.Context, f Filter, timeLimit time.Duration, each func(*Letter) error) (Coverage, error) {
	return c.scan(ctx, c.store.ReadDeadLetters, f, timeLimit, each)
}

// count returns the destinations that exist, and how many messages the broker says are in them. It fails if none exists.
func (c *Client) count(ctx context.Context) (existing []string, total int64, err error) {
	for _, destination := range c.Destinations() {
		n, err := c.store.CountDeadLetters(ctx, destination)
		if errors.Is(err, broker.ErrNoDestination) {
			continue
		}
		if err != nil && !errors.Is(err, ops.ErrUncounted) {
			return nil, total, err
		}
		existing = append(existing, destination)
		total += n
	}
	if len(existing) == 0 {
		return nil, 0, MissingError(c.Destinations())
	}
	return existing, total, nil
}

// A MissingError names a group's destinations, of which none exists.
type MissingError []string

func (e MissingError) Error() string {
	return fmt.Sprintf("there is no %q, which a member creates when it starts; if one has run, check the names of the group and the topic, or give --dead-letter",
		strings.Join(e, ", "))
}

// owns reports whether a letter is this group's, since several groups or topics may share a destination.
// The group is compared only on a log. A queue has one group, whatever its members call it.
func (c *Client) owns(l *Letter, destination string) bool {
	if c.isLog && !l.isOfGroup(c.group) {
		return false
	}
	return slices.ContainsFunc(c.topics, func(t broker.Topic) bool {
		return t.DeadLetter == destination && (l.Topic == t.Name || l.Topic == "" || t.Name == "")
	})
}

// HasSeveralTopics reports whether the letters may be of more than one topic.
func (c *Client) HasSeveralTopics() bool {
	return slices.ContainsFunc(c.topics, func(t broker.Topic) bool { return t.Name == "" || t.Name != c.topics[0].Name })
}

// inferTopic fills in the topic of a letter that names none, if only one topic sends its dead letters to destination.
func (c *Client) inferTopic(l *Letter, destination string) {
	if l.Topic != "" {
		return
	}
	var sources []string
	for _, t := range c.topics {
		if t.DeadLetter == destination && t.Name != "" {
			sources = append(sources, t.Name)
		}
	}
	if len(sources) == 1 {
		l.Topic = sources[0]
	}
}

// checkRenames fails if the member that stored a letter had renamed a topic for replays, and this Client has not.
// The Client would replay to a topic that no member reads, and would take replayed letters for new ones.
// A name that only differs from the letter's is accepted, because it may be newer.
func (c *Client) checkRenames(l *Letter) error {
	for pair := range strings.SplitSeq(l.renames, ",") {
		name, _, _ := strings.Cut(pair, "=")
		role := broker.Role(name)
		if slices.Contains(broker.ReplayRoles, role) && c.names[role] == "" {
			return fmt.Errorf("the members have renamed weir's topics; give their config file, or --rename %.600q", l.renames)
		}
	}
	return nil
}

func (c *Client) reportProgress(stage string, done, total int64) {
	if c.Progress != nil {
		c.Progress(stage, done, max(done, total))
	}
}
