package kafka

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/broker"
)

// Follow has a client of its own. On a shared one, a feed that starts would have to
// wait for the others' fetch to end.
func (c *control) Follow(ctx context.Context, feed broker.Feed, back time.Duration, r broker.Reader) error {
	shared, err := c.prepare(ctx, feed)
	if err != nil {
		return c.explain(feed, err)
	}
	at := c.place(feed)
	// An empty feed would seem to be readable until its first fetch.
	if err := may(ctx, shared, at.topic, kmsg.ACLOperationRead); errors.Is(err, broker.ErrDenied) {
		return named(err)
	}
	next, end, err := boundsOf(ctx, kadm.NewClient(shared), at, feed, back)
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
			if next = record.Offset + 1; !record.Attrs.IsControl() {
				r.Note(c.noteOf(record))
			}
		}
		err = fetches.Err()
	}
	return c.explain(feed, err)
}

func (c *control) noteOf(record *kgo.Record) broker.Note {
	n := broker.Note{Body: record.Value, Group: c.group}
	for _, h := range record.Headers {
		switch h.Key {
		case detailHeader:
			n.Detail = h.Value
		case insightHeader:
			n.Insight = h.Value
		}
	}
	return n
}

func boundsOf(ctx context.Context, admin *kadm.Client, at partitionID, feed broker.Feed, back time.Duration) (from, end int64, err error) {
	pick := func(listed kadm.ListedOffsets, err error) (int64, error) {
		offset, ok := listed.Lookup(at.topic, at.partition)
		if err == nil && !ok {
			err = errors.Join(listed.Error(), kerr.UnknownTopicOrPartition)
		}
		return offset.Offset, errors.Join(err, offset.Err)
	}
	switch feed {
	case broker.Commands:
		from, err = pick(admin.ListStartOffsets(ctx, at.topic))
	case broker.Heartbeats:
		from, err = pick(admin.ListOffsetsAfterMilli(ctx, time.Now().Add(-back).UnixMilli(), at.topic))
	default:
		from, err = pick(admin.ListEndOffsets(ctx, at.topic))
		return from, from, err
	}
	if err == nil {
		end, err = pick(admin.ListEndOffsets(ctx, at.topic))
	}
	return from, end, err
}
