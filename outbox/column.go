package outbox

import (
	"bytes"
	"database/sql"
	"encoding/hex"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/weir/weir/sqldb"
)

// hexPrefix begins what PostgreSQL makes of bytes that are inserted into a column of text.
const hexPrefix = `\x`

// toColumn returns the argument that stores value as a key, a body or headers. Nil is NULL.
func toColumn(d sqldb.Dialect, value []byte) sql.NullString {
	isText := func() bool {
		return utf8.Valid(value) && bytes.IndexByte(value, 0) < 0 && !bytes.HasPrefix(value, []byte(hexPrefix))
	}
	if d == sqldb.DialectPostgres && !isText() {
		return sql.NullString{String: hexPrefix + hex.EncodeToString(value), Valid: true}
	}
	return sql.NullString{String: string(value), Valid: value != nil}
}

// fromColumn is the reverse of toColumn.
func fromColumn(d sqldb.Dialect, stored []byte) []byte {
	digits, isHex := bytes.CutPrefix(stored, []byte(hexPrefix))
	if d != sqldb.DialectPostgres || !isHex {
		return stored
	}
	value, err := hex.AppendDecode(make([]byte, 0, len(digits)/2), digits)
	if err != nil {
		return stored // it is text that only begins like that
	}
	return value
}

// repeat returns n copies of text, with commas between them.
func repeat(text string, n int) string {
	return strings.TrimSuffix(strings.Repeat(text+", ", n), ", ")
}

// commaList returns numbers with commas between them, for a statement.
func commaList(numbers []int64) string {
	var text []byte
	for i, n := range numbers {
		if i > 0 {
			text = append(text, ',')
		}
		text = strconv.AppendInt(text, n, 10)
	}
	return string(text)
}
