package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/internal/base/pause"
)

const (
	// feedMaxWait is how long the broker holds a fetch of feeds that have nothing new.
	feedMaxWait = 5 * time.Second

	// readerPatience is how long the next fetch waits for the readers that the last one has given records.
	readerPatience = 100 * time.Millisecond
)

// A feedPosition is where a reader is in a feed, and where that feed's leader is.
type feedPosition struct {
	partitionID
	topicID       kadm.TopicID
	leader, epoch int32
	next          int64
}

// A feedRead is a reader's wait for the records at its position.
type feedRead struct {
	feedPosition
	abandoned <-chan struct{}
	result    chan feedResult // has room for the one result
}

// A feedResult has the records of a feedRead and the offset after them, or an error.
type feedResult struct {
	records []*kgo.Record
	next    int64
	err     error
}

// A feedFetcher waits for all of a control's feeds with one fetch at each leader, and so with one connection.
//
// The client's own consumer would have a feed that starts wait for the others' fetch to end. Here a new read cancels
// that fetch, which costs a new connection. A reader that is busy is left out, and holds up no other.
type feedFetcher struct {
	client *kgo.Client
	loops  sync.WaitGroup

	mu     sync.Mutex
	queues map[int32]*readQueue // by leader; each has a fetchLoop
}

// A readQueue has the reads that wait for one leader. The fetcher's lock guards it.
type readQueue struct {
	// reads has the oldest first. The broker sends a batch that is above the fetch's limit only for the first
	// partition that has any, and in this order each gets its turn.
	reads     []*feedRead
	interrupt context.CancelFunc // cancels the latest fetch
	arrived   chan struct{}
}

func newFeedFetcher(client *kgo.Client) *feedFetcher {
	return &feedFetcher{client: client, queues: map[int32]*readQueue{}}
}

// fetch waits for the records at a position, and asks the leader that it names.
func (f *feedFetcher) fetch(ctx context.Context, at feedPosition) feedResult {
	if ctx.Err() != nil { // or the read would cancel the others' fetch for nothing
		return feedResult{err: ctx.Err()}
	}
	read := &feedRead{feedPosition: at, abandoned: ctx.Done(), result: make(chan feedResult, 1)}
	if err := f.enqueue(read); err != nil {
		return feedResult{err: err}
	}
	select {
	case result := <-read.result:
		return result
	case <-ctx.Done():
		return feedResult{err: ctx.Err()}
	}
}

// enqueue has a read join the next fetch at its leader, and ends the fetch that is under way there.
func (f *feedFetcher) enqueue(read *feedRead) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.client.Context().Err() != nil {
		return kgo.ErrClientClosed
	}
	q := f.queues[read.leader]
	if q == nil {
		q = &readQueue{interrupt: func() {}, arrived: make(chan struct{}, 1)}
		f.queues[read.leader] = q
		f.loops.Go(func() { f.fetchLoop(read.leader, q) })
	}
	q.reads = append(q.reads, read)
	q.interrupt()
	pause.Nudge(q.arrived)
	return nil
}

// fetchLoop fetches from a leader until no read waits for it.
func (f *feedFetcher) fetchLoop(leader int32, q *readQueue) {
	for {
		ctx, interrupt := context.WithCancel(context.Background())
		reads := f.nextReads(leader, q, interrupt)
		if len(reads) == 0 {
			interrupt()
			return
		}
		resp, err := f.client.Broker(int(leader)).Request(ctx, feedRequest(reads))
		isInterrupted := err != nil && ctx.Err() != nil
		interrupt()
		if isInterrupted {
			continue
		}
		for _, read := range reads {
			result := feedResult{err: err}
			if err == nil {
				result = read.resultIn(resp.(*kmsg.FetchResponse))
			}
			if result.err != nil || result.next > read.next {
				f.finish(q, read, result)
			}
		}
		f.awaitReaders(q, len(reads))
	}
}

