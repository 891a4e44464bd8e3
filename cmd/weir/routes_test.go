package main

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/kafka"
	"github.com/weir/weir/internal/ops/peek"
	"github.com/weir/weir/internal/verify/embedded"
	"github.com/weir/weir/internal/verify/testkit"
)

// withConfig starts the embedded broker, and returns a config file with this text, and a function that runs a command with it.
func withConfig(t *testing.T, text string) (file string, weir func(stdin, args string) string) {
	server, err := embedded.Start()
	testkit.Must(t, err)
	t.Cleanup(server.Close)
	file = writeFile(t, strings.ReplaceAll(text, "kafka://localhost:9092", server.URL))
	return file, func(stdin, args string) string {
		t.Helper()
		code, out := call(t.Context(), stdin, args+" -c "+file)
		testkit.Equal(t, args+": "+out, code, 0)
		return out
	}
}

// A callLog is a service that notes the path, the Authorization and the body of each request.
type callLog struct {
	mu    sync.Mutex
	calls []string
}

func (l *callLog) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.calls = append(l.calls, r.URL.Path+" "+r.Header.Get("Authorization")+" "+string(body))
}

func (l *callLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Join(l.calls, "\n")
}

func (l *callLog) await(t *testing.T, n int) {
	t.Helper()
	testkit.Wait(t, fmt.Sprint(n, " calls"), func() bool { return strings.Count(l.String(), "{") >= n })
}

func serve(t *testing.T, l *callLog) string {
	service := httptest.NewServer(l)
	t.Cleanup(service.Close)
	return service.URL
}

const routedHead = "broker: kafka://localhost:9092\ntopic: orders\ngroup: billing\nkey: json:id\n"

// TestTheExampleOfRoutesRunsAsPeekSays runs examples/routes, which docs/guides/filters.md walks through.
func TestTheExampleOfRoutesRunsAsPeekSays(t *testing.T) {
	t.Parallel()
	example, err := os.ReadFile("../../examples/routes/weir.yaml")
	events, eventsErr := os.ReadFile("../../examples/routes/events.jsonl")
	guide, guideErr := os.ReadFile("../../docs/guides/filters.md")
	testkit.Must(t, err, eventsErr, guideErr)
	testkit.Contains(t, string(guide), string(example))
	var service callLog
	url := serve(t, &service)
	file, weir := withConfig(t, strings.NewReplacer("http://localhost:8080", url, "http://localhost:8081", url).Replace(string(example)))
	weir(string(events), "publish --create --partitions 1")

	testkit.Contains(t, weir("", "peek"), "handled by route payments", "6 messages: 4 would be handled, 1 filtered and 1 failed")
	var peeked struct{ Messages []peek.Message }
	testkit.Must(t, json.Unmarshal([]byte(weir("", "peek --json")), &peeked))
	var verdicts []string
	for _, m := range peeked.Messages {
		verdicts = append(verdicts, strings.TrimSpace(fmt.Sprint(*m.Key, " ", m.Verdict, " ", m.Route, m.Error)))
	}
	testkit.Equal(t, "verdicts", strings.Join(verdicts, "; "), "9007199254740993 handled payments; 9007199254740993 handled shipping; 2 filtered; "+
		"3 handled review; 3 failed no route matches the message; 4 handled payments")

	out, stop := background(t, nil, "run", "-c", file)
	service.await(t, 3)
	testkit.Wait(t, "the command and the dead letter", func() bool { return out.Has(`"amount":25000`) && out.Has("dead letter stored") })
	testkit.Equal(t, "exit code", stop(), 0)
	for _, m := range peeked.Messages {
		wanted := m.Route == "payments" || m.Route == "shipping"
		testkit.Equal(t, "a call for "+*m.Body, strings.Contains(service.String(), *m.Body), wanted)
		testkit.Equal(t, "its path", strings.Contains(service.String(), "/"+m.Route+"  "+*m.Body), wanted)
	}
	testkit.Contains(t, weir("", "dlq list"), "1 dead letter", "no route matches the message")
}

