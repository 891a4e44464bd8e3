package schema

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/verify/testkit"
)

// A fixture is a Registry, and the server that it reads from.
type fixture struct {
	*Registry
	t        *testing.T
	server   *srfake.Registry
	requests atomic.Int64
	subjects int
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, server: srfake.New()}
	t.Cleanup(f.server.Close)
	f.server.Intercept(func(http.ResponseWriter, *http.Request) bool {
		f.requests.Add(1)
		return false
	})
	f.Registry = open(t, f.server.URL())
	return f
}

func open(t *testing.T, url string, opts ...Option) *Registry {
	t.Helper()
	r, err := Open(url, opts...)
	testkit.Must(t, err)
	return r
}

// register adds a schema under a subject, and returns the prefix that names it.
func (f *fixture) register(subject string, kind sr.SchemaType, text string, refs ...string) string {
	f.t.Helper()
	s := sr.Schema{Schema: text, Type: kind}
	for _, name := range refs {
		s.References = append(s.References, sr.SchemaReference{Name: name, Subject: name, Version: 1})
	}
	id, _, err := f.server.RegisterSchema(subject, s)
	testkit.Must(f.t, err)
	return prefix(id)
}

func (f *fixture) add(kind sr.SchemaType, text string, refs ...string) string {
	f.t.Helper()
	f.subjects++
	return f.register(fmt.Sprint("subject-", f.subjects), kind, text, refs...)
}

func prefix(id int) string { return string(binary.BigEndian.AppendUint32([]byte{0}, uint32(id))) }

func valued(value string) *broker.Message {
	return &broker.Message{Topic: "orders", Value: []byte(value)}
}

func (f *fixture) json(value string) string {
	f.t.Helper()
	_, text, err := f.Decode(f.t.Context(), valued(value))
	testkit.Must(f.t, err)
	return string(text)
}

func (f *fixture) encoded(original, text string) string {
	f.t.Helper()
	value, err := f.Encode(f.t.Context(), valued(original), []byte(text))
	testkit.Must(f.t, err)
	return string(value)
}

// both checks that a value and its JSON each give the other.
func (f *fixture) both(value, text string) {
	f.t.Helper()
	testkit.Equal(f.t, "the JSON", f.json(value), text)
	testkit.Equal(f.t, "the encoding of "+text, f.encoded(value, text), value)
}

// refuses checks that a value is at fault, and that the error has these words.
func (f *fixture) refuses(value string, words ...string) {
	f.t.Helper()
	_, _, err := f.Decode(f.t.Context(), valued(value))
	isFault(f.t, err, words...)
}

func (f *fixture) refusesJSON(original, text string, words ...string) {
	f.t.Helper()
	_, err := f.Encode(f.t.Context(), valued(original), []byte(text))
	isFault(f.t, err, words...)
}

func isFault(t *testing.T, err error, words ...string) {
	t.Helper()
	if err == nil || errors.Is(err, broker.ErrDecoderUnavailable) {
		t.Fatalf("got %v, want an error about the message, with %q", err, words)
	}
	testkit.Contains(t, err.Error(), words...)
}

func long(n int64) string { return string(binary.AppendVarint(nil, n)) }

func sized(s string) string { return long(int64(len(s))) + s }

// nest returns inner within n pairs of left and right.
func nest(left, inner, right string, n int) string {
	return strings.Repeat(left, n) + inner + strings.Repeat(right, n)
}
