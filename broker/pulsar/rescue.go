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
// it blanks the id that the client is about to acknowledge, and fetches the message from the admin API in its turn.

// An ear is the client's log.
type ear struct {
	client *client
	attrs  []slog.Attr
}

func (e ear) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelError }
func (e ear) WithAttrs(more []slog.Attr) slog.Handler {
	return ear{e.client, slices.Concat(e.attrs, more)}
}
func (e ear) WithGroup(string) slog.Handler { return e }

func (e ear) Handle(_ context.Context, r slog.Record) error {
	var key listenerKey
	h := hole{encrypted: strings.Contains(r.Message, "due to decryption err")}
	for _, a := range e.attrs {
		switch id, isID := a.Value.Any().(proto.Message); {
		case a.Key == "topic":
			key.topic = a.Value.String()
		case a.Key == "name":
			key.name = a.Value.String()
		case isID && strings.HasPrefix(r.Message, "Discarding corrupted"):
			h.at = &position{blank(id, "ledgerId"), blank(id, "entryId")}
		}
	}
	if l, known := e.client.listeners.Load(key); known && (h.encrypted || h.at != nil) {
		l.(*listener).add(h)
	}
	return nil
}

// blank sets a field of an id to -1, which names no entry, and returns what it was.
func blank(id proto.Message, name protoreflect.Name) int64 {
	m := id.ProtoReflect()
	field := m.Descriptor().Fields().ByName(name)
	was := m.Get(field).Uint()
	m.Set(field, protoreflect.ValueOfUint64(1<<64-1))
	return int64(was)
}

type listenerKey struct{ topic, name string }

// A hole is an entry that the client has left out, after so many messages.
type hole struct {
	after     int64
	at        *position
	encrypted bool
}

// A listener knows where a tap's holes are. It is the client's ConsumerInterceptor.
type listener struct {
	news chan struct{}

	mu            sync.Mutex
	queued, taken int64
	dropped       int64
	holes         []hole
}

func (l *listener) BeforeConsume(pulsar.ConsumerMessage) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queued++
}

func (*listener) OnAcknowledge(pulsar.Consumer, pulsar.MessageID)        {}
func (*listener) OnNegativeAcksSend(pulsar.Consumer, []pulsar.MessageID) {}

func (l *listener) add(h hole) {
	l.mu.Lock()
	h.after = l.queued
	l.dropped++
	l.holes = append(l.holes, h)
	l.mu.Unlock()
	pause.Nudge(l.news)
}

// received is how many messages and holes the client has had from the broker.
func (l *listener) received() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.queued + l.dropped
}

func (l *listener) hasHoleAt(offset int64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.ContainsFunc(l.holes, func(h hole) bool { return h.at != nil && h.at.offset() == offset })
}

// next returns a hole that comes before the next message. If there is none and the caller has that message, it counts as taken.
func (l *listener) next(hasMessage bool) (h hole, found bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	found = len(l.holes) > 0 && l.holes[0].after <= l.taken
	if found {
		h = l.holes[0]
		l.holes = l.holes[1:]
	} else if hasMessage {
		l.taken++
	}
	return h, found
}

// A fetched is an empty message as the admin API describes it.
type fetched struct {
	at position
	http.Header
}

func (b *Broker) rescue(ctx context.Context, part topic, h hole) (incoming, error) {
	if h.encrypted {
		return nil, session.Fatal(errors.New("it has a message that its producer has encrypted, and weir has no key"))
	}
	reply, err := b.request(ctx, http.MethodGet, part.path(fmt.Sprintf("/ledger/%d/entry/%d", h.at.Ledger, h.at.Entry)), nil)
	if err == nil && (len(reply.body) > 0 || reply.header.Get("X-Pulsar-num-batch-message") != "") {
		err = errors.New("it is damaged; weir seek can pass it")
	}
	if err != nil {
		return nil, fmt.Errorf("the entry at offset %d cannot be read: %w", h.at.offset(), err)
	}
	return fetched{*h.at, reply.header}, nil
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
