package schema

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/field"
	"github.com/weir/weir/internal/verify/testkit"
)

var _ broker.Decoder = (*Registry)(nil)

func TestWhatIsNotEncodedPassesThrough(t *testing.T) {
	f := newFixture(t)
	for _, m := range []*broker.Message{
		{},
		{Key: []byte{}, Value: []byte{}},
		{Key: []byte("cart-81"), Value: []byte(`{"a":1}`)},
		{Key: []byte{0, 0, 0, 7}, Value: []byte("\x01 is a GUID's first byte only in a header")},
		{Key: binary.BigEndian.AppendUint64(nil, 81), Value: binary.BigEndian.AppendUint64(nil, 81)},
		{Headers: []broker.Header{{Name: valueHeader, Value: []byte(prefix(1))}}},
	} {
		key, value, err := f.Decode(t.Context(), m)
		testkit.Must(t, err)
		testkit.Equal(t, fmt.Sprintf("%q and %q are plain", m.Key, m.Value), key == nil && value == nil, true)
		body, err := f.Encode(t.Context(), m, []byte("new"))
		testkit.Must(t, err)
		testkit.Equal(t, "the corrected body", string(body), "new")
	}
	testkit.Equal(t, "requests", f.requests.Load(), 0)
}

func TestTheIDMayBeInAHeader(t *testing.T) {
	f := newFixture(t)
	byNumber := f.register("orders-key", sr.TypeAvro, `"string"`)
	f.register("orders-value", sr.TypeProtobuf, `syntax = "proto3"; message A {} message B { int32 n = 1; }`)
	registered, _ := f.server.GetSchema("orders-value", 1)
	guid, err := hex.DecodeString(strings.ReplaceAll(registered.GUID, "-", ""))
	testkit.Must(t, err)
	m := &broker.Message{Key: []byte(sized("k")), Value: []byte{}, Headers: []broker.Header{
		{Name: keyHeader, Value: []byte(byNumber)},
		{Name: valueHeader, Value: []byte("\x01" + string(guid) + long(1) + long(1))},
	}}
	key, value, err := f.Decode(t.Context(), m)
	testkit.Must(t, err)
	testkit.Equal(t, "the key and an empty value", string(key)+string(value), `"k"{"n":0}`)

	body, err := f.Encode(t.Context(), m, []byte(`{"n":5}`))
	testkit.Must(t, err)
	testkit.Equal(t, "a body with no prefix", string(body), "\x08\x05")
	body, err = f.Encode(t.Context(), m, []byte(`{}`))
	testkit.Must(t, err)
	testkit.Equal(t, "an empty body is a tombstone", body == nil, false)

	m.Headers[1].Value = []byte("\x01" + strings.Repeat("\xab", 16))
	_, _, err = f.Decode(t.Context(), m)
	isFault(t, err, "schema abababab-abab-abab-abab-abababababab", "does not have it")
	m.Headers[1].Value = []byte("7")
	_, _, err = f.Decode(t.Context(), m)
	isFault(t, err, "the value has the header __value_schema_id")
}

func TestPlainKeysThatLookEncoded(t *testing.T) {
	f := newFixture(t)
	id := f.register("users-key", sr.TypeAvro, `"long"`)
	keyOn := func(topic, key string) (string, error) {
		text, _, err := f.Decode(t.Context(), &broker.Message{Topic: topic, Key: []byte(key)})
		return string(text), err
	}
	for _, c := range []struct{ topic, key, want string }{
		{"users", id + long(10_000), "10000"},
		{"orders", id + long(10_000), ""}, // the same eight bytes, which here are a big-endian long
		{"orders", id + long(7), "7"},     // a subject that is not named after the topic
		{"orders", id + "not a long", ""},
		{"orders", prefix(99) + "unknown", ""},
	} {
		key, err := keyOn(c.topic, c.key)
		testkit.Must(t, err)
		testkit.Equal(t, fmt.Sprintf("%q on %s", c.key, c.topic), key, c.want)
	}
	_, err := keyOn("users", prefix(99)+"unknown")
	isFault(t, err, "the key names schema 99")
	_, err = keyOn("users", id+"not a long")
	isFault(t, err, "the key does not fit schema 1")

	before := f.requests.Load()
	random := rand.New(rand.NewPCG(1, 1))
	for range 1000 {
		n := string(binary.BigEndian.AppendUint64(nil, random.Uint64N(1<<55)|1<<55))
		for _, plain := range []string{n, n + "the rest"} {
			key, err := keyOn("orders", plain)
			testkit.Must(t, err)
			testkit.Equal(t, "a long or a UUID", key, "")
		}
	}
	testkit.Equal(t, "requests for random keys", f.requests.Load()-before, 0)
}

