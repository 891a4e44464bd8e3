package broker

import (
	"context"
	"errors"
	"time"
)

// ErrDenied is wrapped by the error of a call that lacks a permission.
var ErrDenied = errors.New("the broker denies it")

// MaxNote is the size of the largest Note, Body and Detail together.
const MaxNote = 64 << 10

// A Controller is a Broker that can carry a group's heartbeats and commands.
type Controller interface {
	// Control returns a link to a group's feeds, without any I/O. member is empty for a tool, such as weir status.
	Control(group, member string) Control
}

// A TopicController is a Controller that replicates its feeds as safely as the topics that the group consumes.
type TopicController interface {
	Controller

	// ControlOf is Control for a member that consumes these topics.
	ControlOf(group, member string, topics []string) Control
}

// A Control is one member's link to the others, apart from its claims. Its
// methods may be called concurrently. A member's Control creates the feeds that are
// missing at the broker. A tool's Control returns ErrNoDestination instead.
type Control interface {
	// Post returns once the broker has the note. It keeps nothing to send later.
	Post(ctx context.Context, feed Feed, n Note) error

	// Follow passes a feed's notes to r until ctx ends or the link fails. It starts
	// with the oldest command, with the heartbeats of the last back (each member's latest,
	// at least), or with the current or next summary. Only one call at a time follows a feed.
	//
	// Its error wraps ErrNoDestination if the feed does not exist and cannot be created. After any error
	// but that or ErrDenied, a starting member waits, since commands that it cannot read may hold a pause.
	Follow(ctx context.Context, feed Feed, back time.Duration, r Reader) error

	// Absent returns those of the members that the broker knows to be gone.
	Absent(ctx context.Context, members []string) ([]string, error)

	Close()
}

// A Feed is one of a group's streams of notes. All readers see one order.
type Feed uint8

// The feeds.
const (
	Heartbeats Feed = iota // from all members; kept for HeartbeatHistory
	Summaries              // from one member to all; not kept
	Commands               // from operators, under a permission of their own; kept for good
)

// HeartbeatHistory is how long heartbeats are kept, at least.
const HeartbeatHistory = 10 * time.Minute

// A Note is a message on a Feed.
type Note struct {
	Body []byte

	// Only a heartbeat has these fields. Group is empty where heartbeats of all groups travel
	// together and the sender named none; Post ignores it.
	Detail  []byte
	Group   string
	Goodbye bool

	// Report, of at most MaxNote bytes, goes with a heartbeat. It has keys and errors, so it
	// reaches only readers of this group's feed. It may arrive in a Note of its own, with no Body.
	Report []byte
}

// A Reader takes what Follow reads. Calls do not overlap.
type Reader interface {
	// Note takes the next note. One that reached the feed by a route that is not allowed arrives empty.
	Note(n Note)

	// Current is called once, when all that was stored at the start has been passed.
	Current()
}

// A Share is how much of a topic a member asks for.
type Share struct {
	// Weight is relative to the other members'. At zero the driver revokes its
	// claims on the topic, and takes no more.
	Weight float64

	// Turns is for a queue that members consume together: how many turns, up to
	// MaxTurns, this one takes in each round of deliveries.
	Turns int

	// Want and Max apply where the driver assigns shards. The driver takes free shards until it has
	// Want, and lets go of those beyond Max. It also takes any that nobody wants.
	Want, Max int

	// Canary says that a canary fleet is at work, so messages may be routed to it.
	Canary bool
}

// MaxTurns is the Turns of the heaviest member, when weights differ.
const MaxTurns = 10
