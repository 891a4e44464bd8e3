package rabbitmq

import (
	"context"

	"github.com/weir/weir/broker/internal/adopt"
)

// warnOfStrandedLogs logs the parked messages that no member of this kind runs, since ordered and unordered members do
// not read each other's logs. A log that cannot be read now is passed over; weir status counts its messages all the same.
func (q *queue) warnOfStrandedLogs(ctx context.Context) {
	for _, name := range q.logsOfOtherKind(ctx) {
		if parked, _ := adopt.HasParked(ctx, glancingLog{q.broker.newParkingLog(name, nil)}); parked {
			q.log.Error("messages were parked under another --key or --order, and this member does not run them; "+
				"run a member with the old flags until weir keys list shows nothing", "parked", name)
		}
	}
}

// logsOfOtherKind returns the names that the queue's logs would have if its order were changed.
func (q *queue) logsOfOtherKind(ctx context.Context) (names []string) {
	b := q.broker
	switch {
	case q.shard != "": // a shard is always ordered
	case q.sub.Ordered:
		highest, _ := b.highestNumber(ctx, q.name, 0) // after an error it is the highest so far
		for n := 1; n <= highest; n++ {
			names = append(names, b.names.parked(q.name, memberLockSuffix(n)))
		}
	default:
		names = append(names, b.names.parked(q.name, ""))
	}
	return names
}