func TestAMessageWithNoRouteIsReplayedOnceItHasOne(t *testing.T) {
	t.Parallel()
	var service callLog
	url := serve(t, &service)
	file, weir := withConfig(t, routedHead+`
attempts: 1
header: {Authorization: shared}
routes:
  - {when: 'body.type == "paid"', http: `+url+`/paid}
`)
	weir(`{"id":1,"type":"paid"}`+"\n"+`{"id":2,"type":"lost"}`+"\n"+`{"id":3}`, "publish --create")
	out, stop := background(t, nil, "run", "-c", file)
	testkit.Wait(t, "two dead letters", func() bool { return strings.Contains(weirOrNothing(t, "dlq list -c "+file), "2 dead letters") })
	testkit.Contains(t, out.String(), "dead letter stored")
	testkit.Equal(t, "exit code", stop(), 0)
	testkit.Contains(t, weir("", "dlq list"), "no route matches the message", "cannot tell whether route 1 matches: no such key: type")

	text, err := os.ReadFile(file)
	testkit.Must(t, err)
	mended := strings.Replace(string(text), "body.type", `body.?type.orValue("")`, 1) + "  - {http: " + url + "/rest, header: {Authorization: own}}\n"
	testkit.Must(t, os.WriteFile(file, []byte(mended), 0o600))
	weir("", "dlq replay --yes")
	_, stop = background(t, nil, "run", "-c", file)
	service.await(t, 3)
	testkit.Equal(t, "exit code", stop(), 0)
	testkit.Contains(t, service.String(), `/paid shared {"id":1`, `/rest own {"id":2`, `/rest own {"id":3`)
}

// weirOrNothing returns a command's output, whether it succeeds or not.
func weirOrNothing(t *testing.T, args string) string {
	_, out := call(t.Context(), "", args)
	return out
}

func TestAKeyWaitsForItsRouteThatIsAwayAndOthersGoOn(t *testing.T) {
	t.Parallel()
	var service callLog
	socket := t.TempDir() + "/s"
	file, weir := withConfig(t, routedHead+`
admin: 127.0.0.1:0
id: json:event
dedupe: sqlite://`+t.TempDir()+`/done.db
health: `+serve(t, new(callLog))+`
routes:
  - {name: billing, when: 'body.type == "paid"', http: "unix:`+socket+`:/paid"}
  - {name: shipping, http: `+serve(t, &service)+`/shipped}
`)
	const paid, shipped = `{"id":1,"event":1,"type":"paid"}`, `{"id":1,"event":2,"type":"shipped"}`
	const other, last = `{"id":2,"event":3,"type":"shipped"}`, `{"id":2,"event":4,"type":"shipped"}`
	weir(strings.Join([]string{paid, shipped, other, other, last}, "\n"), "publish --create --partitions 1")
	out, stop := background(t, nil, "run", "-c", file)
	service.await(t, 2)
	admin := regexp.MustCompile(`admin pages" address=(\S+)`).FindStringSubmatch(out.String())[1]
	readiness := func() string {
		resp, err := http.Get("http://" + admin + "/readyz")
		testkit.Must(t, err)
		page, err := io.ReadAll(resp.Body)
		testkit.Must(t, err, resp.Body.Close())
		return resp.Status + string(page)
	}
	testkit.Contains(t, readiness(), "503", "route billing")

	listener, err := net.Listen("unix", socket)
	testkit.Must(t, err)
	billing := &http.Server{Handler: &service}
	go func() { _ = billing.Serve(listener) }()
	defer func() { _ = billing.Close() }()
	service.await(t, 4)
	testkit.Wait(t, "readiness", func() bool { return strings.HasPrefix(readiness(), "200") })
	testkit.Equal(t, "exit code", stop(), 0)
	testkit.Equal(t, "calls", service.String(), strings.Join([]string{"/shipped  " + other, "/shipped  " + last, "/paid  " + paid, "/shipped  " + shipped}, "\n"))
}

func TestPeekAndRoutesSeeWhatTheRegistryDecodes(t *testing.T) {
	t.Parallel()
	registry := srfake.New()
	defer registry.Close()
	registry.SeedSchema("orders-value", 1, 1, sr.Schema{Schema: `{"type":"record","name":"Order","fields":[{"name":"id","type":"long"}]}`})
	var service callLog
	file, weir := withConfig(t, routedHead+`
schema-registry: `+registry.URL()+`
filter: body.id != 9007199254740992
routes:
  - {name: long, when: body.id == 9007199254740993, http: `+serve(t, &service)+`/long}
`)
	avro := func(schemaID byte, id int64) broker.Message {
		return broker.Message{Value: binary.AppendVarint([]byte{0, 0, 0, 0, schemaID}, id)}
	}
	weir("", "publish --create --partitions 1")
	text, err := os.ReadFile(file)
	testkit.Must(t, err)
	b, err := kafka.Open(strings.Fields(string(text))[1])
	testkit.Must(t, err)
	defer func() { _ = b.Close() }()
	testkit.Must(t, b.Publish(t.Context(), "orders", []broker.Message{avro(1, 1<<53), avro(2, 5), avro(1, 1<<53+1)}))

	testkit.Contains(t, weir("", "peek"), `{"id":9007199254740993}`, "handled by route long", "failed: cannot be decoded", "1 would be handled, 1 filtered and 1 failed")
	_, stop := background(t, nil, "run", "-c", file)
	service.await(t, 1)
	testkit.Equal(t, "exit code", stop(), 0)
	testkit.Equal(t, "calls", service.String(), `/long  {"id":9007199254740993}`)
}

