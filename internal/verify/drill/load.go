package drill

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/verify/history"
)

// ordinaryKeys returns the keys of the steady load, which the handler treats in no special way.
func ordinaryKeys() []string { return numberedKeys(keyCount) }

func numberedKeys(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprint("key-", i)
	}
	return keys
}

// An event is the body of a message: its key, and its number within that key.
type event struct {
	history.Message
	Sent    time.Duration `json:"sent_ns,omitempty"` // on the service's clock
	Padding []byte        `json:"padding,omitempty"`
}

// publish sends the next perKey events of each key, each with about padding more bytes.
func (d *drill) publish(ctx context.Context, perKey, padding int, keys ...string) error {
	d.publishing.Lock()
	defer d.publishing.Unlock()
	next := d.publishedByKey()
	noise := make([]byte, padding*3/4) // JSON has it in base64, which is a third longer.
	var msgs []broker.Message
	for range perKey {
		for _, key := range keys {
			_, _ = rand.Read(noise) // Random bytes do not compress, so a fetch is as large as it looks.
			body, _ := json.Marshal(event{history.Message{Key: key, Seq: next[key]}, d.service.Now(), noise})
			msgs = append(msgs, broker.Message{Key: []byte(key), Value: body, ID: rand.Text()})
			next[key]++
		}
	}
	if err := d.send(ctx, msgs); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, key := range keys {
		d.published[key] = next[key]
	}
	return nil
}

func (d *drill) publishedByKey() map[string]int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return maps.Clone(d.published)
}

func (d *drill) totalPublished() (n int) {
	for _, count := range d.publishedByKey() {
		n += count
	}
	return n
}

func (d *drill) deadLetterReasons() map[history.Message]string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return maps.Clone(d.dead)
}

// isDeadLetter reports whether a key's first event has become a dead letter.
func (d *drill) isDeadLetter(key string) bool {
	return d.deadLetterReasons()[history.Message{Key: key}] != ""
}

// readDeadLetters records each dead letter that arrives, until ctx ends.
func (d *drill) readDeadLetters(ctx context.Context) error {
	c, err := weir.New(weir.Config{
		Broker: d.Broker, Topics: []string{d.deadLetterTopic()}, Group: d.auditName(), DeadLetter: d.auditName(),
		Logger: slog.New(slog.DiscardHandler),
		Handler: func(_ context.Context, m *weir.Message) error {
			var e event
			if json.Unmarshal(m.Value, &e) == nil {
				reason, _ := m.Header("weir-reason")
				d.mu.Lock()
				defer d.mu.Unlock()
				d.dead[e.Message] = string(reason)
			}
			return nil
		},
	})
	if err != nil {
		return err
	}
	return c.Run(ctx)
}

// catchUp waits until the last event so far of each key is done or a dead letter, unless the key is blocked.
// Whether any event before it was lost is judged at the end.
func (d *drill) catchUp(ctx context.Context) error {
	want := d.publishedByKey()
	return await(ctx, "the members to catch up", func() bool {
		dead := d.deadLetterReasons()
		for key, n := range want {
			if d.service.reached(key) < n && dead[history.Message{Key: key, Seq: n - 1}] == "" && !d.service.isBlocked(key) {
				return false
			}
		}
		return true
	})
}
