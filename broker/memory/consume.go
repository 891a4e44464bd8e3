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

type member struct {
	broker *Broker
	sub    broker.Subscription
	sink   broker.Sink
	wake   chan struct{}
	drains sync.WaitGroup

	claims  []*claim
	leaving bool
	waiting map[string]bool
	weights map[string]float64
}

type claim struct {
	broker.Claim
	member    *member
	partition *partition
	position  *position
	ledger    *progress.Ledger
	credit    broker.Credit

	revoked, lost, ended bool
}

func (m *member) nudge() { pause.Nudge(m.wake) }

// Consume implements broker.Broker.
func (b *Broker) Consume(ctx context.Context, sub broker.Subscription, sink broker.Sink) error {
	m := &member{broker: b, sub: sub, sink: sink, wake: make(chan struct{}, 1), waiting: map[string]bool{}, weights: map[string]float64{}}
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
		reweighed := m.weigh()
		calls, err := m.plan()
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
			case <-reweighed:
			case <-stop:
				stop = nil
			}
		}
	}
}

// weigh returns a channel that is closed when it must be called again.
func (m *member) weigh() (changed <-chan struct{}) {
	for _, topic := range m.sub.Topics {
		share, next := m.sub.Share(topic.Name)
		if changed = cmp.Or(changed, next); share.Weight != m.weights[topic.Name] {
			m.weights[topic.Name] = share.Weight
			m.broker.wakeAll()
		}
	}
	return changed
}

// plan returns the calls that bring the member in line with the group.
func (m *member) plan() (calls []func(), err error) {
	m.claims = slices.DeleteFunc(m.claims, func(c *claim) bool { return c.ended })
	for _, c := range m.claims {
		if call := c.plan(); call != nil {
			calls = append(calls, call)
		}
	}
	if m.leaving {
		return calls, nil
	}
	for _, topic := range m.sub.Topics {
		partitions := m.broker.topics[topic.Name]
		for _, p := range partitions {
			pos, err := m.positionIn(p)
			if err != nil {
				return calls, err
			}
			if pos.owner == nil && m.deserves(p) {
				c := &claim{member: m, partition: p, position: pos, ledger: progress.NewLedger(pos.saved)}
				pos.owner, m.claims = c, append(m.claims, c)
				info := broker.ClaimInfo{Topic: p.topic, Partition: p.index, KeepsMarker: true, Marker: pos.marker}
				calls = append(calls, func() { c.open(info) })
			}
		}
		if was, told := m.waiting[topic.Name]; !told || was != (partitions == nil) {
			m.waiting[topic.Name] = partitions == nil
			var cause error
			if partitions == nil {
				cause = errors.New("the topic does not exist")
			}
			calls = append(calls, func() { m.sink.Waiting(topic.Name, cause) })
		}
	}
	return calls, nil
}

// deserves deals a topic's partitions out to the group's members in turn, each until it has its share.
func (m *member) deserves(p *partition) bool {
	peers := slices.DeleteFunc(slices.Clone(m.broker.members), func(other *member) bool {
		return other.leaving || other.sub.Group != m.sub.Group || other.weights[p.topic] == 0
	})
	if len(peers) == 0 {
		return false
	}
	parties := make([]*apportion.Party, len(peers))
	for i, peer := range peers {
		parties[i] = &apportion.Party{Weight: peer.weights[p.topic]}
	}
	seats := apportion.Deal(len(m.broker.topics[p.topic]), parties)
	for turn, dealt := 0, int32(0); ; turn = (turn + 1) % len(peers) {
		if seats[turn] == 0 {
			continue
		}
		if dealt == p.index {
			return peers[turn] == m
		}
		seats[turn], dealt = seats[turn]-1, dealt+1
	}
}

func (m *member) positionIn(p *partition) (*position, error) {
	if pos := p.groups[m.sub.Group]; pos != nil {
		return pos, nil
	}
	first := 0
	switch start := m.sub.Start; start.From {
	case broker.FromEarliest:
	case broker.FromLatest:
		if !m.waiting[p.topic] {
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

func (c *claim) plan() func() {
	switch {
	case c.lost:
		return func() {
			c.Lose(errors.New("the broker took the claim away"))
			c.end()
		}
	case c.revoked:
		return nil
	case !c.member.deserves(c.partition):
		c.revoked = true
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
		return nil
	}
	return func() { c.Deliver(msgs) }
}

func (c *claim) end() {
	b := c.member.broker
	b.mu.Lock()
	defer b.mu.Unlock()
	if !c.ended {
		c.ended, c.position.owner, c.position.saved = true, nil, c.ledger.Snapshot()
		b.wakeAll()
	}
}

// Mark implements broker.Source.
func (c *claim) Mark(_ context.Context, marker []byte) {
	b := c.member.broker
	b.mu.Lock()
	defer b.mu.Unlock()
	if !c.lost && !c.ended {
		c.position.marker = marker
	}
}

// Settle implements broker.Source.
func (c *claim) Settle(offsets []int64) {
	b := c.member.broker
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, offset := range offsets {
		if !c.lost {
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
