package outbox

import (
	"context"
	"fmt"
	"time"

	"github.com/weir/weir/sqldb"
)

const (
	// The relay that leads writes to weir_outbox_relay every announceInterval, and counts as gone after goneAfter.
	announceInterval = 2 * time.Second
	goneAfter        = 10 * time.Second

	// listedKeys is the most held keys that a State lists.
	listedKeys = 20
)

// State is an outbox at one moment. Its ages are by the database's clock.
type State struct {
	At time.Time

	// Backlog counts the events that are not yet published, and Age is the time since the oldest was inserted.
	Backlog int64
	Age     time.Duration

	// HeldEvents counts those of the Backlog that wait in held keys. FlowingAge is Age without them.
	HeldEvents int64
	FlowingAge time.Duration

	// HeldKeys counts the keys whose first event is refused, and Held lists the 20 that have waited longest.
	HeldKeys int64
	Held     []HeldKey

	// Relay is HOST:PID of the relay that leads, or empty if none is alive. RelayError is what it waits for, if anything.
	Relay, RelayError string
}

// A HeldKey is a key whose first event is refused. Its texts are cut short, and safe to print.
type HeldKey struct {
	Topic, Key string
	Seq        int64 // that event's number in weir_outbox
	Error      string
	Attempts   int64
	For        time.Duration // how long the key has been held
	DueIn      time.Duration
}

// Inspect reads the state of an outbox. It needs no relay, and only the permission to read.
func Inspect(ctx context.Context, db sqldb.Database) (State, error) {
	s := State{At: time.Now()}
	for _, read := range []func(context.Context, sqldb.Database) error{s.readBacklog, s.readHeld, s.readRelay} {
		if err := read(ctx, db); err != nil {
			return State{}, fmt.Errorf("%s: %w", db.Dialect(), err)
		}
	}
	return s, nil
}

func (s *State) readBacklog(ctx context.Context, db sqldb.Database) error {
	const query = "SELECT count(*), count(NULLIF(held, 0)), coalesce(%[1]s - min(created_ms), 0), " +
		"coalesce(%[1]s - min(CASE WHEN held = 0 THEN created_ms END), 0) FROM weir_outbox"
	var age, flowingAge int64
	return db.Query(ctx, fmt.Sprintf(query, db.Dialect().Now()), nil, []any{&s.Backlog, &s.HeldEvents, &age, &flowingAge}, func() {
		s.Age = span(age)
		s.FlowingAge = span(flowingAge)
	})
}

func (s *State) readHeld(ctx context.Context, db sqldb.Database) error {
	const query = "SELECT count(*) OVER (), topic, msg_key, seq, error, attempts, %[1]s - since_ms, due_ms - %[1]s " +
		"FROM weir_outbox_held WHERE attempts > 0 ORDER BY since_ms, seq LIMIT %d"
	var k HeldKey
	var heldFor, dueIn int64
	dest := []any{&s.HeldKeys, &k.Topic, &k.Key, &k.Seq, &k.Error, &k.Attempts, &heldFor, &dueIn}
	return db.Query(ctx, fmt.Sprintf(query, db.Dialect().Now(), listedKeys), nil, dest, func() {
		k.For = span(heldFor)
		k.DueIn = span(dueIn)
		s.Held = append(s.Held, k)
	})
}

func (s *State) readRelay(ctx context.Context, db sqldb.Database) error {
	query := fmt.Sprintf("SELECT holder, error FROM weir_outbox_relay WHERE holder <> '' AND seen_ms > %s - %d", db.Dialect().Now(), goneAfter.Milliseconds())
	return db.Query(ctx, query, nil, []any{&s.Relay, &s.RelayError}, nil)
}

// span returns a number of milliseconds as a duration that is not negative.
func span(ms int64) time.Duration { return time.Duration(max(ms, 0)) * time.Millisecond }
