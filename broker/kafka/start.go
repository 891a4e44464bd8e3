package kafka

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/progress"
)

type assignment = map[string]map[int32]kgo.Offset

// openClaims runs when partitions are assigned, before the client fetches them.
// It works out where each starts, and opens its claim. After an error the
// client joins the group again.
func (s *session) openClaims(ctx context.Context, assigned assignment) (assignment, error) {
	topics := slices.Sorted(maps.Keys(assigned))
	if len(topics) == 0 {
		return assigned, nil
	}
	commits, err := s.positions(ctx, topics)
	if err != nil {
		return nil, err
	}

	var starts []claimStart
	added := map[string][]int32{}
	for _, topic := range topics {
		for _, partition := range slices.Sorted(maps.Keys(assigned[topic])) {
			start := startOf(partitionID{topic, partition}, commits, s.topicID(topic))
			starts = append(starts, start)
			added[topic] = append(added[topic], partition)
		}
	}
	s.cutTruncated(ctx, starts)
	s.watchForeign(ctx, false)
	if err := context.Cause(ctx); err != nil {
		return nil, err
	}

	s.poller.do(func() {
		for _, start := range starts {
			s.poller.open(start)
			offset := kgo.NewOffset().AtStart()
			if !start.fresh {
				offset = kgo.NewOffset().At(start.saved.Position).WithEpoch(start.epoch)
			}
			assigned[start.topic][start.partition] = offset
		}
	})
	s.confirm(ctx)
	s.sink.Rebalanced()
	s.log.Info("partitions assigned", partitionsAttr(added))
	s.setGroupErr(nil)
	return assigned, nil
}

// A claimStart is where a claim begins.
type claimStart struct {
	partitionID
	fresh  bool // it has no position, and begins with the oldest record
	saved  progress.Snapshot
	epoch  int32
	marker []byte
}

// startOf returns where a claim on a partition begins, by the group's commit and the progress in its metadata.
func startOf(id partitionID, commits kadm.OffsetResponses, topicID kadm.TopicID) claimStart {
	start := claimStart{partitionID: id, epoch: -1}
	commit, ok := commits.Lookup(id.topic, id.partition)
	if !ok || commit.At < 0 {
		start.fresh = true
		return start
	}
	start.saved = progress.Snapshot{Position: commit.At, Through: commit.At}
	start.epoch = commit.LeaderEpoch
	m, ok := progress.Decode(commit.Metadata, commit.At, shortID(topicID))
	if !ok { // it may have been saved before the topic had an id
		m, ok = progress.Decode(commit.Metadata, commit.At, shortID(noTopicID))
	}
	if ok {
		start.saved = m.Snapshot
		start.epoch = m.Epoch
		start.marker = m.Marker
	}
	return start
}

// cutTruncated cuts saved progress down to the part of the log that has not been
// truncated since, because new records take the offsets of truncated ones.
func (s *session) cutTruncated(ctx context.Context, starts []claimStart) {
	var req kadm.OffsetForLeaderEpochRequest
	for _, start := range starts {
		if start.saved.Finished() > 0 && start.epoch >= 0 {
			req.Add(start.topic, start.partition, start.epoch)
		}
	}
	if len(req) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	ends, _ := s.admin.OffsetForLeaderEpoch(ctx, req) // a partition with no answer is cut whole
	for i, start := range starts {
		if _, asked := req[start.topic][start.partition]; !asked {
			continue
		}
		var valid int64
		if end, ok := ends[start.topic][start.partition]; ok && end.Err == nil {
			valid = end.EndOffset
		}
		starts[i].saved = start.saved.CutAt(valid)
		if valid < start.saved.Through {
			s.log.Warn("cannot trust all of the saved progress, so some finished messages will be repeated",
				"topic", start.topic, "partition", start.partition)
		}
	}
}

// positions returns the group's commits. On a topic where it has none, it first
// commits the start of every partition, so that "latest" means the same moment
// for all members and after a restart. A partition that is added later is then
// read from its beginning.
func (s *session) positions(ctx context.Context, topics []string) (kadm.OffsetResponses, error) {
	if s.pattern != nil {
		return s.patternPositions(ctx)
	}
	if _, err := s.describe(ctx, topics); err != nil {
		return nil, err
	}
	commits, err := s.admin.FetchOffsets(ctx, s.sub.Group)
	if err != nil {
		return nil, fmt.Errorf("reading the group's positions: %w", err)
	}
	for _, topic := range topics {
		positioned := false
		for _, commit := range commits[topic] {
			if commit.Err != nil {
				return nil, fmt.Errorf("reading the group's position on %q: %w", topic, commit.Err)
			}
			positioned = positioned || commit.At >= 0
		}
		if positioned {
			continue
		}
		started, err := s.commitStart(ctx, topic, topic)
		if err != nil {
			return nil, fmt.Errorf("setting the group's start on %q: %w", topic, err)
		}
		commits[topic] = started[topic]
	}
	return commits, nil
}

// commitStart commits the subscription's start on each partition of some topics, and returns those commits.
// name is that of the one topic, or of their pattern.
func (s *session) commitStart(ctx context.Context, name string, topics ...string) (kadm.OffsetResponses, error) {
	var listed kadm.ListedOffsets
	var err error
	start := s.sub.Start
	if _, createdLater := s.createdLater.Load(name); createdLater && start.From == broker.FromLatest {
		start.From = broker.FromEarliest
	}
	switch start.From {
	case broker.FromNone:
		err = fmt.Errorf("group %q has no position on topic %q, and the start is \"none\"; "+
			"check the group's name, or start at earliest, latest or a time", s.sub.Group, name)
		s.end(err)
	case broker.FromTime:
		listed, err = s.admin.ListOffsetsAfterMilli(ctx, max(0, start.Time.UnixMilli()), topics...)
	case broker.FromLatest:
		listed, err = s.admin.ListCommittedOffsets(ctx, topics...)
	default:
		listed, err = s.admin.ListStartOffsets(ctx, topics...)
	}
	if err == nil {
		err = listed.Error()
	}
	if err != nil {
		return nil, err
	}

	ends, _ := s.admin.ListEndOffsets(ctx, topics...) // they are only for the count
	var old int64
	req := s.newCommit()
	commits := kadm.OffsetResponses{}
	listed.Each(func(at kadm.ListedOffset) {
		addCommit(req, partitionID{at.Topic, at.Partition}, s.topicID(at.Topic), at.Offset, -1, "")
		commits.Add(kadm.OffsetResponse{Offset: kadm.Offset{Topic: at.Topic, Partition: at.Partition, At: at.Offset, LeaderEpoch: -1}})
		old += max(0, ends[at.Topic][at.Partition].Offset-at.Offset)
	})
	if start.From == broker.FromLatest {
		old = 0 // what has come since is new
	}
	err = s.sendCommit(ctx, req)
	if err == nil {
		s.sink.Began(name, start, old)
	}
	return commits, err
}
