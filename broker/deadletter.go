package broker

// DeadLettersOf returns where a group's dead letters of a topic go. given is the user's choice, which may have
// placeholders, or is empty for the default.
func (t Traits) DeadLettersOf(topic, group, given string) string {
	if given == "" {
		return t.DeadLetterName(topic, group)
	}
	return t.Canonical(Scope{Topic: topic, Group: group}.Fill(given))
}

// DeadLetterName returns the default destination of a group's dead letters of a topic.
func (t Traits) DeadLetterName(topic, group string) string {
	if t.DeadLetterStem != nil {
		topic = t.DeadLetterStem(topic)
	}
	if t.Log {
		return t.Join(topic, group, "dlq")
	}
	return t.Join(topic, "dlq")
}

// The headers that say where a dead letter came from and why it failed. docs/reference/formats.md describes them.
const (
	HeaderFormat    = "weir-format"
	HeaderReason    = "weir-reason"
	HeaderError     = "weir-error"
	HeaderAttempts  = "weir-attempts"
	HeaderFailedAt  = "weir-failed-at"
	HeaderGroup     = "weir-group"
	HeaderTopic     = "weir-topic"
	HeaderPartition = "weir-partition"
	HeaderOffset    = "weir-offset"
	HeaderTime      = "weir-time"
	HeaderID        = "weir-id"
	HeaderOrderKey  = "weir-order-key"
	HeaderRenamed   = "weir-renamed"

	HeaderAppVersion = "weir-app-version"
)

// SkippedError begins the stored HeaderError of a message that weir skip has made a dead letter.
const SkippedError = "skipped by command"

// The headers that a replayed message gains, and keeps if it fails again.
const (
	HeaderReplays       = "weir-replays"
	HeaderFirstFailedAt = "weir-first-failed-at"
	HeaderReplayID      = "weir-replay-id"
)

// HeaderRetry is on a replayed message while it is in a retry topic.
const HeaderRetry = "weir-retry"

// HeaderEdited is on a message whose body an operator has corrected.
const HeaderEdited = "weir-edited"

// HeaderMovedAt is on a dead letter that a reading has moved to the end of its queue, and says when that first
// happened. Of letters that failed at the same time, those that have it came first, in its order.
const HeaderMovedAt = "weir-moved-at"
