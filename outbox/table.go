package outbox

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/weir/weir/lease"
	"github.com/weir/weir/sqldb"
)

const (
	// batchRows and batchBytes bound what each of the relay's two loops has in memory. One event may pass batchBytes.
	batchRows  = 5000
	batchBytes = 8 << 20

	// smallRow is the size up to which a row's body comes with the query that finds it. A larger one
	// is loaded afterwards, once it is known to fit in the batch.
	smallRow = 2048

	// statementRows is the most rows that a statement lists one by one.
	statementRows = 500
)

// A table has the relay's statements. Each stands alone, so a frozen relay holds no lock
// on a server, and a pooler may change the connection between any two.
type table struct {
	db      sqldb.Database
	dialect sqldb.Dialect
}

func newTable(db sqldb.Database) table { return table{db, db.Dialect()} }

// bytesIn is an expression for the size of a column, or NULL.
func (t table) bytesIn(column string) string {
	if t.dialect == sqldb.DialectSQLite {
		return "length(CAST(" + column + " AS BLOB))"
	}
	return "octet_length(" + column + ")"
}

// columns is what scan reads. Bodies and headers come only with rows of at most maxSize bytes.
func (t table) columns(maxSize int64) string {
	size := fmt.Sprintf("coalesce(%s, 0) + coalesce(%s, 0)", t.bytesIn("body"), t.bytesIn("headers"))
	return fmt.Sprintf("seq, id, topic, msg_key, %[1]s, body IS NULL, CASE WHEN %[1]s <= %[2]d THEN body END, CASE WHEN %[1]s <= %[2]d THEN headers END, held", size, maxSize)
}

// inOrder is the table, for a query that reads it by held and then seq.
func (t table) inOrder() string {
	if t.dialect == sqldb.DialectMySQL {
		return "weir_outbox FORCE INDEX (weir_outbox_order)"
	}
	return "weir_outbox"
}

// limit is the clause that ends a query after n rows. It hides n from PostgreSQL's planner, which then walks the index.
// A queue's statistics are always stale, and with n in sight the planner would often sort the whole backlog.
func (t table) limit(n int) string {
	if t.dialect == sqldb.DialectPostgres {
		return fmt.Sprintf(" LIMIT (SELECT %d)", n)
	}
	return fmt.Sprintf(" LIMIT %d", n)
}

// scan runs a query for t.columns.
func (t table) scan(ctx context.Context, query string, args []any) (rows []*row, err error) {
	var r row
	var hasNoBody bool
	dest := []any{&r.seq, &r.id, &r.topic, &r.key, &r.size, &hasNoBody, &r.body, &r.headers, &r.held}
	err = t.db.Query(ctx, query, args, dest, func() {
		r.topic = strings.TrimSpace(string(fromColumn(t.dialect, []byte(r.topic))))
		r.key = fromColumn(t.dialect, r.key)
		r.body = fromColumn(t.dialect, r.body)
		r.headers = fromColumn(t.dialect, r.headers)
		if r.body == nil && !hasNoBody {
			r.body = []byte{}
		}
		r.lane = r.held // even if an operator has changed the key since
		if r.held == 0 {
			r.lane = laneOf(r.key, r.id)
		}
		rows = append(rows, new(r))
	})
	return rows, err
}

// load returns as many of the first rows as fit in a batch, with the bodies of the large ones. It ends them
// before any row that has been changed or deleted since it was found.
func (t table) load(ctx context.Context, rows []*row) ([]*row, error) {
	var large []int // indexes of rows
	var total int64
	for i, r := range rows {
		if r.size > maxRowBytes {
			continue // it is refused unread
		}
		total += r.size
		if i > 0 && total > batchBytes {
			rows = rows[:i]
			break
		}
		if r.size > smallRow {
			large = append(large, i)
		}
	}
	for some := range slices.Chunk(large, statementRows) {
		seqs := make([]int64, len(some))
		held := make([]int64, len(some))
		for n, i := range some {
			seqs[n] = rows[i].seq
			held[n] = rows[i].held
		}
		query := fmt.Sprintf("SELECT %s FROM weir_outbox WHERE held IN (%s) AND seq IN (%s)", t.columns(maxRowBytes), commaList(slices.Compact(held)), commaList(seqs))
		loaded, err := t.scan(ctx, query, nil)
		if err != nil {
			return nil, err
		}
		byID := map[string]*row{}
		for _, r := range loaded {
			byID[r.id] = r
		}
		for _, i := range some {
			whole := byID[rows[i].id]
			if whole == nil || whole.size != rows[i].size {
				return rows[:i], nil
			}
			rows[i].body = whole.body
			rows[i].headers = whole.headers
		}
	}
	return rows, nil
}

