package activemq

import (
	"context"
	"errors"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/weir/weir/broker"
)

// On Artemis a message is sent to an address, which hands it to its queues and confirms it even if it has none. A queue's
// address may have another name, or other queues. So weir names both, as ADDRESS::QUEUE, and reaches that queue alone.

// A queue is believed to stay where it was for a while, since management requests go one at a time, and dead letters many at once.
const (
	addressTTL        = 2 * time.Second
	guessedAddressTTL = time.Minute
)

// A cachedAddress is where a queue was, and until when that is believed.
type cachedAddress struct {
	address
	until time.Time
}

// addressOf returns what a link has to name to reach a queue. Without management the state is zero, and that
// is the queue's bare name.
func (s *queueState) addressOf(queue string) address {
	switch {
	case s.flags == nil:
		return queueAt(queue)
	case s.flags.Routing == "MULTICAST":
		return topicAt(s.flags.Address + "::" + queue)
	default:
		return queueAt(s.flags.Address + "::" + queue)
	}
}

// locate returns where to send to a queue. It returns broker.ErrNoDestination for one that is known not to exist.
func (b *Broker) locate(ctx context.Context, queue string) (address, error) {
	if last, ok := b.addresses.Load(queue); ok && time.Now().Before(last.(cachedAddress).until) {
		return last.(cachedAddress).address, nil
	}
	state, err := b.queueStats(ctx, queue)
	to := state.addressOf(queue)
	lasts := addressTTL
	if lacksManagement(err) {
		lasts = guessedAddressTTL
		err = b.publishing.use(ctx, func(c *connection) (err error) {
			to, err = c.guessAddress(ctx, queue)
			return err
		})
	}
	if err == nil {
		b.addresses.Store(queue, cachedAddress{to, time.Now().Add(lasts)})
	}
	return to, err
}

var errOtherAddress = errors.New("its address has another name, which weir may not ask for, so a message would be lost; " +
	"grant this user manage, send and temporary queues on " + managementAddress)

// guessAddress takes the address to have the queue's name. Artemis confirms a message to any address, but checks
// a browser's, and does that before it checks the permission to browse.
func (c *connection) guessAddress(ctx context.Context, queue string) (address, error) {
	if c.classic {
		return queueAt(queue), nil
	}
	attach := func(a address) error {
		r, err := c.receiver(ctx, a, amqp.ReceiverOptions{SourceDistributionMode: amqp.SourceDistributionModeCopy, Credit: manualCredit})
		if err != nil {
			return classify(err)
		}
		return detach(r)
	}
	anycast := queueAt(queue + "::" + queue)
	multicast := topicAt(queue + "::" + queue)
	err := attach(anycast)
	_, wrongAddress := errors.AsType[wrongAddressError](err)
	switch {
	case wrongAddress:
		return address{}, errOtherAddress
	case errors.Is(err, broker.ErrDenied):
		return anycast, nil
	case err != nil:
		return address{}, err
	}
	// The first link passes for a multicast queue too, which would then get no message.
	err = attach(multicast)
	if _, refused := errors.AsType[*amqp.Error](err); refused {
		return anycast, nil
	}
	return multicast, err
}
