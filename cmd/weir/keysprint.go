package main

import (
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/ops/dlq"
	"github.com/weir/weir/internal/ops/keys"
)

// maxPreviewedBody is the most characters of a body that the preview of a repair prints.
const maxPreviewedBody = 2000

func printSentences(out io.Writer, sentences []string) {
	for _, sentence := range sentences {
		printLine(out, plain.Text(sentence))
	}
}

// nextAttempt says when a key's first message is next tried, or for how long the attempt has run that is running.
func nextAttempt(k *keys.Key) string {
	switch {
	case k.Started != nil:
		return "running for " + plain.Span(max(0, time.Since(*k.Started)))
	case k.Due == nil:
		return ""
	case time.Until(*k.Due) < time.Second:
		return "now"
	}
	return "in " + plain.Span(time.Until(*k.Due))
}

// noKeyFound says that a search has found nothing. others is how many keys wait that do not match it.
func noKeyFound(others int64) string {
	switch others {
	case 0:
		return "No waiting key was found."
	case 1:
		return "1 other key waits, and it does not match. weir keys list with no filter shows it."
	}
	return humanize.Comma(others) + " other keys wait, and none matches. weir keys list with no filter shows them."
}

// whereKept says how many keys of a listing are parked.
func whereKept(l *keys.Listing) string {
	switch l.Parked {
	case l.Count:
		return "parked at the broker"
	case 0:
		return "not parked"
	}
	return plain.Count(l.Parked, "key") + " parked and the rest in memory"
}

func printKeys(out io.Writer, l *keys.Listing) {
	defer printSentences(out, slices.Concat(l.Orphaned, l.Partial))
	if l.Count == 0 {
		printLine(out, noKeyFound(l.Others))
		return
	}
	heading := fmt.Sprintf("%s with %s, %s", plain.Count(l.Count, "waiting key"), plain.Count(l.Messages, "message"), whereKept(l))
	if len(l.Partial) > 0 || len(l.Unreadable) > 0 {
		heading = "At least " + heading
	}
	printLine(out, heading)

	var groups [][]string
	for _, group := range l.Errors[:min(len(l.Errors), maxErrorsShown)] {
		groups = append(groups, []string{humanize.Comma(group.Keys), humanize.Comma(group.Messages), string(group.State), group.Pattern})
	}
	printLine(out, "\n"+plain.Table([]string{"KEYS", "MESSAGES", "STATE", "ERROR"}, groups))
	if len(l.Errors) > maxErrorsShown {
		printLine(out, fmt.Sprintf("and %d rarer errors, which --json has\n", len(l.Errors)-maxErrorsShown))
	}
	_, _ = io.WriteString(out, keyTable(l.Keys))
	if rest := l.Count - int64(len(l.Keys)); rest > 0 {
		printLine(out, fmt.Sprintf("and %s, which weir keys list --limit %d shows", plain.Count(rest, "more key"), l.Count+l.Others))
	}
}

// keyTable returns a table of keys, with their tenants if any has one.
func keyTable(listed []keys.Key) string {
	head := []string{"KEY", "TOPIC", "PARTITION", "STATE", "SINCE", "MESSAGES", "ATTEMPTS USED", "NEXT", "ERROR"}
	hasTenants := slices.ContainsFunc(listed, func(k keys.Key) bool { return k.Tenant != "" })
	if hasTenants {
		head = slices.Insert(head, 1, "TENANT")
	}
	var rows [][]string
	for _, k := range listed {
		row := []string{
			plain.Word(k.Key), k.ShownTopic(), fmt.Sprint(k.Partition), string(k.State), localTime(k.Since),
			humanize.Comma(k.Messages), fmt.Sprint(k.Attempts), nextAttempt(&k), plain.Cut(k.ErrorLine, 80),
		}
		if hasTenants {
			row = slices.Insert(row, 1, k.Tenant)
		}
		rows = append(rows, row)
	}
	return plain.Table(head, rows)
}

