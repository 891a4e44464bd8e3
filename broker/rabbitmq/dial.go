package rabbitmq

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/internal/base/brokerurl"
)

// dialStagger is how long a host has to itself before the next is tried too. A frozen node accepts a connection, and never answers.
const dialStagger = 500 * time.Millisecond

// dial connects to the first host that answers, beginning with the one that answered last. The broker
// gives up on the connection after two to three heartbeats of silence.
func (b *Broker) dial(ctx context.Context, name string, heartbeat time.Duration) (*connection, error) {
	conn, err := b.dialFrom(ctx, int(b.lastHost.Load()), name, heartbeat)
	if err == nil {
		b.lastHost.Store(int32(conn.host))
	}
	return conn, err
}

// dialFrom is dial that begins with the host of an index.
func (b *Broker) dialFrom(ctx context.Context, first int, name string, heartbeat time.Duration) (*connection, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type result struct {
		host int
		conn *connection
		err  error
	}
	results := make(chan result, len(b.hosts))
	var winner *connection
	var errs []error
	for started, ended := 0, 0; ended < started || winner == nil && started < len(b.hosts); {
		var next <-chan time.Time
		if winner == nil && started < len(b.hosts) {
			host := (first + started) % len(b.hosts)
			started++
			go func() {
				conn, err := b.dialHost(ctx, b.hosts[host], name, heartbeat)
				results <- result{host, conn, err}
			}()
			next = time.After(dialStagger)
		}
		select {
		case <-next:
		case r := <-results:
			ended++
			switch {
			case r.err != nil:
				errs = append(errs, r.err)
			case winner != nil:
				r.conn.closeWithin(closeTimeout / 8)
			default:
				winner = r.conn
				winner.host = r.host
				cancel()
			}
		}
	}
	if winner == nil {
		return nil, errors.Join(errs...)
	}
	return winner, nil
}

// dialHost connects to one host, and logs in.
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
	conn := &connection{socket: socket, filter: newHeaderFilter(socket), timeout: callTimeout}
	if secure, ok := socket.(*tls.Conn); ok {
		conn.socket = secure.NetConn() // closing TLS could wait for the broker
	}
	stopCutting := context.AfterFunc(ctx, conn.cut)
	conn.Connection, err = amqp.Open(conn.filter, config)
	if !stopCutting() {
		err = ctx.Err()
	}
	if err != nil {
		conn.cut()
		if hasCode(err, amqp.FrameError) {
			return nil, fmt.Errorf("%s did not answer in AMQP; check the port, and whether it needs amqps://, or activemq:// for ActiveMQ (%w)", address, err)
		}
		return nil, fmt.Errorf("logging in at %s: %w", address, err)
	}
	conn.filter.frameSize.Store(int64(conn.Config.FrameSize))
	go conn.watchAlarms(conn.NotifyBlocked(make(chan amqp.Blocking, 1)))
	return conn, nil
}

// configOf returns the client's settings for one login. They cannot be used again, since the client wipes the password.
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
	config.Heartbeat = heartbeat
	config.FrameSize = maxFrame
	// With the client's own recovery, an acknowledgement could settle another message.
	config.Recovery = nil
	return config, nil
}

// misconfigured adds the fix to an error of dial that only other settings can
// cure, and returns nil for any other.
func misconfigured(err error) error {
	switch {
	case isAtLimit(err):
		return nil
	case errors.Is(err, amqp.ErrSASL):
		return fmt.Errorf("%w; check the URL's auth_mechanism", err)
	case errors.Is(err, amqp.ErrCredentials):
		return fmt.Errorf("%w; check the user and password in the URL", err)
	case errors.Is(err, amqp.ErrVhost), hasCode(err, amqp.NotAllowed):
		return fmt.Errorf("%w; check the virtual host in the URL, and the user's permissions on it", err)
	}
	return brokerurl.ExplainTLS(err)
}

// isAtLimit reports whether the broker has too many connections. It gives that the code of a missing permission, so only its words tell.
func isAtLimit(err error) bool {
	return hasCode(err, amqp.NotAllowed) && strings.Contains(err.Error(), "connection limit")
}
