package activemq

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/Azure/go-amqp"
)

// An address is a queue, or a topic, which gives each message to all who listen at the time.
type address struct{ kind, name string }

func queueAt(name string) address { return address{"queue", name} }
func topicAt(name string) address { return address{"topic", name} }

// addressText spells an address for a link. Classic needs a prefix, and Artemis goes by the link's capability.
func (c *connection) addressText(a address) string {
	if c.classic {
		return a.kind + "://" + a.name
	}
	return a.name
}

// sender opens a link to an address. Like receiver, it creates what is missing, if the broker's settings
// allow.
func (c *connection) sender(ctx context.Context, a address) (*amqp.Sender, error) {
	return c.session.NewSender(ctx, c.addressText(a), &amqp.SenderOptions{TargetCapabilities: []string{a.kind}})
}

func (c *connection) receiver(ctx context.Context, a address, opts amqp.ReceiverOptions) (*amqp.Receiver, error) {
	opts.SourceCapabilities = []string{a.kind}
	return c.session.NewReceiver(ctx, c.addressText(a), &opts)
}

const manualCredit = -1

// A closable is a link or a session.
type closable interface{ Close(context.Context) error }

// detach closes a link. It returns nil once the broker has dealt with all that went over it.
func detach(link closable) error {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	return link.Close(ctx)
}

// receiveWithin returns the next message, or nil if none comes within wait.
func receiveWithin(ctx context.Context, r *amqp.Receiver, wait time.Duration) (*amqp.Message, error) {
	if m := r.Prefetched(); m != nil {
		return m, nil
	}
	waiting, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	m, err := r.Receive(waiting, nil)
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, ctx.Err()
	}
	return m, err
}

// quietTime is how long a link is silent, after a round trip, before its reader believes that it has all.
// The client cannot ask for the end of a queue.
const quietTime = 150 * time.Millisecond

// receiveIfAny is receiveWithin for a reader that must not take a slow broker for an empty queue.
func (c *connection) receiveIfAny(ctx context.Context, r *amqp.Receiver, wait time.Duration) (*amqp.Message, error) {
	m, err := receiveWithin(ctx, r, wait/2)
	if m == nil && err == nil {
		err = c.roundTrip(ctx)
		if err == nil {
			return receiveWithin(ctx, r, wait/2)
		}
	}
	return m, err
}

// A window is a receiver that is given credit only when it has used up the last, since Classic miscounts any other.
type window struct {
	receiver *amqp.Receiver
	credit   int // that the broker has not used
}

// next returns the next message, or nil if none comes within wait. If it has to ask for more, it asks for size.
func (w *window) next(ctx context.Context, c *connection, size int, wait time.Duration) (*amqp.Message, error) {
	if w.credit == 0 {
		if err := w.receiver.IssueCredit(uint32(size)); err != nil {
			return nil, err
		}
		w.credit = size
	}
	m, err := c.receiveIfAny(ctx, w.receiver, wait)
	if m != nil {
		w.credit--
	}
	return m, err
}

// browseLimit is the most messages that Classic shows to a browser by default.
const browseLimit = 400

// browse returns the first messages of a queue, and leaves them there. It waits for as many as it expects for longer.
func (c *connection) browse(ctx context.Context, queue string, expected int64) ([]*amqp.Message, error) {
	return c.browseFirst(ctx, queueAt(queue), browseLimit, expected)
}

// browseFirst is browse for at most limit messages.
func (c *connection) browseFirst(ctx context.Context, queue address, limit int, expected int64) (msgs []*amqp.Message, err error) {
	r, err := c.receiver(ctx, queue, amqp.ReceiverOptions{SourceDistributionMode: amqp.SourceDistributionModeCopy, Credit: int32(limit)})
	if err != nil {
		return nil, err
	}
	defer func() { err = cmp.Or(err, detach(r)) }()
	for len(msgs) < limit {
		wait := quietTime
		if int64(len(msgs)) < expected {
			wait *= 10
		}
		m, err := c.receiveIfAny(ctx, r, wait)
		if m == nil {
			return msgs, err
		}
		msgs = append(msgs, m)
	}
	return msgs, nil
}
