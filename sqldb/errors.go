package sqldb

import (
	"errors"
	"fmt"
	"regexp"

	"github.com/weir/weir/internal/stores/refusal"
)

// An errorKind is what a driver's error means to weir.
type errorKind uint8

const (
	otherError    errorKind = iota
	refusedError            // waiting cannot cure it, as with a wrong password or a missing database
	readOnlyError           // the server takes no writes, as a replica does not
)

// The SQLSTATEs of PostgreSQL's errors.
const (
	postgresReadOnly           = "25006"
	postgresNoSuchStatement    = "26000"
	postgresDuplicateStatement = "42P05"
)

// postgresRefusal matches the SQLSTATEs of a failed login, a missing database, schema or object, and a missing privilege.
var postgresRefusal = regexp.MustCompile(`^(28...|3D000|3F000|42501|42704)$`)

// The result codes of SQLite.
const (
	sqliteReadOnly = 8
	sqliteCantOpen = 14
	sqliteNotADB   = 26
)

// These match the errors that can be known only by their text. This package links no driver, and the
// errors of MySQL's have no method that gives their number.
var (
	// These come of read_only and super_read_only, a read-only session, and innodb_read_only.
	mysqlReadOnly = regexp.MustCompile(`\bError (1290\b.*read.only|1792\b|1836\b)`)

	// These are a denied login, database or statement, a missing database, and a server that demands TLS.
	mysqlRefusal = regexp.MustCompile(`^Error (1044|1045|1046|1049|1142|3159)\b`)

	// pgx has no type for a server without TLS. PgBouncer gives all its errors one SQLSTATE, those that pass too.
	postgresLoginRefusal = regexp.MustCompile(
		`refused TLS|FATAL: (SASL authentication failed|password authentication failed|no such user|no such database|SSL required)`)
)

// kindOf classifies a driver's error. It is the only place that reads such an error's text.
func kindOf(err error) errorKind {
	if err == nil {
		return otherError
	}
	var sqlite interface{ Code() int }
	if errors.As(err, &sqlite) {
		// A read-only file stays so, unlike a server after a failover.
		if code := sqlite.Code(); code == sqliteReadOnly || code == sqliteCantOpen || code == sqliteNotADB {
			return refusedError
		}
		return otherError
	}
	state, text := postgresState(err), err.Error()
	switch {
	case state == postgresReadOnly, mysqlReadOnly.MatchString(text):
		return readOnlyError
	case postgresRefusal.MatchString(state), postgresLoginRefusal.MatchString(text), mysqlRefusal.MatchString(text):
		return refusedError
	default:
		return otherError
	}
}

// postgresState returns the SQLSTATE of one of PostgreSQL's errors, or "" for any other.
func postgresState(err error) string {
	var postgres interface{ SQLState() string }
	if errors.As(err, &postgres) {
		return postgres.SQLState()
	}
	return ""
}

// IsReadOnly reports whether a server has refused a write because it is read-only, as a replica
// is, or a primary after a failover. A DB then gives up its connections to that server.
func IsReadOnly(err error) bool { return kindOf(err) == readOnlyError }

// markRefusal makes a driver's error wrap ErrRefused, if waiting cannot cure it.
func markRefusal(err error) error {
	if err == nil {
		return nil
	}
	return refusal.Mark(err, kindOf(err) == refusedError)
}

// explainPooler adds advice to the errors that a pooler in transaction mode causes in a pool with named prepared statements.
func explainPooler(err error) error {
	if state := postgresState(err); state == postgresNoSuchStatement || state == postgresDuplicateStatement {
		return fmt.Errorf("%w; a pooler such as PgBouncer does not keep this pool's prepared statements, "+
			"so open it with store.OpenSQL, or add default_query_exec_mode=cache_describe to pgx's URL", err)
	}
	return err
}
