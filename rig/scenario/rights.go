package scenario

import (
	"context"
	"encoding/json"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/verify/drill"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

// Locked is a Target whose server checks rights.
type Locked struct {
	Target

	// User makes one with no rights, and Close keeps such users from all names with a prefix.
	User  func(t *testing.T) (name, url string)
	Close func(t *testing.T, prefix string)

	// Grant runs a command that weir setup has printed. ReadOnly is one for a topic, and the group of its name.
	Grant    func(t *testing.T, command []string)
	ReadOnly func(user, topic string) []string

	// Reduced is what a member with only that says it lacks, and a part of the grant. @ stands for the topic.
	Reduced map[string]string

	// OrderNeedsRights says that such a member consumes only without Flags, and with them waits.
	OrderNeedsRights bool

	Roles []string
}

// renaming gives each role, and the dead letters, a name that begins with the topic's.
func renaming(topic string, roles []string) []string {
	flags := []string{"--topic", topic, "--group", topic, "--dead-letter", "{topic}-dead"}
	for _, role := range roles {
		name := topic
		if role == "seat" { // both the queue and its dead letters have them
			name = "{queue}"
		}
		flags = append(flags, "--rename", role+"="+name+"-"+role)
	}
	return flags
}

// setUp creates what flags need as the administrator, and grants exactly what weir setup names. operator may be empty.
func (l Locked) setUp(t *testing.T, flags []string, member, operator string) {
	harness.Run(t, "", harness.Binary(), append([]string{"setup"}, flags...)...)
	var printed struct {
		Brokers []struct {
			Member   [][]string `json:"grant_member"`
			Operator [][]string `json:"grant_operator"`
		}
	}
	text := harness.Run(t, "", harness.Binary(), append([]string{"setup", "--json", "--member-user", member, "--operator-user", operator}, flags...)...)
	testkit.Must(t, json.Unmarshal([]byte(text), &printed))
	commands := printed.Brokers[0].Member
	if operator != "" {
		commands = append(commands, printed.Brokers[0].Operator...)
	}
	for _, command := range commands {
		l.Grant(t, command)
	}
}

// A clinic has a topic with one message that fails, until it is cured.
type clinic struct {
	*harness.Service
	t     *testing.T
	topic string
	flags []string // for all commands
	cured atomic.Bool
}

const clinicMessages = 30

func (g Target) newClinic(t *testing.T, roles []string) *clinic {
	c := &clinic{t: t}
	c.topic, _ = g.fill(t, 10, 3)
	c.flags = renaming(c.topic, roles)
	c.Service = harness.Serve(t, func(_ context.Context, m history.Message) int {
		if m == (history.Message{Key: "k0", Seq: 1}) && !c.cured.Load() {
			return http.StatusUnprocessableEntity
		}
		return http.StatusOK
	})
	return c
}

func (c *clinic) member(url string, flags []string) *harness.Process {
	return harness.Weir(c.t, slices.Concat([]string{"run", "--broker", url, "--http", c.URL, "--admin", "127.0.0.1:0"}, c.flags, flags)...)
}

func (c *clinic) awaitDone(n int) {
	c.t.Helper()
	testkit.Wait(c.t, "the messages", func() bool { return c.Done() == n })
}

// treat goes through an operator's day, beside a member with all its rights.
func (c *clinic) treat(member *harness.Process, url string) {
	t := c.t
	weir := func(code int, args string, flags []string) *harness.Process {
		t.Helper()
		p := harness.Weir(t, slices.Concat(strings.Fields(args), []string{"--broker", url}, flags)...)
		testkit.Equal(t, args, p.Wait(t), code)
		return p
	}
	c.awaitDone(clinicMessages - 1)
	member.Await(t, `dead letter stored.*destination=`+c.topic+`-dead`)
	member.AwaitAdmin(t, "/metrics", http.StatusOK, `verdict="alive"} 1`)
	steering := slices.Concat(c.flags[:4], c.flags[6:])
	testkit.Wait(t, "the status", func() bool {
		p := harness.Weir(t, slices.Concat([]string{"status", "--broker", url}, steering)...)
		return p.Wait(t) == 0 && p.Log.Has("1 dead letter") && p.Log.Has("HEARTBEAT")
	})
	weir(0, "pause", steering).Await(t, "confirmed by 1 member")
	weir(0, "resume", steering)
	weir(1, "pause", c.flags[:4])

	c.cured.Store(true)
	if harness.Traits().Log {
		weir(1, "dlq replay --yes", c.flags[:6])
	}
	weir(0, "dlq replay --yes", c.flags).Await(t, "replayed 1")
	c.awaitDone(clinicMessages)
	weir(0, "dlq list", c.flags).Await(t, "0 dead letters")
	member.Stop(t)
	testkit.Equal(t, "the member lacks a right", member.Log.Has("permission is missing"), false)
}

// Renamed sets a group up with other names for all its roles, and uses each.
func (g Target) Renamed(t *testing.T, roles ...string) {
	c := g.newClinic(t, roles)
	for range 2 {
		out := harness.Run(t, "", harness.Binary(), slices.Concat([]string{"setup", "--max-members", "1"}, c.flags, g.Flags)...)
		for _, role := range roles {
			testkit.Contains(t, out, c.topic+"-"+role)
		}
		testkit.Equal(t, "a name of weir's own is left", strings.Contains(out, ".weir.") || strings.Contains(out, "-weir-"), false)
	}
	member := c.member(harness.URL(), g.Flags)
	if harness.Traits().Log {
		member.Await(t, `level=WARN msg="NEW GROUP.* \d+ old messages`)
	}
	c.treat(member, harness.URL())
}

// FewRights begins with a user who may only read, and then grants what weir setup names.
func (l Locked) FewRights(t *testing.T) {
	c := l.newClinic(t, l.Roles)
	user, url := l.User(t)
	operator, operatorURL := l.User(t)
	l.Close(t, c.topic)
	l.Grant(t, l.ReadOnly(user, c.topic))

	flags, blocked := l.Flags, 2 // the last of its key waits behind the bad message
	if l.OrderNeedsRights {
		waiting := c.member(url, flags)
		waiting.AwaitAdmin(t, "/readyz", http.StatusServiceUnavailable, "order needs the lock")
		waiting.Stop(t)
		testkit.Equal(t, "attempts without the lock", len(c.Attempts()), 0)
		flags, blocked = nil, 1
	}
	member := c.member(url, flags)
	for use, grant := range l.Reduced {
		testkit.Contains(t, member.Await(t, `permission is missing for `+use+`;.* reduced=\S+ effect=".*" grant="([^"]*)"`), strings.ReplaceAll(grant, "@", c.topic))
	}
	if harness.Traits().Log {
		member.Await(t, `NEW GROUP.* 30 old messages`)
	}
	member.Await(t, "cannot store a dead letter")
	c.awaitDone(clinicMessages - blocked)
	harness.Weir(t, slices.Concat([]string{"status"}, c.flags)...).Await(t, "is unknown|STUCK")
	member.Stop(t)
	testkit.Equal(t, "lines about rights", strings.Count(member.Log.String(), "permission is missing"), len(l.Reduced))
	refused := harness.Weir(t, slices.Concat([]string{"setup", "--broker", url}, c.flags, l.Flags)...)
	testkit.Equal(t, "setup as that user", refused.Wait(t), 1)

	l.setUp(t, slices.Concat(c.flags, l.Flags), user, operator)
	harness.Run(t, "", harness.Binary(), slices.Concat([]string{"doctor", "--broker", url}, c.flags)...)
	c.treat(c.member(url, l.Flags), operatorURL)
	h := history.History{Attempts: c.Attempts()}
	testkit.Must(t, h.NoRepeats())
}

// Drill judges each promise on members that have exactly the rights that weir setup names. At full size it adds the fleet's scenarios.
func (l Locked) Drill(t *testing.T) {
	user, url := l.User(t)
	l.Close(t, "weir-drill-")
	cfg := drill.Config{
		URL: url, OwnURL: harness.URL(), Broker: l.Open(t), Member: []string{harness.Binary(), drill.MemberCommand}, Rounds: 1, Log: func(string) {},
		Prepare: func(flags []string) { l.setUp(t, append(flags, "--max-members", "4"), user, "") },
	}
	if harness.Scaled(1, 0) == 1 {
		cfg.Faults = slices.Concat(drill.Faults(), slices.DeleteFunc(drill.ScenariosOn(harness.Traits()), func(name string) bool { return name == "jitter" }))
	}
	report, err := drill.Run(t.Context(), cfg)
	testkit.Must(t, err)
	testkit.Equal(t, "all held", report.AllHeld() && len(report.Promises) >= 7, true)
	t.Log(report.Stopped, report.Promises)
}

// Rotation changes a password at the broker and in its file, and cuts the member's connections. The URL ends in ? or &.
func (g Target) Rotation(t *testing.T, url string, setPassword func(string)) {
	topic, file := g.Create(t), harness.File(t, "\uFEFFfirst\r\n")
	setPassword("first")
	b, cut := harness.OpenCuttable(t, url+"passwordfile="+file)
	var inbox testkit.Inbox
	testkit.Start(t, weir.Config{Broker: b, Topics: []string{topic}, Group: topic, Handler: inbox.Handle})
	admin := g.Open(t)
	testkit.Must(t, admin.Publish(t.Context(), topic, []broker.Message{testkit.Event("before", 0)}))
	inbox.Await(t, 1)

	setPassword("second")
	testkit.Must(t, os.WriteFile(file, []byte("second"), 0o600))
	cut()
	testkit.Must(t, admin.Publish(t.Context(), topic, []broker.Message{testkit.Event("after", 0)}))
	testkit.Wait(t, "the next message", func() bool { return strings.Contains(testkit.Names(inbox.Messages()), "after") })
}
