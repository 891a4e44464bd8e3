// Package handler has the handlers that pass messages to another program: an
// HTTP service, or a command. docs/reference/handlers.md is their contract.
package handler

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/lease"
)

// DefaultContentType is that of a message which names none.
const DefaultContentType = "application/json"

// ErrAway is wrapped by the error of an attempt that did not reach the service.
var ErrAway = member.ErrHandlerAway

// maxExplanation is how much of a failing program's words goes into the error.
const maxExplanation = 1024

// eachFact calls add with what a program is told of m, beside its id and body.
// Neither names nor values are escaped yet.
func eachFact(ctx context.Context, m *weir.Message, add func(name, value string)) {
	add("Topic", m.Topic)
	add("Partition", strconv.Itoa(int(m.Partition)))
	add("Offset", strconv.FormatInt(m.Offset, 10))
	add("Key", string(m.Key))
	add("Attempt", strconv.Itoa(m.Attempt))
	if deadline, ok := ctx.Deadline(); ok {
		add("Deadline", timeText(deadline))
	}
	if token := tokenOf(ctx); token != "" {
		add("Token", token)
	}
	if m.BrokerKey != nil {
		add("Broker-Key", string(m.BrokerKey))
	}
	if isTombstone(m) {
		add("Tombstone", "true")
	}
	for _, p := range m.Properties {
		add(p.Name, string(p.Value))
	}
	for _, h := range m.Headers {
		add("Header-"+h.Name, string(h.Value))
	}
}

// tokenOf returns "" without a lease.
func tokenOf(ctx context.Context) string {
	if token := lease.TokenOf(ctx); token != 0 {
		return strconv.FormatInt(int64(token), 10)
	}
	return ""
}

func isTombstone(m *weir.Message) bool { return m.Value == nil && m.Offset >= 0 }

func timeText(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000Z") }

// stampOf returns "" for a timestamp that is missing, or that RFC 3339 cannot spell.
func stampOf(m *weir.Message) string {
	if year := m.Time.UTC().Year(); m.Time.IsZero() || year < 0 || year > 9999 {
		return ""
	}
	return timeText(m.Time)
}

// maxShortValue is the longest header of which a shortened message has a second copy.
const maxShortValue = 256

// fragileHeaders returns, in the form of a URL's query, the headers whose names may not arrive:
// nginx and gunicorn drop a name that has an underscore, and an environment respells it.
func fragileHeaders(v view) string {
	var fragile []weir.Header
	for _, h := range v.Headers {
		if isFragile(h.Name) && (!v.shortened || isShort(h)) {
			fragile = append(fragile, h)
		}
	}
	return asQuery(fragile)
}

func isFragile(name string) bool {
	return strings.ContainsFunc(name, func(r rune) bool {
		return r != '-' && (r < '0' || r > '9') && (r < 'a' || r > 'z') && (r < 'A' || r > 'Z')
	})
}

func isShort(h weir.Header) bool { return len(h.Name)+len(h.Value) <= maxShortValue }

// asQuery keeps every byte, and repeated names, in a form that each language
// can already read.
func asQuery(headers []weir.Header) string {
	if len(headers) == 0 {
		return ""
	}
	values := url.Values{}
	for _, h := range headers {
		values.Add(h.Name, string(h.Value))
	}
	return values.Encode()
}

// eventID returns an id for a CloudEvent, which must have one. For a message
// with none it is random, so that no two messages are ever taken for one.
func eventID(m *weir.Message) string {
	if m.ID == "" {
		return rand.Text()
	}
	return m.ID
}

// escape percent-encodes "%" and each byte that is not allowed.
func escape(s string, allowed func(i int, c byte) bool) string {
	var b strings.Builder
	done := 0
	for i := range len(s) {
		if c := s[i]; c == '%' || !allowed(i, c) {
			fmt.Fprintf(&b, "%s%%%02X", s[done:i], c)
			done = i + 1
		}
	}
	if done == 0 {
		return s
	}
	return b.String() + s[done:]
}

// explain appends what a program said of its failure.
func explain(failure string, words []byte) error {
	if text := strings.TrimSpace(strings.ToValidUTF8(string(words), "?")); text != "" {
		return fmt.Errorf("%s: %s", failure, text)
	}
	return errors.New(failure)
}

// marked is a cause that asks for an outcome.
type marked struct{ cause, outcome error }

func (m marked) Error() string   { return m.cause.Error() }
func (m marked) Unwrap() []error { return []error{m.cause, m.outcome} }

func postpone(cause error, d time.Duration) error { return marked{cause, weir.Postpone(d)} }
