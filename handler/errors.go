package handler

import (
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/base/errtext"
	"github.com/weir/weir/internal/member"
)

// ErrAway is wrapped by the error of an attempt that did not reach the service.
var ErrAway = member.ErrHandlerAway

const (
	// maxExplanation is how many bytes of a failing program's reply or output go into the error.
	maxExplanation = 1024

	// maxSearched is how many are searched for the exception of a stack trace.
	maxSearched = errtext.MaxSearched
)

// cutMark stands for the part of an output that is left out.
var cutMark = []byte("...")

// explain returns an error that names a failure, and adds the start of what the program said of it.
func explain(failure string, output []byte) error {
	if len(output) <= maxExplanation {
		return explainWith(failure, output, output)
	}
	return explainWith(failure, output, slices.Concat(output[:maxExplanation], cutMark))
}

// endOf returns the excerpt of a program's standard error, whose end says why it has failed.
func endOf(output []byte) []byte {
	if len(output) <= maxExplanation {
		return output
	}
	return slices.Concat(cutMark, output[len(output)-maxExplanation:])
}

// explainWith quotes an excerpt of the output. If the output has a stack trace, its exception comes first.
func explainWith(failure string, output, excerpt []byte) error {
	exception := errtext.Exception(string(output[:min(len(output), maxSearched)]))
	text := errtext.Headed(exception, strings.TrimSpace(string(excerpt)))
	if text == "" {
		return errors.New(failure)
	}
	return fmt.Errorf("%s: %s", failure, strings.ToValidUTF8(text, "?"))
}

// A taggedError reads like its cause. errors.Is and errors.As also find its tag, such as an outcome.
type taggedError struct{ cause, tag error }

func (e taggedError) Error() string   { return e.cause.Error() }
func (e taggedError) Unwrap() []error { return []error{e.cause, e.tag} }

// postpone returns cause as an error that postpones its message for d, or with zero for the usual backoff.
func postpone(cause error, d time.Duration) error { return taggedError{cause, weir.Postpone(d)} }

// throttle is postpone for a handler that limits its rate.
func throttle(cause error, d time.Duration) error { return taggedError{cause, weir.Throttled(d)} }

// These are the tags of failures for which net/http exports no error.
var (
	errIdleClosed = errors.New("the server has closed an idle connection")

	// The server answered no ping, or found them too many, as Tomcat does during a long request.
	errPingsFailed = errors.New("an HTTP/2 connection has ended over its pings")

	// The client refuses a header that is above the limit that the server has stated. Servers refuse one
	// by ending the stream or the connection with a code.
	errHeaderListRefused = errors.New("HTTP/2 has refused a request for the size of its header")
)

var transportTexts = []struct {
	text string
	tag  error
}{
	{"http: server closed idle connection", errIdleClosed},
	{"http2: client connection lost", errPingsFailed},
	{"ErrCode=ENHANCE_YOUR_CALM", errPingsFailed},
	{"request header list larger than", errHeaderListRefused},
	{"ENHANCE_YOUR_CALM", errHeaderListRefused},
}

// tagTransportError adds those tags to an error of net/http. It is the only place that reads such an
// error's text. One error may get several, since servers send ENHANCE_YOUR_CALM for several reasons.
func tagTransportError(err error) error {
	text := err.Error()
	for _, known := range transportTexts {
		if strings.Contains(text, known.text) {
			err = taggedError{err, known.tag}
		}
	}
	return err
}

// brokeOff reports whether the connection ended, as opposed to carrying something that cannot be read.
func brokeOff(err error) bool {
	_, ofSocket := errors.AsType[*net.OpError](err)
	return ofSocket || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, errIdleClosed)
}
