package pulsar

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/weir/weir/broker/internal/session"
	"github.com/weir/weir/internal/base/pause"
)

// The client acknowledges and drops an entry that it takes for corrupt, and it takes a message with an empty
// body and no properties for that. It passes over an encrypted one. It tells only its log, so weir listens there:
// it clears the id that the client is about to acknowledge, and fetches the message from the admin API in its turn.

// A logWatcher is the client's log. It tells a consumer's dropTracker of each entry that the client drops,
// and counts reconnects.
type logWatcher struct {
	connected *sync.Map // the addresses to which the client has had a connection
	client    *client
	attrs     []slog.Attr
}

func (w logWatcher) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelInfo
}
func (w logWatcher) WithAttrs(more []slog.Attr) slog.Handler {
	w.attrs = slices.Concat(w.attrs, more)
	return w
}
func (w logWatcher) WithGroup(string) slog.Handler { return w }

// Handle implements slog.Handler. The client gives these events no type, so this goes by the text of the line.
func (w logWatcher) Handle(_ context.Context, r slog.Record) error {
	if r.Message == connectedLine {
		w.countReconnect()
	}
	if r.Level < slog.LevelError {
		return nil
	}
	var key consumerKey
	drop := droppedEntry{encrypted: strings.Contains(r.Message, "due to decryption err")}
	for _, a := range w.attrs {
		switch id, isID := a.Value.Any().(proto.Message); {
		case a.Key == "topic":
			key.topic = a.Value.String()
		case a.Key == "name":
			key.name = a.Value.String()
		case isID && strings.HasPrefix(r.Message, "Discarding corrupted"):
			drop.at = &position{clearField(id, "ledgerId"), clearField(id, "entryId")}
		}
	}
	if tracker, known := w.client.dropTrackers.Load(key); known && (drop.encrypted || drop.at != nil) {
		tracker.(*dropTracker).add(drop)
	}
	return nil
}

// clearField sets a field of an id to -1, which names no entry, and returns what it was.
func clearField(id proto.Message, name protoreflect.Name) int64 {
	m := id.ProtoReflect()
	field := m.Descriptor().Fields().ByName(name)
	was := m.Get(field).Uint()
	m.Set(field, protoreflect.ValueOfUint64(1<<64-1))
	return int64(was)
}

type consumerKey struct{ topic, name string }

// A droppedEntry is an entry that the client has left out. Its place is after that many messages.
type droppedEntry struct {
	after     int64
	at        *position
	encrypted bool
}

// A dropTracker knows where among a consumer's messages the client has dropped entries. It counts the messages
// as the client's ConsumerInterceptor.
type dropTracker struct {
	wake chan struct{}

	mu            sync.Mutex
	queued, taken int64
	dropped       int64
	drops         []droppedEntry
}

func (t *dropTracker) BeforeConsume(pulsar.ConsumerMessage) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.queued++
}

func (*dropTracker) OnAcknowledge(pulsar.Consumer, pulsar.MessageID)        {}
func (*dropTracker) OnNegativeAcksSend(pulsar.Consumer, []pulsar.MessageID) {}

func (t *dropTracker) add(drop droppedEntry) {
	t.mu.Lock()
	drop.after = t.queued
	t.dropped++
	t.drops = append(t.drops, drop)
	t.mu.Unlock()
	pause.Nudge(t.wake)
}

// received returns how many messages and dropped entries the client has had from the broker.
func (t *dropTracker) received() int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.queued + t.dropped
}

func (t *dropTracker) hasDropped(offset int64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.ContainsFunc(t.drops, func(drop droppedEntry) bool { return drop.at != nil && drop.at.offset() == offset })
}

// next returns the dropped entry that comes before the next message, if there is one. Otherwise, if the caller
// has that message, it counts the message as taken.
func (t *dropTracker) next(hasMessage bool) (drop droppedEntry, found bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	found = len(t.drops) > 0 && t.drops[0].after <= t.taken
	if found {
		drop = t.drops[0]
		t.drops = t.drops[1:]
	} else if hasMessage {
		t.taken++
	}
	return drop, found
}

// A fetched is an empty message as the admin API describes it.
type fetched struct {
	at position
	http.Header
}

// fetchDropped reads an empty message that the client has dropped from the admin API. It fails for an entry
// that is damaged or encrypted.
func (b *Broker) fetchDropped(ctx context.Context, part topic, drop droppedEntry) (incoming, error) {
	if drop.encrypted {
		return nil, session.Fatal(errors.New("it has a message that its producer has encrypted, and weir has no key"))
	}
	reply, err := b.entryAt(ctx, part, *drop.at)
	if err == nil && (len(reply.body) > 0 || reply.header.Get("X-Pulsar-num-batch-message") != "") {
		err = errors.New("it is damaged; weir seek can pass it")
	}
	if err != nil {
		return nil, fmt.Errorf("the entry at offset %d cannot be read: %w", drop.at.offset(), err)
	}
	return fetched{*drop.at, reply.header}, nil
}

func (f fetched) time(name string) time.Time {
	t, _ := time.Parse(time.RFC3339, f.Get(name)) // zero if it has none
	return t
}

func (f fetched) OrderingKey() string {
	key, _ := base64.StdEncoding.DecodeString(f.Get("X-Pulsar-Base64-ordering-key")) // likewise
	return string(key)
}

func (f fetched) ID() pulsar.MessageID        { return pulsar.NewMessageID(f.at.Ledger, f.at.Entry, -1, 0) }
func (f fetched) Key() string                 { return f.Get("X-Pulsar-partition-key") }
func (f fetched) PublishTime() time.Time      { return f.time("X-Pulsar-publish-time") }
func (f fetched) EventTime() time.Time        { return f.time("X-Pulsar-event-time") }
func (f fetched) ProducerName() string        { return f.Get("X-Pulsar-producer-name") }
func (f fetched) GetReplicatedFrom() string   { return f.Get("X-Pulsar-replicated-from") }
func (fetched) Payload() []byte               { return []byte{} }
func (fetched) Properties() map[string]string { return nil }
func (fetched) SchemaVersion() []byte         { return nil }
