package status

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/outbox"
	"github.com/weir/weir/sqldb"
)

// The causes that are about an outbox.
const (
	CauseNoRelay       Cause = "no-relay"
	CauseRelayWaits    Cause = "relay-waits"
	CauseOutboxHeld    Cause = "outbox-held"
	CauseOutboxBacklog Cause = "outbox-backlog"
)

// lateEvent is the age from which an event that is not held shows the relay to be behind.
const lateEvent = 30 * time.Second

// An Outbox is the table weir_outbox at one moment.
type Outbox struct {
	Database   string    `json:"database"`
	Backlog    int64     `json:"backlog"`
	Age        float64   `json:"age_seconds"`
	HeldEvents int64     `json:"held_events"`
	HeldKeys   int64     `json:"held_keys"`
	Held       []HeldKey `json:"held"`
	Relay      string    `json:"relay"` // empty if none is alive
	RelayError string    `json:"relay_error"`
}

// A HeldKey is a key of an outbox whose first event is refused.
type HeldKey struct {
	Key      string  `json:"key"`
	Topic    string  `json:"topic"`
	Seq      int64   `json:"seq"`
	Error    string  `json:"error"`
	Attempts int64   `json:"attempts"`
	For      float64 `json:"held_seconds"`
	DueIn    float64 `json:"due_in_seconds"`
}

// An OutboxStatus is the status of an outbox with no group. Its fields mean what those of a Status do.
type OutboxStatus struct {
	Format   int       `json:"format"`
	At       time.Time `json:"at"`
	Verdict  Verdict   `json:"verdict"`
	Cause    Cause     `json:"cause"`
	Summary  string    `json:"summary"`
	Findings []Finding `json:"findings"`
	Outbox   Outbox    `json:"outbox"`
}

// LookAtOutbox reads and judges the outbox in db. name is that database's, with no login.
func LookAtOutbox(ctx context.Context, db sqldb.Database, name string) (OutboxStatus, error) {
	state, err := outbox.Inspect(ctx, db)
	if err != nil {
		return OutboxStatus{}, fmt.Errorf("the outbox in %s: %w", name, err)
	}
	return judgeOutbox(&state, name), nil
}

func judgeOutbox(state *outbox.State, name string) OutboxStatus {
	s := OutboxStatus{
		Format: 1, At: state.At, Verdict: Healthy, Findings: []Finding{},
		Summary: "the relay is publishing, and the outbox has " + plain.Count(state.Backlog, "event"),
		Outbox: Outbox{
			Database: name, Backlog: state.Backlog, Age: state.Age.Seconds(), HeldEvents: state.HeldEvents, HeldKeys: state.HeldKeys,
			Held: []HeldKey{}, Relay: state.Relay, RelayError: state.RelayError,
		},
	}
	for _, k := range state.Held {
		s.Outbox.Held = append(s.Outbox.Held, HeldKey{Key: k.Key, Topic: k.Topic, Seq: k.Seq, Error: k.Error, Attempts: k.Attempts, For: k.For.Seconds(), DueIn: k.DueIn.Seconds()})
	}

	add := func(verdict Verdict, cause Cause, text, advice string) {
		s.Findings = append(s.Findings, Finding{Verdict: verdict, Cause: cause, Text: text, Advice: advice})
	}
	switch {
	case state.Relay == "":
		add(Stuck, CauseNoRelay, "no relay is alive, and the outbox has "+plain.Count(state.Backlog, "event"),
			"Start weir relay, or give --outbox to weir run. No event is lost.")
	case state.RelayError != "":
		add(Outage, CauseRelayWaits, fmt.Sprintf("the relay %s is %s", state.Relay, state.RelayError), "It goes on by itself once that answers. No event is lost.")
	}
	if len(state.Held) > 0 {
		first := state.Held[0]
		add(Degraded, CauseOutboxHeld, fmt.Sprintf("the outbox holds %s, first at seq %d: %s", plain.Count(state.HeldKeys, "key"), first.Seq, first.Error),
			"Mend the cause, or UPDATE or DELETE the row of weir_outbox with that seq. The relay tries again within a minute.")
	}
	if state.Relay != "" && state.RelayError == "" && state.FlowingAge >= lateEvent {
		add(FallingBehind, CauseOutboxBacklog, "an event of the outbox has waited for "+plain.Span(state.FlowingAge),
			"If that does not fall, look at the load of the database and the broker, and for one key with most of the events.")
	}
	if len(s.Findings) > 0 {
		first := s.Findings[0]
		s.Verdict, s.Cause, s.Summary = first.Verdict, first.Cause, first.Text
	}
	return s
}

// AddOutbox adds what LookAtOutbox has returned. The gravest finding of the group and the outbox then gives the verdict.
func (s *Status) AddOutbox(o OutboxStatus, err error) {
	if err != nil {
		s.Unknown = append(s.Unknown, err.Error())
		o.Findings = []Finding{{Verdict: Unknown, Cause: CauseUnreadable, Text: "the outbox cannot be read", Advice: "Check --outbox, and that its database is up."}}
	} else {
		s.Outbox = &o.Outbox
	}
	s.Findings = append(slices.Clip(s.Findings), o.Findings...)
	s.takeGravest()
}

// Text returns the OutboxStatus for a terminal.
func (s *OutboxStatus) Text() string {
	var b strings.Builder
	writeFindings(&b, s.Verdict, s.Summary, s.Findings)
	s.Outbox.write(&b)
	return b.String()
}

func (o *Outbox) write(b *strings.Builder) {
	span := func(seconds float64) string { return plain.Span(time.Duration(seconds * float64(time.Second))) }
	backlog := plain.Count(o.Backlog, "event")
	if o.Backlog > 0 {
		backlog += ", the oldest for " + span(o.Age)
	}
	rows := [][]string{{"Outbox", o.Database}, {"Relay", cmp.Or(o.Relay, "none")}, {"Waiting", backlog}}
	if o.HeldKeys > 0 {
		rows = append(rows, []string{"Held", plain.Count(o.HeldEvents, "event") + " of those, in " + plain.Count(o.HeldKeys, "key")})
	}
	b.WriteString("\n" + plain.Table(nil, rows))
	if len(o.Held) == 0 {
		return
	}
	rows = nil
	for _, k := range o.Held {
		rows = append(rows, []string{k.Key, k.Topic, fmt.Sprint(k.Seq), span(k.For), fmt.Sprint(k.Attempts), k.Error})
	}
	b.WriteString("\n" + plain.Table([]string{"HELD KEY", "TOPIC", "SEQ", "FOR", "ATTEMPTS", "ERROR"}, rows))
	if more := o.HeldKeys - int64(len(o.Held)); more > 0 {
		fmt.Fprintf(b, "The table weir_outbox_held has %s more.\n", plain.Count(more, "key"))
	}
}
