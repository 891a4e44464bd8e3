package handler

import (
	"context"
	"errors"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir"
)

const (
	// maxDrained is how much of a reply is read so that its connection can be kept.
	maxDrained = 256 << 10

	// lateBodyTime is how long the body of a late reply may take.
	lateBodyTime = time.Second
)

// outcomeOf reads a reply and closes it. The status is the outcome, even if the rest of the
// reply breaks off. So a body that has not ended at the deadline of ctx is cut off, with abort.
// batchSize is zero for a single message.
func (h *HTTP) outcomeOf(ctx context.Context, resp *http.Response, abort func(), batchSize int) error {
	h.load.record(resp.Header)
	defer func() { _ = resp.Body.Close() }()
	if hasBody(resp) {
		if deadline, ok := ctx.Deadline(); ok {
			timer := time.AfterFunc(max(time.Until(deadline), lateBodyTime), abort)
			defer timer.Stop()
		}
		defer func() { _, _ = io.CopyN(io.Discard, resp.Body, maxDrained) }()
	}
	outcome := h.outcomes.outcomeOf(resp.StatusCode)
	if outcome == weir.OutcomeDone {
		if batchSize > 0 && hasBody(resp) && resp.StatusCode/100 == 2 && !h.outcomes.names(resp.StatusCode) {
			return h.failuresInSuccess(resp, batchSize)
		}
		return nil
	}
	err := explain("HTTP "+strconv.Itoa(resp.StatusCode), h.explanationOf(resp))
	return askForStatus(resp.StatusCode, outcome, err, retryAfter(resp.Header.Get("Retry-After")))
}

// hasBody reports whether a reply has a body to read. After a switch of protocols it counts as having
// none, since reading would ignore the request's context.
func hasBody(resp *http.Response) bool {
	return resp.ContentLength != 0 && resp.StatusCode != http.StatusSwitchingProtocols
}

// explanationOf returns what a failing reply says, without secrets.
func (h *HTTP) explanationOf(resp *http.Response) []byte {
	var body []byte
	if hasBody(resp) {
		body, _ = io.ReadAll(io.LimitReader(resp.Body, int64(maxSearched+h.secrets.longest)))
	}
	if to := resp.Header.Get("Location"); resp.StatusCode/100 == 3 && len(body) == 0 && to != "" {
		to, _, _ = strings.Cut(to, "?")
		return h.secrets.mask("weir follows no redirect, and this one is to " + to)
	}
	masked := h.secrets.mask(string(body))
	if len(body) > maxSearched { // It may have been cut within a secret.
		return masked[:max(0, len(masked)-h.secrets.longest)]
	}
	return masked
}

// retryAfter reads seconds or an HTTP date, and returns zero for anything else. It cuts a wait to weir.MaxDelay.
func retryAfter(text string) time.Duration {
	seconds, err := strconv.ParseFloat(text, 64)
	isNumber := err == nil && !math.IsInf(seconds, 0) // "Inf" is a word
	overflows := errors.Is(err, strconv.ErrRange)
	if (isNumber || overflows) && seconds > 0 {
		return time.Duration(min(seconds, weir.MaxDelay.Seconds()) * float64(time.Second))
	}
	if at, err := http.ParseTime(text); err == nil {
		return max(0, min(time.Until(at), weir.MaxDelay))
	}
	return 0
}
