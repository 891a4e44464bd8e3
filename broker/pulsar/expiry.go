package pulsar

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"
)

// A namespace can have the broker delete each subscription that has had no consumer for some time. weir keeps dead letters,
// replays, commands and its state behind just such subscriptions. The broker exempts a replicated one, and whoever may
// subscribe can ask for that. In a namespace with one cluster it has no other effect.

const exemptInterval = time.Minute

// subscribeDurably gives a topic of weir's own a subscription that does not expire, or makes the one that it has so.
func (b *Broker) subscribeDurably(ctx context.Context, t topic, name string) error {
	err := send(ctx, b, http.MethodPut, t.subscription(name, "?replicated=true"), earliest)
	if errors.Is(err, errExists) {
		b.exemptFromExpiry(ctx, t, name)
		return nil
	}
	return err
}

// exemptFromExpiry marks a subscription that exists as replicated, at most once in exemptInterval. weir doctor reports one for which that fails.
func (b *Broker) exemptFromExpiry(ctx context.Context, t topic, name string) {
	path := t.subscription(name, "/replicatedSubscriptionStatus")
	if last, tried := b.exemptedAt.Load(path); tried && time.Since(last.(time.Time)) < exemptInterval {
		return
	}
	b.exemptedAt.Store(path, time.Now())
	_ = send(ctx, b, http.MethodPost, path, true) // the subscription works all the same
}

// subscriptionExpiry returns for how long a topic keeps a subscription with no consumer, or zero for no limit.
func (b *Broker) subscriptionExpiry(ctx context.Context, t topic) (time.Duration, error) {
	minutes, err := get[int64](ctx, b, t.path("/subscriptionExpirationTime?applied=true"))
	if err != nil { // an older broker has this policy only for namespaces
		minutes, err = get[int64](ctx, b, t.namespacePath("/subscriptionExpirationTime"))
	}
	return time.Duration(minutes) * time.Minute, err
}

// messageTTL returns after how long a topic drops a message that has not been acknowledged, or zero for never.
func (b *Broker) messageTTL(ctx context.Context, t topic) (time.Duration, error) {
	seconds, err := get[int64](ctx, b, t.path("/messageTTL?applied=true"))
	return time.Duration(seconds) * time.Second, err
}

// namespaceTTL returns the message TTL that a topic would have if it were created, or zero if there is none or it cannot be read.
func (b *Broker) namespaceTTL(ctx context.Context, t topic) time.Duration {
	seconds, _ := get[int64](ctx, b, t.namespacePath("/messageTTL"))
	return time.Duration(seconds) * time.Second
}

// expires reports whether a subscription exists on some partition without being exempt from expiry.
func expires(parts []stats, name string) bool {
	return slices.ContainsFunc(parts, func(part stats) bool {
		s := part.Subscriptions[name]
		return s != nil && !s.IsReplicated
	})
}
