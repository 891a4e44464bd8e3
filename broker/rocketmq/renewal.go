package rocketmq

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/weir/weir/broker/internal/tombstones"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/broker/rocketmq/internal/remoting"
)

// The broker deletes every message after one retention, so members renew dead letters: they store a copy of an old one, and
// give the original a tombstone. They do that under the lock of a replay, so neither a replayed nor a purged letter is copied.
//
// A copy and a tombstone cannot be stored together. So each batch is announced first, and each copy names the letter that it
// replaces. A reader that finds an announcement without its tombstones reads the copies, and so sees each letter once.
// docs/reference/formats.md describes the fields.
const (
	renewed tombstones.Action = "renewed"

	// These names are reserved, so no header of a message can pass for one.
	copyField  = "_SYS_WEIR_COPY"
	beginField = "_SYS_WEIR_RENEWAL_BEGIN"
	endField   = "_SYS_WEIR_RENEWAL_END"

	// copyFieldRoom is what a dead letter leaves free of the limit on its fields.
	copyFieldRoom = 300

	renewalFormat = 1
	renewalBatch  = 256

	// renewalTimeout bounds the copying of a batch, well within the minute that the lock lasts.
	renewalTimeout = 30 * time.Second
)

// An origin is what a copy says of where it comes from.
type origin struct {
	replaces int64 // the offset of the letter that was copied

	// The original had these, and the letter is still known by them.
	offset, physical, storedMilli int64
}

const originLayout = "%d %d %d %d %d"

func (o origin) String() string {
	return fmt.Sprintf(originLayout, renewalFormat, o.replaces, o.offset, o.physical, o.storedMilli)
}

// originOf returns a copy's origin. For a letter that is no copy it returns the letter's own place, and false.
func originOf(r *record) (o origin, isCopy bool) {
	var format int
	_, err := fmt.Sscanf(decodeFields(r.fields)[copyField], originLayout, &format, &o.replaces, &o.offset, &o.physical, &o.storedMilli)
	if err != nil || format != renewalFormat {
		return origin{offset: r.offset, physical: r.physical, storedMilli: r.stored.UnixMilli()}, false
	}
	return o, true
}

// asFirstStored returns a letter as it was before any renewal.
func asFirstStored(r *record) *record {
	o, isCopy := originOf(r)
	if !isCopy {
		return r
	}
	first := *r
	fields := decodeFields(r.fields)
	delete(fields, copyField)
	first.offset = o.offset
	first.physical = o.physical
	first.stored = time.UnixMilli(o.storedMilli)
	first.fields = encodeFields(fields)
	return &first
}

// copyOf returns the copy that renews a letter. It leaves out the fields that the broker would act on, or adds
// by itself.
func copyOf(r *record) record {
	o, _ := originOf(r)
	o.replaces = r.offset
	fields := decodeFields(r.fields)
	maps.DeleteFunc(fields, func(name, _ string) bool {
		return reserved.MatchString(name) || name != tagsField && name != keysField && slices.Contains(bookkeeping, name)
	})
	if id := decodeFields(r.fields)[idField]; id != "" {
		fields[idField] = id
	}
	fields[copyField] = o.String()
	return record{flag: r.flag, system: r.system & (compressed | codecMask), born: r.born, body: r.body, fields: encodeFields(fields)}
}

// boundary returns the field that says where in a queue of dead letters a batch of copies begins or ends.
func boundary(name string, q queue, offset int64) string {
	return encodeFields(map[string]string{name: fmt.Sprintf("%d %d %d", renewalFormat, q.id, offset)})
}

// noteRenewal reads what a record of tombstones says about the queue's renewals.
func (q *letterQueue) noteRenewal(r *record) {
	fields := decodeFields(r.fields)
	offsetIn := func(name string) (offset int64, ok bool) {
		var format, id int
		_, err := fmt.Sscanf(fields[name], "%d %d %d", &format, &id, &offset)
		return offset, err == nil && format == renewalFormat && id == q.id
	}
	if begin, ok := offsetIn(beginField); ok {
		q.renewing = true
		q.copiesFrom = begin
	}
	if end, ok := offsetIn(endField); ok { // the copies may be newer than the span
		q.renewing = false
		q.copiesTo = end
	}
}

