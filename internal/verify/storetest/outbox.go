package storetest

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/outbox"
	"github.com/weir/weir/sqldb"
	"github.com/weir/weir/store"
)

// Outbox is the relay's suite for one kind of database. open returns an empty one.
func Outbox(t *testing.T, open func(*testing.T) *store.SQL) {
	for name, test := range map[string]func(*box){
		"text and bytes arrive as they were inserted":  (*box).testContents,
		"a late commit is neither missed nor passed":   (*box).testLateCommit,
		"a refused event holds only its key":           (*box).testRefusals,
		"a late commit joins a key that catches up":    (*box).testLateCommitWhileHeld,
		"an outage holds no key":                       (*box).testOutage,
		"keys keep their order under random faults":    (*box).testFaults,
		"a frozen relay harms no later event":          (*box).testFrozenRelay,
		"large events go in batches of a bounded size": (*box).testLargeEvents,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := &box{T: t, db: open(t), to: &destination{}}
			testkit.Must(t, outbox.Prepare(t.Context(), b.db))
			test(b)
		})
	}
}

// A box is one test's outbox.
type box struct {
	*testing.T
	db *store.SQL
	to *destination
}

// startRelay runs a relay until stop is called, or the test ends.
func (b *box) startRelay(db sqldb.Database, ttl time.Duration) (relay *outbox.Relay, stop func()) {
	relay, err := outbox.NewRelay(outbox.Config{DB: db, Broker: b.to, TTL: ttl, Logger: slog.New(slog.NewTextHandler(testkit.NewLog(b), nil))})
	testkit.Must(b, err)
	ctx, cancel := context.WithCancel(context.Background())
	result := make(chan error, 1)
	go func() { result <- relay.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-result; err != nil {
			b.Errorf("Run: %v", err)
		}
	})
	b.Cleanup(stop)
	return relay, stop
}

func (b *box) tryInsert(events ...outbox.Event) error {
	return b.db.Transact(b.Context(), sqldb.Limits{MaxIdle: time.Minute}, func(tx *sql.Tx, _ sqldb.Querier) error {
		return outbox.Insert(b.Context(), sqldb.InTx(b.db, tx), events...)
	})
}

func (b *box) insert(events ...outbox.Event) {
	b.Helper()
	testkit.Must(b, b.tryInsert(events...))
}

func (b *box) exec(statement string, args ...any) {
	b.Helper()
	_, err := b.db.Exec(b.Context(), statement, args...)
	testkit.Must(b, err)
}

// Numbered returns the events from and below to of each of some keys, whose bodies are their numbers.
func Numbered(topic, prefix string, keys, from, to int) (events []outbox.Event) {
	for n := from; n < to; n++ {
		for key := range keys {
			events = append(events, outbox.Event{Topic: topic, Key: prefix + strconv.Itoa(key), Body: []byte(strconv.Itoa(n))})
		}
	}
	return events
}

// AwaitOutbox waits for a state of an outbox, and returns it.
func AwaitOutbox(t *testing.T, db sqldb.Database, what string, cond func(outbox.State) bool) (state outbox.State) {
	t.Helper()
	testkit.Wait(t, what, func() bool {
		var err error
		state, err = outbox.Inspect(t.Context(), db)
		return err == nil && cond(state)
	})
	return state
}

// awaitAll waits until the outbox is empty, and checks that n Numbered events have come in order.
func (b *box) awaitAll(n int) {
	b.Helper()
	AwaitOutbox(b.T, b.db, "an empty outbox", func(s outbox.State) bool { return s.Backlog == 0 && s.HeldKeys == 0 })
	testkit.Equal(b, "events", len(b.to.events()), n)
	testkit.Must(b, CheckNumbered(b.to.events()))
}

