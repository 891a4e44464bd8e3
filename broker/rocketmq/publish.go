package rocketmq

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"

	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/rocketmq/internal/remoting"
	"github.com/weir/weir/internal/pause"
	"github.com/weir/weir/internal/spell"
)

const (
	batchBytes = 256 << 10

	// busyTries is how often a message is sent to a broker that says it is too busy to take it.
	busyTries = 50
)

// Publish implements broker.Broker. A key goes to the queue that Java's SelectMessageQueueByHash picks.
func (b *Broker) Publish(ctx context.Context, topic string, msgs []broker.Message) error {
	r, err := b.tools.route(ctx, topic)
	if err != nil {
		return ofTopic(topic, err)
	} else if len(r.writable) == 0 {
		return ofTopic(topic, fmt.Errorf("%w: it has no queue that may be written to", broker.ErrDenied))
	}
	byQueue, keyless := map[queue][]record{}, r.writable[rand.IntN(len(r.writable))]
	for i := range msgs {
		m, q := &msgs[i], keyless
		if len(m.Key) > 0 {
			q = queueOf(m.Key, r.writable)
		}
		one, err := recordOf(m, m.Key, m.Time)
		if err != nil {
			return ofTopic(topic, err)
		}
		byQueue[q] = append(byQueue[q], one)
	}
	var sending errgroup.Group
	sending.SetLimit(8)
	for q, records := range byQueue {
		sending.Go(func() error {
			_, err := b.tools.sendAll(ctx, q, records)
			return err
		})
	}
	return ofTopic(topic, sending.Wait())
}

// sendAll has one batch under way at a time, which keeps their order. It returns how many of the first records are confirmed.
func (c *client) sendAll(ctx context.Context, q queue, records []record) (confirmed int, err error) {
	for confirmed < len(records) {
		rest := records[confirmed:]
		n, size := 0, 0
		// A batch has one timestamp.
		for n < len(rest) && rest[n].born.Equal(rest[0].born) {
			if size += len(rest[n].body) + len(rest[n].fields) + 256; n > 0 && size > batchBytes {
				break
			}
			n++
		}
		if _, err := c.send(ctx, q, rest[:n]...); err != nil {
			return confirmed, err
		}
		confirmed += n
	}
	return confirmed, nil
}

// send returns the offset of the first record. An answer that it is not flushed, or not on a replica, is an error.
func (c *client) send(ctx context.Context, q queue, records ...record) (offset int64, err error) {
	first := &records[0]
	// The default topic is what the broker would copy to create a missing one.
	req := remoting.Request{Code: sendMessage, Body: first.body, Fields: remoting.Fields{
		"a": "weir", "b": q.topic, "c": q.topic, "d": "1", "e": strconv.Itoa(q.id), "f": "0", "g": bornAt(first),
		"h": strconv.Itoa(int(int32(first.flag))), "i": first.fields, "j": "0", "n": q.name,
	}}
	if len(records) > 1 || len(first.body) == 0 { // the broker fails on a request with no body
		req.Code, req.Body, req.Fields["m"], req.Fields["i"] = sendBatch, nil, "true", "WAIT"+endOfName+"true"+endOfValue
		for i := range records {
			req.Body = appendToBatch(req.Body, &records[i])
		}
	}
	for try := 1; ; try++ {
		f, err := c.Call(ctx, q.address, req)
		if err == nil {
			return f.Fields.Int("queueOffset"), nil
		} else if remoting.CodeOf(err) != codeBusy || try == busyTries || !pause.For(ctx, spell.MinWait) {
			return 0, classify(err)
		}
	}
}
