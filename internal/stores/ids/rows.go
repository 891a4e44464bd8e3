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

// MaxRows is the most ids in one statement, since databases limit its parameters.
const MaxRows = 1000

// Insert adds the ids that table lacks, and returns how many those were.
func Insert(ctx context.Context, q sqldb.Querier, d sqldb.Dialect, table sqldb.Table, group string, owner int64, ids []ID, keepFor time.Duration) (int, error) {
	// The rows are sorted, so that two such inserts cannot deadlock.
	ids = slices.SortedFunc(slices.Values(ids), func(a, b ID) int { return bytes.Compare(a.Hash[:], b.Hash[:]) })
	added := 0
	for some := range slices.Chunk(ids, MaxRows) {
		args := make([]any, 0, 4*len(some))
		for i := range some {
			args = append(args, group, some[i].Hash[:], some[i].Content, owner)
		}
		values := list(fmt.Sprintf("(?, ?, ?, ?, %s + %d)", d.Now(), keepFor.Milliseconds()), len(some))
		n, err := q.Exec(ctx, d.InsertNew(string(table)+" (grp, id, content, owner, expires_ms) VALUES "+values), args...)
		if err != nil {
			return added, err
		}
		added += int(n)
	}
	return added, nil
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
