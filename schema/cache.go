package schema

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/weir/weir/broker"
)

const (
	// cacheBytes bounds the text of the schemas that are kept. An entry counts as at least minEntryBytes.
	cacheBytes    = 16 << 20
	minEntryBytes = 4 << 10

	// A failure is remembered for a short time, so that a flood of messages does not cost a request each.
	maxFailures    = 4096
	unavailableFor = 500 * time.Millisecond
	unknownFor     = 10 * time.Second

	// loadTimeout bounds the requests for a schema and all that it refers to.
	loadTimeout = time.Minute
)

// A cache remembers the registry's answers, and asks once however many callers wait. When it is full, it forgets
// entries at random, so that a hit needs to write nothing.
type cache[K comparable, V any] struct {
	load func(context.Context, K) (value V, size int, err error)

	mu       sync.RWMutex
	values   map[K]*answer[V]
	bytes    int
	failures map[K]*answer[V] // kept apart, so that a flood of them displaces no value
	loading  map[K]*answer[V]
}

// An answer is the result of one load. Its fields are set before done is closed.
type answer[V any] struct {
	done    chan struct{}
	value   V
	size    int
	err     error
	expires time.Time // of a failure
}

func newCache[K comparable, V any](load func(context.Context, K) (V, int, error)) *cache[K, V] {
	return &cache[K, V]{load: load, values: map[K]*answer[V]{}, failures: map[K]*answer[V]{}, loading: map[K]*answer[V]{}}
}

// get returns the answer for key. If it is at hand, ctx does not matter.
func (c *cache[K, V]) get(ctx context.Context, key K) (value V, err error) {
	c.mu.RLock()
	a := c.known(key)
	c.mu.RUnlock()
	if a != nil {
		return a.value, a.err
	}
	if ctx.Err() == nil {
		a = c.ask(ctx, key)
		select {
		case <-a.done:
			return a.value, a.err
		case <-ctx.Done():
		}
	}
	return value, fmt.Errorf("%w: it has not answered yet: %w", broker.ErrDecoderUnavailable, ctx.Err())
}

// known returns the answer that is remembered, or nil. The caller holds the lock.
func (c *cache[K, V]) known(key K) *answer[V] {
	if a := c.values[key]; a != nil {
		return a
	}
	if a := c.failures[key]; a != nil && time.Now().Before(a.expires) {
		return a
	}
	return nil
}

// ask starts a load, unless another caller has. The load outlives ctx, since others may wait for it too.
func (c *cache[K, V]) ask(ctx context.Context, key K) *answer[V] {
	c.mu.Lock()
	defer c.mu.Unlock()
	if a := c.known(key); a != nil {
		return a
	}
	if a := c.loading[key]; a != nil {
		return a
	}
	a := &answer[V]{done: make(chan struct{})}
	c.loading[key] = a
	go func() {
		defer close(a.done)
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), loadTimeout)
		defer cancel()
		a.value, a.size, a.err = c.load(ctx, key)
		c.remember(key, a)
	}()
	return a
}

func (c *cache[K, V]) remember(key K, a *answer[V]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.loading, key)
	delete(c.failures, key)
	if a.err != nil {
		c.rememberFailure(key, a)
		return
	}
	a.size = max(a.size, minEntryBytes)
	c.bytes += a.size
	for other, old := range c.values {
		if c.bytes <= cacheBytes {
			break
		}
		c.bytes -= old.size
		delete(c.values, other)
	}
	c.values[key] = a
}

func (c *cache[K, V]) rememberFailure(key K, a *answer[V]) {
	lasts := unknownFor
	if errors.Is(a.err, broker.ErrDecoderUnavailable) {
		lasts = unavailableFor
	}
	a.expires = time.Now().Add(lasts)
	if len(c.failures) == maxFailures {
		clear(c.failures)
	}
	c.failures[key] = a
}
