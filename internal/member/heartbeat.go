package member

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/fleet"
)

// format is the version of a heartbeat's detail, a summary and a command.
// docs/reference/formats.md describes them.
const format = 1

// statuses are in the order in which one topic's stands for the whole member.
var statuses = []fleet.Status{fleet.Stopping, fleet.Ghost, fleet.Failing, fleet.RolledBack, fleet.Drained, fleet.Paused, fleet.Working, fleet.Starting, fleet.Idle}

// A heartbeat is the body that a consumer in any language can send.
type heartbeat struct {
	Timestamp  stamp        `json:"timestamp"`
	InstanceID string       `json:"instanceId"`
	Version    string       `json:"version"`
	Status     fleet.Status `json:"status"`
	Load       float64      `json:"load"`
	Host       string       `json:"host,omitempty"`

	detail  detail // zero from another program
	goodbye bool
}

// A detail is what weir adds to a heartbeat.
type detail struct {
	Format     int               `json:"format"`
	Seq        int64             `json:"seq"`
	UptimeMS   int64             `json:"up"`
	IntervalMS int64             `json:"every"`
	Weight     float64           `json:"weight"`
	Workers    int               `json:"workers"`
	Command    int64             `json:"command,omitzero"`
	Standby    bool              `json:"standby,omitzero"`
	Canary     bool              `json:"canary,omitzero"`
	HasCanary  bool              `json:"hasCanary,omitzero"`
	RolledBack string            `json:"rolledBack,omitzero"`
	Topics     map[string]report `json:"topics"`
}

// maxShards bounds what a faulty heartbeat can cost the observer.
const maxShards = 1 << 16

// A report is a member's word on one topic.
type report struct {
	Status    fleet.Status `json:"status"`
	Tried     bool         `json:"tried,omitzero"` // it has handed over, to no avail so far
	Claims    int          `json:"claims,omitzero"`
	Shards    int          `json:"shards,omitzero"` // that the members share out
	Waiting   int64        `json:"waiting,omitzero"`
	Buffered  int64        `json:"buffered,omitzero"`
	Rate      float64      `json:"rate,omitzero"`
	Errors    float64      `json:"errors,omitzero"`
	LatencyMS float64      `json:"latency,omitzero"`
	Busy      float64      `json:"busy,omitzero"`  // workers
	Spare     bool         `json:"spare,omitzero"` // more workers would find work
}

// A stamp is Unix milliseconds. It is also read from seconds, and from RFC 3339.
type stamp int64

func (s *stamp) UnmarshalJSON(text []byte) error {
	var n float64
	if json.Unmarshal(text, &n) != nil {
		var t time.Time
		err := json.Unmarshal(text, &t)
		*s = stamp(t.UnixMilli())
		return err
	}
	if n < 1e11 {
		n *= 1000
	}
	if n > 1e14 {
		return errors.New("the timestamp is not in seconds or milliseconds")
	}
	*s = stamp(n)
	return nil
}

func (s stamp) time() time.Time { return time.UnixMilli(int64(s)) }

// MaxText is the most bytes in a member's environment, service or version.
const MaxText = 64

// hashBytes makes the odds that two of 1,000 members share an id about one in 500 million.
const hashBytes = 6

const maxID = 2*MaxText + len("--") + 2*hashBytes

var (
	idPattern = regexp.MustCompile(`^[\w.:@-]+$`)
	notInID   = regexp.MustCompile(`[^\w-]`)
)

// CheckName says why a name cannot be an environment or a service.
func CheckName(name string) error {
	if len(name) > MaxText || notInID.MatchString(name) {
		return fmt.Errorf("use at most %d letters, digits, dashes and underscores", MaxText)
	}
	return nil
}

// ServiceOf returns the service that a group's members are of by default.
func ServiceOf(group string) string {
	name := notInID.ReplaceAllString(group, "_")
	return name[:min(len(name), MaxText)]
}

// newID is random, since containers may share their host name, their process id and their start.
func newID(env, service string) string {
	var hash [hashBytes]byte
	_, _ = rand.Read(hash[:]) // it never fails
	return fmt.Sprintf("%s-%s-%x", env, service, hash)
}

// slotOf is what a member has in common with its restarts.
func slotOf(id, host string) string { return id[:max(0, strings.LastIndex(id, "-"))] + "@" + host }

func (h *heartbeat) note() broker.Note {
	body, _ := json.Marshal(h) // neither has a value that JSON lacks
	detail, _ := json.Marshal(h.detail)
	return broker.Note{Body: body, Detail: detail, Goodbye: h.goodbye}
}

func decode[T heartbeat | fleet.Summary](n broker.Note, into *T) fleet.Fault {
	switch {
	case len(n.Body)+len(n.Detail) > broker.MaxNote:
		return fleet.Huge
	case json.Unmarshal(n.Body, into) != nil:
		return fleet.Malformed
	}
	return ""
}

func decodeHeartbeat(n broker.Note) (h heartbeat, fault fleet.Fault) {
	if fault = decode(n, &h); fault != "" {
		return h, fault
	}
	if len(h.InstanceID) > maxID || len(h.Version) > MaxText || len(h.Status) > MaxText || len(h.Host) > 255 {
		return h, fleet.Huge
	}
	if !idPattern.MatchString(h.InstanceID) || h.Timestamp <= 0 || len(n.Detail) > 0 && (json.Unmarshal(n.Detail, &h.detail) != nil || !h.detail.valid()) {
		return h, fleet.Malformed
	}
	if h.detail.Format != format {
		h.detail = detail{}
	}
	if h.Load > 1 { // another program's, as a percentage
		h.Load = min(1, h.Load/100)
	}
	h.goodbye = n.Goodbye || h.Status == fleet.Offline
	return h, ""
}

// valid keeps sums and conversions of its figures in range.
func (d *detail) valid() bool {
	ok := d.Format != format || inRange(d.Weight, float64(d.UptimeMS), float64(d.Workers)) && d.IntervalMS >= 0 && d.IntervalMS <= MaxInterval.Milliseconds()
	for _, r := range d.Topics {
		ok = ok && r.Shards >= 0 && r.Shards <= maxShards && inRange(float64(r.Claims), float64(r.Waiting), float64(r.Buffered), r.Rate, r.Errors, r.LatencyMS, r.Busy)
	}
	return ok
}

func inRange(figures ...float64) bool {
	for _, f := range figures {
		if f < 0 || f > 1e12 {
			return false
		}
	}
	return true
}
