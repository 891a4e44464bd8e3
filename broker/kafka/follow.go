package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/pause"
)

// Follow implements broker.Control.
func (c *control) Follow(ctx context.Context, feed broker.Feed, back time.Duration, r broker.Reader) error {
	client, err := c.prepare(ctx, feed)
	if err != nil {
		return c.explain(feed, err)
	}
	at := c.place(feed)
	from, end, err := boundsOf(ctx, client, at, feed, back)
	if errors.Is(err, broker.ErrDenied) {
		return prefix.Add(err)
	}
	if err != nil {
		return c.explain(feed, err)
	}

	cursor := feedCursor{fetcher: c.fetcher, feedPosition: feedPosition{partitionID: at, next: from}}
	for current := false; err == nil; {
		if !current && cursor.next >= end {
			current = true
			r.Current()
		}
		var records []*kgo.Record
		records, err = cursor.read(ctx)
		for _, record := range records {
			r.Note(c.noteOf(record))
		}
	}
	return c.explain(feed, err)
}

// A feedCursor reads one feed, wherever its leader moves.
type feedCursor struct {
	feedPosition
	fetcher *feedFetcher
	located bool // the position's leader is known, and has not failed since
}

// read waits for the next records. It waits out a leader or a cluster that is away.
func (c *feedCursor) read(ctx context.Context) ([]*kgo.Record, error) {
	for tries := 1; ; tries++ {
		if !c.located {
			err := c.locate(ctx)
			if errors.Is(classify(err), broker.ErrNoDestination) || endsFeed(err) {
				return nil, err
			}
			c.located = err == nil
		}
		if c.located {
			result := c.fetcher.fetch(ctx, c.feedPosition)
			if result.err == nil {
				c.next = result.next
				return result.records, nil
			}
			if endsFeed(result.err) {
				return nil, result.err
			}
			c.located = false
		}
		if !pause.For(ctx, retryBackoff(tries)) {
			return nil, ctx.Err()
		}
	}
}

// locate finds the feed's leader. Only this decides that the topic is gone or has been made again, since a
// single node also says so of a topic that it has not heard of yet.
func (c *feedCursor) locate(ctx context.Context) error {
	client := c.fetcher.client
	resp, err := readMetadata(ctx, client, c.topic)
	var poll layoutPoll
	poll.add(answer{resp, err})
	layout, err := poll.result()
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		layout, err = newestLayout(ctx, client, c.topic, int(c.partition)+1)
	}
	switch {
	case err != nil:
		return err
	case isRecreated(c.topicID, layout.id):
		return kerr.UnknownTopicID
	case int(c.partition) >= len(layout.leaders):
		return kerr.UnknownTopicOrPartition
	case layout.leaders[c.partition] < 0:
		return errNoLeader
	}
	c.topicID = layout.id
	c.leader = layout.leaders[c.partition]
	c.epoch = layout.epochs[c.partition]
	return nil
}

// endsFeed reports whether an error is one that asking again from the same offset cannot cure.
func endsFeed(err error) bool {
	if refusal, ok := errors.AsType[*kerr.Error](err); ok && !refusal.Retriable {
		return true
	}
	return errors.Is(err, errUndecodable) || errors.Is(err, kgo.ErrClientClosed)
}

// noteOf is the reverse of what Post does with a note.
func (c *control) noteOf(record *kgo.Record) broker.Note {
	n := broker.Note{Body: record.Value, Group: c.group}
	for _, h := range record.Headers {
		switch h.Key {
		case detailHeader:
			n.Detail = h.Value
		case reportHeader:
			n.Report = h.Value
		}
	}
	return n
}

// boundsOf returns the offset at which a reader starts, and the one at which it is current.
func boundsOf(ctx context.Context, client *kgo.Client, at partitionID, feed broker.Feed, back time.Duration) (from, end int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	// An empty feed would seem to be readable until its first fetch.
	if err := checkPermission(ctx, client, at.topic, kmsg.ACLOperationRead); errors.Is(err, broker.ErrDenied) {
		return 0, 0, err
	}
	report, err := readSpans(ctx, client, at.topic)
	if err != nil {
		return 0, 0, err
	}
	stored, ok := report.spans[at]
	if !ok {
		return 0, 0, fmt.Errorf("partition %d: %w", at.partition, cmp.Or[error](report.failures[at], kerr.UnknownTopicOrPartition))
	}
	switch feed {
	case broker.Commands:
		return stored.from, stored.to, nil
	case broker.Heartbeats:
		from, err = offsetAfter(ctx, client, at, time.Now().Add(-back))
		return from, stored.to, err
	default:
		return stored.to, stored.to, nil
	}
}

// offsetAfter returns a partition's first offset that is stamped at or after t.
func offsetAfter(ctx context.Context, client *kgo.Client, at partitionID, t time.Time) (int64, error) {
	listed, err := kadm.NewClient(client).ListOffsetsAfterMilli(ctx, t.UnixMilli(), at.topic)
	offset, ok := listed.Lookup(at.topic, at.partition)
	if !ok {
		return 0, cmp.Or[error](err, listed.Error(), kerr.UnknownTopicOrPartition)
	}
	return offset.Offset, offset.Err
}
