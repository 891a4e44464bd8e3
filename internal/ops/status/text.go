package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/base/spell"
)

// maxRows is how many rows of a table are shown to a person.
const maxRows = 12

func orUnknown[N int64 | float64](n *N, show func(N) string) string {
	if n == nil {
		return "unknown"
	}
	return show(*n)
}

// partsName returns what the broker divides a topic into.
func (s *Status) partsName() string {
	if s.Log {
		return "partitions"
	}
	return "shards"
}

// Text returns the Status for a terminal: the findings, the figures, and then the tables.
func (s *Status) Text() string {
	var b strings.Builder
	writeFindings(&b, s.Verdict, s.Summary, s.Findings)
	if s.note != "" {
		fmt.Fprintf(&b, "\n%s\n", plain.Text(s.note))
	}
	s.writeFigures(&b)
	s.writeTables(&b)
	if s.Outbox != nil {
		s.Outbox.write(&b)
	}
	for _, what := range s.Unknown {
		fmt.Fprintf(&b, "\nCannot read %s\n", plain.Text(what))
	}
	return b.String()
}

func writeFindings(b *strings.Builder, verdict Verdict, summary string, findings []Finding) {
	fmt.Fprintf(b, "%s: %s\n", strings.ToUpper(string(verdict)), plain.Text(summary))
	for i, f := range findings {
		if i > 0 {
			fmt.Fprintf(b, "Also: %s\n", plain.Text(f.Text))
		}
		fmt.Fprintf(b, "  %s\n", plain.Text(f.Advice))
	}
}

func (s *Status) writeFigures(b *strings.Builder) {
	var topics, remedies []string
	for _, t := range s.Topics {
		topics = append(topics, t.Topic)
	}
	backlog := plain.Count(s.Lag, "message")
	if s.Partial {
		backlog = "at least " + backlog
	}
	rows := [][]string{
		{"Group", s.Group + ", on " + strings.Join(topics, ", ")},
		{"Backlog", backlog},
		{"Arriving", orUnknown(s.Arrivals, plain.Rate)},
		{"Finishing", orUnknown(s.Completions, plain.Rate)},
		{"Time to drain", s.TimeToDrain},
		{"Dead letters", orUnknown(s.DeadLetters, humanize.Comma)},
	}
	if s.Filtered > 0 {
		rows = append(rows, []string{"Filtered", plain.Count(s.Filtered, "message") + " since the members started"})
	}
	if p := &s.Parked; p.Keys > 0 {
		rows = slices.Insert(rows, 2, []string{"Parked", plain.Count(p.Messages, "message") + " of the backlog, in " + plain.Count(p.Keys, "key")})
	}
	if due := s.Parked.NextDue; due != nil {
		rows = append(rows, []string{"Next retry", s.dueIn(*due) + ", at " + due.UTC().Format(time.RFC3339)})
	}
	if !s.Log {
		rows = append(rows, []string{"Unacknowledged", orUnknown(s.Unacknowledged, humanize.Comma)})
	}
	if s.WouldHelp.Members {
		remedies = append(remedies, "more members")
	}
	if s.WouldHelp.Concurrency {
		remedies = append(remedies, "more concurrency")
	}
	if s.WouldHelp.Partitions {
		remedies = append(remedies, "more "+s.partsName())
	}
	if len(remedies) > 0 {
		rows = append(rows, []string{"Would help", strings.Join(remedies, ", ")})
	} else if s.Verdict != Healthy && s.Verdict != Unknown {
		rows = append(rows, []string{"Would not help", "more members, concurrency or " + s.partsName()})
	}
	table(b, nil, rows)
}

