package member

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"io"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/member/feed"
)

// MaxStuck is the most stuck messages, and the most stalled claims of a topic, in a Report.
const MaxStuck = 10

// A Report is what a member tells tools such as "weir status" about its work. It travels with a
// heartbeat, and other members do not read it.
type Report struct {
	Format int    `json:"format"`
	Member string `json:"member"`

	Settings    Settings      `json:"settings"`
	Topics      []TopicReport `json:"topics"`
	Stuck       []Stuck       `json:"stuck,omitempty"`
	Hot         []HotKey      `json:"hot,omitempty"`
	HealthError string        `json:"sickness,omitempty"`

	// MoreStuck counts the stuck messages for which Stuck has no room.
	MoreStuck int `json:"more_stuck,omitempty"`

	// NoTenant is the error of the tenant field, while many messages have come and none has had it.
	NoTenant LastError `json:"no_tenant,omitzero"`

	// Parked has a few of the parked keys that wait: damaged ones first, then failing ones, and of those the longest.
	Parked []ParkedKey `json:"parked,omitempty"`

	// GroupRate is nil from a member that has no limit on the group's rate.
	GroupRate *fleet.RateShare `json:"group_rate,omitempty"`

	// Skipped has the serials of the last few messages that a Command has made dead letters of.
	Skipped []int64 `json:"skipped,omitempty"`

	// Repairs has the results of its last few repairs. It is nil only from a member whose version cannot repair.
	Repairs []RepairResult `json:"repairs"`

	// DebugBundle is a DebugBundle as gzipped JSON. It is sent once, when a Command asks for it.
	DebugBundle []byte `json:"dossier,omitempty"`
}

// Settings are a member's settings, after any commands. None is a secret.
type Settings struct {
	Order        string        `json:"order"`
	Concurrency  int           `json:"concurrency"`
	Rate         float64       `json:"rate"`
	Batch        int           `json:"batch"`
	BatchWait    time.Duration `json:"batch_wait_ns,omitzero"`
	Attempts     int           `json:"attempts"`
	OnExhausted  string        `json:"on_exhausted"`
	Backoff      time.Duration `json:"backoff_ns"`
	MaxBackoff   time.Duration `json:"max_backoff_ns"`
	Timeout      time.Duration `json:"timeout_ns"`
	DrainTimeout time.Duration `json:"drain_timeout_ns"`
	MaxWait      time.Duration `json:"max_wait_ns"`
	Session      time.Duration `json:"session_timeout_ns"`
	BufferBytes  int           `json:"buffer_bytes"`
	Lease        bool          `json:"lease"`
	NoParking    bool          `json:"no_parking"`
	Tenants      bool          `json:"tenants"`
	Decodes      bool          `json:"decodes,omitempty"`
	Filters      bool          `json:"filters,omitempty"`

	// Key and ID are the texts of --key and --id. They are empty also if a function in Go takes the field.
	Key string `json:"key,omitempty"`
	ID  string `json:"id,omitempty"`
}

