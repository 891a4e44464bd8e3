package activemq

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
)

const (
	// logTimeout bounds each call on a parking log.
	logTimeout = 30 * time.Second

	// classicLogLimit is the most that a log may hold on Classic, which shows a browser only what it can keep in
	// memory. It is about half of what a broker with the default heap of 1 GB can show.
	classicLogLimit = 256 << 20

	// trimWindow is how many records Trim asks for at once.
	trimWindow = 16
)

var errEmptied = fmt.Errorf("it has been emptied, or deleted and made again: %w", broker.ErrNoDestination)

// A parkingLog implements broker.ParkingLog on a queue. It reads by browsing, so no record is ever returned to the
// queue, which Artemis would count against it. Only Trim consumes.
type parkingLog struct {
	broker *Broker
	name   string

	// locked is the connection that has the claim's lock, so nothing is appended once another member has that.
	// It is nil for a tool.
	locked *connection

	// conn has a session of the log's own, which is closed after an error. It and the links are nil until they are needed.
	conn   *connection
	sender *amqp.Sender
	reader *browser

	extent *extent // nil while it is not known
	next   int64   // the least position of the next record
	limit  int64   // in bytes, or zero for none
}

// An extent is what a log holds.
type extent struct {
	start int64  // no record is before this position
	last  *place // nil if there is no record
}

// ParkingLogs implements ops.ParkingStore. Without management it cannot tell whether the log of an ordered queue
// exists, so it returns that in any case.
func (b *Broker) ParkingLogs(ctx context.Context, _, queue string) (logs []ops.ParkingLog, err error) {
	highest, err := b.highestLock(ctx, queue, 0)
	if err != nil && !lacksManagement(err) {
		return nil, prefix.OfQueue(queue, err)
	}
	for n := orderedNumber; n <= highest; n++ {
		log := &parkingLog{broker: b, name: b.parkedName(queue, n)}
		switch err := b.checkExists(ctx, log.name); {
		case err == nil:
			logs = append(logs, ops.ParkingLog{ParkingLog: log})
		case !errors.Is(err, broker.ErrNoDestination):
			return nil, prefix.OfQueue(log.name, err)
		}
	}
	return logs, nil
}

func (l *parkingLog) Name() string { return l.name }

// call runs fn with a deadline and a session. Nobody closes a tool's log, so that keeps no session between calls.
func (l *parkingLog) call(ctx context.Context, fn func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, logTimeout)
	defer cancel()
	err := l.openSession(ctx)
	if err == nil {
		err = fn(ctx)
	}
	if err != nil {
		l.extent = nil
	}
	if err != nil || l.locked == nil {
		l.closeSession()
	}
	return prefix.OfQueue(l.name, err)
}

func (l *parkingLog) openSession(ctx context.Context) (err error) {
	if l.conn != nil {
		return nil
	}
	conn := l.locked
	if conn == nil {
		if conn, err = l.broker.asking.get(ctx); err != nil {
			return err
		}
	}
	l.conn, err = conn.withNewSession(ctx)
	return err
}

func (l *parkingLog) closeSession() {
	if l.conn != nil {
		leave(l.conn.session)
	}
	l.conn = nil
	l.sender = nil
	l.reader = nil
}

// count returns how many messages the queue has, or uncounted. It comes before a new link, which would create the
// queue, and it also brings the limit up to date.
func (l *parkingLog) count(ctx context.Context) (int64, error) {
	state, err := l.broker.queueStats(ctx, l.name)
	if l.conn.classic {
		l.limit = logLimit(state)
	}
	if lacksManagement(err) {
		return uncounted, nil
	}
	return state.messages, err
}

const uncounted = -1

// logLimit returns the most that a log may hold on Classic. The broker stops reading a queue into memory at 70% of
// the queue's memory limit.
func logLimit(state queueState) int64 {
	if state.memoryLimit > 0 {
		return min(classicLogLimit, state.memoryLimit/2)
	}
	return classicLogLimit
}

// checkIntact fails if the broker says that the queue, or the records that it had, are gone.
func (l *parkingLog) checkIntact(ctx context.Context) error {
	count, err := l.count(ctx)
	if err == nil && count == 0 && l.extent.last != nil {
		return errEmptied
	}
	return err
}

func (l *parkingLog) Last(ctx context.Context) (last *broker.ParkingRecord, err error) {
	err = l.call(ctx, func(ctx context.Context) error {
		found, err := l.findLast(ctx, l.locked != nil)
		if found != nil {
			last = &broker.ParkingRecord{Position: found.position, Data: found.data}
		}
		return err
	})
	return last, err
}

// isPastEnd reports whether no record is at or after a position. It needs the extent.
func (l *parkingLog) isPastEnd(position int64) bool {
	return l.extent.last == nil || position > l.extent.last.position
}

