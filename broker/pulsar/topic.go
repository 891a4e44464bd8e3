package pulsar

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/broker"
)

const (
	persistent   = "persistent://"
	partitionTag = "-partition-"
)

var topicName = regexp.MustCompile(`^((persistent://)?[-=:.\w]+/[-=:.\w]+/)?[-=:.\w]{1,255}$`)

func checkName(name string) error {
	if !topicName.MatchString(name) || strings.Contains(name, partitionTag) || strings.Contains("/"+name+"/", "/../") || strings.Contains("/"+name+"/", "/./") {
		return errors.New("a Pulsar topic is NAME or [persistent://]TENANT/NAMESPACE/NAME, of letters, digits and - = : . _, and not one partition")
	}
	return nil
}

// A topic is a topic or a partition, as TENANT/NAMESPACE/NAME.
type topic struct {
	name       string
	partitions int // zero if it is not partitioned
}

// resolve returns the topic that a name stands for. It does no I/O, so the number of partitions is not set.
func (b *Broker) resolve(name string) topic {
	name = strings.TrimPrefix(name, persistent)
	if !strings.Contains(name, "/") {
		name = b.namespace + "/" + name
	}
	return topic{name: name}
}

// canonicalName gives a topic its short name in the URL's namespace, and its full name in any other.
func (b *Broker) canonicalName(name string) string {
	if checkName(name) != nil {
		return name
	}
	t := b.resolve(name)
	if short, here := strings.CutPrefix(t.name, b.namespace+"/"); here {
		return short
	}
	return t.url()
}

func (t topic) url() string { return persistent + t.name }

// path returns a path of the admin API under the topic.
func (t topic) path(rest string) string { return "persistent/" + t.name + rest }

// namespacePath returns a path of the admin API under the topic's namespace.
func (t topic) namespacePath(rest string) string {
	return "namespaces/" + t.name[:strings.LastIndex(t.name, "/")] + rest
}

// subscription returns a path of the admin API under one of the topic's subscriptions.
func (t topic) subscription(name, rest string) string {
	return t.path("/subscription/" + url.PathEscape(name) + rest)
}

// count returns the number of partitions, which is 1 for a topic that is not partitioned.
func (t topic) count() int { return max(1, t.partitions) }

// part returns one partition, or the topic itself if it is not partitioned.
func (t topic) part(i int) topic {
	if t.partitions == 0 {
		return t
	}
	return topic{name: t.name + partitionTag + strconv.Itoa(i)}
}

// find looks up a topic's partitions. It returns broker.ErrNoDestination for one that does not exist, and
// never creates it.
func (b *Broker) find(ctx context.Context, name string) (topic, error) {
	t := b.resolve(name)
	if err := b.checkProtocol(ctx); err != nil {
		return t, err
	}
	meta, err := get[struct{ Partitions int }](ctx, b, t.path("/partitions?checkAllowAutoCreation=false"))
	t.partitions = meta.Partitions
	return t, err
}

// getEachPartition returns one of the admin API's pages for each partition.
func getEachPartition[T any](ctx context.Context, b *Broker, t topic, page, query string) ([]T, error) {
	if t.partitions == 0 {
		one, err := get[T](ctx, b, t.path("/"+page+"?"+query))
		return []T{one}, err
	}
	all, err := get[struct{ Partitions map[string]T }](ctx, b, t.path("/partitioned-"+page+"?perPartition=true&"+query))
	if errors.Is(err, broker.ErrNoDestination) {
		err = nil // no partition has any
	}
	parts := make([]T, t.partitions)
	for i := 0; err == nil && i < len(parts); i++ {
		// The list leaves out a partition that is away, and one that is not made yet or was deleted for being idle.
		var listed bool
		parts[i], listed = all.Partitions[t.part(i).url()]
		if !listed {
			parts[i], err = get[T](ctx, b, t.part(i).path("/"+page+"?"+query))
			if errors.Is(err, broker.ErrNoDestination) {
				err = nil
			}
		}
	}
	return parts, err
}

type stats struct {
	MsgInCounter, BytesInCounter int64
	Subscriptions                map[string]*subscriptionStats
}

// subscriptionStats count entries, and a producer's batch is one entry.
type subscriptionStats struct {
	MsgBacklog, BacklogSize          int64
	TotalMsgExpired                  int64
	EarliestMsgPublishTimeInBacklog  int64
	BlockedSubscriptionOnUnackedMsgs bool
	IsReplicated                     bool
	Consumers                        []consumerStats
}

type consumerStats struct {
	ConsumerName, Address string
	LastAckedTimestamp    int64
	Metadata              map[string]string

	MsgOutCounter, AvailablePermits int64
	BlockedConsumerOnUnackedMsgs    bool
}

