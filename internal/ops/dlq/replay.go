package dlq

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/parking"
)

// maxBatchBytes bounds the size of a batch, as ops.MaxReplay bounds its count.
const maxBatchBytes = 4 << 20

// ReplayCaution is a sentence for the preview of a replay.
const ReplayCaution = "Later messages of these keys may already have run, so a replay can undo a newer change or bring back what was deleted."

// Replay sends the letters that match f back to their group, in the order of their messages. It calls preview with what
// it has selected, before it sends any. If ctx ends it finishes the batch that is under way, so another call goes on from there.
//
// It has to sort the letters, because a destination does not keep them in that order: it has other partitions than
// their source, a queue reorders what is put back, and a replayed letter may fail again.
func (c *Client) Replay(ctx context.Context, f Filter, preview func(Listing)) (Result, error) {
	return c.replay(ctx, f, nil, preview)
}

// replay is Replay. Unless body is nil, f must match one letter at most, whose message gets that body.
func (c *Client) replay(ctx context.Context, f Filter, body []byte, preview func(Listing)) (_ Result, err error) {
	items := &externalSort{maxBytes: sortMemory}
	defer items.close()
	var serial int64
	var corrected messageSet
	replayID := strings.ToLower(rand.Text()[:idLength])
	orphans := c.newOrphans()
	f.except = orphans.add
	s, err := c.selectLetters(ctx, f, func(l *Letter, lockIndex int) error {
		if l.Topic == "" {
			return errors.New("a dead letter does not say which topic it is from; name one with --topic")
		}
		serial++
		item := c.newReplayItem(l, replayID, lockIndex, serial)
		if body != nil {
			if isRepeat := corrected.add(l); serial > 1 && !isRepeat {
				return errSeveralToCorrect
			}
			parking.Edit(&item.Message, body)
		}
		return items.add(item)
	})
	defer func() { err = errors.Join(err, s.unlock()) }()
	if err != nil {
		return s.result, err
	}
	s.result.ReplayID = replayID
	preview(s.result.Listing)

	var pending batch
	for item, err := range items.sorted() {
		if err != nil {
			return s.result, err
		}
		if !pending.fits(item) {
			if err := s.replay(ctx, &pending); err != nil {
				return s.result, err
			}
			pending = batch{}
		}
		pending.add(item)
	}
	err = s.replay(ctx, &pending)
	return s.result, cmp.Or(err, orphans.err())
}

// A replayItem is a message that is about to be replayed, with what decides its order. Its fields are exported for gob.
type replayItem struct {
	Message   broker.Message
	LockIndex int // in selection.locks

	// Messages from a log are ordered by their offsets. A queue has none, so its messages are ordered by FirstFailedAt.
	// RabbitMQ's own dead letters have that only in whole seconds. MovedAt and Serial, which is the order of
	// reading, then give the order in which they first stood in the dead-letter queue.
	FirstFailedAt, MovedAt, Serial int64

	// Fingerprint is the same for two letters of one message. It is empty for another program's letter.
	Fingerprint string

	// EmptyFields are the indexes in byteFields of those that are empty and not nil, which gob cannot tell apart.
	EmptyFields []int
}

func (c *Client) newReplayItem(l *Letter, replayID string, lockIndex int, serial int64) *replayItem {
	m := l.original()
	m.Headers = append(m.Headers,
		broker.Header{Name: broker.HeaderReplays, Value: strconv.AppendInt(nil, int64(l.Replays+1), 10)},
		broker.Header{Name: broker.HeaderFirstFailedAt, Value: []byte(l.firstFailedAt.UTC().Format(time.RFC3339Nano))},
		broker.Header{Name: broker.HeaderReplayID, Value: []byte(replayID)},
	)
	item := &replayItem{Message: m.Clone(), LockIndex: lockIndex, FirstFailedAt: l.firstFailedAt.UnixNano(), MovedAt: math.MaxInt64, Serial: serial}
	if !l.movedAt.IsZero() {
		item.MovedAt = l.movedAt.UnixNano()
	}
	switch {
	case !l.fromWeir:
		if item.Message.ID == "" && c.isLog {
			item.Message.ID = l.ensureID()
		}
	case c.isLog && l.MessageID != "":
		item.Fingerprint = l.MessageID + contentDigest(m.BrokerKey, &m)
	default:
		item.Fingerprint = l.ensureID() + contentDigest(m.BrokerKey, &m)
	}
	return item
}

