package main

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/drivers"
	"github.com/weir/weir/internal/base/pause"
)

const (
	// idleGap is how long the topic is empty before each message.
	idleGap = 10 * time.Millisecond

	// idleWarmUp is the messages that are not timed, since the contender is still joining.
	idleWarmUp = 100
)

// withTrickle publishes one message at a time beside run, and times each from just before that until it is handled.
func withTrickle(run func(context.Context, *meter) error) func(context.Context, *meter) error {
	return func(ctx context.Context, m *meter) error {
		b, err := drivers.Open(m.URL)
		if err != nil {
			return err
		}
		m.arrived = make(chan time.Time, 1)
		published := make(chan error, 1)
		go func() {
			defer m.stop()
			published <- m.generate(func(msgs []broker.Message) error {
				for i := range msgs {
					pause.For(ctx, idleGap)
					sent := time.Now()
					if err := b.Publish(context.WithoutCancel(ctx), m.Topic, msgs[i:i+1]); err != nil {
						return err
					}
					select {
					case at := <-m.arrived:
						m.latencies = append(m.latencies, at.Sub(sent))
					case <-time.After(time.Minute):
						return errors.New("a message has not come")
					}
				}
				m.latencies = m.latencies[idleWarmUp:]
				return nil
			})
		}()
		return cmp.Or(run(ctx, m), <-published, b.Close())
	}
}
