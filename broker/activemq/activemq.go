// Package activemq is weir's driver for ActiveMQ Classic and Artemis, over AMQP 1.0.
//
// A message group is a key. Members take turns at an ordered queue under a lock, since neither
// broker always keeps a group with one consumer. With share_groups they share an Artemis queue group by group.
//
// Consuming starts in consume.go, which connects and takes the lock (lock.go). A claim (claim.go) then grants
// credit, receives and accepts. It reads replays apart from the queue (replays.go), and parks in a queue that it
// browses (parking.go). What AMQP cannot ask goes through management.go.
package activemq

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"unicode"
	"unicode/utf8"

	"github.com/Azure/go-amqp"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/hosts"
	"github.com/weir/weir/broker/internal/options"
	"github.com/weir/weir/internal/base/brokerurl"
)

// A Broker is an ActiveMQ broker, or the brokers of a failover pair.
type Broker struct {
	hosts     *hosts.List
	common    options.Common
	login     func() (amqp.SASLType, error)
	configure func(*amqp.ConnOptions)

	shareGroups bool

	// A full queue may hold up a whole connection, so management requests have their own.
	publishing, asking *lazyConn

	addresses sync.Map // a cachedAddress for each queue

	broken atomic.Int64 // counts connections
}

// An Option changes what Open returns.
type Option func(*Broker)

// WithDialer is the Option that makes every connection with dial. TLS goes on top.
func WithDialer(dial broker.Dialer) Option { return func(b *Broker) { b.common.Dialer = dial } }

// WithClientOptions is the Option that lets change edit go-amqp's settings before each login, as for another
// SASLType. weir keeps its own ContainerID and timeouts, and makes the connection itself.
func WithClientOptions(change func(*amqp.ConnOptions)) Option {
	return func(b *Broker) { b.configure = change }
}

// WithTLS is the Option that turns TLS on with cfg, in place of the URL's settings.
func WithTLS(cfg *tls.Config) Option { return func(b *Broker) { b.common.SetTLS(cfg) } }

// WithNames is the Option that renames the queues and topics with the roles heartbeats, summaries, history, commands, seat, shelf, retry and parked.
func WithNames(names broker.Names) Option { return func(b *Broker) { b.common.SetNames(names) } }

// Open checks a URL and returns its Broker, without connecting.
//
//	activemq[s]://[USER:PASSWORD@]HOST[:PORT][,HOST[:PORT]...][?PARAMS]
//
// The parameters are passwordfile, cacertfile, certfile, keyfile, server_name_indication, sasl
// (plain, anonymous or external) and share_groups (true or false).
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
	u, err := brokerurl.Parse(raw, map[string]int{"activemq": 5672, "activemqs": 5671}, append([]string{"sasl", "share_groups", brokerurl.PasswordParam}, brokerurl.TLSParams...))
	if err != nil {
		return nil, err
	}
	if u.Path != "" {
		return nil, errors.New("the URL takes no path; name the queue apart from it")
	}
	b := &Broker{hosts: hosts.NewList(u.Hosts, silentFor)}
	b.publishing = b.newLazyConn("weir-publish")
	b.asking = b.newLazyConn("weir-ask")
	if b.common.TLS, err = u.SchemeTLS("activemqs"); err != nil {
		return nil, err
	}
	if b.shareGroups, err = strconv.ParseBool(cmp.Or(u.Params.Get("share_groups"), "false")); err != nil {
		return nil, fmt.Errorf("the URL's share_groups is %q; use true or false", u.Params.Get("share_groups"))
	}
	b.login, err = loginOf(u)
	return b, err
}

// loginOf returns what makes the SASL login that a URL asks for. It reads the password again for each
// connection.
func loginOf(u *brokerurl.URL) (func() (amqp.SASLType, error), error) {
	password, err := u.Password()
	name := strings.ToLower(u.Params.Get("sasl"))
	hasUser := u.User != nil
	switch {
	case err != nil:
		return nil, err
	case hasUser && (name == "" || name == "plain"):
		return func() (amqp.SASLType, error) {
			text, err := password()
			return amqp.SASLTypePlain(u.User.Username(), text), err
		}, nil
	case !hasUser && (name == "" || name == "anonymous"):
		return func() (amqp.SASLType, error) { return amqp.SASLTypeAnonymous(), nil }, nil
	case !hasUser && name == "external":
		return func() (amqp.SASLType, error) { return amqp.SASLTypeExternal(""), nil }, nil
	default:
		return nil, fmt.Errorf("the URL's sasl is %q; use plain with USER:PASSWORD@, or anonymous or external without", name)
	}
}

// BrokenConnections implements broker.ConnectionCounter.
func (b *Broker) BrokenConnections() int64 { return b.broken.Load() }

// Traits implements broker.Broker.
func (b *Broker) Traits() broker.Traits {
	return broker.Traits{Name: "activemq", KeyedQueue: true, Typed: typedCodec{}, CheckName: checkName, Names: b.common.Names}
}

const maxName = 200

// checkName refuses what either broker would read as a wildcard, a list, options or another kind of address.
func checkName(name string) error {
	if name == "" || len(name) > maxName || !utf8.ValidString(name) || name != strings.TrimSpace(name) ||
		strings.ContainsAny(name, "*>#,?") || strings.Contains(name, "::") || strings.Contains(name, "://") || strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("an ActiveMQ queue's own name is 1 to %d bytes, with none of * > # , ? :: and ://", maxName)
	}
	return nil
}

// Close implements broker.Broker.
func (b *Broker) Close() error {
	b.publishing.close()
	b.asking.close()
	return nil
}
