package keys

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/base/spell"
	"github.com/weir/weir/internal/ops/dlq"
	"github.com/weir/weir/internal/parking"
)

const (
	// maxShownBytes is about the most that the messages of a Detail take. The first is read whatever its size.
	maxShownBytes = 16 << 20

	// maxChoices is how many keys of one name an error lists.
	maxChoices = 20
)

// ErrNotWaiting is wrapped by the error for a key that is not found.
var ErrNotWaiting = errors.New("it is not parked, and no member reports it as stuck")

// A Detail is a key together with its first messages.
type Detail struct {
	Key

	// Why explains its State.
	Why string `json:"why"`

	// First has its first unfinished messages, in order. Of a key that is not parked it has only
	// the place and the id of one, since members report no bodies.
	First []Message `json:"first"`

	// Original is the first message as it was before its body was corrected. It is set only for a parked key that is Edited.
	Original *Message `json:"original,omitempty"`

	// Gap, if set, says why the message after those in First cannot be read.
	Gap string `json:"gap,omitempty"`
}

// A Message is a message that waits. Bytes that are not UTF-8 are in the fields named Base64.
type Message struct {
	ID         string      `json:"id"`
	Topic      string      `json:"topic,omitempty"`
	Offset     int64       `json:"offset"` // -1 on a queue
	Time       *time.Time  `json:"time"`
	Headers    []dlq.Field `json:"headers"`
	Properties []dlq.Field `json:"properties"`

	// Content is empty for a message that is not parked.
	dlq.Content

	stored *broker.Message
}

func messageOf(ctx context.Context, viewer *dlq.Viewer, m *broker.Message) Message {
	shown := Message{ID: spell.Field(m.ID), Topic: m.Topic, Offset: m.Offset, Headers: dlq.FieldsOf(m.Headers), Properties: dlq.FieldsOf(m.Properties), Content: viewer.Content(ctx, m), stored: m}
	if !m.Time.IsZero() && m.Time.Year() <= 9999 { // JSON cannot encode a later time.
		shown.Time = &m.Time
	}
	return shown
}

// A match is a key that a scan has found, with the index that its messages can be read by.
type match struct {
	Key
	index *parking.Index
}

// Show returns the one key that matches f, with up to limit of its messages.
func (c *Client) Show(ctx context.Context, f Filter, limit int) (Detail, error) {
	found, err := c.findOne(ctx, f)
	if err != nil {
		return Detail{}, err
	}
	d := Detail{Key: found.Key, Why: found.why(), First: []Message{}}
	viewer := &dlq.Viewer{Decoder: c.monitor.Decoder}
	if !d.Parked {
		first := messageOf(ctx, viewer, &broker.Message{Topic: cmp.Or(d.stuck.MessageTopic, d.Topic), Offset: d.stuck.Offset})
		first.ID = d.stuck.ID // which its member has spelled
		d.First = append(d.First, first)
		return d, nil
	}

	codec := parking.Codec{Typed: c.monitor.Broker.Traits().Typed}
	msgs, err := found.index.Messages(ctx, d.stored, codec, limit, maxShownBytes)
	for _, m := range msgs {
		d.First = append(d.First, messageOf(ctx, viewer, m))
	}
	if len(msgs) > 0 {
		d.setMessageTopic(msgs[0].Topic)
	}
	if err == nil && d.Edited {
		d.Original, err = found.original(ctx, codec, viewer)
	}
	if errors.Is(err, parking.ErrGap) {
		d.Gap = err.Error()
		return d, nil
	}
	return d, err
}

// original reads a parked key's first message without its correction. It returns nil if the key has none left.
func (m *match) original(ctx context.Context, codec parking.Codec, viewer *dlq.Viewer) (*Message, error) {
	uncorrected := *m.stored
	uncorrected.Body = nil
	msgs, err := m.index.Messages(ctx, &uncorrected, codec, 1, maxShownBytes)
	if len(msgs) == 0 {
		return nil, err
	}
	return new(messageOf(ctx, viewer, msgs[0])), err
}

// find returns the keys that match f, in the order of a Listing. It is for a filter that names a key.
func (c *Client) find(ctx context.Context, f Filter) (found []match, coverage Coverage, err error) {
	coverage, err = c.scan(ctx, f, func(k Key, index *parking.Index) {
		k.present()
		found = append(found, match{k, index})
	})
	slices.SortFunc(found, func(x, y match) int { return compareKeys(&x.Key, &y.Key) })
	return found, coverage, err
}

// findOne is find for a caller that needs exactly one. A name may wait in several topics or partitions, and twice in one if it has replays.
func (c *Client) findOne(ctx context.Context, f Filter) (match, error) {
	found, coverage, err := c.find(ctx, f)
	switch {
	case err != nil:
		return match{}, err
	case len(found) == 0 && coverage.Err() != nil:
		return match{}, coverage.Err()
	case len(found) == 0 && f.Ref != "":
		return match{}, fmt.Errorf("no key waits for the message with the ref %.80q any more; weir keys list shows those that wait now", f.Ref)
	case len(found) == 0:
		caveats := strings.Join(append([]string{""}, coverage.Partial...), "\n")
		return match{}, fmt.Errorf("key %s is not found: %w; weir keys list shows those that wait%s", plain.Name(*f.Key), ErrNotWaiting, caveats)
	case len(found) == 1, found[0].State != Flowing && found[1].State == Flowing && found[0].Replay:
		// A key's own messages flow behind its replays, so it is those that it waits for.
		return found[0], nil
	}

	lines := []string{fmt.Sprintf("key %s waits in %d places; pick one with --ref:", plain.Name(found[0].Key.Key), len(found))}
	for _, k := range found[:min(len(found), maxChoices)] {
		what := plain.Count(k.Messages, "message")
		if k.Replay {
			what = plain.Count(k.Messages, "replayed message")
		}
		lines = append(lines, fmt.Sprintf("--ref %s: %s on partition %d of %s, %s", plain.Word(k.Ref), what, k.Partition, plain.Name(k.ShownTopic()), k.State))
	}
	return match{}, errors.New(strings.Join(lines, "\n"))
}
