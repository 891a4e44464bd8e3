package activemq

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/weir/weir/broker"
)

const (
	// maxBrowseCredit bounds what a browser reads ahead, however small its last record was.
	maxBrowseCredit = 16

	// A browser on Classic attaches anew after firstPatience without a message. Each time it waits a little longer, so
	// that a slow broker gets to answer.
	firstPatience = 40 * time.Millisecond
	morePatience  = 5 * time.Millisecond
)

var errNotShown = errors.New("the broker does not show all of its records; it may be short of memory")

// A browser reads the records of a parking log from a position on, and leaves them there.
//
// Classic ends a browse without a word: after browseLimit messages, or when the next page that it reads into memory has
// nothing for it. That page stays in memory, so a browser that attaches again gets further.
type browser struct {
	conn  *connection
	queue string
	link  window // has no receiver while the browser is not attached
	shown int    // messages that this link has had

	from     int64 // the least position of the next record
	through  int64 // the last record that was there when it began, if that is known
	lastSize int64

	// probe, if it is set, is the id of the probe that marks the end. probes has the ids of all that were met.
	probe  string
	probes map[string]bool
}

func newBrowser(conn *connection, queue string, from int64) *browser {
	return &browser{conn: conn, queue: queue, from: from, lastSize: broker.MaxParkingRecord, probes: map[string]bool{}}
}

// isAt reports whether the browser's next record is the first at or after a position.
func (b *browser) isAt(position int64) bool { return position == b.from }

// moveTo makes the browser go on from a position, with no record read ahead.
func (b *browser) moveTo(position int64) {
	b.close()
	b.from = position
	b.lastSize = broker.MaxParkingRecord
}

func (b *browser) close() {
	if b.link.receiver != nil {
		leave(b.link.receiver)
	}
	b.link = window{}
	b.shown = 0
}

func (b *browser) attach(ctx context.Context) (err error) {
	if b.conn.classic && b.shown >= browseLimit {
		b.close()
	}
	if b.link.receiver == nil {
		b.link.receiver, err = b.conn.receiver(ctx, queueAt(b.queue), amqp.ReceiverOptions{
			SourceDistributionMode: amqp.SourceDistributionModeCopy, Credit: manualCredit,
			Filters: []amqp.LinkFilter{amqp.NewSelectorFilter(fmt.Sprintf("%s >= %d OR %s", positionField, b.from, anyProbe))},
		})
	}
	return err
}

// next returns the next record. It returns nil at the browser's own probe, and then atEnd, or after a silence of wait.
func (b *browser) next(ctx context.Context, wait time.Duration) (r *storedRecord, atEnd bool, err error) {
	for {
		if err := b.attach(ctx); err != nil {
			return nil, false, err
		}
		credit := min(max(1, broker.MaxParkingRecord/b.lastSize), maxBrowseCredit)
		m, err := b.link.next(ctx, b.conn, int(credit), wait)
		if m == nil {
			return nil, false, err
		}
		b.shown++
		// This removes nothing from the queue. It lets the broker forget the delivery.
		if err := errors.Join(checkFormat(m), b.link.receiver.AcceptMessage(ctx, m)); err != nil {
			return nil, false, err
		}
		at, isRecord := placeOf(m)
		switch {
		case !isRecord && b.probe != "" && probeOf(m) == b.probe:
			return nil, true, nil
		case !isRecord:
			b.probes[probeOf(m)] = true
		case at.position >= b.from: // Any other has come late, from an owner that had lost its lock.
			b.from = at.position + 1
			b.lastSize = at.size
			data, _ := bodyOf(m)
			return &storedRecord{at, data}, false, nil
		}
	}
}

// await returns the next record, or nil at the browser's own probe. One of those must be known to come.
func (b *browser) await(ctx context.Context) (*storedRecord, error) {
	for wait := firstPatience; ; wait += morePatience {
		if !b.conn.classic {
			wait = logTimeout
		}
		r, atEnd, err := b.next(ctx, wait)
		if errors.Is(err, context.DeadlineExceeded) {
			return nil, fmt.Errorf("%w: %w", errNotShown, err)
		}
		if r != nil || atEnd || err != nil {
			return r, err
		}
		b.close()
	}
}

// checkReadable returns nil if this user may browse a queue and consume it. It takes no message.
func (c *connection) checkReadable(ctx context.Context, queue string) error {
	for _, mode := range []amqp.SourceDistributionMode{amqp.SourceDistributionModeCopy, amqp.SourceDistributionModeMove} {
		r, err := c.receiver(ctx, queueAt(queue), amqp.ReceiverOptions{SourceDistributionMode: mode, Credit: manualCredit})
		if err != nil {
			return err
		}
		leave(r)
	}
	return nil
}

// discard consumes the messages of a queue that match a selector, until each returns true or none comes within wait.
func (c *connection) discard(ctx context.Context, queue, selector string, wait time.Duration, each func(*amqp.Message) (done bool)) error {
	r, err := c.receiver(ctx, queueAt(queue), amqp.ReceiverOptions{Credit: manualCredit, Filters: []amqp.LinkFilter{amqp.NewSelectorFilter(selector)}})
	if err != nil {
		return err
	}
	link := window{receiver: r}
	for done := false; !done; {
		var m *amqp.Message
		m, err = link.next(ctx, c, trimWindow, wait)
		if m == nil {
			break
		}
		err = r.AcceptMessage(ctx, m)
		done = err != nil || each(m)
	}
	return errors.Join(err, detach(r))
}
