package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/progress"
)

const (
	commitInterval = 200 * time.Millisecond

	// restInterval is how often claims that have no work are looked at, since retention moves them too.
	restInterval = time.Second

	// lastCommitTimeout is how long the commit at a revoke or a stop is retried.
	lastCommitTimeout = 3 * time.Second

	// commitPatience is how long commits fail before the log says so. A short
	// run of failures is part of any rebalance.
	commitPatience = 10 * time.Second

	// defaultMetadataSize is the default of the broker's offset.metadata.max.bytes.
	defaultMetadataSize = 4096
)

// commitLoop commits at each interval, or sooner when commitSoon asks. While a claim has work, it wakes at
// least every commitInterval to report crowded claims, however long the user's own interval is.
func (s *session) commitLoop(ctx context.Context) {
	interval := cmp.Or(s.broker.settings.CommitInterval, commitInterval)
	quietSince := time.Now() // the last success or warning
	due := time.Now().Add(interval)
	for {
		wait := min(commitInterval, time.Until(due))
		var delivered <-chan struct{}
		if !slices.ContainsFunc(s.held(), (*claim).hasWork) {
			wait = pause.UntilTick(s.began, restInterval)
			delivered = s.delivered
		}
		select {
		case <-time.After(wait):
		case <-delivered:
			// The messages get some time to finish, or their arrival would take a commit of its own.
			due = time.Now().Add(max(time.Until(due), min(interval, commitInterval)))
		case <-s.commitNow:
			due = time.Now()
		case <-ctx.Done():
			return
		}
		claims := s.held()
		for _, c := range claims {
			c.ReportCrowding()
		}
		if time.Now().Before(due) {
			continue
		}
		err := s.commit(ctx, claims)
		if err == nil {
			quietSince = time.Now()
			due = time.Now().Add(interval)
			continue
		}
		due = time.Now().Add(min(interval, commitInterval))
		if time.Since(quietSince) > interval+commitPatience && ctx.Err() == nil {
			quietSince = time.Now()
			s.log.Warn("commits are failing; consuming goes on, and they are tried again", "error", err)
		}
	}
}

func (s *session) commitSoon() { pause.Nudge(s.commitNow) }

// commitLast commits the progress of claims that have ended, and tries again for up to lastCommitTimeout.
func (s *session) commitLast(ctx context.Context, claims []*claim) {
	ctx, cancel := context.WithTimeout(ctx, lastCommitTimeout)
	defer cancel()
	for {
		err := s.commit(ctx, claims)
		if err == nil {
			return
		}
		if !pause.For(ctx, commitInterval/4) {
			s.log.Warn("the last commit failed, so some finished messages will be repeated", "error", err)
			return
		}
	}
}

// commit saves the progress of those claims that have made any.
func (s *session) commit(ctx context.Context, claims []*claim) error {
	if err := s.commitTurn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.commitTurn.Release(1)
	if wait := s.broker.limits.commitGap - s.committer.sinceLast(); wait > 0 && !pause.For(ctx, wait) {
		return ctx.Err()
	}
	return errors.Join(s.commitSources(ctx, claims), s.commitReplays(ctx, claims))
}

// commitSources commits the position, progress and marker of each source feed that has changed.
func (s *session) commitSources(ctx context.Context, claims []*claim) error {
	// The broker checks a commit's generation, but not who owns the partition.
	// With the generation taken first, a claim that ends from here on makes the
	// whole commit stale.
	req := s.newCommit()
	changed := changedProgress(claims)
	for _, p := range changed {
		c, m := p.claim, p.metadata
		if c.memberID != req.MemberID {
			return kerr.UnknownMemberID
		}
		addCommit(req, c.partitionID, s.topicID(c.topic), m.Position, m.Epoch, m.Encode(int(s.metadataSize.Load())))
	}
	if len(changed) == 0 {
		return nil
	}

	err := s.sendCommit(ctx, req)
	if errors.Is(err, kerr.OffsetMetadataTooLarge) {
		size := s.metadataSize.Load() / 2
		s.metadataSize.Store(size)
		s.log.Warn("the broker takes less commit metadata than is usual, so partitions will run less far past a stuck message", "bytes", size)
	}
	if err != nil {
		s.noticeGone(err)
		return err
	}
	for _, p := range changed {
		p.claim.Saved(p.claim.Source, p.version)
	}
	return nil
}

// A sourceProgress is one version of a claim's progress through its source.
type sourceProgress struct {
	claim    *claim
	version  uint64
	metadata progress.Metadata
}

// changedProgress returns the progress that is not saved yet. It is that of one moment on all claims, or after a crash
// a key's message on one merged topic could be repeated without its later one on another. The caller has the commit's
// turn, so nobody else takes several claims' locks.
func changedProgress(claims []*claim) (changed []sourceProgress) {
	for _, c := range claims {
		c.Mu.Lock()
	}
	for _, c := range claims {
		if c.Source.Unsaved() && !c.lost.Load() {
			m := progress.Metadata{Snapshot: c.Source.Snapshot(), TopicID: shortID(c.topicID), Epoch: c.epoch, Marker: c.Marker}
			changed = append(changed, sourceProgress{c, c.Source.Version(), m})
		}
		c.Mu.Unlock()
	}
	return changed
}

// newCommit starts a raw request. The client's own commits wait while it joins,
// which can take as long as another member's drain.
func (s *session) newCommit() *kmsg.OffsetCommitRequest {
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group = s.sub.Group
	req.InstanceID = s.broker.settings.instance()
	req.MemberID, req.Generation = s.client.GroupMetadata()
	return req
}

// addCommit adds one partition to a commit request.
func addCommit(req *kmsg.OffsetCommitRequest, id partitionID, topicID kadm.TopicID, offset int64, epoch int32, metadata string) {
	p := kmsg.NewOffsetCommitRequestTopicPartition()
	p.Partition = id.partition
	p.Offset = offset
	p.LeaderEpoch = epoch
	p.Metadata = &metadata
	for i := range req.Topics {
		if t := &req.Topics[i]; t.Topic == id.topic {
			t.Partitions = append(t.Partitions, p)
			return
		}
	}
	t := kmsg.NewOffsetCommitRequestTopic()
	t.Topic = id.topic
	t.TopicID = topicID
	t.Partitions = []kmsg.OffsetCommitRequestTopicPartition{p}
	req.Topics = append(req.Topics, t)
}

func (s *session) sendCommit(ctx context.Context, req *kmsg.OffsetCommitRequest) error {
	return s.committer.send(ctx, s.broker, req)
}

// sendCommit sends a commit, and returns the first error of any partition. A refusal is only a code on the
// partition, and no error of the request.
func sendCommit(ctx context.Context, client *kgo.Client, req *kmsg.OffsetCommitRequest) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	resp, err := req.RequestWith(ctx, client)
	if err != nil {
		return err
	}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				return fmt.Errorf("partition %d: %w", p.Partition, err)
			}
		}
	}
	return nil
}
