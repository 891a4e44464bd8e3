package weirtest_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/handler"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/weirtest"
)

type order struct {
	ID    string
	Cents int
}

var errDeclined = errors.New("the card is declined")

var charge = weir.JSON(func(_ context.Context, _ *weir.Message, o order) error {
	if o.Cents < 0 {
		return errDeclined
	}
	return nil
})

func bodies(msgs []weir.Message) string {
	var all []string
	for _, m := range msgs {
		all = append(all, string(m.Value))
	}
	return strings.Join(all, " ")
}

// docs/guides/go.md has this test.
func TestPoison(t *testing.T) {
	r := weirtest.Run(t, weir.Config{Handler: charge},
		weirtest.JSON("A-1", order{ID: "A-1", Cents: -1}),
		weirtest.JSON("A-1", order{ID: "A-1", Cents: 500}),
	)
	if len(r.DeadLetters) != 1 || r.DeadLetters[0].Attempts != 8 || !errors.Is(r.DeadLetters[0].Err, errDeclined) {
		t.Errorf("dead letters: %+v", r.DeadLetters)
	}
	if len(r.Done) != 1 {
		t.Errorf("done: %+v", r.Done)
	}
}

func TestBackoffIsSkippedAndOrderKept(t *testing.T) {
	r := weirtest.Run(t, weir.Config{Handler: charge}, weirtest.Message("a", `{"Cents":-1}`), weirtest.Message("a", `{}`), weirtest.Message("b", `{`))
	testkit.Equal(t, "outcomes", fmt.Sprint(r.Outcomes(0), r.Outcomes(1), r.Outcomes(2)), "["+strings.Repeat("failed ", 7)+"failed] [done] [permanent]")
	last := r.Attempts[len(r.Attempts)-1]
	testkit.Equal(t, "the key's next message is last, after all the backoff", last.Index == 1 && last.At > 23*time.Second && last.At < 33*time.Second, true)
	testkit.Equal(t, "reasons", r.DeadLetters[0].Reason+" "+r.DeadLetters[1].Reason, "permanent exhausted")
}

func TestWhatNeverEndsIsUnfinished(t *testing.T) {
	r := weirtest.Run(t, weir.Config{Handler: weir.ByHeader("type", weir.Routes{
		"busy":  func(context.Context, *weir.Message) error { return weir.Postpone(time.Minute) },
		"early": func(context.Context, *weir.Message) error { return weir.NotYet },
		"fine":  weir.Ignore,
	})}, weirtest.Message("a", "busy", "type", "busy"), weirtest.Message("a", "behind", "type", "fine"), weirtest.Message("b", "fine", "type", "fine"))
	testkit.Equal(t, "unfinished", bodies(r.Unfinished), "busy behind")
	testkit.Equal(t, "done", bodies(r.Done), "fine")
}

func TestTooEarlyEndsAfterMaxWait(t *testing.T) {
	r := weirtest.Run(t, weir.Config{MaxWait: time.Hour, Handler: func(context.Context, *weir.Message) error { return weir.NotYet }}, weirtest.Message("a", ""))
	testkit.Equal(t, "dead letters", len(r.DeadLetters), 1)
}

func TestHandlerKeepsAConnectionOpen(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, _ = io.Copy(io.Discard, r.Body); r.Header.Get("Weir-Attempt") != "3" {
			w.WriteHeader(http.StatusBadGateway)
		}
	}))
	defer server.Close()
	h, err := handler.NewHTTP(handler.HTTPConfig{URL: server.URL})
	testkit.Must(t, err)
	defer h.Close()
	r := weirtest.Run(t, weir.Config{Handler: h.Handle}, weirtest.Message("a", "{}"))
	testkit.Equal(t, "outcomes", fmt.Sprint(r.Outcomes(0)), "[failed failed done]")
}

func TestPanicsTimeoutsTopicsAndBatches(t *testing.T) {
	var told []string
	r := weirtest.Run(t, weir.Config{
		Attempts: 2, Timeout: time.Millisecond, Concurrency: 1,
		OnDeadLetter: func(_ context.Context, d weir.DeadLetter) { told = append(told, d.Destination) },
		Handler: weir.ByTopic(weir.Routes{
			"orders":  func(context.Context, *weir.Message) error { panic("a bug") },
			"refunds": func(ctx context.Context, _ *weir.Message) error { <-ctx.Done(); return ctx.Err() },
		}),
	}, weirtest.On("orders", weirtest.Message("a", "")), weirtest.On("refunds", weirtest.Message("a", "")))
	testkit.Contains(t, fmt.Sprint(r.DeadLetters[0].Err, r.DeadLetters[1].Err, told), "panic: a bug", "weirtest_test.go", "deadline exceeded", "orders.test.dlq", "refunds.test.dlq")

	r = weirtest.Run(t, weir.Config{BatchHandler: func(_ context.Context, batch []*weir.Message) error {
		failed := weir.BatchError{}
		for i, m := range batch {
			if string(m.Value) == "bad" {
				failed[i] = weir.Permanent(errDeclined)
			}
		}
		return failed
	}}, weirtest.Message("a", "bad"), weirtest.Message("b", "good"))
	testkit.Equal(t, "a batch", fmt.Sprint(bodies(r.Done), r.Outcomes(0), len(r.DeadLetters)), "good[permanent] 1")
	testkit.Equal(t, "attempts with no message", len(weirtest.Run(t, weir.Config{Handler: charge}).Attempts), 0)
}

func TestALongDelayIsWaitedFor(t *testing.T) {
	asked := false
	r := weirtest.Run(t, weir.Config{Handler: func(context.Context, *weir.Message) error {
		if !asked {
			asked = true
			return weir.Postpone(time.Hour)
		}
		return nil
	}}, weirtest.Message("a", "first"), weirtest.Message("a", "second"))
	testkit.Equal(t, "done", bodies(r.Done), "first second")
	testkit.Equal(t, "the delay", r.Attempts[1].At.Round(time.Minute), time.Hour)
	testkit.Equal(t, "parked keys", len(r.Parked), 0)
}

func TestParkedKeysAreListed(t *testing.T) {
	r := weirtest.Run(t, weir.Config{OnExhausted: weir.ExhaustedHold, Handler: func(_ context.Context, m *weir.Message) error {
		switch string(m.Key) {
		case "held":
			return weir.Permanent(errDeclined)
		case "never":
			return weir.Postpone(20 * time.Minute)
		}
		return nil
	}}, weirtest.Message("held", "1"), weirtest.Message("held", "2"), weirtest.Message("never", "3"), weirtest.Message("good", "4"))
	testkit.Equal(t, "unfinished", bodies(r.Unfinished), "1 2 3")
	testkit.Equal(t, "the held key", r.Parked[0], weirtest.ParkedKey{Topic: weirtest.Name, Key: "held", State: "held", Messages: 2, Error: errDeclined.Error()})
	testkit.Equal(t, "the other", fmt.Sprint(r.Parked[1].State, " ", r.Parked[1].Wait.Round(time.Minute)), "postponed 19m0s")
}
