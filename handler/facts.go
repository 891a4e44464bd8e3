// Package handler has the handlers that pass messages to another program: an
// HTTP service, or a command. docs/handlers.md is their contract.
package handler

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/lease"
)

// DefaultContentType is that of a message which names none.
const DefaultContentType = "application/json"

// ErrAway begins the error of an attempt that did not reach the service.
var ErrAway = errors.New("the handler is away")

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
	if m.Time.IsZero() || m.Time.UTC().Year() > 9999 {
		return ""
	}
	return timeText(m.Time)
}

func contentTypeOf(m *weir.Message, fallback string) string {
	own, ok := m.Property(broker.ContentType)
	if !ok {
		own, _ = m.Header(broker.ContentType)
	}
	if len(own) == 0 {
		return fallback
	}
	return string(own)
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
