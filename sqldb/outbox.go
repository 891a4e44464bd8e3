package sqldb

import "slices"

// createOutbox returns the statements that make the outbox, and the relay's own tables.
func createOutbox(d Dialect) []string {
	held := []string{
		"lane BIGINT NOT NULL PRIMARY KEY", "seq BIGINT NOT NULL", "topic NAME NOT NULL", "msg_key NAME NOT NULL", "error " + errorType(d),
		"attempts BIGINT NOT NULL", "since_ms BIGINT NOT NULL", "due_ms BIGINT NOT NULL",
	}
	relay := []string{"id INTEGER NOT NULL PRIMARY KEY", "holder NAME NOT NULL", "error " + errorType(d), "seen_ms BIGINT NOT NULL"}
	return slices.Concat(
		createEvents(d),
		createTable(d, Outbox+"_held", held, index{"due", "due_ms"}),
		createTable(d, Outbox+"_relay", relay),
	)
}

// errorType is the type of a column for an error's text, which on MySQL must not depend on the database's character set.
func errorType(d Dialect) string {
	if d == DialectMySQL {
		return "BLOB NOT NULL"
	}
	return "TEXT NOT NULL"
}

// createEvents returns the statements that make weir_outbox itself.
func createEvents(d Dialect) []string {
	const (
		held = "held BIGINT NOT NULL DEFAULT 0"

		// These bound the relay's memory, which reads the topic and key of any event.
		topicLimit = "CONSTRAINT weir_outbox_topic_too_long CHECK (length(topic) <= 1024)"
		keyLimit   = "CONSTRAINT weir_outbox_key_too_long CHECK (length(msg_key) <= 2048)"
	)
	created := "created_ms BIGINT NOT NULL DEFAULT (" + d.Now() + ")"
	switch d {
	case DialectPostgres:
		// The columns are TEXT, since BYTEA would take the backslashes in a client's text for escapes. Bytes arrive
		// in their hexadecimal form, which the relay decodes. No index begins with seq, so that no plan reads past held events.
		return createTable(d, Outbox, []string{
			"topic TEXT NOT NULL", "msg_key TEXT", "body TEXT", "headers TEXT",
			"seq BIGINT GENERATED ALWAYS AS IDENTITY", "id UUID NOT NULL DEFAULT gen_random_uuid()", created, held,
			"txid BIGINT NOT NULL DEFAULT txid_current()", "PRIMARY KEY (held, seq)", topicLimit, keyLimit,
		}, index{"txid", "txid"})
	case DialectMySQL:
		return createTable(d, Outbox, []string{
			"topic BLOB NOT NULL", "msg_key BLOB", "body LONGBLOB", "headers LONGBLOB",
			"seq BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY", "id VARBINARY(36) NOT NULL DEFAULT (UUID())", created, held,
			"INDEX weir_outbox_order (held, seq)", topicLimit, keyLimit,
		})
	default:
		return createTable(d, Outbox, []string{
			"topic TEXT NOT NULL", "msg_key BLOB", "body BLOB", "headers BLOB",
			"seq INTEGER PRIMARY KEY AUTOINCREMENT", "id TEXT NOT NULL DEFAULT (lower(hex(randomblob(16))))", created, held,
			topicLimit, keyLimit,
		}, index{"order", "held, seq"})
	}
}
