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

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/internal/base/pause"
)

const (
	// leaderPatience is how long a partition is asked for again while its leader moves.
	leaderPatience = 3 * time.Second

	// leaderTimeout is how long a leader may take to answer.
	leaderTimeout = 5 * time.Second

	// These are the timestamps for which ListOffsets gives the ends of a log.
	logStart = -2
	logEnd   = -1
)

// A span is the offsets from one up to, and not including, another.
type span struct{ from, to int64 }

// spansOf returns what each partition of the topics holds, or an error if any of them cannot be read.
func spansOf(ctx context.Context, client *kgo.Client, topics ...string) (map[partitionID]span, error) {
	r, err := readSpans(ctx, client, topics...)
	if err != nil {
		return nil, err
	}
	if failed := r.failedPartitions(); len(failed) > 0 {
		return nil, fmt.Errorf("partition %d: %w", failed[0].partition, r.failures[failed[0]])
	}
	return r.spans, nil
}

// A spanReport has each partition of some topics, with its span or with the reason why that is not known.
type spanReport struct {
	mu       sync.Mutex
	spans    map[partitionID]span
	failures map[partitionID]error
}

// readSpans asks each leader by itself, so that one that is away costs only its own partitions.
func readSpans(ctx context.Context, client *kgo.Client, topics ...string) (*spanReport, error) {
	r := &spanReport{spans: map[partitionID]span{}, failures: map[partitionID]error{}}
	for giveUp := time.Now().Add(leaderPatience); ; {
		err := r.readMissing(ctx, client, topics)
		if err == nil && len(r.failures) == 0 || err != nil && !kerr.IsRetriable(err) || time.Now().After(giveUp) {
			return r, err
		}
		if !pause.For(ctx, retryInterval/5) {
			return nil, ctx.Err()
		}
	}
}

func (r *spanReport) failedPartitions() []partitionID {
	return slices.SortedFunc(maps.Keys(r.failures), func(a, b partitionID) int {
		return cmp.Or(cmp.Compare(a.topic, b.topic), cmp.Compare(a.partition, b.partition))
	})
}

// readMissing tries once to read the partitions that have no span yet.
func (r *spanReport) readMissing(ctx context.Context, client *kgo.Client, topics []string) error {
	resp, err := readMetadata(ctx, client, topics...)
	if err != nil {
		return err
	}
	byLeader := map[int32][]partitionID{}
	for _, t := range resp.Topics {
		if err := kerr.ErrorForCode(t.ErrorCode); err != nil {
			return err
		}
		for _, p := range t.Partitions {
			id := partitionID{*t.Topic, p.Partition}
			if _, known := r.spans[id]; known {
				continue
			}
			if p.Leader < 0 {
				r.failures[id] = errNoLeader
			} else {
				byLeader[p.Leader] = append(byLeader[p.Leader], id)
			}
		}
	}
	var leaders sync.WaitGroup
	for leader, partitions := range byLeader {
		leaders.Go(func() { r.readFrom(ctx, client, leader, partitions) })
	}
	leaders.Wait()
	return nil
}

// readFrom asks one leader for the spans of its partitions.
func (r *spanReport) readFrom(ctx context.Context, client *kgo.Client, leader int32, partitions []partitionID) {
	ctx, cancel := context.WithTimeout(ctx, leaderTimeout)
	defer cancel()
	starts := listOffsets(ctx, client.Broker(int(leader)), partitions, logStart)
	ends := listOffsets(ctx, client.Broker(int(leader)), partitions, logEnd)

	r.mu.Lock()
	defer r.mu.Unlock()
	for _, id := range partitions {
		if err := cmp.Or(starts[id].err, ends[id].err); err != nil {
			r.failures[id] = fmt.Errorf("asking its leader, node %d: %w", leader, err)
			continue
		}
		r.spans[id] = span{starts[id].offset, ends[id].offset}
		delete(r.failures, id)
	}
}

type listedOffset struct {
	offset int64
	err    error
}

var errNotListed = errors.New("the answer leaves it out")

// listOffsets asks a leader for the offset at a timestamp, and returns a result for each partition. The
// partitions must be grouped by topic.
func listOffsets(ctx context.Context, leader kmsg.Requestor, partitions []partitionID, timestamp int64) map[partitionID]listedOffset {
	req := kmsg.NewPtrListOffsetsRequest()
	for i, id := range partitions {
		if i == 0 || id.topic != partitions[i-1].topic {
			t := kmsg.NewListOffsetsRequestTopic()
			t.Topic = id.topic
			req.Topics = append(req.Topics, t)
		}
		p := kmsg.NewListOffsetsRequestTopicPartition()
		p.Partition = id.partition
		p.Timestamp = timestamp
		t := &req.Topics[len(req.Topics)-1]
		t.Partitions = append(t.Partitions, p)
	}
	resp, err := req.RequestWith(ctx, leader)

	listed := map[partitionID]listedOffset{}
	for _, id := range partitions {
		listed[id] = listedOffset{err: cmp.Or(err, errNotListed)}
	}
	if err != nil {
		return listed
	}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			listed[partitionID{t.Topic, p.Partition}] = listedOffset{p.Offset, kerr.ErrorForCode(p.ErrorCode)}
		}
	}
	return listed
}
