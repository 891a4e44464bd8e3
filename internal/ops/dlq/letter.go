package dlq

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/errtext"
	"github.com/weir/weir/internal/base/spell"
)

// idLength is the length of a letter's id, in hexadecimal digits.
const idLength = 12

// A Letter describes a dead letter: where its message came from, and why it failed.
// One that another program stored has only some of these fields.
//
// In a Listing or a Detail, Key and MessageID are as package spell writes them. During a scan they are the bytes.
type Letter struct {
	ID        string    `json:"id"` // of the letter; see ensureID
	Topic     string    `json:"topic"`
	Partition int32     `json:"partition"`
	Offset    int64     `json:"offset"`
	Key       string    `json:"key"`
	MessageID string    `json:"message_id"`
	Reason    string    `json:"reason"`
	Error     string    `json:"error"`
	ErrorLine string    `json:"error_line"`  // the line that names Error
	Version   string    `json:"app_version"` // of the member that stored it
	Attempts  int       `json:"attempts"`
	Replays   int       `json:"replays"`
	FailedAt  time.Time `json:"failed_at"`

	fromWeir      bool   // weir stored it, and not the broker or another program
	storedKey     string // Key, before it is decoded
	hasOrderKey   bool   // Key is from --key, and is not the broker's
	group         string
	replayID      string // of the last replay that sent its message
	renames       string // the --rename of the member that stored it
	firstFailedAt time.Time
	movedAt       time.Time       // when weir first had to put it back at the end of its queue
	timeHeader    string          // the original message's time
	stored        *broker.Message // valid only during the scan's callback
}

// deadLetterHeaders are the headers that weir adds to a dead letter. They are not part of the original message.
var deadLetterHeaders = []string{
	broker.HeaderFormat, broker.HeaderReason, broker.HeaderError, broker.HeaderAttempts, broker.HeaderFailedAt, broker.HeaderGroup, broker.HeaderTopic,
	broker.HeaderPartition, broker.HeaderOffset, broker.HeaderTime, broker.HeaderID, broker.HeaderOrderKey, broker.HeaderReplays, broker.HeaderFirstFailedAt,
	broker.HeaderRenamed, broker.HeaderMovedAt, broker.HeaderAppVersion, broker.HeaderReplayID,
}

// parseLetter reads a dead letter's headers. A damaged header leaves its field at zero.
func parseLetter(m *broker.Message) Letter {
	l := Letter{Partition: -1, Offset: -1, Key: string(m.Key), MessageID: m.ID, Reason: "unknown", FailedAt: m.Time, stored: m}
	number := func(text []byte) int64 {
		n, _ := strconv.ParseInt(string(text), 10, 64)
		return n
	}
	for _, h := range m.Headers {
		switch h.Name {
		case broker.HeaderFormat:
			l.fromWeir = true
		case broker.HeaderReason:
			l.Reason = string(h.Value)
		case broker.HeaderError:
			l.Error = string(h.Value)
		case broker.HeaderAttempts:
			l.Attempts = int(number(h.Value))
		case broker.HeaderFailedAt:
			_ = l.FailedAt.UnmarshalText(h.Value)
		case broker.HeaderFirstFailedAt:
			_ = l.firstFailedAt.UnmarshalText(h.Value)
		case broker.HeaderMovedAt:
			_ = l.movedAt.UnmarshalText(h.Value)
		case broker.HeaderGroup:
			l.group = string(h.Value)
		case broker.HeaderAppVersion:
			l.Version = string(h.Value)
		case broker.HeaderReplayID:
			l.replayID = string(h.Value)
		case broker.HeaderRenamed:
			l.renames = string(h.Value)
		case broker.HeaderTopic:
			l.Topic = string(h.Value)
		case broker.HeaderPartition:
			l.Partition = int32(number(h.Value))
		case broker.HeaderOffset:
			l.Offset = number(h.Value)
		case broker.HeaderTime:
			l.timeHeader = string(h.Value)
		case broker.HeaderID:
			l.MessageID = string(h.Value)
		case broker.HeaderOrderKey:
			l.Key = string(h.Value)
			l.hasOrderKey = true
		case broker.HeaderReplays:
			l.Replays = int(number(h.Value))
		}
	}
	l.storedKey = l.Key
	if !l.fromWeir {
		l.readSpringHeaders()
	}
	if l.FailedAt.Year() > 9999 { // JSON cannot encode such a time.
		l.FailedAt = time.Time{}
	}
	if l.firstFailedAt.IsZero() {
		l.firstFailedAt = l.FailedAt
	}
	return l
}

// readSpringHeaders reads the headers of a dead letter of Spring Kafka's. Spring shares one topic among groups, so without
// them a replay would take other groups' letters. After Spring's retry topics a header is there several times, and the
// first is about the source.
func (l *Letter) readSpringHeaders() {
	for _, h := range l.stored.Headers {
		switch h.Name {
		case "kafka_dlt-original-topic":
			l.Topic = cmp.Or(l.Topic, string(h.Value))
		case "kafka_dlt-original-consumer-group":
			l.group = cmp.Or(l.group, string(h.Value))
		case "kafka_dlt-exception-message":
			l.Error = string(h.Value)
		}
	}
}

// IsOfGroup reports whether a dead letter on a log is a group's, by the rule that List and Replay follow.
func IsOfGroup(m *broker.Message, group string) bool {
	letter := parseLetter(m)
	return letter.isOfGroup(group)
}

// isOfGroup reports whether the letter names the group, or names none.
func (l *Letter) isOfGroup(group string) bool {
	// Spring consumes its retry topics in groups that are named GROUP-retry...
	fromSpringRetry := !l.fromWeir && strings.HasPrefix(l.group, group+"-retry")
	return l.group == "" || l.group == group || fromSpringRetry
}

// ensureID computes the letter's id on first use, and returns it.
// The id is a hash of the content, because a letter in a queue has no lasting position.
func (l *Letter) ensureID() string {
	if l.ID == "" {
		sum := sha256.New()
		for _, part := range []string{l.Topic, l.MessageID, l.storedKey, l.FailedAt.UTC().Format(time.RFC3339Nano), strconv.FormatInt(l.stored.Offset, 10)} {
			sum.Write(append([]byte(part), 0))
		}
		sum.Write(l.stored.Value)
		l.ID = hex.EncodeToString(sum.Sum(nil))[:idLength]
	}
	return l.ID
}

// shown returns a copy of the letter for people, which can be kept after the scan.
func (l *Letter) shown() Letter {
	l.ensureID()
	shown := *l
	shown.Key = spell.Field(l.Key)
	shown.MessageID = spell.Field(l.MessageID)
	shown.ErrorLine = errtext.Line(l.Error)
	shown.stored = nil
	return shown
}

// listed is shown for a Listing, where a long key is shortened.
func (l *Letter) listed() Letter {
	listed := l.shown()
	listed.Key = spell.Short(l.Key, maxListedKeyLength)
	return listed
}

// original returns the message as it was before it failed. It shares its bytes with the stored one.
func (l *Letter) original() broker.Message {
	m := *l.stored
	m.Topic = l.Topic
	m.Partition = l.Partition
	m.Offset = l.Offset
	m.ID = l.MessageID
	m.Key = []byte(l.storedKey)
	m.BrokerKey = l.stored.Key
	m.Headers = slices.DeleteFunc(slices.Clone(m.Headers), func(h broker.Header) bool { return slices.Contains(deadLetterHeaders, h.Name) })
	if l.fromWeir {
		m.Time, _ = time.Parse(time.RFC3339Nano, l.timeHeader) // zero if it had none
	}
	return m
}
