package dlq

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
)

const (
	// batchBytes bounds a batch beside ops.MaxReplay.
	batchBytes = 4 << 20

	// batchTimeout is for a batch that has begun, which an interruption lets finish.
	batchTimeout = time.Minute
)

// A selection is dead letters that nobody else can replay or purge meanwhile.
type selection struct {
	box   *Box
	holds []ops.DeadLetterLock
	tally *tally
}

func (b *Box) take(ctx context.Context, f Filter, each func(l *Letter, hold int) error) (*selection, error) {
	s := &selection{box: b, tally: newTally(ListOptions{})}
	// On a log, taking them creates a topic, so wrong names must show before that.
	if b.log {
		if _, err := b.read(ctx, Filter{}, time.Nanosecond, func(*Letter) error { return errEnough }); err != nil {
			return s, err
		}
	}
	_, err := b.visit(ctx, f, 0, func(destination string, each func(*broker.Message) error) error {
		hold, err := b.archivist.TakeDeadLetters(ctx, destination, each)
		if err == nil {
			s.holds = append(s.holds, hold)
		}
		return err
	}, func(l *Letter) error { return errors.Join(s.tally.add(l), each(l, len(s.holds))) })
	return s, err
}

func (s *selection) close() (err error) {
	for _, hold := range s.holds {
		err = errors.Join(err, hold.Close())
	}
	return err
}

// A Result is what a replay or a purge did.
type Result struct {
	Listing

	// Done is how many are dead letters no more. Twins is the part of them that was not sent,
	// because they were a second letter of one message.
	Done  int64 `json:"done"`
	Twins int64 `json:"twins"`
}

// Replay sends letters back to their group, in the order of their messages. If ctx ends it finishes
// the batch that is under way, so another call goes on from there.
func (b *Box) Replay(ctx context.Context, f Filter, preview func(Listing)) (r Result, err error) {
	sorter := &sorter{limit: runBytes}
	defer sorter.close()
	var serial int64
	s, err := b.take(ctx, f, func(l *Letter, hold int) error {
		if l.Topic == "" {
			return errors.New("a dead letter does not say which topic it is from; name one with --topic")
		}
		serial++
		return sorter.add(b.parcelOf(l, hold, serial))
	})
	defer func() { err = errors.Join(err, s.close()) }()
	if r.Listing = s.tally.listing(Reach{Complete: true}); err != nil {
		return r, err
	}
	preview(r.Listing)

	var next batch
	for p, err := range sorter.sorted() {
		if err == nil && !next.fits(p) {
			err = s.send(ctx, &next, &r)
		}
		if err != nil {
			return r, err
		}
		next.add(p)
	}
	return r, s.send(ctx, &next, &r)
}

func (b *Box) parcelOf(l *Letter, hold int, serial int64) *parcel {
	m := l.original()
	m.Headers = append(m.Headers,
		broker.Header{Name: broker.HeaderReplays, Value: strconv.AppendInt(nil, int64(l.Replays+1), 10)},
		broker.Header{Name: broker.HeaderFirstFailedAt, Value: []byte(l.firstFailedAt.UTC().Format(time.RFC3339Nano))},
	)
	p := &parcel{Message: m.Clone(), Hold: hold, Failed: l.firstFailedAt.UnixNano(), Moved: math.MaxInt64, Serial: serial}
	if !l.movedAt.IsZero() {
		p.Moved = l.movedAt.UnixNano()
	}
	switch {
	case !l.ours:
		if p.Message.ID == "" && b.log {
			p.Message.ID = l.identify()
		}
	case b.log && l.MessageID != "":
		p.Name = l.MessageID + contentOf(&m)
	default:
		p.Name = l.identify() + contentOf(&m)
	}
	return p
}

// contentOf is a digest of what a handler gets of a message. A producer may give two messages one id, and a log one offset.
func contentOf(m *broker.Message) string {
	parts := [][]byte{m.BrokerKey, m.Value}
	byName := func(a, b broker.Header) int { return strings.Compare(a.Name, b.Name) }
	for _, h := range slices.SortedStableFunc(slices.Values(m.Headers), byName) {
		if !slices.Contains(story, h.Name) {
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

type batch struct {
	msgs  []broker.Message
	twins []int64
	bytes int
	last  *parcel
}

func (b *batch) isTwin(p *parcel) bool {
	return b.last != nil && p.Name != "" && p.Name == b.last.Name && p.Hold == b.last.Hold && p.Message.Topic == b.last.Message.Topic &&
		p.Message.Partition == b.last.Message.Partition && p.Message.Offset == b.last.Message.Offset
}

func (b *batch) fits(p *parcel) bool {
	return b.last == nil || b.isTwin(p) ||
		p.Hold == b.last.Hold && p.Message.Topic == b.last.Message.Topic && len(b.msgs) < ops.MaxReplay && b.bytes < batchBytes
}

func (b *batch) add(p *parcel) {
	if b.isTwin(p) {
		b.twins = append(b.twins, p.Message.Receipt)
		return
	}
	b.msgs, b.bytes, b.last = append(b.msgs, p.Message), b.bytes+p.Message.Size(), p
}

// send drops the twins first. If it stops there, their messages still have a letter each.
func (s *selection) send(ctx context.Context, b *batch, r *Result) error {
	if b.last == nil {
		return nil
	}
	hold, before := s.holds[b.last.Hold], r.Done
	err := s.purge(ctx, hold, b.twins, r, "replaying")
	if r.Twins += r.Done - before; err != nil {
		return err
	}
	err = whole(ctx, func(ctx context.Context) error {
		n, err := hold.Replay(ctx, s.box.group, b.last.Message.Topic, b.msgs)
		r.Done += int64(n)
		return err
	})
	s.box.report("replaying", r.Done, r.Count)
	*b = batch{}
	return err
}

// whole runs fn to its end, unless ctx has ended already.
func whole(ctx context.Context, fn func(context.Context) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), batchTimeout)
	defer cancel()
	err := fn(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("the broker did not confirm a batch within %v", batchTimeout)
	}
	return err
}

func (s *selection) purge(ctx context.Context, hold ops.DeadLetterLock, receipts []int64, r *Result, stage string) error {
	for chunk := range slices.Chunk(receipts, ops.MaxReplay) {
		if err := whole(ctx, func(ctx context.Context) error { return hold.Purge(ctx, chunk) }); err != nil {
			return err
		}
		r.Done += int64(len(chunk))
		s.box.report(stage, r.Done, r.Count)
	}
	return nil
}

// Purge drops letters for good.
func (b *Box) Purge(ctx context.Context, f Filter, preview func(Listing)) (r Result, err error) {
	receipts := map[int][]int64{}
	s, err := b.take(ctx, f, func(l *Letter, hold int) error {
		receipts[hold] = append(receipts[hold], l.stored.Receipt)
		return nil
	})
	defer func() { err = errors.Join(err, s.close()) }()
	if r.Listing = s.tally.listing(Reach{Complete: true}); err != nil {
		return r, err
	}
	preview(r.Listing)
	for i, hold := range s.holds {
		if err := s.purge(ctx, hold, receipts[i], &r, "purging"); err != nil {
			return r, err
		}
	}
	return r, nil
}
