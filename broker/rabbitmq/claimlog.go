package rabbitmq

import (
	"context"
	"errors"

	"github.com/weir/weir/broker"
)

// A claimLog is the parking log that goes with a claim's lock. It implements broker.DroppableLog too.
type claimLog struct {
	*parkingLog
	lock *lock

	// provesAppends says that the claim is confirmed without its lock, so each append has to prove that.
	provesAppends bool
}

// openParkingLog returns the log of the claim's lock, or nil if it can have none.
func (c *claim) openParkingLog(provesAppends bool) broker.ParkingLog {
	if c.lock == nil {
		return nil
	}
	q := c.queue
	name := q.broker.names.parked(q.name, c.lockSuffix)
	if !q.broker.streams {
		// A stream that another member has made may hold keys, and must be obeyed.
		if exists, err := c.conn.exists(name); !exists && (err == nil || errors.Is(classify(err), broker.ErrDenied)) {
			q.sink.PermissionMissing(broker.ForParking, q.topic.Name, errNoStreams)
			return nil
		}
	}
	return &claimLog{q.broker.newParkingLog(name, c.conn), c.lock, provesAppends}
}

// Append implements broker.ParkingLog. A member of an unordered queue goes on handling messages without proof of its
// lock. But a record counts only if it was stored before any other member had the log.
func (l *claimLog) Append(ctx context.Context, data []byte) (int64, error) {
	position, err := l.parkingLog.Append(ctx, data)
	if err == nil && l.provesAppends {
		err = l.do(ctx, l.lock.awaitProof)
	}
	return position, err
}

// Drop implements broker.DroppableLog. It proves the lock, and then deletes the stream on the lock's
// connection. The lock lasts as long as that does, so a member that has lost it cannot delete.
func (l *claimLog) Drop(ctx context.Context) error {
	return l.do(ctx, func(ctx context.Context) error {
		if !l.broker.streams {
			return errNoStreams // it could not be made again
		}
		if err := l.lock.awaitProof(ctx); err != nil {
			return err
		}
		l.forget()
		return l.lock.conn.deleteQueue(l.name)
	})
}
