package pulsar

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
)

// subscriptions returns the topics of each subscription in the URL's namespace, but for weir's own.
func (b *Broker) subscriptions(ctx context.Context) (map[string][]string, error) {
	urls, err := get[[]string](ctx, b, "persistent/"+b.namespace)
	if errors.Is(err, broker.ErrDenied) || errors.Is(err, broker.ErrNoDestination) {
		return nil, fmt.Errorf("cannot list the namespace %s; name the topics, or put their namespace into the URL: %w", b.namespace, err)
	}
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	topics := map[string][]string{}
	var asking errgroup.Group
	asking.SetLimit(8)
	for _, url := range urls {
		name, partition, _ := strings.Cut(url[strings.LastIndex(url, "/")+1:], partitionTag)
		if partition != "" && partition != "0" || checkName(name) != nil || strings.Contains(name, ".weir.") {
			continue
		}
		asking.Go(func() error {
			names, _ := get[[]string](ctx, b, b.resolve(url).path("/subscriptions")) // it may be gone, or not this user's
			mu.Lock()
			defer mu.Unlock()
			for _, group := range names {
				if group != deadLetterSubscription && group != feedSubscription && !strings.HasPrefix(group, "partition.") {
					topics[group] = append(topics[group], name)
				}
			}
			return ctx.Err()
		})
	}
	err = asking.Wait()
	for group, names := range topics {
		topics[group] = slices.DeleteFunc(slices.Clone(names), func(name string) bool {
			return strings.HasSuffix(name, "."+group+".retry") || slices.ContainsFunc(names, func(source string) bool { return name == b.retryTopic(source, group) })
		})
	}
	maps.DeleteFunc(topics, func(_ string, names []string) bool { return len(names) == 0 })
	return topics, err
}

// Groups implements ops.GroupDescriber.
func (b *Broker) Groups(ctx context.Context) ([]string, error) {
	topics, err := b.subscriptions(ctx)
	return slices.Sorted(maps.Keys(topics)), prefix.Add(err)
}

// DescribeGroup implements ops.GroupDescriber. Its lag counts a producer's batch as one.
func (b *Broker) DescribeGroup(ctx context.Context, group string, topics []string) (s ops.GroupDescription, err error) {
	if len(topics) == 0 {
		all, err := b.subscriptions(ctx)
		if err != nil {
			return s, prefix.Add(err)
		}
		topics = all[group]
	}
	consumers := map[string]ops.Consumer{}
	var mu sync.Mutex
	addConsumer := func(c consumerStats, weir, idle bool) {
		mu.Lock()
		defer mu.Unlock()
		host, _, _ := net.SplitHostPort(strings.TrimPrefix(c.Address, "/"))
		consumers[c.member()] = ops.Consumer{ID: c.member(), Host: host, Weir: weir, Idle: idle}
	}
	present, _ := b.present(ctx, group) // without the permission, members show only by their partitions
	for _, c := range present {
		addConsumer(c, true, true)
	}
	topics = slices.Sorted(slices.Values(topics))
	parts := make([][]ops.PartitionLag, len(topics))
	errs := make([]error, len(topics))
	var asking errgroup.Group
	asking.SetLimit(maxFetches)
	for i, name := range topics {
		asking.Go(func() error {
			parts[i], errs[i] = b.describeTopic(ctx, name, group, func(c consumerStats) { addConsumer(c, c.Metadata[sliceField] != "", false) })
			return nil
		})
	}
	_ = asking.Wait() // each error is in errs
	for i, name := range topics {
		if errors.Is(errs[i], broker.ErrNoDestination) {
			s.Missing = append(s.Missing, name)
		} else if errs[i] != nil {
			return s, prefix.OfTopic(name, errs[i])
		}
		s.Parts = append(s.Parts, parts[i]...)
	}
	for _, id := range slices.Sorted(maps.Keys(consumers)) {
		s.Consumers = append(s.Consumers, consumers[id])
	}
	return s, nil
}

