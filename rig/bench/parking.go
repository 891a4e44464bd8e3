package main

import (
	"context"
	"errors"
	"log"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/verify/testkit"
)

// With HotKey, key 0 has all but one in this many messages.
const coldShare = 11

const hotKeyBackoff = 50 * time.Millisecond

var errNotYet = errors.New("the other keys are not done yet")

// handleUnlessHot has the hot key fail until the others are done. Its messages are more than the buffer holds, so they must be parked.
func (m *meter) handleUnlessHot(value []byte) error {
	if m.HotKey && stampOf(value).key == 0 && int(m.handled.Load()) < m.Messages/coldShare {
		return errNotYet
	}
	m.handle(value)
	return nil
}

// failHotKey has weir retry the hot key for as long as it fails.
func (m *meter) failHotKey(cfg *weir.Config) {
	cfg.Attempts = million
	cfg.Backoff = hotKeyBackoff
	cfg.MaxBackoff = hotKeyBackoff
	cfg.Handler = func(_ context.Context, msg *weir.Message) error { return m.handleUnlessHot(msg.Value) }
}

// runFranzParking copies the hot key's records to a second topic, and reads that once the others are done.
func runFranzParking(ctx context.Context, t trial, handleOther, handleParked func(*kgo.Record)) error {
	m := &meter{trial: t}
	parked := testkit.Name()
	client, err := kgo.NewClient(seeds(m.URL), kgo.DefaultProduceTopic(parked))
	if err != nil {
		return err
	}
	defer client.Close()
	if _, err := kadm.NewClient(client).CreateTopic(ctx, 1, 1, nil, parked); err != nil {
		return err
	}
	defer func() { _, _ = kadm.NewClient(client).DeleteTopic(context.Background(), parked) }()

	reading, sourceIsRead := context.WithCancel(ctx)
	defer sourceIsRead()
	left := m.Messages
	err = pollWithFranz(reading, m, func(r *kgo.Record) {
		if stampOf(r.Value).key != 0 {
			handleOther(r)
		} else {
			client.Produce(ctx, kgo.KeySliceRecord(r.Key, r.Value), func(_ *kgo.Record, err error) {
				if err != nil {
					log.Fatalf("cannot copy a record: %v", err)
				}
			})
		}
		left--
		if left == 0 {
			sourceIsRead()
		}
	})
	if err := errors.Join(err, client.Flush(ctx)); err != nil {
		return err
	}
	m.Topic = parked
	return pollWithFranz(ctx, m, handleParked)
}
