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
)

// Follow implements broker.Control. It opens a client of its own, since on a shared one a feed that starts
// would have to wait for the others' fetch to end.
func (c *control) Follow(ctx context.Context, feed broker.Feed, back time.Duration, r broker.Reader) error {
	shared, err := c.prepare(ctx, feed)
	if err != nil {
		return c.explain(feed, err)
	}
	at := c.place(feed)
	next, end, err := boundsOf(ctx, shared, at, feed, back)
	if errors.Is(err, broker.ErrDenied) {
		return prefix.Add(err)
	}
	if err != nil {
		return c.explain(feed, err)
	}
	client, err := c.broker.newClient(
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{at.topic: {at.partition: kgo.NewOffset().At(next)}}),
		kgo.KeepControlRecords(), kgo.FetchMaxBytes(minFetchBytes),
	)
	if err != nil {
		return err
	}
	defer client.Close()

	for current := false; err == nil; {
		if !current && next >= end {
			current = true
			r.Current()
		}
		fetches := client.PollFetches(ctx)
		for record := range fetches.RecordsAll() {
			next = record.Offset + 1
			if !record.Attrs.IsControl() {
				r.Note(c.noteOf(record))
			}
		}
		err = fetches.Err()
	}
	return c.explain(feed, err)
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
