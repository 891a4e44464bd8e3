// Package plain writes for people. Whatever comes from a message stays text: in a
// terminal, a shell and a spreadsheet.
package plain

import (
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
)

// Text returns s on one line, with all that is not printable spelled as in Go.
func Text(s string) string {
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if strconv.IsPrint(r) && (r != utf8.RuneError || size > 1) {
			b.WriteString(s[:size])
		} else {
			b.WriteString(strings.Trim(strconv.Quote(s[:size]), `"`))
		}
		s = s[size:]
	}
	return b.String()
}

// Lines is Text for each line of s.
func Lines(s string) string {
	lines := strings.Split(s, "\n")
	for i := range lines {
		lines[i] = Text(lines[i])
	}
	return strings.Join(lines, "\n")
}

// Cut returns at most limit characters of s, and marks a cut.
func Cut(s string, limit int) string {
	n := 0
	for i := range s {
		n++
		if n > limit {
			return s[:i] + "..."
		}
	}
	return s
}

// Cell is Text for a table, where it is never empty.
func Cell(s string) string {
	if s == "" {
		return "-"
	}
	return Text(s)
}

// Table lines up the Cells of rows, under a head that may be nil.
func Table(head []string, rows [][]string) string {
	var b strings.Builder
	w := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	if head != nil {
		rows = append([][]string{head}, rows...)
	}
	for _, row := range rows {
		cells := make([]string, len(row))
		for i := range row {
			cells[i] = Cell(row[i])
		}
		_, _ = fmt.Fprintln(w, strings.Join(cells, "\t")) // a Builder takes all
	}
	_ = w.Flush()
	return b.String()
}

var simple = regexp.MustCompile(`^[\w.:/@,+][\w.:/@,+=-]*$`)

// Name quotes a name unless a sentence can do without that.
func Name(s string) string {
	if simple.MatchString(s) {
		return s
	}
	return strconv.Quote(s)
}

// Word quotes s as one word of a shell command.
func Word(s string) string {
	if simple.MatchString(s) {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}

// Field is Text for a CSV field. It keeps a spreadsheet from taking s for a formula.
func Field(s string) string {
	s = Text(s)
	if strings.IndexAny(strings.TrimSpace(s), "=+-@＝＋－＠") == 0 {
		return "'" + s
	}
	return s
}

// JSON writes v on a line. It also escapes what JSON allows and a terminal would obey.
func JSON[T any](w io.Writer, v T) error {
	text, err := json.Marshal(v)
	if err != nil {
		return err
	}
	safe := make([]byte, 0, len(text)+1)
	for _, r := range string(text) {
		if strconv.IsPrint(r) {
			safe = utf8.AppendRune(safe, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			safe = fmt.Appendf(safe, `\u%04x`, unit)
		}
	}
	_, err = w.Write(append(safe, '\n'))
	return err
}

// Count returns "1 message" or "1,200 messages".
func Count[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return humanize.Comma(int64(n)) + " " + noun
}

// Span returns a rough time, such as "12 minutes".
func Span(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d < 2*time.Minute:
		return Count(int64(max(0, d.Round(time.Second)/time.Second)), "second")
	case d < 2*time.Hour:
		return Count(int64(d/time.Minute), "minute")
	case d < 2*day:
		return Count(int64(d/time.Hour), "hour")
	}
	return Count(int64(d/day), "day")
}

// Rate returns a number of messages a second, such as "0.4/s" or "1,200/s".
func Rate(n float64) string {
	if n > 0 && n < 0.05 { // It would be rounded to 0.0.
		return "<0.1/s"
	}
	if n > 0 && n < 10 {
		return strconv.FormatFloat(n, 'f', 1, 64) + "/s"
	}
	return humanize.Comma(int64(n+0.5)) + "/s"
}
