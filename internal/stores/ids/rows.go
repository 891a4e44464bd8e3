package ids

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/sqldb"
)

// Insert adds the ids that table lacks, and returns how many those were.
func Insert(ctx context.Context, q sqldb.Querier, d sqldb.Dialect, table sqldb.Table, group string, owner int64, ids []ID, keepFor time.Duration) (int, error) {
	// The rows are sorted, so that two such inserts cannot deadlock.
	ids = slices.SortedFunc(slices.Values(ids), func(a, b ID) int { return bytes.Compare(a.Hash[:], b.Hash[:]) })
	args := make([]any, 0, 4*len(ids))
	for i := range ids {
		args = append(args, group, ids[i].Hash[:], ids[i].Content, owner)
	}
	values := list(fmt.Sprintf("(?, ?, ?, ?, %s + %d)", d.Now(), keepFor.Milliseconds()), len(ids))
	n, err := q.Exec(ctx, d.InsertNew(string(table)+" (grp, id, content, owner, expires_ms) VALUES "+values), args...)
	return int(n), err
}

// Among returns the condition that picks the rows of ids.
func Among(group string, ids []ID) (condition string, args []any) {
	args = append(make([]any, 0, 1+len(ids)), group)
	for i := range ids {
		args = append(args, ids[i].Hash[:])
	}
	return "grp = ? AND id IN (" + list("?", len(ids)) + ")", args
}

func list(item string, n int) string { return item + strings.Repeat(", "+item, n-1) }