func printKey(out io.Writer, d *keys.Detail) {
	kept := "parked at the broker"
	if !d.Parked {
		kept = "in the memory of member " + d.Member
	}
	if d.Replay {
		kept = "replayed, and " + kept
	}
	rows := [][]string{{"Key", plain.Word(d.Key.Key)}, {"On", fmt.Sprintf("%s, partition %d", d.ShownTopic(), d.Partition)}}
	if d.Tenant != "" {
		rows = append(rows, []string{"Tenant", d.Tenant})
	}
	rows = append(rows, [][]string{
		{"State", string(d.State) + ". " + d.Why}, {"Since", withZone(d.Since.Local())},
		{"Messages", humanize.Comma(d.Messages) + ", " + kept}, {"Attempts used", fmt.Sprint(d.Attempts)},
	}...)
	if d.Started != nil {
		rows = append(rows, []string{"This attempt", nextAttempt(&d.Key)})
	}
	if d.Due != nil {
		rows = append(rows, []string{"Next attempt", nextAttempt(&d.Key) + ", at " + withZone(d.Due.Local())})
	}
	_, _ = io.WriteString(out, plain.Table(nil, append(rows, []string{"Ref", d.Ref})))
	if d.Error != "" {
		printLine(out, "\nError\n"+indented(d.Error))
	}
	for i := range d.First {
		printWaitingMessage(out, d, i)
	}
	if d.Gap != "" {
		printLine(out, fmt.Sprintf("\nMessage %d\n%s", len(d.First)+1, indented(d.Gap)))
	}
}

func printWaitingMessage(out io.Writer, d *keys.Detail, i int) {
	m := &d.First[i]
	heading := fmt.Sprint("\nMessage ", i+1)
	if m.Offset >= 0 {
		heading += fmt.Sprint(", offset ", m.Offset)
	}
	if m.Topic != "" && (m.Topic != d.Topic || d.MessageTopic != "") {
		heading += " of topic " + plain.Name(m.Topic)
	}
	if m.ID != "" {
		heading += ", id " + plain.Name(m.ID)
	}
	printLine(out, heading)
	if !d.Parked {
		printLine(out, "  Its body can be shown once the key is parked.")
		return
	}
	var rows [][]string
	if m.Time != nil {
		rows = append(rows, []string{"Time", withZone(m.Time.Local())})
	}
	rows = append(rows, fieldRows(m.Properties, m.Headers)...)
	_, _ = io.WriteString(out, plain.Table(nil, rows))
	printLine(out, contentText(&m.Content))
	if o := d.Original; i == 0 && o != nil {
		printLine(out, "Its original body, from before the correction\n"+contentText(&o.Content))
	}
}

func printPreviewedBody(out io.Writer, heading, body string) {
	printLine(out, "\n"+heading+"\n"+indented(plain.Cut(body, maxPreviewedBody)))
}

func printCorrectedBody(out io.Writer, body []byte) {
	printPreviewedBody(out, "Corrected body", printable(dlq.TextOrBinary(body)))
}

// printRepairPreview prints a preview, with the corrected body unless that is nil.
func printRepairPreview(out io.Writer, p *keys.Preview, corrected []byte) {
	if p.Detail == nil {
		printKeys(out, &p.Listing)
	} else {
		shown := *p.Detail
		shown.First = nil
		shown.Original = nil // it may be long, and weir keys show has it
		for _, m := range p.Detail.First {
			if m.Body != nil || m.BodyBase64 != nil {
				m.Body = new(plain.Cut(printable(m.Body, m.BodyBase64), maxPreviewedBody))
			}
			shown.First = append(shown.First, m)
		}
		printKey(out, &shown)
	}
	if corrected != nil {
		printCorrectedBody(out, corrected)
	}
	if len(p.Consequences) > 0 {
		printLine(out, "")
		printSentences(out, p.Consequences)
	}
}
