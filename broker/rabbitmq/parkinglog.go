package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/semaphore"

	"github.com/weir/weir/broker"
)

const (
	// readPrefetch keeps a cursor ahead of its reader, by at most 2 MB.
	readPrefetch = 4

	// readBytes is when a Read has enough.
	readBytes = 1 << 20

	// channelIdleTimeout is how long a log keeps its channels after a call.
	channelIdleTimeout = 2 * time.Second

	// endTTL is how long appends are counted from the stream's known end. A confirm has no offset, so each sentinel of
	// a tool makes the count fall behind by one, and a reader then starts one record too early.
	endTTL = 5 * time.Second

	// While a node that the others have given up stays frozen, each new channel to a stream waits many seconds for it, and
	// a call opens up to four. So for slowPeriod after a call has outlasted claimCallTimeout, calls have slowCallTimeout.
	slowCallTimeout = 4 * callTimeout
	slowPeriod      = 5 * time.Minute
)

// A parkingLog is a stream. It implements broker.ParkingLog, and a record's position is its offset.
//
// It appends on the publisher's connection. It reads on another, which all logs share, since an alarm blocks the
// publisher's, and a node that has no replica of the stream cannot read it.
type parkingLog struct {
	broker *Broker
	name   string

	// home is a claim's connection, or nil. It is asked whether the stream exists, so the usual claim opens no other.
	home *connection

	// slowUntil is when calls have the usual timeout again, in Unix nanoseconds.
	slowUntil atomic.Int64

	// turn is held while a call runs, which can be for longer than its caller waits. It guards the rest.
	turn *semaphore.Weighted

	// The stream has a message at or after end, and a record at or after newest. They are -1 where that is not known.
	end, newest int64
	endSeen     time.Time

	// These channels are open only while they are in use.
	cursor    *cursor // where the last Read ended
	appender  *appender
	idleTimer *time.Timer
}

func (b *Broker) newParkingLog(name string, home *connection) *parkingLog {
	l := &parkingLog{broker: b, name: name, home: home, turn: semaphore.NewWeighted(1), end: -1, newest: -1}
	l.idleTimer = time.AfterFunc(math.MaxInt64, l.closeIdleChannels)
	l.idleTimer.Stop()
	return l
}

// Name implements broker.ParkingLog.
func (l *parkingLog) Name() string { return l.name }

// do runs one call under a deadline, and returns when that does or ctx ends. The client's calls take no context, so fn
// may run on. No other call starts meanwhile, and after an error the caller must not use what fn writes.
func (l *parkingLog) do(ctx context.Context, fn func(context.Context) error) error {
	defer l.noteIfSlow(time.Now())
	limited, cancel := context.WithTimeoutCause(ctx, l.timeout(), errUnanswered)
	defer cancel()
	err := l.turn.Acquire(limited, 1)
	if err == nil {
		err = await(limited, func(call func()) { go call() }, func() error {
			defer l.turn.Release(1)
			defer l.idleTimer.Reset(channelIdleTimeout)
			err := classify(fn(limited))
			if errors.Is(err, broker.ErrNoDestination) {
				l.forget()
			}
			return err
		})
	}
	switch {
	case err == nil:
		return nil
	case ctx.Err() == nil && limited.Err() != nil:
		return fmt.Errorf("rabbitmq: stream %q %w", l.name, errUnanswered)
	}
	return fmt.Errorf("rabbitmq: stream %q: %w", l.name, err)
}

// timeout returns how long the next call may take.
func (l *parkingLog) timeout() time.Duration {
	if time.Now().UnixNano() < l.slowUntil.Load() {
		return slowCallTimeout
	}
	return claimCallTimeout
}

// noteIfSlow gives the next calls more time if the one that has just ended needed it.
func (l *parkingLog) noteIfSlow(began time.Time) {
	if time.Since(began) >= claimCallTimeout {
		l.slowUntil.Store(time.Now().Add(slowPeriod).UnixNano())
	}
}

// forget drops all that is known of a stream which is gone.
func (l *parkingLog) forget() {
	l.closeCursor()
	l.closeAppender()
	l.end = -1
	l.newest = -1
	l.endSeen = time.Time{}
}

func (l *parkingLog) closeCursor() {
	l.cursor.close()
	l.cursor = nil
}

func (l *parkingLog) closeAppender() {
	l.appender.close()
	l.appender = nil
}

// closeIdleChannels also frees the records that the cursor has fetched ahead.
func (l *parkingLog) closeIdleChannels() {
	if l.turn.TryAcquire(1) {
		defer l.turn.Release(1)
		l.closeCursor()
		l.closeAppender()
	}
}

// onReplica runs fn on the connection that reads streams. It moves that to another node if
// this one has no replica of the stream, or does not answer.
func (l *parkingLog) onReplica(ctx context.Context, fn func(*connection) error) (err error) {
	for range len(l.broker.hosts.All()) + 1 {
		var conn *publishConnection
		if conn, err = l.broker.streamReader.connect(ctx); err != nil {
			return err
		}
		if err = fn(conn.connection); err == nil {
			return nil
		}
		l.closeCursor()
		if hasCode(err, amqp.PreconditionFailed) || errors.Is(context.Cause(ctx), errUnanswered) {
			conn.closeQuickly()
		}
		worthAnotherTry := conn.IsClosed() || errors.Is(err, errCancelled)
		if !worthAnotherTry || ctx.Err() != nil {
			break
		}
	}
	return err
}

// exists reports whether the stream exists. It does not wait for a node that is down.
func (l *parkingLog) exists(ctx context.Context) (bool, error) {
	if l.home != nil {
		return l.home.exists(l.name)
	}
	return l.broker.exists(ctx, l.name)
}

