package pulsar

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/weir/weir/internal/base/pause"
)

// A broker that is frozen, or cut off, refuses nothing, so each request to it would run into its timeout. weir finds
// such a broker by a question that a live one answers at once, and goes on with the others.
const (
	// silenceLimit is how long a broker may take to answer that question.
	silenceLimit = 2 * time.Second

	// silenceMemory is how long the list of silent brokers is used before they are asked again.
	silenceMemory = 3 * time.Second
)

var errSilent = errors.New("it does not answer")

// A watchedTransport ends a request to the admin API once its host has gone silent. A request that is only slow goes on.
type watchedTransport struct {
	*http.Transport
	hasOthers bool // the URL names more than one host
}

// RoundTrip implements http.RoundTripper. The context that it derives is freed with the request's own, since
// the body is read later.
func (t *watchedTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	if isRedirect := req.Response != nil; !t.hasOthers && !isRedirect {
		return t.Transport.RoundTrip(req)
	}
	ctx, fail := context.WithCancelCause(req.Context())
	watching, stop := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer stop()
	watcher.Go(func() {
		for pause.For(watching, silenceLimit/2) {
			if t.isSilent(watching, req) {
				fail(errSilent)
			}
		}
	})
	return t.Transport.RoundTrip(req.WithContext(ctx))
}

// isSilent asks req's host for the page that load balancers use, which needs no login. Any answer will do.
func (t *watchedTransport) isSilent(ctx context.Context, req *http.Request) bool {
	ctx, cancel := context.WithTimeout(ctx, silenceLimit)
	defer cancel()
	probe, err := http.NewRequestWithContext(ctx, http.MethodGet, req.URL.Scheme+"://"+req.URL.Host+"/status.html", nil)
	if err != nil {
		return false
	}
	resp, err := t.Transport.RoundTrip(probe)
	if err == nil {
		_ = resp.Body.Close() // only the answer counts
	}
	return err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded)
}

// silentHosts are those of the URL that were silent when they were last asked.
type silentHosts struct {
	mu    sync.Mutex
	asked time.Time
	hosts []string
}

// answeringService returns the URL for a client without the silent hosts. One that refuses connections
// stays in it, since the client passes over that at once, and may need it later.
func (b *Broker) answeringService() string {
	if len(b.hosts) == 1 {
		return b.service
	}
	b.silent.mu.Lock()
	defer b.silent.mu.Unlock()
	if time.Since(b.silent.asked) > silenceMemory {
		b.silent.hosts = b.findSilent()
		b.silent.asked = time.Now()
	}
	answering := slices.DeleteFunc(slices.Clone(b.hosts), func(host string) bool { return slices.Contains(b.silent.hosts, host) })
	if len(answering) == 0 {
		return b.service
	}
	scheme, _, _ := strings.Cut(b.service, "://")
	return scheme + "://" + strings.Join(answering, ",")
}

// findSilent returns the hosts that neither answer nor refuse a handshake within silenceLimit.
func (b *Broker) findSilent() (silent []string) {
	ctx, cancel := context.WithTimeout(context.Background(), silenceLimit)
	defer cancel()
	var mu sync.Mutex
	var asking sync.WaitGroup
	for _, host := range b.hosts {
		asking.Go(func() {
			if b.handshake(ctx, host) != nil && ctx.Err() != nil {
				mu.Lock()
				defer mu.Unlock()
				silent = append(silent, host)
			}
		})
	}
	asking.Wait()
	return silent
}
