package broker

import (
	"context"
	"fmt"
	"time"
)

// MaxParkingRecord is the size of the largest record in a ParkingLog.
const MaxParkingRecord = 512 << 10

// A ParkingLog is an append-only log in the broker, in which the Consumer keeps the messages and the state
// of a claim's waiting keys. Each partition or queue has its own for each group, and every claim on it gets the same.
//
// The driver only stores bytes. The Consumer packs messages into records, and copes with a record that is
// stored twice, or late, or by a member that has lost its claim. The log is as durable as its source.
//
// Calls never overlap, have a deadline of their own, and return soon after ctx ends. An error wraps
// ErrDenied if a permission is missing, and ErrNoDestination if the log does not exist. Only Prepare creates it.
type ParkingLog interface {
	// Name is the topic or queue, for people.
	Name() string

	// Last returns the newest record, or nil if there is none. It must see every record that was confirmed
	// to anyone before the call, so it fails rather than answer from a replica or a count that may be behind.
	Last(ctx context.Context) (*ParkingRecord, error)

	// Read returns the next records, in order, starting with the first that is kept at or after from. It
	// returns about a megabyte of them at most, and none only if there is none. The caller keeps them.
	Read(ctx context.Context, from int64) ([]ParkingRecord, error)

	// Prepare creates the log unless it exists, and checks what it can of the permission to append.
	Prepare(ctx context.Context) error

	// Append adds a record, and returns once the broker has confirmed it. After an error it may have been stored.
	// The position is the record's, or one before that and after all that this value has returned before.
	Append(ctx context.Context, data []byte) (position int64, err error)

	// Trim lets the broker delete the records before a position, and never one at or after it.
	// It returns errors.ErrUnsupported where the broker cannot.
	Trim(ctx context.Context, before int64) error

	// Retention is how long the broker keeps a record, or zero if that is for good. The
	// Consumer writes anew what it still needs, well before then.
	Retention(ctx context.Context) time.Duration
}

// A ParkingRecord is one record of a ParkingLog. Positions start at zero or above, and rise, with gaps.
type ParkingRecord struct {
	Position int64
	Data     []byte
}

// A DroppableLog is a ParkingLog that cannot be trimmed, but can be deleted whole.
type DroppableLog interface {
	// Drop deletes the log, which holds nothing that is needed. It must have no effect once the claim has moved on.
	Drop(ctx context.Context) error
}

// A LimitedLog is a ParkingLog that can hold only so much.
type LimitedLog interface {
	// Full reports whether it has half of that. No more messages are parked then, since the other half is
	// for the records that let it shrink. It does no I/O.
	Full() bool
}

// A TypedCodec turns the Typed of a driver's headers into bytes and back, so that a parked
// message keeps them. The bytes are a stored format.
type TypedCodec interface {
	EncodeTyped(value fmt.Stringer) ([]byte, error)
	DecodeTyped(data []byte) (fmt.Stringer, error)
}

// A ReplaySource is a Source that gets replayed dead letters apart from its other messages, and
// hands them to Claim.DeliverReplays.
type ReplaySource interface {
	// AwaitReplays looks for replays at once, and returns when the claim has been delivered all that the
	// broker had stored by then. It also returns if they cannot be read, or when ctx ends. The Consumer calls it
	// at the start of an ordered claim and after a pause, and starts no other message meanwhile.
	// It may be called before Sink.Open has returned.
	AwaitReplays(ctx context.Context)
}