// member returns the id of the member that a consumer belongs to.
func (c *consumerStats) member() string {
	return strings.TrimSuffix(c.ConsumerName, "#"+c.Metadata[sliceField])
}

// statsOf returns a topic, and the statistics of each of its partitions. query has more parameters for the
// admin API.
func (b *Broker) statsOf(ctx context.Context, name, query string) (topic, []stats, error) {
	t, err := b.find(ctx, name)
	if err != nil {
		return t, nil, err
	}
	parts, err := getEachPartition[stats](ctx, b, t, "stats", "excludePublishers=true&getPreciseBacklog=true&"+query)
	return t, parts, err
}

// Subscriptions that nobody consumes, and that are there to keep a topic's messages.
const (
	deadLetterSubscription = "weir-dlq"
	feedSubscription       = "weir-keep"
)

// retention lets a group that starts later read a topic that weir has created, as on Kafka.
const retention = 7 * 24 * time.Hour

// Ensure implements broker.Broker.
func (b *Broker) Ensure(ctx context.Context, d broker.Destination) error {
	if d.DeadLettersOf != "" {
		_, err := b.ensure(ctx, d.Name, d.Partitions, deadLetterSubscription)
		return prefix.OfTopic(d.Name, err)
	}
	if _, err := b.find(ctx, d.Name); !errors.Is(err, broker.ErrNoDestination) {
		return prefix.OfTopic(d.Name, err)
	}
	t, err := b.ensure(ctx, d.Name, d.Partitions, "")
	if err != nil {
		return prefix.OfTopic(d.Name, err)
	}
	err = send(ctx, b, http.MethodPost, t.path("/retention"), map[string]int{"retentionTimeInMinutes": int(retention.Minutes()), "retentionSizeInMB": -1})
	if err != nil {
		err = fmt.Errorf("it is created, but keeps no message until a group has subscribed, since it cannot be given a retention: %w", err)
	}
	return prefix.OfTopic(d.Name, err)
}

// ensure creates a topic unless it exists. It also gives it a subscription, unless that name is empty, since
// Pulsar drops messages that no subscription waits for.
func (b *Broker) ensure(ctx context.Context, name string, partitions int, subscription string) (topic, error) {
	t, err := b.find(ctx, name)
	missing := errors.Is(err, broker.ErrNoDestination)
	if missing {
		err = unlessExists(b.create(ctx, t, partitions))
		if err == nil {
			t, err = b.find(ctx, name)
		}
	}
	if err != nil || subscription == "" {
		return t, err
	}
	if missing {
		_, _ = b.call(ctx, http.MethodPost, t.path("/messageTTL?messageTTL=0"), nil) // without the permission, weir doctor finds the namespace's
	}
	return t, b.subscribeDurably(ctx, t, subscription)
}

// create creates a topic, which with zero partitions is not partitioned.
func (b *Broker) create(ctx context.Context, t topic, partitions int) (err error) {
	if partitions > 0 {
		err = send(ctx, b, http.MethodPut, t.path("/partitions"), partitions)
	} else {
		_, err = b.call(ctx, http.MethodPut, t.path(""), nil)
	}
	if errors.Is(err, broker.ErrNoDestination) {
		return fmt.Errorf("its namespace: %w", broker.ErrNoDestination)
	}
	if errors.Is(err, broker.ErrDenied) && partitions == 0 {
		// Only an administrator may create one so, but most namespaces let a producer.
		return b.producers.use(ctx, b, t, nil, func(*producer) error { return nil })
	}
	return err
}

// subscribeAt creates a subscription at a position. It leaves one that exists as it is.
func (b *Broker) subscribeAt(ctx context.Context, t topic, name string, at position) error {
	return unlessExists(send(ctx, b, http.MethodPut, t.subscription(name, ""), at))
}

// Remove implements ops.Remover.
func (b *Broker) Remove(ctx context.Context, name, group string) error {
	names := []string{name, b.retryTopic(name, group), b.stateTopic(name, group)}
	for _, feed := range []broker.Feed{broker.Heartbeats, broker.Summaries, broker.Commands} {
		names = append(names, b.feedTopic(group, feed))
	}
	shards, _ := b.allShards(ctx, name, group) // The topic may be gone already.
	for _, s := range shards {
		names = append(names, b.parkedTopic(name, group, s))
	}
	for _, name := range names {
		t, err := b.find(ctx, name)
		if rest := "?force=true"; err == nil {
			if t.partitions > 0 {
				rest = "/partitions" + rest
			}
			_, err = b.call(ctx, http.MethodDelete, t.path(rest), nil)
		}
		if err != nil && !errors.Is(err, broker.ErrNoDestination) {
			return prefix.OfTopic(name, err)
		}
	}
	return nil
}
