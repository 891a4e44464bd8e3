package handler_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/handler"
	"github.com/weir/weir/internal/verify/testkit"
)

func benchmark(b *testing.B, handle weir.Handler) {
	m := &weir.Message{Topic: "orders", ID: "id:0:1", Key: []byte("k"), Value: []byte(`{"order":1}`), Time: time.Now(), Headers: headers("tenant", "blue")}
	b.ReportAllocs()
	for b.Loop() {
		ctx, cancel := context.WithTimeout(b.Context(), time.Minute)
		testkit.Must(b, handle(ctx, m))
		cancel()
	}
}

func BenchmarkHTTP(b *testing.B) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()
	h, err := handler.NewHTTP(handler.HTTPConfig{URL: server.URL})
	testkit.Must(b, err)
	benchmark(b, h.Handle)
}

func BenchmarkCommand(b *testing.B) {
	h, err := handler.NewCommand(handler.CommandConfig{Args: []string{"true"}})
	testkit.Must(b, err)
	benchmark(b, h.Handle)
}
