package sqldb

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/weir/weir/internal/stores/refusal"
)

// version is that of each table below. docs/reference/formats.md describes them.
const version = 1

// A Table is one of weir's.
type Table string

// The tables.
const (
	Inbox  Table = "weir_inbox"
	Dedupe Table = "weir_dedupe"
	Leases Table = "weir_leases"
	Fences Table = "weir_fences"

	// Outbox also stands for the two tables in which the relay keeps its state.
	Outbox Table = "weir_outbox"

	versions Table = "weir_schema"
)

// Tables lists them all.
func Tables() []Table { return []Table{Inbox, Dedupe, Leases, Fences, Outbox} }

// columns define each table. NAME and HASH stand for types that compare byte by byte.
var columns = map[Table][]string{
	versions: {"name NAME NOT NULL PRIMARY KEY", "version INTEGER NOT NULL"},
	Leases:   {"name NAME NOT NULL PRIMARY KEY", "holder NAME NOT NULL", "token BIGINT NOT NULL", "beat BIGINT NOT NULL", "ttl_ms BIGINT NOT NULL"},
	Fences:   {"name NAME NOT NULL PRIMARY KEY", "token BIGINT NOT NULL"},
	Inbox:    idColumns,
	Dedupe:   idColumns,
}

var idColumns = []string{
	"grp NAME NOT NULL", "id HASH NOT NULL", "content BIGINT NOT NULL", "owner BIGINT NOT NULL", "expires_ms BIGINT NOT NULL",
	"PRIMARY KEY (grp, id)",
}

var types = map[Dialect]*strings.Replacer{
	DialectPostgres: strings.NewReplacer("NAME", "TEXT", "HASH", "BYTEA"),
	DialectMySQL:    strings.NewReplacer("NAME", "VARBINARY(255)", "HASH", "BINARY(32)"),
	DialectSQLite:   strings.NewReplacer("NAME", "TEXT", "HASH", "BLOB"),
}

// Schema returns the statements that make tables and record their versions, for
// a team's own migrations. They change nothing that exists.
func Schema(d Dialect, tables ...Table) []string {
	statements := create(d, versions)
	for _, t := range tables {
		statements = append(statements, create(d, t)...)
		statements = append(statements, d.InsertNew(fmt.Sprintf("%s (name, version) VALUES ('%s', %d)", versions, t, version)))
	}
	return statements
}

// create returns the statements that make a table and its index, unless they exist.
func create(d Dialect, t Table) []string {
	switch t {
	case Outbox:
		return createOutbox(d)
	case Inbox, Dedupe:
		return createTable(d, t, columns[t], index{"expires", "expires_ms"})
	default:
		return createTable(d, t, columns[t])
	}
}

// An index has the end of its name, which begins with its table's, and its columns.
type index struct{ suffix, columns string }

func createTable(d Dialect, t Table, columns []string, indexes ...index) []string {
	body := types[d].Replace(strings.Join(columns, ",\n  "))
	options := ""
	if d == DialectMySQL {
		options = " ENGINE = InnoDB"
	}
	var after []string
	for _, i := range indexes {
		if d == DialectMySQL {
			body += fmt.Sprintf(",\n  INDEX (%s)", i.columns)
		} else {
			after = append(after, fmt.Sprintf("CREATE INDEX IF NOT EXISTS %s_%s ON %s (%s)", t, i.suffix, t, i.columns))
		}
	}
	return append([]string{fmt.Sprintf("CREATE TABLE IF NOT EXISTS %s (\n  %s\n)%s", t, body, options)}, after...)
}

// Preparer returns a function that makes a table unless it exists, and checks its
// version. Once it has succeeded it does nothing. With the table there, it needs
// no permission but to read.
func Preparer(db Database, t Table) func(context.Context) error {
	var done atomic.Bool
	return func(ctx context.Context) (err error) {
		// Members that start together trip over each other's statements.
		for try := 0; try < 4 && !done.Load(); try++ {
			err = markRefusal(prepare(ctx, db, t))
			if errors.Is(err, ErrRefused) {
				break
			}
			if err == nil {
				done.Store(true)
			}
		}
		if done.Load() {
			return nil
		}
		return fmt.Errorf("%s: %w", db.Dialect(), err)
	}
}

// prepare makes one try at what Preparer describes.
func prepare(ctx context.Context, db Database, t Table) error {
	// This tells a database that cannot be reached from a table that is missing.
	if _, err := db.Exec(ctx, "SELECT 1"); err != nil {
		return err
	}
	found := 0
	read := func() error {
		return db.Query(ctx, "SELECT version FROM weir_schema WHERE name = ?", []any{string(t)}, []any{&found}, nil)
	}
	if read() != nil || found == 0 {
		for _, statement := range Schema(db.Dialect(), t) {
			if _, err := db.Exec(ctx, statement); err != nil {
				return refusal.Mark(fmt.Errorf("cannot make the table %s (\"weir schema %s\" prints it, for a migration): %w", t, db.Dialect(), err),
					errors.Is(markRefusal(err), ErrRefused))
			}
		}
		if err := read(); err != nil {
			return err
		}
	}
	if found != version {
		return refusal.Mark(fmt.Errorf("the table %s is of version %d, and this weir knows version %d; upgrade weir", t, found, version), true)
	}
	_, err := db.Exec(ctx, "SELECT 1 FROM "+string(t)+" WHERE 1 = 0")
	return err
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