func TestPeekTakesTheTopicsOfAPattern(t *testing.T) {
	t.Parallel()
	_, weir := withConfig(t, "broker: kafka://localhost:9092\n")
	for _, topic := range []string{"tenant-1", "tenant-2", "tenant-2.billing.dlq", "other"} {
		weir("{}\n{}", "publish --create --topic "+topic)
	}
	const args = `peek --topic-pattern tenant-.* --filter topic=="tenant-2"`
	testkit.Contains(t, weir("", args), "4 messages: 2 would be handled, 2 filtered")
	testkit.Contains(t, weir("", args+" --limit 3"), "3 messages")
}

func TestWrongFiltersAndRoutesFailTheStart(t *testing.T) {
	const one = "routes:\n  - http: http://127.0.0.1:1\n"
	for text, want := range map[string]string{
		"filter: |\n  key == 'a' &&\n  bdy.a == 1\n":                    "line 5: filter: line 2, column 1 of the expression: undeclared reference to 'bdy'",
		"routes:\n  - command: [cat]\n    when: key + 'a'\n":            "line 7: when: line 1, column 5 of the expression: the result is of the type string",
		"filter: ! has(body.test)\n":                                    "line 5: filter: YAML would drop the !",
		"filter: !has(body.test)\n":                                     "line 5: filter: YAML would drop the !",
		"routes:\r\n  - {name: é, when: ! has(body.a), command: cat}\n": "line 6: when: YAML would drop the !",
		"filter: \"a\" in headers\n":                                    "quote a value",
		"filter: ''\n":                                                  "filter: is empty",
		"routes: http://127.0.0.1:1\n":                                  "routes takes a list",
		"routes: [a]\n":                                                 "this is not a route",
		"routes:\n  - wen: key == 'a'\n":                                `line 6: unknown key "wen"; did you mean "when"?`,
		"routes:\n  - {attempts: 3}\n":                                  "a route has name, when, http, command",
		"routes:\n  - when: key == 'a'\n":                               "line 6: give the route one handler",
		"routes:\n  - http: nowhere\n":                                  "line 6: route 1: ",
		"routes:\n  - {command: cat, on-status: 409=done}\n":            "--on-status is for --http",
		"routes:\n  - {name: a, when: 'true', command: cat}\n  - {name: a, command: cat}\n": "the route a is there twice",

		one + "  - command: cat\n":                "line 6: a route with no \"when\" takes every message",
		one + "http: http://127.0.0.1:1\n":        "give routes or one handler, not both",
		one + "batch: 10\n":                       "--batch does not work with routes",
		one + "canary-http: http://127.0.0.1:1\n": "--canary-http does not work with routes",
		one + "on-exit: 3=done\n":                 "--on-exit one with a command",
		one + "    when: body.a == 1\nraw-body: true\nschema-registry: http://127.0.0.1:1\n": "--raw-body does not work with a route that reads the body",
	} {
		code, out := call(ended(), "", "run -c "+writeFile(t, strings.Replace(routedHead, "localhost:9092", "127.0.0.1:1", 1)+text))
		testkit.Equal(t, text, code, exitUsage)
		testkit.Contains(t, out, want)
	}
	for args, want := range map[string]string{
		"run --filter key=1":                                       "--filter: line 1, column 4 of the expression",
		"run --routes a":                                           "routes are a list in the config file",
		"peek --broker amqp://127.0.0.1:1 --queue q":               "cannot be read without taking it from its queue",
		"peek --broker kafka://127.0.0.1:1 --topic-pattern (":      "not a regular expression",
		"peek --broker activemq://127.0.0.1:1 --topic-pattern a":   "does not work on activemq",
		"peek --broker kafka://127.0.0.1:1":                        "--topic is missing",
		"peek --broker kafka://127.0.0.1:1 --topic t --limit 1001": "at most 1000",
	} {
		code, out := call(ended(), "", args)
		testkit.Equal(t, args, code, exitUsage)
		testkit.Contains(t, out, want)
	}
}
