// Package deadletters holds what the drivers' implementations of ops.DeadLetterStore share.
//
// A queue or a subscription drops a dead letter when it is acknowledged, and the broker counts the rest. A
// log keeps every record, so there the dead letters are the records that have no tombstone.
package deadletters

import (
	"github.com/weir/weir/broker/internal/tombstones"
	"github.com/weir/weir/broker/ops"
)

// A Partition is one partition of a log of dead letters, as it was when it was read.
type Partition struct {
	ID         int32
	Stored     ops.Span // the offsets that the log has
	Tombstones tombstones.Set
}

// IsLive reports whether the record at an offset is still a dead letter.
func (p Partition) IsLive(offset int64) bool {
	return !p.Tombstones.Has(tombstones.Receipt(p.ID, offset))
}

// Live returns the offsets from the first record that is still a dead letter. It is empty if none is.
func (p Partition) Live() ops.Span {
	return ops.Span{From: p.Tombstones.FirstLive(p.ID, p.Stored.From, p.Stored.To), To: p.Stored.To}
}

// Count returns how many dead letters the partitions have.
func Count(partitions ...Partition) (n int64) {
	for _, p := range partitions {
		n += p.Tombstones.CountLive(p.ID, p.Stored.From, p.Stored.To)
	}
	return n
}
