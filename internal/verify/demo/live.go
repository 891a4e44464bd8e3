package demo

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"golang.org/x/sync/errgroup"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/pause"
)

// This file has the live group of "weir demo --keep", which gives the dashboard something to show.

const (
	// LiveGroup is the name of the group that RunLive runs.
	LiveGroup = "checkout"

	liveTopic      = "carts"
	livePartitions = 12
	liveTick       = 100 * time.Millisecond

	// stuckCart has a message that never succeeds, for someone to skip.
	stuckCart = "cart-81"
	badCoupon = `{"item":"coupon"}`

	// rushEvery is the number of ticks after which one cart gets a burst of events, and becomes a hot key.
	rushEvery = 150
)

// liveRetention limits the topics' size, because the embedded broker keeps them in memory.
var liveRetention = kfake.BrokerConfigs(map[string]string{"log.retention.bytes": "2000000", "log.cleaner.backoff.ms": "60000"})

// Broker is the driver for the Shop's URL.
func (s *Shop) Broker() broker.Broker { return s.broker }

// RunLive publishes events, and runs three members on them, until ctx ends. It calls ready once they all run.
func (s *Shop) RunLive(ctx context.Context, ready func() error) error {
	if err := s.broker.Ensure(ctx, broker.Destination{Name: liveTopic, Partitions: livePartitions}); err != nil {
		return err
	}
	all, running := errgroup.WithContext(ctx)
	var members []*weir.Consumer
	for _, weight := range []float64{1, 1, 0.5} {
		c, err := weir.New(weir.Config{
			Broker: s.broker, Group: LiveGroup, Topics: []string{liveTopic}, Handler: checkOut, Env: "demo", Weight: weight,
			Concurrency: 16, Attempts: math.MaxInt32, DrainTimeout: time.Second, Logger: slog.New(slog.DiscardHandler),
		})
		if err != nil {
			return err
		}
		members = append(members, c)
		all.Go(func() error { return c.Run(running) })
	}
	all.Go(func() error { return s.publishLive(running) })
	all.Go(func() error {
		for _, c := range members {
			for c.Ready() != nil {
				if !pause.For(running, liveTick) {
					return nil
				}
			}
		}
		return ready()
	})
	err := all.Wait()
	if ctx.Err() != nil {
		return nil // Being stopped is the normal end.
	}
	return err
}

// publishLive publishes events until ctx ends: a load that slowly rises and falls, the stuck cart, and the bursts.
func (s *Shop) publishLive(ctx context.Context) error {
	event := func(cart, body string) broker.Message { return broker.Message{Key: []byte(cart), Value: []byte(body)} }
	item := func(cart string) broker.Message {
		return event(cart, fmt.Sprintf(`{"cart":%q,"item":"sku-%d","cents":%d}`, cart, rand.N(900)+100, rand.N(9000)+99))
	}
	for tick := 0; pause.For(ctx, liveTick); tick++ {
		var msgs []broker.Message
		if tick == 0 {
			msgs = append(msgs, event(stuckCart, badCoupon))
		}
		if tick%50 == 1 {
			msgs = append(msgs, item(stuckCart))
		}
		if tick%rushEvery == 0 {
			hot := fmt.Sprint("cart-", 100+rand.N(900))
			for range 150 + rand.N(250) {
				msgs = append(msgs, item(hot))
			}
		}
		for range int(14 + 7*math.Sin(float64(tick)/70)) {
			msgs = append(msgs, item(fmt.Sprint("cart-", 1000+rand.N(9000))))
		}
		if err := s.broker.Publish(ctx, liveTopic, msgs); err != nil {
			return err
		}
	}
	return nil
}

// checkOut is the live group's handler. It refuses about 3 events in 1,000, and accepts them when they are replayed.
func checkOut(ctx context.Context, m *weir.Message) error {
	pause.For(ctx, 30*time.Millisecond+rand.N(80*time.Millisecond))
	_, replayed := m.Header(broker.HeaderReplays)
	draw := rand.N(1000)
	switch {
	case replayed:
	case string(m.Value) == badCoupon:
		return errors.New("HTTP 500: the coupon service has no rule for this campaign")
	case draw < 2:
		return weir.Permanent(fmt.Errorf("HTTP 422: card ending in %04d was declined", rand.N(10000)))
	case draw < 3:
		return weir.Permanent(fmt.Errorf("HTTP 422: no tax rate for postcode %d", 10000+rand.N(89999)))
	}
	return ctx.Err()
}
