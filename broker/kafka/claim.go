package kafka

import (
	"encoding/base64"
	"encoding/binary"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/logclaim"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/progress"
)

type partitionID struct {
	topic     string
	partition int32
}

// A fetchState says what the poller does with a claim's partition.
type fetchState uint8

const (
	fetching       fetchState = iota // the claim has credit
	awaitingCredit                   // it has none, and the poller waits for more instead of polling
	paused                           // it has none, and the client does not fetch the partition
)

// A claim is a logclaim.Claim on one partition, with what the poller and the committer need besides.
type claim struct {
	logclaim.Claim
	partitionID
	session  *session
	memberID string // under which it was assigned
	topicID  kadm.TopicID
	idPrefix string // of its messages' ids
	lost     atomic.Bool
	listed   chan struct{} // is closed once the session has it among its claims

	// hasRetrySlot says that its replays come through the group's shared retry topic.
	hasRetrySlot atomic.Bool

	// Only the poller touches these.
	state        fetchState
	starvedSince time.Time // when it last ran out of credit
	recoversFast bool      // the last time that it ran out, credit was back within briefWait
	midFetch     bool      // the client may hold more of the fetch that was last delivered from
	openedIn     int64     // the number of the latest poll when it was opened
	refusals     int64     // the decompressor's count, when the claim was last resumed

	// tooLarge is the batch at which the claim stands still, if any. The poller last logged it at reportedAt.
	tooLarge   *kgo.ErrDecompressTooLarge
	reportedAt time.Time

	// Mu guards these too.
	epoch   int32   // the highest leader epoch seen
	replay  *replay // nil until a dead letter of this partition has been replayed
	starved bool    // it is out of credit, and the poller waits to hear of more
	merge   mergeState
}

// newClaim opens a claim at the sink.
func newClaim(s *session, start claimStart) *claim {
	c := &claim{partitionID: start.partitionID, session: s, topicID: s.topicID(start.topic), epoch: start.epoch}
	c.Source = logclaim.NewFeed(start.saved, 0)
	c.Source.Fresh = start.fresh
	c.Marker = start.marker
	c.Parking = s.parkingLogOf(start.partitionID)
	c.listed = make(chan struct{})
	c.memberID, _ = s.client.GroupMetadata()

	log := start.topic
	if c.topicID != noTopicID {
		log = base64.RawURLEncoding.EncodeToString(c.topicID[:])
	}
	c.idPrefix = log + ":" + strconv.Itoa(int(start.partition)) + ":"

	// The marker is part of each commit.
	c.Open(s.sink, start.topic, start.partition, logclaim.Hooks{OnCredit: c.wakePoller, OnMarker: s.commitSoon, FindReplays: c.findReplays, FindEnd: c.findEnd})
	return c
}

// noTopicID is the id of all topics while inter.broker.protocol.version is below 2.8.
var noTopicID kadm.TopicID

// isRecreated reports whether two ids are of different topics. A topic that had none gets one when its cluster is upgraded.
func isRecreated(was, is kadm.TopicID) bool { return was != is && was != noTopicID && is != noTopicID }

// shortID returns the half of a topic's id that a commit's metadata has room for.
func shortID(id kadm.TopicID) uint64 { return binary.BigEndian.Uint64(id[8:]) }

// Deliver passes messages to the sink, and wakes the session's commitLoop if that rests.
func (c *claim) Deliver(msgs []broker.Message) {
	pause.Nudge(c.session.delivered)
	c.Claim.Deliver(msgs)
}

// hasWork reports whether the claim has messages that are not finished, or progress that is not saved. It takes the lock.
func (c *claim) hasWork() bool {
	c.Mu.Lock()
	defer c.Mu.Unlock()
	isBusy := func(f *logclaim.Feed) bool { return f != nil && (f.Unfinished() > 0 || f.Unsaved()) }
	return isBusy(c.Source) || isBusy(c.Retry)
}

// wakePoller tells the poller when a starved claim has credit again. The caller holds the lock.
func (c *claim) wakePoller() {
	if c.starved && c.hasCredit(false) {
		c.starved = false
		c.session.poller.nudge()
	}
}

// hasCredit reports whether the claim may take another poll's worth. Within a fetch only the hard limits
// count, since pausing would throw the rest away. The caller holds the lock.
func (c *claim) hasCredit(midFetch bool) bool {
	room := c.SourceRoom()
	if room.Max == 0 || room.Want == 0 && !midFetch {
		return false
	}
	return c.Source.CanTrack(pollSize, c.listSize())
}

// listSize returns the room for the unfinished offsets in a commit's metadata. The caller holds the lock.
func (c *claim) listSize() int {
	return progress.SizeBeside(c.Marker, int(c.session.metadataSize.Load()))
}
