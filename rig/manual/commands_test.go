package manual

import (
	"fmt"
	"net"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/weir/weir/internal/verify/embedded"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

func embeddedStage(t *testing.T, e edition) *stage {
	kafka, err := embedded.Start()
	testkit.Must(t, err)
	t.Cleanup(kafka.Close)
	return newStage(t, e, harness.Binary(), kafka.URL, harness.Open(t, kafka.URL))
}

// check runs a command if the embedded broker can serve it, and otherwise has weir parse it.
func (s *stage) check(c command) error {
	if c.needsRabbitMQ() {
		return s.parse(c)
	}
	return s.run(c)
}

// parse checks a command for RabbitMQ where there is none. weir checks its flags before it connects, so the command
// passes once it connects to a listener that stands in for the broker.
func (s stage) parse(c command) error {
	s.t.Log(c.line)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(s.t, err)
	defer func() { _ = listener.Close() }()
	var connected atomic.Bool
	go func() {
		if conn, err := listener.Accept(); err == nil {
			connected.Store(true)
			_ = conn.Close()
		}
	}()

	s.url = "amqp://guest:guest@" + listener.Addr().String() + "/" // s is a copy
	p := s.start(c)
	defer p.Kill()
	testkit.Wait(s.t, c.line+" to connect", func() bool { return p.Exited() || connected.Load() })
	if !connected.Load() {
		return fmt.Errorf("%s ended before it connected:\n%s", c.line, p.Log)
	}
	return nil
}

func TestCommandsWork(t *testing.T) {
	t.Parallel()
	for _, e := range editions(t) {
		for _, script := range e.scripts(t) {
			t.Run(script.name, func(t *testing.T) {
				t.Parallel()
				s := embeddedStage(t, e)
				for _, c := range script.commands {
					testkit.Must(t, s.check(c))
				}
			})
		}
	}
}

func TestBrokenCommandsAreCaught(t *testing.T) {
	t.Parallel()
	s := embeddedStage(t, released(t))
	for line, words := range map[string]string{
		"weir run ... --workers-gone 4":                            "workers-gone",
		"weir run ... --order sideways":                            "sideways",
		"weir run ... --start none --workers-gone 4":               "workers-gone",
		"weir run --queue orders --shards 999 --http ...":          "shards",
		"weir schema oracle":                                       "oracle",
		"weir publish --topic shop --key json:none < orders.jsonl": "none",
	} {
		err := s.check(command{line: line})
		if err == nil {
			t.Fatalf("%s has passed", line)
		}
		_, output, _ := strings.Cut(err.Error(), "\n")
		testkit.Contains(t, output, words)
	}
}

var (
	subcommand = regexp.MustCompile(`^weir((?: [a-z]+)+)`)
	flagName   = regexp.MustCompile(`--[a-z-]*[a-z]\b(?:-\*)?`)
)

// help returns the help of a command.
func help(t *testing.T, words ...string) string {
	text := harness.Run(t, "", harness.Binary(), append(words, "--help")...)
	if !strings.Contains(text, "weir "+strings.Join(words, " ")) {
		t.Errorf("weir has no command %q", words)
	}
	return text
}

// TestMentionedFlagsExist checks the commands and flags that the first release's manual names in sentences and tables.
func TestMentionedFlagsExist(t *testing.T) {
	t.Parallel()
	mentions := strings.Split(released(t).blocks(t, "mentions")[0].text, "\n")
	helps := map[string]string{"": help(t, "dlq", "export")} // by command; under "" are all of them
	for _, mention := range mentions {
		if match := subcommand.FindStringSubmatch(mention); match != nil {
			helps[match[1]] = help(t, strings.Fields(match[1])...)
			helps[""] += helps[match[1]]
		}
	}
	for _, mention := range mentions {
		command := "" // A flag that is named alone may be any command's.
		if match := subcommand.FindStringSubmatch(mention); match != nil {
			command = match[1]
		}
		for _, flag := range flagName.FindAllString(mention, -1) {
			pattern := strings.Replace(flag, "*", "[a-z-]+", 1)
			if !regexp.MustCompile(`(?m)(^ +(-\w, )?|; also )` + pattern + `[\s\[]`).MatchString(helps[command]) {
				t.Errorf("%s: the help has no flag %s", mention, flag)
			}
		}
	}
}