// A TopicReport is the part of a Report that is about one topic.
type TopicReport struct {
	Topic      string `json:"topic"`
	DeadLetter string `json:"dead_letter"`

	// NotReady says why the member cannot consume the topic, and NotReadyKind is the kind of that error.
	NotReady     string    `json:"away,omitempty"`
	NotReadyKind ErrorKind `json:"away_kind,omitempty"`

	// NoReplays says that the member lacks the permission to read replayed dead letters.
	NoReplays bool `json:"no_replays,omitempty"`

	// Outage says that the member takes its failures for an outage of the handler.
	Outage bool `json:"outage,omitempty"`

	// Relapsing says that most messages fail, while some still succeed every few seconds.
	Relapsing bool `json:"relapsing,omitempty"`

	// FailedMessages is how many different messages have failed since the last success, and Error the last error of one.
	FailedMessages int       `json:"faults,omitempty"`
	Error          LastError `json:"error,omitzero"`

	// SucceededAt is about when the last success was. It is set only with FailedMessages.
	SucceededAt time.Time `json:"succeeded_at,omitzero"`

	// NeverSucceeded says that no message has succeeded since the member started. FailedMessages leaves out those that came to it again.
	NeverSucceeded bool `json:"never_succeeded,omitempty"`

	// Recovering says that nothing has succeeded since messages failed, but that later calls have run for far longer
	// than those did. The failures are then out of date, and left out.
	Recovering bool `json:"recovering,omitempty"`

	// Probing says that the member is Recovering, and starts only single messages until one succeeds.
	Probing bool `json:"probing,omitempty"`

	// Busy says that a job is running.
	Busy bool `json:"busy,omitempty"`

	// Recent counts the calls of the last CallsWindow, or since failures were clearly over. LastFailure is the error of one that failed.
	Recent      Calls     `json:"recent,omitzero"`
	LastFailure LastError `json:"last_failure,omitzero"`

	// DeadLetterRate is how many messages a second have lately become dead letters.
	DeadLetterRate float64 `json:"dead_letter_rate,omitempty"`

	// LongestJob is how long the longest job took that succeeded. It is zero if none took more than a few seconds.
	LongestJob time.Duration `json:"longest_job_ns,omitempty"`

	// DownRoutes has the last error of up to MaxStuck routes that fail every message.
	DownRoutes []LastError `json:"down_routes,omitempty"`

	// RateLimited is how many different messages the handler has answered with 429 or weir.Throttled,
	// while it gives no other answer.
	RateLimited int `json:"rate_limited,omitempty"`

	// Refusals is how many attempts a second have lately had that answer, whatever became of the others.
	Refusals float64 `json:"refusals,omitempty"`

	// Throttled is the limit on concurrency while the handler says that it is busy.
	Throttled int `json:"throttled,omitempty"`

	// Scheduled counts the messages in memory of the claims that wait for jobs which are not due yet.
	Scheduled int64 `json:"scheduled,omitempty"`

	// Saturated says that messages wait for a worker.
	Saturated bool `json:"saturated,omitempty"`

	// Timeouts is set while jobs have lately outlasted the timeout.
	Timeouts Timeouts `json:"timeouts,omitzero"`

	// Buffered counts the messages in memory, for each queue or shard that the member has a claim on.
	// It leaves out parked ones, and is nil on a log, whose lag at the broker includes them.
	Buffered map[int32]int `json:"buffered,omitempty"`

	// Motion is nil from a member whose version does not report it.
	Motion *Motion `json:"motion,omitempty"`

	// Parking is nil from a member whose version knows nothing of parked keys.
	Parking *ParkingReport `json:"parking,omitempty"`

	Screening Screening `json:"screening,omitzero"`
}

// Screening is what a member says of decoding and filtering a topic.
type Screening struct {
	// Obstacle is set while messages have waited for a while to be decoded or filtered, and Error is its cause.
	Obstacle Obstacle  `json:"obstacle,omitempty"`
	Error    LastError `json:"error,omitzero"`

	// Serial names the hold in a Command's Skip. It is zero for a registry that is away.
	Serial int64 `json:"serial,omitempty"`

	// Filtered counts the messages that the filter has dropped since the member started. FilterRate is how many a second it has lately.
	Filtered   int64   `json:"filtered,omitempty"`
	FilterRate float64 `json:"filter_rate,omitempty"`

	// These are set while the filter has long matched nothing, to how many messages it has dropped in a row, and over what time.
	Unmatched    int64         `json:"unmatched,omitempty"`
	UnmatchedFor time.Duration `json:"unmatched_ns,omitempty"`
}

// An Obstacle is why messages wait to be decoded or filtered.
type Obstacle string

// The obstacles.
const (
	RegistryAway   Obstacle = "registry-away"
	NothingDecodes Obstacle = "nothing-decodes"
	FilterFails    Obstacle = "filter-fails"
)

// Timeouts describe the jobs that have outlasted a member's timeout since it started.
type Timeouts struct {
	Count   int64         `json:"count"`
	Longest time.Duration `json:"longest_ns,omitempty"` // of those that succeeded all the same
}

// Motion says on which of a member's claims messages move. A claim with nothing to do is in neither list.
type Motion struct {
	// Shards is the number of parts that the members share out, or zero. A log may have several shards
	// for each partition, numbered partition by partition. The lists below then hold shard numbers.
	Shards int `json:"shards,omitempty"`

	// Active has the partitions on which a handler runs or has just run, and those
	// that only wait for a worker or for the rate limit.
	Active []int32 `json:"active,omitempty"`

	// Stalled has up to MaxStuck of the claims that have a backlog and are not active.
	Stalled []Stall `json:"stalled,omitempty"`
}

