package scenario

import (
	"crypto/rand"
	"database/sql"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/verify/storetest"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/outbox"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/sqldb"
	"github.com/weir/weir/store"
)

// An Outbox is one in SQLite, for a test of the relay on the server.
type Outbox struct {
	*store.SQL
	URL string
	t   *testing.T
}

// NewOutbox returns an empty Outbox.
func NewOutbox(t *testing.T) Outbox {
	url := "sqlite://" + filepath.Join(t.TempDir(), "shop.db")
	o := Outbox{harness.OpenSQL(t, url), url, t}
	testkit.Must(t, outbox.Prepare(t.Context(), o))
	return o
}

// Insert commits events.
func (o Outbox) Insert(events ...outbox.Event) {
	o.t.Helper()
	testkit.Must(o.t, o.Transact(o.t.Context(), sqldb.Limits{MaxIdle: time.Minute}, func(tx *sql.Tx, _ sqldb.Querier) error {
		return outbox.Insert(o.t.Context(), sqldb.InTx(o, tx), events...)
	}))
}

// Run runs statements.
func (o Outbox) Run(statements string, args ...any) {
	o.t.Helper()
	_, err := o.Exec(o.t.Context(), statements, args...)
	testkit.Must(o.t, err)
}

// AwaitHeld waits until all that is left is this many events, of this many held keys.
func (o Outbox) AwaitHeld(keys, events int64) outbox.State {
	o.t.Helper()
	return storetest.AwaitOutbox(o.t, o, "the relay", func(s outbox.State) bool {
		return s.HeldKeys == keys && s.HeldEvents == events && s.Backlog == events
	})
}

// Refusals say what the server's broker refuses.
type Refusals struct {
	// Oversize is the body of an event that it rejects, or nil if it takes any.
	Oversize []byte

	// Headers are those of an event that it rejects, or nil if it takes any.
	Headers map[string]string

	// MakesTopics says that it creates a topic which is missing.
	MakesTopics bool
}

// Relay checks that "weir relay" gives a consumer each key's events in order, under ids that a repeat keeps, and
// that it holds only the keys of the events that the broker refuses.
func (g Target) Relay(t *testing.T, refusals Refusals) {
	const keys, perKey = 6, 20
	topic := g.Create(t)
	o := NewOutbox(t)
	o.Insert(storetest.Numbered(topic, "k", keys, 0, 2)...)
	o.Run("CREATE TABLE backup AS SELECT * FROM weir_outbox")

	refused := []outbox.Event{{Topic: "no such\n*topic*"}}
	if !refusals.MakesTopics {
		refused = append(refused, outbox.Event{Topic: topic + "-missing"})
	}
	if refusals.Oversize != nil {
		refused = append(refused, outbox.Event{Topic: topic, Body: refusals.Oversize})
	}
	if refusals.Headers != nil {
		refused = append(refused, outbox.Event{Topic: topic, Headers: refusals.Headers})
	}
	third := storetest.Numbered(topic, "k", keys, 2, 3)
	for i, e := range refused {
		e.Key = third[i].Key
		third[i] = e
	}
	o.Insert(third...)
	o.Insert(storetest.Numbered(topic, "k", keys, 3, perKey)...)

	var received testkit.Inbox
	cfg := weir.Config{Broker: g.Open(t), Topics: []string{topic}, Group: topic, Order: weir.OrderKey, Handler: received.Handle}
	if traits := cfg.Broker.Traits(); !traits.Log && !traits.KeyedQueue {
		cfg.Key = weir.HeaderField("weir-key")
	}
	testkit.Start(t, cfg).WaitReady(t)
	relay := harness.Weir(t, "relay", "--outbox", o.URL, "--admin", "127.0.0.1:0")
	state := o.AwaitHeld(int64(len(refused)), int64(len(refused)*(perKey-2)))
	for _, k := range state.Held {
		t.Logf("key %s: %s", k.Key, k.Error)
	}
	relay.AwaitAdmin(t, "/readyz", 200, "ok")

	for _, k := range state.Held {
		o.Run("UPDATE weir_outbox SET topic = ?, body = '2', headers = NULL WHERE seq = ?", topic, k.Seq)
	}
	o.Run("UPDATE weir_outbox_held SET due_ms = 0")
	o.AwaitHeld(0, 0)

	// A restore has the first events published again. Each key's last event comes after those.
	o.Run("INSERT INTO weir_outbox SELECT * FROM backup")
	last := storetest.Numbered(topic, "k", keys, perKey, perKey+1)
	for i := range last {
		last[i].Headers = map[string]string{"type": "last"}
	}
	o.Insert(last...)
	o.AwaitHeld(0, 0)
	relay.Stop(t)

	var msgs []broker.Message
	testkit.Wait(t, "each key's last event", func() bool {
		msgs = nil
		ends := 0
		for _, m := range received.Messages() {
			msgs = append(msgs, *m)
			if testkit.Header(m, "type") == "last" {
				ends++
			}
		}
		return ends >= keys
	})
	events := storetest.FirstOfEachID(msgs)
	testkit.Must(t, storetest.CheckNumbered(events))
	testkit.Equal(t, "events", len(events), keys*(perKey+1))
	if len(msgs) < len(events)+2*keys {
		t.Errorf("%d messages have come, which lacks some repeats", len(msgs))
	}
}

// RelayWithoutPermission checks that a topic which the relay may not publish to holds its keys, and is no outage.
func (l Locked) RelayWithoutPermission(t *testing.T) {
	topic := l.Create(t)
	user, url := l.User(t)
	l.Close(t, topic)
	l.Grant(t, l.ReadOnly(user, topic))
	o := NewOutbox(t)
	o.Insert(storetest.Numbered(topic, "k", 3, 0, 4)...)
	harness.Weir(t, "relay", "--outbox", o.URL, "--broker", url)
	testkit.Contains(t, o.AwaitHeld(3, 12).Held[0].Error, broker.ErrDenied.Error())
}

// Noise returns a body of n bytes that does not compress.
func Noise(n int) []byte {
	body := make([]byte, n)
	_, _ = rand.Read(body) // it never fails
	return body
}

// LongHeader returns headers of about n bytes.
func LongHeader(n int) map[string]string { return map[string]string{"long": strings.Repeat("x", n)} }
