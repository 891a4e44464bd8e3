package payments_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/store"
)

// A role is one of the example's three commands. Two processes have each.
type role int

const (
	booking role = iota
	relaying
	filing
	roles
)

// A pipeline is the example's processes, on topics and databases of their own.
type pipeline struct {
	t              *testing.T
	kafka          string
	topic, queue   string
	shopDB, mailDB *store.SQL
	env            []string
	commands       [roles][]string
	members        [roles][]*harness.Process
}

func example(name string) string { return harness.Root("examples", "payments", name) }

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	testkit.Must(t, err)
	return string(text)
}

// edited returns a copy of a program with one piece of text replaced.
func edited(t *testing.T, program, old, replacement string) string {
	text := read(t, program)
	testkit.Contains(t, text, old)
	path := filepath.Join(t.TempDir(), filepath.Base(program))
	testkit.Must(t, os.WriteFile(path, []byte(strings.Replace(text, old, replacement, 1)), 0o600))
	return path
}

// withoutInbox returns a copy of a worker that takes every message for new.
func withoutInbox(t *testing.T, program string) string {
	return edited(t, program, "ON CONFLICT DO NOTHING", "ON CONFLICT (grp, id) DO UPDATE SET owner = 0")
}

func startPipeline(t *testing.T, bookProgram string) *pipeline {
	shopURL, mailURL := harness.NewDatabase(t), harness.NewDatabase(t)
	p := &pipeline{
		t: t, kafka: harness.Own(t, "RIG_KAFKA"), topic: testkit.Name(), queue: testkit.Name(),
		shopDB: harness.OpenSQL(t, shopURL), mailDB: harness.OpenSQL(t, mailURL),
		env: append(os.Environ(), "SHOP_DB="+shopURL, "MAIL_DB="+mailURL),
	}
	_, shopErr := p.shopDB.Pool.Exec(read(t, example("shop.sql")) + harness.Run(t, "", harness.Binary(), "schema", "postgres", "outbox"))
	_, mailErr := p.mailDB.Pool.Exec(read(t, example("mail.sql")))
	testkit.Must(t, shopErr, mailErr,
		harness.Open(t, p.kafka).Ensure(t.Context(), broker.Destination{Name: p.topic, Partitions: 4}),
		harness.Open(t, harness.URL()).Ensure(t.Context(), broker.Destination{Name: p.queue}))

	bookProgram = edited(t, bookProgram, `"receipts"`, fmt.Sprintf("%q", p.queue))
	// The timeout is how long a frozen worker keeps its messages.
	run := []string{"run", "--admin", "127.0.0.1:0", "--timeout", "4s", "--key", "json:account", "--workers", "2"}
	p.commands = [roles][]string{
		booking:  slices.Concat(run, []string{"--broker", p.kafka, "--topic", p.topic, "--group", p.topic, "--id", "json:payment_id", "--inbox", shopURL, "--", "python3", bookProgram}),
		relaying: {"relay", "--admin", "127.0.0.1:0", "--outbox", shopURL},
		filing:   slices.Concat(run, []string{"--topic", p.queue, "--inbox", mailURL, "--worker-concurrency", "8", "--", "node", example("file.mjs")}),
	}
	for r := range roles {
		p.members[r] = []*harness.Process{p.start(r), p.start(r)}
	}
	return p
}

func (p *pipeline) start(r role) *harness.Process {
	cmd := exec.Command(harness.Binary(), p.commands[r]...)
	cmd.Env = p.env
	return harness.Start(p.t, cmd)
}

func (p *pipeline) publish(lines []string) {
	harness.Publish(p.t, lines, "--broker", p.kafka, "--topic", p.topic, "--key", "json:account")
}

// filed counts the payments that have a receipt.
func (p *pipeline) filed() int {
	return harness.Number(p.t, p.mailDB, "SELECT count(DISTINCT payment_id) FROM receipts")
}

// drain waits until no copy of a payment or a receipt is on its way any more, and stops each role in turn.
func (p *pipeline) drain() {
	stop := func(r role) {
		for _, member := range p.members[r] {
			member.Await(p.t, "admin pages") // it has its handler for signals by then
			member.Stop(p.t)
		}
	}
	awaitNoLag := func(args ...string) {
		testkit.Wait(p.t, "the backlog to be gone", func() bool {
			var status struct{ Lag int }
			testkit.Must(p.t, json.Unmarshal([]byte(harness.Run(p.t, "", harness.Binary(), append([]string{"status", "--json"}, args...)...)), &status))
			return status.Lag == 0
		})
	}
	awaitNoLag("--broker", p.kafka, "--topic", p.topic, "--group", p.topic)
	stop(booking)
	testkit.Wait(p.t, "an empty outbox", func() bool { return harness.Number(p.t, p.shopDB, "SELECT 1 + count(*) FROM weir_outbox") == 1 })
	stop(relaying)
	awaitNoLag("--topic", p.queue)
	stop(filing)
}
