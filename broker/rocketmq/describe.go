package rocketmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/broker/rocketmq/internal/remoting"
	"github.com/weir/weir/internal/progress"
)

var systemGroup = regexp.MustCompile(`^(CID_ONS|CID_RMQ_SYS_|CID_SYS_RMQ_)|^(TOOLS_CONSUMER|FILTERSRV_CONSUMER|SELF_TEST_C_GROUP)$`)

// Groups implements ops.GroupDescriber.
func (b *Broker) Groups(ctx context.Context) (groups []string, err error) {
	nodes, _, err := b.tools.masters(ctx)
	if err != nil {
		return nil, prefix.Add(err)
	}
	var mu sync.Mutex
	_, _, err = askEach(ctx, nodes, func(ctx context.Context, n node) error {
		all, err := remoting.Decode[struct{ SubscriptionGroupTable map[string]struct{} }](b.tools.call(ctx, n, getAllGroups, nil))
		mu.Lock()
		defer mu.Unlock()
		groups = slices.AppendSeq(groups, maps.Keys(all.SubscriptionGroupTable))
		return err
	})
	slices.Sort(groups)
	return slices.DeleteFunc(slices.Compact(groups), systemGroup.MatchString), prefix.Add(err)
}

// members returns the ids of a group's consumers at all masters. Its other results are those of askEach.
func (c *client) members(ctx context.Context, group string) (ids []string, answered []node, failures map[string]error, err error) {
	nodes, _, err := c.masters(ctx)
	if err != nil {
		return nil, nil, nil, err
	}
	var mu sync.Mutex
	answered, failures, err = askEach(ctx, nodes, func(ctx context.Context, n node) error {
		more, err := c.consumers(ctx, n, group)
		mu.Lock()
		defer mu.Unlock()
		ids = append(ids, more...)
		return err
	})
	slices.Sort(ids)
	return slices.Compact(ids), answered, failures, err
}

// A describer builds one ops.GroupDescription.
type describer struct {
	*positionReader
	ops.GroupDescription
	group     string
	consumers []string
	failures  map[string]error // of the masters that are listed and do not answer, by name
}

// topics returns the topics on which the group has an offset, without its retry and parked topics.
func (d *describer) topics(ctx context.Context, nodes []node) (topics []string, err error) {
	for _, n := range nodes {
		more, err := d.topicsOn(ctx, n, d.group)
		if err != nil {
			return nil, err
		}
		topics = append(topics, more...)
	}
	all := slices.Clone(topics)
	return slices.DeleteFunc(topics, func(name string) bool {
		isShared := name == d.sharedName(broker.RoleRetry, d.group) || name == d.sharedName(broker.RoleParked, d.group)
		return isShared || name == retryPrefix+d.group || slices.ContainsFunc(all, func(source string) bool {
			return name == d.retryTopic(source, d.group) || name == d.parkedTopic(source, d.group)
		})
	}), nil
}

// DescribeGroup implements ops.GroupDescriber.
func (b *Broker) DescribeGroup(ctx context.Context, group string, topics []string) (ops.GroupDescription, error) {
	ids, answered, failures, err := b.tools.members(ctx, group)
	s := &describer{positionReader: b.tools.newPositionReader(), group: group, consumers: ids, failures: failures}
	if err == nil && len(topics) == 0 {
		topics, err = s.topics(ctx, answered)
	}
	if err != nil {
		return ops.GroupDescription{}, prefix.Add(err)
	}
	for _, topic := range slices.Compact(slices.Sorted(slices.Values(topics))) {
		if err := s.addTopic(ctx, topic); err != nil {
			return s.GroupDescription, prefix.OfTopic(topic, err)
		}
	}
	if len(topics) == 0 {
		s.addSilentBrokers(ctx)
	}
	for _, id := range ids {
		member, ours := strings.CutPrefix(id, clientPrefix)
		one := ops.Consumer{ID: member, Weir: ours, Idle: ours && !slices.ContainsFunc(s.Parts, func(p ops.PartitionLag) bool { return p.Owner == member })}
		if host, _, has := strings.Cut(id, "@"); has && !ours {
			one.Host = host
		}
		s.Consumers = append(s.Consumers, one)
	}
	return s.GroupDescription, nil
}

