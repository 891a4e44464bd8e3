package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/weir/weir/broker/kafka"
	"github.com/weir/weir/internal/config"
	"github.com/weir/weir/internal/ops/publish"
	"github.com/weir/weir/internal/verify/embedded"
	"github.com/weir/weir/internal/verify/testkit"
)

// TestMain keeps the settings of whoever runs the tests out of them. For the tests
// that need a process, this binary is also weir.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && (strings.HasPrefix(os.Args[1], "lead") || os.Args[1] == "run") {
		main()
	}
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, config.EnvPrefix) {
			_ = os.Unsetenv(name)
		}
	}
	os.Exit(m.Run())
}

func call(ctx context.Context, stdin, args string) (code int, output string) {
	var out testkit.Buffer
	code = execute(ctx, strings.Fields(args), strings.NewReader(stdin), &out, &out)
	return code, out.String()
}

// background runs a command until stop, which returns its exit code.
func background(t *testing.T, stdin io.Reader, args ...string) (out *testkit.Buffer, stop func() int) {
	out = testkit.NewLog(t)
	ctx, cancel := context.WithCancel(t.Context())
	code := make(chan int, 1)
	go func() { code <- execute(ctx, args, stdin, out, out) }()
	return out, func() int { cancel(); return <-code }
}

// ended keeps a command that should have been refused from connecting anywhere.
func ended() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

func writeFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "weir.yaml")
	testkit.Must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestWrongUsage(t *testing.T) {
	const good = "run --broker kafka://localhost:1 --topic t --group g "
	for args, want := range map[string]string{
		"rnu":                             "Did you mean this?",
		"run":                             "--broker is missing",
		"run --broker localhost:9092":     "must start with kafka://",
		"run --broker user:hunter2@host":  "must start with kafka://",
		"run --broker amqp://u:hunter2#@": "percent-encoded",
		"run --broker kafka://h -- true":  "--topic is missing",
		"run --concurency 3":              `did you mean "concurrency"?`,
		"run -topic t":                    "two dashes",
		"run -c /nowhere.yaml":            "/nowhere.yaml: no such file",

		good:                                     "give one handler",
		good + "--weight 0 -- true":              "use weir drain",
		good + "--env eu.west -- true":           "--env is \"eu.west\"",
		good + "--health localhost:80 -- true":   "--health: the URL must",
		good + "--heartbeat-interval 3s -- true": "--heartbeat-interval is 3s, so the broker would drop",
		good + "--canary-percent 5 -- true":      "need --canary-http",
		good + "--surge 5 -- true":               "need --bind",
		"run --broker amqp://h --queue q --bind e:# --shards 4 --key json:id -- true": "cannot route by a message's body",
		"run --broker amqp://h --queue q --bind e:# --surge 4 --key json:id -- true":  "would break the order",
		"pause --broker kafka://h":                                       "--group is missing",
		"pause --broker kafka://h --group g --member=":                   "leave the flag out",
		"set --broker kafka://h --group g":                               "give --weight",
		"set --broker kafka://h --group g --rate 0":                      "weir pause",
		"canary --broker kafka://h --group g --off --percent 5":          "give --percent or",
		good + "--ttl 5s -- true":                                        "need --lease",
		good + "--lease redis://h -- true":                               "must start with etcd://",
		good + "--lease postgres://u:hunter2/x@h/db -- true":             "percent-encoded",
		good + "--lease postgres://u:hunter2@h/db?sslmode=maybe -- true": "sslmode",
		good + "--lease mysql://u:hunter2@h -- true":                     "lacks a database",
		good + "--lease sqlite://weir.db -- true":                        "absolute path",
		good + "--lease consul://h --ttl 5s -- true":                     "10s to 24h",
		good + "--lease etcd://h --name a/b -- true":                     "letters, digits",
		good + "--dedupe etcd://h -- true":                               "must start with redis://",
		good + "--dedupe redis://:hunter2@h/zero -- true":                "number of a database",
		good + "--dedupe redis://h --dedupe-retention 1s -- true":        "at least a minute",
		"lead":                                "--lease is missing",
		"lead --lease etcd://h --name n true": "after --",
		"lead --lease zk://h --name n --ttl 10ms -- true":         "1s to 24h",
		"drill --faults leader":                                   "need --lease",
		"schema postgres://u:hunter2@h/db":                        "not one of",
		"lead --lease sqlite:///nowhere/weir.db --name n -- true": "/nowhere",
		good + "--dedupe redis://hunter2@h -- true":               "after a colon",
		"schema oracle":                                               "not one of",
		good + "true":                                                 "after --",
		good + "--http http://h -- true":                              "give one handler",
		good + "--http localhost:8080":                                "http://HOST:PORT/PATH",
		good + "--http http://u:hunter2@h:0":                          "port",
		good + "--http http://h --header hunter2":                     "with a colon",
		good + "--http http://h --header A: hunter2":                  "belongs to no flag",
		good + "-- ./nowhere":                                         "cannot run the handler",
		good + "--http http://h:/x":                                   "port",
		good + "--key routing-key -- true":                            "is for RabbitMQ",
		good + "--start 2999-01-01 -- true":                           "in the future",
		good + "--batch 5 -- true":                                    "need --http or --workers",
		good + "--http http://127.0.0.1:1/ --batch-wait 1s":           "need --batch",
		good + "--http http://127.0.0.1:1/ --batch 5 --batch-wait 2m": "--batch-wait is 2m0s",
		good + "--http http://127.0.0.1:1/ --batch 5 --batch-wait 0 --batch-per-key 2 --order none": "--batch-per-key has no meaning",
		good + "--attempts 0 -- true":                            "--attempts: \"0\" is not a whole number",
		good + "--timeout 30 -- true":                            "with a unit",
		good + "--buffer 64 -- true":                             "with a unit",
		good + "--buffer 1,5MB -- true":                          "with a unit",
		good + "--rate -1 -- true":                               "--rate is -1",
		good + "--key id -- true":                                "json:PATH",
		good + "--start 01/02/2026 -- true":                      "day or the month first",
		good + "--dead-letter t -- true":                         "--dead-letter would be \"t\", which is also consumed",
		good + "--group a/b -- true":                             "give another name",
		good + "--bind x:y -- true":                              "for RabbitMQ",
		good + "--admin 127.0.0.1 -- true":                       "HOST:PORT",
		"run --broker amqp://h --queue q --start latest -- true": "--start has no meaning",
		"run --broker amqp://h --queue q --bind orders -- true":  `such as "orders:#"`,
		"run --broker amqp://h --queue q --queue-ttl 1h -- true": "need --bind",
		"publish --broker kafka://h --topic t file.jsonl":        "standard input",
		"publish --broker kafka://h --topic t --key header:x":    "only a body",
	} {
		code, out := call(ended(), "", args)
		if code != exitUsage || !strings.Contains(out, want) || strings.Contains(out, "hunter2") {
			t.Errorf("weir %s: exit %d, want %q and no secret in:\n%s", args, code, want, out)
		}
	}
}