func TestJSONSchema(t *testing.T) {
	f := newFixture(t)
	id := f.add(sr.TypeJSON, `{"type":"object"}`)
	f.both(id+`{"n": 12345678901234567890.10}`, `{"n": 12345678901234567890.10}`)
	testkit.Equal(t, "after a byte order mark", f.json(id+"\uFEFF{}"), "{}")
	f.refuses(id+`{"n":}`, "does not fit schema 1", "not valid JSON, at byte 6")
	f.refuses(id+"\"\xff\"", "UTF-8")
	f.refuses(id+nest("[", "", "]", 10_001), "not valid JSON")
	f.refusesJSON(id+"{}", "{", "the body does not fit schema 1")
}

func TestBothChecksOfJSONAgree(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 4))
	whole := []byte(` {"a":[-0.5e+3,10,true,null,{}],"b\u00e9\n":"x\"y", "c":false}`)
	for range 100_000 {
		text := damage(r, whole)
		if field.ValidJSON(text) != json.Valid(text) {
			t.Fatalf("%q is JSON to only one", text)
		}
	}
}

func TestASchemaIsFetchedOnce(t *testing.T) {
	f := newFixture(t)
	value := f.add(sr.TypeAvro, `"int"`) + long(7)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_, _, err := f.Decode(ended, valued(value))
	isUnavailable(t, err, "has not answered")

	var callers sync.WaitGroup
	for range 50 {
		callers.Go(func() {
			_, text, _ := f.Decode(t.Context(), valued(value))
			_, _, err := f.Decode(t.Context(), valued(prefix(99)))
			if string(text) != "7" || fmt.Sprint(err) != "the value names schema 99, but the registry does not have it" {
				t.Errorf("got %q and %v", text, err)
			}
		})
	}
	callers.Wait()
	testkit.Equal(t, "requests", f.requests.Load(), 2)

	f.server.Close()
	_, text, err := f.Decode(ended, valued(value))
	testkit.Must(t, err)
	testkit.Equal(t, "with the schema at hand", string(text), "7")
}

func TestACallerThatLeavesDoesNotEndTheLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		loads := 0
		c := newCache(func(ctx context.Context, key int) (int, int, error) {
			loads++
			time.Sleep(5 * time.Second)
			return key, 0, ctx.Err()
		})
		hasty, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := c.get(hasty, 7)
		isUnavailable(t, err)
		value, err := c.get(t.Context(), 7)
		testkit.Must(t, err)
		testkit.Equal(t, "the value and the loads", [2]int{value, loads}, [2]int{7, 1})
	})
}

func TestFailuresAreRememberedBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for cause, lasts := range map[error]time.Duration{errNotFound: unknownFor, broker.ErrDecoderUnavailable: unavailableFor} {
			answer := cause
			c := newCache(func(context.Context, int) (int, int, error) { return 0, 0, answer })
			_, _ = c.get(t.Context(), 1)
			answer = nil
			time.Sleep(lasts - time.Nanosecond)
			_, err := c.get(t.Context(), 1)
			testkit.Equal(t, "the failure is remembered", errors.Is(err, cause), true)
			time.Sleep(time.Nanosecond)
			_, err = c.get(t.Context(), 1)
			testkit.Must(t, err)
		}
	})
}

func TestTheCacheIsBounded(t *testing.T) {
	c := newCache(func(_ context.Context, key int) (int, int, error) {
		if key < 0 {
			return 0, 0, errNotFound
		}
		return key, 1 << 20, nil
	})
	for key := range 100 {
		value, err := c.get(t.Context(), key)
		testkit.Must(t, err)
		testkit.Equal(t, "the value", value, key)
	}
	for key := range maxFailures + 10 {
		_, _ = c.get(t.Context(), -1-key)
	}
	testkit.Equal(t, "values", len(c.values), cacheBytes>>20)
	testkit.Equal(t, "the failures are bounded", len(c.failures) <= maxFailures, true)
}

