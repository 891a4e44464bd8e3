package status

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/member"
)

// Members report all topics of a pattern as one, under the pattern's name. So a Status has one view and one Topic for a
// pattern, whose partitions and messages name their own topics.

// patterns are those of a group. It has several while its members change from one to another.
type patterns []*broker.Pattern

// of returns the first that takes a topic, or nil.
func (all patterns) of(topic string) *broker.Pattern {
	for _, p := range all {
		if p.Takes(topic) {
			return p
		}
	}
	return nil
}

// viewName returns the name of the view that a topic is in.
func (all patterns) viewName(topic string) string {
	if p := all.of(topic); p != nil {
		return p.Name()
	}
	return topic
}

// CheckPattern returns an error if the Target has a TopicPattern that is wrong, or that its broker cannot follow.
func (t *Target) CheckPattern() error {
	_, err := t.pattern()
	return err
}

// pattern returns the caller's pattern, or nil.
func (t *Target) pattern() (*broker.Pattern, error) {
	traits := t.Broker.Traits()
	if t.TopicPattern == "" {
		return nil, nil
	}
	if _, lists := t.Broker.(broker.TopicLister); !lists {
		return nil, fmt.Errorf("--topic-pattern needs a broker that can list its topics, which %s cannot", traits.Name)
	}
	p, err := traits.NewPattern(t.TopicPattern, t.Group, t.DeadLetter)
	if err != nil {
		return nil, fmt.Errorf("--topic-pattern %w", err)
	}
	return p, nil
}

// notePatterns records the patterns that the peers have. It needs the lock.
func (m *Monitor) notePatterns(peers []member.Peer) {
	if live := filter(peers, isLive); len(live) > 0 {
		peers = live
	}
	names := map[string]bool{}
	for _, p := range peers {
		for name := range p.Paces {
			names[name] = true
		}
	}
	var found patterns
	for _, name := range slices.Sorted(maps.Keys(names)) {
		if expr, ok := broker.PatternIn(name); ok {
			if p, err := m.Broker.Traits().NewPattern(expr, m.Group, cmp.Or(m.DeadLetter, m.named[name])); err == nil {
				found = append(found, p)
			}
		}
	}
	if len(names) > 0 {
		m.reported = found
	}
}

// patterns returns the members' patterns, or if they report none, the caller's.
func (m *Monitor) patterns() patterns {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.reported) == 0 && m.given != nil {
		return patterns{m.given}
	}
	return m.reported
}

// Pattern returns the group's pattern, as far as that is known after Discover, or nil.
func (m *Monitor) Pattern() *broker.Pattern { return cmp.Or(m.patterns()...) }

// IsNarrowed reports whether the caller has chosen topics, by name or by another pattern than the group's.
func (m *Monitor) IsNarrowed() bool {
	return len(m.Topics) > 0 || m.given != nil && m.given.Name() != m.Pattern().Name()
}

// MatchingTopics returns the topics that the caller has named. Without any, it returns those that the caller's
// pattern takes now, or else the members' patterns.
func (m *Monitor) MatchingTopics(ctx context.Context) ([]string, error) {
	wanted := m.patterns()
	lister, lists := m.Broker.(broker.TopicLister)
	if len(m.Topics) > 0 || len(wanted) == 0 || !lists {
		return m.Topics, nil
	}
	if m.given != nil {
		wanted = patterns{m.given}
	}
	all, err := lister.ListTopics(ctx)
	var topics []string
	for _, p := range wanted {
		taken, _ := p.Select(all)
		topics = append(topics, taken...)
	}
	slices.Sort(topics)
	return slices.Compact(topics), err
}

// describePattern is describeGroup for a group with a pattern. A topic that has just been deleted is not missing.
func (m *Monitor) describePattern(ctx context.Context, describer ops.GroupDescriber) (ops.GroupDescription, error) {
	topics, err := m.MatchingTopics(ctx)
	if err != nil {
		return ops.GroupDescription{}, err
	}
	if len(topics) == 0 && m.IsNarrowed() {
		return ops.GroupDescription{}, cmp.Or(m.given, m.Pattern()).NoMatch()
	}
	s, err := describer.DescribeGroup(ctx, m.Group, topics)
	s.Missing = nil
	if len(topics) == 0 { // the driver has then described all that the group is on
		s.Parts = nil
	}
	return s, err
}

// viewsOf returns the names of the views that some topics are in, each with the destination of its dead letters.
func (m *Monitor) viewsOf(topics []string) (views []broker.Topic) {
	all := m.patterns()
	for _, p := range all {
		if len(m.Topics) == 0 || slices.ContainsFunc(topics, p.Takes) {
			views = append(views, broker.Topic{Name: p.Name(), DeadLetter: p.DeadLetter})
		}
	}
	return append(views, m.withDeadLetters(filter(topics, func(topic string) bool { return all.of(topic) == nil }))...)
}

