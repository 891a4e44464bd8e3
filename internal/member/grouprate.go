package member

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/weir/weir/fleet"
)

// The group's rate is a number of starts in a sliding window, which the members divide among themselves.
// A member's share is a lease. It rests on the one order of the heartbeat feed, and on no agreement of clocks:
//
//   - Each heartbeat reserves a number of starts. That is never less than the member's share, nor than what it
//     has started in the last window. So a member gives a share up before it says so.
//   - A member raises its share only once its own reservation has come back to it on the feed, and only into
//     what the others' reservations leave free. Of two members that reserve the same starts, the later sees the earlier.
//   - A share ends shareLease after the member sent the last heartbeat that has come back. The others count its
//     reservation for a window longer than that, from when they read it.
//   - A member that begins to read the feed may have missed reservations, so it first waits until those have ended.
//
// Those rules keep the limit; reservations.go applies them to the feed. How much each member asks for, in
// ratedemand.go, decides only how well the limit is used.
const (
	// MaxGroupRate is the highest Config.GroupRate. It keeps the sum of all reservations from overflowing.
	MaxGroupRate = 1_000_000_000

	// shareLease is the same for all members, since each must wait out the leases of those that it has never heard.
	shareLease = 3 * time.Second

	// renewInterval is the longest time between the heartbeats of a member that has a share to renew.
	renewInterval = time.Second

	// windowStretch makes the window a little longer than the limit says. The limit then holds at the handler
	// too, although some messages take longer to get there than others.
	windowStretch = 1.04

	// MaxStartDelay is the part of that stretch which a message may use up on its way to a worker.
	MaxStartDelay = 25 * time.Millisecond

	// turnLength is how long a member keeps its share while there are too few starts for each to have one.
	turnLength = 2 * time.Second

	// unprovenPatience is how long a member is without proof of a share before that is called a fault.
	unprovenPatience = 2 * time.Second
)

// A RateShare lets a member start Starts messages in any Window, and none from Until on.
type RateShare struct {
	Starts int
	Window time.Duration
	Until  time.Time
}

// A rateDetail is the part of a heartbeat that is about the group's rate. It is zero from a member without one.
type rateDetail struct {
	Limit    float64 `json:"limit"`             // its own Config.GroupRate
	Reserved int     `json:"reserved,omitzero"` // starts in a window
	Want     int     `json:"want,omitzero"`     // the starts that it could use now
	Takes    bool    `json:"takes,omitzero"`    // it may get work, so it takes a part of what nobody wants
	Turn     int64   `json:"turn,omitzero"`     // the starts that do not divide evenly go to the lowest
}

func (d rateDetail) isValid() bool {
	hasLimit := d.Limit >= fleet.MinRate && d.Limit <= MaxGroupRate
	return d == rateDetail{} || hasLimit && inRange(float64(d.Reserved), float64(d.Want)) && d.Turn >= 0
}

// differsMuchFrom reports whether the other members should hear of a change before the next regular heartbeat.
func (d rateDetail) differsMuchFrom(old rateDetail) bool {
	differs := func(a, b int) bool { return max(a, b)-min(a, b) > max(a, b)/8 }
	return differs(d.Reserved, old.Reserved) || differs(d.Want, old.Want) || d.Takes != old.Takes || d.Turn != old.Turn
}

// startsOf returns a limit as a whole number of starts in a window. Below 1 that is one start in a longer window.
func startsOf(limit float64) (starts int, window time.Duration) {
	return max(1, int(limit)), time.Duration(windowStretch * float64(time.Second) / min(1, limit))
}

// errListening is why every member waits for a moment, at its start and after it has reconnected. It is no fault.
var errListening = errors.New("it listens to the heartbeats first, to learn which shares the other members hold")

var (
	errNotReading    = errors.New("it has yet to reach the group's heartbeats")
	errNoEcho        = fmt.Errorf("its own heartbeats do not come back to it within %v", shareLease)
	errUnheardOwners = errors.New("it does not hear the owners of some partitions, who may be using the rate")
)

// A rateSharer is a member's state in the sharing of the group's rate. It reads no clock. Member.mu guards it.
type rateSharer struct {
	feed   reservations
	demand rateDemand

	detail rateDetail // for the next heartbeat
	limit  float64    // the lowest of any live member
	share  RateShare  // the last that the engine was given

	turnBegan time.Time // when the share last rose from zero, or the member last passed its turn on

	unproven    error     // why the member has no proof of a share, or nil
	faultySince time.Time // when that became a fault, or zero
	warned      bool      // the log has told of that fault
}

func newRateSharer(id, group string, limit float64) *rateSharer {
	return &rateSharer{feed: reservations{self: id, roster: newRoster(group)}, detail: rateDetail{Limit: limit}, limit: limit}
}

