package outbox

import (
	"context"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/sqldb"
)

// The cursor goes back to the start at most every rewindInterval, and spends at most one part in rewindShare of its time on that.
const (
	rewindInterval = 5 * time.Second
	rewindShare    = 100
)

// The values of a cursor's from before any row, and after all.
const (
	atStart = math.MinInt64
	atEnd   = math.MaxInt64
)

// A cursor reads the events that are not held, lowest number first.
//
// On MySQL and SQLite each read starts at the first row. On PostgreSQL that would cost more and more, since deleted
// rows stay in the index while any older transaction is open. So there it starts after the last read. A transaction may yet commit
// a lower number, so the same query also finds the transactions that have ended since, and starts at their first row if that is lower.
type cursor struct {
	table table
	limit int // falls while rows are large, so that few are found and then left out

	// Each row that the snapshot could see, with a number below from, is published or held.
	from     int64
	snapshot snapshot

	// rewindAt is when a read starts at the first row again, to find those that a restore has put there.
	rewindAt time.Time
}

// A snapshot says which of PostgreSQL's transactions had ended: all below next that are not running.
type snapshot struct {
	next    int64
	running string // with commas between them
}

// A batch is the result of one read.
type batch struct {
	rows     []*row
	hasMore  bool
	snapshot snapshot
}

func newCursor(t table) *cursor { return &cursor{table: t, limit: batchRows} }

// skipsRead reports whether a read passes over the last batch even before its rows are deleted, unless a late transaction takes it back.
func (c *cursor) skipsRead() bool { return c.table.dialect == sqldb.DialectPostgres }

// read returns the next batch. It returns the same events again until advance is called.
func (c *cursor) read(ctx context.Context) (b batch, err error) {
	t := c.table
	var found []*row
	if t.dialect == sqldb.DialectPostgres {
		found, b.snapshot, err = c.findOnPostgres(ctx)
	} else {
		found, err = t.scan(ctx, "SELECT "+t.columns(smallRow)+" FROM "+t.inOrder()+" WHERE held = 0 ORDER BY seq"+t.limit(c.limit), nil)
	}
	if err != nil {
		return b, err
	}
	if len(found) == 0 {
		c.from = atEnd
		c.snapshot = b.snapshot
		return b, nil
	}
	b.rows, err = t.load(ctx, found)
	b.hasMore = len(found) == c.limit || len(b.rows) < len(found)
	if b.hasMore {
		c.limit = min(2*len(b.rows)+1, batchRows)
	}
	return b, err
}

// postgresStart is the number at which a read starts. Its arguments are a cursor's from, and the two parts of its snapshot.
//
// The subqueries keep values from the planner, which then takes each range to be narrow and uses its index. The
// transactions that are still running are left out, since one may have inserted millions of rows.
const postgresStart = `LEAST(?::bigint, (SELECT min(seq) FROM weir_outbox WHERE held + 0 = 0 AND (
	txid >= (SELECT ?::bigint) AND txid < (SELECT txid_snapshot_xmax(txid_current_snapshot()))
	OR txid = ANY(ARRAY(SELECT x FROM unnest(?::bigint[]) x WHERE txid_visible_in_snapshot(x, txid_current_snapshot()))))))`

// findOnPostgres returns the next rows, and a snapshot that is no newer than the query's.
func (c *cursor) findOnPostgres(ctx context.Context) (rows []*row, now snapshot, err error) {
	t := c.table
	if now, err = t.snapshot(ctx); err != nil {
		return nil, now, err
	}
	began := time.Now()
	rewinds := !began.Before(c.rewindAt)
	if rewinds {
		c.from = atStart
		c.snapshot = snapshot{next: now.next}
	}
	if c.from == atEnd && now == c.snapshot {
		return nil, now, nil // no transaction has ended
	}
	query := "SELECT " + t.columns(smallRow) + " FROM weir_outbox WHERE held = 0 AND seq >= " + postgresStart + " ORDER BY seq" + t.limit(c.limit)
	rows, err = t.scan(ctx, query, []any{c.from, c.snapshot.next, "{" + c.snapshot.running + "}"})
	if rewinds {
		c.rewindAt = time.Now().Add(max(rewindInterval, rewindShare*time.Since(began)))
	}
	return rows, now, err
}

// snapshot asks PostgreSQL which transactions have ended.
func (t table) snapshot(ctx context.Context) (s snapshot, err error) {
	var text string // XMIN:XMAX:RUNNING
	if err := t.db.Query(ctx, "SELECT txid_current_snapshot()::text", nil, []any{&text}, nil); err != nil {
		return s, err
	}
	_, text, _ = strings.Cut(text, ":")
	text, s.running, _ = strings.Cut(text, ":")
	s.next, err = strconv.ParseInt(text, 10, 64)
	return s, err
}

// advance records that the first n rows of a batch are published or held.
func (c *cursor) advance(b batch, n int) {
	c.snapshot = b.snapshot
	if n < len(b.rows) {
		c.from = b.rows[n].seq
	} else {
		c.from = b.rows[n-1].seq + 1
	}
}
