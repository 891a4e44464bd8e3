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

// A busy day at the shop gives the dashboard something to show.
const (
	// LiveGroup consumes it.
	LiveGroup = "checkout"

	tradeTopic      = "carts"
	tradePartitions = 12
	tradeTick       = 100 * time.Millisecond

	// stuckCart has a message that never succeeds, for someone to skip.
	stuckCart = "cart-81"
	badCoupon = `{"item":"coupon"}`

	// Every so often one cart gets a rush of events.
	rushEvery = 150 // ticks
)

// The embedded broker keeps all in memory, so it must forget.
var tradeRetention = kfake.BrokerConfigs(map[string]string{"log.retention.bytes": "2000000", "log.cleaner.backoff.ms": "60000"})

// Broker is the driver for the Shop's URL.
func (s *Shop) Broker() broker.Broker { return s.broker }

// RunLive publishes events, and runs three members on them, until ctx ends. It calls ready once they all run.
func (s *Shop) RunLive(ctx context.Context, ready func() error) error {
	if err := s.broker.Ensure(ctx, broker.Destination{Name: tradeTopic, Partitions: tradePartitions}); err != nil {
		return err
	}
	all, running := errgroup.WithContext(ctx)
	var members []*weir.Consumer
	for _, weight := range []float64{1, 1, 0.5} {
		c, err := weir.New(weir.Config{
			Broker: s.broker, Group: LiveGroup, Topics: []string{tradeTopic}, Handler: checkOut, Env: "demo", Weight: weight,
			Concurrency: 16, Attempts: math.MaxInt32, DrainTimeout: time.Second, Logger: slog.New(slog.DiscardHandler),
		})
		if err != nil {
			return err
		}
		members = append(members, c)
		all.Go(func() error { return c.Run(running) })
	}
	all.Go(func() error { return s.sell(running) })
	all.Go(func() error {
		for _, c := range members {
			for c.Ready() != nil {
				if !pause.For(running, tradeTick) {
					return nil
				}
			}
		}
		return ready()
	})
	if err := all.Wait(); ctx.Err() == nil {
		return err
	}
	return nil
}

func (s *Shop) sell(ctx context.Context) error {
	event := func(cart, body string) broker.Message { return broker.Message{Key: []byte(cart), Value: []byte(body)} }
	item := func(cart string) broker.Message {
		return event(cart, fmt.Sprintf(`{"cart":%q,"item":"sku-%d","cents":%d}`, cart, rand.N(900)+100, rand.N(9000)+99))
	}
	for tick := 0; pause.For(ctx, tradeTick); tick++ {
		var msgs []broker.Message
		if tick == 0 {
			msgs = append(msgs, event(stuckCart, badCoupon))
		}
		if tick%50 == 1 {
			msgs = append(msgs, item(stuckCart))
		}
		if tick%rushEvery == 0 {
			for hot, n := fmt.Sprint("cart-", 100+rand.N(900)), 150+rand.N(250); n > 0; n-- {
				msgs = append(msgs, item(hot))
			}
		}
		for range int(14 + 7*math.Sin(float64(tick)/70)) {
			msgs = append(msgs, item(fmt.Sprint("cart-", 1000+rand.N(9000))))
		}
		if err := s.broker.Publish(ctx, tradeTopic, msgs); err != nil {
			return err
		}
	}
	return nil
}

// checkOut refuses a few events, and takes them when they are replayed.
func checkOut(ctx context.Context, m *weir.Message) error {
	pause.For(ctx, 30*time.Millisecond+rand.N(80*time.Millisecond))
	_, replayed := m.Header(broker.HeaderReplays)
	switch luck := rand.N(1000); {
	case replayed:
	case string(m.Value) == badCoupon:
		return errors.New("HTTP 500: the coupon service has no rule for this campaign")
	case luck < 2:
		return weir.Permanent(fmt.Errorf("HTTP 422: card ending in %04d was declined", rand.N(10000)))
	case luck < 3:
		return weir.Permanent(fmt.Errorf("HTTP 422: no tax rate for postcode %d", 10000+rand.N(89999)))
	}
	return ctx.Err()
}
