package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	sessions "github.com/weir/weir/broker/internal/session"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/progress"
)

// A member with a pattern lists the cluster's topics itself, and adds them to its client and removes them one by one.
// The client's own patterns could not leave out a topic for what is beside it, or for a missing permission.

// A topicList has the id of each of a cluster's topics.
type topicList map[string]kadm.TopicID

// ListTopics implements broker.TopicLister.
func (b *Broker) ListTopics(ctx context.Context) ([]string, error) {
	client, err := b.client(ctx, false)
	if err != nil {
		return nil, prefix.Add(err)
	}
	list, err := b.listTopics(ctx, client)
	return slices.Sorted(maps.Keys(list)), prefix.Add(err)
}

func (b *Broker) listTopics(ctx context.Context, client *kgo.Client) (topicList, error) {
	resp, err := requestMetadata(ctx, client, kmsg.NewPtrMetadataRequest)
	if err != nil {
		return nil, err
	}
	b.nodes.update(resp.Brokers)
	list := topicList{}
	for _, t := range resp.Topics {
		if t.Topic != nil && !t.IsInternal {
			list[*t.Topic] = t.TopicID
		}
	}
	return list, nil
}

// patternState is what a member knows of its pattern's topics. It lasts from one session to the next.
type patternState struct {
	// Only the session's watch touches these.
	matches sessions.Matches
	denied  map[string]time.Time // when each topic was found to be unreadable
	orphans orphanWatch

	mu        sync.Mutex
	listed    topicList // all the cluster's topics
	first     []string  // those that the pattern took at the first look, which are the ones that the start is for
	looked    bool
	formerIDs map[string]kadm.TopicID // of topics that have gone
}

// exists reports whether a topic was in the last listing.
func (p *patternState) exists(topic string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, exists := p.listed[topic]
	return exists
}

// list reads the cluster's topics, and keeps them for exists.
func (s *session) list(ctx context.Context) (topicList, error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	list, err := s.broker.listTopics(ctx, s.client)
	if err != nil {
		return nil, err
	}
	s.login.Succeeded()
	s.pattern.mu.Lock()
	defer s.pattern.mu.Unlock()
	s.pattern.listed = list
	return list, nil
}

// watchPattern is watch for a member with a pattern.
func (s *session) watchPattern(ctx context.Context) {
	s.setTopics(nil) // the client is new
	for {
		unsettled, err := s.followPattern(ctx)
		if ctx.Err() != nil {
			return
		}
		if fix := s.login.Fatal(err); fix != nil {
			s.end(fix)
			return
		}
		var topicErr error
		if len(s.topics()) == 0 {
			topicErr = s.sub.Pattern.NoMatch()
		}
		if topicErr != nil && len(s.pattern.denied) > 0 {
			topicErr = kerr.TopicAuthorizationFailed
		}
		if cause := s.causeOfWait(err, topicErr); !errors.Is(cause, errJoining) && (err != nil || !unsettled) {
			s.sink.Waiting(s.sub.Pattern.Name(), cause)
		}
		if err == nil {
			s.watchForeign(ctx, false)
			s.observeLogs(ctx)
			s.warnOfOrphans(ctx)
		}

		wait := watchInterval
		if err != nil || unsettled {
			wait = retryInterval
		}
		select {
		case <-time.After(wait):
		case <-s.changed:
		case <-ctx.Done():
			return
		}
	}
}

// followPattern brings the client's topics in line with the cluster's. A topic that has been made again is first removed,
// and is added at a later call, once its old claims have ended. unsettled says that one waits for that.
func (s *session) followPattern(ctx context.Context) (unsettled bool, err error) {
	list, err := s.list(ctx)
	if err != nil {
		return false, err
	}
	taken := s.pattern.matches.Update(slices.Collect(maps.Keys(list)))
	s.pattern.begin(taken)

	had := s.topics()
	gone := slices.DeleteFunc(slices.Clone(had), func(topic string) bool { return !s.isGone(ctx, topic, list, taken) })
	s.removeTopics(gone)

	claimed := s.claimedTopics()
	fresh := sessions.Without(taken, s.topics())
	ready := sessions.Without(sessions.Without(fresh, gone), claimed)
	return len(ready) < len(fresh), s.addTopics(ctx, ready)
}

// begin records the topics of the first look.
func (p *patternState) begin(taken []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.looked {
		p.looked = true
		p.first = taken
	}
}

// isGone reports whether one of the session's topics is no longer the pattern's, or has been made again.
func (s *session) isGone(ctx context.Context, topic string, list topicList, taken []string) bool {
	id, listed := list[topic]
	if listed {
		_, isTaken := slices.BinarySearch(taken, topic)
		return !isTaken || isRecreated(s.topicID(topic), id)
	}
	// The node that was asked may not have heard of a new topic yet.
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err := newestLayout(ctx, s.client, topic, 1)
	return errors.Is(err, kerr.UnknownTopicOrPartition) || isDenial(err)
}