func TestBadConfigFiles(t *testing.T) {
	for text, want := range map[string]string{
		"broker: x\nconcurency: 3":                 `line 2: unknown key "concurency"; did you mean "concurrency"?`,
		"topic: a\nqueue: b":                       "line 2: queue: already set by",
		"group:":                                   "has no value",
		"group: [a, b]":                            "not a list",
		"key:\n  json: id":                         "nothing nested",
		"timeout: 30":                              "line 1: timeout: \"30\" is not a duration",
		"broker:kafka://u:hunter2@h":               "space after the colon",
		"broker: amqp://u:hunter2@h\n\ttopic:":     "indented with spaces",
		"group: a\n---\ngroup: b":                  "a second document",
		"group: " + strings.Repeat("[", 1e5):       "depth",
		strings.Repeat("#", config.MaxFileBytes+1): "larger than 1 MiB",
	} {
		code, out := call(ended(), "", "run -c "+writeFile(t, text))
		if code != exitUsage || !strings.Contains(out, want) || strings.Contains(out, "hunter2") {
			t.Errorf("%.40q: exit %d, want %q and no secret in:\n%.300s", text, code, want, out)
		}
	}
}

func startBroker(t *testing.T) (url string, remaining func(topic string) string) {
	server, err := embedded.Start()
	testkit.Must(t, err)
	t.Cleanup(server.Close)
	b, err := kafka.Open(server.URL)
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, b.Close()) })
	return server.URL, func(topic string) (text string) {
		for _, m := range testkit.Remaining(t, b, topic, "reader") {
			text += fmt.Sprintf("%s=%s;", m.Key, m.Value)
		}
		return text
	}
}

