package ops

import (
	"context"
	"time"
)

// A GroupDescriber is a Broker that can tell how far a group has come, whoever runs it.
type GroupDescriber interface {
	// DescribeGroup reads a group's lag and consumers. With no topics it covers those on which the group has a
	// position or a member.
	DescribeGroup(ctx context.Context, group string, topics []string) (GroupDescription, error)

	// Groups lists the groups, where the broker has them.
	Groups(ctx context.Context) ([]string, error)
}

// A GroupDescription is the broker's view of a group.
type GroupDescription struct {
	Parts     []PartitionLag // by topic and partition
	Missing   []string       // the topics that do not exist
	Consumers []Consumer

	// Unknown says what the broker does not tell, and how to change that.
	Unknown []string

	// Unreadable has one sentence for each partition or queue that exists but could not be read, as when its
	// node is down. Those are left out of Parts, and a group is not called healthy while there is one.
	Unreadable []string
}

// A PartitionLag says how far a group has come in one partition or queue.
type PartitionLag struct {
	Topic     string
	Partition int32

	// Lag counts the unfinished messages of a log, and those that wait in a queue.
	Lag int64

	// Unacknowledged counts those that a queue's consumers have, or is nil if that is not known.
	Unacknowledged *int64

	// The remaining fields are for a log. Position is -1 where the group has none. Offsets from there up
	// to Through are finished too, except those in Unfinished.
	Start, End        int64
	Position, Through int64
	Unfinished        []int64

	// Gaps are the offsets between Start and End that no message has, where they are too many to count as
	// messages. Added then rises with each message, as End does elsewhere.
	Gaps  []Span
	Added int64

	// Replays is the part of Lag that is replayed dead letters.
	Replays int64

	// Oldest is the timestamp at Position, which is read only for the partition with the most lag.
	Oldest time.Time

	Owner string // the ID of a Consumer, or SeveralOwners
}

// SeveralOwners is the Owner of a partition or queue that more than one consumer has.
const SeveralOwners = "several"

// A Span is the offsets from From up to, but not including, To.
type Span struct{ From, To int64 }

// Count returns how many offsets of a span are not in a gap.
func (p *PartitionLag) Count(s Span) int64 {
	n := s.To - s.From
	for _, gap := range p.Gaps {
		n -= max(0, min(s.To, gap.To)-max(s.From, gap.From))
	}
	return n
}

// A Consumer is one of the group's consumers, as the broker sees it. On a queue only their number is known,
// and the fields are empty.
type Consumer struct {
	ID   string // the member's own, where the broker has that
	Host string

	// Weir says that the consumer runs weir, whatever its ID.
	Weir bool

	// Idle says that it has no partition and asks for none, as when its drain is over.
	Idle bool
}

// A Seeker is a GroupDescriber that can move a group's positions.
type Seeker interface {
	GroupDescriber

	// Locate returns each partition's first offset that is stamped at or after t, or else its end.
	Locate(ctx context.Context, topic string, t time.Time) (map[int32]int64, error)

	// Seek sets positions, and forgets what was finished beyond them. It fails
	// unless all the group's consumers are Idle.
	Seek(ctx context.Context, group string, to []Position) error
}

// A Position is the next offset that a group reads in a partition.
type Position struct {
	Topic     string
	Partition int32
	Offset    int64
}