func (l *parkingLog) Read(ctx context.Context, from int64) (records []broker.ParkingRecord, err error) {
	err = l.call(ctx, func(ctx context.Context) error {
		// The log of a tool grows without its knowing.
		if l.extent == nil || l.locked == nil && l.isPastEnd(from) {
			if _, err := l.findLast(ctx, l.locked != nil); err != nil {
				return err
			}
		}
		for size := 0; size < broker.MaxParkingRecord && !l.isPastEnd(from); {
			r, err := l.readOne(ctx, from)
			if err != nil {
				return err
			}
			records = append(records, broker.ParkingRecord{Position: r.position, Data: r.data})
			size += int(r.size)
			from = r.position + 1
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return records, nil
}

// readOne returns the first record at or after a position, which is known to exist. A read that follows the last
// one goes on with its browser, since the broker searches the queue from its start for each new one.
func (l *parkingLog) readOne(ctx context.Context, from int64) (*storedRecord, error) {
	if l.reader == nil || !l.reader.isAt(from) {
		if err := l.checkIntact(ctx); err != nil {
			return nil, err
		}
		l.closeReader()
		l.reader = newBrowser(l.conn, l.name, from)
		l.reader.through = l.extent.last.position
	}
	r, err := l.reader.await(ctx)
	if err == nil && r.position >= l.reader.through {
		l.closeReader()
	}
	return r, err
}

func (l *parkingLog) closeReader() {
	if l.reader != nil {
		l.reader.close()
		l.reader = nil
	}
}

// Prepare also attaches each kind of link that the log needs, so that nothing is parked which could not be read or removed.
func (l *parkingLog) Prepare(ctx context.Context) error {
	if err := l.broker.Ensure(ctx, broker.Destination{Name: l.name}); err != nil {
		return err
	}
	return l.call(ctx, func(ctx context.Context) error {
		if err := l.attachSender(ctx); err != nil {
			return err
		}
		return l.conn.checkReadable(ctx, l.name)
	})
}

func (l *parkingLog) attachSender(ctx context.Context) (err error) {
	if l.sender == nil {
		l.sender, err = l.conn.sender(ctx, queueAt(l.name))
	}
	return err
}

// size returns about how many bytes of the broker's memory the log takes.
func (l *parkingLog) size() int64 {
	if l.extent == nil || l.extent.last == nil {
		return 0
	}
	return max(0, l.extent.last.end()-l.extent.start)
}

// Full reports whether the log has half of what it can hold. The other half is for the records that let it shrink.
func (l *parkingLog) Full() bool { return l.limit > 0 && l.size() > l.limit/2 }

func (l *parkingLog) Append(ctx context.Context, data []byte) (position int64, err error) {
	var refusal error
	err = l.call(ctx, func(ctx context.Context) (err error) {
		if l.extent == nil || l.locked == nil {
			_, err = l.findLast(ctx, true)
		} else {
			err = l.checkIntact(ctx)
		}
		if err != nil {
			return err
		}
		at := place{position: l.next, size: sizeOf(data)}
		if l.limit > 0 && l.size()+at.size > l.limit {
			refusal = fmt.Errorf("it is full: ActiveMQ Classic shows a reader only what fits in its memory, so weir keeps at most %d KiB there", l.limit>>10)
			return nil
		}
		position = at.position
		return l.store(ctx, at, data)
	})
	if refusal != nil {
		return 0, prefix.OfQueue(l.name, refusal)
	}
	return position, err
}

// store numbers a record and sends it.
func (l *parkingLog) store(ctx context.Context, at place, data []byte) error {
	if l.extent.last == nil {
		l.extent.start = at.position
	} else {
		at.number = l.extent.last.number + 1
	}
	if err := l.attachSender(ctx); err != nil {
		return err
	}
	l.next = at.end() // It may be stored in spite of an error.
	if _, err := send(ctx, l.sender, at.message(data)); err != nil {
		return err
	}
	l.extent.last = &at
	return nil
}

// Trim consumes the records before a position. What the broker does not hand over now is left for the next call.
func (l *parkingLog) Trim(ctx context.Context, before int64) error {
	if l.extent != nil && (l.extent.last == nil || before <= l.extent.start) {
		return nil
	}
	return l.call(ctx, func(ctx context.Context) error {
		if _, err := l.count(ctx); err != nil {
			return err
		}
		l.closeReader()
		selector := fmt.Sprintf("%s < %d OR %s", positionField, before, anyProbe)
		return l.conn.discard(ctx, l.name, selector, 4*quietTime, func(m *amqp.Message) (done bool) {
			at, isRecord := placeOf(m)
			if !isRecord {
				return false
			}
			l.forget(at)
			return at.end()+ownerGap >= before
		})
	})
}

// forget takes a trimmed record out of the extent.
func (l *parkingLog) forget(at place) {
	switch {
	case l.extent == nil:
	case l.isPastEnd(at.position + 1):
		l.extent.last = nil
	default:
		l.extent.start = max(l.extent.start, at.position+1)
	}
}

// Retention is the expiry that Artemis gives to the messages of the log's address, as far as it tells.
func (l *parkingLog) Retention(ctx context.Context) time.Duration {
	state, err := l.broker.queueStats(ctx, l.name)
	if err != nil || state.flags == nil {
		return 0
	}
	settings, _ := l.broker.settingsOf(ctx, state.flags.Address) // zero if they cannot be read
	return settings.expiry()
}
