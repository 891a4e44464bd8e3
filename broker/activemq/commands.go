package activemq

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/commandlog"
)

// Commands stay in a queue, which readers browse: at the start, when a nudge comes over the summaries' topic, and
// now and then. A record repeats all the commands that its sender has read, so the sender can drop the old ones.
const (
	rereadInterval = 30 * time.Second
	keptRecords    = 8
	recordField    = "weirRecord"
)

// A record is a message of the commands' queue. A snapshot has all commands of those before it.
type record struct {
	id         string
	isSnapshot bool
}

// readCommands browses the commands' queue, passes each command that log lacks to each, and returns the
// records.
func (c *control) readCommands(ctx context.Context, conn *connection, log *commandlog.Log, each func(broker.Note)) (records []record, err error) {
	queue := c.broker.helperName(c.group, broker.RoleCommands)
	state, err := c.broker.queueStats(ctx, queue)
	if errors.Is(err, broker.ErrNoDestination) {
		return nil, c.broker.Ensure(ctx, broker.Destination{Name: queue})
	}
	if err == nil && state.messages == 0 {
		return nil, nil
	}
	msgs, err := conn.browse(ctx, queue, state.messages)
	for _, m := range msgs {
		id, _ := m.ApplicationProperties[recordField].(string)
		body, _ := bodyOf(m)
		fresh, isSnapshot := log.Read(id, body)
		for _, n := range fresh {
			each(n)
		}
		records = append(records, record{id, isSnapshot})
	}
	return records, err
}

// followCommands reads the commands again at each nudge, and at each rereadInterval.
func (c *control) followCommands(ctx context.Context, conn *connection, r broker.Reader) error {
	nudges, err := c.listen(ctx, conn, broker.Summaries, nudgeKind)
	if err != nil {
		return err
	}
	defer leave(nudges)
	var log commandlog.Log
	for first := true; ; first = false {
		if _, err := c.readCommands(ctx, conn, &log, r.Note); err != nil {
			return err
		} else if first {
			r.Current()
		}
		m, err := receiveWithin(ctx, nudges, rereadInterval)
		for ; m != nil && err == nil; m = nudges.Prefetched() {
			err = nudges.AcceptMessage(ctx, m)
		}
		if err != nil {
			return err
		}
	}
}

// postCommand stores a snapshot with the new command, nudges the readers, and drops old records.
func (c *control) postCommand(ctx context.Context, conn *connection, body []byte) error {
	var log commandlog.Log
	records, err := c.readCommands(ctx, conn, &log, func(broker.Note) {})
	if err != nil {
		return err
	}
	queue := queueAt(c.broker.helperName(c.group, broker.RoleCommands))
	err = c.send(ctx, conn, queue, &amqp.Message{
		Header: &amqp.MessageHeader{Durable: true, Priority: defaultPriority}, Data: [][]byte{log.Record(body)},
		ApplicationProperties: map[string]any{recordField: rand.Text()},
	})
	if err != nil {
		return err
	}
	// Readers that miss the nudge read it later, and the next sender drops what this one leaves.
	_ = c.send(ctx, conn, c.topic(broker.Summaries), &amqp.Message{Data: [][]byte{nil}, ApplicationProperties: map[string]any{kindField: nudgeKind}})
	if len(records) > keptRecords {
		_ = dropSuperseded(ctx, conn, queue, records)
	}
	return nil
}

// dropSuperseded takes the records before the last snapshot off the front of the queue.
func dropSuperseded(ctx context.Context, conn *connection, queue address, records []record) error {
	lastSnapshot := 0
	for i := range records {
		if records[i].isSnapshot {
			lastSnapshot = i
		}
	}
	superseded := records[:lastSnapshot]
	r, err := conn.receiver(ctx, queue, amqp.ReceiverOptions{Credit: manualCredit})
	if err != nil {
		return err
	}
	defer leave(r)
	for range superseded {
		if err := r.IssueCredit(1); err != nil {
			return err
		}
		// The record is known to exist, so it gets far longer than a reader waits for one that may not.
		m, err := conn.receiveIfAny(ctx, r, 10*quietTime)
		if m == nil {
			return err // nil if the queue is empty
		}
		id, _ := m.ApplicationProperties[recordField].(string)
		if !slices.ContainsFunc(superseded, func(one record) bool { return one.id == id }) {
			return nil // another sender has dropped them already, so this record stays
		}
		if err := r.AcceptMessage(ctx, m); err != nil {
			return err
		}
	}
	return nil
}
