package handler

import (
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/lease"
)

// OutcomeFenced is how a program says that a fence has refused its token. The fault is the leader's, so the
// message is postponed. The attempt's error wraps lease.ErrStale.
const OutcomeFenced weir.Outcome = "fenced"

// saysFenced reports whether a reply has the header for OutcomeFenced. No status has that meaning by
// default, since a service may use any for a purpose of its own.
func saysFenced(resp *http.Response) bool {
	values := resp.Header["Weir-Fenced"]
	return len(values) > 0 && (values[0] == "1" || strings.EqualFold(values[0], "true"))
}

// fencedReply closes a reply that has that header, and returns its outcome.
func fencedReply(resp *http.Response) error {
	_ = resp.Body.Close() // the header has said all
	return fenced(fmt.Errorf("HTTP %d", resp.StatusCode), retryAfter(resp.Header.Get("Retry-After")))
}

// fenced returns cause as the error of OutcomeFenced.
func fenced(cause error, retryAfter time.Duration) error {
	return postpone(fmt.Errorf("%w, says the handler: %w", lease.ErrStale, cause), retryAfter)
}
