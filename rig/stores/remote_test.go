package stores_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/handler"
	"github.com/weir/weir/inbox"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/store"
)

// A remoteService stands for a handler in another language. It records each message with the statement of the guide.
type remoteService struct {
	url              string
	applied, skipped atomic.Int64
}

func serveWithInbox(t *testing.T, db *store.SQL) *remoteService {
	statement := documented(t, "once.md", map[string]string{"postgres": "PostgreSQL", "mysql": "MySQL", "sqlite": "SQLite"}[scheme])
	s := new(remoteService)
	record := func(ctx context.Context, values string) error {
		var args []any
		for value := range strings.FieldsSeq(values) {
			args = append(args, value)
		}
		result, err := db.Pool.ExecContext(ctx, statement, args...)
		if err != nil {
			return err
		}
		added, err := result.RowsAffected()
		s.applied.Add(added)
		s.skipped.Add(1 - added)
		return err
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		events := []struct{ WeirInbox string }{{r.Header.Get("Weir-Inbox")}}
		if strings.Contains(r.Header.Get("Content-Type"), "batch") {
			_ = json.NewDecoder(r.Body).Decode(&events) // the statement then fails
		}
		for _, event := range events {
			if err := record(r.Context(), event.WeirInbox); err != nil {
				http.Error(w, err.Error(), http.StatusInternalServerError)
				return
			}
		}
	}))
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

func testRemoteInbox(t *testing.T) {
	for name, test := range map[string]func(*testing.T){
		"a service moves from Go and back":     func(t *testing.T) { movesBetweenLanguages(t) },
		"the same in batches":                  func(t *testing.T) { movesBetweenLanguages(t, "--batch", "10") },
		"an id that is used twice is no loss":  usedTwiceRemotely,
		"old ids are pruned on a quiet topic":  prunedWhileQuiet,
		"a handler that records nothing shows": recordsNothing,
	} {
		t.Run(name, test)
	}
}

func payment(id int) string { return fmt.Sprintf(`{"id": %d}`, id) }

func movesBetweenLanguages(t *testing.T, flags ...string) {
	url, topic := harness.NewDatabase(t), target.Create(t)
	db := harness.OpenSQL(t, url)
	calls := 0
	inGo, err := inbox.New(db, inbox.Config{Group: topic, ID: weir.JSONField("id")}, func(context.Context, *sql.Tx, *weir.Message) error {
		calls++
		return nil
	})
	testkit.Must(t, err)
	handleInGo := func(count int) {
		for id := range count {
			testkit.Must(t, inGo.Handle(t.Context(), &weir.Message{Topic: topic, Value: []byte(payment(id))}))
		}
	}
	handleInGo(10)

	var lines []string
	for id := range 30 {
		lines = append(lines, payment(id))
	}
	harness.Publish(t, lines, "--topic", topic, "--key", "json:id")
	service := serveWithInbox(t, db)
	member := target.Run(t, topic, append(flags, "--http", service.url, "--inbox", url, "--id", "json:id")...)
	testkit.Wait(t, "every message", func() bool { return service.applied.Load()+service.skipped.Load() >= 30 })
	member.Stop(t)
	testkit.Equal(t, "applied outside Go", service.applied.Load(), 20)
	testkit.Equal(t, "a warning", member.Log.Has("recorded none"), false)

	handleInGo(35)
	testkit.Equal(t, "applied in Go", calls, 15)
	const hour = 3_600_000
	spread := harness.Number(t, db, "SELECT MAX(expires_ms) - MIN(expires_ms) + 1 FROM weir_inbox")
	testkit.Equal(t, "both keep ids equally long", spread > 0 && spread < hour, true)
}

func usedTwiceRemotely(t *testing.T) {
	db := harness.OpenSQL(t, harness.NewDatabase(t))
	service := serveWithInbox(t, db)
	remote, err := inbox.NewRemote(db, inbox.Config{Group: "app:orders"})
	testkit.Must(t, err)
	post, err := handler.NewHTTP(handler.HTTPConfig{URL: service.url})
	testkit.Must(t, err, remote.Check(t.Context()))
	handle := remote.Wrap(post.Handle)
	for id := range 8 { // the hashes of their bodies have either sign
		withBody := func(body string) *weir.Message {
			text := fmt.Sprint(id)
			return &weir.Message{Topic: "q", ID: text, Value: []byte(body + text), Properties: []weir.Header{{Name: "message-id", Value: []byte(text)}}}
		}
		testkit.Must(t, handle(t.Context(), withBody("one")), handle(t.Context(), withBody("one")))
		err = handle(t.Context(), withBody("another"))
		testkit.Equal(t, "the outcome of another body", weir.OutcomeOf(err), weir.OutcomePermanent)
		testkit.Contains(t, err.Error(), "id used twice")
	}
	testkit.Contains(t, fmt.Sprint(handle(t.Context(), &weir.Message{Topic: "q"})), "no id")
	testkit.Equal(t, "applied", service.applied.Load(), 8)
}

func prunedWhileQuiet(t *testing.T) {
	url := harness.NewDatabase(t)
	db := harness.OpenSQL(t, url)
	box, err := inbox.NewBatch(db, inbox.Config{Group: "g"}, func(context.Context, *sql.Tx, []*weir.Message) error { return nil })
	testkit.Must(t, err)
	var old []*weir.Message
	for id := range 2500 {
		old = append(old, &weir.Message{ID: fmt.Sprint(id)})
	}
	testkit.Must(t, box.Handle(t.Context(), old))
	_, err = db.Exec(t.Context(), "UPDATE weir_inbox SET expires_ms = 1")
	testkit.Must(t, err, box.Handle(t.Context(), []*weir.Message{{ID: "new"}}))

	member := target.Run(t, target.Create(t), "--inbox", url, "--", "true")
	testkit.Wait(t, "only the new id to be left", func() bool { return harness.Number(t, db, "SELECT COUNT(*) FROM weir_inbox") == 1 })
	member.Stop(t)
}

func recordsNothing(t *testing.T) {
	topic := target.Create(t)
	harness.Publish(t, strings.Fields("1 2 3 4 5"), "--topic", topic)
	member := target.Run(t, topic, "--inbox", harness.NewDatabase(t), "--inbox-retention", "1h", "--", "sh", "-c", `echo "got $WEIR_MESSAGE_INBOX."`)
	member.Await(t, "got "+topic+` [0-9a-f]{64} 0 3600000\.`)
	member.Await(t, "recorded none in weir_inbox")
	member.Stop(t)
}
