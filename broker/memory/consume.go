package memory

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/apportion"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/progress"
)

// forever is how long a claim is confirmed: this broker times nobody out.
const forever = 100 * 365 * 24 * time.Hour

// A position is a group's place in a partition.
type position struct {
	saved  progress.Snapshot
	marker []byte
	owner  *claim
}

// A member is one call of Consume.
type member struct {
	broker *Broker
	sub    broker.Subscription
	sink   broker.Sink
	wake   chan struct{}
	drains sync.WaitGroup

	names   []string // of its topics
	version int      // the Broker's, when a pattern's names were listed
	begun   bool     // any topic that its pattern finds from now on is new

	claims  []*claim
	leaving bool
	waiting map[string]bool    // by topic: whether the sink was last told that it is missing
	weights map[string]float64 // by topic
}

// A claimState is where a claim is on its way from held to ended. A revoked claim can still be lost.
type claimState uint8

const (
	held    claimState = iota
	revoked            // it is finishing what runs
	lost               // LoseClaims has taken it, and its member has yet to be told
	ended
)

// A claim is a member's hold on one partition, and that claim's broker.Source.
type claim struct {
	broker.Claim
	member    *member
	partition *partition
	position  *position
	ledger    *progress.Ledger
	credit    broker.Credit
	state     claimState
	reached   int64 // what the Consumer was last told, under Subscription.Merge
}

func (m *member) nudge() { pause.Nudge(m.wake) }

// Consume implements broker.Broker.
func (b *Broker) Consume(ctx context.Context, sub broker.Subscription, sink broker.Sink) error {
	m := &member{broker: b, sub: sub, sink: sink, wake: make(chan struct{}, 1), waiting: map[string]bool{}, weights: map[string]float64{}}
	for _, topic := range sub.Topics {
		m.names = append(m.names, topic.Name)
	}
	b.mu.Lock()
	b.members = append(b.members, m)
	b.wakeAll()
	b.mu.Unlock()
	defer m.drains.Wait()

	var failure error
	for stop := ctx.Done(); ; {
		// The sink calls back into the driver, so it is called without the lock.
		b.mu.Lock()
		m.leaving = failure != nil || ctx.Err() != nil
		weightsChanged := m.readWeights()
		calls, err := m.reconcile()
		if m.leaving && len(m.claims) == 0 {
			b.members = slices.DeleteFunc(b.members, func(other *member) bool { return other == m })
			b.wakeAll()
			b.mu.Unlock()
			return failure
		}
		b.mu.Unlock()

		for _, call := range calls {
			call()
		}
		if err != nil {
			failure = err
		} else if len(calls) == 0 {
			select {
			case <-m.wake:
			case <-weightsChanged:
			case <-stop:
				stop = nil
			}
		}
	}
}

// readWeights asks for the member's weight on each topic. It returns a channel that is closed when
// those may have changed. It needs the lock.
func (m *member) readWeights() (changed <-chan struct{}) {
	for _, topic := range m.topics() {
		share, next := m.sub.Share(topic)
		changed = cmp.Or(changed, next)
		if share.Weight != m.weights[topic] {
			m.weights[topic] = share.Weight
			m.broker.wakeAll()
		}
	}
	return changed
}

// reconcile compares what the member has with what it is assigned. It returns the calls on its sink and
// claims that close the gap, and that deliver messages. It needs the lock.
func (m *member) reconcile() (calls []func(), err error) {
	m.claims = slices.DeleteFunc(m.claims, func(c *claim) bool { return c.state == ended })
	for _, c := range m.claims {
		if call := c.nextCall(); call != nil {
			calls = append(calls, call)
		}
	}
	if m.leaving {
		return calls, nil
	}
	if err := m.checkPartitionCounts(); err != nil {
		return calls, err
	}
	if m.sub.Pattern != nil {
		more, err := m.beginPattern()
		if err != nil {
			return calls, err
		}
		calls = append(calls, more...)
	}
	for _, topic := range m.topics() {
		partitions := m.broker.topics[topic]
		for _, p := range partitions {
			pos, err := m.positionIn(p)
			if err != nil {
				return calls, err
			}
			if pos.owner == nil && m.isAssigned(p) {
				c := &claim{member: m, partition: p, position: pos, ledger: progress.NewLedger(pos.saved)}
				pos.owner = c
				m.claims = append(m.claims, c)
				info := broker.ClaimInfo{
					Topic: p.topic, Partition: p.index, KeepsMarker: true, Marker: pos.marker, Parking: parkingLog{m.broker, p, m.sub.Group},
				}
				calls = append(calls, func() { c.open(info) })
			}
		}
		missing := partitions == nil
		if wasMissing, told := m.waiting[topic]; m.sub.Pattern == nil && (!told || wasMissing != missing) {
			m.waiting[topic] = missing
			var cause error
			if missing {
				cause = errors.New("the topic does not exist")
			}
			calls = append(calls, func() { m.sink.Waiting(topic, cause) })
		}
	}
	return calls, nil
}

