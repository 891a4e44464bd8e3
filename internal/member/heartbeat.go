package member

import (
	"encoding/json"
	"errors"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/member/feed"
)

// A heartbeat says that a member is alive. Its JSON is the part that a consumer in any language can send.
type heartbeat struct {
	Timestamp  stamp        `json:"timestamp"`
	InstanceID string       `json:"instanceId"`
	Version    string       `json:"version"`
	Status     fleet.Status `json:"status"`
	Load       float64      `json:"load"`
	Host       string       `json:"host,omitempty"`

	detail  detail // zero from another program
	goodbye bool   // it is the member's last
}

// isWeirs reports whether the sender is a member of weir's, and not another program.
func (h *heartbeat) isWeirs() bool { return h.detail.Format != 0 }

// A detail is what weir adds to a heartbeat.
type detail struct {
	Format     int                    `json:"format"`
	Seq        int64                  `json:"seq"`
	UptimeMS   int64                  `json:"up"`
	IntervalMS int64                  `json:"every"`
	Weight     float64                `json:"weight"`
	Workers    int                    `json:"workers"`
	Command    int64                  `json:"command,omitzero"`    // the Seq of the last that it has read
	Standby    bool                   `json:"standby,omitzero"`    // it waits for a lease
	Canary     bool                   `json:"canary,omitzero"`     // it belongs to a canary fleet
	HasCanary  bool                   `json:"hasCanary,omitzero"`  // it has a second handler as a canary
	RolledBack string                 `json:"rolledBack,omitzero"` // the Plan.Epoch of a canary that has failed
	Parks      bool                   `json:"parks,omitzero"`      // its version knows of parked keys
	Survivors  map[uint32]uint32      `json:"survivors,omitempty"` // as in Work
	Rate       rateDetail             `json:"groupRate,omitzero"`
	Topics     map[string]topicDetail `json:"topics"`
}

// A topicDetail is the part of a detail that is about one topic.
type topicDetail struct {
	Status    fleet.Status `json:"status"`
	Tried     bool         `json:"tried,omitzero"` // it has made a test handover, and no member has succeeded since
	Claims    int          `json:"claims,omitzero"`
	Shards    int          `json:"shards,omitzero"`   // that the members share out
	Waiting   int64        `json:"waiting,omitzero"`  // at the broker
	Buffered  int64        `json:"buffered,omitzero"` // in memory
	Rate      float64      `json:"rate,omitzero"`     // successes a second
	Errors    float64      `json:"errors,omitzero"`   // the part of the attempts that fail
	LatencyMS float64      `json:"latency,omitzero"`
	Busy      float64      `json:"busy,omitzero"`  // workers, on average
	Spare     bool         `json:"spare,omitzero"` // more workers would find work

	// These are as in TopicWork.
	Parked        int64 `json:"parked,omitzero"`
	ParkedWaiting int64 `json:"parkedWaiting,omitzero"`
}

// unfinished counts the messages at the broker, in memory and parked.
func (d topicDetail) unfinished() int64 { return d.Waiting + d.Buffered + d.Parked }

// isAvailable reports whether a member with this status can take work.
func isAvailable(s fleet.Status) bool { return s == fleet.Working || s == fleet.Idle }

// A stamp is a time in Unix milliseconds.
type stamp int64

// UnmarshalJSON also reads Unix seconds and RFC 3339, which other programs send.
func (s *stamp) UnmarshalJSON(text []byte) error {
	var n float64
	if json.Unmarshal(text, &n) != nil {
		var t time.Time
		err := json.Unmarshal(text, &t)
		*s = stamp(t.UnixMilli())
		return err
	}
	if n < 1e11 { // as milliseconds, that would be before 1974
		n *= 1000
	}
	if n > 1e14 {
		return errors.New("the timestamp is not in seconds or milliseconds")
	}
	*s = stamp(n)
	return nil
}

func (s stamp) time() time.Time { return time.UnixMilli(int64(s)) }

// encode returns the heartbeat as a note.
func (h *heartbeat) encode() broker.Note {
	body, _ := json.Marshal(h) // neither has a value that JSON lacks
	detail, _ := json.Marshal(h.detail)
	return broker.Note{Body: body, Detail: detail, Goodbye: h.goodbye}
}

// decodeBody decodes a note's body, and returns why the note is ignored, or "".
func decodeBody[T heartbeat | fleet.Summary](n broker.Note, into *T) fleet.Fault {
	switch {
	case len(n.Body)+len(n.Detail) > broker.MaxNote:
		return fleet.Huge
	case json.Unmarshal(n.Body, into) != nil:
		return fleet.Malformed
	default:
		return ""
	}
}

// These bound what a faulty heartbeat can cost the observer.
const (
	maxHost   = 255
	maxShards = 1 << 16
	maxFigure = 1e12
)

// decodeHeartbeat decodes and checks a note of the heartbeat feed. It returns why the note is ignored, or "".
func decodeHeartbeat(n broker.Note) (heartbeat, fleet.Fault) {
	var h heartbeat
	if fault := decodeBody(n, &h); fault != "" {
		return h, fault
	}
	if len(h.InstanceID) > maxID || len(h.Version) > MaxText || len(h.Status) > MaxText || len(h.Host) > maxHost {
		return h, fleet.Huge
	}
	if !idPattern.MatchString(h.InstanceID) || h.Timestamp <= 0 {
		return h, fleet.Malformed
	}
	if len(n.Detail) > 0 && (json.Unmarshal(n.Detail, &h.detail) != nil || !h.detail.isValid()) {
		return h, fleet.Malformed
	}
	if h.detail.Format != feed.Format {
		h.detail = detail{}
	}
	if h.Load > 1 { // another program has sent a percentage
		h.Load = min(1, h.Load/100)
	}
	h.goodbye = n.Goodbye || h.Status == fleet.Offline
	return h, ""
}

// isValid reports whether the figures are in a range in which their sums and conversions cannot overflow.
func (d *detail) isValid() bool {
	for _, t := range d.Topics {
		if t.Shards < 0 || t.Shards > maxShards {
			return false
		}
		if t.ParkedWaiting > t.Parked || !inRange(float64(t.Parked), float64(t.ParkedWaiting)) {
			return false
		}
		if !inRange(float64(t.Claims), float64(t.Waiting), float64(t.Buffered), t.Rate, t.Errors, t.LatencyMS, t.Busy) {
			return false
		}
	}
	if d.Format != feed.Format {
		return true // it is dropped
	}
	if !d.Rate.isValid() {
		return false
	}
	return inRange(d.Weight, float64(d.UptimeMS), float64(d.Workers)) && d.IntervalMS >= 0 && d.IntervalMS <= MaxInterval.Milliseconds()
}

func inRange(figures ...float64) bool {
	for _, f := range figures {
		if f < 0 || f > maxFigure {
			return false
		}
	}
	return true
}
