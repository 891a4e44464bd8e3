package main

import (
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/weir/weir/internal/verify/embedded"
	"github.com/weir/weir/internal/verify/testkit"
)

func TestSubscriptionsRunInOneProcess(t *testing.T) {
	server, err := embedded.Start()
	testkit.Must(t, err)
	defer server.Close()
	t.Setenv("WEIR_BROKER", server.URL)
	t.Setenv("WEIR_ATTEMPTS", "5")
	file := writeFile(t, `
group: billing
admin: 127.0.0.1:0
admin-token: sixteen-characters
dead-letter: "{topic}.DLT"
rename:
  retry: "pay.{topic}.retry"
command: [sh, -c, 'echo "default got $(cat)"']
subscriptions:
  orders:
    topic: orders
  refunds:
    topic: refunds
    attempts: 1
    on-exit: {3: done}
    command: [sh, -c, 'read code; echo "own got $code"; exit $code']
`)
	weir := func(want int, stdin, args string) string {
		t.Helper()
		code, out := call(t.Context(), stdin, args+" -c "+file)
		testkit.Equal(t, args+": "+out, code, want)
		return out
	}
	weir(1, "", "setup")
	weir(0, "paid", "publish --create --subscription orders")
	weir(0, "3\n4", "publish --create --topic refunds")
	testkit.Contains(t, weir(0, "", "setup"), "ready   topic pay.orders.retry", "ready   topic refunds.DLT")

	out, stop := background(t, nil, "run", "-c", file)
	testkit.Wait(t, "the messages", func() bool { return out.Has("default got paid") && out.Has("dead letter stored") })
	testkit.Contains(t, out.String(), "own got 3", "NEW GROUP", "2 old messages", "subscription=refunds topic=refunds", "destination=refunds.DLT attempts=1")
	link := regexp.MustCompile(`link="?(http://[^/]*)/refunds/`).FindStringSubmatch(out.String())
	get := func(path string) string {
		resp, err := http.Get(link[1] + path)
		testkit.Must(t, err)
		page, err := io.ReadAll(resp.Body)
		testkit.Must(t, err, resp.Body.Close())
		return resp.Status + string(page)
	}
	testkit.Contains(t, get("/metrics"), `weir_claims{group="billing",subscription="orders"}`, `weir_claims{group="billing",subscription="refunds"}`)
	testkit.Contains(t, get("/refunds/?token=sixteen-characters"), "200 OK")
	testkit.Contains(t, get("/orders/?token=wrong"), "401")

	testkit.Contains(t, weir(2, "", "dlq list"), "pick one with --subscription: orders, refunds")
	testkit.Contains(t, weir(0, "", "dlq list --subscription refunds"), "1 dead letter in refunds.DLT")
	testkit.Contains(t, weir(0, "", "pause --group billing"), "confirmed by 2 members")
	code, refusal := call(t.Context(), "", "dlq replay --yes --group billing --topic refunds")
	testkit.Equal(t, "a replay without the names", code, 1)
	testkit.Contains(t, refusal, `--rename "retry=pay.{topic}.retry"`)
	testkit.Equal(t, "exit code", stop(), 0)
}

func TestWrongSubscriptions(t *testing.T) {
	const top = "broker: kafka://localhost:1\ncommand: 'true'\n"
	for text, want := range map[string]string{
		"subscriptions:":                                                                                "1 to 100 names",
		"subscriptions: {a: }":                                                                          "indented under it",
		"subscriptions: {a/b: {topic: t}}":                                                              "cannot name a subscription",
		"subscriptions: {a: {topik: t}}":                                                                `line 3: unknown key "topik"; did you mean "topic"?`,
		"subscriptions: {a: {admin: 1}}":                                                                "whole process",
		"subscriptions: {a: {topic: t}}":                                                                "subscription a: --group is missing",
		"subscription: [{topic: t}, {group: g}]":                                                        "subscription g: --topic is missing",
		"subscriptions: {a: {topic: t, attempts: x}}":                                                   "line 3: attempts",
		"group: g\nsubscriptions: {a: {topic: t}, a: {topic: u}}":                                       "there twice",
		"group: g\nsubscriptions: [{topic: t}, {topic: [u, t]}]":                                        "t and u would both have topic t in group g",
		"group: g\nlease: etcd://localhost:1\nsubscriptions: [{topic: t}, {topic: u}]":                  "the lease g",
		"group: g\ninstance-id: i\nsubscriptions: [{topic: t}, {topic: u}]":                             "the instance id i",
		"topic: t\nrename: {retry: '{topic}-r'}\nsubscriptions: [{group: g}, {group: h}]":               "both have topic t-r; put {group}",
		"topic: t\ngroup: g\ndead-letter: {topic}.dlq":                                                  "starts with {",
		"topic: t\ngroup: g\nsubscription: a":                                                           "there is none",
		"subscriptions:\n" + strings.Repeat("- {topic: t}\n", 101):                                      "1 to 100 names",
		"broker: amqp://localhost:1\nsubscriptions: {a: {queue: q, group: g}, b: {queue: q, group: h}}": "already set",
	} {
		code, out := call(ended(), "", "run -c "+writeFile(t, top+text))
		testkit.Equal(t, text, code, exitUsage)
		testkit.Contains(t, out, want)
	}
}

