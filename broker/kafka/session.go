package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/semaphore"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/logclaim"
	"github.com/weir/weir/broker/internal/login"
	sessions "github.com/weir/weir/broker/internal/session"
)

const (
	// requestTimeout bounds the requests that are repeated anyway.
	requestTimeout = 3 * time.Second

	// leaveTimeout is short, since a member that cannot say goodbye times out.
	leaveTimeout = time.Second

	// A rebalance waits for a drain and its last commit, and a margin.
	minRebalanceTimeout = time.Minute
	rebalanceMargin     = 15 * time.Second

	// maxRebalanceTimeout fits the protocol's 32 bits of milliseconds.
	maxRebalanceTimeout = 24 * 24 * time.Hour
)

// errStartOver ends a session, so that a new client joins afresh.
var errStartOver = errors.New("starting over")

// Consume implements broker.Broker.
func (b *Broker) Consume(ctx context.Context, sub broker.Subscription, sink broker.Sink) error {
	m := &member{broker: b, sub: sub, sink: sink, log: sub.Logger, timeout: cmp.Or(sub.SessionTimeout, b.sessionTimeout, defaultSessionTimeout)}
	m.setTopics(topicNames(sub.Topics))
	if sub.Pattern != nil {
		m.pattern = &patternState{
			matches: sessions.Matches{Pattern: sub.Pattern, Log: m.log}, denied: map[string]time.Time{}, formerIDs: map[string]kadm.TopicID{},
		}
	}
	m.login.Misconfigured = misconfigured
	for ctx.Err() == nil {
		err := m.runSession(ctx)
		if errors.Is(err, errStartOver) {
			m.log.Warn("joining the group again", "cause", err)
		} else if err != nil {
			return fmt.Errorf("kafka: %w", err)
		}
	}
	return nil
}

// A member is what lasts from one session to the next.
type member struct {
	broker  *Broker
	sub     broker.Subscription
	sink    broker.Sink
	log     *slog.Logger
	names   atomic.Pointer[[]string] // see topics
	pattern *patternState            // nil without one
	timeout time.Duration            // of a session
	parked  sync.Map                 // the *parkedTopic of each source

	login        login.Rule
	countsAgreed bool     // the topics have had the same number of partitions; only watch touches it
	createdLater sync.Map // topics that were created while this member ran
	readable     sync.Map // retry topics
}

// topics returns the topics that the member subscribes to. Those of a pattern are sorted, and change. The caller must not change them.
func (m *member) topics() []string { return *m.names.Load() }

func (m *member) setTopics(topics []string) { m.names.Store(&topics) }

// A session is one client's time in the group.
type session struct {
	*member
	client *kgo.Client
	admin  *kadm.Client
	poller *poller
	began  time.Time     // its loops tick from this
	made   chan struct{} // closed once the fields above are set

	// end stops the session with a cause.
	end context.CancelCauseFunc

	commitTurn   *semaphore.Weighted // commits go one at a time, so the last one is the newest
	commitNow    chan struct{}
	delivered    chan struct{} // ends the rest of commitLoop
	committer    committer
	metadataSize atomic.Int64
	asked        atomic.Pointer[interest] // at the last join
	firstJoin    sync.Once
	foreign      foreignWatch
	ends         *logclaim.Lookup[kadm.ListedOffsets]

	replayLookups sync.Map // of each source, the *logclaim.Lookup that calls findReplays
	replayNow     chan struct{}

	sharedReplays    *logclaim.Lookup[struct{}] // calls findSharedReplays
	hasSharedReplays atomic.Bool
	triedSharedRetry bool // only replayLoop touches it

	mu       sync.Mutex
	claims   []*claim // those that are draining too
	topicIDs map[string]kadm.TopicID
	groupErr error // why this member is not in the group
	changed  chan struct{}

	partitionCounts map[string]int
}

var errJoining = errors.New("joining the group")

