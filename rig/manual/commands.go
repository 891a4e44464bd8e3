package manual

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

var (
	comment   = regexp.MustCompile(`\s+#\s.*`)
	forRabbit = regexp.MustCompile(`amqp://|--queue|exchange:`)
	brokerURL = regexp.MustCompile(`(kafka|amqp)://\S+|\b(ADMIN_)?URL\b`)
	storeURL  = regexp.MustCompile(`(etcd|redis|sqlite|postgres)://\S+`)
	webURL    = regexp.MustCompile(`http://(localhost|127\.0\.0\.1):\d+|(?:--http )\.\.\.`)
	adminPort = regexp.MustCompile(`localhost:9464`)
	named     = regexp.MustCompile(`(--topic |--queue |--group |--dead-letter |collector=|WEIR_GROUP=|topic: |group: )(orders|shop|ledger|mail|transfers|billing|books|trial|fulfilment|\[created, paid, shipped\])`)
	makes     = regexp.MustCompile(`--create|--bind|\$flags|\.surge`)
	lasts     = regexp.MustCompile(`^weir (run|relay|dashboard|lead .*(sleep|scheduler))`)
	atWork    = regexp.MustCompile(`msg=ready|msg=leading.*outbox|standing by|token \d|(?m:^http://\S+/$)`)
)

// exampleConfigs are the folders under examples/ whose weir.yaml has addresses that a stage must replace.
var exampleConfigs = []string{"routes", "pipeline"}

// refusals are the commands that name something which exists only in their page's story, and what each must say.
var refusals = map[string]string{
	"--start none":       "has no position",
	"skip --key cart-81": "no message is stuck",
	"keys show cart-81":  "is not found",
	"keys retry cart-81": "is not found",
	"drain --member":     "prod-billing-fee52e",
	"seek --to 2h":       "drain",
	"seek --to 81234":    "81234",
	"canary --group":     "canary",
}

// Commands runs each weir command in the docs that is for this broker. Kafka takes those that are for any broker.
// RabbitMQ also takes those of the first release, which the embedded broker cannot run.
func Commands(t *testing.T, b broker.Broker) {
	harness.Own(t, "RIG_CONTROL")
	isKafka := b.Traits().Log
	manuals := editions(t)
	if isKafka {
		manuals = []edition{today(t)}
	}
	for _, e := range manuals {
		for _, script := range e.scripts(t) {
			t.Run(script.name, func(t *testing.T) {
				s := newStage(t, e, harness.Binary(), harness.URL(), b)
				for _, c := range script.commands {
					if c.needsRabbitMQ() != isKafka {
						testkit.Must(t, s.run(c))
					}
				}
			})
		}
	}
}

// A command is a line that starts weir, and the lines before it on its page that set variables.
type command struct{ variables, line string }

func (c command) needsRabbitMQ() bool { return forRabbit.MatchString(c.variables + c.line) }

// A script is the commands of one shell block.
type script struct {
	name     string
	commands []command
}

func (e edition) scripts(t *testing.T) (all []script) {
	variables := map[string]string{} // of each page
	for i, block := range e.blocks(t, "sh") {
		// The number keeps package testing from adding "#01" to a name, and so to the folder in SQLite's URL.
		s := script{name: fmt.Sprintf("%s/%s/%d", e.name, filepath.Base(block.page), i)}
		for line := range strings.Lines(strings.ReplaceAll(block.text, "\\\n", "")) {
			line = strings.TrimSpace(comment.ReplaceAllString(line, ""))
			switch {
			case strings.HasPrefix(line, "export "), strings.HasPrefix(line, "flags="):
				variables[block.page] += line + "\n"
			case strings.HasPrefix(line, "weir "):
				s.commands = append(s.commands, command{variables[block.page], line})
			}
		}
		if len(s.commands) > 0 {
			all = append(all, s)
		}
	}
	return all
}

// A stage is where one script runs. It has its own folder, topic, group and HTTP service. The test's servers take the
// place of the addresses in the docs, and SQLite that of any store.
type stage struct {
	t       *testing.T
	weir    string // the program
	url     string // the broker's
	broker  broker.Broker
	service string // the handler's URL
	name    string // of both the topic and the group
	dir     string
	member  *harness.Process // for the commands that work on a running group
}

