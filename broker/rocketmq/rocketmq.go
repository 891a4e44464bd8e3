// Package rocketmq is weir's driver for Apache RocketMQ.
//
// It pulls for a clustering group, holds each queue under a lease, and has the broker confirm each
// offset. It contacts the name servers in its URL, the brokers that those name, and nothing else.
//
// Consuming starts in consume.go, which finds the free queues. A claim (claim.go) takes a queue's lease
// (lease.go), pulls its messages (pull.go) and commits (commit.go). It has a parking log (parking.go).
package rocketmq

import (
	"crypto/tls"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/hosts"
	"github.com/weir/weir/broker/internal/options"
	"github.com/weir/weir/broker/rocketmq/internal/remoting"
	"github.com/weir/weir/internal/base/brokerurl"
)

// A Broker is a RocketMQ cluster.
type Broker struct {
	nameServers []string
	cluster     string
	common      options.Common
	login       func() (remoting.Login, error) // nil for none
	tags        []string                       // none for all

	tools *client // for all that is not a member's own

	broken atomic.Int64 // counts connections
}

// An Option changes what Open returns.
type Option func(*Broker)

// WithDialer is the Option that makes every connection with dial. TLS goes on top.
func WithDialer(dial broker.Dialer) Option { return func(b *Broker) { b.common.Dialer = dial } }

// WithTLS is the Option that turns TLS on with cfg, in place of the URL's settings.
func WithTLS(cfg *tls.Config) Option { return func(b *Broker) { b.common.SetTLS(cfg) } }

// WithNames is the Option that renames the topics with the roles heartbeats, commands, state, retry, parked and marks.
func WithNames(names broker.Names) Option { return func(b *Broker) { b.common.SetNames(names) } }

// Open checks a URL and returns its Broker, without connecting.
//
//	rocketmq://[ACCESS_KEY:SECRET@]NAME_SERVER[:PORT][,NAME_SERVER[:PORT]...][?PARAMS]
//
// The parameters are tags (with commas or || between them), cluster, tls (true or false),
// passwordfile, cacertfile, certfile, keyfile and server_name_indication.
func Open(url string, opts ...Option) (*Broker, error) {
	b, err := open(url)
	if err != nil {
		return nil, prefix.Add(err)
	}
	for _, opt := range opts {
		opt(b)
	}
	if err := b.common.Names.Check(roles, checkName); err != nil {
		return nil, prefix.Add(err)
	}
	return b, nil
}

// open reads a URL into a Broker, before any Option.
func open(raw string) (*Broker, error) {
	u, err := brokerurl.Parse(raw, map[string]int{"rocketmq": 9876}, append([]string{"tags", "cluster", "tls", brokerurl.PasswordParam}, brokerurl.TLSParams...))
	if err != nil {
		return nil, err
	}
	if u.Path != "" {
		return nil, errors.New("the URL takes no path; name the topic apart from it")
	}
	b := &Broker{nameServers: u.Hosts, cluster: u.Params.Get("cluster")}
	secret, err := u.Password()
	if err != nil {
		return nil, err
	}
	if u.User != nil {
		b.login = func() (remoting.Login, error) {
			text, err := secret()
			return remoting.Login{Key: u.User.Username(), Secret: text}, err
		}
		if login, _ := b.login(); login.Key == "" || login.Secret == "" {
			return nil, errors.New("the URL's login needs both an access key and its secret, as KEY:SECRET@")
		}
	}
	// A filter passes messages over for good, so one that is not plain is refused.
	if given := strings.Join(u.Params["tags"], ","); u.Params.Has("tags") && strings.TrimSpace(given) != "*" {
		for tag := range strings.SplitSeq(strings.ReplaceAll(given, "||", ","), ",") {
			tag = strings.TrimSpace(tag)
			if tag == "" || strings.ContainsAny(tag, "|*") {
				return nil, fmt.Errorf("the URL's tags is %q; give whole tags with commas or || between them, or * for all", given)
			}
			b.tags = append(b.tags, tag)
		}
	}
	b.tools = b.newClient()
	b.common.TLS, err = u.OptionalTLS()
	return b, err
}

// newClient returns a client with connections of its own. It does no I/O.
func (b *Broker) newClient() *client {
	return &client{
		Client:      remoting.Client{Login: b.login, Dial: b.common.Dial, Broken: func() { b.broken.Add(1) }},
		broker:      b,
		nameServers: hosts.NewList(b.nameServers, hosts.Forever),
	}
}

// BrokenConnections implements broker.ConnectionCounter.
func (b *Broker) BrokenConnections() int64 { return b.broken.Load() }

// Traits implements broker.Broker.
func (b *Broker) Traits() broker.Traits {
	return broker.Traits{Name: "rocketmq", Log: true, NoDots: true, CheckName: checkName, Names: b.common.Names, DeadLetterStem: deadLetterStem, Refuse: func(sub *broker.Subscription) error {
		if sub.Group != "" && checkName(sub.Group) != nil {
			return fmt.Errorf("a RocketMQ group's name is %s", nameRule)
		}
		return nil
	}}
}

// deadLetterStem keeps the dead letters of a retry topic from being named as the retry topic of yet another group.
func deadLetterStem(topic string) string {
	if group, isRetry := strings.CutPrefix(topic, retryPrefix); isRetry {
		return group + "-RETRY"
	}
	return topic
}

const nameRule = "1 to 127 letters, digits and - _ % |, with no dot"

var validName = regexp.MustCompile(`^[-\w%|]{1,127}$`)

func checkName(name string) error {
	if !validName.MatchString(name) {
		return fmt.Errorf("a RocketMQ topic's name is %s", nameRule)
	}
	return nil
}

// Close implements broker.Broker.
func (b *Broker) Close() error {
	b.tools.Close()
	return nil
}
