package kafka

import (
	"crypto/tls"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/broker"
)

// An Option changes what Open returns.
type Option func(*Broker)

// WithDialer is the Option that makes every connection with dial. TLS goes on top.
func WithDialer(dial broker.Dialer) Option { return func(b *Broker) { b.common.Dialer = dial } }

// WithTLS is the Option that turns TLS on with cfg, in place of the URL's settings.
func WithTLS(cfg *tls.Config) Option { return func(b *Broker) { b.common.SetTLS(cfg) } }

// WithClientOptions is the Option that passes franz-go's own to each client, such as kgo.SASL with
// another mechanism, or kgo.WithHooks. They must not start a consumer or a transaction. Those
// on which a promise rests are set after them.
func WithClientOptions(opts ...kgo.Opt) Option {
	return func(b *Broker) { b.opts = append(b.opts, opts...) }
}

// WithNames is the Option that renames the topics with the roles heartbeats, commands, retry, parked and marks.
func WithNames(names broker.Names) Option { return func(b *Broker) { b.common.SetNames(names) } }

// WithSettings is the Option that applies s.
func WithSettings(s Settings) Option { return func(b *Broker) { b.settings = s } }

// Settings are those that other Kafka consumers have too. Zero is weir's own choice.
type Settings struct {
	// Assignor must be one that the group's other consumers offer. Default AssignorCooperativeSticky.
	Assignor Assignor

	// InstanceID is group.instance.id. A member that stops or dies keeps its partitions for the
	// session timeout. No two processes may have the same.
	InstanceID string

	// ClientID is client.id, which quotas go by. Default "weir".
	ClientID string

	// Rack is client.rack, for fetching from a replica nearby.
	Rack string

	// FetchMaxBytes is both fetch.max.bytes and max.partition.fetch.bytes. By default
	// weir sizes each fetch so that it opens to about 6 MB. A value above 100 MiB
	// also raises the limit on what one of a producer's batches may open to.
	FetchMaxBytes int

	// FetchMinBytes and FetchMaxWait are fetch.min.bytes and fetch.max.wait.ms. Defaults 1 and 500ms.
	FetchMinBytes int
	FetchMaxWait  time.Duration

	// CommitInterval is about how much finished work a crash repeats. Default 200ms.
	CommitInterval time.Duration
}

// An Assignor is a group's way to share out partitions.
type Assignor string

// The assignors. All but the first are eager: each rebalance stops all partitions, and weights have no effect.
const (
	AssignorCooperativeSticky Assignor = "cooperative-sticky"
	AssignorRange             Assignor = "range"
	AssignorRoundRobin        Assignor = "roundrobin"
	AssignorSticky            Assignor = "sticky"
)

var eagerAssignors = map[Assignor]func() kgo.GroupBalancer{
	AssignorRange: kgo.RangeBalancer, AssignorRoundRobin: kgo.RoundRobinBalancer, AssignorSticky: kgo.StickyBalancer,
}

// maxFetchWait keeps a fetch well within the client's patience for an answer.
const maxFetchWait = time.Minute

// check returns an error for each setting that is out of range.
func (s *Settings) check() error {
	var errs []error
	if s.Assignor != "" && s.Assignor != AssignorCooperativeSticky && eagerAssignors[s.Assignor] == nil {
		errs = append(errs, fmt.Errorf("the assignor is %q; use cooperative-sticky, range, roundrobin or sticky", s.Assignor))
	}
	if s.InstanceID != "" && checkName(s.InstanceID) != nil {
		errs = append(errs, fmt.Errorf("the instance id is %.300q; it must be 1 to 249 letters, digits, dots, underscores and dashes", s.InstanceID))
	}
	if len(s.ClientID) > 256 || len(s.Rack) > 256 || strings.ContainsAny(s.ClientID+s.Rack, "\r\n") {
		errs = append(errs, errors.New("a client id or rack is at most 256 bytes, on one line"))
	}
	if min(s.FetchMaxBytes, s.FetchMinBytes) < 0 || max(s.FetchMaxBytes, s.FetchMinBytes) > maxWireBytes/2 || s.FetchMaxBytes > 0 && s.FetchMinBytes > s.FetchMaxBytes {
		errs = append(errs, errors.New("a fetch's sizes are at most 512 MiB, and the least is no more than the most"))
	}
	if s.FetchMaxWait != 0 && (s.FetchMaxWait < 10*time.Millisecond || s.FetchMaxWait > maxFetchWait) {
		errs = append(errs, fmt.Errorf("the fetch's wait is %v; it must be from 10ms to %v", s.FetchMaxWait, maxFetchWait))
	}
	if s.CommitInterval != 0 && (s.CommitInterval < 10*time.Millisecond || s.CommitInterval > time.Hour) {
		errs = append(errs, fmt.Errorf("the commit interval is %v; it must be from 10ms to 1h", s.CommitInterval))
	}
	return errors.Join(errs...)
}

// instance returns group.instance.id, or nil for a member that is not static.
func (s *Settings) instance() *string {
	if s.InstanceID == "" {
		return nil
	}
	return &s.InstanceID
}
