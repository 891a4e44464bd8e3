package outbox

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/base/spell"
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

// dueIn is what to add to the present time, in milliseconds, for the hold's due_ms. That
// is negative for a lane that is catching up, so that one index sorts both kinds apart.
func (h hold) dueIn() int64 {
	if h.attempts == 0 {
		return -1 << 50
	}
	return min(firstBackoff<<min(h.attempts-1, 10), maxBackoff).Milliseconds()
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
			values[i] = fmt.Sprintf("(%d, %d, ?, ?, ?, %d, %[4]s, %[4]s + (%d))", h.lane, r.seq, h.attempts, t.dialect.Now(), h.dueIn())
			args = append(args, shown(r.topic, maxShownName), spell.Short(string(r.key), maxShownName), shown(cause, maxShownError))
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

// dueHolds returns up to n lanes that are catching up, and up to n whose backoff has ended. Of each kind it takes those that have
// waited longest. So a mended key does not wait its turn among thousands of refused ones, nor they for it.
func (t table) dueHolds(ctx context.Context, n int) (holds []hold, err error) {
	// A lane that is due later than any backoff is due too, since the database's clock has been set back.
	const query = `SELECT * FROM (SELECT lane, attempts FROM weir_outbox_held WHERE due_ms < 0 ORDER BY due_ms%[1]s) AS catching_up
		UNION ALL SELECT * FROM (SELECT lane, attempts FROM weir_outbox_held WHERE due_ms BETWEEN 0 AND %[2]s ORDER BY due_ms%[1]s) AS due
		UNION ALL SELECT * FROM (SELECT lane, attempts FROM weir_outbox_held WHERE due_ms > %[2]s + %[3]d ORDER BY due_ms%[1]s) AS ahead`
	var h hold
	err = t.db.Query(ctx, fmt.Sprintf(query, t.limit(n), t.dialect.Now(), 2*maxBackoff.Milliseconds()), nil, []any{&h.lane, &h.attempts}, func() {
		holds = append(holds, h)
	})
	return holds, err
}

// firstOfLanes finds the first rows of held lanes, lane by lane: one if it was last refused, and otherwise an even share of limit.
// It looks at no row before a lane's entry in starts.
func (t table) firstOfLanes(ctx context.Context, holds []hold, starts map[int64]int64, limit int) ([]*row, error) {
	catchingUp := 0
	for _, h := range holds {
		if h.attempts == 0 {
			catchingUp++
		}
	}
	queries := make([]string, len(holds))
	for i, h := range holds {
		n := 1
		if h.attempts == 0 {
			n = max(1, limit/catchingUp)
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
