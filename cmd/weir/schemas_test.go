package main

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/kafka"
	"github.com/weir/weir/internal/ops/dlq"
	"github.com/weir/weir/internal/verify/embedded"
	"github.com/weir/weir/internal/verify/testkit"
)

// The ids of a schemaShop's schemas.
const (
	keySchemaID     = 1
	eventSchemaID   = 2
	unknownSchemaID = 99
)

var dashboardLink = regexp.MustCompile(`link=(http://\S+)`)

const eventSchema = `{"type":"record","name":"Event","fields":[
	{"name":"order","type":"string"},{"name":"event","type":"string"},{"name":"cents","type":"long"}]}`

type shopEvent struct {
	Order string `avro:"order" json:"order"`
	Event string `avro:"event" json:"event"`
	Cents int64  `avro:"cents" json:"cents"`
}

func (e shopEvent) json() string {
	return fmt.Sprintf(`{"order":%q,"event":%q,"cents":%d}`, e.Order, e.Event, e.Cents)
}

// A schemaShop is a topic in Avro, its registry, and a service that refuses a negative amount.
type schemaShop struct {
	*testing.T
	url      string
	registry *srfake.Registry
	file     string // the config file, which has the registry
	handled  testkit.Buffer
	types    testkit.Buffer // the content types of what is handled
}

func newSchemaShop(t *testing.T, settings string) *schemaShop {
	server, err := embedded.Start()
	testkit.Must(t, err)
	t.Cleanup(server.Close)
	s := &schemaShop{T: t, url: server.URL, registry: srfake.New(srfake.WithAuth("Basic YW5uOnMzY3JldA=="))} // ann:s3cret
	t.Cleanup(s.registry.Close)
	s.registry.SeedSchema("t-key", 1, keySchemaID, sr.Schema{Schema: `"string"`})
	s.registry.SeedSchema("t-value", 1, eventSchemaID, sr.Schema{Schema: eventSchema})
	service := httptest.NewServer(s)
	t.Cleanup(service.Close)
	s.file = writeFile(t, fmt.Sprintf("broker: %s\ntopic: t\ngroup: g\nheartbeat-interval: 100ms\nhttp: %s\nschema-registry: %s\n%s",
		server.URL, service.URL, strings.Replace(s.registry.URL(), "://", "://ann:s3cret@", 1), settings))
	s.weir("", "publish --create --partitions 1", 0)
	return s
}

func (s *schemaShop) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	var e shopEvent
	if json.Unmarshal(body, &e) == nil && e.Cents < 0 {
		http.Error(w, fmt.Sprint("cannot charge ", e.Cents), http.StatusUnprocessableEntity)
		return
	}
	_, _ = io.WriteString(&s.types, r.Header.Get("Content-Type"))
	_, _ = s.handled.Write(append(body, '\n'))
}

func framed(id uint32, body []byte) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{0}, id), body...)
}

func (s *schemaShop) message(e shopEvent) broker.Message {
	key, keyErr := avro.MustParse(`"string"`).Encode(e.Order)
	value, err := avro.MustParse(eventSchema).Encode(&e)
	testkit.Must(s, keyErr, err)
	return broker.Message{Key: framed(keySchemaID, key), Value: framed(eventSchemaID, value)}
}

func (s *schemaShop) publish(msgs ...broker.Message) {
	b, err := kafka.Open(s.url)
	testkit.Must(s, err)
	testkit.Must(s, b.Publish(s.Context(), "t", msgs), b.Close())
}

// run starts a member, which runs until the test ends.
func (s *schemaShop) run(args ...string) *testkit.Buffer {
	out, stop := background(s.T, nil, append([]string{"run", "-c", s.file}, args...)...)
	s.Cleanup(func() { stop() })
	return out
}

