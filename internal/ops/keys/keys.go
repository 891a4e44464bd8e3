// Package keys is "weir keys": it lists the keys that wait, and has members retry, correct or give up their messages.
//
// Parked keys are read from the broker, so they are found with no member running. Keys that wait only in a member's
// memory come from its report (scan.go). A change is first previewed (preview.go), which yields a command that is
// pinned to the messages that were seen. The members that have those messages carry it out (apply.go).
package keys

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/base/spell"
	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/ops/status"
	"github.com/weir/weir/internal/parking"
)

// A Client works on the waiting keys of one group. Its methods may be called concurrently.
type Client struct {
	monitor *status.Monitor
	topics  []string
	merged  status.Merged

	orphans    []ops.Orphan
	orphansErr error // says that there may be more
}

// Open returns a Client for the topics of a Monitor's group, and for deleted ones that have left parked messages.
func Open(ctx context.Context, monitor *status.Monitor) (*Client, error) {
	topics, err := monitor.Discover(ctx)
	if err != nil && !status.IsNothingLeft(err) {
		return nil, err
	}
	c := &Client{monitor: monitor, merged: monitor.Merged()}
	c.orphans, c.orphansErr = monitor.Orphans(ctx)
	if err != nil && len(c.orphans) == 0 {
		return nil, err
	}
	for _, t := range topics {
		c.topics = append(c.topics, t.Name)
	}
	c.topics = c.merged.Widen(c.topics)
	for _, o := range c.orphans {
		if !slices.Contains(c.topics, o.Topic) {
			c.topics = append(c.topics, o.Topic)
		}
	}
	return c, nil
}

// A State says why a key waits. It is Flowing, Damaged or a member.StuckState, so that "weir status" has the same word for it.
type State string

// The states that the code tells apart. docs/guides/oncall.md has all of them.
const (
	Flowing State = "flowing"
	Damaged State = "damaged"
)

// A Key is a key that waits. Its JSON is stable: it may gain fields, and loses none.
type Key struct {
	// Key is as package spell writes it. For a message that has no order it is the message's id.
	Key string `json:"key"`

	// Ref names the key together with the message that it waits for.
	Ref string `json:"ref"`

	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Tenant    string `json:"tenant"` // as package spell writes it

	// MessageTopic is the topic of its first message, under key order across topics, where that is known.
	// Topic is then only where the key is kept.
	MessageTopic string `json:"message_topic,omitempty"`

	State    State      `json:"state"`
	Since    time.Time  `json:"since"`
	Messages int64      `json:"messages"` // unfinished, among them the first
	Attempts int        `json:"attempts"` // that its first message has used
	Due      *time.Time `json:"due"`      // of the next attempt, or null if no time is set
	Error    string     `json:"error"`

	// Started is when the attempt began that is running, or null if no member reports one.
	Started *time.Time `json:"started"`

	// ErrorLine is the line that names Error.
	ErrorLine string `json:"error_line"`

	// Parked says that its messages are in the parking log. Otherwise they are in the memory of Member.
	Parked bool   `json:"parked"`
	Member string `json:"member,omitempty"`

	// Stopped says that it is held and not retried, as after a permanent failure.
	Stopped bool `json:"stopped"`

	Replay bool `json:"replay"` // its messages are replayed dead letters
	Edited bool `json:"edited"` // its first message has a corrected body

	name   string
	stored *parking.Key  // for a parked key
	stuck  *member.Stuck // for any other
	orphan *ops.Orphan   // for a parked key whose partition no longer exists

	merged status.Merged

	// canRepair says that Member is of a version that takes repairs.
	canRepair bool
}

// parkedKey describes a key of a parking log's index.
func parkedKey(topic string, partition int32, stored *parking.Key) Key {
	k := Key{
		Topic: topic, Partition: partition, Tenant: spell.Field(stored.Tenant.String()),
		State: State(stored.State.String()), Since: time.UnixMilli(stored.Since).UTC(), Messages: stored.Unfinished(), Error: stored.Error.String(),
		Parked: true, Replay: stored.IsReplay(), Edited: stored.Body != nil, Stopped: stored.State == parking.Stopped,
		name: stored.Name, stored: stored,
	}
	// The stored number is that of the next attempt, and does not rise after the last.
	k.Attempts = max(0, int(stored.Attempt)-1)
	if stored.State == parking.Held || stored.State == parking.Stopped {
		k.Attempts = int(stored.Attempt)
		k.State = State(member.Held)
	}
	if stored.Due != 0 {
		k.Due = new(time.UnixMilli(stored.Due).UTC())
	}
	return k
}

// keyInMemory describes the key of a message that a member reports as stuck.
func keyInMemory(p *member.Peer, stuck *member.Stuck) Key {
	k := Key{
		Topic: stuck.Topic, Partition: stuck.Partition, Tenant: stuck.Tenant,
		State: State(stuck.State), Since: stuck.Since, Messages: int64(stuck.Behind) + 1, Attempts: stuck.Attempt, Error: stuck.Error.Text,
		Member: p.ID, Stopped: stuck.Stopped, name: string(stuck.Name), stuck: stuck, canRepair: p.Report.Repairs != nil,
	}
	if !k.canRepair { // such a member reports no Name
		k.name = stuck.Key
	}
	if stuck.State == member.Postponed {
		k.Attempts = max(0, stuck.Attempt-1)
	}
	if !stuck.Due.IsZero() {
		k.Due = &stuck.Due
	}
	k.addAttempt(stuck)
	return k
}

// addAttempt adds the running attempt that a member reports, if there is one. A parking log knows nothing of those.
func (k *Key) addAttempt(stuck *member.Stuck) {
	if stuck.Started.IsZero() || k.State == Flowing {
		return
	}
	k.Started = &stuck.Started
	k.Due = nil
	if stuck.State == member.Running || stuck.State == member.Late || stuck.State == member.Hung {
		k.State = State(stuck.State)
		k.Attempts = max(0, stuck.Attempt-1) // the one that runs is not used yet
	}
}

// ShownTopic returns the topic to show for the key, as status.Merged.Label does.
func (k *Key) ShownTopic() string { return k.merged.Label(k.Topic, k.MessageTopic) }

// head returns the number by which a repair names the first message of a parked key.
func (k *Key) head() int64 {
	if k.State == Flowing {
		return -1
	}
	return k.stored.Head
}

// ref returns what Ref is to be. That is left until a key is shown, since most of a large listing are only counted.
func (k *Key) ref() string {
	switch {
	case !k.Parked:
		return fmt.Sprintf("%s.%d", k.Member, k.stuck.Serial)
	case k.State == Flowing:
		return fmt.Sprintf("%016x", k.stored.Run)
	}
	return fmt.Sprintf("%016x.%d", k.stored.Run, k.stored.Head)
}

// why says what the key waits for.
func (k *Key) why() string {
	if k.orphan != nil {
		return explainOrphan(k.orphan)
	}
	switch k.State {
	case Flowing:
		return "It only waits for a worker, and was parked for the size of its backlog."
	case State(member.Retrying):
		return "Its first message has failed, and has attempts left."
	case State(member.Postponed):
		return "The handler has asked for a delay."
	case State(member.Held):
		return status.HeldAdvice(k.Key, k.Stopped)
	case Damaged:
		return "Its next parked message cannot be read, so it waits for weir keys dead-letter."
	case State(member.TooEarly):
		return "Its first message has come too early, and waits for another."
	case State(member.Unstored):
		return "The broker refuses the dead letter of its first message."
	}
	return "An attempt at its first message is running."
}