// guessSharedLetters finds out whether a group of which no member is heard has had a pattern, by its dead letters.
func (m *Monitor) guessSharedLetters(ctx context.Context) {
	store, ok := m.Broker.(ops.DeadLetterStore)
	_, lists := m.Broker.(broker.TopicLister)
	m.mu.Lock()
	isUnknown := len(m.named) == 0 && m.given == nil && m.DeadLetter == "" && m.guessed == nil
	m.mu.Unlock()
	if !ok || !lists || !isUnknown {
		return
	}
	name := m.Broker.Traits().SharedDeadLetterName(m.Group)
	if _, err := store.CountDeadLetters(ctx, name); err != nil {
		name = ""
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.guessed = &name
}

// DeadLetterSources is Discover for dlq.Open. For a pattern it adds the destinations that its topics had while the group
// named them. Unless the caller has chosen topics it also adds one with no Name, for the letters of topics that are gone.
func (m *Monitor) DeadLetterSources(ctx context.Context) ([]broker.Topic, error) {
	topics, err := m.Discover(ctx)
	lister, lists := m.Broker.(broker.TopicLister)
	shared := m.sharedLetters()
	if err != nil || !lists || shared == "" {
		return topics, err
	}
	all, err := lister.ListTopics(ctx)
	slices.Sort(all)
	for _, t := range topics {
		former := m.Broker.Traits().DeadLetterName(t.Name, m.Group)
		if _, exists := slices.BinarySearch(all, former); exists && former != t.DeadLetter {
			topics = append(topics, broker.Topic{Name: t.Name, DeadLetter: former})
		}
	}
	if !m.IsNarrowed() && !isTemplate(shared) {
		topics = slices.Insert(topics, 0, broker.Topic{DeadLetter: shared})
	}
	return topics, err
}

// sharedLetters returns where the dead letters of the group's pattern go, or "" if it is not known to have one.
func (m *Monitor) sharedLetters() string {
	if p := m.Pattern(); p != nil {
		return p.DeadLetter
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.guessedLetters()
}

// guessedLetters returns what guessSharedLetters has found, until a member is heard. It needs the lock.
func (m *Monitor) guessedLetters() string {
	if m.guessed == nil || len(m.named) > 0 {
		return ""
	}
	return *m.guessed
}

// isTemplate reports whether a pattern's dead letters go to a destination for each topic.
func isTemplate(destination string) bool {
	return broker.OfTopic.Fill(destination) != destination
}

// isPattern reports whether the name of a view is a pattern's.
func isPattern(name string) bool {
	_, is := broker.PatternIn(name)
	return is
}

// covers reports whether a topic's partitions and messages belong in the view.
func (v *topicView) covers(topic string) bool { return topic == v.topic || v.matched[topic] }

// numberOf returns the number by which members report a partition of the view.
func (v *topicView) numberOf(topic string, partition int32) int32 {
	if isPattern(v.topic) {
		return member.NumberInPattern(topic, partition)
	}
	return partition
}

// keepOwnLogs drops the logs of partitions that are not in the view.
func (v *topicView) keepOwnLogs(logs reportedLogs) {
	own := map[int32]bool{}
	for _, p := range v.parts {
		own[v.numberOf(p.Topic, p.Partition)] = true
	}
	maps.DeleteFunc(logs, func(id logID, _ reportedLog) bool { return !own[id.partition] })
}

// matchedBy returns the described topics that are in the view with this name, if that is a pattern's.
func (f *facts) matchedBy(name string) map[string]bool {
	if !isPattern(name) {
		return nil
	}
	matched := map[string]bool{}
	for _, p := range f.described.Parts {
		if !matched[p.Topic] && f.patterns.viewName(p.Topic) == name {
			matched[p.Topic] = true
		}
	}
	return matched
}

// shows reports whether a topic is in any of the views.
func (f *facts) shows(topic string) bool {
	name := f.patterns.viewName(topic)
	if name != topic && !f.describeFailed {
		return slices.ContainsFunc(f.described.Parts, func(p ops.PartitionLag) bool { return p.Topic == topic })
	}
	return slices.ContainsFunc(f.topics, func(t broker.Topic) bool { return t.Name == name })
}

// letterDestinations returns a topic for each destination of dead letters that is counted.
func (f *facts) letterDestinations(traits broker.Traits, group string) (topics []broker.Topic) {
	for _, t := range f.topics {
		if !isPattern(t.Name) || !isTemplate(t.DeadLetter) {
			topics = append(topics, t)
			continue
		}
		for topic := range f.matchedBy(t.Name) {
			topics = append(topics, broker.Topic{Name: topic, DeadLetter: traits.DeadLettersOf(topic, group, t.DeadLetter)})
		}
	}
	return topics
}
