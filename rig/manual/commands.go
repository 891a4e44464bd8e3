package manual

import (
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
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

var (
	comment   = regexp.MustCompile(`\s+#\s.*`)
	forRabbit = regexp.MustCompile(`amqp://|--queue|exchange:`)
	brokerURL = regexp.MustCompile(`(kafka|amqp)://\S+|\b(ADMIN_)?URL\b`)
	storeURL  = regexp.MustCompile(`(etcd|redis|sqlite)://\S+`)
	webURL    = regexp.MustCompile(`http://localhost:\d+|(?:--http )\.\.\.`)
	adminPort = regexp.MustCompile(`localhost:9464`)
	named     = regexp.MustCompile(`(--topic |--queue |--group |--dead-letter |collector=|WEIR_GROUP=|topic: |group: )(orders|shop|ledger|mail|transfers|billing|books|trial)`)
	makes     = regexp.MustCompile(`--create|--bind|\$flags|\.surge`)
	lasts     = regexp.MustCompile(`^weir (run|dashboard|lead .*sleep)`)
	atWork    = `msg=ready|standing by|token \d|(?m:^http://\S+/$)`
)

// refusals are what a command must say that names something which only its page's story has.
var refusals = map[string]string{
	"--start none":       "has no position",
	"skip --key cart-81": "no message is stuck",
	"drain --member":     "prod-billing-fee52e",
	"seek --to 2h":       "drain",
	"seek --to 81234":    "81234",
	"weir canary":        "canary",
}

// Commands runs each weir command in the docs that is for this broker, where Kafka takes those for any. Each block has
// its own topic and group. The test's own servers take the place of the addresses, and SQLite that of a store.
func Commands(t *testing.T, b broker.Broker) {
	harness.Own(t, "RIG_CONTROL")
	service := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	t.Cleanup(service.Close)
	preambles := map[string]string{} // of each page
	for _, block := range blocks(t, "sh") {
		dir := t.TempDir()
		t.Run(filepath.Base(block.page), func(t *testing.T) {
			s := stage{t: t, broker: b, service: service.URL, name: testkit.Name(), dir: dir, preamble: preambles[block.page]}
			s.furnish()
			for line := range strings.Lines(strings.ReplaceAll(block.text, "\\\n", "")) {
				line = strings.TrimSpace(comment.ReplaceAllString(line, ""))
				if strings.HasPrefix(line, "export ") || strings.HasPrefix(line, "flags=") {
					s.preamble += line + "\n"
					preambles[block.page] = s.preamble
				} else if strings.HasPrefix(line, "weir ") && forRabbit.MatchString(s.preamble+line) != b.Traits().Log {
					s.run(line)
				}
			}
		})
	}
}

// A stage is what one block's commands find.
type stage struct {
	t                  *testing.T
	broker             broker.Broker
	service, name, dir string
	preamble           string
	member             *harness.Process
}

func (s *stage) localize(text string) string {
	text = strings.ReplaceAll(text, "run ... --on-exit", "run --topic orders --group billing --on-exit")
	text = strings.ReplaceAll(text, "run ...", "run --topic orders --group billing --http "+s.service)
	text = brokerURL.ReplaceAllLiteralString(text, harness.URL())
	text = storeURL.ReplaceAllLiteralString(text, "sqlite://"+s.dir+"/store.db")
	text = webURL.ReplaceAllStringFunc(text, func(found string) string { return found[:strings.Index(found, " ")+1] + s.service })
	text = named.ReplaceAllString(adminPort.ReplaceAllString(text, "127.0.0.1:0"), "${1}"+s.name)
	testkit.Equal(s.t, "an address that is not the test's in "+text, strings.Contains(text, "localhost"), false)
	return text
}

func (s *stage) furnish() {
	example := func(path string) string { return harness.Root("examples", path) }
	config, err := os.ReadFile(example("weir.yaml"))
	testkit.Must(s.t, err, os.WriteFile(filepath.Join(s.dir, "weir.yaml"), []byte(s.localize(string(config))), 0o600))
	for name, path := range map[string]string{"examples": "", "orders.jsonl": "orders.jsonl", "handle.py": "python/handle.py", "send.py": "python/handle.py"} {
		testkit.Must(s.t, os.Symlink(example(path), filepath.Join(s.dir, name)))
	}
}

func (s *stage) start(line string) *harness.Process {
	cmd := exec.Command("bash", "-c", s.localize(s.preamble+"exec "+line))
	cmd.Dir = s.dir
	cmd.Env = append(os.Environ(), "WEIR_LISTEN=127.0.0.1:0", "PATH="+filepath.Dir(harness.Binary())+":"+os.Getenv("PATH"))
	return harness.Start(s.t, cmd)
}

func (s *stage) run(line string) {
	t, verb := s.t, strings.Fields(line)[1]
	t.Log(line)
	if !makes.MatchString(line) {
		testkit.Must(t, s.broker.Ensure(t.Context(), broker.Destination{Name: s.name, Partitions: 4}))
	}
	switch verb {
	case "drill", "demo": // they have tests of their own
		line += " --help"
	case "run", "publish", "setup", "lead", "version", "completion":
	default:
		if s.member == nil {
			testkit.Must(t, s.broker.Publish(t.Context(), s.name, []broker.Message{testkit.Event("a", 0)}))
			s.member = s.start("weir run ...")
			s.member.Await(t, atWork)
		}
	}

	p := s.start(line)
	for part, words := range refusals {
		if strings.Contains(line, part) {
			p.Await(t, words)
			testkit.Equal(t, "the exit code of "+line, p.Wait(t), 1)
			return
		}
	}
	if lasts.MatchString(line) {
		p.Await(t, atWork)
		p.Signal(syscall.SIGTERM)
	}
	testkit.Equal(t, "the exit code of "+line, p.Wait(t), 0)
}
