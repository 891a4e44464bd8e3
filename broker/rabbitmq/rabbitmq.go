// Package rabbitmq is weir's driver for RabbitMQ, on amqp091-go.
//
// It consumes classic and quorum queues as they are. Where order is asked for,
// one member at a time has the queue and the others stand by.
package rabbitmq

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/brokerurl"
)

// defaultHeartbeat frees a frozen member's messages within 9 s: the broker
// gives up on a connection after two to three silent intervals.
const defaultHeartbeat = 3 * time.Second

// defaultAckTimeout is the default of the broker's consumer_timeout.
const defaultAckTimeout = 30 * time.Minute

// A Broker is one virtual host of a RabbitMQ node or cluster.
type Broker struct {
	hosts      []string
	vhost      string
	auth       amqp.Authentication
	tls        *tls.Config
	heartbeat  time.Duration // zero unless the URL has it
	ackTimeout time.Duration
	dialer     broker.Dialer
	declare    *Declaration
	publisher  publisher
	management *management
	layouts    layouts
}

// An Option changes what Open returns.
type Option func(*Broker) error

// WithDialer is the Option that makes every connection with dial. TLS goes on top.
func WithDialer(dial broker.Dialer) Option {
	return func(b *Broker) error {
		b.dialer = dial
		return nil
	}
}

// Open checks a URL and returns its Broker, without connecting.
//
//	amqp[s]://[USER:PASSWORD@]HOST[:PORT][,HOST[:PORT]...][/VHOST][?PARAMS]
//
// The parameters are cacertfile, certfile, keyfile, server_name_indication,
// auth_mechanism (plain or external), heartbeat (in seconds; 3) and
// consumer_timeout (what the broker has; 30m).
func Open(url string, opts ...Option) (*Broker, error) {
	b, err := open(url)
	for _, opt := range opts {
		if err == nil {
			err = opt(b)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("rabbitmq: %w", err)
	}
	return b, nil
}

func open(raw string) (*Broker, error) {
	params := append([]string{"auth_mechanism", "heartbeat", "consumer_timeout"}, brokerurl.TLSParams...)
	u, err := brokerurl.Parse(raw, map[string]int{"amqp": 5672, "amqps": 5671}, params)
	if err != nil {
		return nil, err
	}
	b := &Broker{hosts: u.Hosts, vhost: cmp.Or(u.Path, "/"), dialer: new(net.Dialer).DialContext}
	if b.ackTimeout, err = u.Duration("consumer_timeout", defaultAckTimeout); err != nil {
		return nil, err
	}

	if b.tls, err = u.SchemeTLS("amqps"); err != nil {
		return nil, err
	}

	switch mechanism := u.Params.Get("auth_mechanism"); strings.ToLower(mechanism) {
	case "", "plain":
		auth := &amqp.PlainAuth{Username: "guest", Password: "guest"}
		if u.User != nil {
			auth.Username = u.User.Username()
			auth.Password, _ = u.User.Password()
		}
		b.auth = auth
	case "external":
		b.auth = &amqp.ExternalAuth{}
	default:
		return nil, fmt.Errorf("the URL's auth_mechanism is %q; use plain or external", mechanism)
	}

	if text := u.Params.Get("heartbeat"); text != "" {
		seconds, err := strconv.ParseUint(strings.TrimSuffix(text, "s"), 10, 16)
		if err != nil || seconds == 0 {
			return nil, fmt.Errorf("the URL's heartbeat is %q; give whole seconds, at least 1, since failover depends on it", text)
		}
		b.heartbeat = time.Duration(seconds) * time.Second
	}
	return b, nil
}

// Traits implements broker.Broker.
func (b *Broker) Traits() broker.Traits {
	return broker.Traits{Name: "rabbitmq", CheckName: checkName, SessionTimeout: 3 * b.heartbeat}
}

// heartbeatFor takes the session timeout of a subscription, or zero.
func (b *Broker) heartbeatFor(session time.Duration) time.Duration {
	if session > 0 {
		return max(time.Second, (session / 3).Truncate(time.Second))
	}
	return cmp.Or(b.heartbeat, defaultHeartbeat)
}

const maxName = 255

func checkName(name string) error {
	if name == "" || len(name) > maxName || strings.ContainsAny(name, "\r\n") {
		return errors.New("a RabbitMQ queue's name is 1 to 255 bytes, on one line")
	}
	return nil
}
