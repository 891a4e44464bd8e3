package dashboard_test

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/memory"
	"github.com/weir/weir/dashboard"
	"github.com/weir/weir/internal/verify/testkit"
)

const readOnlyToken = "for-the-wall-screen"

// send calls the API as "METHOD PATH", and returns the status code and the body as one text.
func send(d *dashboard.Dashboard, token, request, body string) string {
	method, path, _ := strings.Cut(request, " ")
	r, w := httptest.NewRequest(method, path, strings.NewReader(body)), httptest.NewRecorder()
	r.Header.Set("Authorization", "Bearer "+token)
	r.Header.Set("X-Forwarded-For", "198.51.100.7")
	d.ServeHTTP(w, r)
	return fmt.Sprint(w.Code, " ", w.Body)
}

func open(t *testing.T, b broker.Broker) (*dashboard.Dashboard, *testkit.Buffer) {
	log := testkit.NewLog(t)
	d, err := dashboard.New(dashboard.Config{Broker: b, Group: "billing", Token: token, ReadOnlyToken: readOnlyToken, Logger: slog.New(slog.NewTextHandler(log, nil))})
	testkit.Must(t, err)
	t.Cleanup(d.Close)
	return d, log
}

func TestAWeakReadOnlyTokenIsRefused(t *testing.T) {
	for readOnly, want := range map[string]string{"short": "read-only token must have at least 16", token: "the same as its admin token"} {
		_, err := dashboard.New(dashboard.Config{Broker: memory.New(), Group: "g", Token: token, ReadOnlyToken: readOnly})
		testkit.Contains(t, fmt.Sprint(err), want)
	}
}

func TestTheReadOnlyTokenSeesNoMessageAndDoesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const body, header = "Zebulon4111", "Xanadu5500"
		encoded := base64.StdEncoding.EncodeToString([]byte(body))
		b := memory.New("orders")
		testkit.Must(t, b.Publish(t.Context(), "orders", []broker.Message{{Key: []byte("cart-81"), Value: []byte(body), Headers: []broker.Header{{Name: "card", Value: []byte(header)}}}}))
		testkit.Start(t, weir.Config{Broker: b, Group: "billing", Topics: []string{"orders"}, Attempts: 1000, Handler: func(context.Context, *weir.Message) error {
			return fmt.Errorf("HTTP 500: cannot charge %s, %s or %s", body, header, encoded)
		}})
		d, log := open(t, b)

		// The key is first stuck in memory, and later parked.
		for range 20 {
			time.Sleep(7 * time.Second)
			testkit.Contains(t, send(d, token, "GET /api/status", ""), body, header, encoded)
			seen := send(d, readOnlyToken, "GET /api/status", "")
			testkit.Contains(t, seen, "200 ", `"read_only":true`, `"lag":1`)
			for _, secret := range []string{body, header, encoded, "cannot charge"} {
				testkit.Equal(t, "it sees "+secret, strings.Contains(seen, secret), false)
			}
		}
		for _, route := range []string{"letters", "letter", "keys", "key", "preview", "replay", "repair", "skip", "pause", "drain", "resume", "status"} {
			testkit.Contains(t, send(d, readOnlyToken, "POST /api/"+route, "{}"), "403 this token is read-only")
		}
		time.Sleep(10 * time.Second)
		testkit.Equal(t, "the group is paused", strings.Contains(send(d, token, "GET /api/status", ""), "paused"), false)
		testkit.Contains(t, log.String(), `read-only" action=pause from=192.0.2.1:1234`)
	})
}

func TestTheReadOnlyVerdictNamesTheVersion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := memory.New("orders")
		msgs, _ := testkit.Events(20, 1)
		testkit.Must(t, b.Publish(t.Context(), "orders", msgs))
		testkit.Start(t, weir.Config{Broker: b, Group: "billing", Topics: []string{"orders"}, AppVersion: "1.5", Handler: func(context.Context, *weir.Message) error {
			return weir.Permanent(errors.New("HTTP 422: Zebulon"))
		}})
		d, _ := open(t, b)
		time.Sleep(10 * time.Second)
		seen := send(d, readOnlyToken, "GET /api/status", "")
		testkit.Contains(t, seen, `"summary":"version 1.5 makes dead letters of 100% of its messages"`)
		testkit.Equal(t, "it sees the error", strings.Contains(seen, "Zebulon"), false)
	})
}

func TestEachActionIsLoggedWithItsOrigin(t *testing.T) {
	d, log := open(t, memory.New("orders"))
	send(d, token, "POST /api/drain", `{"member":"a\nlevel=ERROR"}`)
	testkit.Contains(t, log.String(), `msg="dashboard action" action=drain from=192.0.2.1:1234 forwarded_for=198.51.100.7`, `member="a\nlevel=ERROR"`)
	for route, body := range map[string]string{
		"pause": "{}", "resume": "{}", "skip": `{"serial":3}`, "replay": `{"key_part":"cart"}`, "repair": `{"plan":{"repair":{"action":"retry","body":"c2VjcmV0"}}}`,
	} {
		send(d, token, "POST /api/"+route, body)
		testkit.Contains(t, log.String(), `msg="dashboard action" action=`+route+" from=")
	}
	testkit.Contains(t, log.String(), "key_part=cart", "serial=3", "corrected=true", `msg="dashboard action failed" action=skip`)
	testkit.Equal(t, "the log has a body or a token", log.Has("c2VjcmV0") || log.Has("secret") || log.Has(token), false)
}