func TestPublish(t *testing.T) {
	t.Parallel()
	url, remaining := startBroker(t)
	command := "publish --broker " + url + " --topic t --key json:k"
	code, out := call(t.Context(), `{"k":0}`, command)
	testkit.Contains(t, fmt.Sprint(code, out), "1weir:", "add --create")

	command += " --create --partitions 1"
	for name, input := range map[string]string{
		"clean":        "{\"k\":1}\n{\"k\":2}\n",
		"from Notepad": "\uFEFF{\"k\":1}\r\n\r\n  \r\n{\"k\":2}",
		"bare CR":      "{\"k\":1}\r{\"k\":2}\r",
		"UTF-16":       "\xff\xfe" + strings.Join(strings.Split("{\"k\":1}\r\n{\"k\":2}\r\n", ""), "\x00") + "\x00",
	} {
		code, out = call(t.Context(), input, command)
		testkit.Equal(t, name, fmt.Sprint(code, " ", out, remaining("t")), "0 published 2 messages to t\n"+`1={"k":1};2={"k":2};`)
	}

	for input, want := range map[string]string{"\r\n{}\r\n{\"k\":3}": "line 3 has no key", strings.Repeat("x", publish.MaxLineBytes+9): "line 2 is longer than 16 MiB"} {
		code, out = call(t.Context(), "{\"k\":1}\n"+input, command)
		testkit.Contains(t, fmt.Sprint(code, out), "1weir:", want, "confirmed 1 message, up to line 1")
		testkit.Equal(t, "published before the bad line", remaining("t"), `1={"k":1};`)
	}
}

func TestSettingsReachARunningMember(t *testing.T) {
	url, _ := startBroker(t)
	input, typing := io.Pipe()
	_, stopPublishing := background(t, input, "publish", "--broker", url, "--topic", "007", "--create")
	defer stopPublishing()
	_, err := io.WriteString(typing, `{"file":"f","env":"e","flag":"x"}`+"\n") // and no end of input
	testkit.Must(t, err)

	path := writeFile(t, "\uFEFF# saved on Windows\r\nBroker: "+url+"\r\n\r\nqueue: [007]\r\ngroup: g\r\ndrain_timeout: 5 S\r\ncreate: yes\r\n"+
		"http: http://loses-to-the-variable\r\ncontent-type: file\r\nid: json:file\r\nkey: json:file\r\n")
	t.Setenv("WEIR_COMMAND", "sh\n-c\n"+`echo "<$WEIR_MESSAGE_CONTENT_TYPE $WEIR_MESSAGE_ID $WEIR_MESSAGE_KEY>"`)
	t.Setenv("WEIR_CONFIG", path)
	t.Setenv("WEIR_ID", "json:env")
	t.Setenv("WEIR_KEY", "json:env")
	t.Setenv("WEIR_ATEMPTZ", "2")
	out, stop := background(t, nil, "run", "--key", "json:flag")
	testkit.Wait(t, "the handler", func() bool { return out.Has(">") })
	testkit.Equal(t, "exit code", stop(), 0)
	testkit.Contains(t, out.String(), "<file e x>", "did you mean WEIR_ATTEMPTS?")
}

func TestDemo(t *testing.T) {
	t.Parallel()
	out, stop := background(t, nil, "demo", "--keep")
	testkit.Wait(t, "the demo", func() bool { return out.Has("weir run ") || out.Has("weir: ") })
	testkit.Equal(t, "promises held", strings.Count(out.String(), "  passed "), 4)

	advice := regexp.MustCompile(`weir (run .*)`).FindStringSubmatch(out.String())
	if advice == nil {
		t.Fatal("no command to try")
	}
	own, stopOwn := background(t, nil, strings.Fields(advice[1])...)
	testkit.Wait(t, "an order", func() bool { return own.Has(`"status":"created"`) })
	testkit.Equal(t, "exit codes", stopOwn()+stop(), 0)
}

func TestCompletionNeedsAShell(t *testing.T) {
	for args, want := range map[string]int{"completion": exitUsage, "completion tcsh": exitUsage, "completion zsh": 0} {
		code, _ := call(ended(), "", args)
		testkit.Equal(t, args, code, want)
	}
}

func TestTheDemoSaysHowToStartWeirAgain(t *testing.T) {
	t.Chdir("../..")
	cached := "/home/ann/.cache/go-build/ab/" + strings.Repeat("ab", 32) + "-d/weir"
	for _, c := range []struct{ program, moduleVersion, want string }{
		{"weir", "v1.2.0", "weir"},
		{"./my tools/weir", "", "'./my tools/weir'"},
		{"/tmp/go-build123/b001/exe/weir", "", "go run ./cmd/weir"},
		{cached, "", "go run ./cmd/weir"},
		{cached, "v1.2.0", "go run github.com/weir/weir/cmd/weir@v1.2.0"},
	} {
		testkit.Equal(t, c.program, invocationOf(c.program, c.moduleVersion), c.want)
	}
}

func TestRunHasNothingForTheDrill(t *testing.T) {
	for _, flag := range []string{"--spin", "--via=x"} {
		code, out := call(ended(), "", "run "+flag)
		testkit.Equal(t, flag, code, exitUsage)
		testkit.Contains(t, out, "unknown flag")
	}
}
