package member

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/member/feed"
)

const (
	// driftMargin is how much longer a member counts another's reservation, in case their clocks run at different speeds.
	driftMargin = 100 * time.Millisecond

	// ownerSilence is how long the owner of a shard may be silent before it may be on the other side of a split
	// feed. It is less than shareLease, so this side has slowed down before the other begins.
	ownerSilence = shareLease - renewInterval/2

	// echoTimeout is how long a member waits for any of its heartbeats to come back, before it reads the feed anew.
	echoTimeout = 15 * time.Second
)

// reservations are what a member has read on the heartbeat feed about the group's rate, and what it has
// sent. grouprate.go has the rules. Its callers pass the time.
type reservations struct {
	self   string
	roster *roster

	// listeningSince is when the present reader had passed the stored heartbeats. It is zero without such a reader.
	listeningSince time.Time

	// readUpTo is when the member sent the last heartbeat that has come back to that reader. All readers see
	// one order, so it has read every heartbeat that the broker had by then.
	readUpTo time.Time

	// sent has that heartbeat and the later ones, as far as they are young enough to carry a lease.
	sent []sentReservation

	// lapsed says that the lease has been interrupted since the last proof, so the others may have taken the share.
	lapsed bool

	knowsUnlimited bool // newlyUnlimited has named a member, and there still is such a one
}

// A sentReservation is one of the member's own heartbeats.
type sentReservation struct {
	seq    int64
	at     time.Time
	detail rateDetail
}

// quietTime returns how long a reservation counts after it was read: its lease, and the window of its last start.
func quietTime(window time.Duration) time.Duration { return shareLease + window + driftMargin }

// recordSent records a heartbeat that is about to be sent.
func (f *reservations) recordSent(now time.Time, d *detail) {
	f.sent = slices.DeleteFunc(f.sent, func(s sentReservation) bool { return now.Sub(s.at) > shareLease })
	f.sent = append(f.sent, sentReservation{seq: d.Seq, at: now, detail: d.Rate})
}

// lastSent returns what the last heartbeat said.
func (f *reservations) lastSent() rateDetail {
	if len(f.sent) == 0 {
		return rateDetail{}
	}
	return f.sent[len(f.sent)-1].detail
}

// stopListening records that the reader has ended. The next one may miss heartbeats.
func (f *reservations) stopListening() {
	f.listeningSince = time.Time{}
	f.readUpTo = time.Time{}
	f.lapsed = true
}

// read records a note of the heartbeat feed, and reports whether that may change the member's share.
func (f *reservations) read(now time.Time, n broker.Note) (news bool) {
	sender, _, _ := f.roster.add(n, now, true) // the observer counts the faulty notes
	switch {
	case len(f.roster.peers) >= maxRoster:
		// The next member would go unheard, so this one starts afresh, as if it had just begun to listen.
		clear(f.roster.peers)
		if !f.listeningSince.IsZero() {
			f.listeningSince = now
		}
		f.lapsed = true
		return true
	case sender == nil:
		return false
	case sender.InstanceID != f.self:
		news = sender.goodbye || sender.detail.Rate != sender.lastRate
		sender.lastRate = sender.detail.Rate
		return news
	}
	i := slices.IndexFunc(f.sent, func(s sentReservation) bool { return s.seq == sender.detail.Seq })
	if i < 0 || f.listeningSince.IsZero() {
		return false
	}
	f.lapsed = f.lapsed || !now.Before(f.leaseEnd())
	f.readUpTo = f.sent[i].at
	f.sent = f.sent[i:]
	return true
}

// leaseEnd returns when the member's share ends, unless another of its heartbeats comes back.
func (f *reservations) leaseEnd() time.Time { return f.readUpTo.Add(shareLease) }

// check returns why the member cannot ask for a share now, or nil.
func (f *reservations) check(now time.Time, window time.Duration) error {
	switch listened := now.Sub(f.listeningSince); {
	case f.listeningSince.IsZero():
		return errNotReading
	case listened < quietTime(window) && (listened < shareLease || now.Before(f.leaseEnd())):
		return errListening
	case !now.Before(f.leaseEnd()):
		return errNoEcho
	default:
		return nil
	}
}

// prove returns the largest share that the member may have until leaseEnd. It may keep the share that it has
// held without a break, since every later reservation had to allow for that, or take what is free.
func (f *reservations) prove(held, free int, window time.Duration) int {
	if f.lapsed {
		held = 0
		f.lapsed = false
	}
	hasEcho := len(f.sent) > 0 && f.sent[0].at.Equal(f.readUpTo)
	if !hasEcho || f.readUpTo.Sub(f.listeningSince) < quietTime(window) {
		return 0
	}
	share := max(held, free)
	for _, s := range f.sent { // the others may go by any of them
		share = min(share, s.detail.Reserved)
	}
	return share
}