// A Stall is a claim with a backlog on which nothing runs or finishes.
type Stall struct {
	Partition int32     `json:"partition"`
	Since     time.Time `json:"since"`
	Reason    string    `json:"reason"`

	// Awaits is the topic that it waits for, under key order across topics.
	Awaits string `json:"awaits,omitempty"`
}

// A LastError is the error of a message's last attempt. Its Text may repeat parts of the message's body,
// and Masked is the same without those.
type LastError struct {
	Text   string    `json:"text"`
	Masked string    `json:"masked"`
	Kind   ErrorKind `json:"kind,omitempty"`
	Route  string    `json:"route,omitempty"` // whose error it is, if there are several
}

// Stuck is a message that has been unfinished for a while.
type Stuck struct {
	Topic     string     `json:"topic"`
	Partition int32      `json:"partition"`
	Offset    int64      `json:"offset"`
	Key       string     `json:"key"`
	ID        string     `json:"id"`
	Serial    int64      `json:"serial"` // names it in a Command's Skip
	State     StuckState `json:"state"`
	Since     time.Time  `json:"since"`
	Attempt   int        `json:"attempt"`
	Behind    int        `json:"behind"` // how many messages wait for it, in memory or parked
	Error     LastError  `json:"error"`

	// MessageTopic is the topic that Offset is in, if that is not Topic. Under key order across topics, keys wait on the first topic.
	MessageTopic string `json:"message_topic,omitempty"`

	// Parked says that it is in the parking log.
	Parked bool `json:"parked,omitempty"`

	// Stopped says that it is held and not retried, as after a permanent failure.
	Stopped bool `json:"stopped,omitempty"`

	// SingledOut says that it is postponed again and again while other messages succeed.
	SingledOut bool `json:"singled_out,omitempty"`

	// Unordered says that no other message waits for this one: it has no key, or the order is none.
	Unordered bool `json:"unordered,omitempty"`

	// Name is what "weir keys" calls its key, byte for byte, as in parking.Key.
	Name   []byte `json:"name,omitempty"`
	Tenant string `json:"tenant,omitempty"`

	// Due is when its next attempt is, or zero if no time is set.
	Due time.Time `json:"due,omitzero"`

	// Started is when the attempt began that is running, or zero if none is.
	Started time.Time `json:"started,omitzero"`

	// Outlasted says that this attempt has run for far longer than the earlier ones, whose error is therefore left out.
	Outlasted bool `json:"outlasted,omitempty"`
}

// A StuckState is the way in which a message is stuck.
type StuckState string

// The stuck states.
const (
	Retrying  StuckState = "retrying"
	Held      StuckState = "held" // it has used its attempts
	Postponed StuckState = "postponed"
	TooEarly  StuckState = "too-early"
	Running   StuckState = "running"
	Late      StuckState = "late"     // its handler waits for a reply past its timeout
	Hung      StuckState = "hung"     // its handler ignores its timeout
	Unstored  StuckState = "unstored" // the broker refuses its dead letter
	Damaged   StuckState = "damaged"  // it is parked, and cannot be read
)

// A HotKey is a key with many messages waiting in memory. With Whole set it is no key, but a whole
// partition whose messages run one at a time.
type HotKey struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Key       string `json:"key"`
	Whole     bool   `json:"whole,omitempty"`
	Waiting   int    `json:"waiting"`

	// Fails says that its messages wait because the first has failed or been postponed.
	Fails bool `json:"fails,omitempty"`
}

// decodeReport returns nil for a Report that is missing, damaged or of another format.
func decodeReport(encoded []byte) *Report {
	report := new(Report)
	if len(encoded) > broker.MaxNote || json.Unmarshal(encoded, report) != nil || report.Format != feed.Format {
		return nil
	}
	return report
}

// A DebugBundle is a member's part of an incident report. It has no secret, and no message's body.
type DebugBundle struct {
	Go     string   `json:"go"`
	Events []string `json:"events"` // the last lines of its log
	Stacks string   `json:"stacks"`
}

// maxBundleBytes is the most that a DebugBundle may unpack to.
const maxBundleBytes = 16 << 20

// decodeDebugBundle unpacks Report.DebugBundle. It returns nil for one that is damaged.
func decodeDebugBundle(packed []byte) *DebugBundle {
	d := new(DebugBundle)
	r, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil || json.NewDecoder(io.LimitReader(r, maxBundleBytes)).Decode(d) != nil {
		return nil
	}
	return d
}
