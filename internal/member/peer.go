package member

import (
	"cmp"
	"slices"
	"time"

	"github.com/weir/weir/fleet"
)

// A Verdict says whether a member is alive, as far as its heartbeats and the broker show. It is for
// people and metrics: no verdict takes work from a member.
type Verdict string

// The verdicts.
const (
	Alive   Verdict = "alive"
	Suspect Verdict = "suspect" // it has missed several heartbeats
	Dead    Verdict = "dead"    // it is silent, and the broker has lost it too
	Left    Verdict = "left"    // it said goodbye
)

// A Peer is a member as a Watcher sees it.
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
	Command int64        `json:"-"`    // the Seq of the last command that it has read

	// Canary is "handler" for a member that has a canary handler, and "fleet" for one that belongs to
	// a canary fleet. RolledBack says that this canary has failed.
	Canary     string `json:"canary,omitempty"`
	RolledBack bool   `json:"rolled_back,omitempty"`

	// Started and LastSeen are by its own clock.
	Started  time.Time `json:"started"`
	LastSeen time.Time `json:"last_seen"`

	// Skew is how far ahead its clock is, or zero when that is within MaxSkew.
	Skew time.Duration `json:"skew_ns"`

	// Standby is true of a member that waits for a lease.
	Standby bool `json:"-"`

	// Paces are by topic. Report must not be changed, and is nil for another program or when it is out of date.
	// DebugBundle is nil until the member has answered a command that asks for one.
	Paces       map[string]Pace `json:"-"`
	Report      *Report         `json:"-"`
	DebugBundle *DebugBundle    `json:"-"`
}

// list returns all peers, in the order in which they started.
func (r *roster) list() []Peer {
	skews := r.skews()
	list := make([]Peer, 0, len(r.peers))
	for id, p := range r.peers {
		list = append(list, p.export(skews[id]))
	}
	slices.SortFunc(list, func(a, b Peer) int { return cmp.Or(a.Started.Compare(b.Started), cmp.Compare(a.ID, b.ID)) })
	return list
}

// export returns the peer as tools see it. skew is its entry in roster.skews.
func (p *peer) export(skew time.Duration) Peer {
	out := Peer{
		ID: p.InstanceID, Host: p.Host, Version: p.Version, Verdict: p.verdict,
		Status: p.Status, Load: p.Load, Weight: p.detail.Weight, Command: p.detail.Command,
		Started: p.started.time(), LastSeen: p.Timestamp.time(), Skew: skew, Standby: p.detail.Standby,
		Paces: p.recent.paces(), DebugBundle: p.bundle,
	}
	if p.Timestamp.time().Sub(p.reportedAt.time()) <= misses*reportRefresh {
		out.Report = p.report
	}
	switch {
	case p.detail.Canary:
		out.Canary = "fleet"
	case p.detail.HasCanary:
		out.Canary = "handler"
	}
	out.RolledBack = out.Canary != "" && p.detail.RolledBack != ""
	// An old heartbeat shows a wrong clock only if its time is still to come.
	if !p.live && p.skew > MaxSkew {
		out.Skew = p.skew.Round(time.Second)
	}
	for _, t := range p.detail.Topics {
		out.Claims += t.Claims
		out.Rate += t.Rate
	}
	return out
}
