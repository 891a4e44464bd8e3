package sched

import (
	"math"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/parking"
)

// Time is a reading of the caller's monotonic clock.
type Time = time.Duration

// Never is later than any Time.
const Never Time = math.MaxInt64

// Config holds the scheduler's settings. It has no defaults.
type Config struct {
	Concurrency int           // jobs at once
	BatchSize   int           // messages in a job
	BatchBytes  int           // the sum of their sizes, unless there is only one
	BatchPerKey int           // messages of one key in a job
	BatchWait   time.Duration // for a batch to fill; above zero, a batch also spans the claims of a topic
	Attempts    int
	Backoff     time.Duration
	MaxBackoff  time.Duration // caps the wait after a failure, and for a message that came too early
	Timeout     time.Duration // of a job; the caller enforces it
	MaxWait     time.Duration // for a message that came too early
	Hold        bool          // keep a key waiting rather than make a dead letter
	PassOn      bool          // a Diverted message becomes a DeadLetter, for another member
	Rate        float64       // messages a second; zero is no limit
	MaxMessages int
	MaxBytes    int
	Prefetch    int    // messages that one claim buffers; zero is no limit
	Seed        uint64 // for jitter; no two members have the same
	Tenants     bool   // the tenants of a claim take turns
	NoParking   bool   // nothing more is parked, though what has been still runs

	// Pattern, if set, is the name of the one topic that the topics of all claims count as. They still take turns.
	Pattern string

	// Epoch is Time zero in Unix milliseconds. Only what is parked has such times.
	Epoch int64

	// ErrorText returns the text of a handler's error.
	ErrorText func(error) string

	// Original returns a copy of the job's message with this serial as it was before the handler got it, or nil if there is none at hand.
	Original func(job *Job, serial int64) *broker.Message
}

// A ClaimID is the caller's name for a claim. It is never used twice.
type ClaimID uint64

// A LaneID names the messages of one partition that run one at a time. It is a hash of their key, so a
// collision costs parallelism and never order. It is stored with a parked key, so every process must compute the same.
type LaneID uint64

// The lanes that do not stand for a key. FirstKeyLane is the lowest id of one that does.
const (
	Unordered     LaneID = iota // each message has a lane to itself
	PartitionLane               // the partition's own order; a batch may be a run of it
	FirstKeyLane
)

// ReplayBit is set in the id of the lane that has a key's replayed dead letters, and in no other; see replays.go.
const ReplayBit LaneID = parking.ReplayBit

// isPartition reports whether a lane stands for the partition's own order.
func (id LaneID) isPartition() bool { return id&^ReplayBit == PartitionLane }

// Inputs are what has happened since the last Step.
type Inputs struct {
	Events      []Event // in order
	Jobs        []*Job  // finished, with their results
	DeadLetters []*DeadLetter
	Parking     []*ParkingCall
}

// An Event is news about a claim.
type Event struct {
	Kind  EventKind
	Claim ClaimID

	Info      broker.ClaimInfo // Open
	Arrivals  []Arrival        // Deliver; copied during the Step
	Screened  *Screening       // Deliver, if the caller decodes or filters
	Until     Time             // Confirm, Revoke and Stop
	Steering  *Steering        // Steer
	Serial    int64            // Skip
	Job       *Job             // Overdue
	Repair    *Repair          // Mend
	Survivors Survivors        // Survived; it must not be changed afterwards
	Is        bool             // Open: the driver says when its replays are delivered; Foreign: there is such a consumer
}

// An EventKind says which fields of an Event are set.
type EventKind uint8

// The kinds of event.
const (
	Open        EventKind = iota // a claim begins
	Deliver                      // messages have arrived
	Confirm                      // handlers may start before Until
	Revoke                       // drain the claim, and cancel what still runs at Until
	Lose                         // end the claim now
	Marked                       // the claim's last Mark is stored
	Crowded                      // the driver can take no more messages until some are settled
	Stop                         // revoke every claim, and each one that opens later
	Steer                        // put new Steering into force
	Skip                         // make a dead letter of a message, whatever its claim
	Overdue                      // a job still runs after its timeout, and another may have its worker
	Foreign                      // a consumer that is not weir has joined or left the group
	CaughtUp                     // the replays that were awaited are delivered
	FindReplays                  // the driver may have more replays than when the claim opened, so wait for them again
	Mend                         // do what an operator asks for keys that wait, whatever their claims
	Survived                     // the group reports claims that were lost, and were no crashes
)

// An Arrival is a delivered message, with all that the scheduler needs to know
// of it. A handler may change the message itself.
type Arrival struct {
	Message *broker.Message
	Receipt int64
	Stamp   int64 // its Time in Unix milliseconds, or 0
	Size    int
	Lane    LaneID
	Tenant  parking.Text

	// Encoded is nil unless Message has been decoded.
	Encoded *Encoded

	// Invalid, if not nil, keeps the message from the handler.
	Invalid *Invalid
}

// An Outcome is what came of an attempt.
type Outcome uint8

// The outcomes.
const (
	Done Outcome = iota
	Failed
	Permanent
	Postponed
	NotYet
	Crashed   // the service that the handler calls has died
	Unstarted // the handler was not called, because the claim was no longer confirmed
	Diverted  // the canary failed, so it is for the stable handler at once
)

// A Result is an outcome, with its error and delay.
type Result struct {
	Outcome       Outcome
	NoCause       bool          // Err only names the outcome, so there is nothing to warn of
	Throttled     bool          // for Postponed: the handler's service limits its rate
	Scheduled     bool          // for Postponed: the message is not due before its Delay, and nothing is wrong
	AllRoutesDown bool          // for a DownRoute: so is every other
	DownRoute     RouteID       // see RouteDownError
	Delay         time.Duration // for Postponed; zero asks for a backoff
	Err           error
}

