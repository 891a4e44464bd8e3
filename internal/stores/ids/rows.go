package ids

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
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
		rows, args := rowsOf(d, group, owner, some, keepFor)
		n, err := q.Exec(ctx, d.InsertNew(string(table)+" (grp, id, content, owner, expires_ms) "+rows), args...)
		if err != nil {
			return added, err
		}
		added += int(n)
	}
	return added, nil
}

// rowsOf returns the part of an INSERT that gives a row for each id, in their order.
func rowsOf(d sqldb.Dialect, group string, owner int64, ids []ID, keepFor time.Duration) (rows string, args []any) {
	expires := fmt.Sprint(d.Now(), " + ", keepFor.Milliseconds())
	if d != sqldb.DialectPostgres {
		args = make([]any, 0, 4*len(ids))
		for i := range ids {
			args = append(args, group, ids[i].Hash[:], ids[i].Content, owner)
		}
		return "VALUES " + list("(?, ?, ?, ?, "+expires+")", len(ids)), args
	}

	// PostgreSQL takes longer to parse a list of rows than to insert them. Bytes and text pass through any driver, which arrays do not.
	hashes := make([]byte, 0, sha256.Size*len(ids))
	contents := make([]string, len(ids))
	for i := range ids {
		hashes = append(hashes, ids[i].Hash[:]...)
		contents[i] = strconv.FormatInt(ids[i].Content, 10)
	}
	rows = "SELECT ?::text, substr(?::bytea, 32 * n::int - 31, 32), content::bigint, ?::bigint, " + expires +
		" FROM unnest(string_to_array(?::text, ',')) WITH ORDINALITY AS ids (content, n) ORDER BY n"
	return rows, []any{group, hashes, owner, strings.Join(contents, ",")}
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
