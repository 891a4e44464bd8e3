package ops

import (
	"context"

	"github.com/weir/weir/broker"
)

// A ParkingStore is a Broker whose parking logs can be opened by a tool, with no claim.
type ParkingStore interface {
	// ParkingLogs returns the logs that a group has for a topic, which are none until something has been parked. Reading
	// them disturbs no member. They need no closing beyond the Broker's. Only weir seek appends, while the group is idle.
	ParkingLogs(ctx context.Context, group, topic string) ([]ParkingLog, error)
}

// A ParkingLog is the log of one partition or queue. Several can have the same Partition, where members share that.
type ParkingLog struct {
	broker.ParkingLog
	Partition int32
}
