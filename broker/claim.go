package broker

import "time"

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

	// EmptyPoll counts a wait for messages that brought none.
	EmptyPoll()

	// Rebalanced counts a change in the set of this member's claims.
	Rebalanced()

	// Missed counts n messages that the broker deleted before they were read.
	Missed(topic string, partition int32, n int64)
}

// ClaimInfo names what a claim is on.
type ClaimInfo struct {
	Topic     string
	Partition int32
}

// A Claim is this member's right to a partition or queue, for one spell. The
// driver ends it with Revoke or Lose. Calls on an ended claim do nothing.
type Claim interface {
	// Deliver hands over the next messages, in the broker's order. It may
	// change them, and keeps copies, so the driver can reuse their memory.
	// Deliver never waits for a handler, and the Source knows its new credit by
	// the time it returns. Calls for one claim must not overlap.
	Deliver(msgs []Message)

	// Confirm says that the broker will give the claim to nobody else before
	// until. No handler starts on a claim that is not confirmed.
	Confirm(until time.Time)

	// Backlog says how many messages wait at the broker, not yet delivered. It
	// never calls the Source.
	Backlog(n int64)

	// Revoke starts an orderly end: running handlers get the drain timeout to
	// finish, and no others start. The channel closes after the last settlement;
	// the driver then saves progress and lets go.
	Revoke() <-chan struct{}

	// Lose ends the claim at once: its handlers are cancelled, and their
	// results dropped. The Source is not called after Lose returns.
	Lose(cause error)
}

// A Source is the driver's side of a claim. Calls never overlap, and may come
// from within any call on a Claim or Sink. So they must not wait for I/O, make
// such a call, or need a lock that is held during one.
type Source interface {
	// Settle marks the messages with these receipts as finished, in any order.
	// The slice is only valid during the call.
	Settle(receipts []int64)

	// Credit says how many messages the claim should hold from now on. It is
	// also called after each Settle.
	Credit(c Credit)
}

// Credit is back-pressure. Both figures count messages that are delivered and
// not yet settled; the Consumer turns its limit in bytes into messages.
type Credit struct {
	// Want is enough to keep the handlers busy. A driver should supply that
	// many, up to Max, and may pass it where that is cheaper.
	Want int

	// Max is the claim's share of the buffer. A driver passes it by no more
	// than one fetch or prefetch window.
	Max int
}