func isUnavailable(t *testing.T, err error, words ...string) {
	t.Helper()
	if !errors.Is(err, broker.ErrDecoderUnavailable) {
		t.Fatalf("got %v, want ErrDecoderUnavailable", err)
	}
	testkit.Contains(t, err.Error(), words...)
}

func TestWhatIsNoAnswerIsUnavailable(t *testing.T) {
	for _, c := range []struct {
		status      int
		body, words string
	}{
		{200, "<html>Welcome</html>", "not a schema registry's"},
		{200, "{}", "not a schema registry's"},
		{200, "", "not a schema registry's"},
		{302, "", "HTTP 302"},
		{404, "404 page not found", "check the URL"},
		{404, `{"error_code":404,"message":"HTTP 404 Not Found"}`, "check the URL"},
		{401, "s3cret is wrong", "login is missing or refused"},
		{403, `{"error_code":40301,"message":"s3cret may not"}`, "grant it read access"},
		{429, "", "Too Many Requests"},
		{500, `{"error_code":50001}`, "HTTP 500"},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(c.status)
			_, _ = io.WriteString(w, c.body)
		}))
		url := strings.Replace(server.URL, "://", "://ann:s3cret@", 1)
		_, _, err := open(t, url).Decode(t.Context(), valued(prefix(1)))
		isUnavailable(t, err, c.words, server.URL+"/schemas/ids/1")
		server.Close()
		away := open(t, url).Check(t.Context())
		isUnavailable(t, away, "connection refused")
		testkit.Equal(t, "the password is in an error", strings.Contains(fmt.Sprint(err, away), "s3cret"), false)
	}
}

func TestAnotherHostStandsIn(t *testing.T) {
	f := newFixture(t)
	asked := 0
	broken := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		asked++
		w.WriteHeader(http.StatusServiceUnavailable)
	}))
	defer broken.Close()
	working := httptest.NewServer(http.StripPrefix("/apis/compat", f.server.Handler()))
	defer working.Close()
	f.Registry = open(t, broken.URL+", "+working.URL+"/apis/compat/")
	f.both(f.add(sr.TypeAvro, `"int"`)+long(1), "1")
	f.both(f.add(sr.TypeAvro, `"long"`)+long(2), "2")
	testkit.Equal(t, "requests to the broken host", asked, 1)
}

func writeFile(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	testkit.Must(t, os.WriteFile(path, content, 0o600))
	return path
}

func TestLogins(t *testing.T) {
	basic := srfake.New(srfake.WithAuth("Basic YW5uOmEvYg==")) // ann:a/b
	defer basic.Close()
	as := func(user string) string { return strings.Replace(basic.URL(), "://", "://"+user+"@", 1) }
	testkit.Must(t, open(t, as("ann:a%2Fb")).Check(t.Context()))
	testkit.Must(t, open(t, as("ann")+"?passwordfile="+writeFile(t, []byte("\uFEFFa/b\r\n"))).Check(t.Context()))
	isUnavailable(t, open(t, as("ann:wrong")).Check(t.Context()), "HTTP 403")
	isUnavailable(t, open(t, basic.URL()).Check(t.Context()), "HTTP 401")

	bearer := srfake.New(srfake.WithAuth("Bearer new"))
	defer bearer.Close()
	file := writeFile(t, []byte("old\n"))
	r := open(t, bearer.URL()+"?tokenfile="+file)
	isUnavailable(t, r.Check(t.Context()), "refused")
	testkit.Must(t, os.WriteFile(file, []byte("new\n"), 0o600))
	testkit.Must(t, r.Check(t.Context()))
	testkit.Must(t, open(t, bearer.URL(), WithToken(func(context.Context) (string, error) { return "new", nil })).Check(t.Context()))
}