// compare gives the order of a replay. It puts the letters of one message next to each other.
func (a *replayItem) compare(b *replayItem) int {
	return cmp.Or(
		cmp.Compare(a.Message.Topic, b.Message.Topic),
		cmp.Compare(a.Message.Partition, b.Message.Partition),
		cmp.Compare(a.Message.Offset, b.Message.Offset),
		cmp.Compare(a.FirstFailedAt, b.FirstFailedAt),
		cmp.Compare(a.Fingerprint, b.Fingerprint),
		cmp.Compare(a.MovedAt, b.MovedAt),
		cmp.Compare(a.Serial, b.Serial),
	)
}

// contentDigest returns a hash of the key, body and headers that a handler gets. An id alone does not prove that two
// letters are of one message: a producer may give two messages one id, and a log may use an offset twice.
func contentDigest(brokerKey []byte, m *broker.Message) string {
	parts := [][]byte{brokerKey, m.Value}
	byName := func(a, b broker.Header) int { return strings.Compare(a.Name, b.Name) }
	for _, h := range slices.SortedStableFunc(slices.Values(m.Headers), byName) {
		if !slices.Contains(deadLetterHeaders, h.Name) {
			parts = append(parts, []byte(h.Name), h.Value)
		}
	}
	sum := sha256.New()
	for _, part := range parts {
		sum.Write(binary.AppendUvarint(nil, uint64(len(part))))
		sum.Write(part)
	}
	return string(sum.Sum(nil))
}

// A batch is messages that are replayed in one call. They are of one topic, and from one destination.
type batch struct {
	msgs       []broker.Message
	bytes      int
	duplicates []int64 // the receipts of further letters of those messages
	last       *replayItem
}

// isDuplicate reports whether item is another letter of the batch's last message.
func (b *batch) isDuplicate(item *replayItem) bool {
	return b.last != nil && b.sameRoute(item) &&
		item.Fingerprint != "" && item.Fingerprint == b.last.Fingerprint &&
		item.Message.Partition == b.last.Message.Partition && item.Message.Offset == b.last.Message.Offset
}

// sameRoute reports whether item goes from the same destination to the same topic as the batch, which must not be empty.
func (b *batch) sameRoute(item *replayItem) bool {
	return item.LockIndex == b.last.LockIndex && item.Message.Topic == b.last.Message.Topic
}

func (b *batch) fits(item *replayItem) bool {
	if b.last == nil || b.isDuplicate(item) {
		return true
	}
	return b.sameRoute(item) && len(b.msgs) < ops.MaxReplay && b.bytes < maxBatchBytes
}

func (b *batch) add(item *replayItem) {
	if b.isDuplicate(item) {
		b.duplicates = append(b.duplicates, item.Message.Receipt)
		return
	}
	b.msgs = append(b.msgs, item.Message)
	b.bytes += item.Message.Size()
	b.last = item
}

// replay drops a batch's duplicates, and then sends its messages. If it stops between the two,
// each message still has one letter, and the next replay sends it once.
func (s *selection) replay(ctx context.Context, b *batch) error {
	if b.last == nil {
		return nil
	}
	lock := s.locks[b.last.LockIndex]
	doneBefore := s.result.Done
	err := s.drop(ctx, lock, b.duplicates, "replaying")
	s.result.Duplicates += s.result.Done - doneBefore
	if err != nil {
		return err
	}
	err = runBatch(ctx, func(ctx context.Context) error {
		sent, err := lock.Replay(ctx, s.client.group, b.last.Message.Topic, b.msgs)
		s.result.Done += int64(sent)
		return err
	})
	s.client.reportProgress("replaying", s.result.Done, s.result.Letters())
	return err
}
