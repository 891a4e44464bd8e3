package pulsar

import (
	"context"
	"slices"

	"github.com/apache/pulsar-client-go/pulsar"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/tail"
	"github.com/weir/weir/broker/ops"
)

// Peek implements ops.Peeker. It uses readers, whose cursors the broker does not keep.
func (b *Broker) Peek(ctx context.Context, name string, n int, each func([]broker.Message)) error {
	return prefix.OfTopic(name, b.peek(ctx, name, n, each))
}

// peek is Peek, with errors that do not name the topic yet.
func (b *Broker) peek(ctx context.Context, name string, n int, each func([]broker.Message)) error {
	t, err := b.find(ctx, name)
	if err != nil {
		return err
	}
	logs, err := getEachPartition[internalStats](ctx, b, t, "internalStats", "")
	if err != nil {
		return err
	}
	for i := range logs {
		spans := logs[i].spans()
		// An empty partition gets no reader, which would create one that does not exist yet.
		msgs, err := tail.Read(n, entriesIn(spans), func(back int64, add func(broker.Message)) error {
			return b.readEntries(ctx, t.part(i), lastEntries(spans, back), func(in pulsar.Message) { add(messageOf(name, int32(i), in)) })
		})
		if err != nil {
			return err
		}
		each(msgs)
	}
	return nil
}

func entriesIn(spans []ops.Span) (n int64) {
	for _, s := range spans {
		n += s.To - s.From
	}
	return n
}

// lastEntries returns the offsets of the last n entries of a log that has at least so many.
func lastEntries(spans []ops.Span, n int64) ops.Span {
	last := ops.Span{To: spans[len(spans)-1].To}
	for _, s := range slices.Backward(spans) {
		last.From = max(s.From, s.To-n)
		n -= s.To - last.From
		if n == 0 {
			break
		}
	}
	return last
}

// readEntries calls each for the messages in some entries of a partition. The last entry may have none for a reader,
// as when it ends a transaction, so a silence ends the reading too.
func (b *Broker) readEntries(ctx context.Context, part topic, entries ops.Span, each func(pulsar.Message)) error {
	client, err := b.producers.connect(b)
	if err != nil {
		return err
	}
	from := positionOf(entries.From)
	reader, err := await(ctx, func() (pulsar.Reader, error) {
		return client.CreateReader(pulsar.ReaderOptions{
			Topic: part.url(), StartMessageID: pulsar.NewMessageID(from.Ledger, from.Entry-1, -1, 0), ReceiverQueueSize: 100,
		})
	})
	if err != nil {
		return err
	}
	defer runWithin(closeTimeout, reader.Close)
	for {
		waiting, cancel := context.WithTimeout(ctx, lastLetterWait)
		in, err := reader.Next(waiting)
		silent := waiting.Err() != nil
		cancel()
		if err != nil && silent {
			return ctx.Err()
		}
		if err != nil {
			return classify(err)
		}
		each(in)
		if id := in.ID(); offsetOf(id)+1 >= entries.To && id.BatchIdx()+1 >= id.BatchSize() {
			return nil
		}
	}
}
