package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/logclaim"
	"github.com/weir/weir/internal/base/pause"
)

const (
	// parkingTimeout bounds a call of a parking log. It outlasts the time that a cluster needs to drop a node.
	parkingTimeout = 20 * time.Second

	// parkedReadBytes is about how much one read of a parking log opens to.
	parkedReadBytes = 1 << 20

	// trimWait is how long a leader waits for its followers to trim too, which they also do afterwards.
	trimWait = 100 * time.Millisecond
)

var (
	errNoPartition = fmt.Errorf("%w: it has fewer partitions than its source", broker.ErrNoDestination)
	errNotServed   = errors.New("its leader does not yet serve a record that it has")
)

// A parkingLog implements broker.ParkingLog on one partition of a parkedTopic. It sends its requests to the
// leader itself, since the client's producer and consumer would wait out a deleted topic in silence.
type parkingLog struct {
	topic     *parkedTopic
	partition int32
	log       *topicLog // nil until the topic has been found
	end       logclaim.ParkingEnd
}

func (l *parkingLog) Name() string { return l.topic.name }

func (l *parkingLog) Retention(ctx context.Context) time.Duration { return l.topic.readRetention(ctx) }

func (l *parkingLog) Prepare(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, parkingTimeout)
	defer cancel()
	_, err := l.topic.prepared.Get(ctx)
	return prefix.Add(err)
}

// locate finds the partition's present leader. Only this decides that the log is missing, since a single node
// also says so of a partition that it has not heard of yet.
func (l *parkingLog) locate(ctx context.Context) error {
	layout, err := l.topic.layout.Get(ctx)
	switch {
	case errors.Is(err, kerr.UnknownTopicOrPartition):
		return broker.ErrNoDestination
	case err != nil:
		return err
	case l.log != nil && isRecreated(l.log.id, layout.id):
		return logclaim.ErrReplaced
	case int(l.partition) >= len(layout.leaders):
		if err := l.end.Observe(0); err != nil {
			return err
		}
		return errNoPartition
	}
	client, err := l.topic.broker.client(ctx, false)
	if err != nil {
		return err
	}
	if l.log == nil {
		l.log = &topicLog{name: l.topic.name, size: minReadBytes, readBytes: parkedReadBytes}
	}
	l.log.client = client
	l.log.id = layout.id
	l.log.leaders = layout.leaders
	return nil
}

// call runs attempt, and again while the partition's leader moves. Unless mustLocate is set, the first attempt
// goes to the leader that was last known.
func (l *parkingLog) call(ctx context.Context, mustLocate bool, attempt func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, parkingTimeout)
	defer cancel()
	for {
		var err error
		if mustLocate || l.log == nil {
			err = l.locate(ctx)
		}
		if err == nil {
			err = attempt(ctx)
		}
		if err == nil {
			return nil
		}
		if l.end.ForgetIfGone(err) {
			l.log = nil
			return l.topic.explain(err)
		}
		if isPermanent(err) || !pause.For(ctx, retryInterval/5) {
			// classify must not take one node's word that the topic is unknown.
			if errors.Is(classify(err), broker.ErrNoDestination) {
				err = fmt.Errorf("partition %d is not yet known to its leader", l.partition)
			}
			return l.topic.explain(err)
		}
		mustLocate = true
	}
}

// span asks the leader where the log starts and ends. A new leader refuses that until its high watermark has
// caught up with what the last one confirmed, whereas a fetch would just find nothing.
func (l *parkingLog) span(ctx context.Context) (span, error) {
	leader, err := l.log.leader(l.partition)
	if err != nil {
		return span{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, leaderTimeout)
	defer cancel()
	id := partitionID{l.topic.name, l.partition}
	end := listOffsets(ctx, leader, []partitionID{id}, logEnd)[id]
	if end.err != nil {
		return span{}, end.err
	}
	if err := l.end.Observe(end.offset); err != nil || end.offset == 0 {
		return span{}, err
	}
	start := listOffsets(ctx, leader, []partitionID{id}, logStart)[id]
	return span{start.offset, end.offset}, start.err
}

// fetch reads once from an offset. It returns no records, and no error, for an offset outside the log.
func (l *parkingLog) fetch(ctx context.Context, from int64) (records []broker.ParkingRecord, next int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, leaderTimeout)
	defer cancel()
	fetched, next, err := l.log.fetch(ctx, l.partition, from)
	if errors.Is(err, kerr.OffsetOutOfRange) {
		return nil, from, nil
	}
	if err != nil {
		return nil, from, err
	}
	for _, r := range fetched {
		records = append(records, broker.ParkingRecord{Position: r.Offset, Data: r.Value})
	}
	return records, next, nil
}

