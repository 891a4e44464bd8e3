package weirtest_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/weirtest"
)

// A remoteDecoder asks a server before each message, and keeps its connection open.
type remoteDecoder struct {
	*testkit.Decoder
	server *httptest.Server
}

func (d remoteDecoder) Decode(ctx context.Context, m *weir.Message) (key, value []byte, err error) {
	resp, err := d.server.Client().Get(d.server.URL)
	if err != nil {
		return nil, nil, fmt.Errorf("%w: %w", weir.ErrDecoderUnavailable, err)
	}
	_ = resp.Body.Close()
	return d.Decoder.Decode(ctx, m)
}

func TestADecoderAndAFilter(t *testing.T) {
	registry := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer registry.Close()
	cfg := weir.Config{
		Handler: charge,
		Decoder: remoteDecoder{new(testkit.Decoder), registry},
		Filter:  func(m *weir.Message) (bool, error) { return string(m.Key) != "test", nil },
	}
	r := weirtest.Run(t, cfg,
		weirtest.Message("A-1", string(testkit.Encoded(testkit.UnknownSchema, `{}`))),
		weirtest.Message("test", string(testkit.Encoded(1, `{"Cents":1}`))),
		weirtest.Message("A-1", string(testkit.Encoded(1, `{"Cents":2}`))),
	)
	if len(r.Done) != 1 || len(r.Filtered) != 1 || len(r.DeadLetters) != 1 || len(r.Unfinished) != 0 {
		t.Fatalf("%+v", r)
	}
	testkit.Equal(t, "done and filtered", string(r.Done[0].Value)+string(r.Filtered[0].Value), `{"Cents":2}{"Cents":1}`)
	testkit.Contains(t, r.DeadLetters[0].Err.Error(), "no schema 99")
}
