package session

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/login"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/base/pause"
)

const (
	// listInterval is how often a member with a pattern lists the topics.
	listInterval = 2 * time.Second

	// A pattern's topics in which no shard is free are looked at less often, the more of them there are.
	lookIntervalForEach = 10 * time.Millisecond
	maxLookInterval     = 3 * time.Second
)

// A Lister is a driver on which ConsumePattern works.
type Lister interface {
	broker.Broker
	broker.TopicLister
	ops.GroupDescriber
}

// A Pattern is the topics that a member's pattern has now. The Consumer takes them for one, so it adds up their shards,
// and divides the member's share among them.
type Pattern struct {
	sub  *broker.Subscription
	sink broker.Sink

	mu      sync.Mutex
	topics  map[string]*matched
	listErr error
}

// matched is one of a Pattern's topics, from when it is found until its consumer has ended.
type matched struct {
	stop         context.CancelFunc
	isNew        bool
	shards, held int
	told         bool  // its consumer has said whether it waits
	cause        error // why it does
}

// ConsumePattern is ConsumeTopics for a subscription with a Pattern. It starts and ends a call of consume as each topic comes and goes.
func ConsumePattern(ctx context.Context, b Lister, sub broker.Subscription, sink broker.Sink, misconfigured func(error) error, consume func(context.Context, *Topic) error) error {
	p := &Pattern{sub: &sub, sink: sink, topics: map[string]*matched{}}
	rule := &login.Rule{Misconfigured: misconfigured}
	matches := Matches{Pattern: sub.Pattern, Log: sub.Logger}
	group, ctx := errgroup.WithContext(ctx)
	start := func(name string, isNew bool) {
		t := &Topic{
			Topic: broker.Topic{Name: name, DeadLetter: b.Traits().DeadLettersOf(name, sub.Group, sub.Pattern.DeadLetter)},
			Sub:   &sub, Sink: patternSink{sink, p}, Log: sub.Logger.With("topic", name), Login: rule, Pattern: p, IsNew: isNew,
		}
		running := p.add(ctx, name, isNew)
		group.Go(func() error {
			defer p.remove(name)
			return consume(running, t)
		})
	}

	group.Go(func() error {
		for begun := false; ctx.Err() == nil; pause.For(ctx, listInterval) {
			all, err := b.ListTopics(ctx)
			if fix := rule.Fatal(err); fix != nil {
				return fix
			}
			var taken []string
			if err == nil {
				rule.Succeeded()
				taken = matches.Update(all)
			}
			if err == nil && !begun {
				begun, err = hasBegun(ctx, b, &sub, taken)
			}
			if err == nil {
				for _, name := range p.keepOnly(taken) {
					start(name, begun)
				}
				begun = true
			}
			if ctx.Err() == nil {
				p.setListErr(err)
			}
		}
		return nil
	})
	return group.Wait()
}

// hasBegun reports whether the group has a position on any of some topics, so that its start does not apply any more.
func hasBegun(ctx context.Context, b Lister, sub *broker.Subscription, topics []string) (bool, error) {
	const atOnce = 8
	for some := range slices.Chunk(topics, atOnce) {
		group, err := b.DescribeGroup(ctx, sub.Group, some)
		if err != nil {
			return false, err
		}
		if slices.ContainsFunc(group.Parts, func(p ops.PartitionLag) bool { return p.Position >= 0 }) {
			return true, nil
		}
		if sub.Start.From == broker.FromEarliest { // it only decides how the log speaks of them
			break
		}
	}
	return false, nil
}

// Names returns the names of the topics, sorted.
func (p *Pattern) Names() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Sorted(maps.Keys(p.topics))
}

// Len returns the number of topics. A nil Pattern has one.
func (p *Pattern) Len() int {
	if p == nil {
		return 1
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return max(1, len(p.topics))
}

func (p *Pattern) add(ctx context.Context, name string, isNew bool) context.Context {
	ctx, stop := context.WithCancel(ctx)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.topics[name] = &matched{stop: stop, isNew: isNew}
	return ctx
}

func (p *Pattern) remove(name string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.topics[name].stop()
	delete(p.topics, name)
	p.tellShards()
}

// keepOnly stops the topics that are not among taken, and returns those of taken that have no consumer.
func (p *Pattern) keepOnly(taken []string) (fresh []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	running := slices.Sorted(maps.Keys(p.topics))
	for _, name := range Without(running, taken) {
		p.topics[name].stop()
	}
	return Without(taken, running)
}

func (p *Pattern) setListErr(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.listErr = err
	p.tellWaiting()
}

// tellWaiting tells the sink that the pattern can be consumed if any of its topics can. It needs the lock.
func (p *Pattern) tellWaiting() {
	cause := p.listErr
	if cause == nil && len(p.topics) == 0 {
		cause = p.sub.Pattern.NoMatch()
	}
	for name, t := range p.topics {
		switch {
		case p.listErr != nil:
		case t.told && t.cause == nil:
			p.sink.Waiting(p.sub.Pattern.Name(), nil)
			return
		case t.told && !errors.Is(t.cause, broker.ErrNoDestination):
			cause = fmt.Errorf("topic %q: %w", name, t.cause)
		}
	}
	if cause != nil {
		p.sink.Waiting(p.sub.Pattern.Name(), cause)
	}
}

// tellShards needs the lock.
func (p *Pattern) tellShards() {
	shards := 0
	for _, t := range p.topics {
		shards += t.shards
	}
	p.sink.Shards(p.sub.Pattern.Name(), shards)
}

// rebalance is ShardSet.Rebalance for one topic, with what the other topics leave of the member's share.
func (p *Pattern) rebalance(ctx context.Context, topic string, set *ShardSet, share broker.Share, free []bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for name, t := range p.topics {
		if name != topic {
			share.Want -= t.held
			share.Max -= t.held
		}
	}
	p.topics[topic].held = set.Rebalance(ctx, share, free)
}

// A patternSink is the Sink as each topic of a Pattern sees it.
type patternSink struct {
	broker.Sink
	pattern *Pattern
}

func (s patternSink) Waiting(topic string, cause error) {
	p := s.pattern
	p.mu.Lock()
	defer p.mu.Unlock()
	t := p.topics[topic]
	if t.told && (t.cause == nil) == (cause == nil) {
		t.cause = cause
		return
	}
	t.told = true
	t.cause = cause
	if cause != nil && p.listErr == nil && !errors.Is(cause, broker.ErrNoDestination) {
		p.sub.Logger.Warn("waiting for one of the pattern's topics", "topic", topic, "cause", cause)
	}
	p.tellWaiting()
}

func (s patternSink) Shards(topic string, n int) {
	p := s.pattern
	p.mu.Lock()
	defer p.mu.Unlock()
	if t := p.topics[topic]; t.shards != n {
		t.shards = n
		p.tellShards()
	}
}

// Began passes over a new topic, which has been logged, and is no sign of a mistyped group.
func (s patternSink) Began(topic string, start broker.Start, old int64) {
	p := s.pattern
	p.mu.Lock()
	isNew := p.topics[topic].isNew
	p.mu.Unlock()
	if !isNew {
		s.Sink.Began(topic, start, old)
	}
}