func (s *schemaShop) weir(stdin, args string, wantCode int, want ...string) string {
	s.Helper()
	code, text := call(s.Context(), stdin, args+" -c "+s.file)
	testkit.Equal(s, args+": "+text, code, wantCode)
	testkit.Contains(s, text, want...)
	testkit.Equal(s, "the password is in "+text, strings.Contains(text, "s3cret"), false)
	return text
}

// letters waits for n dead letters, and returns their export.
func (s *schemaShop) letters(n int) (letters []dlq.Detail) {
	testkit.Wait(s, "the dead letters", func() bool {
		_, text := call(s.Context(), "", "dlq export -c "+s.file)
		letters = nil
		for line := range strings.Lines(text) {
			var letter dlq.Detail
			if json.Unmarshal([]byte(line), &letter) == nil {
				letters = append(letters, letter)
			}
		}
		return len(letters) == n
	})
	return letters
}

// report returns the archive of weir report, decompressed.
func (s *schemaShop) report() string {
	path := filepath.Join(s.TempDir(), "report.tar.gz")
	s.weir("", "report -o "+path, 0)
	packed, err := os.ReadFile(path)
	testkit.Must(s, err)
	archive, err := gzip.NewReader(bytes.NewReader(packed))
	testkit.Must(s, err)
	text, err := io.ReadAll(archive)
	testkit.Must(s, err)
	return string(text)
}

func (s *schemaShop) awaitHandled(events ...shopEvent) {
	s.Helper()
	testkit.Wait(s, "the messages", func() bool { return s.handled.Count("\n") >= len(events) })
	want := ""
	for _, e := range events {
		want += e.json() + "\n"
	}
	testkit.Equal(s, "handled", s.handled.String(), want)
}

var (
	orderCreated = shopEvent{"cart-81", "created", 1}
	badPayment   = shopEvent{"cart-81", "paid", -9007199254740993}
	goodPayment  = shopEvent{"cart-81", "paid", 9007199254740993}
	orderShipped = shopEvent{"cart-81", "shipped", 3}
)

func TestDeadLettersShowJSONAndKeepTheirBytes(t *testing.T) {
	t.Parallel()
	s := newSchemaShop(t, "")
	bad := s.message(badPayment)
	s.publish(s.message(orderCreated), bad, s.message(orderShipped))
	s.run()
	letter := s.letters(1)[0]
	testkit.Equal(t, "the export", fmt.Sprint(letter.Key, " ", *letter.Body, " ", letter.Decoded), "cart-81 "+badPayment.json()+" true")
	testkit.Equal(t, "it has the original bytes", bytes.Equal(letter.BodyBase64, bad.Value) && bytes.Equal(letter.BrokerKeyBase64, bad.Key), true)
	stored := base64.StdEncoding.EncodeToString(bad.Value)
	s.weir("", "dlq export --format csv", 0, "-9007199254740993", stored)
	s.weir("", "dlq list --key cart-81", 0, "1 dead letter", letter.ID)
	s.weir("", "dlq show "+letter.ID, 0, "cart-81", badPayment.json())

	report := s.report()
	testkit.Contains(t, report, "dead-letters.json", "cannot charge")
	testkit.Equal(t, "the report has a value from the body", strings.Contains(report, "9007199254740993"), false)

	const away = " --schema-registry http://127.0.0.1:1"
	s.weir("", "dlq show "+letter.ID+away, 0, stored, "It is not decoded", "unavailable")
	s.weir("", "dlq purge --yes --key cart-81"+away, 1, "keys cannot be compared")
	s.weir("", "doctor"+away, 1, "PROBLEM  schemas", "connection refused")
	_, findings := call(t.Context(), "", "doctor -c "+s.file)
	testkit.Contains(t, findings, "ok       schemas")

	replay := "dlq replay --yes --body - " + letter.ID
	s.weir(goodPayment.json(), replay+away, 1, "nothing was replayed", "unavailable")
	s.weir(`{"order":"cart-81","event":"paid","cents":"5"}`, replay, 1, "nothing was replayed", "at cents: expected an integer")
	s.weir(`{"order":`, replay, 1, "not valid JSON")
	s.weir("\ufeff"+goodPayment.json(), replay, 1, "byte order mark")
	code, text := call(t.Context(), goodPayment.json(), replay+" --topic t --group g --broker "+s.url)
	testkit.Equal(t, "a correction without the registry", code, 1)
	testkit.Contains(t, text, "give their --schema-registry")

	// The service gets the body without these spaces, since it has been encoded and decoded again.
	s.weir(" "+goodPayment.json()+"\r\n", replay, 0, badPayment.json(), "encoded with the schema", "replayed 1")
	s.awaitHandled(orderCreated, orderShipped, goodPayment)
}

