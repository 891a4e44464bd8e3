package weir

import (
	"context"
	"log/slog"
	"slices"
	"strconv"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/sched"
)

// deadLetterFormat is the version of the headers below. docs/reference/formats.md
// describes them.
const deadLetterFormat = "1"

// slowStore is how long a dead letter may take before the log says that it is held.
const slowStore = 5 * time.Second

// deadLetters stores the messages that the scheduler has given up on.
type deadLetters struct {
	cfg *Config
	log *slog.Logger

	// prepared has a channel for each topic, closed after the first try at
	// creating its destination.
	prepared map[string]chan struct{}
}

func newDeadLetters(cfg *Config, log *slog.Logger) *deadLetters {
	d := &deadLetters{cfg: cfg, log: log, prepared: map[string]chan struct{}{}}
	for _, topic := range cfg.Topics {
		d.prepared[topic] = make(chan struct{})
	}
	return d
}

func (d *deadLetters) ensure(ctx context.Context, topic string) error {
	return d.cfg.Broker.Ensure(ctx, broker.Destination{Name: d.cfg.deadLetterOf(topic), DeadLettersOf: topic})
}

// prepare creates a topic's destination. It is called once for each topic.
func (d *deadLetters) prepare(ctx context.Context, topic string) error {
	defer close(d.prepared[topic])
	return d.ensure(ctx, topic)
}

// store returns nil once the broker has confirmed the dead letter.
func (d *deadLetters) store(ctx context.Context, letter *sched.DeadLetter) error {
	if letter.Reason == sched.ReasonCanary {
		return d.passOn(ctx, letter.Message)
	}
	topic := letter.Message.Topic
	dest := d.cfg.deadLetterOf(topic)
	about := slog.GroupAttrs("", where(letter.Message),
		slog.String("reason", string(letter.Reason)), slog.String("destination", dest))
	slow := time.AfterFunc(slowStore, func() {
		d.log.Error("the broker has not confirmed a dead letter; the message and its key are held until it does", about)
	})
	defer slow.Stop()

	select {
	case <-d.prepared[topic]:
	case <-ctx.Done():
		return ctx.Err()
	}
	msgs := []Message{d.compose(letter)}
	err := d.cfg.Broker.Publish(ctx, dest, msgs)
	// The destination may have been deleted since it was prepared.
	if err != nil && d.ensure(ctx, topic) == nil {
		err = d.cfg.Broker.Publish(ctx, dest, msgs)
	}

	if err == nil {
		d.log.Warn("dead letter stored", about, "attempts", letter.Attempts, "error", echo{errorText(letter.Cause), letter.Message})
	} else if ctx.Err() == nil {
		d.log.Error("cannot store a dead letter; the message and its key are held, and weir will try again", about, "error", err)
	}
	return err
}

// passOn sends what a canary fleet has failed to the stable members' queue.
func (d *deadLetters) passOn(ctx context.Context, m *Message) error {
	err := d.cfg.Broker.Publish(ctx, m.Topic, []Message{{Value: m.Value, Headers: m.Headers, Properties: m.Properties}})
	if err != nil && ctx.Err() == nil {
		d.log.Error("cannot pass a message on to the stable members; it is held, and weir will try again", where(m), "error", err)
	}
	return err
}

// compose returns the original message, with headers that say what happened.
// Its timestamp goes into a header, or a destination that expires messages
// could drop an old one on arrival.
func (d *deadLetters) compose(letter *sched.DeadLetter) Message {
	m := letter.Message
	var added []Header
	add := func(name, value string) {
		if value != "" {
			added = append(added, Header{Name: name, Value: []byte(value)})
		}
	}
	add(broker.HeaderFormat, deadLetterFormat)
	add(broker.HeaderReason, string(letter.Reason))
	add(broker.HeaderError, errorText(letter.Cause))
	add(broker.HeaderAttempts, strconv.Itoa(letter.Attempts))
	add(broker.HeaderFailedAt, time.Now().UTC().Format(time.RFC3339Nano))
	add(broker.HeaderGroup, d.cfg.Group)
	add(broker.HeaderTopic, m.Topic)
	add(broker.HeaderRenamed, renamed(d.cfg.Broker.Traits().Names))
	if m.Offset >= 0 {
		add(broker.HeaderPartition, strconv.Itoa(int(m.Partition)))
		add(broker.HeaderOffset, strconv.FormatInt(m.Offset, 10))
	}
	if !m.Time.IsZero() {
		add(broker.HeaderTime, m.Time.UTC().Format(time.RFC3339Nano))
	}
	// A key or id from the body can be of any size, and is still there.
	if len(m.ID) <= maxErrorText {
		add(broker.HeaderID, m.ID)
	}
	key := m.Key
	if d.cfg.Key != nil {
		key = m.BrokerKey
		if len(m.Key) <= maxErrorText {
			add(broker.HeaderOrderKey, string(m.Key))
		}
	}

	// When dead letters are consumed and fail again, the newest story holds.
	kept := slices.DeleteFunc(slices.Clone(m.Headers), func(h Header) bool {
		return slices.ContainsFunc(added, func(a Header) bool { return a.Name == h.Name })
	})
	return Message{Key: key, Value: m.Value, Headers: append(kept, added...), Properties: m.Properties}
}
