package member

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/fleet"
)

const (
	// misses is how many heartbeats in a row a member misses before it is suspect.
	misses = 3

	// MaxInterval is the longest time between heartbeats. It lets a member miss that many before its
	// last one expires at the broker.
	MaxInterval = 5 * time.Second

	// MaxSkew is how far off a clock may be before it is flagged.
	MaxSkew = ops.MaxSkew

	// maxRoster is the most members in a roster. It bounds what a flood of new ids can cost.
	maxRoster = 20_000
)

// A roster is the failure detector: the members whose heartbeats have been read, each with a Verdict.
// It reads no clock, so its callers pass the time.
type roster struct {
	group string
	peers map[string]*peer
}

// A peer is a roster's record of one member.
type peer struct {
	heartbeat       // its last
	started   stamp // by its own clock
	verdict   Verdict
	live      bool          // its last heartbeat was read as it arrived, and not from the feed's history
	heard     time.Time     // when that was, by this process's clock
	liveSince time.Time     // when its first such heartbeat was read
	skew      time.Duration // how far its clock is ahead of this process's

	// gap is the usual time between its heartbeats, and jitter how much that varies. They are
	// estimated as TCP estimates a round trip.
	gap, jitter time.Duration

	// Only the reader of reservations keeps this: what the heartbeat before the last said of the group's rate.
	lastRate rateDetail

	// Only a Watcher keeps these.
	recent     recentBeats
	report     *Report
	reportedAt stamp // of the heartbeat that the report came with
	bundle     *DebugBundle
}

func newRoster(group string) *roster { return &roster{group: group, peers: map[string]*peer{}} }

// add records a note of the heartbeat feed, and returns its sender. news says that the other members
// should learn of it at once. The sender is nil for a note that is not a heartbeat of this group's, and
// for one that has a fault.
func (r *roster) add(n broker.Note, now time.Time, live bool) (sender *peer, news bool, fault fleet.Fault) {
	isOtherGroups := n.Group != "" && n.Group != r.group
	isOnlyReport := len(n.Body) == 0 && n.Report != nil
	if isOtherGroups || isOnlyReport {
		return nil, false, ""
	}
	h, fault := decodeHeartbeat(n)
	if fault != "" {
		return nil, false, fault
	}
	// Another program may name no group, and then only its id tells.
	if n.Group == "" && !isOfGroup(h.InstanceID, r.group) {
		return nil, false, ""
	}

	p := r.peers[h.InstanceID]
	switch {
	case p == nil && len(r.peers) >= maxRoster:
		return nil, false, fleet.Huge
	case p == nil:
		p = &peer{started: h.Timestamp - stamp(h.detail.UptimeMS)}
		r.peers[h.InstanceID] = p
	case !p.isOlderThan(&h, now):
		return nil, false, fleet.Stale
	}
	news = !p.live || h.goodbye || p.verdict != Alive || isNews(p.detail, h.detail)
	p.update(h, now, live)
	return p, news, ""
}

// update makes h the peer's last heartbeat.
func (p *peer) update(h heartbeat, now time.Time, live bool) {
	skew := h.Timestamp.time().Sub(now)
	if live && p.live {
		gap := min(now.Sub(p.heard), 2*p.allowedSilence())
		p.gap = cmp.Or(p.gap, p.interval())
		p.jitter += ((gap - p.gap).Abs() - p.jitter) / 4
		p.gap += (gap - p.gap) / 8
		// The skew falls only by steps, and slower than time passes. So delayed heartbeats do not look
		// like a wrong clock, even when many are read at once after a freeze.
		skew = max(skew, p.skew-min(MaxSkew/10, gap/2))
	} else {
		p.liveSince = now
	}
	p.heartbeat = h
	p.live = live
	p.skew = skew
	p.heard = now
	if !live {
		p.heard = now.Add(min(0, skew)) // only its own timestamp says how old it is
	}
	p.verdict = Alive
	if h.goodbye {
		p.verdict = Left
	}
}

// isOlderThan reports whether h is newer than the peer's last heartbeat.
func (p *peer) isOlderThan(h *heartbeat, now time.Time) bool {
	// weir numbers its heartbeats. Another program's have only their timestamps.
	switch {
	case p.isWeirs():
		return h.detail.Seq > p.detail.Seq
	case h.Timestamp > p.Timestamp:
		return true
	case h.Timestamp == p.Timestamp:
		return h.goodbye && !p.goodbye
	default:
		// If nothing newer has come for a while, its clock has probably been set back.
		return p.live && !p.goodbye && now.Sub(p.heard) > 2*p.interval()
	}
}

