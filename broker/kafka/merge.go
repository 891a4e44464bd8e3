package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/pause"
)

// This file has what the driver does under Subscription.Merge. The claims with the same partition number are siblings.

const (
	// endsInterval is the least time between two requests for the partitions' ends.
	endsInterval = 20 * time.Millisecond

	// mergeFetchMaxWait replaces fetchMaxWait, since a merge pauses and resumes its partitions all the time.
	mergeFetchMaxWait = 50 * time.Millisecond
)

// refuse implements Traits.Refuse.
func (b *Broker) refuse(sub *broker.Subscription) error {
	if a := b.settings.Assignor; sub.Merge && (a == AssignorRoundRobin || a == AssignorSticky) {
		return fmt.Errorf("the assignor %s splits co-partitioned topics, so it cannot keep the order key-across-topics; use the default or range", a)
	}
	return nil
}

// A mergeState is what a claim knows beyond its ledger of how far it has read. The claim's lock guards it.
type mergeState struct {
	stable     int64 // the last stable offset of the latest fetch
	emptyUntil int64 // no message is left from the ledger's next offset up to here
	awaitedEnd int64 // the latest result of findEnd

	// These are what the Consumer was last told.
	toldNext, toldStable int64

	// nextAtWatch is how far the claim had read when the session last looked at the logs.
	nextAtWatch int64
}

// reached returns the offset before which the claim has no more messages to read. The caller holds the lock.
func (c *claim) reached() int64 { return max(c.Source.Next(), c.merge.emptyUntil) }

// reportReached tells the Consumer how far each claim has read, where that has changed.
func (p *poller) reportReached() {
	for _, c := range p.claims {
		c.Mu.Lock()
		next, stable := c.reached(), c.merge.stable
		isNews := next != c.merge.toldNext || stable != c.merge.toldStable
		c.merge.toldNext = next
		c.merge.toldStable = stable
		c.Mu.Unlock()
		if isNews {
			c.Claim.Claim.(broker.MergeClaim).Reached(next, stable)
		}
	}
}

// findEnd is the claim's hook for broker.MergeSource.
func (c *claim) findEnd(ctx context.Context) (int64, error) {
	for {
		ends, _ := c.session.ends.Get(ctx) // a node that is away costs only its own partitions
		if end, ok := ends.Lookup(c.topic, c.partition); ok && end.Err == nil {
			c.Mu.Lock()
			defer c.Mu.Unlock()
			c.merge.awaitedEnd = end.Offset
			return end.Offset, nil
		}
		if !pause.For(ctx, retryInterval/2) {
			return 0, ctx.Err()
		}
	}
}

// listEnds returns the high watermarks of the session's topics.
func (s *session) listEnds(ctx context.Context) (kadm.ListedOffsets, error) {
	pause.For(ctx, endsInterval) // so that many claims share the request
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return s.admin.ListEndOffsets(ctx, topicNames(s.sub.Topics)...)
}

// passEmptyTails looks at each claim that stands still short of an end which the Consumer waits for. Compaction
// may have removed all records up to there, and the client passes over such batches without a word.
func (s *session) passEmptyTails(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	for _, c := range s.held() {
		c.Mu.Lock()
		from, end := c.reached(), c.merge.awaitedEnd
		standsStill := from == c.merge.nextAtWatch && !c.starved
		c.merge.nextAtWatch = from
		c.Mu.Unlock()
		if !standsStill || from >= end {
			continue
		}
		until := s.emptyUntil(ctx, c.partitionID, span{from, end})
		c.Mu.Lock()
		c.merge.emptyUntil = until
		c.Mu.Unlock()
		s.poller.nudge()
	}
}

// emptyUntil returns how far from its start a span has no message. After an error that is as far as it got.
func (s *session) emptyUntil(ctx context.Context, id partitionID, at span) int64 {
	client, err := s.broker.client(ctx, false)
	if err != nil {
		return at.from
	}
	log, err := openLog(ctx, client, id.topic)
	if err != nil || int(id.partition) >= len(log.leaders) {
		return at.from
	}
	for at.from < at.to {
		records, next, err := log.read(ctx, id.partition, at.from)
		if err != nil || len(records) > 0 || next <= at.from {
			break
		}
		at.from = next
	}
	return at.from
}

// checkPartitionCounts returns an error if the topics, which all exist, differ in their partition counts. Unless they
// have agreed before, it also ends the session. A later difference is likely to pass, as the topics grow one by one.
func (s *session) checkPartitionCounts() error {
	s.mu.Lock()
	err := broker.CheckCoPartitioned(s.sub.Topics, func(topic string) int { return s.partitionCounts[topic] })
	s.mu.Unlock()
	if err == nil {
		s.countsAgreed = true
	} else if !s.countsAgreed {
		s.end(err)
	}
	return err
}

// siblingsOf returns the session's other claims that have to end with these.
func (s *session) siblingsOf(claims []*claim) []*claim {
	if !s.sub.Merge {
		return nil
	}
	return slices.DeleteFunc(s.held(), func(c *claim) bool {
		return slices.Contains(claims, c) || !slices.ContainsFunc(claims, func(other *claim) bool { return other.partition == c.partition })
	})
}

// reopen starts new claims on partitions that the member keeps, where their ended claims left off.
func (p *poller) reopen(ended []*claim) {
	for _, old := range ended {
		old.Mu.Lock()
		start := claimStart{partitionID: old.partitionID, fresh: old.Source.Fresh, saved: old.Source.Snapshot(), epoch: old.epoch, marker: old.Marker}
		old.Mu.Unlock()
		p.seek(p.open(start), start.saved.Position)
	}
}

// loseWithSiblings loses a claim and its siblings, if it has any, and returns those.
func (p *poller) loseWithSiblings(c *claim) []*claim {
	siblings := p.s.siblingsOf([]*claim{c})
	siblings = slices.DeleteFunc(siblings, func(other *claim) bool { return p.claims[other.partitionID] != other }) // they drain
	if len(siblings) > 0 {
		all := append([]*claim{c}, siblings...)
		p.remove(all)
		p.s.lose(all, errors.New("the partition of one of the topics is read again from an earlier offset"))
	}
	return siblings
}
