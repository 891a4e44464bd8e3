// Package memory is a broker that lives in the process, for tests and examples.
//
// It behaves like a partitioned log with consumer groups, and keeps every
// message. It uses no sockets, so it works inside testing/synctest.
//
// A Consumer treats it as it does any broker. So a group's first member waits for a quarter of its
// heartbeat interval, by default 250 ms, to hear of other members before it takes messages.
package memory

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/crc32"
	"sync"
	"time"

	"github.com/weir/weir/broker"
)

// A Broker holds topics and groups. Its zero value is not usable.
type Broker struct {
	mu      sync.Mutex
	topics  map[string][]*partition
	version int // counts the changes to the set of topics
	members []*member
	feeds   map[feedID]*feed
	fault   func(topic string) error
}

type partition struct {
	id     string // keeps its messages' ids apart from those of another Broker, or of an earlier topic
	topic  string
	index  int32
	log    []broker.Message
	groups map[string]*position
	parked map[string]*parkedRecords // by group
}

// New returns a Broker with these topics, each of one partition.
func New(topics ...string) *Broker {
	b := &Broker{topics: map[string][]*partition{}, feeds: map[feedID]*feed{}}
	for _, topic := range topics {
		b.create(topic, 1)
	}
	return b
}

func (b *Broker) create(topic string, partitions int) {
	b.version++
	id := rand.Text()[:10]
	for i := range partitions {
		b.topics[topic] = append(b.topics[topic], &partition{id: id, topic: topic, index: int32(i), groups: map[string]*position{}, parked: map[string]*parkedRecords{}})
	}
}

// Traits implements broker.Broker.
func (b *Broker) Traits() broker.Traits {
	return broker.Traits{Name: "memory", Log: true, Merges: true, CheckName: func(name string) error {
		if name == "" {
			return errors.New("a topic needs a name")
		}
		return nil
	}}
}

// Ensure implements broker.Broker.
func (b *Broker) Ensure(_ context.Context, d broker.Destination) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.topics[d.Name] == nil {
		b.create(d.Name, cmp.Or(d.Partitions, 1))
		b.wakeAll()
	}
	return nil
}

// Publish implements broker.Broker. A message's key chooses its partition.
func (b *Broker) Publish(_ context.Context, topic string, msgs []broker.Message) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	partitions := b.topics[topic]
	if partitions == nil {
		return fmt.Errorf("memory: publishing to %q: %w", topic, broker.ErrNoDestination)
	}
	if err := b.faultOf(topic); err != nil {
		return err
	}
	for i := range msgs {
		m := msgs[i].Clone()
		p := partitions[crc32.ChecksumIEEE(m.Key)%uint32(len(partitions))]
		m.Topic = topic
		m.Partition = p.index
		m.Offset = int64(len(p.log))
		m.Receipt = m.Offset
		m.ID = fmt.Sprintf("%s:%s:%d:%d", p.id, topic, m.Partition, m.Offset)
		broker.TakeEventID(&m)
		m.Time = cmp.Or(m.Time, time.Now())
		p.log = append(p.log, m)
	}
	b.wakeAll()
	return nil
}

// Close implements broker.Broker. The messages stay.
func (b *Broker) Close() error { return nil }

// Messages returns all that was published to a topic, partition by partition.
func (b *Broker) Messages(topic string) []broker.Message {
	b.mu.Lock()
	defer b.mu.Unlock()
	var msgs []broker.Message
	for _, p := range b.topics[topic] {
		for i := range p.log {
			msgs = append(msgs, p.log[i].Clone())
		}
	}
	return msgs
}

// faultOf returns the error that FailPublishes has set for a topic. It needs b.mu.
func (b *Broker) faultOf(topic string) error {
	if b.fault == nil {
		return nil
	}
	return b.fault(topic)
}

// FailPublishes makes Publish return what fault does, until it is set to nil. It applies to parking too.
func (b *Broker) FailPublishes(fault func(topic string) error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.fault = fault
}

// LoseClaims takes every claim away, as a broker does when it times a member
// out. The members then take new ones.
func (b *Broker) LoseClaims() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, m := range b.members {
		for _, c := range m.claims {
			if c.state != ended {
				c.state = lost
			}
		}
	}
	b.wakeAll()
}

// wakeAll has each member look at what has changed. It needs b.mu.
func (b *Broker) wakeAll() {
	for _, m := range b.members {
		m.nudge()
	}
}
