package rabbitmq

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/broker"
)

// A parking log's stream has records, and between them the sentinels of its readers. A sentinel says that the offsets
// after its newestHeader, up to its throughHeader, have no record. So the newest record is found without reading them all.
const (
	newestHeader  = "weir-newest"
	throughHeader = "weir-through"

	// chunkPrefetch is more than a chunk has. The broker puts into one only what was published at the same moment.
	chunkPrefetch = 256
)

// A streamTail is the end of a parking log, as far as it has been read.
type streamTail struct {
	end    int64                 // the last offset
	newest *broker.ParkingRecord // nil if there is none up to there
}

// add takes the stream's next entry.
func (t *streamTail) add(e *streamEntry) {
	t.end = e.offset
	if record := e.record(); record != nil {
		t.newest = record
	}
}

// newestPosition returns -1 if there is no record.
func (t *streamTail) newestPosition() int64 {
	if t.newest == nil {
		return -1
	}
	return t.newest.Position
}

// record returns nil for a sentinel.
func (e *streamEntry) record() *broker.ParkingRecord {
	if len(e.Body) == 0 {
		return nil
	}
	return &broker.ParkingRecord{Position: e.offset, Data: e.Body}
}

// previous returns the highest offset before a sentinel that may have a record, or -1.
func (e *streamEntry) previous() int64 {
	newest, hasNewest := e.Headers[newestHeader].(int64)
	through, hasThrough := e.Headers[throughHeader].(int64)
	if hasNewest && hasThrough && through >= e.offset-1 {
		return min(newest, e.offset-1)
	}
	return e.offset - 1
}

// replicaTail returns the tail of the replica on the connection's node, which may be behind.
func (l *parkingLog) replicaTail(ctx context.Context, conn *connection) (tail streamTail, err error) {
	chunk, err := l.lastChunk(ctx, conn)
	if err != nil {
		return tail, err
	}
	for _, e := range chunk {
		tail.add(e)
	}
	if tail.newest == nil {
		tail.newest, err = l.newestBefore(ctx, conn, chunk[0])
	}
	return tail, err
}

// exactTail returns a tail that has all that was confirmed before the call.
func (l *parkingLog) exactTail(ctx context.Context, conn *connection) (streamTail, error) {
	tail, err := l.replicaTail(ctx, conn)
	if err != nil {
		return tail, err
	}
	id := rand.Text()
	if err := l.broker.publishSentinel(ctx, l.name, id, amqp.Table{newestHeader: tail.newestPosition(), throughHeader: tail.end}); err != nil {
		return tail, err
	}
	c, err := openCursor(conn, l.name, tail.end+1, readPrefetch)
	if err != nil {
		return tail, err
	}
	defer c.close()
	for {
		e, err := c.receive(ctx)
		if err != nil {
			return tail, err
		}
		tail.add(e)
		if e.MessageId == id {
			return tail, nil
		}
	}
}

// lastChunk returns at least one entry, the last of which is the replica's last. The broker sends a chunk in one go.
func (l *parkingLog) lastChunk(ctx context.Context, conn *connection) ([]*streamEntry, error) {
	c, err := openCursor(conn, l.name, "last", chunkPrefetch)
	if err != nil {
		return nil, err
	}
	defer c.close()
	briefly, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	first, err := c.receive(briefly)
	// Silence does not prove that the stream is empty, so it is given something to send.
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		if err = l.broker.publishSentinel(ctx, l.name, "", nil); err == nil {
			first, err = c.receive(ctx)
		}
	}
	if err != nil {
		return nil, err
	}
	rest, err := c.receiveSent()
	return slices.Insert(rest, 0, first), err
}

// newestBefore returns the newest record before a sentinel, or nil if the stream has kept none.
func (l *parkingLog) newestBefore(ctx context.Context, conn *connection, e *streamEntry) (*broker.ParkingRecord, error) {
	for offset := e.previous(); offset >= 0; offset = e.previous() {
		c, err := openCursor(conn, l.name, offset, 1)
		if err != nil {
			return nil, err
		}
		e, err = c.receive(ctx)
		c.close()
		if err != nil || e.offset > offset {
			return nil, err
		}
		if record := e.record(); record != nil {
			return record, nil
		}
	}
	return nil, nil
}
