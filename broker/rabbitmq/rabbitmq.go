// Package rabbitmq is weir's driver for RabbitMQ, on amqp091-go.
//
// It consumes classic and quorum queues as they are. Where order is asked for,
// one member at a time has the queue and the others stand by.
package rabbitmq

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/hosts"
	"github.com/weir/weir/broker/internal/options"
	"github.com/weir/weir/internal/base/brokerurl"
)

// defaultHeartbeat frees a frozen member's messages within 9 s: the broker
// gives up on a connection after two to three silent intervals.
const defaultHeartbeat = 3 * time.Second

// defaultAckTimeout is the default of the broker's consumer_timeout.
const defaultAckTimeout = 30 * time.Minute

// A Broker is one virtual host of a RabbitMQ node or cluster.
type Broker struct {
	hosts      *hosts.List
	common     options.Common
	streams    bool // weir may create them
	vhost      string
	user       string
	password   brokerurl.Secret // nil with auth_mechanism=external
	configure  func(*amqp.Config)
	names      names
	heartbeat  time.Duration // zero unless the URL has it
	ackTimeout time.Duration
	declare    *Declaration
	publisher  publisher
	management *management
	layouts    layouts

	// streamReader reads the parking logs. It never publishes, so no alarm blocks it.
	streamReader *link

	broken atomic.Int64 // counts connections
}

// An Option changes what Open returns.
type Option func(*Broker) error

// WithDialer is the Option that makes every connection with dial. TLS goes on top.
func WithDialer(dial broker.Dialer) Option {
	return func(b *Broker) error {
		b.common.Dialer = dial
		return nil
	}
}

// WithTLS is the Option that turns TLS on with cfg, in place of the URL's settings.
func WithTLS(cfg *tls.Config) Option {
	return func(b *Broker) error {
		b.common.SetTLS(cfg)
		return nil
	}
}

// WithClientOptions is the Option that lets change edit amqp091-go's settings before each login, as to
// put a fresh OAuth 2 token into SASL. weir keeps its own Heartbeat and FrameSize, and makes the connection itself.
func WithClientOptions(change func(*amqp.Config)) Option {
	return func(b *Broker) error {
		b.configure = change
		return nil
	}
}

// WithNames is the Option that renames weir's own queues and exchanges. docs/guides/setup.md has their roles.
func WithNames(given broker.Names) Option {
	return func(b *Broker) error {
		b.names = names(maps.Clone(given))
		return given.Check(roles, checkName)
	}
}

// Open checks a URL and returns its Broker, without connecting.
//
//	amqp[s]://[USER:PASSWORD@]HOST[:PORT][,HOST[:PORT]...][/VHOST][?PARAMS]
//
// The parameters are passwordfile, cacertfile, certfile, keyfile, server_name_indication,
// auth_mechanism (plain or external), heartbeat (in seconds; 3), consumer_timeout
// (what the broker has; 30m) and streams (whether weir may create them; true, except on Amazon MQ).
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
	if b.declare != nil {
		b.declare.names = b.names
	}
	return b, nil
}

func open(raw string) (*Broker, error) {
	params := append([]string{"auth_mechanism", "heartbeat", "consumer_timeout", "streams", brokerurl.PasswordParam}, brokerurl.TLSParams...)
	u, err := brokerurl.Parse(raw, map[string]int{"amqp": 5672, "amqps": 5671}, params)
	if err != nil {
		return nil, err
	}
	b := &Broker{hosts: hosts.NewList(u.Hosts, hosts.Forever), vhost: cmp.Or(u.Path, "/")}
	b.streamReader = b.newLink("weir parking")
	if b.ackTimeout, err = u.Duration("consumer_timeout", defaultAckTimeout); err != nil {
		return nil, err
	}

	b.streams = !isAmazonMQ(u.Hosts)
	if text := u.Params.Get("streams"); text != "" {
		if b.streams, err = strconv.ParseBool(strings.ToLower(text)); err != nil {
			return nil, fmt.Errorf("the URL's streams is %q; use true or false", text)
		}
	}

	if b.common.TLS, err = u.SchemeTLS("amqps"); err != nil {
		return nil, err
	}

	switch mechanism := u.Params.Get("auth_mechanism"); strings.ToLower(mechanism) {
	case "", "plain":
		if u.User == nil && !u.Params.Has(brokerurl.PasswordParam) {
			u.User = url.UserPassword("guest", "guest")
		}
		b.user = u.User.Username()
		if b.password, err = u.Password(); err != nil {
			return nil, err
		}
	case "external":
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

// BrokenConnections implements broker.ConnectionCounter.
func (b *Broker) BrokenConnections() int64 { return b.broken.Load() }

// Traits implements broker.Broker.
func (b *Broker) Traits() broker.Traits {
	return broker.Traits{
		Name: "rabbitmq", CheckName: checkName, Exchanges: true, Names: broker.Names(b.names), Typed: typedCodec{},
		Refuse: b.checkSubscription, SessionTimeout: 3 * b.heartbeat,
	}
}

// checkSubscription names a setting that would lose messages or break their order on this broker, or returns nil.
func (b *Broker) checkSubscription(sub *broker.Subscription) error {
	var topics []string
	for _, t := range sub.Topics {
		topics = append(topics, t.Name)
		to, isExchange := routeOf(t.DeadLetter)
		if isExchange && b.declare != nil && slices.ContainsFunc(b.declare.Bindings, func(b Binding) bool {
			return b.Exchange == to.exchange && (!to.keyed || b.Pattern == to.key || b.Pattern == "#")
		}) {
			return fmt.Errorf("dead letters would come back to the queue through the exchange %q; give another, or a key that is not bound", to.exchange)
		}
	}
	return b.declare.Check(topics, sub.Ordered, sub.Canary)
}

// heartbeatFor returns the AMQP heartbeat for a subscription's session timeout, which may be zero.
func (b *Broker) heartbeatFor(session time.Duration) time.Duration {
	if session > 0 {
		return max(time.Second, (session / 3).Truncate(time.Second))
	}
	return cmp.Or(b.heartbeat, defaultHeartbeat)
}
