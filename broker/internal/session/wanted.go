package session

import (
	"context"
	"sync"

	"github.com/weir/weir/broker"
)

// A WantedFunc reports whether the member wants to consume a queue. The channel is closed when
// the answer may have changed.
type WantedFunc func() (wanted bool, changed <-chan struct{})

// TopicWanted wants a topic unless the member's weight on it is zero.
func TopicWanted(sub *broker.Subscription, topic string) WantedFunc {
	return func() (bool, <-chan struct{}) {
		share, changed := sub.Share(topic)
		return share.Weight > 0, changed
	}
}

// While waits until the queue is wanted, and then runs session with a context that ends when it is
// wanted no longer. It calls idle whenever it has to wait.
func (w WantedFunc) While(ctx context.Context, idle func(), session func(context.Context) error) error {
	if !w.await(ctx, true, idle) {
		return nil
	}
	wanted, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer cancel()
	watcher.Go(func() {
		w.await(wanted, false, func() {})
		cancel()
	})
	err := session(wanted)
	if wanted.Err() != nil {
		return nil // The session was told to end, so its error is no failure.
	}
	return err
}

// await waits until w gives the answer want. It returns false if ctx ends first.
func (w WantedFunc) await(ctx context.Context, want bool, waiting func()) bool {
	for {
		wanted, changed := w()
		if wanted == want {
			return true
		}
		waiting()
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}
