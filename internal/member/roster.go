package member

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/fleet"
)

const (
	// misses is how many heartbeats in a row a member misses before it is suspect.
	misses = 3

	// MaxInterval lets that many be missed before one expires at the broker.
	MaxInterval = 5 * time.Second

	// MaxSkew is how far off a clock may be before it is flagged.
	MaxSkew = ops.MaxSkew

	// maxRoster bounds what a flood of new ids can cost.
	maxRoster = 20_000
)

// A Verdict is what an observer makes of a member. It evicts nobody.
type Verdict string

// The verdicts.
const (
	Alive   Verdict = "alive"
	Suspect Verdict = "suspect" // it has missed several heartbeats
	Dead    Verdict = "dead"    // and the broker has lost it too
	Left    Verdict = "left"    // it said goodbye
)

// A Peer is a member as an observer sees it.
type Peer struct {
	ID      string  `json:"id"`
	Host    string  `json:"host"`
	Version string  `json:"version"`
	Verdict Verdict `json:"verdict"`

	// These are from its last heartbeat.
	Status  fleet.Status `json:"status"`
	Load    float64      `json:"load"`
	Weight  float64      `json:"weight"`
	Claims  int          `json:"claims"`
	Rate    float64      `json:"rate"` // successes a second
	Command int64        `json:"-"`    // the Seq of the last that it has read

	// Canary is "handler" or "fleet" for a member that has or is one, and RolledBack its fate.
	Canary     string `json:"canary,omitempty"`
	RolledBack bool   `json:"rolled_back,omitempty"`

	// Started and LastSeen are by its own clock.
	Started  time.Time `json:"started"`
	LastSeen time.Time `json:"last_seen"`

	// Skew is how far ahead its clock is, or zero when that is within MaxSkew.
	Skew time.Duration `json:"skew_ns"`

	// Standby is true of a member that waits for a lease.
	Standby bool `json:"-"`

	// A Watcher adds these. Report is nil for another program, and must not be changed.
	Paces       map[string]Pace `json:"-"`
	Report      *Report         `json:"-"`
	DebugBundle *DebugBundle    `json:"-"`
}

// A roster is the failure detector. It has no clock of its own.
type roster struct {
	group string
	peers map[string]*peer
}

type peer struct {
	heartbeat
	first   stamp
	verdict Verdict
	live    bool // it was heard as it spoke, and not only in the history
	heard   time.Time
	skew    time.Duration

	// The time between its heartbeats, as TCP estimates a round trip.
	gap, jitter time.Duration

	// Only a Watcher keeps these.
	track   track
	insight *Report
	dossier *DebugBundle
}

func newRoster(group string) *roster { return &roster{group: group, peers: map[string]*peer{}} }

// hear returns the peer, or nil for a note that is ignored. It also says whether
// the others should learn of it at once.
func (r *roster) hear(n broker.Note, now time.Time, live bool) (p *peer, news bool, fault fleet.Fault) {
	if n.Group != "" && n.Group != r.group || len(n.Body) == 0 && n.Report != nil {
		return nil, false, ""
	}
	h, fault := decodeHeartbeat(n)
	if fault != "" {
		return nil, false, fault
	}
	if n.Group == "" && !strings.Contains("-"+h.InstanceID+"-", "-"+ServiceOf(r.group)+"-") {
		return nil, false, ""
	}

	switch p = r.peers[h.InstanceID]; {
	case p == nil && len(r.peers) >= maxRoster:
		return nil, false, fleet.Huge
	case p == nil:
		p = &peer{first: h.Timestamp - stamp(h.detail.UptimeMS)}
		r.peers[h.InstanceID] = p
	case !p.precedes(&h, now):
		return nil, false, fleet.Stale
	}
	news = !p.live || h.goodbye || p.verdict != Alive || matters(p.detail, h.detail)

	// One delayed heartbeat must not look like a wrong clock.
	skew := h.Timestamp.time().Sub(now)
	if live && p.live {
		gap := min(now.Sub(p.heard), 2*p.patience())
		p.gap = cmp.Or(p.gap, p.interval())
		p.jitter += ((gap - p.gap).Abs() - p.jitter) / 4
		p.gap += (gap - p.gap) / 8
		skew = max(skew, p.skew-MaxSkew/10)
	}
	if p.heartbeat, p.verdict, p.live, p.heard, p.skew = h, Alive, live, now, skew; !live {
		p.heard = now.Add(min(0, skew))
	}
	if h.goodbye {
		p.verdict = Left
	}
	return p, news, ""
}

