package sqldb

import (
	"context"
	"errors"
	"fmt"
	"regexp"
)

// The states of PostgreSQL's errors.
const (
	postgresReadOnly           = "25006"
	postgresNoSuchStatement    = "26000"
	postgresDuplicateStatement = "42P05"
)

// mysqlReadOnly matches the errors of read_only and super_read_only, of a read-only session, and of innodb_read_only.
var mysqlReadOnly = regexp.MustCompile(`\bError (1290\b.*read.only|1792\b|1836\b)`)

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
func IsReadOnly(err error) bool {
	return err != nil && (postgresState(err) == postgresReadOnly || mysqlReadOnly.MatchString(err.Error()))
}

// CheckWritable returns nil if a table can be written to now. It changes no row.
func CheckWritable(ctx context.Context, db Database, t Table) error {
	statement := "DELETE FROM "
	if db.Dialect() == DialectSQLite {
		statement = "SELECT 1 FROM " // it has no replicas, and a write would wait for its one lock
	}
	_, err := db.Exec(ctx, statement+string(t)+" WHERE 1 = 0")
	return err
}

// explainPooler adds advice to the errors that a pooler in transaction mode causes in a pool with named prepared statements.
func explainPooler(err error) error {
	if state := postgresState(err); state == postgresNoSuchStatement || state == postgresDuplicateStatement {
		return fmt.Errorf("%w; a pooler such as PgBouncer does not keep this pool's prepared statements, "+
			"so open it with store.OpenSQL, or add default_query_exec_mode=cache_describe to pgx's URL", err)
	}
	return err
}
