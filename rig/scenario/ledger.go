package scenario

import (
	"fmt"
	"math/rand/v2"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/sqldb"
	"github.com/weir/weir/store"
)

const (
	accounts = 1000

	// Each stage ends with a transfer of a cent from each account to one more. Its
	// balance shows how far the members are, with or without the inbox.
	tally = accounts
)

// Ledger runs the ledger example, with 5% of the transfers published twice, while
// members are killed and frozen. Only with the inbox is every balance exact.
func (g Target) Ledger(t *testing.T, full int) {
	program := harness.Build(t, ".", "./examples/ledger")
	t.Run("with the inbox", func(t *testing.T) {
		t.Parallel()
		testkit.Equal(t, "wrong balances", g.runLedger(t, harness.Scaled(full, 4000), program), 0)
	})
	t.Run("without it", func(t *testing.T) {
		t.Parallel()
		testkit.Equal(t, "some balances are wrong", g.runLedger(t, harness.Scaled(full, 1000), program, "-no-inbox") > 0, true)
	})
}

type ledger struct {
	t       *testing.T
	topic   string
	db      *store.SQL
	random  *rand.Rand
	want    map[int]int
	sent    int
	members []*harness.Process
}

func (g Target) runLedger(t *testing.T, transfers int, program string, args ...string) (wrong int) {
	url := harness.NewDatabase(t)
	l := &ledger{t: t, topic: g.Create(t), db: harness.OpenSQL(t, url), random: rand.New(rand.NewPCG(1, 1)), want: map[int]int{}}
	args = append(args, "-broker", harness.URL(), "-topic", l.topic, "-group", l.topic, "-db", url)
	start := func() *harness.Process {
		p := harness.Start(t, exec.Command(program, args...))
		p.Await(t, " ready ")
		return p
	}
	for range 3 {
		l.members = append(l.members, start())
	}

	began := time.Now()
	stages := harness.Scaled(4, 2)
	for stage := range stages {
		victim := l.publish(transfers / stages)
		if stage%2 == 0 {
			l.members[victim].Kill()
			l.members[victim] = start()
		} else {
			l.freeze(l.members[victim])
		}
		testkit.WaitUpTo(t, 10*time.Minute, "the end of a stage", l.caughtUp)
	}
	for _, m := range l.members {
		m.Stop(t)
	}

	var id, cents int
	got := map[int]int{}
	testkit.Must(t, l.db.Query(t.Context(), "SELECT id, cents FROM accounts", nil, []any{&id, &cents}, func() { got[id] = cents }))
	for id := range l.want {
		if got[id] != l.want[id] {
			wrong++
		}
	}
	t.Logf("%d transfers took %.0f s; %d of %d balances are wrong", transfers, time.Since(began).Seconds(), wrong, len(l.want))
	return wrong
}

func (l *ledger) transfer(from, to, cents int) string {
	l.sent++
	l.want[from] -= cents
	l.want[to] += cents
	return fmt.Sprintf(`{"id": "t%d", "from": %d, "to": %d, "cents": %d}`, l.sent, from, to, cents)
}

// publish sends a stage, and returns a member that is in the middle of it.
func (l *ledger) publish(n int) (busy int) {
	var lines []string
	for range n {
		lines = append(lines, l.transfer(l.random.IntN(accounts), l.random.IntN(accounts), 1+l.random.IntN(10_000)))
	}
	// Each copy comes at some later place.
	for _, i := range l.random.Perm(n)[:n/20] {
		lines = slices.Insert(lines, i+1+l.random.IntN(len(lines)-i), lines[i])
	}
	for from := range accounts {
		lines = append(lines, l.transfer(from, tally, 1))
	}

	progress := func() (done []int) {
		for _, m := range l.members {
			done = append(done, strings.Count(m.Log.String(), "done\n"))
		}
		return done
	}
	harness.Publish(l.t, lines[:len(lines)/2], "--topic", l.topic, "--key", "json:from")
	before := progress()
	harness.Publish(l.t, lines[len(lines)/2:], "--topic", l.topic, "--key", "json:from")
	testkit.Wait(l.t, "a member to be at work", func() bool {
		for i, done := range progress() {
			if busy = i; done > before[i] {
				return true
			}
		}
		return false
	})
	return busy
}

func (l *ledger) caughtUp() bool {
	return harness.Number(l.t, l.db, fmt.Sprint("SELECT cents FROM accounts WHERE id = ", tally)) >= l.want[tally]
}

// freeze lasts until the others have done the member's work. On SQLite they cannot,
// if it holds the one write lock, so there it lasts beyond the broker's timeout.
func (l *ledger) freeze(m *harness.Process) {
	m.Signal(syscall.SIGSTOP)
	defer m.Signal(syscall.SIGCONT)
	frozen := time.Now()
	testkit.WaitUpTo(l.t, 10*time.Minute, "the others to take over", func() bool {
		return l.caughtUp() || l.db.Dialect() == sqldb.DialectSQLite && time.Since(frozen) > 8*time.Second
	})
}