// Last implements broker.ParkingLog. It adds a sentinel to the stream.
func (l *parkingLog) Last(ctx context.Context) (*broker.ParkingRecord, error) {
	return l.last(ctx, l.exactTail)
}

// Glance is Last from a replica that may be a moment behind. It writes nothing, so it suits those who ask again and again.
func (l *parkingLog) Glance(ctx context.Context) (*broker.ParkingRecord, error) {
	return l.last(ctx, l.replicaTail)
}

// A tailFinder is exactTail or replicaTail.
type tailFinder func(context.Context, *connection) (streamTail, error)

func (l *parkingLog) last(ctx context.Context, find tailFinder) (*broker.ParkingRecord, error) {
	var last *broker.ParkingRecord
	err := l.do(ctx, func(ctx context.Context) error {
		exists, err := l.exists(ctx)
		switch {
		case err != nil:
			return err
		case !exists:
			return broker.ErrNoDestination
		}
		last, err = l.locate(ctx, find)
		return err
	})
	if err != nil {
		return nil, err
	}
	return last, nil
}

// locate finds the stream's tail, and returns its newest record.
func (l *parkingLog) locate(ctx context.Context, find tailFinder) (last *broker.ParkingRecord, err error) {
	err = l.onReplica(ctx, func(conn *connection) error {
		tail, err := find(ctx, conn)
		if err != nil {
			return err
		}
		last = tail.newest
		l.end = tail.end
		l.newest = tail.newestPosition()
		l.endSeen = time.Now()
		return nil
	})
	return last, err
}

// Read implements broker.ParkingLog.
func (l *parkingLog) Read(ctx context.Context, from int64) ([]broker.ParkingRecord, error) {
	var records []broker.ParkingRecord
	from = max(0, from)
	err := l.do(ctx, func(ctx context.Context) error {
		if from > l.newest {
			if _, err := l.locate(ctx, l.exactTail); err != nil || from > l.newest {
				return err
			}
		}
		err := l.onReplica(ctx, func(conn *connection) (err error) {
			records, err = l.readKnown(ctx, conn, from)
			return err
		})
		if err != nil {
			l.newest = -1 // the stream may have been replaced by a shorter one
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return records, nil
}

// readKnown reads where there is known to be a record, so it can wait for a replica that is behind.
func (l *parkingLog) readKnown(ctx context.Context, conn *connection, from int64) (records []broker.ParkingRecord, err error) {
	if c := l.cursor; c == nil || c.conn != conn || from < c.next || from > c.next+readPrefetch {
		l.closeCursor()
		if l.cursor, err = openCursor(conn, l.name, from, readPrefetch); err != nil {
			return nil, err
		}
	}
	for size := 0; size < readBytes; {
		e, err := l.cursor.receive(ctx)
		if err != nil {
			return nil, err
		}
		record := e.record()
		if record == nil || e.offset < from {
			continue
		}
		records = append(records, *record)
		size += len(record.Data)
		if e.offset >= l.newest {
			l.newest = e.offset
			l.end = max(l.end, e.offset)
			break
		}
	}
	return records, nil
}

// Prepare implements broker.ParkingLog. Its sentinel checks the permission to append, and gives a new stream a last chunk.
func (l *parkingLog) Prepare(ctx context.Context) error {
	return l.do(ctx, func(ctx context.Context) error {
		exists, err := l.exists(ctx)
		if err != nil {
			return err
		}
		if !exists {
			l.forget()
			if err := l.create(ctx); err != nil {
				return err
			}
		}
		return l.broker.publishSentinel(ctx, l.name, "", nil)
	})
}

// create declares the stream, with a replica on each node. It has a new connection, since a declaration can hang while a node is frozen.
func (l *parkingLog) create(ctx context.Context) error {
	if !l.broker.streams {
		return errNoStreams
	}
	return l.broker.onNewConnection(ctx, func(conn *publishConnection) error {
		return conn.onChannel(func(ch *amqp.Channel) error {
			_, err := ch.QueueDeclare(l.name, true, false, false, false, streamArguments(0))
			return err
		})
	})
}

// Append implements broker.ParkingLog.
func (l *parkingLog) Append(ctx context.Context, data []byte) (int64, error) {
	var position int64
	err := l.do(ctx, func(ctx context.Context) error {
		if err := l.refreshEnd(ctx); err != nil {
			return err
		}
		if l.appender == nil {
			l.appender = &appender{broker: l.broker, stream: l.name}
		}
		if err := l.appender.append(ctx, data); err != nil {
			l.closeAppender()
			return err
		}
		l.end++
		l.newest = l.end
		position = l.end
		return nil
	})
	if err != nil {
		return 0, err
	}
	return position, nil
}

// refreshEnd catches up with what others have added to the stream, unless it has just done so. It returns
// broker.ErrNoDestination if the stream has been deleted and made again, since its offsets then begin anew.
func (l *parkingLog) refreshEnd(ctx context.Context) error {
	if l.appender != nil && time.Since(l.endSeen) < endTTL {
		return nil
	}
	known := l.end
	_, err := l.locate(ctx, l.replicaTail)
	if err == nil && l.end < known {
		_, err = l.locate(ctx, l.exactTail)
	}
	if err != nil {
		l.end = known
		l.endSeen = time.Time{}
		return err
	}
	if l.end < known {
		return missingError{errors.New("it has been deleted and made again")}
	}
	return nil
}

// Trim implements broker.ParkingLog. A stream is cut only by its age or size.
func (*parkingLog) Trim(context.Context, int64) error { return errors.ErrUnsupported }

// Retention implements broker.ParkingLog. AMQP cannot see a policy's, so weir doctor looks for that.
func (*parkingLog) Retention(context.Context) time.Duration { return 0 }