// isNews reports whether a member has changed in a way that bears on what the others should do.
func isNews(old, now detail) bool {
	sameStatus := func(a, b topicDetail) bool {
		return a.Status == b.Status || isAvailable(a.Status) && isAvailable(b.Status)
	}
	hasSurvived := len(now.Survivors) > len(old.Survivors)
	return hasSurvived || old.Weight != now.Weight || old.RolledBack != now.RolledBack || !maps.EqualFunc(old.Topics, now.Topics, sameStatus)
}

// interval returns the time between heartbeats that the peer has stated, or else the longest that is allowed.
func (p *peer) interval() time.Duration {
	return cmp.Or(time.Duration(p.detail.IntervalMS)*time.Millisecond, MaxInterval)
}

// allowedSilence returns how long the peer may be silent before it is suspect.
func (p *peer) allowedSilence() time.Duration { return misses*max(p.gap, p.interval()) + 4*p.jitter }

// suspectSilent marks the peers that have been silent for too long, and returns them. It also forgets
// those that are long gone. The caller must have read every heartbeat that was sent before readUpTo.
func (r *roster) suspectSilent(readUpTo time.Time) (marked []*peer) {
	for id, p := range r.peers {
		switch silence := readUpTo.Sub(p.heard); {
		case silence > broker.HeartbeatHistory:
			delete(r.peers, id)
		case p.verdict == Alive && silence > p.allowedSilence():
			p.verdict = Suspect
			marked = append(marked, p)
		}
	}
	return marked
}

// suspects returns the ids to ask the broker about. It leaves out other programs, whose ids the broker does not know.
func (r *roster) suspects() (ids []string) {
	for id, p := range r.peers {
		if p.verdict == Suspect && p.isWeirs() {
			ids = append(ids, id)
		}
	}
	return ids
}

// markDead marks the suspects that the broker has lost too, and returns them.
func (r *roster) markDead(absent []string) (marked []*peer) {
	for _, id := range absent {
		if p := r.peers[id]; p != nil && p.verdict == Suspect {
			p.verdict = Dead
			marked = append(marked, p)
		}
	}
	return marked
}

// count returns the number of peers with a verdict.
func (r *roster) count(v Verdict) (n int) {
	for _, p := range r.peers {
		if p.verdict == v {
			n++
		}
	}
	return n
}

// allPark reports whether each of weir's members that counts as alive knows of parked keys.
func (r *roster) allPark() bool {
	for _, p := range r.peers {
		if p.verdict == Alive && p.isWeirs() && !p.detail.Parks {
			return false
		}
	}
	return true
}

// alive returns the peers that are known to be alive now, sorted by id.
func (r *roster) alive() (peers []*peer) {
	for _, p := range r.peers {
		if p.live && p.verdict == Alive {
			peers = append(peers, p)
		}
	}
	slices.SortFunc(peers, func(a, b *peer) int { return cmp.Compare(a.InstanceID, b.InstanceID) })
	return peers
}

// skews returns how far ahead each clock is that is off by more than MaxSkew. Among three or more
// members the median clock counts as correct, and otherwise this process's does.
func (r *roster) skews() map[string]time.Duration {
	peers := r.alive()
	var correct time.Duration
	if len(peers) > 2 {
		slices.SortFunc(peers, func(a, b *peer) int { return cmp.Compare(a.skew, b.skew) })
		correct = peers[len(peers)/2].skew
	}
	off := map[string]time.Duration{}
	for _, p := range peers {
		if skew := p.skew - correct; skew.Abs() > MaxSkew {
			off[p.InstanceID] = skew.Round(time.Second)
		}
	}
	return off
}

// lastingSkews is skews for the log and the metrics. It leaves out the members that have only just been
// heard, since a first heartbeat may be one that its sender stamped before it was frozen.
func (r *roster) lastingSkews() map[string]time.Duration {
	skews := r.skews()
	maps.DeleteFunc(skews, func(id string, _ time.Duration) bool {
		p := r.peers[id]
		return p.heard.Sub(p.liveSince) < p.interval()
	})
	return skews
}
