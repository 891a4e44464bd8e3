package kafka

import (
	"net"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A client has a connection to a node for each kind of request, and another to each seed that it has asked.
// It closes one that has been idle for once to twice its timeout.
const (
	// usualIdleTimeout is twice the longest time between a member's heartbeats.
	usualIdleTimeout = 10 * time.Second

	// sessionIdleTimeout is longer, since a session asks random nodes for metadata, and would keep logging in to them.
	sessionIdleTimeout = 30 * time.Second

	// seedGrace is how long the requests at a client's seeds have to finish, once it has reached a node.
	seedGrace = time.Second
)

// newClient returns a client with the Broker's options, followed by opts. It does no I/O.
func (b *Broker) newClient(opts ...kgo.Opt) (*kgo.Client, error) {
	return b.newClientWithIdleTimeout(usualIdleTimeout, opts...)
}

// newClientWithIdleTimeout is newClient with another default for how long idle connections stay.
func (b *Broker) newClientWithIdleTimeout(timeout time.Duration, opts ...kgo.Opt) (*kgo.Client, error) {
	defaults := []kgo.Opt{kgo.SeedBrokers(b.nodes.seeds()...), kgo.ConnIdleTimeout(timeout), kgo.WithHooks(new(seedCloser))}
	b.opening.Lock()
	defer b.opening.Unlock()
	return kgo.NewClient(slices.Concat(defaults, b.opts, opts)...)
}

// A seedCloser closes the connections over which a client has found the cluster's nodes. The seeds stay, for when no node answers.
type seedCloser struct {
	client *kgo.Client
	once   sync.Once
}

// OnNewClient implements kgo.HookNewClient.
func (s *seedCloser) OnNewClient(client *kgo.Client) { s.client = client }

// OnBrokerConnect implements kgo.HookBrokerConnect. The ids of seeds are negative.
func (s *seedCloser) OnBrokerConnect(node kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	if err == nil && node.NodeID >= 0 {
		s.once.Do(func() { time.AfterFunc(seedGrace, s.closeSeeds) })
	}
}

// closeSeeds replaces the seeds with themselves. The client sends a request that is still under way there to a node instead.
func (s *seedCloser) closeSeeds() {
	_ = s.client.UpdateSeedBrokers(seedsOf(s.client)...) // it has accepted these addresses before
}

// seedsOf returns the addresses with which a client was made.
func seedsOf(client *kgo.Client) []string {
	addresses, _ := client.OptValue(kgo.SeedBrokers).([]string)
	return addresses
}
