// Package status says how a group is doing, and why. It is behind "weir status" and the dashboard.
//
// A [Monitor] reads the broker's view of the group and the members' heartbeats and reports, and works with
// either alone. One reading is a look (look.go). Its facts are joined for each topic (facts.go), summed
// up (figures.go), and then checked for each kind of trouble (judge.go). The result is a [Status].
package status

import (
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/member"
)

// A Verdict is a group's state in a word or two.
type Verdict string

// The verdicts.
const (
	Healthy       Verdict = "healthy"
	FallingBehind Verdict = "falling behind"
	Degraded      Verdict = "degraded"  // some messages fail or wait, and the others go on
	Throttled     Verdict = "throttled" // the handler answers every message with 429
	Stuck         Verdict = "stuck"
	Outage        Verdict = "outage"
	Paused        Verdict = "paused"
	NoMembers     Verdict = "no members"

	// Unknown is for a group that shows no fault, but that weir cannot see well enough to call healthy.
	Unknown Verdict = "unknown"
)

var gravestFirst = []Verdict{NoMembers, Paused, Outage, Stuck, Throttled, Degraded, FallingBehind, Unknown, Healthy}

// rank is lower for a graver verdict.
func (v Verdict) rank() int { return slices.Index(gravestFirst, v) }

// A Cause names the kind of a Finding.
type Cause string

// The causes. docs/reference/status.md explains them.
const (
	CauseNoMembers   Cause = "no-members"
	CausePaused      Cause = "paused"
	CauseOutage      Cause = "outage"
	CauseNoReply     Cause = "no-reply"
	CauseGhost       Cause = "ghost"
	CauseNotReady    Cause = "not-ready"
	CauseStuckKey    Cause = "stuck-key"
	CauseNoCommits   Cause = "no-commits"
	CauseNoOwner     Cause = "no-owner"
	CauseStalled     Cause = "stalled"
	CauseUnreadable  Cause = "unreadable"
	CauseUndecided   Cause = "undecided"
	CauseHotKey      Cause = "hot-key"
	CauseOrder       Cause = "partition-order"
	CauseConcurrency Cause = "concurrency"
	CauseOverload    Cause = "overload"
	CauseRateLimit   Cause = "rate-limit"
	CauseBacklog     Cause = "backlog"
	CauseUnhealthy   Cause = "health-check"
	CauseTimeouts    Cause = "timeouts"
	CauseUnseen      Cause = "unseen"
	CauseSilent      Cause = "silent-member"
	CauseMissed      Cause = "missed"
	CauseDeadLetters Cause = "dead-letters"
	CauseThrottled   Cause = "throttled"
	CauseGroupRate   Cause = "group-rate"

	CauseFailingKey    Cause = "failing-key"
	CauseFailingTenant Cause = "failing-tenant"
	CausePostponedKey  Cause = "postponed-key"
	CauseDamagedKey    Cause = "damaged-key"
	CauseParkingLog    Cause = "parking-log"
	CauseNoParking     Cause = "no-parking"
	CauseParked        Cause = "parked"
	CauseOrphaned      Cause = "orphaned"
	CauseNoTenant      Cause = "no-tenant"

	CauseFailureRate    Cause = "failure-rate"
	CauseDeadLetterRate Cause = "dead-letter-rate"
	CauseCanaryRollback Cause = "canary-rollback"
	CauseRouteDown      Cause = "route-down"
	CauseRouteWhen      Cause = "route-when"
	CauseScheduled      Cause = "scheduled"
	CauseLongJobs       Cause = "long-jobs"

	CauseRegistry    Cause = "schema-registry"
	CauseUndecodable Cause = "undecodable"
	CauseFilterError Cause = "filter-error"
	CauseNoMatch     Cause = "no-match"
)

