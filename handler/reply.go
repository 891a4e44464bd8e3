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

// A reply is what weir reads of a service's answer. Its body must be closed, once.
type reply struct {
	status  int
	hasBody bool
	body    io.ReadCloser

	// These are the values of its header's fields, or "".
	contentType, location, retryAfter, load, fenced string
}

// newReply takes a reply's status, its Content-Length, which is negative if it has none, and its header.
func newReply(status int, length int64, field func(name string) string, body io.ReadCloser) *reply {
	return &reply{
		status: status, body: body,
		// After a switch of protocols, reading would ignore the request's context.
		hasBody:     length != 0 && status != http.StatusSwitchingProtocols,
		contentType: field("Content-Type"), location: field("Location"), retryAfter: field("Retry-After"),
		load: field("Weir-Load"), fenced: field("Weir-Fenced"),
	}
}

func replyOf(resp *http.Response) *reply {
	return newReply(resp.StatusCode, resp.ContentLength, resp.Header.Get, resp.Body)
}

// outcomeOf reads a reply and closes it. The status is the outcome, even if the rest of the
// reply breaks off. So a body that has not ended at the deadline of ctx is cut off, by stopping the wait.
// batchSize is zero for a single message.
func (h *HTTP) outcomeOf(ctx context.Context, resp *reply, waiting *wait, batchSize int) error {
	h.load.add(resp.load)
	defer func() { _ = resp.body.Close() }()
	if resp.hasBody {
		if deadline, ok := ctx.Deadline(); ok {
			timer := time.AfterFunc(max(time.Until(deadline), lateBodyTime), waiting.stop)
			defer timer.Stop()
		}
		defer func() { _, _ = io.CopyN(io.Discard, resp.body, maxDrained) }()
	}
	outcome := h.outcomes.outcomeOf(resp.status)
	if outcome == weir.OutcomeDone {
		if batchSize > 0 && resp.hasBody && resp.status/100 == 2 && !h.outcomes.names(resp.status) {
			return h.failuresInSuccess(resp, batchSize)
		}
		return nil
	}
	err := explain("HTTP "+strconv.Itoa(resp.status), h.explanationOf(resp))
	return askForStatus(resp.status, outcome, err, retryAfter(resp.retryAfter))
}

// explanationOf returns what a failing reply says, without secrets.
func (h *HTTP) explanationOf(resp *reply) []byte {
	var body []byte
	if resp.hasBody {
		body, _ = io.ReadAll(io.LimitReader(resp.body, int64(maxSearched+h.secrets.longest)))
	}
	if to := resp.location; resp.status/100 == 3 && len(body) == 0 && to != "" {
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