func TestLettersThatCannotBeDecodedSayWhyAndCanBeMended(t *testing.T) {
	t.Parallel()
	s := newSchemaShop(t, "")
	good := s.message(goodPayment)
	unknown := broker.Message{Key: good.Key, Value: framed(unknownSchemaID, []byte("x"))}
	short := broker.Message{Key: good.Key, Value: good.Value[:len(good.Value)-1]}
	s.publish(unknown, s.message(orderCreated), short, s.message(orderShipped))
	s.run()
	letters := s.letters(2)
	testkit.Contains(t, letters[0].Error+letters[1].Error, "names schema 99", "does not fit schema 2: at cents")
	testkit.Contains(t, letters[0].DecodeError, "names schema 99")

	s.weir(goodPayment.json(), "dlq replay --yes --body - "+letters[0].ID, 1, "names schema 99")
	s.weir(string(good.Value), "dlq replay --yes --body - "+letters[0].ID, 0, "replayed 1")
	s.weir(goodPayment.json(), "dlq replay --yes --body - "+letters[1].ID, 0, "replayed 1")
	s.awaitHandled(orderCreated, orderShipped, goodPayment, goodPayment)
}

func TestAWaitingKeyIsShownAndCorrectedInJSON(t *testing.T) {
	t.Parallel()
	for _, parked := range []bool{true, false} {
		t.Run(fmt.Sprint("parked ", parked), func(t *testing.T) {
			t.Parallel()
			s := newSchemaShop(t, fmt.Sprint("key: json:order\non-exhausted: hold\nno-parking: ", !parked))
			s.publish(s.message(orderCreated), s.message(badPayment), s.message(orderShipped))
			s.run()
			s.awaitKey(parked)
			if parked {
				s.weir("", "keys show cart-81", 0, badPayment.json(), orderShipped.json())
			}
			const retry = "keys retry cart-81 --body - --yes"
			s.weir(`{"order":"cart-81","event":"paid"}`, retry, 1, "nothing was changed", `"cents" is missing`)
			s.weir(shopEvent{Order: "cart-9"}.json(), retry, 1, "has the key cart-9")
			s.weir(goodPayment.json()+"\n", retry, 0, "has retried it")
			s.awaitHandled(orderCreated, goodPayment, orderShipped)
		})
	}
}

func (s *schemaShop) awaitKey(parked bool) {
	testkit.Wait(s, "the key to wait", func() bool {
		_, text := call(s.Context(), "", "keys show cart-81 --json -c "+s.file)
		return strings.Contains(text, fmt.Sprintf(`"parked":%t`, parked)) && strings.Contains(text, `"messages":2`)
	})
}