// where returns the condition that picks rows. It has their ids, since another
// event may have a row's number by now, if the table has been made again or restored.
func (t table) where(rows []*row) (condition string, args []any) {
	seqs := make([]int64, len(rows))
	ids := make([]string, len(rows))
	held := make([]int64, len(rows))
	for i, r := range rows {
		seqs[i] = r.seq
		ids[i] = r.id
		held[i] = r.held
	}
	if t.dialect == sqldb.DialectPostgres {
		// IS TRUE has the planner hash the ids once, whatever it expects of the table.
		condition = "held = ANY(?::bigint[]) AND seq BETWEEN (SELECT ?::bigint) AND (SELECT ?::bigint) AND (id IN (SELECT unnest(?::uuid[]))) IS TRUE"
		return condition, []any{"{" + commaList(slices.Compact(held)) + "}", slices.Min(seqs), slices.Max(seqs), "{" + strings.Join(ids, ",") + "}"}
	}
	for _, id := range ids {
		args = append(args, id)
	}
	return fmt.Sprintf("seq IN (%s) AND id IN (%s)", commaList(seqs), repeat("?", len(ids))), args
}

// byPrimaryKey is the table, for a statement that changes rows. If MySQL scanned it, it would
// wait for each open transaction that has inserted, and lock the others out.
func (t table) byPrimaryKey() string {
	if t.dialect == sqldb.DialectMySQL {
		return "weir_outbox FORCE INDEX (PRIMARY)"
	}
	return "weir_outbox"
}

// deleteConfirmed deletes those of rows that the broker has confirmed. It goes in order, so that
// what a crash leaves of a key is its last events.
func (t table) deleteConfirmed(ctx context.Context, rows []*row) error {
	statement, perStatement := "DELETE FROM ", statementRows
	switch t.dialect {
	case sqldb.DialectPostgres:
		perStatement = batchRows
	case sqldb.DialectMySQL:
		statement = "DELETE weir_outbox FROM "
	case sqldb.DialectSQLite:
		perStatement = batchRows // each statement waits for the disk
	}
	confirmed := slices.DeleteFunc(slices.Clone(rows), func(r *row) bool { return !r.confirmed })
	for some := range slices.Chunk(confirmed, perStatement) {
		condition, args := t.where(some)
		if _, err := t.db.Exec(ctx, statement+t.byPrimaryKey()+" WHERE "+condition, args...); err != nil {
			return err
		}
	}
	return nil
}

// markHeld moves rows to their held lanes, in order. It stops early if a row is gone, or the lease has passed on:
// an old relay must not hide a row in a lane that the new one has released.
func (t table) markHeld(ctx context.Context, rows []*row, token lease.Token) error {
	for some := range slices.Chunk(rows, statementRows) {
		var lanes strings.Builder
		for _, r := range some {
			fmt.Fprintf(&lanes, " WHEN %d THEN %d", r.seq, r.lane)
		}
		condition, args := t.where(some)
		statement := fmt.Sprintf("UPDATE %s SET held = CASE seq%s END WHERE %s AND %s", t.byPrimaryKey(), &lanes, condition, stillLeads(token))
		n, err := t.db.Exec(ctx, statement, args...)
		if err != nil || n < int64(len(some)) {
			return err
		}
		for _, r := range some {
			r.held = r.lane
		}
	}
	return nil
}

// stillLeads is the condition that no later relay has taken the lease.
func stillLeads(token lease.Token) string {
	return fmt.Sprintf("EXISTS (SELECT 1 FROM weir_leases WHERE name = '%s' AND token = %d)", leaseName, token)
}

// numbers returns the one column of a query.
func (t table) numbers(ctx context.Context, query string) (all []int64, err error) {
	var n int64
	err = t.db.Query(ctx, query, nil, []any{&n}, func() { all = append(all, n) })
	return all, err
}

// upsert returns the statement that inserts rows, or else replaces some columns of those that exist.
func (t table) upsert(into, values, key string, replaced ...string) string {
	clause, assignment := " ON CONFLICT ("+key+") DO UPDATE SET ", "%[1]s = excluded.%[1]s"
	if t.dialect == sqldb.DialectMySQL {
		clause, assignment = " ON DUPLICATE KEY UPDATE ", "%[1]s = VALUES(%[1]s)"
	}
	assignments := make([]string, len(replaced))
	for i, column := range replaced {
		assignments[i] = fmt.Sprintf(assignment, column)
	}
	return "INSERT INTO " + into + " VALUES " + values + clause + strings.Join(assignments, ", ")
}
