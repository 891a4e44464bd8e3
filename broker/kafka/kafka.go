// Package kafka is weir's driver for Apache Kafka, on franz-go.
//
// It joins a classic consumer group with cooperative rebalancing, reads only
// committed records, and commits only finished work.
package kafka

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/brokerurl"
)

const (
	clientID = "weir"

	// defaultSessionTimeout is the least that brokers allow by default.
	defaultSessionTimeout = 6 * time.Second

	// maxWireBytes is franz-go's ceiling for one request or response.
	maxWireBytes = 1 << 30
)

// A Broker is a Kafka cluster.
type Broker struct {
	opts           []kgo.Opt
	hosts          string
	tls            *tls.Config
	dialer         broker.Dialer
	sessionTimeout time.Duration // zero unless the URL has it
	producer       producer
	counted        counted
}

// An Option changes what Open returns.
type Option func(*Broker)

// WithDialer is the Option that makes every connection with dial. TLS goes on top.
func WithDialer(dial broker.Dialer) Option { return func(b *Broker) { b.dialer = dial } }

// Open checks a URL and returns its Broker, without connecting.
//
//	kafka://[USER:PASSWORD@]HOST[:PORT][,HOST[:PORT]...][?PARAMS]
//
// The parameters are tls (true or false), cacertfile, certfile, keyfile,
// server_name_indication, sasl (plain, scram-sha-256 or scram-sha-512) and
// session_timeout (6s).
func Open(url string, opts ...Option) (*Broker, error) {
	b, err := open(url)
	if err != nil {
		return nil, fmt.Errorf("kafka: %w", err)
	}
	for _, opt := range opts {
		opt(b)
	}
	return b, nil
}

func open(raw string) (*Broker, error) {
	params := append([]string{"tls", "sasl", "session_timeout"}, brokerurl.TLSParams...)
	u, err := brokerurl.Parse(raw, map[string]int{"kafka": 9092}, params)
	if err != nil {
		return nil, err
	}
	if u.Path != "" {
		return nil, errors.New("the URL takes no path; name the topic apart from it")
	}
	tlsConfig, tlsErr := u.OptionalTLS()
	mechanisms, saslErr := saslOf(u)
	session, sessionErr := u.Duration("session_timeout", 0)
	if session > 0 && session < time.Second {
		sessionErr = errors.New("the URL's session_timeout must be at least 1s")
	}
	if err := errors.Join(tlsErr, saslErr, sessionErr); err != nil {
		return nil, err
	}

	b := &Broker{sessionTimeout: session, hosts: strings.Join(u.Hosts, ","), tls: tlsConfig, dialer: new(net.Dialer).DialContext}
	b.counted.marks = map[string]*markList{}
	b.opts = []kgo.Opt{
		kgo.SeedBrokers(u.Hosts...),
		kgo.ClientID(clientID),
		kgo.Dialer(b.dial),
		kgo.SASL(mechanisms...),
		kgo.DisableClientMetrics(),
		kgo.MetadataMinAge(250 * time.Millisecond),
		kgo.BrokerMaxReadBytes(maxWireBytes),
		kgo.BrokerMaxWriteBytes(maxWireBytes),
		kgo.RetryBackoffFn(func(tries int) time.Duration { return time.Duration(min(tries, 10)) * 100 * time.Millisecond }),
	}
	return b, kgo.ValidateOpts(b.opts...)
}

func saslOf(u *brokerurl.URL) ([]sasl.Mechanism, error) {
	const choices = "use sasl=plain, sasl=scram-sha-256 or sasl=scram-sha-512"
	name := strings.ToLower(u.Params.Get("sasl"))
	user := u.User.Username()
	password, _ := u.User.Password()
	switch {
	case name == "" && u.User == nil:
		return nil, nil
	case name == "":
		return nil, errors.New("the URL has a user but no mechanism; " + choices)
	case user == "":
		return nil, errors.New("the URL has sasl but no user; put USER:PASSWORD@ before the host")
	case name == "plain":
		return []sasl.Mechanism{plain.Auth{User: user, Pass: password}.AsMechanism()}, nil
	case name == "scram-sha-256":
		return []sasl.Mechanism{scram.Auth{User: user, Pass: password}.AsSha256Mechanism()}, nil
	case name == "scram-sha-512":
		return []sasl.Mechanism{scram.Auth{User: user, Pass: password}.AsSha512Mechanism()}, nil
	}
	return nil, fmt.Errorf("the URL's sasl is %q; %s", name, choices)
}

func (b *Broker) dial(ctx context.Context, _, address string) (net.Conn, error) {
	return brokerurl.Dial(ctx, b.dialer, address, b.tls)
}

// unreachable explains an error of the first request on a connection.
func (b *Broker) unreachable(err error) error {
	_, ofDial := errors.AsType[*net.OpError](err)
	if fix := misconfigured(err); fix != nil || ofDial {
		return fmt.Errorf("cannot reach the broker: %w", cmp.Or(fix, err))
	}
	return fmt.Errorf("no answer in Kafka's protocol from %s; if the broker is up, check the port, "+
		"and whether it needs the URL's tls or sasl (%w)", b.hosts, err)
}

func (b *Broker) newClient(opts ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(slices.Concat(b.opts, opts)...)
}

// Traits implements broker.Broker.
func (b *Broker) Traits() broker.Traits {
	return broker.Traits{Name: "kafka", Log: true, CheckName: checkName, SessionTimeout: b.sessionTimeout}
}

var topicName = regexp.MustCompile(`^[a-zA-Z0-9._-]{1,249}$`)

func checkName(name string) error {
	if !topicName.MatchString(name) || name == "." || name == ".." {
		return errors.New("a Kafka topic's name is 1 to 249 letters, digits, dots, underscores and dashes")
	}
	return nil
}

// misconfigured adds the fix to an error that only other settings can cure, and
// returns nil for any other.
func misconfigured(err error) error {
	switch {
	case errors.Is(err, kerr.SaslAuthenticationFailed):
		return fmt.Errorf("check the user and password in the URL: %w", err)
	case errors.Is(err, kerr.UnsupportedSaslMechanism), errors.Is(err, kerr.IllegalSaslState):
		return fmt.Errorf("check the URL's sasl against this listener: %w", err)
	case errors.Is(err, kerr.InvalidSessionTimeout):
		return fmt.Errorf("set the URL's session_timeout, or --session-timeout, within the broker's limits: %w", err)
	}
	return brokerurl.ExplainTLS(err)
}

// classify gives an error the meaning that it has on every broker.
func classify(err error) error {
	switch {
	case errors.Is(err, kerr.UnknownTopicOrPartition), errors.Is(err, kerr.UnknownTopicID):
		return broker.ErrNoDestination
	case isDenial(err):
		return fmt.Errorf("%w: %w", broker.ErrDenied, err)
	}
	return err
}

func isDenial(err error) bool {
	return errors.Is(err, kerr.TopicAuthorizationFailed) || errors.Is(err, kerr.ClusterAuthorizationFailed) || errors.Is(err, kerr.PolicyViolation) ||
		errors.Is(err, kerr.GroupAuthorizationFailed) || errors.Is(err, kerr.TransactionalIDAuthorizationFailed)
}

func named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("kafka: %w", err)
}
