package weir_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker/memory"
)

// orders returns a broker with a message for each body, all of one key.
func orders(bodies ...string) *memory.Broker {
	b := memory.New("orders")
	for _, body := range bodies {
		if err := b.Publish(context.Background(), "orders", []weir.Message{{Key: []byte("A-1"), Value: []byte(body)}}); err != nil {
			log.Fatal(err)
		}
	}
	return b
}

func run(ctx context.Context, cfg weir.Config) {
	cfg.Group, cfg.Topics, cfg.Logger = "billing", []string{"orders"}, slog.New(slog.DiscardHandler)
	c, err := weir.New(cfg)
	if err == nil {
		err = c.Run(ctx)
	}
	if err != nil {
		log.Fatal(err)
	}
}

// A failed message is retried before the next one of its key.
func Example() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	run(ctx, weir.Config{
		Broker:  orders("paid", "shipped"),
		Backoff: time.Millisecond,
		Handler: func(_ context.Context, m *weir.Message) error {
			fmt.Printf("%s %s, attempt %d\n", m.Key, m.Value, m.Attempt)
			if string(m.Value) == "shipped" {
				stop()
			} else if m.Attempt == 1 {
				return errors.New("the gateway timed out")
			}
			return nil
		},
	})
	// Output:
	// A-1 paid, attempt 1
	// A-1 paid, attempt 2
	// A-1 shipped, attempt 1
}

// What the canary fails goes to the stable handler, in order.
func ExampleCanary() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	run(ctx, weir.Config{
		Broker: orders("paid", "shipped"),
		Handler: func(_ context.Context, m *weir.Message) error {
			fmt.Printf("stable: %s, attempt %d\n", m.Value, m.Attempt)
			return nil
		},
		Canary: &weir.Canary{Percent: 100, Handler: func(_ context.Context, m *weir.Message) error {
			if fmt.Printf("canary: %s\n", m.Value); string(m.Value) == "paid" {
				return errors.New("a new bug")
			}
			stop()
			return nil
		}},
	})
	// Output:
	// canary: paid
	// stable: paid, attempt 1
	// canary: shipped
}

func ExamplePermanent() {
	b := orders("garbled")
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	run(ctx, weir.Config{Broker: b, Handler: func(context.Context, *weir.Message) error {
		stop()
		return weir.Permanent(errors.New("not an order"))
	}})

	letter := b.Messages("orders.billing.dlq")[0]
	why, _ := letter.Header("weir-error")
	fmt.Printf("%s: %s\n", letter.Value, why)
	// Output: garbled: not an order
}

// An order's state machine, where "shipped" arrives before "paid".
func ExampleNotYet() {
	follows := map[string]string{"created": "", "paid": "created", "shipped": "paid"}
	state := ""
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	run(ctx, weir.Config{Broker: orders("created", "shipped", "paid"), Handler: func(_ context.Context, m *weir.Message) error {
		event := string(m.Value)
		if follows[event] != state {
			fmt.Println(event, "is too early")
			return weir.NotYet
		}
		fmt.Println(event)
		if state = event; state == "shipped" {
			stop()
		}
		return nil
	}})
	// Output:
	// created
	// shipped is too early
	// paid
	// shipped
}

func ExampleBatchError() {
	b := orders("1", "two", "3")
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	run(ctx, weir.Config{Broker: b, Order: weir.OrderNone, BatchHandler: func(_ context.Context, batch []*weir.Message) error {
		failed := weir.BatchError{}
		for i, m := range batch {
			if len(m.Value) > 1 {
				failed[i] = weir.Permanent(errors.New("not a digit"))
			} else if string(m.Value) == "3" {
				stop()
			}
		}
		return failed
	}})

	fmt.Printf("%s\n", b.Messages("orders.billing.dlq")[0].Value)
	// Output: two
}

func ExampleJSON() {
	type order struct{ Cents int }
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	run(ctx, weir.Config{
		Broker: orders(`{"cents":"lots"}`, `{"cents":500}`),
		Handler: weir.JSON(func(_ context.Context, _ *weir.Message, o order) error {
			fmt.Println("charging", o.Cents)
			stop()
			return nil
		}),
		OnDeadLetter: func(_ context.Context, d weir.DeadLetter) { fmt.Printf("%s: %s\n", d.Reason, d.Message.Value) },
	})
	// Output:
	// permanent: {"cents":"lots"}
	// charging 500
}

func ExampleChain() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	around := func(name string) weir.Middleware {
		return func(next weir.Handler) weir.Handler {
			return func(ctx context.Context, m *weir.Message) error {
				fmt.Println(name, "sees", string(m.Value))
				return next(ctx, m)
			}
		}
	}
	routes := weir.ByField(weir.JSONField("type"), weir.Routes{
		"paid": func(context.Context, *weir.Message) error {
			fmt.Println("paid")
			stop()
			return nil
		},
		weir.Otherwise: weir.Ignore,
	})
	run(ctx, weir.Config{Broker: orders(`{"type":"viewed"}`, `{"type":"paid"}`), Handler: weir.Chain(routes, around("outer"), around("inner"))})
	// Output:
	// outer sees {"type":"viewed"}
	// inner sees {"type":"viewed"}
	// outer sees {"type":"paid"}
	// inner sees {"type":"paid"}
	// paid
}
