package outbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/weir/weir/sqldb"
)

// insertRows is the most events in one statement.
const insertRows = 500

// An Event is a message to publish. It needs a Topic.
type Event struct {
	// Topic is a topic or queue. On RabbitMQ it may also be exchange:NAME/ROUTING_KEY, or exchange:NAME to route by Key.
	Topic string

	// Key, if it is not empty, is the message's key and what it is ordered by. It has at most 1,000 bytes.
	Key string

	// Body has at most 16 MiB. Nil is a tombstone on Kafka.
	Body []byte

	// Headers must be UTF-8.
	Headers map[string]string
}

// maxInsertedKey is a key that fits its column even in hexadecimal.
const maxInsertedKey = 1000

// Prepare makes the outbox's tables unless they exist. A Relay does that too, so it is for a program that may insert first.
func Prepare(ctx context.Context, db sqldb.Database) error {
	return sqldb.Preparer(db, sqldb.Outbox)(ctx)
}

// Insert adds events to the outbox, in order, within a transaction such as the inbox's:
//
//	outbox.Insert(ctx, sqldb.InTx(db, tx), event) // a *sql.Tx
//	outbox.Insert(ctx, pgxdb.InTx(tx), event)     // a pgx.Tx
func Insert(ctx context.Context, tx sqldb.Transaction, events ...Event) error {
	for i := range events {
		if err := events[i].check(); err != nil {
			return fmt.Errorf("outbox: an event for topic %.300q: %w", events[i].Topic, err)
		}
	}
	for some := range slices.Chunk(events, insertRows) {
		args := make([]any, 0, 4*len(some))
		for _, e := range some {
			var key, headers []byte
			if e.Key != "" {
				key = []byte(e.Key)
			}
			if len(e.Headers) > 0 {
				headers, _ = json.Marshal(e.Headers) // a map of strings cannot fail
			}
			args = append(args, e.Topic, toColumn(tx.Dialect, key), toColumn(tx.Dialect, e.Body), toColumn(tx.Dialect, headers))
		}
		if _, err := tx.Exec(ctx, "INSERT INTO weir_outbox (topic, msg_key, body, headers) VALUES "+repeat("(?, ?, ?, ?)", len(some)), args...); err != nil {
			return fmt.Errorf("outbox: %w", err)
		}
	}
	return nil
}

func (e *Event) check() error {
	switch {
	case strings.TrimSpace(e.Topic) == "":
		return errors.New("it needs a topic")
	case len(e.Key) > maxInsertedKey:
		return fmt.Errorf("its key has %d bytes, and the limit is %d", len(e.Key), maxInsertedKey)
	case len(e.Body) > maxEventBytes:
		return fmt.Errorf("its body has %d bytes, and the limit is %d", len(e.Body), maxEventBytes)
	}
	for name, value := range e.Headers {
		if name == "" || !utf8.ValidString(name) || !utf8.ValidString(value) {
			return fmt.Errorf("its header %.100q needs a name and a value in UTF-8", name)
		}
	}
	return nil
}