// describeTopic returns the lag of each partition of a topic, and passes each of the group's consumers to
// addConsumer. The offsets come from a partition's internal statistics, and the counts from its subscription.
func (b *Broker) describeTopic(ctx context.Context, name, group string, addConsumer func(consumerStats)) (lags []ops.PartitionLag, err error) {
	source, sourceStats, err := b.statsOf(ctx, name, "getEarliestTimeInBacklog=true")
	if err != nil {
		return nil, err
	}
	logs, err := getEachPartition[internalStats](ctx, b, source, "internalStats", "")
	if err != nil {
		return nil, err
	}
	_, retryStats, _ := b.statsOf(ctx, b.retryTopic(name, group), "") // there is no retry topic before a replay
	for i := range logs {
		lag := logs[i].describe(group)
		lag.Topic = name
		lag.Partition = int32(i)
		lag.Replays = backlogOf(retryStats, i, group)

		subscription := sourceStats[i].Subscriptions[group]
		if subscription == nil { // The group has read nothing here, so all that is stored is its lag.
			lag.Lag = lag.Count(ops.Span{From: lag.Start, To: lag.End})
			lags = append(lags, lag)
			continue
		}
		lag.Lag = subscription.MsgBacklog + lag.Replays
		if subscription.MsgBacklog > 0 && subscription.EarliestMsgPublishTimeInBacklog > 0 {
			lag.Oldest = time.UnixMilli(subscription.EarliestMsgPublishTimeInBacklog)
		}
		lag.Owner = ownerAmong(subscription.Consumers)
		for _, c := range subscription.Consumers {
			addConsumer(c)
		}
		lags = append(lags, lag)
	}
	return lags, nil
}

// ownerAmong returns the member that all of a partition's consumers belong to, or ops.SeveralOwners.
func ownerAmong(consumers []consumerStats) (owner string) {
	for _, c := range consumers {
		if owner != "" && owner != c.member() {
			return ops.SeveralOwners
		}
		owner = c.member()
	}
	return owner
}

// Seek implements ops.Seeker.
func (b *Broker) Seek(ctx context.Context, group string, to []ops.Position) error {
	topics := map[string]topic{}
	for _, p := range to {
		if _, known := topics[p.Topic]; known {
			continue
		}
		t, parts, err := b.statsOf(ctx, p.Topic, "")
		topics[p.Topic] = t
		if err != nil {
			return prefix.OfTopic(p.Topic, err)
		}
		for _, part := range parts {
			if s := part.Subscriptions[group]; s != nil && len(s.Consumers) > 0 {
				return prefix.Add(fmt.Errorf("consumer %q of group %q has or asks for partitions; stop or drain it first", s.Consumers[0].ConsumerName, group))
			}
		}
	}
	if err := b.forgetProgress(ctx, group, to); err != nil {
		return prefix.Add(err)
	}
	for _, p := range to {
		part := topics[p.Topic].part(int(p.Partition))
		err := send(ctx, b, http.MethodPost, part.subscription(group, "/resetcursor"), positionOf(p.Offset))
		if errors.Is(err, broker.ErrNoDestination) {
			err = b.subscribeAt(ctx, part, group, positionOf(p.Offset))
		}
		if err != nil {
			return prefix.OfTopic(part.name, err)
		}
	}
	return nil
}

// forgetProgress clears the saved progress of partitions, in all of their slices, however many the members
// had.
func (b *Broker) forgetProgress(ctx context.Context, group string, to []ops.Position) error {
	for _, p := range to {
		shared := b.sharedStateOf(p.Topic, group, shardID{partition: int(p.Partition)})
		err := send(ctx, b, http.MethodPut, shared.topic.subscription(shared.name, "/properties"), stateFields{})
		if err != nil && !errors.Is(err, broker.ErrNoDestination) && !errors.Is(err, broker.ErrDenied) { // a group with no pattern has none
			return err
		}
		t := b.resolve(b.stateTopic(p.Topic, group))
		names, err := get[[]string](ctx, b, t.path("/subscriptions"))
		if err != nil && !errors.Is(err, broker.ErrNoDestination) {
			return err
		}
		for _, name := range names {
			if !strings.HasPrefix(name+".", fmt.Sprint("partition.", p.Partition, ".")) {
				continue
			}
			if err := send(ctx, b, http.MethodPut, t.subscription(name, "/properties"), stateFields{}); err != nil {
				return err
			}
		}
	}
	return nil
}