func newStage(t *testing.T, e edition, weir, url string, b broker.Broker) *stage {
	service := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	t.Cleanup(service.Close)
	s := &stage{t: t, weir: weir, url: url, broker: b, service: service.URL, name: testkit.Name(), dir: t.TempDir()}

	examples := filepath.Join(e.root, "examples")
	config := s.localize(read(t, filepath.Join(examples, "weir.yaml")))
	testkit.Must(t, os.WriteFile(filepath.Join(s.dir, "weir.yaml"), []byte(config), 0o600))
	for _, name := range exampleConfigs {
		if text, err := os.ReadFile(filepath.Join(examples, name, "weir.yaml")); err == nil { // the first release has none
			testkit.Must(t, os.WriteFile(filepath.Join(s.dir, name+".yaml"), []byte(s.localize(string(text))), 0o600))
		}
	}
	for name, path := range map[string]string{
		"examples": "", "orders.jsonl": "orders.jsonl", "paid.json": "orders.jsonl",
		"handle.py": "python/handle.py", "send.py": "python/handle.py",
	} {
		testkit.Must(t, os.Symlink(filepath.Join(examples, path), filepath.Join(s.dir, name)))
	}
	testkit.Must(t, os.WriteFile(filepath.Join(s.dir, "scheduler.py"), []byte("#!/bin/sh\necho token $WEIR_TOKEN\nexec sleep 600\n"), 0o700))
	return s
}

// localize fills in what the docs leave out as "...", and puts the stage's addresses and names in place of theirs.
func (s *stage) localize(text string) string {
	text = strings.ReplaceAll(text, "run ... --on-exit", "run --topic orders --group billing --on-exit")
	text = strings.ReplaceAll(text, "run ...", "run --topic orders --group billing --http "+s.service)
	for _, name := range exampleConfigs {
		text = strings.ReplaceAll(text, "examples/"+name+"/weir.yaml", name+".yaml")
	}
	text = brokerURL.ReplaceAllLiteralString(text, s.url)
	text = storeURL.ReplaceAllLiteralString(text, "sqlite://"+s.dir+"/store.db")
	text = webURL.ReplaceAllStringFunc(text, func(found string) string { return found[:strings.Index(found, " ")+1] + s.service })
	text = adminPort.ReplaceAllString(text, "127.0.0.1:0")
	text = named.ReplaceAllString(text, "${1}"+s.name)
	if strings.Contains(text, "localhost") {
		s.t.Fatalf("an address that is not the test's is left in %s", text)
	}
	return text
}

func (s *stage) start(c command) *harness.Process {
	cmd := exec.Command("bash", "-c", s.localize(c.variables+"exec "+c.line))
	cmd.Dir = s.dir
	cmd.Env = append(os.Environ(), "WEIR_BROKER="+s.url, "WEIR_LISTEN=127.0.0.1:0", "PATH="+filepath.Dir(s.weir)+":"+os.Getenv("PATH"))
	return harness.Start(s.t, cmd)
}

// run runs a command against the stage's broker, and returns an error if it does not end as its page says.
func (s *stage) run(c command) error {
	s.t.Log(c.line)
	if !makes.MatchString(c.line) {
		testkit.Must(s.t, s.broker.Ensure(s.t.Context(), broker.Destination{Name: s.name, Partitions: 4}))
	}
	switch strings.Fields(c.line)[1] {
	case "drill": // It takes minutes, and has tests of its own.
		c.line += " --help"
	case "run", "relay", "publish", "setup", "lead", "demo", "schema", "version", "completion":
	default:
		s.ensureMember(c.variables)
	}

	p := s.start(c)
	for part, words := range refusals {
		if strings.Contains(c.line, part) {
			return s.expect(c, p, 1, words)
		}
	}
	if lasts.MatchString(c.line) {
		testkit.Wait(s.t, c.line+" to start", func() bool { return p.Exited() || atWork.MatchString(p.Log.String()) })
		if p.Exited() {
			return fmt.Errorf("%s ended by itself:\n%s", c.line, p.Log)
		}
		p.Signal(syscall.SIGTERM)
	}
	return s.expect(c, p, 0, "")
}

func (s *stage) ensureMember(variables string) {
	if s.member != nil {
		return
	}
	testkit.Must(s.t, s.broker.Publish(s.t.Context(), s.name, []broker.Message{testkit.Event("a", 0)}))
	s.member = s.start(command{variables, "weir run ..."})
	s.member.Await(s.t, atWork.String())

	// A member creates the destination of its dead letters beside its first work, so that may come after it is ready.
	deadLetters := s.broker.Traits().DeadLetterName(s.name, s.name)
	testkit.Wait(s.t, deadLetters+" to exist", func() bool {
		_, err := s.broker.(ops.DeadLetterStore).CountDeadLetters(s.t.Context(), deadLetters)
		return err == nil
	})
}

// expect waits for a process, and returns an error unless it has this exit code and has said these words.
func (s *stage) expect(c command, p *harness.Process, code int, words string) error {
	got := p.Wait(s.t)
	if got != code || !strings.Contains(p.Log.String(), words) {
		return fmt.Errorf("%s: want exit code %d and the words %q, got %d:\n%s", c.line, code, words, got, p.Log)
	}
	return nil
}