// removeTopics has the client give topics up, which revokes their claims.
func (s *session) removeTopics(gone []string) {
	if len(gone) == 0 {
		return
	}
	for _, c := range s.held() {
		if slices.Contains(gone, c.topic) {
			c.lost.Store(true) // there is nothing left to commit to
		}
	}
	p := s.pattern
	p.mu.Lock()
	p.first = sessions.Without(p.first, gone)
	for _, topic := range gone {
		p.formerIDs[topic] = s.topicID(topic)
	}
	p.mu.Unlock()
	s.setTopics(sessions.Without(s.topics(), gone))
	s.client.PurgeTopicsFromConsuming(gone...)
}

// addTopics has the client consume those of some topics that the user may read. One that it may not would fail each commit.
func (s *session) addTopics(ctx context.Context, topics []string) error {
	denied := s.pattern.denied
	maps.DeleteFunc(denied, func(_ string, at time.Time) bool { return time.Since(at) > deniedInterval })
	topics = slices.DeleteFunc(topics, func(topic string) bool { return !denied[topic].IsZero() })
	if len(topics) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	resp, err := requestMetadata(ctx, s.client, func() *kmsg.MetadataRequest {
		req := metadataRequest(topics...)
		req.IncludeTopicAuthorizedOperations = true
		return req
	})
	if err != nil {
		return err
	}

	var added, unreadable []string
	s.mu.Lock()
	for _, t := range resp.Topics {
		if isDenial(kerr.ErrorForCode(t.ErrorCode)) || lacks(t.AuthorizedOperations, kmsg.ACLOperationRead) {
			denied[*t.Topic] = time.Now()
			unreadable = append(unreadable, *t.Topic)
		} else if t.ErrorCode == 0 {
			s.topicIDs[*t.Topic] = t.TopicID
			added = append(added, *t.Topic)
		}
	}
	s.mu.Unlock()
	if len(unreadable) > 0 {
		s.log.Warn("the pattern matches topics that this user may not read, which are left out; grant Read on them", "count", len(unreadable), "first", slices.Min(unreadable))
	}
	s.setTopics(slices.Sorted(slices.Values(slices.Concat(s.topics(), added))))
	s.client.AddConsumeTopics(added...)
	return nil
}

// claimedTopics returns the topics that the session has claims on, sorted.
func (s *session) claimedTopics() []string {
	var topics []string
	for _, c := range s.held() {
		topics = append(topics, c.topic)
	}
	slices.Sort(topics)
	return slices.Compact(topics)
}

// patternPositions is positions for a member with a pattern. The first member of a group commits the start of all its
// topics in one request. From then on a topic with no position is a new one, and is read from its beginning.
func (s *session) patternPositions(ctx context.Context) (kadm.OffsetResponses, error) {
	// The listing says which topics have parking logs and replays of their own.
	if _, err := s.list(ctx); err != nil {
		return nil, err
	}
	commits, err := s.admin.FetchOffsets(ctx, s.sub.Group)
	if err == nil {
		err = commits.Error()
	}
	if err != nil {
		return nil, fmt.Errorf("reading the group's positions: %w", err)
	}

	p := s.pattern
	positioned := false
	p.mu.Lock()
	commits.KeepFunc(func(commit kadm.OffsetResponse) bool {
		positioned = positioned || commit.At >= 0 && s.sub.Pattern.Takes(commit.Topic)
		return !isOfFormerTopic(commit, p.formerIDs[commit.Topic], s.topicID(commit.Topic))
	})
	first := slices.DeleteFunc(slices.Clone(p.first), func(topic string) bool { return !slices.Contains(s.topics(), topic) })
	p.mu.Unlock()
	if positioned || len(first) == 0 {
		return commits, nil
	}
	if commits, err = s.commitStart(ctx, s.sub.Pattern.Name(), first...); err != nil {
		return nil, fmt.Errorf("setting the group's start: %w", err)
	}
	return commits, nil
}

// isOfFormerTopic reports whether a commit was meant for a deleted topic, and has reached the one that was made in its place.
func isOfFormerTopic(commit kadm.OffsetResponse, former, present kadm.TopicID) bool {
	if !isRecreated(former, present) {
		return false
	}
	_, isOfFormer := progress.Decode(commit.Metadata, commit.At, shortID(former))
	return isOfFormer
}

// noticeGone has the session look at its topics at once if err says that one is gone, and reports whether it does.
// That is no error to a member with a pattern.
func (s *session) noticeGone(err error) bool {
	isGone := s.pattern != nil && (errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.UnknownTopicID))
	if isGone {
		pause.Nudge(s.changed)
	}
	return isGone
}
