package pulsar

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/weir/weir/broker/internal/hosts"
)

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func withAdmins(t *testing.T, admins ...string) *Broker {
	b, err := Open("pulsar://127.0.0.1")
	if err != nil {
		t.Fatal(err)
	}
	b.admins = hosts.NewList(admins, hosts.Forever)
	b.http = b.newHTTPClient()
	t.Cleanup(b.http.CloseIdleConnections)
	return b
}

func hang(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

func TestASilentAdminIsAskedOnce(t *testing.T) {
	t.Parallel()
	var asked atomic.Int32
	silent := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/admin/") {
			asked.Add(1)
		}
		hang(w, r)
	})
	b := withAdmins(t, silent, serve(t, func(http.ResponseWriter, *http.Request) {}))
	for range 2 {
		if _, err := b.call(t.Context(), http.MethodGet, "brokers", nil); err != nil {
			t.Fatal(err)
		}
	}
	if asked.Load() != 1 {
		t.Errorf("the silent one was asked %d times, want once", asked.Load())
	}
}

func TestASlowAdminIsWaitedFor(t *testing.T) {
	t.Parallel()
	probes := make(chan struct{}, 100)
	slow := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/status.html" {
			probes <- struct{}{}
			return
		}
		for range 4 { // which is longer than a silent one gets
			select {
			case <-probes:
			case <-r.Context().Done():
			}
		}
		_, _ = fmt.Fprint(w, "slow")
	})
	reply, err := withAdmins(t, slow, serve(t, func(http.ResponseWriter, *http.Request) {})).call(t.Context(), http.MethodGet, "brokers", nil)
	if string(reply) != "slow" || err != nil {
		t.Errorf("got %q and %v, want the slow one's reply", reply, err)
	}
}

func TestARedirectToASilentOwnerBlamesThat(t *testing.T) {
	t.Parallel()
	owner := serve(t, hang)
	admin := serve(t, func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, owner+r.URL.Path, http.StatusTemporaryRedirect)
	})
	_, err := withAdmins(t, admin).call(t.Context(), http.MethodGet, "brokers", nil)
	if text := fmt.Sprint(err); !strings.Contains(text, "the broker that has the topic") || !strings.Contains(text, errSilent.Error()) {
		t.Errorf("the error is %q", text)
	}
}