func TestTLS(t *testing.T) {
	server := httptest.NewUnstartedServer(srfake.NewRegistry().Handler())
	server.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	server.StartTLS()
	defer server.Close()
	own := server.TLS.Certificates[0]
	keyBytes, err := x509.MarshalPKCS8PrivateKey(own.PrivateKey)
	testkit.Must(t, err)
	cert := writeFile(t, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: own.Certificate[0]}))
	key := writeFile(t, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyBytes}))

	isUnavailable(t, open(t, server.URL).Check(t.Context()), "cacertfile")
	isUnavailable(t, open(t, server.URL+"?cacertfile="+cert).Check(t.Context()))
	testkit.Must(t, open(t, server.URL+"?cacertfile="+cert+"&certfile="+cert+"&keyfile="+key).Check(t.Context()))
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())
	testkit.Must(t, open(t, server.URL, WithTLS(&tls.Config{RootCAs: roots, Certificates: server.TLS.Certificates})).Check(t.Context()))
}

func TestWrongURLsAreRefused(t *testing.T) {
	token := writeFile(t, []byte("s3cret"))
	for url, words := range map[string]string{
		"ann:s3cret@registry:8081":                       "must start with http:// or https://",
		"http://ann:s3cret/x@registry":                   "percent-encoded",
		"http://registry?cacertfile=ca.pem":              "need https://",
		"http://registry?token=s3cret":                   "tokenfile",
		"http://ann:s3cret@registry?tokenfile=" + token:  "two logins",
		"http://registry?tokenfile=" + token + "-absent": "no such file",
	} {
		_, err := Open(url)
		isFault(t, err, words)
		testkit.Equal(t, "the secret is in "+err.Error(), strings.Contains(err.Error(), "s3cret"), false)
	}
}

func TestLimitsOfSchemas(t *testing.T) {
	f := newFixture(t)
	record := func(name, inner string) string {
		return fmt.Sprintf(`{"type":"record","name":%q,"fields":[{"name":"f","type":%q}]}`, name, inner)
	}
	var chain, leaves []string
	f.register("L0", sr.TypeAvro, record("L0", "int"))
	for i := 1; i <= maxReferenceDepth+1; i++ {
		name, inner := fmt.Sprint("L", i), fmt.Sprint("L", i-1)
		chain = append(chain, f.register(name, sr.TypeAvro, record(name, inner), inner))
	}
	testkit.Equal(t, "the deepest references", f.json(chain[maxReferenceDepth-1]+long(1)), nest(`{"f":`, "1", "}", maxReferenceDepth+1))
	f.refuses(chain[maxReferenceDepth]+long(1), "more than 32 levels deep")

	for i := range maxReferences + 1 {
		leaves = append(leaves, fmt.Sprint("W", i))
		f.register(leaves[i], sr.TypeAvro, record(leaves[i], "int"))
	}
	f.refuses(f.add(sr.TypeAvro, `"int"`, leaves...), "more than 200 other schemas")
	for _, size := range []int{maxSchemaBytes, maxReplyBytes} {
		f.refuses(f.add(sr.TypeProtobuf, "//"+strings.Repeat("x", size)), "larger than 4 MiB")
	}
	f.refuses(f.add(sr.TypeAvro, nest(`{"type":"array","items":`, `"int"`, "}", maxDepth+1)), "nested more than 100")
	f.refuses(f.add(sr.TypeProtobuf, nest("message A { /* } */", "", "}", 1000)), "nested more than 100")
	f.refuses(f.add(sr.TypeProtobuf, "option (a) = "+nest(`{ b: '}}' c: "}" a`, "{}", "}", 1000)+";"), "nested more than 100")
	opened := strings.Repeat("{", 1000)
	f.both(f.add(sr.TypeProtobuf, "option (a) = '"+opened+"'; message A {} // it's "+opened)+firstMessage, "{}")
}

func TestAReferenceThatIsGone(t *testing.T) {
	f := newFixture(t)
	f.register("a/b c", sr.TypeAvro, `{"type":"fixed","name":"Part","size":1}`)
	id := f.add(sr.TypeAvro, `["Part"]`, "a/b c")
	f.both(id+"\x00a", `"YQ=="`)

	status, body := http.StatusNotFound, `{"error_code":40401}`
	f.server.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if !strings.HasPrefix(r.URL.Path, "/subjects/") {
			return false
		}
		http.Error(w, body, status)
		return true
	})
	f.Registry = open(t, f.server.URL())
	f.refuses(id, `version 1 of the subject "a/b c"`)
	status = http.StatusBadGateway
	_, _, err := open(t, f.server.URL()).Decode(t.Context(), valued(id))
	isUnavailable(t, err, "502")
}