func TestAMembersDashboardShowsAndCorrectsJSON(t *testing.T) {
	t.Parallel()
	const token = "0123456789abcdef"
	s := newSchemaShop(t, "on-exhausted: hold")
	s.publish(s.message(orderCreated), s.message(badPayment), s.message(orderShipped))
	out := s.run("--admin", "127.0.0.1:0", "--admin-token", token)
	s.awaitKey(true)
	link := dashboardLink.FindStringSubmatch(out.String())[1]
	post := func(path, body string) string {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, link+"api/"+path, strings.NewReader(body))
		testkit.Must(t, err)
		req.Header.Set("Authorization", "Bearer "+token)
		resp, err := http.DefaultClient.Do(req)
		testkit.Must(t, err)
		reply, err := io.ReadAll(resp.Body)
		testkit.Must(t, err, resp.Body.Close())
		return string(reply)
	}
	repair := func(request string) {
		var preview struct{ Plan json.RawMessage }
		testkit.Must(t, json.Unmarshal([]byte(post("preview", request)), &preview))
		testkit.Contains(t, post("repair", `{"plan":`+string(preview.Plan)+`}`), `"keys":1`)
	}
	testkit.Contains(t, post("key", `{"key":"cart-81"}`), fmt.Sprintf(`"body":%q`, badPayment.json()))
	repair(fmt.Sprintf(`{"key":"cart-81","action":"retry","body":%q}`, " "+goodPayment.json()))
	s.awaitHandled(orderCreated, goodPayment, orderShipped)

	s.publish(s.message(badPayment), s.message(orderShipped))
	s.awaitKey(true)
	repair(`{"key":"cart-81","action":"dead-letter"}`)
	testkit.Contains(t, post("letter", fmt.Sprintf(`{"id":%q}`, s.letters(1)[0].ID)), fmt.Sprintf(`"body":%q`, badPayment.json()), `"key":"cart-81"`)
}

func TestRawBodyGivesTheHandlerTheOriginalBytes(t *testing.T) {
	t.Parallel()
	s := newSchemaShop(t, "raw-body: true\nkey: json:order")
	m := s.message(orderCreated)
	s.publish(m)
	s.run()
	testkit.Wait(t, "the message", func() bool { return s.handled.Has("\n") })
	testkit.Equal(t, "the body", s.handled.String(), string(m.Value)+"\n")
	testkit.Equal(t, "its type", s.types.String(), "application/octet-stream")
}

func TestARegistryThatIsAwayOrWrongCostsNoMessage(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		status     int
		reply, log string
	}{
		"away":             {http.StatusServiceUnavailable, "", "HTTP 503"},
		"no registry":      {http.StatusNotFound, "404 page not found", "check the URL"},
		"another registry": {http.StatusNotFound, `{"error_code":40403}`, "too many messages cannot be decoded"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSchemaShop(t, "attempts: 1")
			s.registry.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
				http.Error(w, c.reply, c.status)
				return true
			})
			s.publish(s.message(orderCreated), s.message(goodPayment), s.message(orderShipped))
			out := s.run()
			testkit.Wait(t, "the cause in the log", func() bool { return out.Has(c.log) })
			s.registry.ClearInterceptors()
			s.awaitHandled(orderCreated, goodPayment, orderShipped)
			s.weir("", "dlq list", 0, "0 dead letters")
			testkit.Equal(t, "the password is in the log", out.Has("s3cret"), false)
		})
	}
}

func TestTheDoctorTriesTheRegistryOnTheLatestMessages(t *testing.T) {
	t.Parallel()
	s := newSchemaShop(t, "")
	s.publish(broker.Message{Value: framed(unknownSchemaID, []byte{2})}, broker.Message{Key: []byte("deleted")})
	s.weir("", "doctor", 1, "each of the latest messages of t cannot be decoded")
}

func TestAForgottenRegistryIsNamed(t *testing.T) {
	t.Parallel()
	s := newSchemaShop(t, "")
	s.publish(s.message(orderCreated))
	_, text := call(t.Context(), "", "peek --topic t --broker "+s.url)
	testkit.Contains(t, text, "Warning: the body has a schema registry's prefix")
	out, stop := background(t, nil, "run", "--topic", "t", "--group", "g", "--broker", s.url, "--", "true")
	defer stop()
	testkit.Wait(t, "the warning", func() bool { return out.Has("give --schema-registry") })
}
