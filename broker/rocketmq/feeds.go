package rocketmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/rocketmq/internal/remoting"
	"github.com/weir/weir/internal/base/pause"
)

// A feed's topic is on two brokers, where there are two. Its primary is the first of them by name that answers. All members
// read there, so they see one order, and all move to the other while that broker is down.
const (
	feedCopies = 2

	// locateInterval is how often a reader checks where the primary is.
	locateInterval = 3 * time.Second

	// provideInterval is how often a member looks for a broker to take a missing copy.
	provideInterval = time.Minute
)

// A feedLocation is what a control last found out about a feed's topic.
type feedLocation struct {
	nodes    []node    // those that have it and answer, the primary first
	found    time.Time // zero after a failure
	provided time.Time
}

// use gives fn the feed's queue on each broker that has it and answers, the primary first.
func (c *control) use(ctx context.Context, feed broker.Feed, fn func([]queue) error) error {
	topic := c.feedTopic(c.group, feed)
	id := 0
	if feed == broker.Summaries {
		id = 1
	}
	// A member's readers keep this fresh, so its heartbeats do not wait for the name server.
	nodes, err := c.nodesOf(ctx, topic, 5*locateInterval)
	if err != nil {
		return prefix.OfTopic(topic, err)
	}
	err = fn(queuesAt(nodes, topic, id))
	if err != nil && ctx.Err() == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		h := c.locations[topic]
		h.found = time.Time{}
		c.locations[topic] = h
	}
	return prefix.OfTopic(topic, err)
}

func queuesAt(nodes []node, topic string, id int) (queues []queue) {
	for _, n := range nodes {
		queues = append(queues, queue{n, topic, id})
	}
	return queues
}

// nodesOf returns the nodes that have a feed's topic and answer, the primary first. It looks them up again if
// its last answer is older than maxAge.
func (c *control) nodesOf(ctx context.Context, topic string, maxAge time.Duration) ([]node, error) {
	c.mu.Lock()
	h := c.locations[topic]
	c.mu.Unlock()
	if time.Since(h.found) < maxAge {
		return h.nodes, nil
	}

	r, err := c.route(ctx, topic)
	isMissing := errors.Is(err, broker.ErrNoDestination)
	isShort := err == nil && len(r.nodes)+len(r.masterless) < feedCopies && time.Since(h.provided) > provideInterval
	switch {
	case c.member != "" && (isMissing || isShort):
		h.provided = time.Now()
		r.nodes, err = c.provideCopies(ctx, topic, &r)
	case err != nil && !isMissing && !errors.Is(err, errNoMaster) && h.nodes != nil && ctx.Err() == nil:
		r.nodes = h.nodes
		err = nil // the name server is away
	}
	if err == nil && len(r.nodes) > 1 {
		r.nodes, _, err = c.answering(ctx, r.nodes, topic)
	}
	if err != nil {
		return nil, err
	}
	h.nodes = r.nodes
	h.found = time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.locations[topic] = h
	return h.nodes, nil
}

// provideCopies creates a feed's topic on the first masters that lack it, and returns all that have it. It fails only if none has.
func (c *control) provideCopies(ctx context.Context, topic string, has *route) ([]node, error) {
	masters, clusters, err := c.masters(ctx)
	want := feedCopies - len(has.masterless)
	if len(clusters) > 1 { // a second broker might be of a cluster that is not the user's
		want = 1
	}
	nodes := slices.Clone(has.nodes)
	candidates := slices.DeleteFunc(masters, func(n node) bool { return slices.Contains(nodes, n) })
	if missing := want - len(nodes); err == nil && missing > 0 {
		var made []node
		made, _, err = askEach(ctx, candidates[:min(missing, len(candidates))], func(ctx context.Context, n node) error {
			return c.ensureOnNode(ctx, n, topic, 2, true)
		})
		nodes = append(nodes, made...)
	}
	if len(nodes) == 0 && remoting.CodeOf(err) != 0 && !errors.Is(err, broker.ErrDenied) && misconfigured(err) == nil {
		return nil, fmt.Errorf("%w: %w", broker.ErrNoDestination, err) // the broker refuses to create it
	}
	if len(nodes) == 0 {
		return nil, err
	}
	slices.SortFunc(nodes, func(a, b node) int { return cmp.Compare(a.name, b.name) })
	return nodes, nil
}

// awaitMove returns once a feed's primary is no longer where q is, or ctx ends.
func (c *control) awaitMove(ctx context.Context, q queue) error {
	for pause.For(ctx, locateInterval) {
		if nodes, err := c.nodesOf(ctx, q.topic, locateInterval/2); err == nil && nodes[0] != q.node {
			return fmt.Errorf("it is now read at %s, the master of broker %s", nodes[0].address, nodes[0].name)
		}
	}
	return nil
}