func (s *Status) writeTables(b *strings.Builder) {
	offset := func(n int64) string {
		if n < 0 {
			return ""
		}
		return fmt.Sprint(n)
	}
	var stuck, hot, members, parts [][]string
	for _, m := range s.Stuck {
		if m.Parked && !m.isRunning() && len(s.Parked.TopKeys) > 0 {
			continue // the table of parked keys stands for it
		}
		if m.isRunning() && m.Error != "" {
			m.Error = "earlier: " + firstLine(m.Error)
		}
		stuck = append(stuck, []string{
			spell.Shorten(m.Key, 40), m.OwnTopic(), fmt.Sprint(m.Partition), offset(m.Offset), (time.Duration(m.Seconds) * time.Second).String(),
			string(m.State), fmt.Sprint(m.Attempt), humanize.Comma(int64(m.Behind)), plain.Cut(firstLine(m.Error), 60),
		})
	}
	for _, h := range s.HotKeys {
		hot = append(hot, []string{spell.Shorten(h.Key, 40), s.Merged.Label(h.Topic, ""), fmt.Sprint(h.Partition), humanize.Comma(int64(h.Waiting))})
	}
	for _, m := range s.Members {
		row := []string{m.ID, string(m.Status), m.Role, m.Host, fmt.Sprint(m.Claims), "", "", "", ""}
		if m.Heartbeat != nil {
			copy(row[5:], []string{fmt.Sprint(m.Weight), fmt.Sprintf("%.2f", m.Load), plain.Rate(m.Rate), fmt.Sprintf("%.1fs ago", *m.Heartbeat)})
		}
		members = append(members, row)
	}
	byLag := slices.Clone(s.Partitions)
	if len(byLag) > maxRows {
		slices.SortStableFunc(byLag, func(a, b Partition) int { return cmp.Compare(b.Lag, a.Lag) })
	}
	for _, p := range byLag {
		parts = append(parts, []string{p.Topic, fmt.Sprint(p.Partition), humanize.Comma(p.Lag), offset(p.Position), offset(p.End), p.Owner})
	}
	table(b, []string{"STUCK KEY", "TOPIC", "PARTITION", "OFFSET", "FOR", "STATE", "ATTEMPT", "BEHIND IT", "ERROR"}, stuck)
	s.writeParked(b)
	s.writeLongJobs(b)
	s.writeVersions(b)
	table(b, []string{"HOTTEST KEY", "TOPIC", "PARTITION", "WAITING"}, hot)
	table(b, []string{"MEMBER", "STATUS", "ROLE", "HOST", "CLAIMS", "WEIGHT", "LOAD", "RATE", "HEARTBEAT"}, members)
	table(b, []string{"TOPIC", "PARTITION", "BACKLOG", "POSITION", "END", "OWNER"}, parts)
}

func (s *Status) writeLongJobs(b *strings.Builder) {
	var rows [][]string
	for _, m := range s.LongJobs {
		rows = append(rows, []string{
			spell.Shorten(m.Key, 40), m.OwnTopic(), fmt.Sprint(m.Partition), (time.Duration(m.Seconds) * time.Second).String(), humanize.Comma(int64(m.Behind)), m.Member,
		})
	}
	table(b, []string{"LONG JOB", "TOPIC", "PARTITION", "FOR", "BEHIND IT", "MEMBER"}, rows)
}

// writeVersions compares the versions, if there are several.
func (s *Status) writeVersions(b *strings.Builder) {
	if len(s.Versions) < 2 {
		return
	}
	var rows [][]string
	for _, v := range s.Versions {
		rows = append(rows, []string{
			cmp.Or(v.Version, "(none)"), fmt.Sprint(v.Members), humanize.Comma(v.Calls.Calls), humanize.Comma(v.Failures), humanize.Comma(v.DeadLetters),
		})
	}
	table(b, []string{"VERSION", "MEMBERS", "RECENT CALLS", "FAILED", "DEAD LETTERS"}, rows)
}

func (s *Status) writeParked(b *strings.Builder) {
	var keys, tenants [][]string
	for _, k := range s.Parked.TopKeys {
		due := ""
		if k.Due != nil {
			due = s.dueIn(*k.Due)
		}
		keys = append(keys, []string{
			spell.Shorten(k.Key, 40), s.Merged.Label(k.Topic, k.MessageTopic), fmt.Sprint(k.Partition), (time.Duration(k.Seconds) * time.Second).String(),
			string(k.State), fmt.Sprint(k.Attempt), humanize.Comma(k.Messages), due, plain.Cut(firstLine(k.Error), 60),
		})
	}
	for _, t := range s.Parked.Tenants {
		tenants = append(tenants, []string{spell.Shorten(t.Tenant, 40), humanize.Comma(int64(t.Keys)), humanize.Comma(int64(t.FailingKeys)), humanize.Comma(t.Messages)})
	}
	table(b, []string{"PARKED KEY", "TOPIC", "PARTITION", "FOR", "STATE", "ATTEMPT", "MESSAGES", "DUE", "ERROR"}, keys)
	table(b, []string{"TENANT", "PARKED KEYS", "FAILING", "MESSAGES"}, tenants)
}

// table writes up to maxRows rows, or nothing if there are none.
func table(b *strings.Builder, head []string, rows [][]string) {
	if len(rows) == 0 {
		return
	}
	b.WriteString("\n" + plain.Table(head, rows[:min(len(rows), maxRows)]))
	if len(rows) > maxRows {
		fmt.Fprintf(b, "and %d more; add --json to see them all\n", len(rows)-maxRows)
	}
}
