package kafka

import (
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A committer sends a session's commits with a client that does nothing else. A broker serves the
// requests of a connection in order, and a commit waits for any replica that has just died. On the
// group's own connection it would hold up the heartbeats, and without those no handler starts.
type committer struct {
	mu        sync.Mutex
	client    *kgo.Client // opened at the first commit, when the cluster's nodes are known
	closed    bool
	lastEnded time.Time // of the last commit, whether or not it succeeded
}

// send sends a commit, and records when it ended.
func (c *committer) send(ctx context.Context, b *Broker, req *kmsg.OffsetCommitRequest) error {
	client, err := c.connect(b)
	if err != nil {
		return err
	}
	err = sendCommit(ctx, client, req)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastEnded = time.Now()
	return err
}

// connect returns the committer's client, and opens it on first use.
func (c *committer) connect(b *Broker) (_ *kgo.Client, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, kgo.ErrClientClosed
	}
	if c.client == nil {
		c.client, err = b.newClient()
	}
	return c.client, err
}

// sinceLast returns the time since the last commit ended.
func (c *committer) sinceLast() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Since(c.lastEnded)
}

func (c *committer) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	if c.client != nil {
		c.client.Close()
	}
}
