package pulsar

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
)

const (
	// logTimeout bounds each call on a parking log.
	logTimeout = 30 * time.Second

	// maxFetches is how many entries, or logs, are asked for at once. maxRead is the most entries that one Read returns.
	maxFetches = 8
	maxRead    = 256
)

var errReplaced = fmt.Errorf("it has been deleted and made again, or has lost its subscription %s: %w", feedSubscription, broker.ErrNoDestination)

// A parkingLog implements broker.ParkingLog on a topic of one shard's own, since a member that is no administrator cannot
// create a partitioned one. A record is an entry, and its position is the entry's offset.
//
// It reads through the admin API, which creates no topic and leaves nothing to close.
type parkingLog struct {
	broker *Broker
	name   string
	client *client // nil for a tool, which has the Broker's

	// mu is held during each call. A call on a lost claim may still be ending when the driver releases the log.
	mu       sync.Mutex
	topic    *topic // nil until it has been found
	producer *oneConnection
	appended int64 // the offset after this value's last record, or zero once that may be gone
}

// A oneConnection is a producer that never reconnects, since that would create a topic that has been deleted.
type oneConnection struct {
	pulsar.Producer
	broken chan struct{}
}

func (l *parkingLog) Name() string { return l.name }

// call runs fn with a deadline, once the log's topic is known to exist.
func (l *parkingLog) call(ctx context.Context, fn func(context.Context) error) (err error) {
	ctx, cancel := context.WithTimeout(ctx, logTimeout)
	defer cancel()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.topic == nil {
		var t topic
		t, err = l.broker.find(ctx, l.name)
		l.topic = new(t.part(0)) // a namespace may give every topic partitions
	}
	if err == nil {
		err = fn(ctx)
	}
	if err != nil {
		l.topic = nil
	}
	if errors.Is(err, broker.ErrNoDestination) {
		l.appended = 0 // The caller has been told.
	}
	return prefix.OfTopic(l.name, err)
}

// stats asks the broker that owns the topic, which knows of every entry that has been confirmed.
func (l *parkingLog) stats(ctx context.Context) (internalStats, error) {
	return get[internalStats](ctx, l.broker, l.topic.path("/internalStats"))
}

// fetch returns the record at an offset. It returns nil for a marker that the broker has written for its own use.
func (l *parkingLog) fetch(ctx context.Context, offset int64) (*broker.ParkingRecord, error) {
	entry, err := l.broker.entryAt(ctx, *l.topic, positionOf(offset))
	if errors.Is(err, broker.ErrNoDestination) { // The log may well exist, so the caller must not take it for empty.
		return nil, fmt.Errorf("the entry at offset %d has just been deleted", offset)
	}
	if err != nil || entry.header.Get("X-Pulsar-marker-type") != "" {
		return nil, err
	}
	return &broker.ParkingRecord{Position: offset, Data: entry.body}, nil
}

func (l *parkingLog) Last(ctx context.Context) (last *broker.ParkingRecord, err error) {
	err = l.call(ctx, func(ctx context.Context) error {
		log, err := l.stats(ctx)
		for _, span := range slices.Backward(log.spans()) {
			for offset := span.To - 1; offset >= span.From && last == nil && err == nil; offset-- {
				last, err = l.fetch(ctx, offset)
			}
		}
		return err
	})
	return last, err
}