// precedes reports whether h is newer than all that p has sent.
func (p *peer) precedes(h *heartbeat, now time.Time) bool {
	if p.detail.Format != 0 {
		return h.detail.Seq > p.detail.Seq
	}
	// Another program's clock may have been set back.
	return h.Timestamp > p.Timestamp || h.Timestamp == p.Timestamp && h.goodbye && !p.goodbye || p.live && !p.goodbye && now.Sub(p.heard) > p.interval()*2 && h.Timestamp != p.Timestamp
}

// matters reports whether a change bears on what the others should do.
func matters(was, is detail) bool {
	return was.Weight != is.Weight || was.RolledBack != is.RolledBack || !maps.EqualFunc(was.Topics, is.Topics, func(a, b report) bool {
		return a.Status == b.Status || a.available() && b.available()
	})
}

func (r report) available() bool { return r.Status == fleet.Working || r.Status == fleet.Idle }

func (p *peer) interval() time.Duration {
	return cmp.Or(time.Duration(p.detail.IntervalMS)*time.Millisecond, MaxInterval)
}

// patience is how long the peer may be silent.
func (p *peer) patience() time.Duration { return misses*max(p.gap, p.interval()) + 4*p.jitter }

// judge needs a time up to which the observer has surely read all that was sent.
// It returns the peers that have just become suspect.
func (r *roster) judge(upTo time.Time) (fresh []*peer) {
	for id, p := range r.peers {
		switch silence := upTo.Sub(p.heard); {
		case silence > broker.HeartbeatHistory:
			delete(r.peers, id)
		case p.verdict == Alive && silence > p.patience():
			p.verdict, fresh = Suspect, append(fresh, p)
		}
	}
	return fresh
}

// suspects leaves out other programs, of which the broker has no view.
func (r *roster) suspects() (ids []string) {
	for id, p := range r.peers {
		if p.verdict == Suspect && p.detail.Format != 0 {
			ids = append(ids, id)
		}
	}
	return ids
}

// bury takes the second kind of evidence.
func (r *roster) bury(absent []string) (dead []*peer) {
	for _, id := range absent {
		if p := r.peers[id]; p != nil && p.verdict == Suspect {
			p.verdict, dead = Dead, append(dead, p)
		}
	}
	return dead
}

// present returns the peers that are known to be alive now, by id.
func (r *roster) present() (peers []*peer) {
	for _, p := range r.peers {
		if p.live && p.verdict == Alive {
			peers = append(peers, p)
		}
	}
	slices.SortFunc(peers, func(a, b *peer) int { return cmp.Compare(a.InstanceID, b.InstanceID) })
	return peers
}

// skews returns the clocks that are off. Where there is a majority, it has the right time.
func (r *roster) skews() map[string]time.Duration {
	peers := r.present()
	var right time.Duration
	if len(peers) > 2 {
		slices.SortFunc(peers, func(a, b *peer) int { return cmp.Compare(a.skew, b.skew) })
		right = peers[len(peers)/2].skew
	}
	off := map[string]time.Duration{}
	for _, p := range peers {
		if skew := p.skew - right; skew.Abs() > MaxSkew {
			off[p.InstanceID] = skew.Round(time.Second)
		}
	}
	return off
}

// list puts the oldest first.
func (r *roster) list() []Peer {
	skews := r.skews()
	list := make([]Peer, 0, len(r.peers))
	for id, p := range r.peers {
		one := Peer{
			ID: id, Host: p.Host, Version: p.Version, Verdict: p.verdict, Status: p.Status, Load: p.Load, Weight: p.detail.Weight,
			Command: p.detail.Command, Started: p.first.time(), LastSeen: p.Timestamp.time(), Skew: skews[id], Standby: p.detail.Standby,
		}
		if one.RolledBack = p.detail.RolledBack != "" && (p.detail.Canary || p.detail.HasCanary); p.detail.Canary {
			one.Canary = "fleet"
		} else if p.detail.HasCanary {
			one.Canary = "handler"
		}
		if !p.live && p.skew > MaxSkew { // in the history, only a time to come shows a wrong clock
			one.Skew = p.skew.Round(time.Second)
		}
		for _, t := range p.detail.Topics {
			one.Claims, one.Rate = one.Claims+t.Claims, one.Rate+t.Rate
		}
		list = append(list, one)
	}
	slices.SortFunc(list, func(a, b Peer) int { return cmp.Or(a.Started.Compare(b.Started), cmp.Compare(a.ID, b.ID)) })
	return list
}