func (b *box) testContents() {
	bodies := [][]byte{[]byte(`{"a":"\"q\" \\ \n é😀"}`), {0, 0xff, '\\'}, []byte(`\x41`), []byte(`\xyz`), {}, nil, bytes.Repeat([]byte{0xfe}, 5000)}
	for _, body := range bodies {
		b.insert(outbox.Event{Topic: "t", Key: "k\xff", Body: body, Headers: map[string]string{"type": "é", "Weir-Event-Id": "copied"}})
	}
	b.exec("INSERT INTO weir_outbox (topic, msg_key, body, headers) VALUES (' t\n', 42, ?, ?)", string(bodies[0]), "\ufeff"+`{"n": 7, "none": null}`+"\r\n")
	undone := errors.New("undone")
	err := b.db.Transact(b.Context(), sqldb.Limits{MaxIdle: time.Minute}, func(tx *sql.Tx, _ sqldb.Querier) error {
		return errors.Join(outbox.Insert(b.Context(), sqldb.InTx(b.db, tx), outbox.Event{Topic: "t"}), undone)
	})
	testkit.Equal(b, "the rollback", err.Error(), undone.Error())
	_, err = b.db.Exec(b.Context(), "INSERT INTO weir_outbox (topic, msg_key) VALUES ('t', ?)", strings.Repeat("k", 3000))
	testkit.Contains(b, fmt.Sprint(err), "weir_outbox_key_too_long")

	b.startRelay(b.db, 0)
	AwaitOutbox(b.T, b.db, "an empty outbox", func(s outbox.State) bool { return s.Backlog == 0 })
	describe := func(topic, key string, body []byte, header, value string) string {
		return fmt.Sprintf("%s %q %q %v %s=%s", topic, key, body, body == nil, header, value)
	}
	var want []string
	for _, body := range bodies {
		want = append(want, describe("t", "k\xff", body, "type", "é"))
	}
	want = append(want, describe("t", "42", bodies[0], "n", "7"))
	got := map[string]bool{}
	for _, m := range b.to.events() {
		got[describe(m.Topic, string(m.Key), m.Value, m.Headers[0].Name, string(m.Headers[0].Value))] = true
		testkit.Equal(b, "headers", len(m.Headers), 2)
		testkit.Equal(b, "the id", m.Headers[1].Name+"="+string(m.Headers[1].Value), broker.HeaderEventID+"="+m.ID)
	}
	testkit.Equal(b, "events", len(b.to.events()), len(want))
	for _, event := range want {
		testkit.Equal(b, event, got[event], true)
	}
}

func (b *box) testLateCommit() {
	if b.db.Dialect() == sqldb.DialectSQLite {
		return // it has one writer at a time
	}
	b.startRelay(b.db, 0)
	const rounds = 10
	for n := 0; n < 2*rounds; n += 2 {
		late, err := b.db.Pool.BeginTx(b.Context(), nil)
		testkit.Must(b, err)
		testkit.Must(b, outbox.Insert(b.Context(), sqldb.InTx(b.db, late), Numbered("t", "late", 1, n, n+1)...))
		b.insert(Numbered("t", "other", 20, n, n+2)...)
		AwaitOutbox(b.T, b.db, "the later events", func(s outbox.State) bool { return s.Backlog == 0 })
		testkit.Must(b, late.Commit())
		b.insert(Numbered("t", "late", 1, n+1, n+2)...)
	}
	b.awaitAll(2 * rounds * 21)
}

func (b *box) testLateCommitWhileHeld() {
	if b.db.Dialect() == sqldb.DialectSQLite {
		return // it has one writer at a time
	}
	var wasRefused, isCatchingUp atomic.Bool
	goOn, release := context.WithCancel(b.Context())
	defer release()
	b.to.failWith(func(_ string, m *broker.Message) error {
		if !wasRefused.Swap(true) {
			return broker.ErrRejected
		}
		if string(m.Value) == "2" {
			isCatchingUp.Store(true)
			<-goOn.Done()
		}
		return nil
	})
	late, err := b.db.Pool.BeginTx(b.Context(), nil)
	testkit.Must(b, err)
	testkit.Must(b, outbox.Insert(b.Context(), sqldb.InTx(b.db, late), Numbered("t", "k", 1, 3, 4)...))
	b.insert(Numbered("t", "k", 1, 0, 3)...)
	b.startRelay(b.db, 0)
	testkit.Wait(b, "the key to catch up", isCatchingUp.Load)
	testkit.Must(b, late.Commit())
	b.insert(Numbered("t", "k", 1, 4, 5)...)
	AwaitOutbox(b.T, b.db, "both to be held", func(s outbox.State) bool { return s.HeldEvents == 4 })
	release()
	b.awaitAll(5)
}