// isAssigned reports whether a partition should be this member's. A topic's partitions go to the group's
// members in turn, to each until it has the share that its weight gives it.
func (m *member) isAssigned(p *partition) bool {
	peers := slices.DeleteFunc(slices.Clone(m.broker.members), func(other *member) bool {
		return other.leaving || other.sub.Group != m.sub.Group || other.weightOn(p.topic) == 0
	})
	if len(peers) == 0 || !slices.Contains(m.broker.topics[p.topic], p) {
		return false
	}
	if m.sub.Pattern != nil { // each topic begins with another member, or the first would get all that have one partition
		index, _ := slices.BinarySearch(m.topics(), p.topic)
		first := index % len(peers)
		peers = slices.Concat(peers[first:], peers[:first])
	}
	parties := make([]*apportion.Party, len(peers))
	for i, peer := range peers {
		parties[i] = &apportion.Party{Weight: peer.weightOn(p.topic)}
	}
	due := apportion.Deal(len(m.broker.topics[p.topic]), parties)
	var next int32 // the partition to assign
	for turn := 0; ; turn = (turn + 1) % len(peers) {
		if due[turn] == 0 {
			continue
		}
		if next == p.index {
			return peers[turn] == m
		}
		due[turn]--
		next++
	}
}

// positionIn returns the group's position in a partition. If it has none, the subscription's Start sets it.
func (m *member) positionIn(p *partition) (*position, error) {
	if pos := p.groups[m.sub.Group]; pos != nil {
		return pos, nil
	}
	first := 0
	start := m.sub.Start
	if m.begun {
		start = broker.Start{}
	}
	switch start.From {
	case broker.FromEarliest:
	case broker.FromLatest:
		if !m.waiting[p.topic] { // all of a topic that the member has waited for is new
			first = len(p.log)
		}
	case broker.FromTime:
		for first < len(p.log) && p.log[first].Time.Before(start.Time) {
			first++
		}
	case broker.FromNone:
		return nil, fmt.Errorf("memory: group %q has no position on topic %q", m.sub.Group, p.topic)
	}
	pos := &position{saved: progress.Snapshot{Position: int64(first)}}
	p.groups[m.sub.Group] = pos
	return pos, nil
}

func (c *claim) open(info broker.ClaimInfo) {
	sink := c.member.sink
	c.Claim = sink.Open(info, c)
	c.Confirm(time.Now().Add(forever))
	sink.Rebalanced()
}

// nextCall returns a function that tells the Consumer what is new of the claim: that it is lost, that it is revoked, or
// its next messages. It returns nil if nothing is. It needs the lock, and the function must be called without.
func (c *claim) nextCall() func() {
	switch {
	case c.state == lost:
		return func() {
			c.Lose(errors.New("the broker took the claim away"))
			c.end()
		}
	case c.state == revoked:
		return nil
	case !c.member.isAssigned(c.partition):
		c.state = revoked
		return func() {
			c.Revoke()
			c.member.drains.Go(func() {
				<-c.Ended()
				c.end()
			})
		}
	}

	var msgs []broker.Message
	log := c.partition.log
	for c.ledger.Next() < int64(len(log)) && c.ledger.Unfinished() < min(c.credit.Want, c.credit.Max) {
		if offset := c.ledger.Next(); c.ledger.Read(offset) {
			msgs = append(msgs, log[offset])
		}
	}
	c.Backlog(c.ledger.Unread(int64(len(log))))
	if len(msgs) == 0 {
		return c.reportReached()
	}
	return func() { c.Deliver(msgs) }
}

// end saves the claim's progress, and frees its partition.
func (c *claim) end() {
	b := c.member.broker
	b.mu.Lock()
	defer b.mu.Unlock()
	if c.state != ended {
		c.state = ended
		c.position.owner = nil
		c.position.saved = c.ledger.Snapshot()
		b.wakeAll()
	}
}

// ownsPartition reports whether the claim may still change its group's position. It needs the lock.
func (c *claim) ownsPartition() bool { return c.state == held || c.state == revoked }

// Mark implements broker.Source.
func (c *claim) Mark(_ context.Context, marker []byte) {
	b := c.member.broker
	b.mu.Lock()
	defer b.mu.Unlock()
	if c.ownsPartition() {
		c.position.marker = marker
	}
}

// Settle implements broker.Source.
func (c *claim) Settle(offsets []int64) {
	b := c.member.broker
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, offset := range offsets {
		if c.ownsPartition() {
			c.ledger.Finish(offset)
		}
	}
}

// Credit implements broker.Source.
func (c *claim) Credit(credit broker.Credit) {
	b := c.member.broker
	b.mu.Lock()
	defer b.mu.Unlock()
	c.credit = credit
	c.member.nudge()
}