// addTopic adds the lag of each of a topic's queues, or why that cannot be read.
func (d *describer) addTopic(ctx context.Context, topic string) error {
	listed, err := d.route(ctx, topic)
	if errors.Is(err, broker.ErrNoDestination) {
		d.Missing = append(d.Missing, topic)
		return nil
	}
	if err != nil && len(listed.masterless) == 0 {
		return err
	}
	// Partitions are numbered over all brokers, also those that are down, but only live ones can be asked.
	live := listed
	live.nodes = slices.DeleteFunc(slices.Clone(listed.nodes), func(n node) bool { return d.failures[n.name] != nil })
	queues := d.layoutOf(ctx, &listed, d.storedLayout(ctx, &live, d.group)).queues(topic, live.nodes)

	first := len(d.Parts)
	for i, q := range queues {
		var p ops.PartitionLag
		err := d.failures[q.name]
		if err == nil && q.address == "" {
			err = fmt.Errorf("%w on broker %s", errNoMaster, q.name)
		}
		if err == nil {
			p, err = d.queueLag(ctx, q, d.group)
			if ctx.Err() != nil || remoting.CodeOf(err) != 0 { // a refusal is no outage
				return cmp.Or(err, ctx.Err())
			}
			if err != nil {
				d.failures[q.name] = err
			}
		}
		if err != nil {
			d.Unreadable = append(d.Unreadable, fmt.Sprintf("partition %d of %q (queue %s) cannot be read: %v", i, topic, q, err))
			continue
		}
		p.Partition = int32(i)
		if !slices.Contains(d.consumers, clientPrefix+p.Owner) {
			p.Owner = ""
		}
		d.Parts = append(d.Parts, p)
	}
	d.findOldestMessage(ctx, queues, d.Parts[first:], d.group)
	return nil
}

// addSilentBrokers lists the brokers that do not answer as unreadable. It is for a group with no topic on the
// others, which may have one there.
func (d *describer) addSilentBrokers(ctx context.Context) {
	brokers, _ := d.cluster(ctx) // it has just answered
	for _, data := range brokers {
		err := d.failures[data.BrokerName]
		if _, live := data.master(); !live && d.isOurs(&data) {
			err = fmt.Errorf("%w on broker %s", errNoMaster, data.BrokerName)
		}
		if err != nil {
			d.Unreadable = append(d.Unreadable, fmt.Sprintf("the group's queues on one broker, if it has any, cannot be read: %v", err))
		}
	}
}

// queueLag returns how far a group has come in a queue, with its replays and its owner.
func (r *positionReader) queueLag(ctx context.Context, q queue, group string) (ops.PartitionLag, error) {
	var seen leaseView
	if r.readLease(ctx, q, group, &seen, true) != nil { // a group that is not weir's has no state
		seen.last = &state{Released: true}
	}
	p, err := r.feedLag(ctx, q, group, seen.last.Progress)
	if !seen.last.Released {
		p.Owner = seen.last.member()
	}
	// The retry topic may not exist, and then it adds nothing.
	retryQueue := r.side(broker.RoleRetry, q, group)
	if replays, err := r.feedLag(ctx, retryQueue, group, seen.last.Replays); err == nil {
		p.Lag += replays.Lag
		p.Replays = replays.Lag
	}
	return p, err
}

// feedLag returns the lag of one queue, by the group's committed offset and the progress that was saved beside it.
func (r *positionReader) feedLag(ctx context.Context, q queue, group, progressText string) (ops.PartitionLag, error) {
	var stored ops.Span
	position, err := r.position(ctx, q, group)
	if err == nil {
		stored, err = r.span(ctx, q)
	}
	done := savedProgress(position, progressText, stored)
	ledger := progress.NewLedger(done)
	ledger.SkipTo(stored.From)
	p := ops.PartitionLag{Topic: q.topic, Start: stored.From, End: stored.To, Position: position, Through: position, Lag: ledger.Unread(stored.To)}
	if position == done.Position {
		p.Through = done.Through
		p.Unfinished = done.Unfinished
	}
	return p, err
}

// findOldestMessage sets Oldest on the partition with the most lag.
func (c *client) findOldestMessage(ctx context.Context, queues []queue, parts []ops.PartitionLag, group string) {
	if len(parts) == 0 {
		return
	}
	worst := slices.MaxFunc(parts, func(a, b ops.PartitionLag) int { return cmp.Compare(a.Lag, b.Lag) }).Partition
	p := &parts[slices.IndexFunc(parts, func(p ops.PartitionLag) bool { return p.Partition == worst })]
	if p.Lag > 0 && p.Position != noPosition {
		if r, _ := c.recordAt(ctx, queues[p.Partition], group, max(p.Position, p.Start)); r != nil { // it is only a hint
			p.Oldest = r.stored
		}
	}
}
