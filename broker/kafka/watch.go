package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weir/weir/broker/internal/logclaim"
	"github.com/weir/weir/internal/base/pause"
)

// How often the topics are looked at, when all is well and when it is not.
const (
	watchInterval = 2 * time.Second
	retryInterval = 500 * time.Millisecond
)

// watch tells the sink whether each topic can be consumed, looks for foreign consumers, and keeps the
// backlog of partitions that are not being fetched up to date.
func (s *session) watch(ctx context.Context) {
	if s.pattern != nil {
		s.watchPattern(ctx)
		return
	}
	missing := map[string]bool{}
	for {
		wait := watchInterval
		topicErrs, err := s.describe(ctx, s.topics())
		if ctx.Err() != nil {
			return
		}
		if fix := s.login.Fatal(err); fix != nil {
			s.end(fix)
			return
		}
		var countsErr error
		if s.sub.Merge && err == nil && errors.Join(slices.Collect(maps.Values(topicErrs))...) == nil {
			countsErr = s.checkPartitionCounts()
		}
		for _, topic := range s.topics() {
			if missing[topic] && err == nil && topicErrs[topic] == nil {
				s.client.ForceMetadataRefresh()
			}
			missing[topic] = topicErrs[topic] != nil
			cause := s.causeOfWait(err, cmp.Or(topicErrs[topic], countsErr))
			if cause != nil {
				wait = retryInterval
			}
			if !errors.Is(cause, errJoining) {
				s.sink.Waiting(topic, cause)
			}
		}
		if err == nil {
			s.watchForeign(ctx, false)
			s.observeLogs(ctx)
		}
		if err == nil && s.sub.Merge {
			s.passEmptyTails(ctx)
		}

		select {
		case <-time.After(wait): // at a tick, this would meet the client's own request for metadata, and open a connection to a seed
		case <-s.changed:
		case <-ctx.Done():
			return
		}
	}
}

// causeOfWait returns why a topic cannot be consumed now, or nil.
func (s *session) causeOfWait(brokerErr, topicErr error) error {
	switch {
	case brokerErr != nil:
		return s.broker.unreachable(brokerErr)
	case errors.Is(topicErr, kerr.UnknownTopicOrPartition):
		return errors.New("the topic does not exist")
	case isDenial(topicErr):
		return fmt.Errorf("grant Read on the topic (%w)", topicErr)
	case topicErr != nil:
		return topicErr
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.groupErr
}

// setGroupErr records why the member is not in the group, or with nil that it is. It ends the session if
// waiting cannot help.
func (s *session) setGroupErr(err error) {
	// Two processes with one instance id would throw each other out without end.
	if errors.Is(err, kerr.InvalidSessionTimeout) || errors.Is(err, kerr.FencedInstanceID) {
		s.end(misconfigured(err))
	}
	switch {
	case errors.Is(err, kerr.InconsistentGroupProtocol) && s.sub.Merge:
		err = fmt.Errorf("the order key-across-topics needs an assignor that keeps co-partitioned topics together, "+
			"and its other consumers offer none of this member's; use --assignor range if they do, or stop them (%w)", err)
	case errors.Is(err, kerr.InconsistentGroupProtocol):
		err = fmt.Errorf("its other consumers offer none of this member's assignors; give theirs, as in --assignor range (%w)", err)
	case errors.Is(err, kerr.GroupAuthorizationFailed):
		err = fmt.Errorf("grant Read on the group (%w)", err)
	}
	if err != nil {
		err = fmt.Errorf("cannot join group %q: %w", s.sub.Group, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.groupErr = err
	pause.Nudge(s.changed)
}

func (s *session) topicID(topic string) kadm.TopicID {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.topicIDs[topic]
}

// describe learns the topics' ids, and returns the error of each that has one.
// It never lets the broker create them.
func (s *session) describe(ctx context.Context, topics []string) (map[string]error, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	resp, err := readMetadata(ctx, s.client, topics...)
	if err != nil {
		return nil, err
	}
	s.login.Succeeded()
	s.broker.nodes.update(resp.Brokers)

	errs := map[string]error{}
	for _, t := range resp.Topics {
		topic := *t.Topic
		errs[topic] = kerr.ErrorForCode(t.ErrorCode)
		if errs[topic] != nil {
			if errors.Is(errs[topic], kerr.UnknownTopicOrPartition) {
				s.createdLater.Store(topic, true)
			}
			continue
		}
		s.mu.Lock()
		s.partitionCounts[topic] = len(t.Partitions)
		old := s.topicIDs[topic]
		if old == noTopicID {
			s.topicIDs[topic] = t.TopicID
		}
		s.mu.Unlock()
		if isRecreated(old, t.TopicID) {
			s.createdLater.Store(topic, true)
			err := fmt.Errorf("topic %q was deleted and made again", topic)
			s.startOver(slices.DeleteFunc(s.held(), func(c *claim) bool { return c.topic != topic }), err)
			return nil, err
		}
	}
	return errs, nil
}

// observeLogs reads where the claims' logs end, for their backlog. It ignores failures, since fetches report
// the same.
func (s *session) observeLogs(ctx context.Context) {
	claims := s.held()
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	topics := s.claimedTopics()
	if len(topics) == 0 { // which would ask about all
		return
	}
	ends, _ := s.admin.ListEndOffsets(ctx, topics...)
	starts := sync.OnceValue(func() kadm.ListedOffsets {
		listed, _ := s.admin.ListStartOffsets(ctx, topics...)
		return listed
	})
	for _, c := range claims {
		end, ok := ends.Lookup(c.topic, c.partition)
		if !ok || end.Err != nil || c.lost.Load() {
			continue
		}
		c.Observe(c.Source, logclaim.UnknownStart, end.Offset)
		c.Mu.Lock()
		behind := c.Source.Next() < end.Offset
		c.Mu.Unlock()
		if !behind {
			continue
		}
		// No fetch tells of a log that retention has emptied.
		if start, ok := starts().Lookup(c.topic, c.partition); ok && start.Err == nil && start.Offset == end.Offset {
			s.poller.do(func() { s.poller.skipEmptiedLog(c, end.Offset) })
		}
	}
}