// A Status is a group at one moment. Its JSON is stable: it may gain fields, and loses none.
// A figure that is not known is null.
type Status struct {
	Format int       `json:"format"`
	Group  string    `json:"group"`
	Broker string    `json:"broker"`
	At     time.Time `json:"at"`

	// Cause and Summary are those of the first finding, if there is one.
	Verdict  Verdict   `json:"verdict"`
	Cause    Cause     `json:"cause"`
	Summary  string    `json:"summary"`
	Findings []Finding `json:"findings"`

	Lag            int64    `json:"lag"`
	Unacknowledged *int64   `json:"unacknowledged"`
	DeadLetters    *int64   `json:"dead_letters"`
	Filtered       int64    `json:"filtered"` // by the live members, since they started
	Arrivals       *float64 `json:"arrivals_per_second"`
	Completions    *float64 `json:"completions_per_second"`
	SecondsToDrain *float64 `json:"seconds_to_drain"` // null while the backlog is not shrinking
	TimeToDrain    string   `json:"time_to_drain"`    // in words, which also say why there is no figure
	WouldHelp      Remedies `json:"would_help"`

	Parked     Parked      `json:"parked"`
	Members    []Member    `json:"members"`
	Stuck      []Message   `json:"stuck"`
	LongJobs   []Message   `json:"long_jobs"`
	Versions   []Version   `json:"versions"`
	HotKeys    []HotKey    `json:"hot_keys"`
	Topics     []Topic     `json:"topics"`
	Partitions []Partition `json:"partitions"`

	// MoreStuck counts the stuck messages that Stuck has no room for, or that their members had none to report.
	MoreStuck int `json:"more_stuck"`

	// Mode is the one in which a new member would start. It is read only while none is running.
	Mode fleet.Mode `json:"-"`

	// Merged is set under key order across topics.
	Merged Merged `json:"merged_topics,omitempty"`

	// Outbox is set if one was asked for, and could be read.
	Outbox *Outbox `json:"outbox,omitempty"`

	// Unknown says what could not be read.
	Unknown []string `json:"unknown"`

	// Log is true of a partitioned log, and false of a queue.
	Log bool `json:"log"`

	// Partial says that some partitions or queues could not be read, so the backlog may be more than Lag.
	Partial bool `json:"partial"`

	// secondsForRest is how long the backlog will last without the parked keys that wait. A check that knows better sets it to nil.
	secondsForRest *float64

	// isBehind says that a backlog has been seen not to shrink.
	isBehind bool

	// note is as Monitor.WidenedNote.
	note string

	// undecided says that watching for a few more seconds may change the verdict.
	undecided bool
}

// A Finding is something that people should know, and what they can do about it.
type Finding struct {
	Verdict Verdict `json:"verdict"`
	Cause   Cause   `json:"cause"`
	Text    string  `json:"text"`
	Advice  string  `json:"advice"`

	// WithoutError is Text with only its names and figures. It is set only for a raised rate.
	WithoutError string `json:"-"`
}

// Remedies say what would shorten the backlog, if there were more of it.
type Remedies struct {
	Members     bool `json:"members"`
	Concurrency bool `json:"concurrency"`
	Partitions  bool `json:"partitions"`
}

// A Member is a member that is alive or suspect, or a consumer that only the broker knows of.
type Member struct {
	ID          string       `json:"id"`
	Status      fleet.Status `json:"status"` // "unknown" if only the broker knows of it
	Role        string       `json:"role"`
	Host        string       `json:"host"`
	Version     string       `json:"version"`
	Weight      float64      `json:"weight"`
	Load        float64      `json:"load"`
	Claims      int          `json:"claims"`
	Concurrency int          `json:"concurrency"`
	Rate        float64      `json:"completions_per_second"`

	// Heartbeat is the seconds since its last heartbeat, or nil if it sends none.
	Heartbeat *float64 `json:"heartbeat_seconds"`
}

// The statuses that a member does not say of itself.
const (
	unknown fleet.Status = "unknown"
	suspect fleet.Status = "suspect"
	busy    fleet.Status = "busy" // its jobs run, and none has lately ended
)

