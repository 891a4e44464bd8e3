package activemq

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/base/pause"
)

// By default Classic's AMQP connector stores a message as its encoded bytes. A consumer that speaks AMQP gets it back
// as it was sent, but one on OpenWire or STOMP gets those bytes in place of a text or a map. No client can ask for anything else.
const transformerFix = "set transport.transformer=jms on the broker's AMQP connector"

var errWouldBeBytes = errors.New("another program consumes the queue, and over OpenWire or STOMP it would get a replayed text or map as bytes; stop it first, or " + transformerFix)

// mapsToJMS reports whether Classic converts AMQP messages to JMS. It sends a text through a temporary queue:
// only that conversion adds the kind of destination on the way.
func (c *connection) mapsToJMS(ctx context.Context) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	r, err := c.session.NewReceiver(ctx, "", &amqp.ReceiverOptions{DynamicAddress: true, SourceCapabilities: []string{"temporary-queue"}})
	if err != nil {
		return false, err
	}
	defer func() { _ = detach(r) }() // the queue goes with the connection at the latest
	s, err := c.session.NewSender(ctx, r.Address(), nil)
	if err != nil {
		return false, err
	}
	defer func() { _ = detach(s) }()
	if _, err := send(ctx, s, &amqp.Message{Value: "weir"}); err != nil {
		return false, err
	}
	m, err := r.Receive(ctx, nil)
	if err != nil {
		return false, err
	}
	return m.Annotations[destinationAnnotation] != nil, r.AcceptMessage(ctx, m)
}

// checkTypesSurvive returns errWouldBeBytes if a replay is seen to put messages at risk of being misread.
func (l *deadLetterLock) checkTypesSurvive(ctx context.Context, queue string) error {
	if !l.conn.classic {
		return nil
	}
	// The listing fails whenever any subscriber of the broker leaves meanwhile, so it is tried several times.
	const tries = 20
	ids, err := l.broker.clientIDs(ctx, queue) // without the plugin none is seen
	for i := 1; i < tries && errors.Is(err, errUnlisted) && pause.For(ctx, 25*time.Millisecond); i++ {
		ids, err = l.broker.clientIDs(ctx, queue)
	}
	if !slices.ContainsFunc(ids, func(id string) bool { return !strings.HasPrefix(id, "weir") }) {
		return nil
	}
	if maps, err := l.conn.mapsToJMS(ctx); err != nil || maps {
		return err
	}
	return errWouldBeBytes
}

// transformer checks that Classic converts what weir sends for consumers on other protocols.
func (d *diagnosis) transformer(ctx context.Context) {
	if maps, err := d.conn.mapsToJMS(ctx); err == nil && !maps {
		d.Add(ops.CheckSettings, ops.Warning, "a consumer on OpenWire or STOMP gets what weir publishes, replays or dead-letters as bytes, and not as a text or a map", transformerFix)
	}
}
