package rocketmq

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/logclaim"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/base/pause"
)

const (
	// parkingTimeout bounds a call of a parking log.
	parkingTimeout = 20 * time.Second

	// parkedPullSize keeps a pull small. The broker also stops adding records to one at 256 KiB.
	parkedPullSize = 32

	// dispatchWait is how long to wait before asking again whether a stored record is in its queue.
	dispatchWait = 2 * time.Millisecond

	// retentionMaxAge is how long a broker's retention is remembered.
	retentionMaxAge = time.Minute
)

// A parkingLog implements broker.ParkingLog on the queue of the parked topic that is beside a source's queue. It
// asks that queue's master, and never the name server, whose routes lag.
type parkingLog struct {
	client *client
	queue  queue
	source string
	group  string // as which it pulls
	least  int    // queues, when it creates its topic
	end    logclaim.ParkingEnd
}

// parkingLogOf returns the log that a group has for a queue. It reads as the group reader.
func (c *client) parkingLogOf(q queue, group, reader string) *parkingLog {
	l := &parkingLog{client: c, queue: c.side(broker.RoleParked, q, group), source: q.topic, group: reader}
	if slot := c.slotOf(q, group); slot > 0 {
		l.least = queuesFor(slot)
	}
	return l
}

// ParkingLogs implements ops.ParkingStore. The log of a queue whose master is down fails when it is used.
func (b *Broker) ParkingLogs(ctx context.Context, group, topic string) (logs []ops.ParkingLog, _ error) {
	c := b.tools
	source, err := c.route(ctx, topic)
	if errors.Is(err, broker.ErrNoDestination) {
		return nil, nil
	}
	if err != nil {
		return nil, prefix.OfTopic(topic, err)
	}
	live := source
	var failures map[string]error
	if live.nodes, failures, err = c.answering(ctx, source.nodes, topic); err != nil {
		return nil, prefix.OfTopic(topic, err)
	}
	name := c.parkedTopic(topic, group)
	_, err = c.route(ctx, name)
	if errors.Is(err, broker.ErrNoDestination) {
		_, err = c.route(ctx, c.sharedName(broker.RoleParked, group))
	}
	if err != nil && !errors.Is(err, broker.ErrNoDestination) && !errors.Is(err, errNoMaster) {
		return nil, prefix.OfTopic(name, err)
	}
	isRouted := !errors.Is(err, broker.ErrNoDestination)

	for i, q := range c.layoutOf(ctx, &source, c.storedLayout(ctx, &live, group)).queues(topic, live.nodes) {
		isUp := q.address != "" && failures[q.name] == nil
		if isUp {
			if _, err := c.findSides(ctx, q, group); err != nil {
				return nil, prefix.OfTopic(topic, err)
			}
		}
		log := c.parkingLogOf(q, group, toolGroup)
		if !isUp && !isRouted {
			continue
		}
		if isUp {
			end, err := c.offset(ctx, getMaxOffset, log.queue)
			if err != nil {
				return nil, prefix.OfTopic(name, err)
			}
			if end == 0 {
				continue
			}
		}
		logs = append(logs, ops.ParkingLog{ParkingLog: log, Partition: int32(i)})
	}
	return logs, nil
}

func (l *parkingLog) Name() string { return l.queue.topic }

// call gives fn its deadline, and names the topic in its error.
func (l *parkingLog) call(ctx context.Context, fn func(context.Context) error) error {
	if l.queue.address == "" {
		return prefix.OfTopic(l.queue.topic, fmt.Errorf("%w on broker %s", errNoMaster, l.queue.name))
	}
	ctx, cancel := context.WithTimeout(ctx, parkingTimeout)
	defer cancel()
	err := fn(ctx)
	l.end.ForgetIfGone(err)
	return prefix.OfTopic(l.queue.topic, err)
}

// Prepare implements broker.ParkingLog. It creates the topic on this queue's broker only, since another may be down.
func (l *parkingLog) Prepare(ctx context.Context) error { return l.call(ctx, l.provide) }

func (l *parkingLog) provide(ctx context.Context) error {
	// A pull shows that the queue exists to a user who may not read or change a topic's settings.
	_, err := l.client.recordAt(ctx, l.queue, l.group, 0)
	if !errors.Is(err, broker.ErrNoDestination) && !errors.Is(err, errNoQueue) {
		return err
	}
	source, _ := l.client.route(ctx, l.source) // without it, the topic grows when another queue needs that
	return l.client.ensureOnNode(ctx, l.queue.node, l.queue.topic, max(source.queuesOn(l.queue.node), l.queue.id+1, l.least), true)
}

// pull reads the queue once. A queue that the topic lacks is an empty one.
func (l *parkingLog) pull(ctx context.Context, from int64, count int) (pulled, error) {
	request := pull{group: l.group, from: from, count: count}
	got, err := l.client.pull(ctx, l.queue, request)
	if errors.Is(err, broker.ErrNoDestination) || errors.Is(err, errNoQueue) {
		restored, restoreErr := l.restore(ctx)
		if restoreErr != nil {
			return got, restoreErr
		}
		if restored {
			got, err = l.client.pull(ctx, l.queue, request)
		}
	}
	if err != nil && !errors.Is(err, errNoQueue) {
		return got, err
	}
	return got, l.end.Observe(got.span.To)
}