// nextReads returns the reads for the next fetch. If there are none, it removes the queue.
func (f *feedFetcher) nextReads(leader int32, q *readQueue, interrupt context.CancelFunc) []*feedRead {
	f.mu.Lock()
	defer f.mu.Unlock()
	q.interrupt = interrupt
	q.reads = slices.DeleteFunc(q.reads, (*feedRead).isAbandoned)
	if len(q.reads) == 0 {
		delete(f.queues, leader)
	}
	return slices.Clone(q.reads)
}

func (f *feedFetcher) finish(q *readQueue, read *feedRead, result feedResult) {
	f.mu.Lock()
	defer f.mu.Unlock()
	q.reads = slices.DeleteFunc(q.reads, func(other *feedRead) bool { return other == read })
	read.result <- result
}

// awaitReaders waits a moment for the queue to have n reads again, since one that came later would cancel the next fetch.
func (f *feedFetcher) awaitReaders(q *readQueue, n int) {
	patience := time.After(readerPatience)
	for {
		f.mu.Lock()
		waiting := len(q.reads)
		f.mu.Unlock()
		if waiting >= n {
			return
		}
		select {
		case <-q.arrived:
		case <-patience:
			return
		case <-f.client.Context().Done():
			return
		}
	}
}

// wait returns when all fetches have ended. The client must have been closed.
func (f *feedFetcher) wait() {
	// A call of enqueue that found the client open has started its loop once the lock is free.
	f.mu.Lock()
	for _, q := range f.queues {
		q.interrupt()
	}
	f.mu.Unlock()
	f.loops.Wait()
}

func (r *feedRead) isAbandoned() bool {
	select {
	case <-r.abandoned:
		return true
	default:
		return false
	}
}

// feedRequest returns a fetch for some reads, in their order. It needs no fetch session at the broker.
func feedRequest(reads []*feedRead) kmsg.Request {
	req := kmsg.NewPtrFetchRequest()
	req.MaxWaitMillis = int32(feedMaxWait.Milliseconds())
	req.MinBytes = 1
	req.MaxBytes = int32(len(reads) * minFetchBytes)
	req.SessionEpoch = -1
	hasIDs := true
	for i, read := range reads {
		if i == 0 || read.topic != reads[i-1].topic || read.topicID != reads[i-1].topicID {
			t := kmsg.NewFetchRequestTopic()
			t.Topic = read.topic
			t.TopicID = read.topicID
			req.Topics = append(req.Topics, t)
		}
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition = read.partition
		p.CurrentLeaderEpoch = read.epoch // or a node that has become a follower would go on answering
		p.FetchOffset = read.next
		p.PartitionMaxBytes = minFetchBytes
		t := &req.Topics[len(req.Topics)-1]
		t.Partitions = append(t.Partitions, p)
		hasIDs = hasIDs && read.topicID != noTopicID
	}
	if !hasIDs {
		return fetchByName{req}
	}
	return req
}

// errUndecodable is wrapped by the error for a batch that cannot be decoded.
var errUndecodable = errors.New("a batch cannot be read")

// resultIn returns what a response has for the read. Its topics have either their names or their ids.
func (r *feedRead) resultIn(resp *kmsg.FetchResponse) feedResult {
	if err := kerr.ErrorForCode(resp.ErrorCode); err != nil {
		return feedResult{err: err}
	}
	for _, t := range resp.Topics {
		if t.Topic != r.topic && (t.Topic != "" || t.TopicID != r.topicID) {
			continue
		}
		for i := range t.Partitions {
			if t.Partitions[i].Partition == r.partition {
				return r.decode(&t.Partitions[i])
			}
		}
	}
	return feedResult{next: r.next}
}

func (r *feedRead) decode(fetched *kmsg.FetchResponseTopicPartition) feedResult {
	if err := kerr.ErrorForCode(fetched.ErrorCode); err != nil {
		return feedResult{err: err}
	}
	opts := kgo.ProcessFetchPartitionOpts{Offset: r.next, Topic: r.topic, Partition: r.partition}
	part, next := kgo.ProcessFetchPartition(opts, fetched, anySize, nil)
	if part.Err != nil && next == r.next {
		return feedResult{err: fmt.Errorf("%w: %w", errUndecodable, part.Err)}
	}
	return feedResult{records: part.Records, next: next}
}
