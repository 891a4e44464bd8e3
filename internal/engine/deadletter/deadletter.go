// Package deadletter stores the messages that the scheduler has given up on, with headers that say why.
package deadletter

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/engine/logs"
	"github.com/weir/weir/internal/sched"
)

// format is the version of the headers below. docs/reference/formats.md
// describes them.
const format = "1"

// slowStore is how long a dead letter may take before the log says that it is held.
const slowStore = 5 * time.Second

// Config describes a Store.
type Config struct {
	Broker        broker.Broker
	Group         string
	Topics        []string
	DestinationOf func(topic string) string

	// AppVersion is the version of the user's handler, or empty.
	AppVersion string

	// CountedAs returns the name in Topics that stands for a topic, which may be a pattern's.
	CountedAs func(topic string) string

	// KeyIsReplaced says that a message's Key is from the user's field, and the broker's own is in BrokerKey.
	KeyIsReplaced bool

	Logger *slog.Logger
}

// A Store publishes dead letters. It is safe for concurrent use.
type Store struct {
	cfg Config

	// prepared has a channel for each topic, closed after the first try at creating its destination.
	prepared map[string]chan struct{}
}

// NewStore returns a Store whose topics are yet to be prepared.
func NewStore(cfg Config) *Store {
	s := &Store{cfg: cfg, prepared: map[string]chan struct{}{}}
	for _, topic := range cfg.Topics {
		s.prepared[topic] = make(chan struct{})
	}
	return s
}

// ensure creates a topic's destination, unless that exists.
func (s *Store) ensure(ctx context.Context, topic string) error {
	return s.cfg.Broker.Ensure(ctx, broker.Destination{Name: s.cfg.DestinationOf(topic), DeadLettersOf: topic})
}

// Prepare creates a topic's destination, and checks that the member may publish to it. It must be
// called once for each of Topics, and Put waits for it.
func (s *Store) Prepare(ctx context.Context, topic string) error {
	err := s.ensure(ctx, topic)
	close(s.prepared[s.cfg.CountedAs(topic)])
	if err != nil {
		return err
	}
	if prober, ok := s.cfg.Broker.(ops.Prober); ok {
		// Any other error says only that the check could not be made.
		if err := prober.MayPublish(ctx, s.cfg.DestinationOf(topic)); errors.Is(err, broker.ErrDenied) {
			return err
		}
	}
	return nil
}

// Put publishes a dead letter, and returns nil once the broker has confirmed it.
func (s *Store) Put(ctx context.Context, letter *sched.DeadLetter) error {
	if letter.Reason == sched.ReasonCanary {
		return s.passOn(ctx, letter.Stored)
	}
	topic := letter.Message.Topic
	dest := s.cfg.DestinationOf(topic)
	about := slog.GroupAttrs("", logs.Where(letter.Message),
		slog.String("reason", string(letter.Reason)), slog.String("destination", dest))
	slow := time.AfterFunc(slowStore, func() {
		s.cfg.Logger.Error("the broker has not confirmed a dead letter; the message, and any that must run after it, wait until it does", about)
	})
	defer slow.Stop()

	// A message that was parked under key order across topics may be of a topic that is no longer consumed.
	if prepared, isConsumed := s.prepared[s.cfg.CountedAs(topic)]; isConsumed {
		select {
		case <-prepared:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	msgs := []broker.Message{s.compose(letter)}
	err := s.cfg.Broker.Publish(ctx, dest, msgs)
	// The destination may have been deleted since it was prepared.
	if err != nil && s.ensure(ctx, topic) == nil {
		err = s.cfg.Broker.Publish(ctx, dest, msgs)
	}

	if err == nil {
		s.cfg.Logger.Warn("dead letter stored", about, "attempts", letter.Attempts, "error", logs.ErrorAbout(letter.Message, letter.Cause))
	} else if ctx.Err() == nil {
		s.cfg.Logger.Error("cannot store a dead letter; the message, and any that must run after it, wait while weir tries again", about, "error", err)
	}
	return err
}

// passOn sends what a canary fleet has failed to the stable members' queue.
func (s *Store) passOn(ctx context.Context, m *broker.Message) error {
	err := s.cfg.Broker.Publish(ctx, m.Topic, []broker.Message{{Value: m.Value, Headers: m.Headers, Properties: m.Properties}})
	if err != nil && ctx.Err() == nil {
		s.cfg.Logger.Error("cannot pass a message on to the stable members; it is held, and weir will try again", logs.Where(m), "error", err)
	}
	return err
}

// compose returns the original message, with headers that say what happened.
// Its timestamp goes into a header, or a destination that expires messages
// could drop an old one on arrival.
func (s *Store) compose(letter *sched.DeadLetter) broker.Message {
	m := letter.Stored
	var added []broker.Header
	add := func(name, value string) {
		if value != "" {
			added = append(added, broker.Header{Name: name, Value: []byte(value)})
		}
	}
	add(broker.HeaderFormat, format)
	add(broker.HeaderReason, string(letter.Reason))
	add(broker.HeaderError, logs.ErrorText(letter.Cause))
	add(broker.HeaderAttempts, strconv.Itoa(letter.Attempts))
	add(broker.HeaderFailedAt, time.Now().UTC().Format(time.RFC3339Nano))
	add(broker.HeaderGroup, s.cfg.Group)
	add(broker.HeaderAppVersion, s.cfg.AppVersion)
	add(broker.HeaderTopic, m.Topic)
	add(broker.HeaderRenamed, renamed(s.cfg.Broker.Traits().Names))
	if m.Offset >= 0 {
		add(broker.HeaderPartition, strconv.Itoa(int(m.Partition)))
		add(broker.HeaderOffset, strconv.FormatInt(m.Offset, 10))
	}
	if !m.Time.IsZero() {
		add(broker.HeaderTime, m.Time.UTC().Format(time.RFC3339Nano))
	}
	// A key or id from the body can be of any size, and is still there.
	if len(m.ID) <= logs.MaxError {
		add(broker.HeaderID, m.ID)
	}
	key := m.Key
	if s.cfg.KeyIsReplaced {
		key = m.BrokerKey
		if len(m.Key) <= logs.MaxError {
			add(broker.HeaderOrderKey, string(m.Key))
		}
	}

	// When dead letters are consumed and fail again, the new headers replace the old. An earlier failure's
	// version goes even if this member has none.
	kept := slices.DeleteFunc(slices.Clone(m.Headers), func(h broker.Header) bool {
		return h.Name == broker.HeaderAppVersion || slices.ContainsFunc(added, func(a broker.Header) bool { return a.Name == h.Name })
	})
	return broker.Message{Key: key, Value: m.Value, Headers: append(kept, added...), Properties: m.Properties}
}

// renamed lists, for a dead letter, the names that a replay must know.
func renamed(names broker.Names) string {
	var set []string
	for _, role := range broker.ReplayRoles {
		if name := names[role]; name != "" {
			set = append(set, string(role)+"="+name)
		}
	}
	return strings.Join(set, ",")
}