func TestWrongSettingsForAShop(t *testing.T) {
	const kafka, amqp = "run --broker kafka://localhost:1 --topic t --group g ", "run --broker amqp://localhost:1 --queue q "
	for args, want := range map[string]string{
		kafka + "--rename retyr=x -- true":                         `did you mean "retry"?`,
		kafka + "--rename lock=x -- true":                          "this broker has commands, heartbeats, marks, parked, retry",
		kafka + "--rename heartbeats={topic} -- true":              "placeholders can be {group}",
		kafka + "--rename retry=a/b -- true":                       "letters, digits",
		kafka + "--rename retry -- true":                           "ROLE=NAME",
		kafka + "--rename retry=t -- true":                         "both for consuming and for replays",
		kafka + "--rename commands=x,heartbeats=x -- true":         "a name of its own",
		kafka + "--topic u --rename retry=r -- true":               `gives "t" and "u" the same retry`,
		kafka + "--dead-letter exchange:x -- true":                 "has no exchanges",
		kafka + "--dead-letter {topik}.dlq -- true":                "--dead-letter would be",
		kafka + "--assignor rang -- true":                          "not one of",
		kafka + "--commit-interval 1ms -- true":                    "10ms to 1h",
		kafka + "--on-exit 256=done -- true":                       "from 0 to 255",
		kafka + "--on-exit 3=permnent -- true":                     `did you mean "permanent"?`,
		kafka + "--on-exit 3=done,3=failed -- true":                "disagree",
		kafka + "--on-status 409=done -- true":                     "--on-status is for --http",
		kafka + "--on-status 409 --http http://localhost:1":        "CODE=OUTCOME",
		kafka + "--http-cacert x --http http://localhost:1":        "https://",
		kafka + "--http-cert x --http https://localhost:1":         "go together",
		kafka + "--http unix:/run/app.sock:orders":                 "unix:SOCKET:/PATH",
		amqp + "--rack a -- true":                                  "are for Kafka",
		amqp + "--dead-letter exchange: -- true":                   "exchange:NAME",
		amqp + "--dead-letter {topik}.dlq -- true":                 "{topic} and {group}",
		amqp + "--bind shop:# --dead-letter exchange:shop -- true": "would come back",

		"run --broker kafka://u:hunter2@localhost:1?sasl=plain&passwordfile=x":      "keep one",
		"run --broker kafka://u:hunter2@localhost:1?sasl=oauthbearer":               "token_url",
		"run --broker kafka://u:hunter2@localhost:1?sasl=plain&token_url=https://h": "needs sasl=oauthbearer",
		"run --broker amqp://u@localhost:1?passwordfile=/nowhere":                   "no such file",
		"drill --rename commands=x":                                                 "unknown flag",
	} {
		code, out := call(ended(), "", args)
		testkit.Equal(t, args, code, exitUsage)
		testkit.Contains(t, out, want)
		testkit.Equal(t, "the error has the password", strings.Contains(out, "hunter2"), false)
	}
}

func TestSetupPrintsWithoutConnecting(t *testing.T) {
	for args, wants := range map[string][]string{
		"kafka://localhost:1 --group g --assignor org.apache.kafka.clients.consumer.RangeAssignor --member-user app --http http://localhost:1": {
			"--allow-principal User:app --operation Write --topic t.g.dlq", "retention.ms=-1",
		},
		"amqp://localhost:1/shop --max-members 2":                    {"set_permissions -p shop MEMBER '^$'", `t\.weir\.lock\.v2\.2`},
		"amqp://localhost:1 --bind e:# --shards 2 --key routing-key": {"t.shard.1.weir.lock", "t.weir.in"},
		"rocketmq://localhost:1 --group g":                           {"t-g-weir-state"},
		"pulsar://localhost:1 --group g":                             {"g.weir.summaries"},
		"activemq://localhost:1":                                     {"t.weir.seat.8"},
	} {
		code, out := call(ended(), "", "setup --print --topic t --broker "+args)
		testkit.Equal(t, args, code, 0)
		testkit.Contains(t, out, wants...)
	}
}