// runSession joins the group with a new client, and consumes until ctx ends or the session fails. It then
// drains its claims, commits and leaves.
func (m *member) runSession(ctx context.Context) error {
	s := &session{
		member: m, made: make(chan struct{}), changed: make(chan struct{}, 1), delivered: make(chan struct{}, 1),
		topicIDs: map[string]kadm.TopicID{}, groupErr: errJoining, commitTurn: semaphore.NewWeighted(1), commitNow: make(chan struct{}, 1),
	}
	s.partitionCounts = map[string]int{}
	s.ends = logclaim.NewLookup(s.listEnds)
	s.prepareReplays()
	s.metadataSize.Store(m.broker.limits.metadataSize)
	decompressor, err := newDecompressor(&m.broker.settings)
	if err != nil {
		return err
	}
	s.poller = newPoller(s, decompressor)
	running, end := context.WithCancelCause(ctx)
	defer end(nil)
	s.end = end

	// The client has to outlive ctx, for the drain and the last commit.
	clientCtx, abort := context.WithCancel(context.WithoutCancel(ctx))
	defer abort()
	if s.client, err = m.broker.newClientWithIdleTimeout(sessionIdleTimeout, s.options(clientCtx)...); err != nil {
		return err
	}
	s.admin = kadm.NewClient(s.client)
	s.began = time.Now()
	close(s.made)

	var loops sync.WaitGroup
	for _, loop := range []func(context.Context){s.poller.run, s.commitLoop, s.confirmLoop, s.watch, s.rejoinLoop, s.replayLoop} {
		loops.Go(func() { loop(clientCtx) })
	}
	loops.Go(func() { m.broker.watchNodes(clientCtx, s.client) })
	<-running.Done()

	s.release(clientCtx, s.held())
	leaveCtx, cancel := context.WithTimeout(clientCtx, leaveTimeout)
	defer cancel()
	if err := s.client.LeaveGroupContext(leaveCtx); err != nil {
		s.log.Debug("could not leave the group; the broker will time this member out", "error", err)
	}
	abort()
	s.client.Close()
	loops.Wait()
	s.committer.close()
	s.lose(s.held(), errors.New("the client has closed"))
	if ctx.Err() != nil {
		return nil
	}
	return context.Cause(running)
}

// options returns the settings of the session's client.
func (s *session) options(ctx context.Context) []kgo.Opt {
	settings := &s.broker.settings
	fetchBytes := int32(cmp.Or(settings.FetchMaxBytes, max(firstFetchBytes, settings.FetchMinBytes)))
	maxWait := fetchMaxWait
	if s.sub.Merge {
		maxWait = mergeFetchMaxWait
	}
	opts := []kgo.Opt{
		kgo.WithContext(ctx),
		kgo.WithHooks(s, &s.poller.size, s.poller.decompressor),
		kgo.WithDecompressor(s.poller.decompressor),
		// This is how soon the group notices a new partition.
		kgo.MetadataMaxAge(10 * time.Second),
		kgo.WithPools(new(recordPool)),
		kgo.ConsumerGroup(s.sub.Group),
		kgo.ConsumeTopics(topicNames(s.sub.Topics)...),
		kgo.Balancers(s.balancers()...),
		kgo.SessionTimeout(s.timeout),
		// A member hears of each of a rebalance's two rounds at its next heartbeat.
		kgo.HeartbeatInterval(s.heartbeatInterval() / 3),
		kgo.RebalanceTimeout(min(max(minRebalanceTimeout, s.timeout, s.sub.DrainTimeout+rebalanceMargin), maxRebalanceTimeout)),
		kgo.DisableAutoCommit(),
		kgo.OnPartitionsAssigned(s.onAssigned),
		kgo.AdjustFetchOffsetsFn(s.openClaims),
		kgo.OnPartitionsRevoked(s.onRevoked),
		kgo.OnPartitionsLost(s.onLost),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		// Transaction markers take up offsets, and the commit has to pass them.
		kgo.KeepControlRecords(),
		// Where a position is gone, repeat rather than skip.
		kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
		kgo.FetchMaxWait(cmp.Or(settings.FetchMaxWait, maxWait)),
		kgo.FetchMinBytes(int32(max(1, settings.FetchMinBytes))),
		kgo.FetchMaxBytes(fetchBytes),
		kgo.FetchMaxPartitionBytes(fetchBytes),
	}
	if settings.Rack != "" {
		opts = append(opts, kgo.Rack(settings.Rack))
	}
	if settings.InstanceID != "" {
		opts = append(opts, kgo.InstanceID(settings.InstanceID))
	}
	return opts
}

