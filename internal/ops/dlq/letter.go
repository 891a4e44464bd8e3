// Package dlq lists, exports, replays and purges a group's dead letters, on any ops.DeadLetterStore.
package dlq

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/mask"
	"github.com/weir/weir/internal/base/plain"
)

// idLength is in hexadecimal digits.
const idLength = 12

// A Letter is a dead letter's story. Another program's has little of one.
type Letter struct {
	ID        string    `json:"id"` // of the letter; see identify
	Topic     string    `json:"topic"`
	Partition int32     `json:"partition"`
	Offset    int64     `json:"offset"`
	Key       string    `json:"key"`
	MessageID string    `json:"message_id"`
	Reason    string    `json:"reason"`
	Error     string    `json:"error"`
	Attempts  int       `json:"attempts"`
	Replays   int       `json:"replays"`
	FailedAt  time.Time `json:"failed_at"`

	ours          bool
	group         string
	renamed       string
	firstFailedAt time.Time
	movedAt       time.Time
	stamp         string
	stored        *broker.Message // valid while it is being read
}

// story are the headers that a replayed message does not keep.
var story = []string{
	broker.HeaderFormat, broker.HeaderReason, broker.HeaderError, broker.HeaderAttempts, broker.HeaderFailedAt, broker.HeaderGroup, broker.HeaderTopic,
	broker.HeaderPartition, broker.HeaderOffset, broker.HeaderTime, broker.HeaderID, broker.HeaderOrderKey, broker.HeaderReplays, broker.HeaderFirstFailedAt,
	broker.HeaderRenamed, broker.HeaderMovedAt,
}

func parse(m *broker.Message) Letter {
	l := Letter{Partition: -1, Offset: -1, Key: string(m.Key), MessageID: m.ID, Reason: "unknown", FailedAt: m.Time, stored: m}
	number := func(text []byte) int64 {
		n, _ := strconv.ParseInt(string(text), 10, 64) // zero for anything else
		return n
	}
	for _, h := range m.Headers {
		switch h.Name {
		case broker.HeaderFormat:
			l.ours = true
		case broker.HeaderReason:
			l.Reason = string(h.Value)
		case broker.HeaderError:
			l.Error = string(h.Value)
		case broker.HeaderAttempts:
			l.Attempts = int(number(h.Value))
		case broker.HeaderFailedAt:
			_ = l.FailedAt.UnmarshalText(h.Value) // zero if it is damaged
		case broker.HeaderFirstFailedAt:
			_ = l.firstFailedAt.UnmarshalText(h.Value)
		case broker.HeaderMovedAt:
			_ = l.movedAt.UnmarshalText(h.Value)
		case broker.HeaderGroup:
			l.group = string(h.Value)
		case broker.HeaderRenamed:
			l.renamed = string(h.Value)
		case broker.HeaderTopic:
			l.Topic = string(h.Value)
		case broker.HeaderPartition:
			l.Partition = int32(number(h.Value))
		case broker.HeaderOffset:
			l.Offset = number(h.Value)
		case broker.HeaderTime:
			l.stamp = string(h.Value)
		case broker.HeaderID:
			l.MessageID = string(h.Value)
		case broker.HeaderOrderKey:
			l.Key = string(h.Value)
		case broker.HeaderReplays:
			l.Replays = int(number(h.Value))
		}
	}
	if !l.ours {
		l.readSpring()
	}
	if l.FailedAt.Year() > 9999 { // which JSON cannot spell
		l.FailedAt = time.Time{}
	}
	if l.firstFailedAt.IsZero() {
		l.firstFailedAt = l.FailedAt
	}
	return l
}

// readSpring keeps a replay from taking other groups' letters out of a topic that Spring shares among them.
// After Spring's retry topics a header is there several times, and the first is the source's.
func (l *Letter) readSpring() {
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

// identify goes by what a letter holds, since a queue gives it no place that lasts.
func (l *Letter) identify() string {
	if l.ID == "" {
		sum := sha256.New()
		for _, part := range []string{l.Topic, l.MessageID, l.Key, l.FailedAt.UTC().Format(time.RFC3339Nano), strconv.FormatInt(l.stored.Offset, 10)} {
			sum.Write(append([]byte(part), 0))
		}
		sum.Write(l.stored.Value)
		l.ID = hex.EncodeToString(sum.Sum(nil))[:idLength]
	}
	return l.ID
}

// original is the message as it first came, and shares its bytes with the stored one.
func (l *Letter) original() broker.Message {
	m := *l.stored
	m.Topic, m.Partition, m.Offset, m.ID = l.Topic, l.Partition, l.Offset, l.MessageID
	m.Key, m.BrokerKey = []byte(l.Key), l.stored.Key
	if m.Headers = slices.DeleteFunc(slices.Clone(m.Headers), func(h broker.Header) bool { return slices.Contains(story, h.Name) }); l.ours {
		m.Time, _ = time.Parse(time.RFC3339Nano, l.stamp) // zero if it had none
	}
	return m
}

const maxPattern = 120

// patternOf is an error's first line, without the key and the numbers that set it apart from its like.
func patternOf(text, key string) string {
	line, _, _ := strings.Cut(text, "\n")
	own := mask.Status(line)
	line = plain.Cut(line[len(own):], 2*maxPattern)
	var b strings.Builder
	b.WriteString(own)
	inWord := func(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) || r == '-' || r == '_' }
	for line != "" && b.Len() < maxPattern {
		end := strings.IndexFunc(line, func(r rune) bool { return !inWord(r) })
		if end == 0 {
			end = strings.IndexFunc(line, inWord)
		}
		if end < 0 {
			end = len(line)
		}
		word := line[:end]
		if line = line[end:]; word == key && len(key) > 2 || strings.ContainsAny(word, "0123456789") && !strings.HasSuffix(b.String(), "SQLSTATE ") {
			word = "#"
		}
		b.WriteString(word)
	}
	return plain.Cut(b.String(), maxPattern)
}
