package ops

import (
	"context"
	"fmt"

	"github.com/weir/weir/internal/base/plain"
)

// An OrphanFinder is a ParkingStore whose parking logs outlast the partitions that they are for.
type OrphanFinder interface {
	// Orphans returns, sorted by topic, what a group has parked for partitions that no longer exist.
	Orphans(ctx context.Context, group string) ([]Orphan, error)
}

// An Orphan counts the parked messages of a topic that has been deleted, or made again with fewer partitions.
// No member has a claim on their partitions, so none can run them or give them up.
type Orphan struct {
	Topic string

	// Has is how many partitions the topic has now, which is zero if it is deleted. Needs is how many would reach all the messages.
	Has, Needs int32

	Keys, Messages int64
}

// Covers reports whether what is parked on a partition is among the orphan's messages.
func (o Orphan) Covers(topic string, partition int32) bool {
	return topic == o.Topic && partition >= o.Has
}

// String says what is wrong, in a clause.
func (o Orphan) String() string {
	why := "has been deleted"
	if o.Has > 0 {
		why = "has been made again with only " + plain.Count(int(o.Has), "partition")
	}
	return fmt.Sprintf("%s of %s cannot run, since topic %s %s", plain.Count(o.Messages, "parked message"), plain.Count(o.Keys, "key"), plain.Name(o.Topic), why)
}

// Advice says how to get the messages out, in whole sentences.
func (o Orphan) Advice() string {
	step := "Create the topic again with"
	if o.Has > 0 {
		step = "Give the topic"
	}
	return fmt.Sprintf("%s at least %s. The members then try them again, and weir keys dead-letter --all can make dead letters of those that still wait.",
		step, plain.Count(int(o.Needs), "partition"))
}
