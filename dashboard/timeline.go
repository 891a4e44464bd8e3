package dashboard

import (
	"slices"
	"time"

	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/member"
)

// An eventKind is something that happens to a member.
type eventKind string

const (
	joined   eventKind = "joined"
	deployed eventKind = "deployed" // it joined with another app version than the member before it
	left     eventKind = "left"
	died     eventKind = "died"
	paused   eventKind = "paused"
	drained  eventKind = "drained"
	resumed  eventKind = "resumed"
)

// An event is a mark on the charts. It stands for all the members to which one thing has happened between two looks.
type event struct {
	At      int64     `json:"at"` // Unix milliseconds
	Kind    eventKind `json:"kind"`
	Who     string    `json:"who"`               // a member's id, or a number of members
	Version string    `json:"version,omitempty"` // of a deploy

	members int64
}

// A deadMember is a member that has gone without saying goodbye.
type deadMember struct {
	ID       string    `json:"id"`
	Version  string    `json:"version"`
	LastSeen time.Time `json:"last_seen"`
}

// A timeline turns the members of successive looks into events. Its zero value is ready to use.
type timeline struct {
	events  []event
	began   time.Time // a member that started before it is not new
	known   map[string]member.Peer
	version string // of the member that started last
}

// add compares the peers of a look, in the order in which they started, with those of the looks before it.
func (t *timeline) add(now time.Time, peers []member.Peer) {
	if t.began.IsZero() {
		t.began = now
		t.known = map[string]member.Peer{}
	}
	t.forget(now.Add(-keptFor))
	var fresh []event
	for _, peer := range peers {
		before, isKnown := t.known[peer.ID]
		switch {
		case now.Sub(lastSeen(&peer)) > keptFor:
			continue
		case peer.Verdict == member.Dead && before.Verdict != member.Dead:
			fresh = addEvent(fresh, lastSeen(&peer), died, &peer)
		case isKnown:
			fresh = addEvent(fresh, now, change(&before, &peer), &peer)
		case peer.Verdict == member.Alive && peer.Started.Add(-peer.Skew).After(t.began):
			fresh = addEvent(fresh, now, t.arrival(&peer), &peer)
		}
		if !isKnown && peer.Verdict == member.Alive {
			t.version = peer.Version
		}
		t.known[peer.ID] = peer
	}
	t.events = append(t.events, fresh...)
}

// forget drops the events and members that are older than the charts.
func (t *timeline) forget(before time.Time) {
	t.events = slices.DeleteFunc(t.events, func(e event) bool { return e.At < before.UnixMilli() })
	for id, peer := range t.known {
		if lastSeen(&peer).Before(before) {
			delete(t.known, id)
		}
	}
}

// arrival says whether a new member is a deploy. Only the first of a rolling deploy is, and so is the first of its rollback.
func (t *timeline) arrival(peer *member.Peer) eventKind {
	if peer.Version != t.version && peer.Version != "" && len(t.known) > 0 {
		return deployed
	}
	return joined
}

// change returns what has happened to a member between two looks, or "".
func change(before, now *member.Peer) eventKind {
	switch {
	case now.Verdict == member.Left && before.Verdict != member.Left:
		return left
	case now.Verdict == member.Alive && before.Verdict == member.Dead:
		return joined
	case now.Verdict != member.Alive || now.Status == before.Status || now.Status == fleet.Stopping:
		return ""
	case now.Status == fleet.Paused:
		return paused
	case now.Status == fleet.Drained:
		return drained
	case before.Status == fleet.Paused || before.Status == fleet.Drained:
		return resumed
	}
	return ""
}

// addEvent adds a member to the event of its kind among those of one look. It ignores an empty kind.
func addEvent(events []event, at time.Time, kind eventKind, peer *member.Peer) []event {
	if kind == "" {
		return events
	}
	if kind == deployed {
		return append(events, event{At: at.UnixMilli(), Kind: kind, Who: peer.ID, Version: peer.Version})
	}
	i := slices.IndexFunc(events, func(e event) bool { return e.Kind == kind })
	if i < 0 {
		return append(events, event{At: at.UnixMilli(), Kind: kind, Who: peer.ID, members: 1})
	}
	events[i].members++
	events[i].Who = plain.Count(events[i].members, "member")
	return events
}

// dead lists the members that have died within the reach of the charts, the latest first.
func (t *timeline) dead() []deadMember {
	dead := []deadMember{}
	for _, peer := range t.known {
		if peer.Verdict == member.Dead {
			dead = append(dead, deadMember{ID: peer.ID, Version: peer.Version, LastSeen: lastSeen(&peer)})
		}
	}
	slices.SortFunc(dead, func(a, b deadMember) int { return b.LastSeen.Compare(a.LastSeen) })
	return dead
}

// lastSeen returns the time of a member's last heartbeat on this machine's clock.
func lastSeen(peer *member.Peer) time.Time { return peer.LastSeen.Add(-peer.Skew) }