// A Job is one call of the handler. The caller sets its results and returns it
// in Inputs.Jobs, and must not keep it after that.
type Job struct {
	Claim  ClaimID
	Others []ClaimID // the further claims that a batch has messages of, all on one topic
	Items  []Item

	// Itemized says that each Item has its own Result. Otherwise the job's one
	// Result stands for all of them.
	Itemized bool
	Result   Result

	// LeftOut is how many of the last Items the caller did not run. Unless the job IsRun, it may reorder
	// them for that. Those that run then keep their order, and none Follows one that is left out.
	LeftOut int

	claim       *claim
	run         bool // the items are of PartitionLanes
	alone       bool // nothing else runs
	recorded    bool // its claim's marker lists it
	overdue     bool // it has given up its worker
	interrupted bool // its handler has been cancelled for the sake of one of its several claims
	isRetry     bool // its messages have failed before
	concurrency int  // the topic's jobs when it was made, itself included
	backupBytes int  // the size of the caller's copies of the messages, which count against the buffer
	started     Time
	startBy     Time  // under a RateShare, or zero
	ordinal     int64 // counts its topic's jobs as they are made
}

// An Item is one message of a Job.
type Item struct {
	// Message is the caller's while the job is out. Unless the whole job is
	// Done, the caller returns it unchanged, or puts such a copy here.
	Message *broker.Message
	Attempt int
	Arrived Time
	Stamp   int64 // of its Arrival
	Result  Result
	Route   Route

	follows bool // it is not the first of its lane in the job
	entry   *entry
}

// A Route says which handler may have a message.
type Route uint8

// The routes.
const (
	Either   Route = iota // the canary or the stable one
	Fallback              // the stable one, right after the canary has failed
	Stable                // the stable one, from then on
)

// A Reason says why a message became a dead letter.
type Reason string

// The reasons.
const (
	ReasonExhausted Reason = "exhausted"
	ReasonPermanent Reason = "permanent"
	ReasonInvalid   Reason = "invalid"
	ReasonCrash     Reason = "crash"
	ReasonTooEarly  Reason = "too-early"
	ReasonSkipped   Reason = "skipped"
	ReasonCanary    Reason = "canary" // see Config.PassOn
)

// Reasons lists those of dead letters.
var Reasons = [...]Reason{ReasonExhausted, ReasonPermanent, ReasonInvalid, ReasonCrash, ReasonTooEarly, ReasonSkipped}

// A DeadLetter asks the caller to store a dead letter. The caller sets StoreErr
// and returns it in Inputs.DeadLetters.
type DeadLetter struct {
	Claim    ClaimID
	Message  *broker.Message // as people see it; read only
	Stored   *broker.Message // with the bytes to store; read only
	Reason   Reason
	Cause    error
	Attempts int
	Serial   int64 // of a Skip

	StoreErr error

	entry    *entry
	refusals int // how often the broker has refused it
}

// Effects are what the caller must do after a Step. They are valid until the
// next one.
type Effects struct {
	Updates      []Update
	Cancel       []ClaimID // the drain has timed out
	Ended        []ClaimID // nothing more will be said of these
	Start        []*Job
	DeadLetters  []*DeadLetter
	Marks        []Mark
	Parking      []*ParkingCall
	AwaitReplays []ClaimID // have the driver deliver the replays that are stored, and then say CaughtUp
	Notices      []Notice
	Wake         Time // Step again by then
}

// An Update is news for the driver about one claim.
type Update struct {
	Claim   ClaimID
	Settled []int64 // receipts
	Credit  broker.Credit
}

// A Mark asks the caller to store a claim's marker, and then to say Marked.
type Mark struct {
	Claim  ClaimID
	Marker []byte // nil clears it
}

// A Notice is something that people should hear of.
type Notice struct {
	Kind      NoticeKind
	Topic     string
	Message   *broker.Message // read it before any job starts
	Cause     error
	Count     int
	Wait      time.Duration
	Key       string // of a parked key
	Partition int32  // set in the notices on parking

	// Unordered says that no other message can wait for Message.
	Unordered bool
}

// A NoticeKind says which fields of a Notice are set, beside the topic.
type NoticeKind uint8

// The kinds of notice.
const (
	OutageBegan NoticeKind = iota // Message, Cause
	OutageEnded
	HandlerHangs    // an outage has begun; Count, of jobs past their timeout
	MayBeOutage     // a message is held, since others fail too; Message, Cause
	NoBudget        // a message is held, since the budget is used up; Message, Cause
	SingledOut      // Message, Cause; Count, of its postponements
	KeyHeld         // a message is held under Config.Hold; Message, Cause
	FieldNeverFound // a message is held, since none has been valid; Message, Cause
	QuarantineBegan // Count, of crashes
	QuarantineEnded
	HandedBack    // a claim is given back before the broker's acknowledgement timeout
	ThrottleBegan // an outage has begun in which the handler asks for a lower rate; Message, Cause, Wait
	RetryDue      // a message has a long wait; Message, Wait, and Count, the number of its next attempt
	ParkingBegan  // a claim has parked its first key; Key
	ParkingEnded
	ParkedUnreadable // Key, Cause
	ParkedGivenUp    // an operator has given up on messages that cannot be read; Key, Count
	ParkedMayBeLost  // the last owner left parked keys, and there are none
)