// expire forgets the members whose reservations have ended. It goes by readUpTo and not by the present time,
// since a renewal may still be on its way to this reader.
func (f *reservations) expire(window time.Duration) {
	for id, p := range f.roster.peers {
		lasts := quietTime(window)
		if p.goodbye {
			lasts -= shareLease // it had stopped before it said so
		}
		if f.readUpTo.Sub(p.heard) > lasts {
			delete(f.roster.peers, id)
		}
	}
}

// reservedByOthers returns the sum of the other members' reservations.
func (f *reservations) reservedByOthers() (starts int) {
	for id, p := range f.roster.peers {
		if id != f.self {
			starts += p.detail.Rate.Reserved
		}
	}
	return starts
}

// isLivePeer reports whether p is another of weir's members, and has neither left nor let its lease end.
func (f *reservations) isLivePeer(p *peer) bool {
	return p.InstanceID != f.self && p.isWeirs() && !p.goodbye && f.readUpTo.Sub(p.heard) < shareLease
}

// sharers returns the other live members that have a group rate.
func (f *reservations) sharers() (peers []*peer) {
	for _, p := range f.roster.peers {
		if f.isLivePeer(p) && p.detail.Rate.Limit > 0 {
			peers = append(peers, p)
		}
	}
	return peers
}

// newlyUnlimited returns the id of a live member without a group rate, once for as long as there are such members.
func (f *reservations) newlyUnlimited() string {
	known := f.knowsUnlimited
	f.knowsUnlimited = false
	for id, p := range f.roster.peers {
		if f.isLivePeer(p) && p.detail.Rate.Limit == 0 {
			f.knowsUnlimited = true
			if !known {
				return id
			}
		}
	}
	return ""
}

// heardPart returns the part of the shards, from 0 to 1, that this member and those it hears have claims on.
// Only that part of the rate is theirs. A broker that keeps a copy of the feed on two nodes may show each to
// some of the members, and its locks on the shards then keep the two sides within the limit together.
func (f *reservations) heardPart(now time.Time, topics []string, work *Work) float64 {
	part := 1.0
	for i, own := range work.Topics {
		if own.Shards == 0 {
			continue
		}
		claims := own.Claims
		for id, p := range f.roster.peers {
			if id != f.self && !p.goodbye && !p.detail.Canary && now.Sub(p.heard) < ownerSilence {
				claims += p.detail.Topics[topics[i]].Claims
			}
		}
		part = min(part, float64(claims)/float64(own.Shards))
	}
	return part
}

// reservationLoop reads every heartbeat, for the reservations. It has a link to the broker of its own, since
// this member may read the same feed as the observer.
func (m *Member) reservationLoop(ctx context.Context) {
	control := m.openControl()
	defer control.Close()
	for ctx.Err() == nil {
		reading, stop := context.WithCancel(ctx)
		var watcher sync.WaitGroup
		watcher.Go(func() {
			m.awaitSilentReader(reading)
			stop()
		})
		m.followOn(reading, shareReader{control, m}, readingShares, 0, m.newReservationReader)
		watcher.Wait()
	}
}

// A shareReader is a Control that tells the member as soon as a reading of the feed has ended.
type shareReader struct {
	broker.Control
	member *Member
}

func (s shareReader) Follow(ctx context.Context, kind broker.Feed, back time.Duration, r broker.Reader) error {
	err := s.Control.Follow(ctx, kind, back, r)
	s.member.mu.Lock()
	defer s.member.mu.Unlock()
	s.member.rate.feed.stopListening()
	return err
}

// newReservationReader returns the reader for one attempt to follow the heartbeats.
func (m *Member) newReservationReader() feed.Reader {
	f := &m.rate.feed
	return feed.Reader{
		OnNote: func(n broker.Note) {
			m.mu.Lock()
			defer m.mu.Unlock()
			if f.read(time.Now(), n) {
				pause.Nudge(m.reconcileNow)
			}
		},
		OnCurrent: func() {
			m.mu.Lock()
			defer m.mu.Unlock()
			f.listeningSince = time.Now()
		},
	}
}

// awaitSilentReader returns when the reader brings nothing back although heartbeats are sent, or ctx ends.
// Such a reader may never fail by itself.
func (m *Member) awaitSilentReader(ctx context.Context) {
	f := &m.rate.feed
	for pause.For(ctx, renewInterval) {
		m.mu.Lock()
		hasListened := !f.listeningSince.IsZero() && time.Since(f.listeningSince) > echoTimeout
		isSilent := hasListened && time.Since(f.readUpTo) > echoTimeout && m.isUp(sendingHeartbeats)
		m.mu.Unlock()
		if isSilent {
			return
		}
	}
}
