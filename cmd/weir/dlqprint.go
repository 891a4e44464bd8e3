package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/base/spell"
	"github.com/weir/weir/internal/ops/dlq"
)

const (
	maxErrorsShown   = 20
	maxVersionsShown = 10
)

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
	} else if l.Letters() < l.Total {
		heading += ", of " + humanize.Comma(l.Total) + " that are there"
	}
	printLine(out, heading)
	if l.Count == 0 {
		return
	}
	printSentences(out, listingNotes(l))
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
	if l.Next != "" {
		printLine(out, "For older ones, add --after "+l.Next)
	}
}

// listingNotes returns sentences on the repeats, the replays and the versions, where a listing has any.
func listingNotes(l *dlq.Listing) (notes []string) {
	if l.Repeats > 0 {
		notes = append(notes, "Not counted: "+plain.Count(l.Repeats, "further letter")+" of the same messages.")
	}
	if l.FailedAgain > 0 {
		notes = append(notes, "Replayed before, and failed again: "+humanize.Comma(l.FailedAgain)+".")
	}
	if !slices.ContainsFunc(l.Versions, func(v dlq.VersionCount) bool { return v.Version != "" }) {
		return notes
	}
	var counts []string
	for _, v := range l.Versions[:min(len(l.Versions), maxVersionsShown)] {
		counts = append(counts, humanize.Comma(v.Count)+" from "+cmp.Or(v.Version, spell.None))
	}
	if len(l.Versions) > maxVersionsShown {
		counts = append(counts, "and more, which --json has")
	}
	return append(notes, "By version: "+strings.Join(counts, ", "))
}

// letterTable returns a table of dead letters, with their versions if any has one.
func letterTable(letters []dlq.Letter, withTopics bool) string {
	withVersions := slices.ContainsFunc(letters, func(l dlq.Letter) bool { return l.Version != "" })
	row := func(id, failed, topic, key, version string, rest ...string) []string {
		cells := []string{id, failed}
		if withTopics {
			cells = append(cells, topic)
		}
		cells = append(cells, key)
		if withVersions {
			cells = append(cells, version)
		}
		return append(cells, rest...)
	}
	var rows [][]string
	for _, l := range letters {
		key := cmp.Or(spell.Shorten(l.Key, 40), spell.None)
		rows = append(rows, row(l.ID, localTime(l.FailedAt), l.Topic, key, l.Version, l.Reason, fmt.Sprint(l.Attempts), plain.Cut(l.ErrorLine, 80)))
	}
	return plain.Table(row("ID", "FAILED", "TOPIC", "KEY", "VERSION", "REASON", "ATTEMPTS", "ERROR"), rows)
}

func printLetter(out io.Writer, l *dlq.Detail) {
	from := l.Topic
	if l.Offset >= 0 {
		from += fmt.Sprintf(", partition %d, offset %d", l.Partition, l.Offset)
	}
	rows := [][]string{
		{"Id", l.ID}, {"From", from}, {"Key", cmp.Or(l.Key, spell.None)}, {"Message id", l.MessageID}, {"Failed", withZone(l.FailedAt.Local())},
		{"Version", l.Version}, {"Reason", l.Reason}, {"Attempts", fmt.Sprint(l.Attempts)}, {"Replays", fmt.Sprint(l.Replays)},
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
		rows = append(rows, []string{"Property " + plain.Cut(f.Name, 60), f.Shown})
	}
	for _, f := range headers {
		rows = append(rows, []string{"Header " + plain.Cut(f.Name, 60), f.Shown})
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
		return spell.Base64(string(binary))
	}
	return spell.None
}
