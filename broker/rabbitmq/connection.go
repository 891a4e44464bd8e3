package rabbitmq

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/brokerurl"
)

// closeTimeout bounds a polite close. Under a memory alarm the broker does not
// read, and would never answer.
const closeTimeout = 2 * time.Second

// A connection can be cut, which is the only way to interrupt the client's calls.
type connection struct {
	*amqp.Connection
	socket net.Conn
}

func (c *connection) cut() { _ = c.socket.Close() }

func (c *connection) close() { c.closeWithin(closeTimeout) }

func (c *connection) closeWithin(limit time.Duration) {
	timer := time.AfterFunc(limit, c.cut)
	defer timer.Stop()
	_ = c.Close() // the broker cleans up after a cut as well
	c.cut()
}

// dial connects to the first host that answers. The broker gives up on the connection
// after two to three heartbeats of silence.
func (b *Broker) dial(ctx context.Context, name string, heartbeat time.Duration) (*connection, error) {
	var errs []error
	for _, address := range b.hosts {
		conn, err := b.dialHost(ctx, address, name, heartbeat)
		if err == nil {
			return conn, nil
		}
		errs = append(errs, err)
	}
	return nil, errors.Join(errs...)
}

func (b *Broker) dialHost(ctx context.Context, address, name string, heartbeat time.Duration) (*connection, error) {
	ctx, cancel := context.WithTimeout(ctx, brokerurl.DialTimeout)
	defer cancel()
	config, err := b.configOf(name, heartbeat)
	if err != nil {
		return nil, err
	}
	socket, err := brokerurl.Dial(ctx, b.dialer, address, b.tls)
	if err != nil {
		return nil, fmt.Errorf("cannot reach the broker: %w", err)
	}
	conn := &connection{socket: socket}
	if secure, ok := socket.(*tls.Conn); ok {
		conn.socket = secure.NetConn() // closing TLS could wait for the broker
	}
	defer context.AfterFunc(ctx, conn.cut)()

	filter := newHeaderFilter(socket)
	conn.Connection, err = amqp.Open(filter, config)
	if err != nil {
		conn.cut()
		if hasCode(err, amqp.FrameError) {
			return nil, fmt.Errorf("%s did not answer in AMQP; check the port, and whether it needs amqps://, or activemq:// for ActiveMQ (%w)", address, err)
		}
		return nil, fmt.Errorf("logging in at %s: %w", address, err)
	}
	filter.frameSize.Store(int64(conn.Config.FrameSize))
	return conn, nil
}

// configOf is for one login, after which the client wipes the password.
func (b *Broker) configOf(name string, heartbeat time.Duration) (amqp.Config, error) {
	config := amqp.Config{SASL: []amqp.Authentication{&amqp.ExternalAuth{}}, Vhost: b.vhost, Locale: "en_US", Properties: amqp.NewConnectionProperties()}
	config.Properties.SetClientConnectionName(name)
	if b.password != nil {
		password, err := b.password()
		if err != nil {
			return config, err
		}
		config.SASL[0] = &amqp.PlainAuth{Username: b.user, Password: password}
	}
	if b.configure != nil {
		b.configure(&config)
	}
	// With the client's own recovery, an acknowledgement could settle another message.
	config.Heartbeat, config.FrameSize, config.Recovery = heartbeat, maxFrame, nil
	return config, nil
}

// onChannel runs fn on a channel of its own, since a refusal closes the channel.
func (c *connection) onChannel(fn func(*amqp.Channel) error) error {
	ch, err := c.Channel()
	if err != nil {
		return err
	}
	defer func() { _ = ch.Close() }()
	return fn(ch)
}

// inspect returns a queue's counts, without creating it.
func inspect(ch *amqp.Channel, queue string) (amqp.Queue, error) {
	return ch.QueueDeclarePassive(queue, false, false, false, false, nil)
}

func (c *connection) exists(queue string) (bool, error) {
	err := c.onChannel(func(ch *amqp.Channel) error {
		_, err := inspect(ch, queue)
		return err
	})
	if hasCode(err, amqp.NotFound) {
		return false, nil
	}
	return err == nil, err
}

func hasCode(err error, code int) bool {
	refusal, ok := errors.AsType[*amqp.Error](err)
	return ok && refusal.Code == code
}

// misconfigured adds the fix to an error of dial that only other settings can
// cure, and returns nil for any other.
func misconfigured(err error) error {
	switch {
	case errors.Is(err, amqp.ErrSASL):
		return fmt.Errorf("%w; check the URL's auth_mechanism", err)
	case errors.Is(err, amqp.ErrCredentials):
		return fmt.Errorf("%w; check the user and password in the URL", err)
	case errors.Is(err, amqp.ErrVhost), hasCode(err, amqp.NotAllowed):
		return fmt.Errorf("%w; check the virtual host in the URL, and the user's permissions on it", err)
	}
	return brokerurl.ExplainTLS(err)
}

// classify gives an error of a channel the meaning that it has on every broker.
func classify(err error) error {
	switch {
	case errors.Is(err, broker.ErrDenied):
	case hasCode(err, amqp.NotFound):
		return missingError{err}
	case hasCode(err, amqp.AccessRefused) && misconfigured(err) == nil:
		return fmt.Errorf("%w: %w", broker.ErrDenied, err)
	}
	return err
}

// A missingError is the broker's own words for broker.ErrNoDestination.
type missingError struct{ error }

func (missingError) Is(target error) bool { return target == broker.ErrNoDestination }

func named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("rabbitmq: %w", err)
}
