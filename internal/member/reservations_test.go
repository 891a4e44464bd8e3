package member

import (
	"fmt"
	"testing"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/member/feed"
)

// A rateScript plays the heartbeat feed to a member "self" that has a backlog, at a group rate of 50.
type rateScript struct {
	*rateSharer
	now time.Time
	seq int64
}

func newRateScript() *rateScript {
	s := &rateScript{rateSharer: newRateSharer("self", "g", 50), now: epoch}
	s.feed.listeningSince = epoch
	return s
}

func (s *rateScript) note(id string, rate rateDetail) broker.Note {
	s.seq++
	h := heartbeat{Timestamp: stamp(s.now.UnixMilli()), InstanceID: id, detail: detail{Format: feed.Format, Seq: s.seq, Rate: rate}}
	if id == "self" {
		s.feed.recordSent(s.now, &h.detail)
	}
	n := h.encode()
	n.Group = "g"
	return n
}

// send returns the member's next heartbeat, which has yet to come back to it.
func (s *rateScript) send() broker.Note { return s.note("self", s.detail) }

// peer returns a heartbeat of another member that wants no more.
func (s *rateScript) peer(reserved int) broker.Note {
	return s.note("peer", rateDetail{Limit: 50, Reserved: reserved})
}

// after lets time pass, has the member read the notes, and returns its share.
func (s *rateScript) after(d time.Duration, notes ...broker.Note) int {
	s.now = s.now.Add(d)
	for _, n := range notes {
		s.feed.read(s.now, n)
	}
	s.update(s.now, []string{"t"}, &Work{Topics: []TopicWork{{Claims: 1, Waiting: 1000}}, Share: ShareUse{Waiting: true}}, false)
	return s.share.Starts
}

// beat sends a heartbeat in each of n seconds, which comes back at once, and returns the shares.
func (s *rateScript) beat(n int) string {
	var shares []int
	for range n {
		s.now = s.now.Add(time.Second)
		shares = append(shares, s.after(0, s.send()))
	}
	return fmt.Sprint(shares)
}

func TestNewReaderWaitsOutWhatItMayHaveMissed(t *testing.T) {
	s := newRateScript()
	equal(t, "at the start", s.beat(6), "[0 0 0 0 0 50]")
	s.feed.stopListening()
	s.feed.listeningSince = s.now
	equal(t, "after a reconnect", s.beat(6), "[0 0 0 0 0 50]")
}

func TestLaterOfTwoReservationsGetsWhatIsLeft(t *testing.T) {
	s := newRateScript()
	s.beat(5)
	equal(t, "reserved", s.detail.Reserved, 50)
	own := s.send()
	equal(t, "before it has come back", s.after(0), 0)
	equal(t, "behind another's", s.after(0, s.peer(30), own), 20)
	equal(t, "a proven share stays", s.after(0, s.peer(50)), 20)
}

func TestShareThatHasLapsedIsProvenAnew(t *testing.T) {
	s := newRateScript()
	s.beat(6)
	s.now = s.now.Add(2 * time.Second)
	late := s.send()
	equal(t, "share", s.after(2*time.Second, s.peer(50), late), 0)
}

func TestSlowReaderTakesNoShareThatMayHaveBeenRenewed(t *testing.T) {
	s := newRateScript()
	s.beat(5)
	equal(t, "at first", s.after(0, s.peer(50), s.send()), 0)
	s.now = s.now.Add(2 * time.Second)
	s.after(0, s.send())
	s.after(2900 * time.Millisecond)
	equal(t, "reserved by others", s.feed.reservedByOthers(), 50)
	equal(t, "once it has read on", s.beat(2), "[0 50]")
}

func TestFloodOfMembersHidesNoReservation(t *testing.T) {
	s := newRateScript()
	s.beat(6)
	for i := range maxRoster {
		s.feed.read(s.now, s.note(fmt.Sprint("m", i), rateDetail{}))
	}
	equal(t, "shares", s.beat(6), "[0 0 0 0 0 50]")
}
