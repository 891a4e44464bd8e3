package main

import (
	"encoding/base64"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/ops/dlq"
)

const maxErrorsShown = 20

func localTime(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Local().Format(time.DateTime)
}

func printListing(out io.Writer, client *dlq.Client, l *dlq.Listing) {
	heading := plain.Count(l.Count, "dead letter") + " in " + plain.Text(strings.Join(client.Destinations(), ", "))
	if !l.Complete {
		heading += fmt.Sprintf(", among the first %s of %s; --all reads the rest", humanize.Comma(l.Read), humanize.Comma(l.Total))
	} else if l.Count < l.Total {
		heading += ", of " + humanize.Comma(l.Total) + " that are there"
	}
	printLine(out, heading)
	if l.Count == 0 {
		return
	}
	var groups [][]string
	for _, group := range l.Errors[:min(len(l.Errors), maxErrorsShown)] {
		groups = append(groups, []string{humanize.Comma(group.Count), group.Reason, localTime(group.First), localTime(group.Last), group.Pattern})
	}
	printLine(out, "\n"+plain.Table([]string{"COUNT", "REASON", "FIRST", "LAST", "ERROR"}, groups))
	if len(l.Errors) > maxErrorsShown {
		printLine(out, fmt.Sprintf("and %d rarer errors, which --json has\n", len(l.Errors)-maxErrorsShown))
	}
	if len(l.Latest) > 0 {
		_, _ = io.WriteString(out, letterTable(l.Latest, client.HasSeveralTopics()))
	}
}

// letterTable returns a table of dead letters.
func letterTable(letters []dlq.Letter, withTopics bool) string {
	const topicColumn = 2
	head := []string{"ID", "FAILED", "KEY", "REASON", "ATTEMPTS", "ERROR"}
	if withTopics {
		head = slices.Insert(head, topicColumn, "TOPIC")
	}
	var rows [][]string
	for _, letter := range letters {
		line, _, _ := strings.Cut(letter.Error, "\n")
		row := []string{letter.ID, localTime(letter.FailedAt), plain.Cut(letter.Key, 40), letter.Reason, fmt.Sprint(letter.Attempts), plain.Cut(line, 80)}
		if withTopics {
			row = slices.Insert(row, topicColumn, letter.Topic)
		}
		rows = append(rows, row)
	}
	return plain.Table(head, rows)
}

func printLetter(out io.Writer, l *dlq.Detail) {
	from := l.Topic
	if l.Offset >= 0 {
		from += fmt.Sprintf(", partition %d, offset %d", l.Partition, l.Offset)
	}
	rows := [][]string{
		{"Id", l.ID}, {"From", from}, {"Key", l.Key}, {"Message id", l.MessageID}, {"Failed", withZone(l.FailedAt.Local())},
		{"Reason", l.Reason}, {"Attempts", fmt.Sprint(l.Attempts)}, {"Replays", fmt.Sprint(l.Replays)},
	}
	rows = append(rows, fieldRows(l.Properties, l.Headers)...)
	printLine(out, plain.Table(nil, rows)+"\nError\n"+indented(l.Error)+"\n\nBody\n"+contentText(&l.Content))
}

// contentText returns a body, indented, and below it why it is not decoded.
func contentText(c *dlq.Content) string {
	text := indented(printable(c.Body, c.BodyBase64))
	if c.DecodeError != "" {
		text += "\nIt is not decoded: " + plain.Text(c.DecodeError)
	}
	return text
}

// fieldRows returns a table's rows for a message's properties and headers.
func fieldRows(properties, headers []dlq.Field) (rows [][]string) {
	for _, f := range properties {
		rows = append(rows, []string{"Property " + plain.Cut(f.Name, 60), printable(f.Value, f.ValueBase64)})
	}
	for _, f := range headers {
		rows = append(rows, []string{"Header " + plain.Cut(f.Name, 60), printable(f.Value, f.ValueBase64)})
	}
	return rows
}

// indented indents a body or an error, which keeps its lines from posing as weir's own.
func indented(text string) string { return "  " + strings.ReplaceAll(plain.Lines(text), "\n", "\n  ") }

// printable returns a value that is text, binary or absent, as text.
func printable(text *string, binary []byte) string {
	switch {
	case text != nil:
		return *text
	case binary != nil:
		return "base64:" + base64.StdEncoding.EncodeToString(binary)
	}
	return "(none)"
}