func (b *box) testRefusals() {
	var topicExists atomic.Bool
	b.to.failWith(func(topic string, m *broker.Message) error {
		switch {
		case topic == "missing" && !topicExists.Load():
			return broker.ErrNoDestination
		case bytes.Contains(m.Value, []byte("bad")):
			return broker.ErrRejected
		}
		return nil
	})
	// Both the held keys and the events behind one of them are more than the relay takes at once.
	const missingKeys, behind = 200, 5100
	b.insert(outbox.Event{Topic: "t", Key: "rejected0", Body: []byte("0 bad")}, outbox.Event{Topic: "t", Body: []byte("bad, with no key")})
	b.exec("INSERT INTO weir_outbox (topic, msg_key, body, headers) VALUES ('t', 'headers0', '0', '[1]')")
	b.insert(Numbered("missing", "m", missingKeys, 0, 1)...)
	b.insert(Numbered("t", "m", missingKeys, 1, 2)...)
	b.insert(Numbered("t", "headers", 1, 1, 3)...)
	b.insert(Numbered("t", "rejected", 1, 1, behind)...)
	b.insert(Numbered("t", "good", 10, 0, 10)...)
	const held = 2*missingKeys + 3 + behind + 1

	_, stop := b.startRelay(b.db, 0)
	state := AwaitOutbox(b.T, b.db, "the good events", func(s outbox.State) bool { return s.Backlog == held && s.HeldEvents == held })
	testkit.Equal(b, "held keys", state.HeldKeys, missingKeys+3)
	testkit.Equal(b, "events", len(b.to.events()), 100)
	testkit.Contains(b, fmt.Sprint(state.Held), "rejected0", "rejects a message", "headers0", "must be a JSON object", "does not exist")

	// The holds outlast the relay, and even the loss of their list.
	stop()
	b.exec("DELETE FROM weir_outbox_held WHERE msg_key = 'headers0'")
	b.insert(Numbered("t", "m", missingKeys, 2, 3)...)
	b.startRelay(b.db, 0)
	AwaitOutbox(b.T, b.db, "a retry", func(s outbox.State) bool {
		return s.HeldKeys == missingKeys+3 && s.HeldEvents == held+missingKeys && s.Held[0].Attempts > 1
	})
	testkit.Equal(b, "events", len(b.to.events()), 100)

	topicExists.Store(true)
	b.exec("UPDATE weir_outbox SET body = '0' WHERE seq = 1")
	b.exec("DELETE FROM weir_outbox WHERE seq = 2")
	b.exec("UPDATE weir_outbox SET headers = NULL WHERE seq = 3")
	b.exec("UPDATE weir_outbox_held SET due_ms = 0")
	b.awaitAll(100 + held - 1 + missingKeys)
}

func (b *box) testOutage() {
	b.to.failWith(func(string, *broker.Message) error { return errors.New("connection refused") })
	b.insert(Numbered("t", "k", 5, 0, 5)...)
	relay, _ := b.startRelay(b.db, 0)
	state := AwaitOutbox(b.T, b.db, "the relay's error", func(s outbox.State) bool { return strings.Contains(s.RelayError, "broker") })
	testkit.Contains(b, state.RelayError, "connection refused")
	testkit.Equal(b, "backlog, held keys and refusals", fmt.Sprint(state.Backlog, state.HeldKeys, relay.Stats().Refusals), "25 0 0")
	b.to.failWith(nil)
	b.awaitAll(25)
	testkit.Wait(b, "readiness", func() bool { return relay.Ready() == nil })
}

// A faultyDB asks fault before and after each statement that changes something.
type faultyDB struct {
	sqldb.Database
	fault func(statement string) error
}

func (f faultyDB) Exec(ctx context.Context, statement string, args ...any) (int64, error) {
	if err := f.fault(statement); err != nil {
		return 0, err
	}
	n, err := f.Database.Exec(ctx, statement, args...)
	return n, errors.Join(err, f.fault(statement))
}

