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

const shownKinds = 20

func localTime(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Local().Format(time.DateTime)
}

func printListing(out io.Writer, box *dlq.Client, l *dlq.Listing) {
	head := plain.Count(l.Count, "dead letter") + " in " + plain.Text(strings.Join(box.Destinations(), ", "))
	if !l.Complete {
		head += fmt.Sprintf(", among the first %s of %s; --all reads the rest", humanize.Comma(l.Read), humanize.Comma(l.Total))
	} else if l.Count < l.Total {
		head += ", of " + humanize.Comma(l.Total) + " that are there"
	}
	if say(out, head); l.Count == 0 {
		return
	}
	var kinds, latest [][]string
	for _, k := range l.Errors[:min(len(l.Errors), shownKinds)] {
		kinds = append(kinds, []string{humanize.Comma(k.Count), k.Reason, localTime(k.First), localTime(k.Last), k.Pattern})
	}
	say(out, "\n"+plain.Table([]string{"COUNT", "REASON", "FIRST", "LAST", "ERROR"}, kinds))
	if len(l.Errors) > shownKinds {
		say(out, fmt.Sprintf("and %d rarer errors, which --json has\n", len(l.Errors)-shownKinds))
	}
	for _, one := range l.Latest {
		line, _, _ := strings.Cut(one.Error, "\n")
		latest = append(latest, []string{one.ID, localTime(one.FailedAt), plain.Cut(one.Key, 40), one.Reason, fmt.Sprint(one.Attempts), plain.Cut(line, 80)})
	}
	if len(latest) > 0 {
		_, _ = io.WriteString(out, plain.Table([]string{"ID", "FAILED", "KEY", "REASON", "ATTEMPTS", "ERROR"}, latest))
	}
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
	spell := func(text *string, binary []byte) string {
		if text == nil && binary != nil {
			return "base64:" + base64.StdEncoding.EncodeToString(binary)
		} else if text == nil {
			return "(none)"
		}
		return *text
	}
	for i, f := range slices.Concat(l.Properties, l.Headers) {
		kind := "Header "
		if i < len(l.Properties) {
			kind = "Property "
		}
		rows = append(rows, []string{kind + plain.Cut(f.Name, 60), spell(f.Value, f.ValueBase64)})
	}
	// The indent keeps a line of the message from posing as one of weir's.
	indented := func(text string) string { return "  " + strings.ReplaceAll(plain.Lines(text), "\n", "\n  ") }
	say(out, plain.Table(nil, rows)+"\nError\n"+indented(l.Error)+"\n\nBody\n"+indented(spell(l.Body, l.BodyBase64)))
}