// readCopies finds the letters that an unfinished renewal has copied, and treats them as if they had their
// tombstones.
func (c *client) readCopies(ctx context.Context, s *letterQueue) error {
	if !s.renewing && s.copiesTo <= s.span.To {
		return nil
	}
	now, err := c.span(ctx, s.queue)
	if err != nil || !s.renewing {
		s.span.To = min(s.copiesTo, now.To)
		return err
	}
	s.span.To = now.To
	return c.scan(ctx, s.queue, toolGroup, ops.Span{From: max(s.copiesFrom, now.From), To: now.To}, func(r *record) error {
		if o, isCopy := originOf(r); isCopy {
			receipt := tombstones.Receipt(int32(s.id), o.replaces)
			s.replaced = append(s.replaced, receipt)
			return s.tombstones.Add("", tombstones.Record("", renewed, []int64{receipt}))
		}
		return nil
	})
}

// finishRenewal stores the tombstones of the letters that have been copied, and ends the batch.
func (l *deadLetterLock) finishRenewal(ctx context.Context, s *letterQueue, end int64) error {
	err := l.appendTombstones(ctx, s.node, record{body: tombstones.Record("", renewed, s.replaced), fields: boundary(endField, s.queue, end)})
	if err == nil {
		s.renewing = false
		s.replaced = nil
	}
	return err
}

// renew copies the letters of a queue that were stored before a time, and returns how many.
func (l *deadLetterLock) renew(ctx context.Context, s *letterQueue, before time.Time) (count int, err error) {
	var batch []record
	bytes := 0
	flush := func() error {
		refused := l.refused
		err := l.renewBatch(ctx, s, batch)
		if err == nil {
			count += len(batch) - (l.refused - refused)
			batch, bytes = nil, 0
		}
		return err
	}
	errYoung := errors.New("the rest is younger")
	p := s.partition()
	err = l.scan(ctx, s.queue, toolGroup, p.Live(), func(r *record) error {
		if !r.stored.Before(before) {
			return errYoung
		}
		if !p.IsLive(r.offset) {
			return nil
		}
		batch = append(batch, *r)
		bytes += len(r.body)
		if len(batch) < renewalBatch && bytes < 16*batchBytes {
			return nil
		}
		return flush()
	})
	if len(batch) > 0 && (err == nil || errors.Is(err, errYoung)) {
		err = flush()
	} else if errors.Is(err, errYoung) {
		err = nil
	}
	return count, err
}

// renewBatch announces a batch, copies its letters, and stores their tombstones.
func (l *deadLetterLock) renewBatch(ctx context.Context, s *letterQueue, letters []record) error {
	// A stop lets the batch finish, if it is quick about it.
	stopping := ctx
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), renewalTimeout)
	defer cancel()
	defer context.AfterFunc(stopping, func() { time.AfterFunc(finalRequestTimeout/3, cancel) })()

	if err := l.relock(ctx); err != nil {
		return err
	}
	// A copy that is not durable must not take the place of a letter that is.
	if err := l.checkDurable(ctx, s.queue); err != nil {
		return err
	}
	stored, err := l.span(ctx, s.queue)
	if err != nil {
		return err
	}
	if err := l.appendTombstones(ctx, s.node, record{body: tombstones.Record("", renewed, nil), fields: boundary(beginField, s.queue, stored.To)}); err != nil {
		return err
	}
	end := stored.To
	for i := range letters {
		offset, err := l.send(ctx, s.queue, copyOf(&letters[i]))
		if remoting.CodeOf(err) == codeIllegalMessage {
			l.refused++
			continue
		}
		if err != nil {
			l.inDoubt = true
			return err
		}
		s.replaced = append(s.replaced, tombstones.Receipt(int32(s.id), letters[i].offset))
		end = offset + 1
	}
	// The broker shows the copies to readers a moment later.
	if _, err := l.pull(ctx, s.queue, pull{group: toolGroup, from: end - 1, count: 1, wait: longPoll}); err != nil {
		return err
	}
	return l.finishRenewal(ctx, s, end)
}