// A Message is a stuck message, or that of a long job.
type Message struct {
	// MessageTopic is the topic that Offset is in, if that is not Topic. Under key order across topics, keys wait on the first topic.
	MessageTopic string `json:"message_topic,omitempty"`

	Topic     string            `json:"topic"`
	Partition int32             `json:"partition"`
	Offset    int64             `json:"offset"`
	Key       string            `json:"key"`
	ID        string            `json:"id"`
	Member    string            `json:"member"`
	Serial    int64             `json:"serial"`
	State     member.StuckState `json:"state"`
	Seconds   float64           `json:"seconds"`
	Attempt   int               `json:"attempt"`
	Behind    int               `json:"behind"`
	Error     string            `json:"error"`

	// ErrorLine is the line of Error that names it.
	ErrorLine string `json:"error_line"`

	// SingledOut says that it is postponed again and again while other messages succeed.
	SingledOut bool `json:"singled_out"`

	// Unordered says that no other message waits for this one: it has no key, or the order is none.
	Unordered bool `json:"unordered"`

	// Parked says that it is in the parking log.
	Parked bool `json:"parked"`

	// Stopped says that it is held and not retried, as after a permanent failure.
	Stopped bool `json:"stopped"`

	// Due is when its next attempt is, or nil if no time is set.
	Due *time.Time `json:"due"`

	// AttemptSeconds is how long the attempt has run that is running, or nil if none is known to.
	AttemptSeconds *float64 `json:"attempt_seconds"`

	cause     member.LastError // of Error
	outlasted bool             // as in member.Stuck
	isLongJob bool
}

// RunningAttempt says in a clause that an attempt at m is running, and for how long. It returns "" if none is.
func (m *Message) RunningAttempt() string {
	switch {
	case m.AttemptSeconds != nil:
		return fmt.Sprintf("attempt %d has run for %s", m.Attempt, plain.Span(time.Duration(*m.AttemptSeconds)*time.Second))
	case m.isRunning(): // an older member does not say since when
		return "its handler is still running"
	default:
		return ""
	}
}

// isRetried reports whether m fails and has attempts left, whether or not one of those is running just now.
func (m *Message) isRetried() bool {
	return m.State == member.Retrying || m.State == member.Running && m.Error != ""
}

// isRunning reports whether a handler has the message now.
func (m *Message) isRunning() bool {
	return m.State == member.Running || m.State == member.Late || m.State == member.Hung
}

// Parked describes the keys whose messages wait in the broker, apart from their source.
// Of a parking log that no running member has, only Keys and Messages are known.
type Parked struct {
	Keys     int64 `json:"keys"`
	Messages int64 `json:"messages"` // they are a part of the lag

	// These are the keys that wait for a time or an operator, and not just for a worker.
	WaitingKeys     int   `json:"waiting_keys"`
	WaitingMessages int64 `json:"waiting_messages"`

	// DamagedKeys counts those of them whose next message cannot be read.
	DamagedKeys int `json:"damaged_keys"`

	// NextDue is the earliest time that is set for an attempt, or nil.
	NextDue *time.Time `json:"next_due"`

	TopKeys []ParkedKey           `json:"top_keys"`
	Tenants []member.ParkedTenant `json:"tenants"`
}

// A ParkedKey is a parked key that waits.
type ParkedKey struct {
	// MessageTopic is the topic of its first message, under key order across topics, if its member has told it.
	MessageTopic string `json:"message_topic,omitempty"`

	shownTopic string // as Merged.Label

	Topic     string            `json:"topic"`
	Partition int32             `json:"partition"`
	Key       string            `json:"key"` // the id of a message that has no order
	Unordered bool              `json:"unordered"`
	Tenant    string            `json:"tenant"`
	Member    string            `json:"member"`
	State     member.StuckState `json:"state"`
	Seconds   float64           `json:"seconds"`
	Attempt   int               `json:"attempt"`
	Messages  int64             `json:"messages"`
	Due       *time.Time        `json:"due"`
	Stopped   bool              `json:"stopped"` // as in Message
	Error     string            `json:"error"`

	cause member.LastError // of Error
}

// A HotKey has many messages waiting in a member's memory.
type HotKey struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Key       string `json:"key"`
	Waiting   int    `json:"waiting"`
}

// A Topic is a topic or queue.
type Topic struct {
	Topic       string `json:"topic"`
	Lag         int64  `json:"lag"`
	Parked      int64  `json:"parked"` // the part of Lag that is parked
	DeadLetter  string `json:"dead_letter"`
	DeadLetters *int64 `json:"dead_letters"`
}

// A Partition is a partition of a log, a queue, or a shard of a queue. Only a log has a Position and
// an End; otherwise they are -1.
type Partition struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Lag       int64  `json:"lag"`
	Parked    int64  `json:"parked"` // the part of Lag that is parked
	Position  int64  `json:"position"`
	End       int64  `json:"end"`
	Owner     string `json:"owner"`
}
