// This example consumes order events with weir as a library, from whichever broker its URL names.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/weir/weir"
	"github.com/weir/weir/broker/drivers"
)

type order struct {
	ID     string  `json:"order_id"`
	Status string  `json:"status"`
	Amount float64 `json:"amount"`
}

func handle(_ context.Context, m *weir.Message) error {
	var o order
	if err := json.Unmarshal(m.Value, &o); err != nil {
		return weir.Permanent(err)
	}
	if o.Amount < 0 {
		return weir.Permanent(errors.New("negative amount"))
	}
	fmt.Println(o.ID, o.Status)
	return nil // any other error would be retried
}

func main() {
	url := flag.String("broker", "kafka://localhost:9092", "the broker's URL")
	topic := flag.String("topic", "orders", "the topic or queue")
	group := flag.String("group", "go", "the group")
	deadLetter := flag.String("dead-letter", "", "where dead letters go, if not to the default")
	flag.Parse()

	b, err := drivers.Open(*url)
	if err != nil {
		log.Fatal(err)
	}
	c, err := weir.New(weir.Config{
		Broker:     b,
		Group:      *group,
		Topics:     []string{*topic},
		Key:        weir.JSONField("order_id"),
		DeadLetter: *deadLetter,
		Handler:    handle,
	})
	if err != nil {
		log.Fatal(err)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err = c.Run(ctx)
	stop()
	if err := errors.Join(err, b.Close()); err != nil {
		log.Fatal(err)
	}
}
