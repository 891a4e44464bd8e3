package dashboard

import (
	"errors"
	"slices"
	"time"

	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/ops/status"
)

// staleAfter is the age at which a verdict becomes unknown. It leaves the page time to say so within 10 s.
const staleAfter = 8 * time.Second

// A frame is what the charts keep of a Status.
type frame struct {
	At          int64    `json:"at"` // Unix milliseconds
	Lag         int64    `json:"lag"`
	Arrivals    *float64 `json:"arrivals"`
	Completions *float64 `json:"completions"`
	Heat        []int64  `json:"heat"` // the lag of each partition

	// AfterGap says that nothing is known of the time since the frame before it.
	AfterGap bool `json:"after_gap,omitempty"`
}

// A record is what the looks at a group have shown. It reads no clock, and its zero value is ready to use.
type record struct {
	status   *status.Status // of the last look that had fresh evidence
	err      error          // why a later look had none
	frames   []frame
	timeline timeline

	// lostViewAt is zero if the last look had the broker's view of the group. Otherwise only a later heartbeat is evidence.
	lostViewAt time.Time
}

// fail notes a look that has failed.
func (r *record) fail(now time.Time, err error) {
	r.err = err
	if r.lostViewAt.IsZero() {
		r.lostViewAt = now
	}
}

// add notes the result of a look, and the members at that time.
//
// A look can succeed with the broker gone, on the strength of the heartbeats that it remembers. So one that
// lacks the broker's view counts only if a heartbeat has arrived since that view was lost.
func (r *record) add(s *status.Status, peers []member.Peer) {
	switch {
	case hasBrokersView(s):
		r.addFrame(s)
		r.lostViewAt = time.Time{}
	case !r.lostViewAt.IsZero() && hasHeartbeatSince(s, r.lostViewAt):
		r.lostViewAt = s.At // the next look needs a newer heartbeat
	default:
		r.fail(s.At, errors.New(s.Summary))
		return
	}
	r.status = s
	r.err = nil
	r.timeline.add(s.At, peers)
}

func hasBrokersView(s *status.Status) bool { return !s.Partial || len(s.Partitions) > 0 }

func hasHeartbeatSince(s *status.Status, since time.Time) bool {
	return slices.ContainsFunc(s.Members, func(m status.Member) bool {
		return m.Heartbeat != nil && *m.Heartbeat < s.At.Sub(since).Seconds()
	})
}

func (r *record) addFrame(s *status.Status) {
	f := frame{At: s.At.UnixMilli(), Lag: s.Lag, Arrivals: s.Arrivals, Completions: s.Completions, Heat: make([]int64, len(s.Partitions))}
	for i, p := range s.Partitions {
		f.Heat[i] = p.Lag
	}
	f.AfterGap = len(r.frames) > 0 && (!r.lostViewAt.IsZero() || s.At.Sub(r.status.At) > staleAfter)
	r.frames = slices.DeleteFunc(r.frames, func(old frame) bool { return f.At-old.At > keptFor.Milliseconds() })
	r.frames = append(r.frames, f)
}

// verdict returns the last one, or Unknown if that can no longer be trusted.
func (r *record) verdict(now time.Time) (status.Verdict, status.Cause) {
	if r.status == nil || r.err != nil || now.Sub(r.status.At) > staleAfter {
		return status.Unknown, status.CauseUnreadable
	}
	return r.status.Verdict, r.status.Cause
}

// An update is what a page needs, beside the frames that it has.
type update struct {
	Group  string         `json:"group"`
	Status *status.Status `json:"status"`
	Error  string         `json:"error"` // why there is no newer Status

	// Age is that of the Status, so that the page need not compare its clock with this machine's.
	// From StaleAfter on, the verdict is unknown.
	Age        float64 `json:"age_seconds"`
	StaleAfter float64 `json:"stale_after_seconds"`

	// Mode is the one in which a new member would start. It is known only while none is running.
	Mode fleet.Mode `json:"mode"`

	Frames   []frame      `json:"frames"`
	Events   []event      `json:"events"`
	Dead     []deadMember `json:"dead_members"`
	Progress string       `json:"progress"`
	ReadOnly bool         `json:"read_only"`
}

// since returns the update for a page whose last frame is of the time at.
func (r *record) since(now time.Time, at int64) update {
	u := update{
		Status:     r.status,
		StaleAfter: staleAfter.Seconds(),
		Frames:     slices.DeleteFunc(append([]frame{}, r.frames...), func(f frame) bool { return f.At <= at }),
		Events:     append([]event{}, r.timeline.events...),
		Dead:       r.timeline.dead(),
	}
	if r.status != nil {
		u.Age = now.Sub(r.status.At).Seconds()
		u.Mode = r.status.Mode
	}
	if r.err != nil {
		u.Error = explain(r.err)
	}
	return u
}
