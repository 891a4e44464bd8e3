package weir

import "time"

// An Attempt is what Config.OnAttempt learns of one message's attempt.
type Attempt struct {
	Topic     string
	Partition int32

	// BatchSize is the size of the batch for its first message, so that each batch can be counted
	// once. It is zero for the others, and without a BatchHandler.
	BatchSize int32

	Outcome Outcome
	Err     error

	// Took is how long the handler ran.
	Took time.Duration

	// Age is the time from the message's timestamp to the end of the attempt.
	// Where that is missing, later than the message's arrival or plainly in the
	// wrong unit, it counts from when weir received the message.
	Age time.Duration
}

// A Claim is this member's ownership of a partition or queue, from when the member gets it until it lets go or loses it.
type Claim struct {
	Topic     string
	Partition int32

	// Lost tells OnRevoke that there was no drain: the handlers are cancelled but may not have
	// returned, and another member may be at work already.
	Lost bool
}

// A DeadLetter is what Config.OnDeadLetter learns.
type DeadLetter struct {
	Message     *Message // as the handler first got it, so also decoded; the hook's to keep
	Destination string
	Reason      string // its weir-reason, which docs/reference/formats.md lists
	Err         error
	Attempts    int
}