// held returns the claims that the session has, including those that are draining.
func (s *session) held() []*claim {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.claims)
}

// heldOf returns the claims on some partitions.
func (s *session) heldOf(partitions map[string][]int32) []*claim {
	return slices.DeleteFunc(s.held(), func(c *claim) bool { return !slices.Contains(partitions[c.topic], c.partition) })
}

// forget drops claims from the session's list, so that they are no longer committed or confirmed.
func (s *session) forget(claims []*claim) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.claims = slices.DeleteFunc(s.claims, func(c *claim) bool { return slices.Contains(claims, c) })
}

// onAssigned is the client's callback for a completed join. The claims are opened later, by openClaims.
func (s *session) onAssigned(_ context.Context, _ *kgo.Client, added map[string][]int32) {
	<-s.made
	s.firstJoin.Do(func() { s.checkInherited(added) })
	// With partitions, the member is ready once it knows where they start.
	if len(added) == 0 {
		s.setGroupErr(nil)
	}
}

// onRevoked is the client's callback for partitions that go to another member. The rebalance waits until it
// has drained them.
func (s *session) onRevoked(ctx context.Context, _ *kgo.Client, partitions map[string][]int32) {
	<-s.made
	var claims, siblings []*claim
	s.poller.do(func() {
		claims = s.heldOf(partitions)
		siblings = s.siblingsOf(claims)
		claims = append(claims, siblings...)
		s.poller.remove(claims)
	})
	if len(claims) > 0 {
		s.sink.Rebalanced()
		s.log.Info("partitions revoked", partitionsAttr(partitions))
		s.watchForeign(ctx, true) // a drain parks keys, which the next owner has to know of
		s.release(ctx, claims)
	}
	if len(siblings) > 0 {
		s.poller.do(func() { s.poller.reopen(siblings) })
	}
}

// partitionsAttr lists partitions for the log, or only counts their topics if those are many.
func partitionsAttr(partitions map[string][]int32) slog.Attr {
	const maxListed = 20
	if len(partitions) > maxListed {
		return slog.Int("topics", len(partitions))
	}
	return slog.Any("partitions", partitions)
}

// onLost is the client's callback for a member that is no longer in the group.
func (s *session) onLost(context.Context, *kgo.Client, map[string][]int32) {
	<-s.made
	s.poller.do(func() {
		claims := s.held()
		s.poller.remove(claims)
		if len(claims) > 0 {
			s.sink.Rebalanced()
			s.lose(claims, errors.New("this member is no longer in the group"))
		}
	})
}

// OnGroupManageError implements kgo.HookGroupManageError.
func (s *session) OnGroupManageError(err error) { s.setGroupErr(err) }

// release drains claims, saves their progress and forgets them.
func (s *session) release(ctx context.Context, claims []*claim) {
	for _, c := range claims {
		c.Revoke()
	}
	for _, c := range claims {
		<-c.Ended()
	}
	s.commitLast(ctx, claims)
	s.forget(claims)
}

// lose ends claims at once, and saves nothing.
func (s *session) lose(claims []*claim, cause error) {
	s.forget(claims)
	for _, c := range claims {
		c.lost.Store(true)
	}
	for _, c := range claims {
		c.Lose(cause)
	}
}

// startOver loses claims and ends the session, so that a new client joins. It is for changes that the client
// does not follow by itself.
func (s *session) startOver(claims []*claim, cause error) {
	s.lose(claims, cause)
	s.end(fmt.Errorf("%w: %w", errStartOver, cause))
}
