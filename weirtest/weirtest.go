// Package weirtest tests a handler under weir's real scheduler, with no broker and no waiting.
//
// The scheduler runs on a fake clock, which skips each backoff. Handlers and hooks run on the
// real one, so they can use a database or an httptest.Server as they would anywhere.
package weirtest

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker/memory"
)

// Name is the group and the topic of a Config that names none.
const Name = "test"

// Patience is how long Run goes on, by the fake clock, while no message is finished. It
// waits for Config.MaxWait beyond that, and once more for the next attempt of each parked key.
const Patience = 15 * time.Minute

// Message builds a message. An empty key is none, and headers are a name and a value in turn.
func Message(key, body string, headers ...string) weir.Message {
	if len(headers)%2 != 0 {
		panic("weirtest: the header " + headers[len(headers)-1] + " has no value")
	}
	m := weir.Message{Value: []byte(body)}
	if key != "" {
		m.Key = []byte(key)
	}
	for pair := range slices.Chunk(headers, 2) {
		m.Headers = append(m.Headers, weir.Header{Name: pair[0], Value: []byte(pair[1])})
	}
	return m
}

// JSON is Message with value as its body. It panics if that cannot be encoded.
func JSON[T any](key string, value T, headers ...string) weir.Message {
	body, err := json.Marshal(value)
	if err != nil {
		panic("weirtest: " + err.Error())
	}
	return Message(key, string(body), headers...)
}

// On returns m as a message of a topic. Without it, that is the first of Config.Topics.
func On(topic string, m weir.Message) weir.Message {
	m.Topic = topic
	return m
}

// Run feeds msgs to cfg's handler, in order and on one partition of each topic. It returns when
// each is done, filtered or a dead letter, or Patience has run out.
//
// cfg may be the program's own: Run replaces its Broker, and leaves out its Lease, Health and
// Start. Without a Logger, weir's warnings go to the test's log. Run cannot be called within synctest.Test.
func Run(t *testing.T, cfg weir.Config, msgs ...weir.Message) Result {
	t.Helper()
	msgs = slices.Clone(msgs)
	cfg.Topics = slices.Clone(cfg.Topics)
	if len(cfg.Topics) == 0 {
		cfg.Topics = assignTopics(msgs)
	}
	for i := range msgs {
		m := &msgs[i]
		m.Topic = cmp.Or(m.Topic, cfg.Topics[0])
		now := time.Now()
		if cfg.Order == weir.OrderKeyAcrossTopics { // so that messages with no time of their own run as they are listed
			now = now.Add(time.Duration(i-len(msgs)) * time.Millisecond)
		}
		m.Time = cmp.Or(m.Time, now)
		if !slices.Contains(cfg.Topics, m.Topic) {
			t.Fatalf("weirtest: message %d is on the topic %q, which is not among Config.Topics", i, m.Topic)
		}
	}
	cfg.Group = cmp.Or(cfg.Group, Name)
	cfg.Lease = nil
	cfg.Health = nil
	cfg.Start = weir.Start{}
	cfg.Load = func() float64 { return 0 } // CPU time means nothing beside a fake clock
	cfg.Logger = cmp.Or(cfg.Logger, slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})))

	out := newOutside(t.Context())
	defer out.close()
	var result Result
	var err error
	synctest.Test(t, func(t *testing.T) { result, err = consume(t.Context(), cfg, msgs, out) })
	if err != nil {
		t.Fatalf("weirtest: %v", err)
	}
	return result
}

// assignTopics puts the messages that name no topic on Name, and returns all the topics of msgs, sorted.
func assignTopics(msgs []weir.Message) []string {
	if len(msgs) == 0 {
		return []string{Name}
	}
	var topics []string
	for i := range msgs {
		msgs[i].Topic = cmp.Or(msgs[i].Topic, Name)
		topics = append(topics, msgs[i].Topic)
	}
	slices.Sort(topics)
	return slices.Compact(topics)
}

// checkTaken returns an error for the first of the topics that cfg's pattern would leave out.
func checkTaken(cfg *weir.Config, topics []string) error {
	pattern, err := cfg.Broker.Traits().NewPattern(cfg.TopicPattern, cfg.Group, cfg.DeadLetter)
	for _, topic := range topics {
		if err == nil && !pattern.Takes(topic) {
			err = fmt.Errorf("Config.TopicPattern does not take the topic %q; give each message one with On", topic)
		}
	}
	return err
}

// consume is the part of Run that is on the fake clock.
func consume(ctx context.Context, cfg weir.Config, msgs []weir.Message, out *outside) (Result, error) {
	b := memory.New(cfg.Topics...)
	cfg.Broker = b
	topics := cfg.Topics
	if cfg.TopicPattern != "" {
		cfg.Topics = nil
	}
	cfg, err := cfg.Resolve()
	if err == nil && cfg.TopicPattern != "" {
		err = checkTaken(&cfg, topics)
	}
	for i := 0; err == nil && i < len(msgs); i++ {
		err = b.Publish(ctx, msgs[i].Topic, msgs[i:i+1])
	}
	if err != nil {
		return Result{}, err
	}
	r := newRecorder(b, msgs)
	out.move(&cfg)
	r.watch(&cfg)
	c, err := weir.New(cfg)
	if err != nil {
		return Result{}, err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	ended := make(chan error, 1)
	go func() { ended <- c.Run(ctx) }()
	parked, err := r.await(Patience+cfg.MaxWait, func() ([]ParkedKey, error) { return b.ParkedKeys(ctx, cfg.Group, topics...) })
	result := r.snapshot()
	result.Parked = parked
	stop()
	return result, errors.Join(err, <-ended)
}
