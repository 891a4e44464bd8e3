// This is a user's own module.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/weir/weir"
	"github.com/weir/weir/broker/memory"
)

func main() {
	ctx, stop := context.WithCancel(context.Background())
	b := memory.New("orders")
	c, err := weir.New(weir.Config{Broker: b, Group: "billing", Topics: []string{"orders"}, Handler: func(_ context.Context, m *weir.Message) error {
		fmt.Printf("handled %s\n", m.Key)
		stop()
		return nil
	}})
	if err == nil {
		err = b.Publish(ctx, "orders", []weir.Message{{Key: []byte("A-1")}})
	}
	if err == nil {
		err = c.Run(ctx)
	}
	if err != nil {
		log.Fatal(err)
	}
}
