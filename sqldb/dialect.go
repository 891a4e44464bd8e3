package sqldb

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// A Dialect is a kind of database.
type Dialect string

// The dialects. MariaDB has MySQL's.
const (
	DialectPostgres Dialect = "postgres"
	DialectMySQL    Dialect = "mysql"
	DialectSQLite   Dialect = "sqlite"
)

// Bind rewrites the "?" placeholders of one of weir's own statements.
func (d Dialect) Bind(query string) string {
	if d != DialectPostgres {
		return query
	}
	var b strings.Builder
	for n := 1; ; n++ {
		before, after, found := strings.Cut(query, "?")
		b.WriteString(before)
		if !found {
			return b.String()
		}
		b.WriteString("$" + strconv.Itoa(n))
		query = after
	}
}

// InsertNew returns the statement "INSERT INTO " + rest, in a form that skips each row whose key exists.
func (d Dialect) InsertNew(rest string) string {
	if d == DialectMySQL {
		return "INSERT IGNORE INTO " + rest
	}
	return "INSERT INTO " + rest + " ON CONFLICT DO NOTHING"
}

// Now is an expression for the database's clock, in Unix milliseconds.
func (d Dialect) Now() string {
	switch d {
	case DialectPostgres:
		return "(extract(epoch FROM statement_timestamp()) * 1000)::bigint"
	case DialectMySQL:
		return "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000)"
	default:
		return "CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)"
	}
}

// PostgresSettings returns the statements that put the limits on a transaction.
func (l Limits) PostgresSettings() string {
	settings := fmt.Sprint("SET LOCAL idle_in_transaction_session_timeout = ", roundUp(l.MaxIdle, time.Millisecond))
	if l.MaxLockWait > 0 {
		settings += fmt.Sprint("; SET LOCAL lock_timeout = ", roundUp(l.MaxLockWait, time.Millisecond))
	}
	return settings
}

func roundUp(d, unit time.Duration) int64 { return int64((d + unit - 1) / unit) }
