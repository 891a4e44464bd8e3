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

func ordinaryKeys() []string {
	keys := make([]string, keyCount)
	for i := range keys {
		keys[i] = fmt.Sprint("key-", i)
	}
	return keys
}

type event struct {
	history.Message
	Sent    time.Duration `json:"sent_ns,omitempty"` // on the service's clock
	Padding []byte        `json:"padding,omitempty"`
}

// publish sends the next events of each key.
func (d *drill) publish(ctx context.Context, each, padding int, keys ...string) error {
	d.publishing.Lock()
	defer d.publishing.Unlock()
	next, noise := d.counts(), make([]byte, padding*3/4)
	var msgs []broker.Message
	for range each {
		for _, key := range keys {
			_, _ = rand.Read(noise) // so that a fetch is as large as it looks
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

func (d *drill) counts() map[string]int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return maps.Clone(d.published)
}

func (d *drill) total() (n int) {
	for _, count := range d.counts() {
		n += count
	}
	return n
}

func (d *drill) deadSoFar() map[history.Message]string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return maps.Clone(d.dead)
}

func (d *drill) readDeadLetters(ctx context.Context) error {
	c, err := weir.New(weir.Config{
		Broker: d.Broker, Topics: []string{d.deadLetters()}, Group: d.audit(), DeadLetter: d.audit(),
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

// catchUp waits until each key has reached the last event published so far.
// Whether it skipped any is for the verdict.
func (d *drill) catchUp(ctx context.Context) error {
	want := d.counts()
	return await(ctx, "the members to catch up", func() bool {
		dead := d.deadSoFar()
		for key, n := range want {
			if d.service.reached(key) < n && dead[history.Message{Key: key, Seq: n - 1}] == "" && !d.service.isHeld(key) {
				return false
			}
		}
		return true
	})
}
