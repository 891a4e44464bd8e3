package kafka

import (
	"context"
	"errors"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/broker"
)

const (
	// avoidDropped is how long a node is not dialled after the cluster was last seen without it.
	avoidDropped = 10 * time.Second

	// avoidSilent is the same for an address of the URL that gave no answer while another did.
	avoidSilent = time.Minute
)

var errNodeDropped = errors.New("the cluster no longer lists this node")

// A nodeSet is what all clients of a Broker know of the cluster's nodes.
//
// A frozen node keeps its connections open, and each client would wait 10 to 20 s for each request to
// it, also after the cluster has moved its work elsewhere. So once the cluster stops listing a node, the
// nodeSet closes all connections to it and refuses new ones, and the clients turn to the others at once.
type nodeSet struct {
	configured []string // the addresses in the URL

	mu     sync.Mutex
	listed []string // the addresses in the latest metadata
	nodes  map[string]*node
}

// A node is an address that has been dialled or listed.
type node struct {
	// wasListed is false of an address that may be a load balancer's, which no metadata has.
	wasListed    bool
	avoidedUntil time.Time

	// connections ends, with all that were opened under it, at a call of disconnect.
	connections context.Context
	disconnect  context.CancelFunc
}

// avoid closes the node's connections, and refuses new ones for a while.
func (n *node) avoid(d time.Duration) {
	n.avoidedUntil = time.Now().Add(d)
	n.disconnect()
	n.connections, n.disconnect = context.WithCancel(context.Background())
}

// at returns the node with an address, and adds it if it is new. The caller holds the lock.
func (s *nodeSet) at(address string) *node {
	n := s.nodes[address]
	if n == nil {
		n = new(node)
		n.connections, n.disconnect = context.WithCancel(context.Background())
		s.nodes[address] = n
	}
	return n
}

// seeds returns the addresses with which a new client starts. They include those that the cluster
// has listed, since the URL may name only the node that is down.
func (s *nodeSet) seeds() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	seeds := slices.DeleteFunc(slices.Clone(s.configured), func(address string) bool {
		return time.Now().Before(s.at(address).avoidedUntil)
	})
	for _, address := range s.listed {
		if !slices.Contains(seeds, address) {
			seeds = append(seeds, address)
		}
	}
	return seeds
}

// everListed reports whether the cluster has answered once, which shows that the URL is right.
func (s *nodeSet) everListed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.listed) > 0
}

// update takes the nodes of a metadata response. silent are seeds that were asked first and did not answer.
func (s *nodeSet) update(brokers []kmsg.MetadataResponseBroker, silent ...string) {
	if len(brokers) == 0 {
		return // a node that has just started may know of none
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listed = s.listed[:0]
	for _, b := range brokers {
		s.listed = append(s.listed, net.JoinHostPort(b.Host, strconv.Itoa(int(b.Port))))
	}
	for address, n := range s.nodes {
		switch {
		case slices.Contains(s.listed, address):
		case n.wasListed:
			n.avoid(avoidDropped)
		case slices.Contains(silent, address):
			n.avoid(avoidSilent)
		}
	}
	for _, address := range s.listed {
		n := s.at(address)
		n.wasListed = true
		n.avoidedUntil = time.Time{}
	}
}

// guard returns a dialer whose connections end when the cluster drops their node.
func (s *nodeSet) guard(dial broker.Dialer) broker.Dialer {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		s.mu.Lock()
		n := *s.at(address)
		s.mu.Unlock()
		dropped := &net.OpError{Op: "dial", Net: network, Err: errNodeDropped}
		if time.Now().Before(n.avoidedUntil) {
			return nil, dropped
		}

		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stop := context.AfterFunc(n.connections, cancel)
		defer stop()
		conn, err := dial(ctx, network, address)
		if err != nil && n.connections.Err() != nil {
			return nil, dropped
		}
		if err != nil {
			return nil, err
		}
		unguard := context.AfterFunc(n.connections, func() { _ = conn.Close() }) // its user gets the error
		return &guardedConn{conn, unguard}, nil
	}
}

// A guardedConn is a connection that the nodeSet closes when the cluster drops its node.
type guardedConn struct {
	net.Conn
	unguard func() bool
}

func (c *guardedConn) Close() error {
	c.unguard()
	return c.Conn.Close()
}