func (b *box) testFaults() {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(1, 2))
	faults := 8 // of the kinds that make the relay pause
	oneIn := func(n int, pauses bool) bool {
		mu.Lock()
		defer mu.Unlock()
		if random.IntN(n) > 0 || pauses && faults == 0 {
			return false
		}
		if pauses {
			faults--
		}
		return true
	}
	b.to.failWith(func(string, *broker.Message) error {
		switch {
		case oneIn(150, false):
			return broker.ErrRejected
		case oneIn(200, true):
			return errUnanswered
		}
		return nil
	})
	b.startRelay(faultyDB{b.db, func(statement string) error {
		if strings.Contains(statement, "weir_outbox ") && oneIn(10, true) {
			return errors.New("connection reset")
		}
		return nil
	}}, 0)

	const writers, keys, perKey = 4, 8, 30
	var writing sync.WaitGroup
	for w := range writers {
		writing.Go(func() {
			for n := 0; n < perKey; n += 2 {
				if err := b.tryInsert(Numbered(fmt.Sprint("t", n%3), fmt.Sprint("w", w, "-"), keys, n, n+2)...); err != nil {
					b.Error(err)
				}
			}
		})
	}
	writing.Wait()
	AwaitOutbox(b.T, b.db, "an empty outbox", func(s outbox.State) bool {
		_, _ = b.db.Exec(b.Context(), "UPDATE weir_outbox_held SET due_ms = 0 WHERE due_ms > 0") // it only saves time
		return s.Backlog == 0
	})
	b.awaitAll(writers * keys * perKey)
}

// The first relay freezes before its delete. The table is then made again, so that other events have the same numbers.
func (b *box) testFrozenRelay() {
	var isFrozen atomic.Bool
	thawed, deleted := make(chan struct{}), make(chan struct{})
	thaw := sync.OnceFunc(func() { close(thawed) })
	defer thaw()
	b.insert(Numbered("t", "k", 3, 0, 2)...)
	b.startRelay(frozenDB{b.db, &isFrozen, thawed, sync.OnceFunc(func() { close(deleted) })}, 2*time.Second)
	testkit.Wait(b, "the freeze", isFrozen.Load)

	_, stop := b.startRelay(b.db, 0)
	b.insert(Numbered("t", "k", 3, 2, 3)...)
	b.awaitAll(9)
	stop()

	b.to.failWith(func(string, *broker.Message) error { return errors.New("connection refused") })
	b.exec("DROP TABLE weir_outbox")
	for _, statement := range sqldb.Schema(b.db.Dialect(), sqldb.Outbox) {
		b.exec(statement)
	}
	b.insert(Numbered("t", "k", 3, 3, 5)...)
	thaw()
	<-deleted
	b.to.failWith(nil)
	b.awaitAll(15)
}

// A frozenDB holds up all changes from the first delete of events on. It then runs them, as if they had been on their way.
type frozenDB struct {
	sqldb.Database
	isFrozen *atomic.Bool
	thawed   chan struct{}
	deleted  func()
}

func (f frozenDB) Exec(ctx context.Context, statement string, args ...any) (int64, error) {
	if strings.HasPrefix(statement, "DELETE") {
		f.isFrozen.Store(true)
		defer f.deleted()
	}
	if f.isFrozen.Load() {
		<-f.thawed
	}
	return f.Database.Exec(context.WithoutCancel(ctx), statement, args...)
}

func (b *box) testLargeEvents() {
	const events, size = 20, 1 << 20
	for _, e := range Numbered("t", "k", events, 0, 1) {
		e.Body = append(e.Body, bytes.Repeat([]byte(" "), size)...)
		b.insert(e)
	}
	// What is sent and not yet deleted is what the relay has in memory: two batches of 8 MiB.
	var most atomic.Int64
	b.to.failWith(func(string, *broker.Message) error {
		var left int64
		err := b.db.Query(b.Context(), "SELECT count(*) FROM weir_outbox", nil, []any{&left}, nil)
		most.Store(max(most.Load(), int64(len(b.to.events()))+1-(events-left)))
		return err
	})
	b.startRelay(b.db, 0)
	b.awaitAll(events)
	testkit.Equal(b, "the size of a body", len(b.to.events()[events-1].Value), size+1)
	if most.Load() > 16 {
		b.Errorf("the relay had %d events of 1 MiB at once", most.Load())
	}
}
