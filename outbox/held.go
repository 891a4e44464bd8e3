package outbox

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/lease"
)

// A refused event waits firstBackoff, and twice as long after each further refusal.
const (
	firstBackoff = time.Second
	maxBackoff   = time.Minute
)

// The most characters of a name and of an error in weir_outbox_held. A character has up to four bytes.
const (
	maxShownName  = 60
	maxShownError = 500
)

// A hold is a row of weir_outbox_held. It says when a lane is next tried, and why it waits.
type hold struct {
	lane     int64
	attempts int64 // how often its first event has been refused, or zero while it catches up
	refused  *row  // that event, if it has just been refused
}

func backoff(attempts int64) time.Duration {
	if attempts == 0 {
		return 0
	}
	return min(firstBackoff<<min(attempts-1, 10), maxBackoff)
}

// shown returns text that any column and terminal can take.
func shown(text string, limit int) string { return plain.Cut(plain.Text(text), limit) }

// saveHolds lists lanes as held, or updates their rows.
func (t table) saveHolds(ctx context.Context, holds []hold) error {
	for some := range slices.Chunk(holds, statementRows) {
		var args []any
		values := make([]string, len(some))
		for i, h := range some {
			r, cause := &row{}, ""
			if h.refused != nil {
				r, cause = h.refused, h.refused.refusal.Error()
			}
			values[i] = fmt.Sprintf("(%d, %d, ?, ?, ?, %d, %[4]s, %[4]s + %d)", h.lane, r.seq, h.attempts, t.dialect.Now(), backoff(h.attempts).Milliseconds())
			args = append(args, shown(r.topic, maxShownName), shown(string(r.key), maxShownName), shown(cause, maxShownError))
		}
		statement := t.upsert("weir_outbox_held (lane, seq, topic, msg_key, error, attempts, since_ms, due_ms)", strings.Join(values, ", "),
			"lane", "seq", "topic", "msg_key", "error", "attempts", "due_ms")
		if _, err := t.db.Exec(ctx, statement, args...); err != nil {
			return err
		}
	}
	return nil
}

// heldAmong returns those of the rows' lanes that are held.
func (t table) heldAmong(ctx context.Context, rows []*row) (map[int64]bool, error) {
	isHeld := map[int64]bool{}
	if first, err := t.numbers(ctx, "SELECT lane FROM weir_outbox_held ORDER BY lane LIMIT 1"); err != nil || len(first) == 0 {
		return isHeld, err
	}
	lanes := make([]int64, len(rows))
	for i, r := range rows {
		lanes[i] = r.lane
	}
	slices.Sort(lanes)
	held, err := t.numbers(ctx, "SELECT lane FROM weir_outbox_held WHERE lane IN ("+commaList(slices.Compact(lanes))+")")
	for _, lane := range held {
		isHeld[lane] = true
	}
	return isHeld, err
}

// dueHolds returns up to n lanes that are due, those that have waited longest first. One that
// is due later than any backoff is among them, since the database's clock has been set back.
func (t table) dueHolds(ctx context.Context, n int) (holds []hold, err error) {
	query := fmt.Sprintf("SELECT lane, attempts FROM weir_outbox_held WHERE due_ms <= %[1]s OR due_ms > %[1]s + %d ORDER BY due_ms LIMIT %d",
		t.dialect.Now(), 2*maxBackoff.Milliseconds(), n)
	var h hold
	err = t.db.Query(ctx, query, nil, []any{&h.lane, &h.attempts}, func() { holds = append(holds, h) })
	return holds, err
}

// firstOfLanes finds the first rows of held lanes, lane by lane: one if it was last refused, and otherwise up to each.
// It looks at no row before a lane's entry in starts.
func (t table) firstOfLanes(ctx context.Context, holds []hold, starts map[int64]int64, each int) ([]*row, error) {
	queries := make([]string, len(holds))
	for i, h := range holds {
		n := each
		if h.attempts > 0 {
			n = 1
		}
		queries[i] = fmt.Sprintf("SELECT * FROM (SELECT %s FROM %s WHERE held = %d AND seq >= %d ORDER BY seq%s) AS lane%d",
			t.columns(smallRow), t.inOrder(), h.lane, starts[h.lane], t.limit(n), i)
	}
	return t.scan(ctx, strings.Join(queries, " UNION ALL "), nil)
}

// releaseEmpty ends the holds on those of some lanes that have no row left, and returns how many it has ended.
func (t table) releaseEmpty(ctx context.Context, lanes []int64, token lease.Token) (int64, error) {
	const last = "(SELECT seq FROM %s WHERE held = weir_outbox_held.lane ORDER BY seq DESC LIMIT 1)"
	return t.db.Exec(ctx, fmt.Sprintf("DELETE FROM weir_outbox_held WHERE lane IN (%s) AND "+last+" IS NULL AND %s", commaList(lanes), t.inOrder(), stillLeads(token)))
}

// unlistedLanes returns some lanes that have held rows and no hold, as after someone has emptied weir_outbox_held.
func (t table) unlistedLanes(ctx context.Context) ([]int64, error) {
	const query = "SELECT DISTINCT held FROM weir_outbox WHERE held > 0 AND NOT EXISTS (SELECT 1 FROM weir_outbox_held WHERE lane = held) LIMIT %d"
	return t.numbers(ctx, fmt.Sprintf(query, batchRows))
}
