package rocketmq

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/weir/weir/broker/internal/session"
	"github.com/weir/weir/broker/rocketmq/internal/remoting"
	"github.com/weir/weir/internal/base/pause"
)

const (
	batchBytes = 256 << 10

	// busyTries is how often a message is sent to a broker that says it is too busy to take it.
	busyTries = 50

	// rolledBack is the system flag of a message that the broker writes to its log, and puts in no queue.
	rolledBack = 3 << 2

	// noWait is the field that has the master answer at once. It still flushes and replicates the message.
	noWait = "WAIT" + endOfName + "false" + endOfValue
)

// errNotDurable is wrapped by the error for a message that the master has, and that readers see, but that is not
// yet as safe as the broker's settings demand.
var errNotDurable = errors.New("the master cannot make a message durable")

var whyNotDurable = map[int]string{
	codeFlushTimeout: "its disk did not flush in time",
	codeNoSlave:      "its slave is down or far behind",
	codeSlaveTimeout: "its slave did not confirm in time",
}

// sendAll sends records in batches, one at a time, which keeps their order. It returns how many of the first
// records are confirmed.
func (c *client) sendAll(ctx context.Context, q queue, records []record) (confirmed int, err error) {
	if err := c.checkDurable(ctx, q); err != nil {
		return 0, err
	}
	for confirmed < len(records) {
		rest := records[confirmed:]
		n, size := 0, 0
		// A batch has one timestamp.
		for n < len(rest) && rest[n].born.Equal(rest[0].born) {
			size += len(rest[n].body) + len(rest[n].fields) + 256
			if n > 0 && size > batchBytes {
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

// checkDurable finds out whether a message to q would be confirmed, by sending one that no reader gets. It does
// so only after one was not, since each attempt would leave another copy on a master that cannot make it durable.
func (c *client) checkDurable(ctx context.Context, q queue) error {
	if _, unconfirmed := c.unconfirmed.Load(q.node); !unconfirmed {
		return nil
	}
	_, err := c.send(ctx, q, record{system: rolledBack, body: []byte("weir's check of durability")})
	if err == nil {
		c.unconfirmed.Delete(q.node)
	}
	return err
}

// send sends records as one request, and again while the broker is busy. It returns the offset of the first,
// also beside errNotDurable.
func (c *client) send(ctx context.Context, q queue, records ...record) (offset int64, err error) {
	first := &records[0]
	// The protocol names the fields by letters: a is the producer group, b the topic, c and d the default topic
	// and its queues, e the queue, f the system flag, g the timestamp, h the flag, i the message's fields, j the
	// retries, m whether it is a batch, and n the broker. The broker would create a missing topic as a copy of
	// the default one, so that is the topic itself.
	req := remoting.Request{Code: sendMessage, Body: first.body, Fields: remoting.Fields{
		"a": "weir", "b": q.topic, "c": q.topic, "d": "1", "e": strconv.Itoa(q.id), "f": strconv.Itoa(int(first.system)), "g": bornAt(first),
		"h": strconv.Itoa(int(int32(first.flag))), "i": first.fields, "j": "0", "n": q.name,
	}}
	if len(records) > 1 || len(first.body) == 0 { // the broker fails on a request with no body
		req.Code = sendBatch
		req.Body = nil
		req.Fields["m"] = "true"
		req.Fields["i"] = "WAIT" + endOfName + "true" + endOfValue
		for i := range records {
			req.Body = appendToBatch(req.Body, &records[i])
		}
	}
	for try := 1; ; try++ {
		f, err := c.Call(ctx, q.address, req)
		switch code := remoting.CodeOf(err); {
		case err == nil:
			return f.Fields.Int("queueOffset"), nil
		case whyNotDurable[code] != "":
			c.unconfirmed.Store(q.node, true)
			return f.Fields.Int("queueOffset"), fmt.Errorf("broker %s: %w, since %s (code %d)", q.name, errNotDurable, whyNotDurable[code], code)
		case code != codeBusy || try == busyTries || !pause.For(ctx, session.MinWait):
			return 0, classify(err)
		}
	}
}