// restore creates the topic again if its queue has records, and reports whether it did. A slave that has become the
// master has all that was confirmed, but copies the list of topics only every few seconds.
func (l *parkingLog) restore(ctx context.Context) (bool, error) {
	end, err := l.client.offset(ctx, getMaxOffset, l.queue)
	if err != nil || end == 0 {
		return false, err
	}
	if err := l.provide(ctx); err != nil {
		// The cause is not wrapped, since the caller would take a denial to mean that nothing is parked.
		return false, fmt.Errorf("broker %s has parked messages, and has lost their topic's settings; run weir setup (%s)", l.queue.name, err.Error())
	}
	return true, nil
}

// Last implements broker.ParkingLog.
func (l *parkingLog) Last(ctx context.Context) (last *broker.ParkingRecord, err error) {
	err = l.call(ctx, func(ctx context.Context) error {
		end, err := l.client.offset(ctx, getMaxOffset, l.queue)
		if err != nil {
			return err
		}
		records, err := l.read(ctx, max(0, end-1))
		if len(records) > 0 {
			last = &records[len(records)-1]
		}
		return err
	})
	return last, err
}

// Read implements broker.ParkingLog.
func (l *parkingLog) Read(ctx context.Context, from int64) (records []broker.ParkingRecord, err error) {
	err = l.call(ctx, func(ctx context.Context) (err error) {
		records, err = l.read(ctx, max(0, from))
		return err
	})
	return records, err
}

// read pulls until it has some records, or has passed all that the broker has deleted.
func (l *parkingLog) read(ctx context.Context, from int64) (records []broker.ParkingRecord, _ error) {
	for {
		got, err := l.pull(ctx, from, parkedPullSize)
		if err != nil {
			return nil, err
		}
		for _, r := range got.records {
			records = append(records, broker.ParkingRecord{Position: r.offset, Data: r.body})
		}
		if len(records) > 0 || from >= got.span.To {
			return records, nil
		}
		// Only the start of the queue is followed, since an administrator's reset of the group would skip records.
		if got.span.From <= from && !pause.For(ctx, 50*dispatchWait) {
			return nil, fmt.Errorf("broker %s does not give the record at offset %d: %w", l.queue.name, from, ctx.Err())
		}
		from = max(from, got.span.From)
	}
}

// Append implements broker.ParkingLog.
func (l *parkingLog) Append(ctx context.Context, data []byte) (position int64, err error) {
	err = l.call(ctx, func(ctx context.Context) (err error) {
		if err := l.client.checkDurable(ctx, l.queue); err != nil {
			return missingIfNoQueue(err)
		}
		if position, err = l.client.send(ctx, l.queue, record{body: data}); err != nil {
			return missingIfNoQueue(err)
		}
		if err := l.awaitDispatch(ctx, position); err != nil {
			return err
		}
		return l.end.Appended(position)
	})
	return position, err
}

func missingIfNoQueue(err error) error {
	if errors.Is(err, errNoQueue) {
		return fmt.Errorf("%w: it has fewer queues than its source", broker.ErrNoDestination)
	}
	return err
}

// awaitDispatch waits until readers can see a record. The broker confirms one when it is in its commit log,
// and adds it to its queue a moment later.
func (l *parkingLog) awaitDispatch(ctx context.Context, position int64) error {
	for wait := dispatchWait; ; wait = min(2*wait, 50*dispatchWait) {
		if end, err := l.client.offset(ctx, getMaxOffset, l.queue); err != nil || end > position {
			return err
		}
		if !pause.For(ctx, wait) {
			return fmt.Errorf("broker %s has stored a record, and does not show it yet: %w", l.queue.name, ctx.Err())
		}
	}
}

// Trim implements broker.ParkingLog. RocketMQ deletes only by age.
func (*parkingLog) Trim(context.Context, int64) error { return errors.ErrUnsupported }

// Retention implements broker.ParkingLog.
func (l *parkingLog) Retention(ctx context.Context) time.Duration {
	return l.client.retentionOf(ctx, l.queue.node)
}

// A knownRetention is what a client has last read of a broker's retention.
type knownRetention struct {
	retention time.Duration
	read      time.Time
}

// retentionOf returns for how long a broker keeps a message. It assumes the default if the user may not read that.
func (c *client) retentionOf(ctx context.Context, n node) time.Duration {
	known := knownRetention{retention: defaultRetention}
	if entry, has := c.retentions.Load(n); has {
		known = entry.(knownRetention)
	}
	if time.Since(known.read) < retentionMaxAge {
		return known.retention
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	settings, err := c.settingsOf(ctx, n)
	if err == nil || errors.Is(err, broker.ErrDenied) {
		// Zero would say that records are kept for good, and the broker counts in whole hours.
		known = knownRetention{max(settings.retention(defaultRetention), leastRetention), time.Now()}
		c.retentions.Store(n, known)
	}
	return known.retention
}

// leastRetention stands for a fileReservedTime of zero.
const leastRetention = time.Minute
