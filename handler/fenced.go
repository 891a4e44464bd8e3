package handler

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/lease"
)

// refusalWait is how long a request stays open after its term has ended. A leader that wakes from a freeze
// cancels its attempts at once, and would not read the refusals that have come meanwhile.
const refusalWait = 250 * time.Millisecond

// OutcomeFenced is how a program says that a fence has refused its token. The fault is the leader's, so the
// message is postponed. The attempt's error wraps lease.ErrStale.
const OutcomeFenced weir.Outcome = "fenced"

// saysFenced reports whether a reply has the header for OutcomeFenced. No status has that meaning by
// default, since a service may use any for a purpose of its own.
func saysFenced(resp *reply) bool {
	return resp.fenced == "1" || strings.EqualFold(resp.fenced, "true")
}

// fencedReply closes a reply that has that header, and returns its outcome.
func fencedReply(resp *reply) error {
	_ = resp.body.Close() // the header has said all
	return fenced(fmt.Errorf("HTTP %d", resp.status), retryAfter(resp.retryAfter))
}

// awaitRefusal is called before the request of this context is given up. If its term has ended, it waits briefly for the reply.
func (h *HTTP) awaitRefusal(request context.Context) {
	if term := lease.TermOf(request); term != nil && !term.Held() {
		pause.For(request, h.refusalWait)
	}
}

// fenced returns cause as the error of OutcomeFenced.
func fenced(cause error, retryAfter time.Duration) error {
	return postpone(fmt.Errorf("%w, says the handler: %w", lease.ErrStale, cause), retryAfter)
}
