// Package kafka is weir's driver for Apache Kafka, on franz-go.
//
// It joins a classic consumer group, reads only committed records, and commits
// only finished work.
//
// Consuming starts in session.go. A session opens a claim for each assigned partition (start.go, claim.go).
// One goroutine fetches for all claims (poll.go), one commits (commit.go), one confirms that the member is
// still in the group (confirm.go), and one reads replayed dead letters (replay.go). Each claim has a
// parking log (parking.go), in a topic beside its source (parkedtopic.go). A member with a topic pattern follows
// the cluster's topics (pattern.go), which share their topics for parking and replays (shared.go).
package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/options"
	"github.com/weir/weir/internal/base/brokerurl"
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
	opts     []kgo.Opt
	hosts    string
	common   options.Common
	settings Settings

	usesIAM        bool
	awsCredentials func(context.Context) (AWSCredentials, error)

	sessionTimeout time.Duration // zero unless the URL has it
	limits         serviceLimits
	nodes          nodeSet
	producer       producer
	flusher        flusher
	tombstoneCache tombstoneCache
	sharedTopics   sync.Map // by name

	// opening lets one client be made at a time, because franz-go writes to the list of codecs in their shared options.
	opening sync.Mutex

	broken atomic.Int64 // counts connections
}

// Open checks a URL and returns its Broker, without connecting.
//
//	kafka://[USER:PASSWORD@]HOST[:PORT][,HOST[:PORT]...][?PARAMS]
//
// docs/reference/kafka.md lists the parameters, which are for TLS, the login and the session timeout.
func Open(url string, opts ...Option) (*Broker, error) {
	b, err := open(url)
	if err != nil {
		return nil, prefix.Add(err)
	}
	for _, opt := range opts {
		opt(b)
	}
	if err := errors.Join(b.settings.check(), b.common.Names.Check(roles, checkName)); err != nil {
		return nil, prefix.Add(err)
	}
	if b.usesIAM && b.awsCredentials == nil {
		return nil, errors.New("kafka: sasl=aws-msk-iam needs credentials; pass WithAWSCredentials, or open the URL with package drivers")
	}
	if b.settings.ClientID != "" {
		b.opts = append(b.opts, kgo.ClientID(b.settings.ClientID))
	}
	b.opts = append(b.opts, kgo.RequiredAcks(kgo.AllISRAcks()))
	if err := kgo.ValidateOpts(b.opts...); err != nil {
		return nil, fmt.Errorf("kafka: the client's options: %w; weir makes the connections, so TLS goes in WithTLS", err)
	}
	return b, nil
}

func parseURL(raw string) (*brokerurl.URL, error) {
	params := slices.Concat([]string{"tls", "sasl", "session_timeout", brokerurl.PasswordParam}, brokerurl.TLSParams, oauthParams)
	return brokerurl.Parse(raw, map[string]int{"kafka": 9092}, params)
}

// open reads a URL into a Broker, before any Option.
func open(raw string) (*Broker, error) {
	u, err := parseURL(raw)
	if err != nil {
		return nil, err
	}
	if u.Path != "" {
		return nil, errors.New("the URL takes no path; name the topic apart from it")
	}
	b := &Broker{hosts: strings.Join(u.Hosts, ","), usesIAM: asksForIAM(u)}
	if b.usesIAM && !u.Params.Has("tls") {
		u.Params.Set("tls", "true") // MSK demands it, and whoever overhears a signed login can repeat it.
	}
	var tlsErr, sessionErr error
	b.common.TLS, tlsErr = u.OptionalTLS()
	mechanisms, saslErr := b.mechanismsOf(u)
	b.sessionTimeout, sessionErr = u.Duration("session_timeout", 0)
	if b.sessionTimeout > 0 && b.sessionTimeout < time.Second {
		sessionErr = errors.New("the URL's session_timeout must be at least 1s")
	}
	if err := errors.Join(tlsErr, saslErr, sessionErr); err != nil {
		return nil, err
	}

	b.tombstoneCache.tombstones = map[string]*tombstoneList{}
	b.limits = limitsAt(u.Hosts[0])
	b.nodes.configured = u.Hosts
	b.nodes.nodes = map[string]*node{}
	b.opts = []kgo.Opt{
		kgo.ClientID(clientID),
		kgo.Dialer(b.dial),
		kgo.SASL(mechanisms...),
		kgo.DisableClientMetrics(),
		kgo.MetadataMinAge(250 * time.Millisecond),
		kgo.BrokerMaxReadBytes(maxWireBytes),
		kgo.BrokerMaxWriteBytes(b.limits.requestBytes),
		kgo.ProducerBatchCompression(slices.Clone(b.limits.codecs)...),
		kgo.RetryBackoffFn(retryBackoff),
	}
	return b, nil
}

// retryBackoff returns the wait after a request has failed so many times.
func retryBackoff(tries int) time.Duration {
	return time.Duration(min(tries, 10)) * 100 * time.Millisecond
}

// dial makes each connection of each client.
func (b *Broker) dial(ctx context.Context, _, address string) (net.Conn, error) {
	conn, err := brokerurl.Dial(ctx, b.nodes.guard(b.common.DialPlain), address, b.common.TLS)
	if err != nil {
		return nil, err
	}
	return &countedConn{Conn: conn, broken: &b.broken}, nil
}

// unreachable explains an error of a request that any node could have answered.
func (b *Broker) unreachable(err error) error {
	if ofIssuer, ok := errors.AsType[*issuerError](err); ok {
		return ofIssuer
	}
	_, ofDial := errors.AsType[*net.OpError](err)
	if fix := misconfigured(err); fix != nil || ofDial {
		return fmt.Errorf("cannot reach the broker: %w", cmp.Or(fix, err))
	}
	if b.nodes.everListed() {
		return fmt.Errorf("no node of the cluster answers: %w", err)
	}
	return fmt.Errorf("no answer in Kafka's protocol from %s; if the broker is up, check the port, "+
		"and whether it needs the URL's tls or sasl (%w)", b.hosts, err)
}

// Traits implements broker.Broker.
func (b *Broker) Traits() broker.Traits {
	return broker.Traits{Name: "kafka", Log: true, CheckName: checkName, Names: b.common.Names, SessionTimeout: b.sessionTimeout, Merges: true, Refuse: b.refuse}
}
