package dashboard

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/weir/weir/internal/base/mask"
	"github.com/weir/weir/internal/ops/status"
)

// An error may repeat a message's body or headers in any encoding, so the read-only token gets no error's text.
// This file copies only what that token may see, so that a new field or finding of a Status stays hidden.

// causesWithoutErrors are the findings whose text is made of names and figures alone.
var causesWithoutErrors = []status.Cause{
	status.CauseNoMembers, status.CausePaused, status.CauseHotKey, status.CauseConcurrency, status.CauseRateLimit,
	status.CauseSilent, status.CauseMissed, status.CauseDeadLetters, status.CauseCanaryRollback, status.CauseLongJobs,
}

// headlines take the place of the text of other findings. Each cause is in one of the two lists.
var headlines = map[status.Cause]string{
	status.CauseStuckKey:       "a key is stuck",
	status.CauseFailingKey:     "some keys keep failing",
	status.CauseFailingTenant:  "a tenant's keys keep failing",
	status.CauseOutage:         "the handler fails everything",
	status.CauseGhost:          "a member fails while the others succeed",
	status.CauseFailureRate:    "the handler fails many of its calls",
	status.CauseDeadLetterRate: "many messages become dead letters",
	status.CauseUnreadable:     "a part of the group cannot be read",
	status.CauseNoReply:        "the workers never reply",
	status.CauseNotReady:       "a member cannot consume",
	status.CauseNoCommits:      "the consumers finish nothing on a part of the backlog",
	status.CauseNoOwner:        "no member has a part of the backlog",
	status.CauseStalled:        "a part of the backlog stands still",
	status.CauseUndecided:      "nothing has moved yet on a part of the backlog",
	status.CauseOrder:          "messages wait, since they run one at a time",
	status.CauseOverload:       "a member or the handler is overloaded",
	status.CauseBacklog:        "there is a backlog",
	status.CauseUnhealthy:      "a member's health check fails",
	status.CauseTimeouts:       "jobs outlast the timeout",
	status.CauseUnseen:         "weir cannot see what some consumers do",
	status.CauseThrottled:      "the handler asks for a lower rate",
	status.CauseGroupRate:      "the group's rate is limited",
	status.CausePostponedKey:   "the handler has put off some keys",
	status.CauseDamagedKey:     "a parked message cannot be read",
	status.CauseParkingLog:     "a parking log cannot be read or written",
	status.CauseNoParking:      "a member parks no keys",
	status.CauseParked:         "a part of the backlog is parked",
	status.CauseOrphaned:       "messages are parked for partitions that no longer exist",
	status.CauseNoTenant:       "no message on a member has had a tenant",
	status.CauseRouteDown:      "a route is down",
	status.CauseRouteWhen:      "a route's when fails on every message",
	status.CauseScheduled:      "jobs are scheduled for later",
	status.CauseRegistry:       "messages wait for the schema registry",
	status.CauseUndecodable:    "messages cannot be decoded",
	status.CauseFilterError:    "the filter fails",
	status.CauseNoMatch:        "the filter matches no message",
	status.CauseNoRelay:        "no relay runs for the outbox",
	status.CauseRelayWaits:     "the outbox's relay waits",
	status.CauseOutboxHeld:     "a refused event holds its key in the outbox",
	status.CauseOutboxBacklog:  "the outbox has a backlog",
}

// readOnlyUpdate returns the part of an update that the read-only token may see.
func readOnlyUpdate(full *update) update {
	u := update{
		Group: full.Group, Age: full.Age, StaleAfter: full.StaleAfter, Mode: full.Mode,
		Frames: full.Frames, Events: full.Events, Dead: full.Dead, ReadOnly: true,
	}
	if full.Error != "" {
		u.Error = "the admin token shows the error"
	}
	if full.Status != nil {
		u.Status = readOnlyStatus(full.Status)
	}
	return u
}

func readOnlyStatus(full *status.Status) *status.Status {
	s := &status.Status{
		Format: full.Format, Group: full.Group, Broker: full.Broker, At: full.At, Log: full.Log, Partial: full.Partial,
		Verdict: full.Verdict, Cause: full.Cause, Findings: []status.Finding{}, Unknown: []string{},
		Lag: full.Lag, DeadLetters: full.DeadLetters, Arrivals: full.Arrivals, Completions: full.Completions, SecondsToDrain: full.SecondsToDrain,
		Parked:  status.Parked{Keys: full.Parked.Keys, Messages: full.Parked.Messages, WaitingKeys: full.Parked.WaitingKeys},
		Members: full.Members, HotKeys: full.HotKeys, Topics: full.Topics, Partitions: full.Partitions,
		Stuck: readOnlyMessages(full.Stuck), MoreStuck: full.MoreStuck, LongJobs: readOnlyMessages(full.LongJobs),
		Versions: full.Versions, TimeToDrain: full.TimeToDrain,
	}
	for _, f := range full.Findings {
		s.Findings = append(s.Findings, status.Finding{Verdict: f.Verdict, Cause: f.Cause, Text: readOnlyText(f)})
	}
	s.Summary = full.Summary // without a finding, it is weir's own sentence
	if len(s.Findings) > 0 {
		s.Summary = s.Findings[0].Text
	}
	return s
}

func readOnlyMessages(full []status.Message) []status.Message {
	messages := make([]status.Message, len(full))
	for i, m := range full {
		messages[i] = status.Message{
			Topic: m.Topic, MessageTopic: m.MessageTopic, Partition: m.Partition, Offset: m.Offset, Key: m.Key, Member: m.Member,
			State: m.State, Seconds: m.Seconds, Attempt: m.Attempt, Behind: m.Behind, Error: mask.Status(m.Error),
		}
	}
	return messages
}

func readOnlyText(f status.Finding) string {
	if slices.Contains(causesWithoutErrors, f.Cause) {
		return f.Text
	}
	return cmp.Or(f.WithoutError, headlines[f.Cause], fmt.Sprintf("there is a finding of the kind %q", f.Cause))
}
