package broker

import (
	"context"
	"time"
)

// MaxMarker is the size of the largest marker. A marker is a few bytes that the Consumer stores with
// a claim, so that the next owner can tell which messages may have crashed the process.
const MaxMarker = 600

// A Sink is the Consumer as a driver sees it. Its methods may be called
// concurrently, until Consume returns.
type Sink interface {
	// Open starts a claim. Any earlier claim on the same partition or queue
	// must have ended. Open returns after the first call of source.Credit.
	Open(info ClaimInfo, source Source) Claim

	// Waiting says why topic cannot be consumed now, or with nil that it can. A
	// member that is connected and has no claim to take is not waiting. Every
	// topic is waiting until the driver says otherwise.
	Waiting(topic string, cause error)

	// Shards reports how many shards a topic has, where the driver assigns them to members by their
	// Shares. It is not called where the broker assigns partitions.
	Shards(topic string, n int)

	// Began reports that the group had no position on a log, and now starts at start. old is how
	// many messages were already stored from there on.
	Began(topic string, start Start, old int64)

	// PermissionMissing reports a feature that is off because a permission is missing. A nil cause
	// clears it. of names the topic or destination that is affected, or is empty for all.
	PermissionMissing(use Use, of string, cause error)

	// EmptyPoll counts a wait for messages that brought none.
	EmptyPoll()

	// Rebalanced counts a change in the set of this member's claims.
	Rebalanced()

	// Missed counts n messages that the broker deleted before they were read.
	Missed(topic string, partition int32, n int64)
}

// ClaimInfo says which partition or queue a claim is on, and what the driver supports there.
type ClaimInfo struct {
	Topic     string
	Partition int32

	// KeepsMarker says that Source.Mark works. Marker is then what was last stored
	// for this partition or queue, or nil. Where members share a queue, each
	// takes over the marker of one that has gone.
	KeepsMarker bool
	Marker      []byte

	// AckTimeout is how long the broker lets a delivery stay unsettled, or zero
	// for no limit. The Consumer ends the claim by itself before it would pass.
	AckTimeout time.Duration

	// Parking is where the claim's waiting keys are kept, or nil if it has no such place. It may be used from
	// before Sink.Open returns until the claim has ended. What is appended counts only while the claim is
	// confirmed, so the driver goes on confirming during a drain, and while the claim has no messages.
	Parking ParkingLog
}

// A Claim is this member's hold on a partition or queue, from Sink.Open until it ends. The
// driver ends it with Revoke or Lose. Calls on an ended claim do nothing.
type Claim interface {
	// Deliver hands over the next messages, in the broker's order. It may
	// change them, and keeps copies, so the driver can reuse their memory.
	// Deliver does not wait for handlers, and the Source knows its new credit by
	// the time it returns. Calls for one claim must not overlap.
	Deliver(msgs []Message)

	// DeliverReplays is Deliver for replayed dead letters, which run before the other messages of their keys.
	// Its calls must not overlap with those of Deliver either.
	DeliverReplays(msgs []Message)

	// Confirm says that the broker will give the claim to nobody else before
	// until. No handler starts on a claim that is not confirmed.
	Confirm(until time.Time)

	// Backlog says how many messages wait at the broker, not yet delivered. It
	// never calls the Source.
	Backlog(n int64)

	// Crowded says that the driver, for a limit of its own, can deliver no more
	// until some messages are settled. It is repeated for as long as that lasts.
	Crowded()

	// Foreign says whether a consumer that is not weir shares the group, and so may get this partition next.
	// It would know nothing of parked keys, so nothing more is parked meanwhile.
	Foreign(present bool)

	// Revoke starts an orderly end: running handlers get the drain timeout to
	// finish, and no others start.
	Revoke()

	// Ended is closed after the last settlement. Unless the claim was lost, the
	// driver then saves progress and lets go.
	Ended() <-chan struct{}

	// Lose ends the claim at once: its handlers are cancelled, and their
	// results dropped. Nothing is settled after Lose returns.
	Lose(cause error)
}

// A Source is the driver's side of a claim. Calls of Settle and Credit never
// overlap, and may come from within any call on a Claim or Sink. So they must
// not wait for I/O, make such a call, or need a lock that is held during one.
type Source interface {
	// Mark replaces the claim's marker, of at most MaxMarker bytes; nil clears it.
	// It returns once the broker has it, and otherwise keeps trying until ctx
	// ends. Calls never overlap, but may run beside the other methods.
	Mark(ctx context.Context, marker []byte)

	// Settle marks the messages with these receipts as finished, in any order.
	// The slice is only valid during the call.
	Settle(receipts []int64)

	// Credit says how many messages the claim should hold from now on. It is
	// also called after each Settle.
	Credit(c Credit)
}

// Credit is back-pressure. Its figures count messages that are delivered and
// not yet settled; the Consumer turns its limit in bytes into messages.
type Credit struct {
	// Want is enough to keep the handlers busy. A driver should supply that
	// many, up to Max, and may pass it where that is cheaper.
	Want int

	// Need is Want without the reserve that covers a slow fetch. It is for a driver on which each
	// prefetched message has a cost.
	Need int

	// Max is the claim's share of the buffer. A driver passes it by no more
	// than one fetch or prefetch window.
	Max int

	// Full says that the claim's share of the buffer has no byte left. A driver that is
	// sent messages all the same can keep them back until it has.
	Full bool

	// Parking says that keys fail, and that the Consumer makes room by parking them when it is Crowded. A driver
	// on which a large prefetch is costly can wait a while for that, before it supplies a Need of thousands.
	Parking bool

	// Copying says that many messages have just gone to the parking log. While they do, credit comes back
	// as fast as that log takes them, however slow the handler is.
	Copying bool
}
