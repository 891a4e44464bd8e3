package rabbitmq

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/broker/internal/hosts"
	"github.com/weir/weir/internal/base/brokerurl"
)

// dialStagger is how long a host has to itself before the next is tried too. A frozen node accepts a connection, and never answers.
const dialStagger = 500 * time.Millisecond

// dial connects to the first host that answers. A host that has failed or kept silent is tried last from then on.
// The broker gives up on the connection after two to three heartbeats of silence.
func (b *Broker) dial(ctx context.Context, name string, heartbeat time.Duration) (*connection, error) {
	addresses := b.hosts.InOrder()
	conn, err := b.dialFirstOf(ctx, addresses, name, heartbeat)
	if err != nil {
		return nil, err
	}
	for _, passedOver := range addresses[:slices.Index(addresses, conn.address)] {
		b.hosts.Failed(passedOver)
	}
	return conn, nil
}

// hostsAfter returns the URL's hosts, beginning with the one that follows address.
func (b *Broker) hostsAfter(address string) []string {
	all := b.hosts.All()
	next := slices.Index(all, address) + 1
	return slices.Concat(all[next:], all[:next])
}

// dialFirstOf tries addresses in order, and returns the first connection that logs in.
func (b *Broker) dialFirstOf(ctx context.Context, addresses []string, name string, heartbeat time.Duration) (*connection, error) {
	dial := func(ctx context.Context, i int) (*connection, error) {
		return b.dialHost(ctx, addresses[i], name, heartbeat)
	}
	outcome, err := hosts.Race(ctx, addresses, dialStagger, dial, (*connection).closeQuickly)
	if err != nil {
		return nil, errors.Join(outcome.Errors...)
	}
	return outcome.Value, nil
}

// dialHost connects to one host, and logs in.
func (b *Broker) dialHost(ctx context.Context, address, name string, heartbeat time.Duration) (*connection, error) {
	ctx, cancel := context.WithTimeout(ctx, brokerurl.DialTimeout)
	defer cancel()
	config, err := b.configOf(name, heartbeat)
	if err != nil {
		return nil, err
	}
	socket, err := b.common.Dial(ctx, address)
	if err != nil {
		return nil, err
	}
	conn := &connection{address: address, socket: socket, filter: newHeaderFilter(socket), timeout: callTimeout}
	if secure, ok := socket.(*tls.Conn); ok {
		conn.socket = secure.NetConn() // closing TLS could wait for the broker
	}
	stopCutting := context.AfterFunc(ctx, conn.closeSocket)
	conn.Connection, err = amqp.Open(conn.filter, config)
	if !stopCutting() {
		err = ctx.Err()
	}
	if err != nil {
		conn.closeSocket()
		if hasCode(err, amqp.FrameError) {
			return nil, fmt.Errorf("%s did not answer in AMQP; check the port, and whether it needs amqps://, or activemq:// for ActiveMQ (%w)", address, err)
		}
		return nil, fmt.Errorf("logging in at %s: %w", address, err)
	}
	conn.filter.frameSize.Store(int64(conn.Config.FrameSize))
	alarms := conn.NotifyBlocked(make(chan amqp.Blocking, 1))
	go func() {
		conn.watchAlarms(alarms)
		if conn.broke() {
			b.broken.Add(1)
		}
	}()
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
