// Command crasher is a member whose Go handler kills the process on certain
// messages, and passes the others on to an HTTP service.
//
// Usage: crasher TOPIC URL key|none
package main

import (
	"context"
	"log"
	"os"
	"runtime/debug"
	"strings"

	"github.com/weir/weir"
	"github.com/weir/weir/broker/drivers"
	"github.com/weir/weir/handler"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

func overflow(n int) int { return overflow(n+1) + 1 } //nolint:staticcheck // a fatal error, which no recover catches

func main() {
	debug.SetMaxStack(1 << 20)
	b, err := drivers.Open(harness.URL())
	if err != nil {
		log.Fatal(err)
	}
	h, err := handler.NewHTTP(handler.HTTPConfig{URL: os.Args[2]})
	if err != nil {
		log.Fatal(err)
	}
	c, err := weir.New(weir.Config{
		Broker: b, Topics: os.Args[1:2], Group: os.Args[1], DeadLetter: harness.DeadLetters(os.Args[1]),
		Key: testkit.EventKey, Order: weir.Order(os.Args[3]),
		Handler: func(ctx context.Context, m *weir.Message) error {
			switch body := string(m.Value); {
			case strings.Contains(body, "exit"):
				os.Exit(3)
			case strings.Contains(body, "fatal"):
				log.Print(overflow(0))
			}
			return h.Handle(ctx, m)
		},
	})
	if err == nil {
		err = c.Run(context.Background())
	}
	log.Fatal(err)
}