func (l *parkingLog) Read(ctx context.Context, from int64) (records []broker.ParkingRecord, err error) {
	err = l.call(ctx, func(ctx context.Context) error {
		log, err := l.stats(ctx)
		if err != nil {
			return err
		}
		spans := log.spans()
		// The sizes are not known beforehand, so it asks for more at once only while the records are small.
		size := 0
		for count := 1; size < broker.MaxParkingRecord && len(records) < maxRead; count = min(2*count, maxFetches) {
			offsets := offsetsFrom(spans, from, count)
			if len(offsets) == 0 {
				break
			}
			more, err := l.fetchAll(ctx, offsets)
			if err != nil {
				return err
			}
			for _, r := range more {
				size += len(r.Data)
			}
			records = append(records, more...)
			from = offsets[len(offsets)-1] + 1
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return records, nil
}

// offsetsFrom returns the first offsets that have an entry, from one on, and at most count.
func offsetsFrom(spans []ops.Span, from int64, count int) (offsets []int64) {
	for _, span := range spans {
		for offset := max(from, span.From); offset < span.To && len(offsets) < count; offset++ {
			offsets = append(offsets, offset)
		}
	}
	return offsets
}

// fetchAll fetches records at once, and returns them in order.
func (l *parkingLog) fetchAll(ctx context.Context, offsets []int64) (records []broker.ParkingRecord, err error) {
	fetched := make([]*broker.ParkingRecord, len(offsets))
	var fetching errgroup.Group
	for i, offset := range offsets {
		fetching.Go(func() (err error) {
			fetched[i], err = l.fetch(ctx, offset)
			return err
		})
	}
	err = fetching.Wait()
	for _, r := range fetched {
		if r != nil {
			records = append(records, *r)
		}
	}
	return records, err
}

func (l *parkingLog) Prepare(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, logTimeout)
	defer cancel()
	if _, err := l.broker.ensure(ctx, l.name, 0, feedSubscription); err != nil {
		return prefix.OfTopic(l.name, err)
	}
	return l.call(ctx, func(ctx context.Context) error {
		// A caller that prepares the log goes on to see what it has.
		l.appended = 0
		return l.connect(ctx)
	})
}

// connect opens a producer, unless the log has one that is still connected.
func (l *parkingLog) connect(ctx context.Context) (err error) {
	if l.producer != nil {
		select {
		case <-l.producer.broken:
			l.close()
		default:
			return nil
		}
	}
	client := l.client
	if client == nil {
		if client, err = l.broker.producers.connect(l.broker); err != nil {
			return err
		}
	}
	// A producer creates a topic that is missing, so the check comes before it as well as after.
	if err := l.checkSame(ctx); err != nil {
		return err
	}
	p := &oneConnection{broken: make(chan struct{})}
	opts := pulsar.ProducerOptions{
		Topic: l.topic.url(), DisableBatching: true, SendTimeout: logTimeout, MaxReconnectToBroker: new(uint(0)), BackOffPolicyFunc: onBreak(p.broken),
	}
	if p.Producer, err = await(ctx, func() (pulsar.Producer, error) { return client.CreateProducer(opts) }); err != nil {
		return err
	}
	l.producer = p
	if err = l.checkSame(ctx); err != nil {
		l.close()
	}
	return err
}

// checkSame fails unless the topic has the subscription that keeps its records, and the last one that this value has appended.
func (l *parkingLog) checkSame(ctx context.Context) error {
	log, err := l.stats(ctx)
	if err != nil {
		return err
	}
	_, keeps := log.Cursors[url.QueryEscape(feedSubscription)]
	last := l.appended - 1
	if !keeps || last >= 0 && firstFrom(log.spans(), last, -1) != last {
		return errReplaced
	}
	return nil
}

func (l *parkingLog) Append(ctx context.Context, data []byte) (position int64, err error) {
	err = l.call(ctx, func(ctx context.Context) error {
		if err := l.connect(ctx); err != nil {
			return err
		}
		if position, err = l.producer.send(ctx, data); err != nil {
			l.close()
			return err
		}
		l.appended = position + 1
		return nil
	})
	return position, err
}

// send stores a record, and returns its offset. The record stays in this cluster, since its offsets mean nothing in another.
func (p *oneConnection) send(ctx context.Context, data []byte) (offset int64, err error) {
	type result struct {
		id  pulsar.MessageID
		err error
	}
	done := make(chan result, 1)
	p.SendAsync(ctx, &pulsar.ProducerMessage{Payload: data, DisableReplication: true}, func(id pulsar.MessageID, _ *pulsar.ProducerMessage, err error) {
		done <- result{id, err}
	})
	select {
	case r := <-done:
		if r.err != nil {
			return 0, classify(r.err)
		}
		return offsetOf(r.id), nil
	case <-p.broken:
		return 0, errDisconnected
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

// close closes the producer, if there is one. A later Append opens another.
func (l *parkingLog) close() {
	if l.producer != nil {
		runWithin(closeTimeout/8, l.producer.Close)
		l.producer = nil
	}
}

// release frees the log of a claim that has ended. It does not wait for a call that is still under way.
func (l *parkingLog) release() {
	runWithin(closeTimeout/4, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.close()
	})
}

// Trim moves the subscription on, which acknowledges all before. The broker then deletes whole ledgers, in its own time.
func (l *parkingLog) Trim(ctx context.Context, before int64) error {
	return l.call(ctx, func(ctx context.Context) error {
		log, err := l.stats(ctx)
		if err != nil {
			return err
		}
		// The broker would move an offset that has no entry to a place of its own choosing.
		kept := log.describe(feedSubscription)
		before = firstFrom(log.spans(), before, kept.End)
		if before <= kept.Position {
			return nil
		}
		if before >= l.appended {
			l.appended = 0
		}
		return send(ctx, l.broker, http.MethodPost, l.topic.subscription(feedSubscription, "/resetcursor"), positionOf(before))
	})
}

// Retention is the topic's message TTL. Only an administrator may read that, and for others weir doctor finds it.
func (l *parkingLog) Retention(ctx context.Context) time.Duration {
	ttl, _ := l.broker.messageTTL(ctx, l.broker.resolve(l.name))
	return ttl
}