// update works out the member's share, and the reservation of its next heartbeat. topics names those of work.
func (r *rateSharer) update(now time.Time, topics []string, work *Work, paused bool) {
	peers := r.feed.sharers()
	r.limit = r.detail.Limit
	for _, p := range peers {
		r.limit = min(r.limit, p.detail.Rate.Limit)
	}
	starts, window := startsOf(r.limit)
	r.feed.expire(window)
	usable := int(float64(starts) * r.feed.heardPart(now, topics, work))

	r.unproven = r.feed.check(now, window)
	if r.unproven == nil && usable == 0 && work.claims() > 0 {
		r.unproven = errUnheardOwners
	}
	want := r.demand.update(now, work, r.share.Starts, starts)
	r.detail.Takes = r.unproven == nil && work.claims() > 0 && !paused
	r.detail.Want = 0
	if r.detail.Takes {
		r.detail.Want = want
	}
	target := r.target(now, usable, peers)

	free := max(0, starts-r.feed.reservedByOthers())
	previous := r.share.Starts
	r.share = RateShare{Starts: min(target, r.feed.prove(previous, free, window)), Window: window, Until: r.feed.leaseEnd()}
	if previous == 0 {
		r.turnBegan = now
	}
	// The engine goes on under the previous share until it is given this one.
	r.detail.Reserved = max(min(target, free), previous, work.Share.Used)
}

// target returns the starts that are due to this member. If a peer gets none of those that it wants, this
// member goes to the back of the queue once it has had its turn.
func (r *rateSharer) target(now time.Time, starts int, peers []*peer) int {
	self := &bidder{id: r.feed.self, rateDetail: r.detail}
	bidders := []*bidder{self}
	for _, p := range peers {
		bidders = append(bidders, &bidder{id: p.InstanceID, rateDetail: p.detail.Rate})
	}
	divideStarts(starts, bidders)

	anyGoesWithout := false
	var lastTurn int64
	for _, b := range bidders {
		anyGoesWithout = anyGoesWithout || b.Want > 0 && b.due == 0
		lastTurn = max(lastTurn, min(b.Turn, math.MaxInt64-1))
	}
	if anyGoesWithout && self.due > 0 && r.share.Starts > 0 && now.Sub(r.turnBegan) >= turnLength {
		r.detail.Turn = lastTurn + 1
		r.turnBegan = now
	}
	return self.due
}

// export returns the share as users and tools see it.
func (r *rateSharer) export() *fleet.RateShare {
	if r == nil {
		return nil
	}
	share := &fleet.RateShare{Limit: r.limit, Share: float64(r.share.Starts) * min(1, r.limit), Limited: r.demand.limited}
	if r.unproven != nil {
		share.Unproven = r.unproven.Error()
	}
	return share
}

const shareUnproven = "this member cannot prove a share of the group's rate, so it starts nothing"

// planShare brings the member's share up to date and returns it, or nil without a group rate. It needs m.mu.
func (m *Member) planShare(now time.Time, work *Work, paused bool) *RateShare {
	r := m.rate
	if r == nil {
		return nil
	}
	oldLimit, wasListening := r.limit, errors.Is(r.unproven, errListening)
	r.update(now, m.cfg.Topics, work, paused)
	if r.limit != oldLimit {
		m.log.Info("the group's rate has changed; while the members have different values, the lowest counts", "rate", r.limit, "own", m.cfg.GroupRate)
	}
	if errors.Is(r.unproven, errListening) && !wasListening {
		m.log.Info("the group's rate is limited, so this member waits for its share", "reason", errListening, "for", quietTime(r.share.Window).Round(time.Second))
	}
	if id := r.feed.newlyUnlimited(); id != "" {
		m.log.Warn("a member has no group rate, so what it starts comes on top of the limit; give every member --group-rate (Config.GroupRate)", "member", id)
	}
	m.explainUnproven(now)
	return new(r.share)
}

// explainUnproven adds the broker's error to the reason why the member has no share. It logs a fault that
// lasts, and its end. It needs m.mu.
func (m *Member) explainUnproven(now time.Time) {
	r := m.rate
	// A driver that cannot reach the broker at all logs that itself.
	isFault := r.unproven != nil && !errors.Is(r.unproven, errListening) && m.state.ready
	if !isFault {
		if r.warned && m.state.ready {
			m.log.Info("this member can take part in the group's rate again")
			r.warned = false
		}
		r.faultySince = time.Time{}
		return
	}
	for _, l := range []link{readingShares, sendingHeartbeats} {
		if state := m.links[l]; state != nil && state.err != nil {
			r.unproven = fmt.Errorf("%s fails: %w", l, state.err)
		}
	}
	r.faultySince = cmp.Or(r.faultySince, now)
	if !r.warned && now.Sub(r.faultySince) >= unprovenPatience {
		m.log.Warn(shareUnproven, "reason", r.unproven)
		r.warned = true
	}
}

// lastingFault returns why the member has been without a share for a while, or nil.
func (r *rateSharer) lastingFault() error {
	if r == nil || !r.warned || r.faultySince.IsZero() {
		return nil
	}
	return r.unproven
}