// Last implements broker.ParkingLog.
func (l *parkingLog) Last(ctx context.Context) (last *broker.ParkingRecord, err error) {
	err = l.call(ctx, true, func(ctx context.Context) error {
		stored, err := l.span(ctx)
		if err != nil {
			return err
		}
		// The last offset is a record's, unless another program's transaction has left a marker there.
		for offset := stored.to - 1; offset >= stored.from; offset-- {
			records, next, err := l.fetch(ctx, offset)
			if len(records) > 0 {
				last = &records[len(records)-1]
				return nil
			}
			if next <= offset {
				return cmp.Or(err, errNotServed)
			}
		}
		return nil
	})
	if errors.Is(err, errNoPartition) {
		return nil, nil
	}
	return last, err
}

// Read implements broker.ParkingLog.
func (l *parkingLog) Read(ctx context.Context, from int64) (records []broker.ParkingRecord, err error) {
	from = max(0, from)
	err = l.call(ctx, false, func(ctx context.Context) (err error) {
		if records, _, err = l.fetch(ctx, from); err != nil || len(records) > 0 {
			return err
		}
		records, err = l.readWithin(ctx, from)
		return err
	})
	if errors.Is(err, errNoPartition) {
		return nil, nil
	}
	return records, err
}

// readWithin is for a read that has found nothing. It returns no records only if the present leader says
// that the log ends before them.
func (l *parkingLog) readWithin(ctx context.Context, from int64) ([]broker.ParkingRecord, error) {
	if err := l.locate(ctx); err != nil {
		return nil, err
	}
	stored, err := l.span(ctx)
	if err != nil {
		return nil, err
	}
	for offset := max(from, stored.from); offset < stored.to; {
		records, next, err := l.fetch(ctx, offset)
		if len(records) > 0 {
			return records, nil
		}
		if next <= offset {
			return nil, cmp.Or(err, errNotServed)
		}
		offset = next
	}
	return nil, nil
}

// Append implements broker.ParkingLog.
func (l *parkingLog) Append(ctx context.Context, data []byte) (position int64, err error) {
	err = l.call(ctx, false, func(ctx context.Context) (err error) {
		if position, err = l.log.append(ctx, l.partition, data); err != nil {
			return err
		}
		return l.end.Appended(position)
	})
	if errors.Is(err, kerr.MessageTooLarge) {
		err = fmt.Errorf("%w; set the topic's max.message.bytes to 1 MiB or more", err)
	}
	return position, err
}

// Trim implements broker.ParkingLog.
func (l *parkingLog) Trim(ctx context.Context, before int64) error {
	if l.topic.broker.limits.retention > 0 {
		return errors.ErrUnsupported
	}
	if before <= 0 { // to the broker, -1 would mean all
		return nil
	}
	err := l.call(ctx, false, func(ctx context.Context) error {
		leader, err := l.log.leader(l.partition)
		if err != nil {
			return err
		}
		return deleteRecords(ctx, leader, partitionID{l.topic.name, l.partition}, before)
	})
	if isDenial(err) || errors.Is(err, kerr.PolicyViolation) || errors.Is(err, kerr.UnsupportedVersion) {
		return fmt.Errorf("%w: %s", errors.ErrUnsupported, err.Error())
	}
	return err
}

// deleteRecords has a partition's leader delete the records before an offset.
func deleteRecords(ctx context.Context, leader *kgo.Broker, id partitionID, before int64) error {
	ctx, cancel := context.WithTimeout(ctx, leaderTimeout)
	defer cancel()
	p := kmsg.NewDeleteRecordsRequestTopicPartition()
	p.Partition = id.partition
	p.Offset = before
	t := kmsg.NewDeleteRecordsRequestTopic()
	t.Topic = id.topic
	t.Partitions = []kmsg.DeleteRecordsRequestTopicPartition{p}
	req := kmsg.NewPtrDeleteRecordsRequest()
	req.Topics = []kmsg.DeleteRecordsRequestTopic{t}
	req.TimeoutMillis = int32(trimWait.Milliseconds())
	resp, err := req.RequestWith(ctx, leader)
	if err != nil {
		return err
	}
	if len(resp.Topics) == 0 || len(resp.Topics[0].Partitions) == 0 {
		return errNotListed
	}
	if err := kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode); !errors.Is(err, kerr.RequestTimedOut) {
		return err
	}
	return nil
}
