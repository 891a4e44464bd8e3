package engine_test

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/broker/memory"
	"github.com/weir/weir/internal/verify/testkit"
)

// BenchmarkConsume measures one message's way from the memory broker through a handler that does nothing.
func BenchmarkConsume(b *testing.B) {
	const keys = 10_000
	source := memory.New("t")
	msgs, _ := testkit.Events(keys, 1)
	for left := b.N; left > 0; left -= keys {
		testkit.Must(b, source.Publish(b.Context(), "t", msgs[:min(left, keys)]))
	}
	var handled atomic.Int64
	first, last := make(chan struct{}), make(chan struct{})
	consumer, err := weir.New(weir.Config{
		Broker: source, Topics: []string{"t"}, Group: "g", Logger: slog.New(slog.DiscardHandler),
		Handler: func(context.Context, *weir.Message) error {
			n := handled.Add(1)
			if n == 1 {
				close(first)
			}
			if n == int64(b.N) {
				close(last)
			}
			return nil
		},
	})
	testkit.Must(b, err)

	ctx, stop := context.WithCancel(b.Context())
	result := make(chan error)
	go func() { result <- consumer.Run(ctx) }()
	<-first
	b.ResetTimer()
	<-last
	b.StopTimer()
	stop()
	testkit.Must(b, <-result)
}
